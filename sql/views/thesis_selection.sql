-- The 250 spectra that Formsma (2020) selects for inspection: spectrum_urf's top 100 in the sample snr10, the
-- next 100 in snr5, and the next 50 in snr2.5. It requires a run on each of those samples.
CREATE OR REPLACE VIEW thesis_selection AS
WITH candidates AS (
    SELECT survey, name, preset, sample, rank, score, reason
    FROM scores WHERE detector = 'spectrum_urf' AND rank <= 250
), snr10_selection AS (
    SELECT * FROM candidates WHERE sample = 'snr10' AND rank <= 100
), snr5_selection AS (
    SELECT selected.* FROM (SELECT DISTINCT survey, preset FROM candidates) AS run, LATERAL (
        SELECT * FROM candidates
        WHERE (survey, preset, sample) = (run.survey, run.preset, 'snr5')
          AND (survey, name, preset) NOT IN (SELECT survey, name, preset FROM snr10_selection)
        ORDER BY rank LIMIT 100
    ) AS selected
), earlier_selection AS (
    TABLE snr10_selection UNION ALL TABLE snr5_selection
)
TABLE earlier_selection
UNION ALL
SELECT selected.* FROM (SELECT DISTINCT survey, preset FROM candidates) AS run, LATERAL (
    SELECT * FROM candidates
    WHERE (survey, preset, sample) = (run.survey, run.preset, 'snr2.5')
      AND (survey, name, preset) NOT IN (SELECT survey, name, preset FROM earlier_selection)
    ORDER BY rank LIMIT 50
) AS selected;
