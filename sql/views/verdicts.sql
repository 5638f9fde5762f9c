-- Each author's current verdict on a source: interesting, ordinary or artefact.
CREATE OR REPLACE VIEW verdicts AS
SELECT *
FROM (
    SELECT DISTINCT ON (survey, name, author) * FROM verdict_history ORDER BY survey, name, author, verdict_id DESC
) AS latest
WHERE verdict IS NOT NULL;
