-- The run whose vectors neighbours() searches, in the headline sample and preset. If space is NULL, it is the
-- headline run or, if no headline run has vectors, any other run. It is an error unless exactly one run
-- matches.
CREATE OR REPLACE FUNCTION latent_run(space text, survey text, modalities text[] DEFAULT NULL)
RETURNS integer
LANGUAGE plpgsql STABLE
SET search_path FROM CURRENT
AS $$
DECLARE
    matching_run_ids integer[];
    available_spaces text;
BEGIN
    WITH searchable AS (
        SELECT run.run_id, run.survey, run.detector,
               run.is_headline OR NOT bool_or(run.is_headline) OVER () AS is_default
        FROM runs AS run
        WHERE run.is_beside_headline AND run.dimensions IS NOT NULL
          AND run.survey = coalesce(latent_run.survey, run.survey)
          AND (modalities IS NULL OR run.modality = ANY (modalities))
    )
    SELECT array_agg(run_id) FILTER (WHERE coalesce(detector = space, is_default)),
           string_agg(format('space %L in survey %L', detector, searchable.survey), ', '
                      ORDER BY searchable.survey, detector)
    INTO matching_run_ids, available_spaces
    FROM searchable;

    IF available_spaces IS NULL THEN
        RAISE no_data_found USING
            MESSAGE = 'There are no vectors to search' || coalesce(' in survey ' || quote_literal(survey), '') || '.',
            HINT = 'Run `oddsky detect` first.';
    ELSIF matching_run_ids IS NULL AND space IS NOT NULL THEN
        RAISE no_data_found USING
            MESSAGE = format('Unknown space %L.', space), HINT = format('Choose from: %s.', available_spaces);
    ELSIF cardinality(matching_run_ids) IS DISTINCT FROM 1 THEN
        RAISE too_many_rows USING
            MESSAGE = 'The space to search is ambiguous.', HINT = format('Choose from: %s.', available_spaces);
    END IF;
    RETURN matching_run_ids[1];
END
$$;
