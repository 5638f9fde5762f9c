"""Read-only snapshots, in which all processes of a run see the same data despite concurrent ingests."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from psycopg import sql

from oddsky.schema.db.binary_copy import register_numpy_adapters
from oddsky.schema.db.connection import Connection


class ExportedSnapshot(NamedTuple):
    """A snapshot that other processes can import while the exporting transaction is open.

    Attributes:
        url: The database's address.
        snapshot_id: The result of `pg_export_snapshot()`.
    """

    url: str
    snapshot_id: str


@contextmanager
def hold_snapshot(connection: Connection, snapshot_id: str | None = None) -> Iterator[None]:
    """Open a read-only, repeatable-read transaction that returns float arrays as NumPy arrays.

    Args:
        connection: A connection that is not in a transaction.
        snapshot_id: The exported snapshot to import, or None to take a new one.
    """
    statement: sql.SQL | sql.Composed = sql.SQL("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
    if snapshot_id is not None:
        statement = sql.SQL("{}; SET TRANSACTION SNAPSHOT {}").format(statement, snapshot_id)
    with connection.transaction():
        connection.execute(statement)
        register_numpy_adapters(connection)
        yield


def export_snapshot(connection: Connection, url: str) -> ExportedSnapshot:
    """Export the snapshot of the open transaction of `connection`, whose database is at `url`."""
    [(snapshot_id,)] = connection.execute("SELECT pg_export_snapshot()")
    return ExportedSnapshot(url, snapshot_id)
