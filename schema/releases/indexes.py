"""The indexes on a release's tables."""

from collections.abc import Collection

from psycopg import sql

from oddsky.schema.db.connection import Connection
from oddsky.schema.db.vector_index import create_vector_index
from oddsky.schema.releases.definitions import execute_if_supported

NAME_INDEX_KEY = "(name, survey)"
ZONE_INDEX_KEY = '(floor("dec" * 60::double precision), ra)'
INDEX_KEYS = {
    "sources": (ZONE_INDEX_KEY,),
    "bystanders": (ZONE_INDEX_KEY,),
    "outliers": ("(survey, rank)", "(run_id, rank)"),
    "scores": ("(run_id, rank)",),
    "counterparts": ("(counterpart)",),
}
SEARCHABLE_RUNS_QUERY = (
    "SELECT run_id, dimensions FROM runs WHERE is_beside_headline AND dimensions IS NOT NULL"
)


def create_indexes(
    connection: Connection, relation: str, table: sql.Identifier, column_names: Collection[str]
) -> None:
    """Index a filled table of a release.

    Args:
        connection: A connection whose search path starts with the release's schema.
        relation: The published relation that the table holds.
        table: The table.
        column_names: The table's columns.
    """
    index_keys = list(INDEX_KEYS.get(relation, ()))
    if "name" in column_names and "survey" in column_names:
        index_keys.insert(0, NAME_INDEX_KEY)
    for index_key in index_keys:
        execute_if_supported(connection, f"CREATE INDEX ON {table.as_string()} {index_key}")
    if relation == "latents":
        for run_id, dimensions in connection.execute(SEARCHABLE_RUNS_QUERY).fetchall():
            create_vector_index(connection, table, dimensions, run_id)
