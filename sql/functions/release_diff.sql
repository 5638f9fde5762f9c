-- The changes from one release to another, or to 'live'. There is a row for each source that was added,
-- removed or given new data, each entry to or exit from the top of a ranking, each changed flag or setting,
-- and each ranking's rank correlation.
CREATE OR REPLACE FUNCTION release_diff(old text, new text, top integer DEFAULT 100)
RETURNS TABLE (survey text, change text, subject text, name text, before text, after text)
LANGUAGE plpgsql STABLE
SET search_path FROM CURRENT
AS $function$
DECLARE
    unknown_release constant text := (
        SELECT min(requested) FROM unnest(ARRAY[old, new]) AS requested
        WHERE requested <> 'live' AND requested NOT IN (SELECT release FROM public.releases)
    );
BEGIN
    IF unknown_release IS NOT NULL OR old IS NULL OR new IS NULL THEN
        RAISE no_data_found USING
            MESSAGE = format('Unknown release %L.', unknown_release), HINT = 'The view releases lists them.';
    END IF;
    RETURN QUERY EXECUTE format($query$
        WITH RECURSIVE ranks AS (
            SELECT survey, modality, name, older.rank AS before, newer.rank AS after
            FROM %1$I.outliers AS older FULL JOIN %2$I.outliers AS newer USING (survey, modality, name)
        ), data (side, survey, modality, name, checksum) AS (
            SELECT 1, survey, 'spectrum', name, checksum FROM %1$I.spectra
            UNION ALL SELECT 2, survey, 'spectrum', name, checksum FROM %2$I.spectra
            UNION ALL SELECT 1, survey, 'photometry', name, checksum FROM %1$I.photometry
            UNION ALL SELECT 2, survey, 'photometry', name, checksum FROM %2$I.photometry
            UNION ALL SELECT 1, survey, 'image', name, checksum FROM %1$I.cutouts
            UNION ALL SELECT 2, survey, 'image', name, checksum FROM %2$I.cutouts
        ), settings (side, survey, run, setting, value) AS (
            SELECT side, survey, format('%%s (%%s, %%s)', detector, sample, preset), key COLLATE "default", value
            FROM (SELECT 1 AS side, survey, detector, sample, preset, settings, seed, code_version, is_headline
                  FROM %1$I.runs WHERE is_current
                  UNION ALL SELECT 2, survey, detector, sample, preset, settings, seed, code_version, is_headline
                  FROM %2$I.runs WHERE is_current) AS runs,
                 jsonb_each(settings || jsonb_build_object('seed', seed, 'code_version', code_version, 'is_headline', is_headline))
            UNION ALL
            SELECT side, survey, run, setting || '.' || key, nested.value
            FROM settings,
                 jsonb_each(CASE jsonb_typeof(settings.value) WHEN 'object' THEN settings.value END) AS nested
        ), setting_pairs AS (
            SELECT survey, run, setting, min(value::text) FILTER (WHERE side = 1) AS before,
                   min(value::text) FILTER (WHERE side = 2) AS after
            FROM settings WHERE jsonb_typeof(value) <> 'object' GROUP BY survey, run, setting
        ), changes (survey, change, subject, name, before, after) AS (
            SELECT survey, CASE WHEN older.name IS NULL THEN 'source added'
                                WHEN newer.name IS NULL THEN 'source removed'
                                ELSE 'redshift changed' END, NULL, name, older.z::text, newer.z::text
            FROM %1$I.sources AS older FULL JOIN %2$I.sources AS newer USING (survey, name)
            WHERE older.name IS NULL OR newer.name IS NULL OR older.z IS DISTINCT FROM newer.z
            UNION ALL
            SELECT survey, 'data replaced', modality, name, older.checksum, newer.checksum
            FROM data AS older JOIN data AS newer USING (survey, modality, name)
            WHERE older.side = 1 AND newer.side = 2 AND older.checksum <> newer.checksum
            UNION ALL
            SELECT survey, CASE WHEN after <= $1 THEN 'entered top' ELSE 'left top' END,
                   modality, name, before::text, after::text
            FROM ranks WHERE coalesce(before <= $1, false) <> coalesce(after <= $1, false)
            UNION ALL
            -- Spearman's rho, among the sources that both rank.
            SELECT survey, 'rank correlation', modality, NULL, NULL, round(corr(old_rank, new_rank)::numeric, 4)::text
            FROM (SELECT survey, modality, rank() OVER (PARTITION BY survey, modality ORDER BY before) AS old_rank,
                         rank() OVER (PARTITION BY survey, modality ORDER BY after) AS new_rank
                  FROM ranks WHERE before IS NOT NULL AND after IS NOT NULL) AS common_sources
            GROUP BY survey, modality
            UNION ALL
            SELECT survey, CASE WHEN older.flag IS NULL THEN 'flag raised' ELSE 'flag lowered' END,
                   flag, name, older.reason, newer.reason
            FROM (SELECT survey, name, flag, min(reason) AS reason FROM %1$I.flags GROUP BY 1, 2, 3) AS older
            FULL JOIN (SELECT survey, name, flag, min(reason) AS reason FROM %2$I.flags GROUP BY 1, 2, 3) AS newer
            USING (survey, name, flag)
            WHERE older.flag IS NULL OR newer.flag IS NULL
            UNION ALL
            SELECT survey, CASE WHEN before IS NULL THEN 'run added' ELSE 'run removed' END, run, NULL, NULL, NULL
            FROM setting_pairs WHERE setting = 'seed' AND (before IS NULL OR after IS NULL)
            UNION ALL
            SELECT survey, 'setting changed', run || ' ' || setting, NULL, before, after
            FROM setting_pairs WHERE before <> after
        )
        SELECT * FROM changes ORDER BY survey, change, subject, name
    $query$, CASE old WHEN 'live' THEN 'public' ELSE old END, CASE new WHEN 'live' THEN 'public' ELSE new END) USING top;
END
$function$;
