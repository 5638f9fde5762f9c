-- Objects whose name an ingest with --replace reassigned to another object. Their verdicts, labels and
-- overrides are stored under the name in this view.
CREATE OR REPLACE VIEW replaced_sources AS
SELECT survey, name, original_name, ra, dec, corrected_z, replaced_at
FROM store.replaced_source;
