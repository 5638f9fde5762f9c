-- Every finished detector run, with the settings, seed and digests that are needed to reproduce it.
CREATE OR REPLACE VIEW runs AS
SELECT id AS run_id, survey, modality, detector, sample, preset, is_current,
       EXISTS (SELECT FROM store.headline WHERE run_id = run.id) AS is_headline,
       -- A detector that has not run in exactly the headline's preset is represented by the base preset, or
       -- else by its latest run with other changes to that.
       coalesce(id = (
           SELECT candidate.id
           FROM store.headline
           JOIN store.run AS headline_run ON headline_run.id = headline.run_id
           JOIN store.run AS candidate ON (candidate.survey, candidate.sample) = (headline_run.survey, headline_run.sample)
           WHERE (headline.survey, headline.modality) = (run.survey, run.modality)
             AND candidate.is_current AND candidate.detector = run.detector
             AND split_part(candidate.preset, '+', 1) = split_part(headline_run.preset, '+', 1)
           ORDER BY candidate.preset <> headline_run.preset, strpos(candidate.preset, '+'), candidate.id DESC LIMIT 1
       ), false) AS is_beside_headline,
       ranked, two_sigma_score, dimensions, seed, settings, code_version,
       encode(input_digest, 'hex') AS input_digest, encode(model_checksum, 'hex') AS model_checksum,
       started_at, finished_at,
       survey_revision <> (SELECT revision FROM store.survey WHERE name = run.survey) AS is_stale,
       (SELECT encode(screening.model_checksum, 'hex') FROM store.screening
        WHERE (survey, modality) = (run.survey, run.modality) AND split_part(preset, '+', 1) <> 'paper') AS screen_checksum
FROM store.run
WHERE finished_at IS NOT NULL;
