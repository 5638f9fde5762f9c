-- Sources that were input to a current run but were not ranked, with the reason.
CREATE OR REPLACE VIEW unranked AS
SELECT run.survey, name, detector, sample, preset, reason, run_id
FROM store.score
JOIN store.run ON run.id = run_id
JOIN store.source ON source.id = source_id AND source.survey = run.survey
WHERE is_current AND rank IS NULL;
