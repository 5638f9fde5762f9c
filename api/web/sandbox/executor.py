"""Executes untrusted queries under limits on time, rows and memory that a query cannot change."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import psycopg
import pyarrow as pa
from sqlglot import exp

from oddsky.api.web.sandbox.allow_list import ALLOWED_TABLE_FUNCTIONS, AllowList, generate_sql
from oddsky.api.web.sandbox.redaction import redact_query
from oddsky.api.web.sandbox.results import fetch_table
from oddsky.schema.column_metadata import COLUMNS
from oddsky.schema.db.connection import Connection, set_search_path
from oddsky.schema.db.error_translation import translate_database_errors
from oddsky.schema.exceptions import CatalogueStateError, DatabaseError
from oddsky.schema.privacy import find_releases_with_comment_flags
from oddsky.schema.server.account import limit_backend_memory
from oddsky.schema.views import list_relations

MAX_ROWS = 500_000
MAX_BACKEND_MEMORY_BYTES = 512 << 20
MAX_CONCURRENT_QUERIES = 4
QUEUE_TIMEOUT_FACTOR = 3  # how long a query may wait for a slot, in units of the query timeout
STATEMENT_TIMEOUT_MARGIN_MS = 2_000
CANCEL_INTERVAL_SECONDS = 0.2
ALL_SCHEMAS = "*"
# Their model files and JSON manifests do not fit in a table's cells.
HIDDEN_RELATIONS = ("models", "releases")
TRANSACTION_SETTINGS = """
    SET TRANSACTION READ ONLY;
    SET LOCAL standard_conforming_strings = on;
    SET LOCAL timezone = 'UTC';
    SET LOCAL work_mem = '16MB';
    SET LOCAL max_parallel_workers_per_gather = 0;
    SET LOCAL statement_timeout = {timeout_ms}"""
# The functions whose first argument has a pseudo-type, and so can be a row of any table.
ROW_FUNCTIONS_QUERY = """
    SELECT DISTINCT proname FROM pg_proc JOIN pg_type ON pg_type.oid = proargtypes[0]
    WHERE typtype = 'p' AND prokind = 'f'"""


def list_queryable_relations(connection: Connection) -> dict[str, list[str]]:
    """Return the names of the relations that sandboxed queries may read, by schema."""
    return {
        schema: [name for name in relation_names if name not in HIDDEN_RELATIONS]
        for schema, relation_names in list_relations(connection).items()
    }


class QueryResult(NamedTuple):
    """The result of a sandboxed query.

    Attributes:
        table: The rows, up to the row limit.
        is_truncated: Whether the query had more rows than that.
    """

    table: pa.Table
    is_truncated: bool


@dataclass(frozen=True)
class SandboxedQueryExecutor:
    """Validates untrusted queries and runs up to MAX_CONCURRENT_QUERIES, each on a new connection.

    Attributes:
        url: The connection string of the read-only role.
        timeout_seconds: The default time limit of a query.
    """

    url: str
    timeout_seconds: float
    _slots: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(MAX_CONCURRENT_QUERIES))

    def validate_query(
        self,
        connection: Connection,
        query: exp.Expr,
        schema: str,
        *,
        is_owner: bool,
        extra_tables: Mapping[str, Sequence[str]] | None = None,
    ) -> exp.Expr:
        """Check a query against the allow-list, and return it with private data redacted.

        Args:
            connection: A connection as the catalogue's owner.
            query: The parsed query, which is modified.
            schema: The schema of an unqualified table.
            is_owner: Whether the query may read notes and paths.
            extra_tables: Further tables to allow, by schema. Those under ALL_SCHEMAS are in every schema.

        Raises:
            InvalidInputError: If the query uses anything that is not on the allow-list.
        """
        extra_tables = dict(extra_tables or {})
        common_tables = extra_tables.pop(ALL_SCHEMAS, ())
        withheld_releases = (
            [] if is_owner else find_releases_with_comment_flags(connection, only_unintended=False)
        )
        relations = {
            schema_name: (*relation_names, *common_tables)
            for schema_name, relation_names in list_queryable_relations(connection).items()
            if schema_name not in withheld_releases
        }
        row_functions = {name for (name,) in connection.execute(ROW_FUNCTIONS_QUERY)} - COLUMNS.keys()
        table_functions = set(ALLOWED_TABLE_FUNCTIONS)
        if withheld_releases:
            table_functions.remove("release_diff")  # it reads the flags of any release that it is passed
        allow_list = AllowList({**relations, **extra_tables}, schema, row_functions, table_functions)
        validated_query = allow_list.validate_query(query)
        return validated_query if is_owner else redact_query(connection, validated_query)

    def execute_query(
        self,
        query: exp.Expr,
        schema: str,
        row_limit: int,
        timeout_seconds: float | None = None,
        cancel_event: threading.Event | None = None,
    ) -> QueryResult:
        """Execute a query as the read-only role.

        Args:
            query: A trusted query, or one that `validate_query` returned.
            schema: The schema to put on the search path.
            row_limit: The maximum number of rows to return. It is capped at MAX_ROWS.
            timeout_seconds: The time limit, if not the executor's default.
            cancel_event: An event that cancels the query when set. It is set when the query ends.

        Raises:
            CatalogueStateError: If no slot became free in time.
            DatabaseError: If the query failed, timed out or was cancelled.
            InvalidInputError: If the query cannot be generated, or its result is too large.
        """
        row_limit = min(row_limit, MAX_ROWS)
        timeout_seconds = timeout_seconds or self.timeout_seconds
        statement = generate_sql(query)
        with (
            self._acquire_slot(),
            translate_database_errors(),
            self._open_connection(schema, timeout_seconds) as connection,
            _cancel_on_timeout(connection, timeout_seconds, cancel_event or threading.Event()),
        ):
            table = fetch_table(connection, statement, row_limit + 1)  # an extra row reveals truncation
        return QueryResult(table[:row_limit], is_truncated=len(table) > row_limit)

    @contextmanager
    def _acquire_slot(self) -> Iterator[None]:
        if not self._slots.acquire(timeout=QUEUE_TIMEOUT_FACTOR * self.timeout_seconds):
            raise CatalogueStateError(
                f"The server is busy with {MAX_CONCURRENT_QUERIES} other queries. Try again later."
            )
        try:
            yield
        finally:
            self._slots.release()

    @contextmanager
    def _open_connection(self, schema: str, timeout_seconds: float) -> Iterator[Connection]:
        # PostgreSQL's timeout is a fallback, in case this process dies before it can cancel the query.
        timeout_ms = int(timeout_seconds * 1000) + STATEMENT_TIMEOUT_MARGIN_MS
        with closing(psycopg.connect(self.url, client_encoding="utf8")) as connection:
            connection.execute(TRANSACTION_SETTINGS.format(timeout_ms=timeout_ms).encode())
            limit_backend_memory(connection, MAX_BACKEND_MEMORY_BYTES)
            set_search_path(connection, schema)
            yield connection


@contextmanager
def _cancel_on_timeout(
    connection: Connection, timeout_seconds: float, cancel_event: threading.Event
) -> Iterator[None]:
    """Cancel the block's statements after `timeout_seconds`, or as soon as `cancel_event` is set."""
    finished_event = threading.Event()

    def wait_and_cancel() -> None:
        cancel_event.wait(timeout_seconds)
        while not finished_event.is_set():  # a request that arrives between statements has no effect
            connection.cancel_safe()
            finished_event.wait(CANCEL_INTERVAL_SECONDS)

    watchdog = threading.Thread(target=wait_and_cancel)
    watchdog.start()
    try:
        yield
    except psycopg.errors.QueryCanceled as error:
        raise DatabaseError(
            f"The query was cancelled: the timeout is {timeout_seconds:g} seconds. "
            "Simplify it, or raise `oddsky serve --timeout`."
        ) from error
    finally:
        finished_event.set()
        cancel_event.set()
        watchdog.join()
