-- The spectra in each of the groups of Formsma (2020), section 4.1. A spectrum can be in several groups.
--
-- A spectrum with an excluding flag is in no group, except for a quasar whose only such flag is low_coverage.
CREATE OR REPLACE VIEW groups AS
WITH residual_measures AS NOT MATERIALIZED (
    SELECT run.survey, name, measures
    FROM store.measure
    JOIN runs AS run USING (run_id)
    JOIN store.source ON source.id = source_id
    WHERE is_beside_headline AND detector = 'spectrum_residual'
), members (survey, name, group_name) AS (
    SELECT survey, name, 'broad-line' FROM lines WHERE broad_snr > 8
    UNION ALL
    SELECT survey, name, 'quasar' FROM sources JOIN flags USING (survey, name) WHERE flag = 'low_coverage' AND z > 0.8
    UNION ALL
    SELECT survey, name, 'extreme emission' FROM lines
    WHERE (h_alpha_ew > 300 AND h_alpha_flux > 10 * h_alpha_error) OR (oiii_ew > 200 AND oiii_flux > 10 * oiii_error)
    UNION ALL
    SELECT survey, name, 'BPT outlier' FROM bpt
    WHERE log_nii_h_alpha NOT BETWEEN -1.4 AND 0.4 OR log_oiii_h_beta NOT BETWEEN -1.1 AND 1.1
    UNION ALL
    -- After Goto (2007): strong H-delta absorption, and no ongoing star formation.
    SELECT survey, name, 'post-starburst' FROM lines
    WHERE h_delta_a > 5 AND h_delta_a - 2 * h_delta_a_error > 3 AND coalesce(h_alpha_ew < 3, oii_ew < 2.5)
    UNION ALL
    SELECT survey, name, 'double-peaked' FROM lines WHERE double_snr > 6
    UNION ALL
    SELECT survey, name, 'unusual line' FROM residual_measures WHERE measures ? 'unusual_line'
    UNION ALL
    SELECT survey, name, 'blend' FROM residual_measures WHERE measures ?| ARRAY['red_dwarf_snr', 'second_z']
    UNION ALL
    SELECT survey, name, 'odd continuum' FROM residual_measures WHERE measures ? 'odd_continuum'
)
SELECT * FROM members
WHERE NOT EXISTS (
    SELECT FROM flags
    WHERE (survey, name) = (members.survey, members.name) AND excludes AND coalesce(modality = 'spectrum', true)
      AND (flag, group_name) <> ('low_coverage', 'quasar')
);
