"""The HNSW index that neighbours() searches, on a run's partition or on a release's table."""

from psycopg import sql

from oddsky.schema.db.connection import Connection

# The build is serial because parallel builds have bugs before pgvector 0.8.4.
INDEX_BUILD_SETTINGS = (
    "SET LOCAL max_parallel_maintenance_workers = 0; SET LOCAL maintenance_work_mem = '1GB'"
)
# These graphs are sparser than pgvector's default, and build in half the time. That is enough because the
# latent spaces have a low intrinsic dimension.
MAX_LOW_DIMENSIONS = 8
LOW_DIMENSION_OPTIONS = "m = 8, ef_construction = 32"
HIGH_DIMENSION_OPTIONS = "m = 12, ef_construction = 40"


def create_vector_index(connection: Connection, table: sql.Identifier, dimensions: int, run_id: int) -> None:
    """Create a partial index on one run's vectors.

    A query uses the index only if its text has the same cast and the literal `run_id`.

    Args:
        connection: A connection inside a transaction.
        table: A table with the columns `embedding` and `run_id`.
        dimensions: The length of the run's vectors.
        run_id: The run to index.
    """
    connection.execute(INDEX_BUILD_SETTINGS)
    options = LOW_DIMENSION_OPTIONS if dimensions <= MAX_LOW_DIMENSIONS else HIGH_DIMENSION_OPTIONS
    statement = sql.SQL(
        "CREATE INDEX ON {} USING hnsw ((embedding::vector({})) vector_l2_ops) WITH ({}) WHERE run_id = {}"
    )
    connection.execute(statement.format(table, dimensions, sql.SQL(options), run_id))
