-- Users' changes to flags. A raised flag excludes the source, and an overruled flag has no effect.
CREATE OR REPLACE VIEW overrides AS
SELECT survey, name, flag, is_raised, note, noted_at
FROM store.override;
