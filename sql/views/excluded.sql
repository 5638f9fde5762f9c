-- Sources that have data of a modality but are not in its headline ranking, with the reason.
CREATE OR REPLACE VIEW excluded AS
SELECT survey, name, modality, coalesce(user_reason, reason, 'not yet scored') AS reason
FROM (
    SELECT id AS source_id, survey, name, 'spectrum' AS modality
    FROM store.source WHERE spectrum_checksum IS NOT NULL
    UNION ALL
    SELECT id, survey, name, 'photometry' FROM store.source WHERE photometry_checksum IS NOT NULL
    UNION ALL
    SELECT id, survey, name, 'image' FROM store.source WHERE image_checksum IS NOT NULL
) AS observed
LEFT JOIN store.headline USING (survey, modality)
LEFT JOIN store.score USING (run_id, source_id)
LEFT JOIN (
    SELECT survey, name, string_agg(flag || ': excluded by a user', '; ' ORDER BY flag)
    FROM store.override WHERE is_raised GROUP BY survey, name
) AS overridden (survey, name, user_reason) USING (survey, name)
WHERE rank IS NULL OR user_reason IS NOT NULL;
