-- Recovery of simulated anomalies that were injected into copies of a run's sources, by anomaly type and S/N
-- bin. Each row also has the run's agreement with a run of another seed. No row describes a real source.
CREATE OR REPLACE VIEW evaluations AS
SELECT survey, detector, sample, preset, oddity, snr_from, snr_to, planted, recovered,
       top_percent, seed_spearman, seed_overlap, run_id
FROM store.recovery
JOIN store.evaluation USING (run_id)
JOIN store.run ON run.id = run_id
WHERE is_current;
