-- Labels that external catalogues assign to sources. separation_arcsec is NULL for a match by name.
CREATE OR REPLACE VIEW labels AS
SELECT survey, name, origin, label, separation_arcsec
FROM store.label;
