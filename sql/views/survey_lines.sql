-- Line fluxes as measured by the survey team, such as those in GAMA's GaussFitSimple table.
CREATE OR REPLACE VIEW survey_lines AS
SELECT survey, name, h_beta_flux, h_beta_error, oiii_flux, oiii_error,
       h_alpha_flux, h_alpha_error, nii_flux, nii_error, d4000, origin
FROM store.survey_line;
