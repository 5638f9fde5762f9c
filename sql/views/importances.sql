-- The feature importances of each current random forest run. A run's importances sum to 1.
CREATE OR REPLACE VIEW importances AS
SELECT survey, detector, sample, preset, position, feature, importance, run_id
FROM store.importance
JOIN store.run ON run.id = run_id
WHERE is_current;
