-- A release's view cutouts. It has the columns of views/cutouts.sql, and reads the pixels from store.
CREATE OR REPLACE VIEW cutouts AS
SELECT survey, name, pixels, x, y,
       sqrt(abs(cd_arcsec[1][1] * cd_arcsec[2][2] - cd_arcsec[1][2] * cd_arcsec[2][1])) AS pixel_scale,
       cd_arcsec, band, flux_unit, error, psf_fwhm, psf_beta, psf_origin,
       frozen.checksum, frozen.origin, frozen.ingested_at
FROM _cutouts AS frozen
LEFT JOIN store.cutout AS blob ON blob.checksum = kept;
