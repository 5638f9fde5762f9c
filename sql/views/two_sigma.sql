-- The two outlier sets of D'Addona et al. (2020) and their intersection: sources that score more than two
-- standard deviations above the mean in photometry_urf or image_dca. NULL means that the detector did not
-- rank the source.
--
-- Among a detector's runs with one sample and base preset, the order of preference is: is_beside_headline, the
-- unchanged preset, and then the latest.
CREATE OR REPLACE VIEW two_sigma AS
WITH selected_runs AS (
    SELECT DISTINCT ON (survey, sample, base_preset, detector) run_id, base_preset, survey, sample, preset
    FROM runs, split_part(preset, '+', 1) AS base_preset
    WHERE is_current AND detector IN ('photometry_urf', 'image_dca')
    ORDER BY survey, sample, base_preset, detector, is_beside_headline DESC, preset = base_preset DESC, run_id DESC
), run_pairs AS (
    SELECT run_id, max(preset) OVER (PARTITION BY survey, sample, base_preset) AS pair_preset FROM selected_runs
)
SELECT survey, name, sample, preset, by_photometry, by_image, by_photometry AND by_image AS by_both
FROM (
    SELECT survey, name, sample, pair_preset AS preset,
           bool_or(is_two_sigma) FILTER (WHERE detector = 'photometry_urf') AS by_photometry,
           bool_or(is_two_sigma) FILTER (WHERE detector = 'image_dca') AS by_image
    FROM scores JOIN run_pairs USING (run_id)
    GROUP BY survey, name, sample, pair_preset
) AS detections
WHERE by_photometry OR by_image;
