-- Each source's spectrum in the observed frame, as given in its file.
CREATE OR REPLACE VIEW spectra AS
SELECT survey, name,
       coalesce(
           tabulated,
           ARRAY(SELECT start + step * generate_series(0, cardinality(flux) - 1))
       ) AS wavelength,
       flux, error, medium, flux_unit, error_is_estimated,
       encode(checksum, 'hex') AS checksum, origin, ingested_at
FROM store.source
JOIN store.spectrum ON checksum = spectrum_checksum;
