-- The image cutout around each source, with the pixel values of the input file.
CREATE OR REPLACE VIEW cutouts AS
SELECT survey, name, pixels, x, y,
       sqrt(abs(cd_arcsec[1][1] * cd_arcsec[2][2] - cd_arcsec[1][2] * cd_arcsec[2][1])) AS pixel_scale,
       cd_arcsec, band, flux_unit, error, psf_fwhm, psf_beta, psf_origin,
       encode(checksum, 'hex') AS checksum, origin, ingested_at
FROM store.source
JOIN store.cutout ON checksum = image_checksum;
