-- Each galaxy's structural parameters before PSF convolution, and its residual statistics, from the current
-- image_dca runs.
CREATE OR REPLACE VIEW structures AS
SELECT run.survey, name, sample, preset, settings #>> '{network, profile}' AS profile, fitted.*,
       score > two_sigma_score AS is_two_sigma, run_id
FROM store.measure
JOIN store.score USING (run_id, source_id)
JOIN store.run ON run.id = run_id
JOIN store.source ON source.id = source_id AND source.survey = run.survey,
     jsonb_to_record(measures) AS fitted (
         radius double precision, axis_ratio double precision, position_angle double precision,
         sersic_index double precision, bulge_fraction double precision, bulge_radius double precision,
         residual_mad double precision, residual_skewness double precision
     )
WHERE is_current AND detector = 'image_dca';
