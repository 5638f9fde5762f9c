-- A release's view spectra. It has the columns of views/spectra.sql, and reads the arrays from store.
CREATE OR REPLACE VIEW spectra AS
SELECT survey, name,
       coalesce(
           tabulated,
           ARRAY(SELECT start + step * generate_series(0, cardinality(flux) - 1))
       ) AS wavelength,
       flux, error, medium, flux_unit, error_is_estimated,
       frozen.checksum, frozen.origin, frozen.ingested_at
FROM _spectra AS frozen
LEFT JOIN store.spectrum AS blob ON blob.checksum = kept;
