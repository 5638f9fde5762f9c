-- The ingested surveys. Each is ranked separately.
CREATE OR REPLACE VIEW surveys AS
SELECT name AS survey, archive_version,
       -- This form is a single index probe. With "=", the planner would scan a survey that has no imaging.
       coalesce(name = (
           SELECT survey FROM store.source
           WHERE survey >= survey.name AND coalesce(photometry_checksum, image_checksum) IS NOT NULL
           ORDER BY survey LIMIT 1
       ), false) AS has_imaging
FROM store.survey;
