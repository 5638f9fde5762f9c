-- Each source's anomaly score, rank and percentile in each current run.
CREATE OR REPLACE VIEW scores AS
SELECT run.survey, name, detector, sample, preset, score, rank, percentile, run_id, modality, reason,
       score > two_sigma_score AS is_two_sigma
FROM store.score
JOIN store.run ON run.id = run_id
JOIN store.source ON source.id = source_id AND source.survey = run.survey
WHERE is_current AND rank IS NOT NULL;
