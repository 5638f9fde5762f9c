-- The latent vector of a named source, as neighbours() uses it. An unknown, ambiguous or unranked name is an
-- error.
CREATE OR REPLACE FUNCTION latent_of(
    name text, space text, survey text, OUT run_id integer, OUT embedding vector
)
LANGUAGE plpgsql STABLE
SET search_path FROM CURRENT
AS $$
#variable_conflict use_variable
DECLARE
    source_survey constant text := survey_of(name, survey);
    modalities constant text[] := (
        SELECT ARRAY[CASE WHEN has_spectrum THEN 'spectrum' END,
                     CASE WHEN has_photometry THEN 'photometry' END,
                     CASE WHEN has_cutout THEN 'image' END]
        FROM sources AS source WHERE (source.survey, source.name) = (source_survey, name)
    );
BEGIN
    run_id := latent_run(space, source_survey, modalities);
    SELECT latent.embedding INTO embedding
    FROM latents AS latent WHERE latent.run_id = run_id AND latent.name = name;
    IF NOT FOUND THEN
        RAISE no_data_found USING MESSAGE = format('%L has no vector, as it is not ranked: %s.', name, (
            SELECT coalesce(min(unranked.reason), 'not yet scored')
            FROM unranked WHERE unranked.run_id = run_id AND unranked.name = name
        ));
    END IF;
END
$$;
