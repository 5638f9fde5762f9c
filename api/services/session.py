"""Sessions: a database connection and the release, if any, that it reads."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from oddsky.api.services.queries import Parameters, Query
from oddsky.api.services.results import fetch_table
from oddsky.schema.connect import connect
from oddsky.schema.db.connection import Connection, get_default_url
from oddsky.schema.db.error_translation import translate_database_errors
from oddsky.schema.db.reconnect import ReconnectingConnection
from oddsky.schema.exceptions import CatalogueStateError, DatabaseUnavailableError
from oddsky.schema.server.local_server import LocalServer

if TYPE_CHECKING:
    from astropy.table import Table

DEMO_DATABASE = "oddsky_demo"


class Session:
    """Holds a connection to a catalogue, and reconnects after the server has restarted.

    Args:
        url: The database URL.
        release: The release to read, or None for the live catalogue.
        start_server: Called before a second attempt to connect, to start a local server that has stopped.
    """

    @translate_database_errors()
    def __init__(
        self, url: str, release: str | None = None, *, start_server: Callable[[], object] | None = None
    ) -> None:
        self.url = url
        self.release = release
        self._start_server = start_server
        self._connection = ReconnectingConnection(self._open_connection)
        self._connection.get_connection()  # report a bad URL or release now, not at the first query

    def _open_connection(self) -> Connection:
        try:
            return connect(self.url, self.release)
        except DatabaseUnavailableError:
            if self._start_server is None:
                raise
        self._start_server()
        return connect(self.url, self.release)

    @property
    def connection(self) -> Connection:
        """An open psycopg connection."""
        return self._connection.get_connection()

    @property
    def live_connection(self) -> Connection:
        """The connection, for operations that modify the live catalogue.

        Raises:
            CatalogueStateError: If the session reads a release.
        """
        if self.release is not None:
            raise CatalogueStateError(
                f"{self.release} is a release, and never changes. Omit --release to use the live catalogue."
            )
        return self.connection

    def close(self) -> None:
        """Close the connection. The local server keeps running."""
        self._connection.close()

    def sql(self, statement: str, parameters: Parameters = None) -> Table:
        """Run a statement, and return its result as an astropy Table.

        Args:
            statement: SQL, with `%s` or `%(name)s` placeholders.
            parameters: The placeholders' values.
        """
        return self.fetch_table(Query(statement.encode(), parameters, is_user_sql=True))

    @translate_database_errors()
    def fetch_table(self, query: Query) -> Table:
        """Run `query`, and return its result as an astropy Table."""
        return fetch_table(self.connection, query)


class BorrowedSession(Session):
    """A session on a connection that the caller has configured, and will close.

    Args:
        connection: The connection.
        url: The database URL, for operations that open further connections.
        release: The release on the connection's search path, or None for the live catalogue.
    """

    def __init__(self, connection: Connection, url: str, release: str | None) -> None:
        self.url = url
        self.release = release
        self._borrowed_connection = connection

    @property
    def connection(self) -> Connection:
        """The caller's connection."""
        return self._borrowed_connection

    def close(self) -> None:
        """Leave the caller's connection open."""


def open_session(url: str | None = None, *, release: str | None = None, demo: bool = False) -> Session:
    """Connect to a catalogue, starting the local server if it is needed.

    Args:
        url: The database URL, or None for that of `resolve_database_url`.
        release: The release to read, or None for the live catalogue.
        demo: Whether to use the demo database if `url` is None.
    """
    if url:
        return Session(url, release)
    resolve_url = partial(resolve_database_url, demo=demo)
    return Session(resolve_url(), release, start_server=resolve_url)


@translate_database_errors()
def resolve_database_url(*, demo: bool = False) -> str:
    """Return the URL of the user's database or, if `demo`, the demo's. Start the local server if needed."""
    return LocalServer.from_environment().ensure_running(DEMO_DATABASE) if demo else get_default_url()
