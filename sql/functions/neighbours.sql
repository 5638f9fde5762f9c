-- The k sources nearest in latent space to a named source or to a vector, nearest first. The filter is a
-- condition on sources, such as 'z > 0.2'. The result has k rows whenever that many sources satisfy it.
CREATE OR REPLACE FUNCTION neighbours(
    name text,
    k integer DEFAULT 10, space text DEFAULT NULL, filter text DEFAULT NULL, survey text DEFAULT NULL
)
RETURNS TABLE (
    survey text, name text, separation double precision,
    ra double precision, "dec" double precision, z double precision
)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT neighbour.*
    FROM latent_of(neighbours.name, space, neighbours.survey) AS target,
         nearest(target.run_id, target.embedding, k, filter, neighbours.name) AS neighbour;
END;

CREATE OR REPLACE FUNCTION neighbours(
    embedding vector,
    k integer DEFAULT 10, space text DEFAULT NULL, filter text DEFAULT NULL, survey text DEFAULT NULL
)
RETURNS TABLE (
    survey text, name text, separation double precision,
    ra double precision, "dec" double precision, z double precision
)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT * FROM nearest(latent_run(space, neighbours.survey), embedding, k, filter, NULL);
END;
