-- Every flag that screening or a user has raised on a source, except those that a user has overruled.
CREATE OR REPLACE VIEW flags AS
SELECT survey, name, flag, value, modality, reason, excludes, false AS is_users, masked
FROM store.flag
JOIN store.source ON id = source_id
WHERE NOT EXISTS (
    SELECT FROM store.override
    WHERE (survey, name) = (source.survey, source.name) AND override.flag IN (flag.flag, 'all') AND NOT is_raised
)
UNION ALL
SELECT survey, name, flag, NULL, NULL, 'excluded by a user', true, true, '{}'
FROM store.override
JOIN store.source USING (survey, name)
WHERE is_raised;
