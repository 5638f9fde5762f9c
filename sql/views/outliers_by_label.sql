-- Ranking statistics for each label and detector, as D'Addona et al. (2020) computed for stars and quasars.
CREATE OR REPLACE VIEW outliers_by_label AS
SELECT survey, origin, label, detector, sample, preset, count(*)::integer AS ranked,
       count(*) FILTER (WHERE percentile >= 99) AS in_top_percent,
       count(*) FILTER (WHERE is_two_sigma) AS over_two_sigma,
       percentile_cont(0.5) WITHIN GROUP (ORDER BY percentile) AS median_percentile
FROM labels
JOIN scores USING (survey, name)
GROUP BY survey, origin, label, detector, sample, preset;
