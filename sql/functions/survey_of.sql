-- The survey that has a source of this name. An unknown or ambiguous name is an error.
CREATE OR REPLACE FUNCTION survey_of(name text, survey text DEFAULT NULL)
RETURNS text
LANGUAGE plpgsql STABLE
SET search_path FROM CURRENT
AS $$
#variable_conflict use_variable
DECLARE
    surveys constant text[] := (
        SELECT array_agg(source.survey ORDER BY source.survey)
        FROM sources AS source WHERE source.name = name AND source.survey = coalesce(survey, source.survey)
    );
BEGIN
    IF surveys IS NULL THEN
        RAISE no_data_found USING
            MESSAGE = format('Unknown name: no source is called %L', name)
                      || coalesce(' in survey ' || quote_literal(survey), '') || '.',
            HINT = 'Names are matched exactly, as the view sources lists them.';
    ELSIF cardinality(surveys) > 1 THEN
        RAISE too_many_rows USING
            MESSAGE = format('The name %L is ambiguous.', name),
            HINT = format('Choose its survey from: %s.', array_to_string(surveys, ', '));
    END IF;
    RETURN surveys[1];
END
$$;
