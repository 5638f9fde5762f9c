-- Each spectrum's main emission lines, H-delta absorption and 4000 A break, from its latest screening. A
-- measurement outside the spectrum's wavelength coverage is NULL.
CREATE OR REPLACE VIEW lines AS
SELECT survey, name,
       oii_flux, oii_error, oii_ew,
       h_beta_flux, h_beta_error, h_beta_ew,
       oiii_flux, oiii_error, oiii_ew,
       oi_flux, oi_error, oi_ew,
       h_alpha_flux, h_alpha_error, h_alpha_ew,
       nii_flux, nii_error, nii_ew,
       sii_6716_flux, sii_6716_error, sii_6716_ew,
       sii_6731_flux, sii_6731_error, sii_6731_ew,
       line_fwhm, peak_separation, double_snr, broad_h_alpha_flux, broad_fwhm, broad_snr,
       h_delta_a, h_delta_a_error, d4000, d4000_error
FROM store.line
JOIN store.source ON id = source_id;
