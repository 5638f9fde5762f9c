"""Detection of a connection pooler, such as PgBouncer, that shares one server session among clients.

oddsky keeps its search path, advisory locks and temporary tables in the session. Behind such a pooler they
would apply to other clients.
"""

import select
from contextlib import closing

import psycopg

from oddsky.schema.exceptions import ConfigurationError

PROBE_COUNT = 5
PROBE_TIMEOUT_SECONDS = 2
BACKEND_PID_QUERY = b"SELECT pg_backend_pid()"

_checked_urls: set[str] = set()


def require_dedicated_session(connection: psycopg.Connection, url: str) -> None:
    """Check, without changing any session state, that `connection` keeps one server session to itself.

    Args:
        connection: A new connection in autocommit mode.
        url: Its URL, for opening a second connection.

    Raises:
        ConfigurationError: If a pooler in transaction or statement mode serves `url`.
    """
    if url in _checked_urls:
        return
    backend_pid = _fetch_backend_pid(connection)
    # A pooler or a proxy reports a different process id when a client connects.
    if backend_pid != connection.info.backend_pid and _is_session_shared(connection, url, backend_pid):
        raise ConfigurationError(
            f"The database at {connection.info.host}:{connection.info.port} is behind a connection pooler in "
            "transaction or statement mode, which would apply oddsky's session settings to other clients. "
            "Connect directly to PostgreSQL, or use a pool with pool_mode = session."
        )
    _checked_urls.add(url)


def _is_session_shared(connection: psycopg.Connection, url: str, backend_pid: int | None) -> bool:
    with closing(psycopg.connect(url, autocommit=True)) as second_connection:
        for _ in range(PROBE_COUNT):
            second_pid = _fetch_backend_pid(second_connection, PROBE_TIMEOUT_SECONDS)
            if second_pid == backend_pid or _fetch_backend_pid(connection) != backend_pid:
                return True
            if second_pid is None:  # the pool is exhausted, although the first client is idle
                break
    return False


def _fetch_backend_pid(connection: psycopg.Connection, timeout_seconds: float | None = None) -> int | None:
    """Return the id of the server process that runs a query, or None after `timeout_seconds`."""
    connection.pgconn.send_query(BACKEND_PID_QUERY)
    if not wait_until_readable(connection, timeout_seconds):
        return None
    result, *_ = iter(connection.pgconn.get_result, None)
    if result.status != psycopg.pq.ExecStatus.TUPLES_OK:
        raise psycopg.OperationalError(result.get_error_message())
    return int(result.get_value(0, 0) or 0)


def wait_until_readable(connection: psycopg.Connection, timeout_seconds: float | None) -> bool:
    """Return whether the server sends data or closes the socket within `timeout_seconds` (None: no limit)."""
    poller = select.poll()
    poller.register(connection.fileno(), select.POLLIN)
    return bool(poller.poll(None if timeout_seconds is None else 1000 * timeout_seconds))
