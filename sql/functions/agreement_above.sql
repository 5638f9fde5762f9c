-- Galaxies that two or more detectors rank at or above a percentile, in the headline samples and presets.
--
-- A spectrum and its matched counterparts are one galaxy, under the spectrum's name.
CREATE OR REPLACE FUNCTION agreement_above(least_percentile double precision)
RETURNS TABLE (
    survey text, name text, counterpart text, joint_rank bigint,
    detectors text[], modalities text[], percentiles double precision[],
    found_together bigint, expected_by_chance double precision
)
LANGUAGE sql STABLE
BEGIN ATOMIC
    WITH matched AS MATERIALIZED (
        SELECT survey, name, counterpart_survey, counterpart FROM counterparts WHERE status = 'matched'
    ), galaxy_scores AS (
        SELECT coalesce(matched.survey, scores.survey) AS survey, coalesce(matched.name, scores.name) AS name,
               counterpart, run_id, detector, modality, percentile, percentile >= least_percentile AS is_detected,
               -log(rank::double precision / ranked) AS surprisal
        FROM scores
        JOIN (SELECT run_id, ranked FROM runs WHERE is_beside_headline) AS runs USING (run_id)
        LEFT JOIN matched ON (counterpart_survey, counterpart) = (scores.survey, scores.name)
    ), galaxies AS MATERIALIZED (
        SELECT survey, name, min(counterpart) AS counterpart,
               array_agg(run_id ORDER BY detector, run_id) AS ranking_runs,
               array_agg(run_id ORDER BY detector, run_id) FILTER (WHERE is_detected) AS detecting_runs,
               array_agg(detector ORDER BY detector, run_id) FILTER (WHERE is_detected) AS detectors,
               array_agg(modality ORDER BY detector, run_id) FILTER (WHERE is_detected) AS modalities,
               array_agg(percentile ORDER BY detector, run_id) FILTER (WHERE is_detected) AS percentiles,
               sum(surprisal ORDER BY detector, run_id) FILTER (WHERE is_detected) AS surprisal
        FROM galaxy_scores GROUP BY survey, name
    ), patterns AS MATERIALIZED (
        SELECT ranking_runs, detecting_runs, count(*) AS galaxy_count
        FROM galaxies GROUP BY ranking_runs, detecting_runs
    ), detection_rates AS (
        -- For each set of runs that agree: the fraction that each detected, of the galaxies that all of them ranked.
        SELECT run_sets.detecting_runs, sum(patterns.galaxy_count) AS common_count,
               sum(patterns.galaxy_count) FILTER (WHERE patterns.detecting_runs @> run_sets.detecting_runs)
                   AS joint_count,
               sum(patterns.galaxy_count) FILTER (WHERE run = ANY (patterns.detecting_runs))
                   / sum(patterns.galaxy_count) AS detected_fraction
        FROM (SELECT DISTINCT detecting_runs FROM patterns WHERE cardinality(detecting_runs) > 1) AS run_sets
        CROSS JOIN unnest(run_sets.detecting_runs) AS run
        JOIN patterns ON patterns.ranking_runs @> run_sets.detecting_runs
        GROUP BY run_sets.detecting_runs, run
    )
    SELECT survey, name, counterpart, row_number() OVER (ORDER BY surprisal DESC, survey, name),
           detectors, modalities, percentiles, joint_count::bigint, expected_count::double precision
    FROM galaxies
    JOIN (
        SELECT detecting_runs, joint_count, common_count * exp(sum(ln(detected_fraction))) AS expected_count
        FROM detection_rates GROUP BY detecting_runs, common_count, joint_count
    ) AS expectations USING (detecting_runs)
    ORDER BY surprisal DESC, survey, name;
END;
