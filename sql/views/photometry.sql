-- Each source's magnitudes, as given in its catalogue.
CREATE OR REPLACE VIEW photometry AS
SELECT survey, name,
       nullif(mag[array_position(bands, 'u')], 'NaN') AS mag_u,
       nullif(mag[array_position(bands, 'g')], 'NaN') AS mag_g,
       nullif(mag[array_position(bands, 'r')], 'NaN') AS mag_r,
       nullif(mag[array_position(bands, 'i')], 'NaN') AS mag_i,
       bands, mag, mag_error, aperture_mag, aperture_mag_error, extinction,
       encode(checksum, 'hex') AS checksum, origin, ingested_at
FROM store.source
JOIN store.photometry ON checksum = photometry_checksum;
