"""A request's access to the database: pooled connections and the sandbox."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Annotated

from fastapi import Depends, Request

from oddsky.api.web.sandbox.allow_list import parse_sql
from oddsky.api.web.sandbox.executor import QueryResult, SandboxedQueryExecutor
from oddsky.schema.db.connection import Connection, set_search_path
from oddsky.schema.db.error_translation import translate_database_errors
from oddsky.schema.db.reconnect import ConnectionPool
from oddsky.schema.exceptions import CatalogueStateError
from oddsky.schema.privacy import find_releases_with_comment_flags
from oddsky.schema.releases.names import LIVE, require_release
from oddsky.schema.views import LIVE_SCHEMA


@dataclass(frozen=True)
class AppContext:
    """The server's resources, with the permissions of one request.

    Attributes:
        pool: Connections as the catalogue's owner. They run only oddsky's statements, never a client's.
        executor: Runs clients' queries.
        is_owner: Whether the client is the user who started the server, and so may read notes and paths.
    """

    pool: ConnectionPool
    executor: SandboxedQueryExecutor
    is_owner: bool = False

    def require_readable_release(self, release: str) -> None:
        """Check that `release` is "live" or a release that the client may read.

        Raises:
            NotFoundError: If there is no such release.
            CatalogueStateError: If it holds private notes and the client is not the owner.
        """
        if release == LIVE:
            return
        with translate_database_errors(), self.pool.borrow_connection() as connection:
            require_release(connection, release)
            if self.is_owner:
                return
            if release in find_releases_with_comment_flags(connection, only_unintended=False):
                raise CatalogueStateError(
                    f"Release {release} holds notes as flag names, so reading it needs the access token."
                )

    @contextmanager
    def open_read_transaction(self, release: str = LIVE) -> Iterator[Connection]:
        """Yield a connection in a read-only transaction, with the schema of `release` on its search path.

        Raises:
            OddskyError: As `require_readable_release` does, or if a statement fails.
        """
        self.require_readable_release(release)
        with (
            translate_database_errors(),
            self.pool.borrow_connection() as connection,
            connection.transaction(),
        ):
            connection.execute("SET TRANSACTION READ ONLY")
            set_search_path(connection, get_schema_name(release))
            yield connection

    def execute_untrusted_sql(self, release: str, statement: str, row_limit: int) -> QueryResult:
        """Validate a client's SQL and execute it in the sandbox.

        Args:
            release: The release that unqualified tables belong to, or "live".
            statement: The client's SQL.
            row_limit: The maximum number of rows to return.

        Raises:
            OddskyError: If the statement is rejected, fails or exceeds a limit.
        """
        schema = get_schema_name(release)
        with self.open_read_transaction(release) as connection:
            query = self.executor.validate_query(
                connection, parse_sql(statement), schema, is_owner=self.is_owner
            )
        return self.executor.execute_query(query, schema, row_limit)


def get_schema_name(release: str) -> str:
    """Return the database schema of `release`, which is a release's name or "live"."""
    return LIVE_SCHEMA if release == LIVE else release


def _get_request_context(request: Request) -> AppContext:
    context: AppContext = request.app.state.context
    return replace(context, is_owner=request.state.is_owner)


RequestContext = Annotated[AppContext, Depends(_get_request_context)]
"""The FastAPI dependency that supplies a route's `AppContext`."""
