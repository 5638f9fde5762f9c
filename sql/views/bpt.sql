-- The BPT class of each spectrum with H-alpha, H-beta, [N II] 6583 and [O III] 5007 above 3 sigma:
-- star-forming below the curve of Kauffmann et al. (2003), AGN above that of Kewley et al. (2001), and
-- composite between them.
CREATE OR REPLACE VIEW bpt AS
SELECT survey, name, log_nii_h_alpha, log_oiii_h_beta,
       CASE WHEN log_nii_h_alpha < 0.05 AND (log_oiii_h_beta - 1.3) * (log_nii_h_alpha - 0.05) > 0.61 THEN 'star-forming'
            WHEN log_nii_h_alpha < 0.47 AND (log_oiii_h_beta - 1.19) * (log_nii_h_alpha - 0.47) > 0.61 THEN 'composite'
            ELSE 'AGN'
       END AS bpt_class
FROM (
    -- The planner may evaluate log() before the WHERE clause, so each call checks its arguments.
    SELECT survey, name,
           CASE WHEN least(nii_flux, h_alpha_flux) > 0 THEN log(nii_flux::float8 / h_alpha_flux) END AS log_nii_h_alpha,
           CASE WHEN least(oiii_flux, h_beta_flux) > 0 THEN log(oiii_flux::float8 / h_beta_flux) END AS log_oiii_h_beta
    FROM lines
    WHERE h_alpha_flux > 3 * h_alpha_error AND h_beta_flux > 3 * h_beta_error
      AND nii_flux > 3 * nii_error AND oiii_flux > 3 * oiii_error
) AS ratios;
