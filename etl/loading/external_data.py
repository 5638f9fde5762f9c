"""Stores other catalogues' data on a survey's sources, and records which requests are complete."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from psycopg import sql

from oddsky.schema.checksums import compute_checksum
from oddsky.schema.db.binary_copy import copy_rows
from oddsky.schema.db.connection import Connection, join_identifiers
from oddsky.schema.db.locks import Lock, acquire_transaction_lock
from oddsky.schema.db.revisions import increment_survey_revision

Rows = Sequence[Sequence[object]]

ORIGIN_DIGEST_LENGTH = 12  # hexadecimal digits


@dataclass(frozen=True)
class ArchiveRequest:
    """A request for external data.

    Attributes:
        origin: A short identifier, which is stored in each row of the result.
        text: The full request, which is stored once.
    """

    origin: str
    text: str

    @classmethod
    def from_query(cls, url: str, query: object) -> Self:
        """Return the request whose origin is the service's `url` and a digest of `str(query)`."""
        digest = hashlib.sha256(str(query).encode()).hexdigest()[:ORIGIN_DIGEST_LENGTH]
        return cls(f"{url}#{digest}", f"{url} {query}")


@dataclass(frozen=True)
class ExternalDataWriter:
    """Writes labels, bystanders, line fluxes and SIMBAD results for one survey.

    Attributes:
        connection: An open connection.
        survey: The survey's name.
        replace: Whether new rows overwrite stored ones, and no request counts as complete.
    """

    connection: Connection
    survey: str
    replace: bool = False

    def fetch_stored_row_count(self, request: ArchiveRequest) -> int | None:
        """Return the number of rows stored for `request`, or None if it must be sent."""
        if self.replace:
            return None
        query = "SELECT row_count FROM requests WHERE (survey, origin) = (%s, %s)"
        row = self.connection.execute(query, [self.survey, request.origin]).fetchone()
        return row[0] if row else None

    def record_request(self, request: ArchiveRequest, rows: Rows) -> None:
        """Record `request` as complete, with the count and checksum of its result `rows`."""
        self.connection.execute(
            """INSERT INTO store.request (survey, origin, request, row_count, checksum)
               SELECT name, %s, %s, %s, %s FROM store.survey WHERE name = %s
               ON CONFLICT (survey, origin) DO UPDATE
               SET (request, row_count, checksum, ingested_at)
                   = (excluded.request, excluded.row_count, excluded.checksum, now())
               WHERE request.checksum <> excluded.checksum""",
            [request.origin, request.text, len(rows), _compute_rows_checksum(rows), self.survey],
        )

    def store_result(self, table: str, columns: Sequence[str], rows: Rows, request: ArchiveRequest) -> None:
        """Store a request's rows and record it as complete, in one transaction.

        Args:
            table: A table of the schema `store`.
            columns: The columns of `rows`. The columns `survey` and `origin` are added.
            rows: The complete result.
            request: The request that returned it.
        """
        with self.connection.transaction():
            acquire_transaction_lock(self.connection, Lock.INGEST)
            rows_with_origin = [(*row, request.origin) for row in rows]
            changed_count = self.upsert_rows(table, (*columns, "origin"), rows_with_origin)
            if changed_count and table == "bystander":
                increment_survey_revision(self.connection, self.survey)
            self.record_request(request, rows)

    def upsert_rows(self, table: str, columns: Sequence[str], rows: Rows) -> int:
        """Write rows in the caller's transaction. A stored row is updated only if `replace` is true.

        Args:
            table: A table of the schema `store`.
            columns: The columns of `rows`. The column `survey` is added.
            rows: The rows, which may have exact duplicates.

        Returns:
            The number of rows inserted or changed.
        """
        fragments = {
            "table": sql.Identifier("store", table),
            "primary_key": sql.Identifier(f"{table}_pkey"),
            "columns": join_identifiers(columns),
            "survey": self.survey,
            "new_values": sql.SQL(", ").join(sql.Identifier("excluded", column) for column in columns),
            "old_values": sql.SQL(", ").join(sql.Identifier("stored", column) for column in columns),
            "replace": self.replace,
        }
        create = sql.SQL("CREATE TEMP TABLE staging AS SELECT {columns} FROM {table} LIMIT 0")
        upsert = sql.SQL(
            """INSERT INTO {table} AS stored (survey, {columns})
               SELECT survey, staging.* FROM (SELECT DISTINCT * FROM pg_temp.staging) AS staging
               JOIN surveys ON survey = {survey}
               ON CONFLICT ON CONSTRAINT {primary_key} DO UPDATE SET ({columns}) = ({new_values})
               WHERE {replace} AND ({old_values}) IS DISTINCT FROM ({new_values})"""
        )
        cleanup = sql.SQL("DROP TABLE pg_temp.staging; ANALYZE (SKIP_LOCKED) {table}")
        self.connection.execute(create.format(**fragments))
        copy_rows(self.connection, sql.Identifier("pg_temp", "staging"), columns, rows)
        changed_count = self.connection.execute(upsert.format(**fragments)).rowcount
        self.connection.execute(cleanup.format(**fragments))
        return changed_count


def _compute_rows_checksum(rows: Rows) -> bytes:
    return compute_checksum(("row", text) for text in sorted(repr(tuple(row)) for row in rows))
