-- The headline ranking of each survey and modality. ORDER BY rank lists the most anomalous first.
CREATE OR REPLACE VIEW outliers AS
SELECT survey, name, modality, rank, score, percentile, reason, ra, dec, coalesce(corrected_z, z) AS z, snr, run_id
FROM store.headline
JOIN store.score USING (run_id)
JOIN (SELECT id AS source_id, * FROM store.source) AS source USING (source_id, survey)
WHERE rank IS NOT NULL
  AND NOT EXISTS (SELECT FROM store.override WHERE (survey, name) = (source.survey, source.name) AND is_raised);
