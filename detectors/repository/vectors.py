"""Bulk loading of a headline run's embeddings."""

import numpy as np

from oddsky.schema.db.connection import Connection
from oddsky.schema.records import Floats, Indices

VECTOR_HEADER_BYTES = 4  # in pgvector's binary format
# One packed value, because parsing a row per source in Python takes longer than the whole re-ranking.
SELECT_PACKED_VECTORS = """
    SELECT string_agg(int4send(rank) || coalesce(vector_send(embedding), ''), ''),
           coalesce(max(vector_dims(embedding)), 0)
    FROM (SELECT name, rank FROM outliers WHERE (run_id, survey) = (%(run_id)s, %(survey)s)) AS ranked
    LEFT JOIN (
        SELECT name, embedding FROM latents WHERE (run_id, survey) = (%(run_id)s, %(survey)s)
    ) AS embedded USING (name)
"""


def fetch_ranked_vectors(connection: Connection, run_id: int, survey: str) -> tuple[Indices, Floats]:
    """Load the embeddings of the sources in the view `outliers`.

    Args:
        connection: A connection to the live catalogue or to a release.
        run_id: A headline run.
        survey: The run's survey.

    Returns:
        The ranks in ascending order, and their `[source, dimension]` embeddings. For a run without
        embeddings, these are one column of zeros.
    """
    [(packed, dimension_count)] = connection.execute(
        SELECT_PACKED_VECTORS, {"run_id": run_id, "survey": survey}, binary=True, prepare=False
    )
    header_bytes = VECTOR_HEADER_BYTES if dimension_count else 0
    row_dtype = [("rank", ">i4"), ("header", "u1", (header_bytes,)), ("vector", ">f4", (dimension_count,))]
    rows = np.frombuffer(packed or b"", row_dtype)
    ranks = rows["rank"].astype(np.int64)
    order = np.argsort(ranks)
    if not dimension_count:
        return ranks[order], np.zeros((len(rows), 1), np.float32)
    return ranks[order], rows["vector"].astype(np.float32)[order]
