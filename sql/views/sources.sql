-- Every catalogued observation. Samples and neighbour filters are conditions on these columns.
CREATE OR REPLACE VIEW sources AS
SELECT survey, name, ra, dec, coalesce(corrected_z, z) AS z, snr,
       nullif(mag[array_position(bands, 'u')], 'NaN') AS mag_u,
       nullif(mag[array_position(bands, 'g')], 'NaN') AS mag_g,
       nullif(mag[array_position(bands, 'r')], 'NaN') AS mag_r,
       nullif(mag[array_position(bands, 'i')], 'NaN') AS mag_i,
       object_id, corrected_z IS NULL AND z_is_photometric AS z_is_photometric, z_quality,
       corrected_z IS NOT NULL OR z_is_reliable AS z_is_reliable, z AS survey_z, is_best,
       classification, field, fibre, mask_bits,
       spectrum_checksum IS NOT NULL AS has_spectrum,
       photometry_checksum IS NOT NULL AS has_photometry,
       image_checksum IS NOT NULL AS has_cutout
FROM store.source
LEFT JOIN store.photometry ON checksum = photometry_checksum;
