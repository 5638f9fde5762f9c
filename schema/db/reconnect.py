"""Connections that reopen after a restart of the database server."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from queue import LifoQueue

import psycopg
from psycopg.pq import TransactionStatus

from oddsky.schema.db.connection import Connection
from oddsky.schema.db.pooler import wait_until_readable
from oddsky.schema.exceptions import CatalogueStateError


class ReconnectingConnection:
    """Holds one connection, and opens another when the server has closed it. No statement is retried.

    Args:
        connect: Opens and configures a connection. It is first called by `get_connection`.
    """

    def __init__(self, connect: Callable[[], Connection]) -> None:
        self._connect = connect
        self._connection: Connection | None = None
        self._is_closed = False

    def get_connection(self) -> Connection:
        """Return an open connection.

        Raises:
            DatabaseUnavailableError: If the server cannot be reached.
            CatalogueStateError: After `close`.
        """
        if self._is_closed:
            raise CatalogueStateError("The catalogue is closed. Open it again with oddsky.api.connect().")
        if self._connection is None or not _is_connection_alive(self._connection):
            self._connection = self._connect()
        return self._connection

    def close(self) -> None:
        """Close the connection permanently."""
        self._is_closed = True
        if self._connection is not None:
            self._connection.close()


class ConnectionPool:
    """A thread-safe pool of up to `size` connections.

    Unlike psycopg_pool, it connects in the calling thread, so a failure is raised immediately.

    Args:
        connect: Opens and configures a connection.
        size: The maximum number of connections.
    """

    def __init__(self, connect: Callable[[], Connection], size: int) -> None:
        self._members = [ReconnectingConnection(connect) for _ in range(size)]
        self._idle_members: LifoQueue[ReconnectingConnection] = LifoQueue()
        for member in self._members:
            self._idle_members.put(member)

    @contextmanager
    def borrow_connection(self) -> Iterator[Connection]:
        """Wait for an idle connection, and hold it for the duration of the block."""
        member = self._idle_members.get()
        try:
            yield member.get_connection()
        finally:
            self._idle_members.put(member)

    def close(self) -> None:
        """Close every connection."""
        for member in self._members:
            member.close()


def _is_connection_alive(connection: Connection) -> bool:
    # An idle connection has nothing to read unless the server is ending it, so a live one costs no query.
    if connection.info.transaction_status == TransactionStatus.IDLE and wait_until_readable(connection, 0):
        with suppress(psycopg.OperationalError):
            connection.execute("")
    return not connection.closed
