"""Deletion of surveys, superseded runs, and unreferenced models and data.

Runs and releases hold Lock.PRUNE in shared mode, so nothing is deleted while they use it. Readers never wait.
"""

from typing import NamedTuple

from psycopg import sql
from psycopg.rows import class_row

from oddsky.schema.db.connection import Connection
from oddsky.schema.db.locks import Lock, acquire_transaction_lock, hold_session_lock

# In deletion order: each table precedes the tables that it references.
RUN_TABLES = ("recovery", "evaluation", "importance", "headline")
SOURCE_TABLES = ("flag", "line")
SURVEY_TABLES = (
    "screening", "override", "verdict", "label", "simbad", "survey_line", "bystander", "request",
    "replaced_source", "source",
)  # fmt: skip
DATA_TABLES = ("spectrum", "photometry", "cutout")

# A table can have only one pending detach, so an interrupted one is finalized first.
ORPHANED_PARTITIONS_QUERY = r"""
    SELECT relname AS name, name_parts[1] AS parent_table, relispartition AS is_attached,
           coalesce(inhdetachpending, false) AS is_detach_pending
    FROM pg_class LEFT JOIN pg_inherits ON inhrelid = oid,
         regexp_match(relname, '^(score|latent|measure)_(\d+)$') AS name_parts
    WHERE relnamespace = 'store'::regnamespace AND relkind = 'r' AND name_parts IS NOT NULL
      AND NOT EXISTS (SELECT FROM store.run WHERE id = name_parts[2]::integer)
    ORDER BY is_detach_pending DESC
"""
FOREIGN_KEYS_QUERY = """
    SELECT nspname, relname, attname
    FROM pg_constraint
    JOIN pg_class ON pg_class.oid = conrelid
    JOIN pg_namespace ON pg_namespace.oid = relnamespace
    JOIN pg_attribute ON (attrelid, attnum) = (conrelid, conkey[1])
    WHERE confrelid = %s::regclass
"""


class PruneResult(NamedTuple):
    """Counts of deleted rows.

    Attributes:
        runs: The number of runs.
        models: The number of models.
        data: The total number of spectra, photometry rows and cutouts.
    """

    runs: int
    models: int
    data: int


class _Partition(NamedTuple):
    name: str
    parent_table: str
    is_attached: bool
    is_detach_pending: bool


def prune_catalogue(connection: Connection) -> PruneResult:
    """Delete superseded and unfinished runs, and then all unreferenced models and data."""
    with hold_session_lock(connection, Lock.PRUNE, shared=False):
        with connection.transaction():
            run_count = _delete_runs(connection, sql.SQL("NOT is_current"))
        return _collect_garbage(connection, run_count)


def remove_survey(connection: Connection, survey: str) -> PruneResult:
    """Delete `survey` and every row that belongs to it. Releases keep their copies and their pixel data."""
    survey_condition = sql.SQL("survey = {}").format(survey)
    source_condition = sql.SQL("source_id IN (SELECT id FROM store.source WHERE {})").format(survey_condition)
    with hold_session_lock(connection, Lock.PRUNE, shared=False):
        with connection.transaction():
            acquire_transaction_lock(connection, Lock.INGEST)
            run_count = _delete_runs(connection, survey_condition)
            for table in SOURCE_TABLES:
                _delete_rows(connection, table, source_condition)
            for table in SURVEY_TABLES:
                _delete_rows(connection, table, survey_condition)
            _delete_rows(connection, "survey", sql.SQL("name = {}").format(survey))
        return _collect_garbage(connection, run_count)


def _delete_rows(connection: Connection, table: str, condition: sql.Composable) -> int:
    statement = sql.SQL("DELETE FROM {} AS target WHERE {}").format(sql.Identifier("store", table), condition)
    return connection.execute(statement).rowcount


def _delete_runs(connection: Connection, condition: sql.Composable) -> int:
    run_condition = sql.SQL("run_id IN (SELECT id FROM store.run WHERE {})").format(condition)
    for table in RUN_TABLES:
        _delete_rows(connection, table, run_condition)
    return _delete_rows(connection, "run", condition)


def _collect_garbage(connection: Connection, run_count: int) -> PruneResult:
    """Delete orphaned partitions and unreferenced rows, including those that an interrupted call left."""
    _drop_orphaned_partitions(connection)
    with connection.transaction():
        acquire_transaction_lock(connection, Lock.INGEST)
        model_count = _delete_unreferenced_rows(connection, "model")
        data_count = sum(_delete_unreferenced_rows(connection, table) for table in DATA_TABLES)
    return PruneResult(run_count, model_count, data_count)


def _drop_orphaned_partitions(connection: Connection) -> None:
    with connection.cursor(row_factory=class_row(_Partition)) as cursor:
        partitions = cursor.execute(ORPHANED_PARTITIONS_QUERY).fetchall()
    for partition in partitions:
        table = sql.Identifier("store", partition.name)
        if partition.is_attached:
            parent_table = sql.Identifier("store", partition.parent_table)
            mode = sql.SQL("FINALIZE" if partition.is_detach_pending else "CONCURRENTLY")
            connection.execute(
                sql.SQL("ALTER TABLE {} DETACH PARTITION {} {}").format(parent_table, table, mode)
            )
        connection.execute(sql.SQL("DROP TABLE {}").format(table))


def _delete_unreferenced_rows(connection: Connection, table: str) -> int:
    """Delete the rows of `table` that no foreign key from a source, a run or a release references."""
    foreign_keys = connection.execute(FOREIGN_KEYS_QUERY, [f"store.{table}"]).fetchall()
    conditions = (
        sql.SQL("NOT EXISTS (SELECT FROM {} AS referrer WHERE referrer.{} = target.checksum)").format(
            sql.Identifier(schema_name, referrer), sql.Identifier(column)
        )
        for schema_name, referrer, column in foreign_keys
    )
    return _delete_rows(connection, table, sql.SQL(" AND ").join(conditions))
