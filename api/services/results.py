"""Result converters, which turn a query into what a `Catalogue` method returns."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import psycopg

from oddsky.api.services.column_origins import find_column_origins
from oddsky.api.services.queries import Query
from oddsky.schema.db.connection import Connection

if TYPE_CHECKING:
    from astropy.table import Table

Result = TypeVar("Result")
ResultConverter = Callable[[Connection, Query], Result]
DictRows = list[dict[str, Any]]


class RowSet(NamedTuple):
    """A statement's result as plain Python values.

    Attributes:
        column_names: The names of the columns, or None if the statement is not one that returns rows.
        rows: The rows.
        status_message: PostgreSQL's command tag, such as "CREATE TABLE".
    """

    column_names: list[str] | None
    rows: list[tuple[Any, ...]]
    status_message: str | None


@dataclass(frozen=True)
class DeferredResult:
    """A query that runs only when its result is fetched. The class itself is a result converter.

    With it the command line skips results that it does not print, and loads astropy only to write a file.
    """

    connection: Connection
    query: Query

    def fetch_rows(self) -> RowSet:
        """Run the query, and return plain rows."""
        return fetch_rows(self.connection, self.query)

    def fetch_dicts(self) -> DictRows:
        """Run the query, and return a dictionary for each row."""
        return fetch_dicts(self.connection, self.query)

    def fetch_table(self) -> Table:
        """Run the query, and return an astropy Table."""
        return fetch_table(self.connection, self.query)


def fetch_table(connection: Connection, query: Query) -> Table:
    """Run `query`, and return an astropy Table with units. This registers NumPy adapters on `connection`."""
    from oddsky.etl.writers.astropy_table import to_table
    from oddsky.schema.db.binary_copy import register_numpy_adapters

    register_numpy_adapters(connection)
    cursor = query.run(connection, binary=True)
    if query.is_user_sql and isinstance(query.statement, bytes):
        return to_table(cursor, find_column_origins(cursor, query.statement.decode()))
    return to_table(cursor, _get_column_names(cursor))


def fetch_rows(connection: Connection, query: Query) -> RowSet:
    """Run `query` on `connection`, and return the result of its last statement as plain rows."""
    cursor = query.run(connection)
    while cursor.nextset():
        pass
    if cursor.description is None:
        return RowSet(None, [], cursor.statusmessage)
    return RowSet(_get_column_names(cursor), cursor.fetchall(), cursor.statusmessage)


def fetch_dicts(connection: Connection, query: Query) -> DictRows:
    """Run `query` on `connection`, and return each row as a dictionary keyed by column name."""
    result = fetch_rows(connection, query)
    return [dict(zip(result.column_names or (), row, strict=True)) for row in result.rows]


def _get_column_names(cursor: psycopg.Cursor[Any]) -> list[str]:
    return [column.name for column in cursor.description or ()]
