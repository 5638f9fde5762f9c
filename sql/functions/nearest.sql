-- The k sources of one run that are nearest to a vector, excluding the source named by skip.
--
-- The filter is SQL that runs with the caller's privileges: never build it from untrusted input.
CREATE OR REPLACE FUNCTION nearest(run integer, target vector, k integer, filter text, skip text)
RETURNS TABLE (
    survey text, name text, separation double precision,
    ra double precision, "dec" double precision, z double precision
)
LANGUAGE plpgsql STABLE ROWS 10
SET search_path FROM CURRENT
SET hnsw.iterative_scan = relaxed_order
SET hnsw.ef_search = 100
SET hnsw.max_scan_tuples = 5000
AS $$
DECLARE
    dimension_count constant integer := (SELECT dimensions FROM runs WHERE run_id = run);
    -- The run's index is used only if the query's text has the literal run id and the same cast.
    candidates_query constant text := format(
        E'SELECT survey, name, embedding::vector(%s) <-> $1 AS separation, ra, dec, z
          FROM latents JOIN (SELECT * FROM sources WHERE (%s\n)) AS sources USING (survey, name)
          WHERE run_id = %s AND name IS DISTINCT FROM $3',
        dimension_count, coalesce(filter, 'true'), run
    );
    exact_search_count integer := 0;
BEGIN
    IF k IS NULL OR k < 1 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('k must be 1 or more, got %s.', coalesce(k::text, 'NULL'));
    ELSIF vector_dims(target) IS DISTINCT FROM dimension_count THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('This space needs a vector of %s numbers, got %s.',
                             dimension_count, coalesce(vector_dims(target)::text, 'NULL'));
    END IF;

    -- In a forest's high-dimensional space, the top outliers form isolated clusters that the index may not
    -- reach. If the target is one of them, or is an external vector, the top 1% are also searched exactly.
    IF dimension_count > 16 THEN
        SELECT ranked / 100 INTO exact_search_count FROM runs WHERE run_id = run;
        IF (SELECT rank FROM scores WHERE scores.run_id = run AND scores.name = skip) > exact_search_count THEN
            exact_search_count := 0;
        END IF;
    END IF;
    RETURN QUERY EXECUTE format(
        'WITH index_matches AS MATERIALIZED (%1$s ORDER BY separation LIMIT $2)
         SELECT * FROM (TABLE index_matches %2$s) AS combined_matches
         WHERE (SELECT count(*) FROM index_matches) = $2 ORDER BY separation + 0, name LIMIT $2',
        candidates_query,
        CASE WHEN exact_search_count > 0 THEN format(
            'UNION (%s AND name = ANY (ARRAY(SELECT name FROM scores WHERE run_id = %s AND rank <= %s))
                    ORDER BY (embedding <-> $1) + 0 LIMIT $2)',
            candidates_query, run, exact_search_count
        ) END
    ) USING target, k, skip;
    -- With a selective filter, the index can return fewer than k rows. The fallback is an exact search.
    IF NOT FOUND THEN
        RETURN QUERY EXECUTE format(
            'SELECT * FROM (%s) AS exact_matches ORDER BY separation + 0, name LIMIT $2', candidates_query
        ) USING target, k, skip;
    END IF;
END
$$;
