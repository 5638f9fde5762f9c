"""Database connections: URLs, server requirements and the search path."""

import os
import re
from collections.abc import Iterable
from typing import Any

import psycopg
from psycopg import sql
from psycopg.rows import TupleRow, dict_row

from oddsky.schema.db.pooler import require_dedicated_session
from oddsky.schema.exceptions import ConfigurationError, DatabaseUnavailableError
from oddsky.schema.server.local_server import LocalServer

Connection = psycopg.Connection[TupleRow]

URL_VARIABLE = "ODDSKY_DATABASE_URL"
PLACEHOLDER_SCHEMA = "oddsky_placeholders"
MIN_POSTGRES_VERSION = 15
MIN_PGVECTOR_VERSION = (0, 8)
MAJOR_VERSION_FACTOR = 10_000  # libpq reports version 18.1 as 180001


def get_configured_url() -> str | None:
    """Return the value of ODDSKY_DATABASE_URL, or None if it is unset or empty."""
    return os.environ.get(URL_VARIABLE) or None


def get_default_url() -> str:
    """Return the configured URL or, without one, that of the local server, which is started if necessary."""
    return get_configured_url() or LocalServer.from_environment().ensure_running()


def to_libpq_url(url: str) -> str:
    """Return `url` without a SQLAlchemy driver suffix, such as `+psycopg`."""
    return re.sub(r"^postgresql\+\w+://", "postgresql://", url)


def open_connection(url: str) -> Connection:
    """Connect to `url` in autocommit mode, with `public` and pgvector's schema on the search path.

    Raises:
        DatabaseUnavailableError: If the server cannot be reached.
        ConfigurationError: If `url` is malformed, the server is too old, or a pooler shares its sessions.
    """
    try:
        connection = psycopg.connect(
            to_libpq_url(url), autocommit=True, client_encoding="utf8", application_name="oddsky"
        )
    except psycopg.ProgrammingError:
        # libpq's message would repeat the URL, including the password.
        raise ConfigurationError(
            f"The database URL cannot be parsed. Set {URL_VARIABLE} to a URL such as "
            "postgresql://user:password@host:5432/name."
        ) from None
    except psycopg.OperationalError as error:
        raise create_unavailable_error(str(error)) from error
    try:
        require_dedicated_session(connection, to_libpq_url(url))
        require_versions(get_major_version(connection), _fetch_pgvector_version(connection))
        _extend_search_path(connection)
    except BaseException:
        connection.close()
        raise
    return connection


def create_unavailable_error(cause: str) -> DatabaseUnavailableError:
    """Return the error for a connection that failed with the message `cause`.

    A server whose disk is full stops without reporting why, so the local server's disk is checked.
    """
    disk_message = None if get_configured_url() else LocalServer.from_environment().describe_full_disk()
    return DatabaseUnavailableError(disk_message or f"Cannot reach the database: {cause}")


def get_major_version(connection: Connection) -> int:
    """Return the server's PostgreSQL major version, such as 18."""
    return connection.info.server_version // MAJOR_VERSION_FACTOR


def require_versions(postgres_version: int, pgvector_version: str | None) -> None:
    """Check that the server supports the SQL that oddsky uses.

    Args:
        postgres_version: The PostgreSQL major version.
        pgvector_version: The installed or available pgvector version, or None if there is none.

    Raises:
        ConfigurationError: If either is too old, or pgvector is missing.
    """
    requirement = f"pgvector {'.'.join(map(str, MIN_PGVECTOR_VERSION))} or later"
    if postgres_version < MIN_POSTGRES_VERSION:
        raise ConfigurationError(
            f"The server runs PostgreSQL {postgres_version}. Upgrade it to {MIN_POSTGRES_VERSION} or later."
        )
    if pgvector_version is None:
        raise ConfigurationError(f"The server has no pgvector. Install {requirement} on it.")
    if tuple(map(int, pgvector_version.split(".")[:2])) < MIN_PGVECTOR_VERSION:
        raise ConfigurationError(
            f"The database has pgvector {pgvector_version}. "
            f"Install {requirement}, then run ALTER EXTENSION vector UPDATE."
        )


def set_search_path(connection: Connection, schema_name: str, *, is_local: bool = True) -> None:
    """Set `search_path` to `schema_name`, then PLACEHOLDER_SCHEMA, then pgvector's schema.

    If `is_local`, the setting reverts when the transaction ends.
    """
    connection.execute(
        """SELECT set_config(
               'search_path', format('%%I, %%I, %%s, pg_temp', %s::text, %s::text, vector_schema), %s)
           FROM pg_extension, CAST(extnamespace AS regnamespace) AS vector_schema WHERE extname = 'vector'""",
        [schema_name, PLACEHOLDER_SCHEMA, is_local],
    )
    # Only a superuser may set hnsw.* in a function before pgvector's library is loaded.
    connection.execute("SELECT '[0]'::vector")


def get_vector_schema(connection: Connection) -> str | None:
    """Return the name of the schema that holds pgvector, quoted for SQL, or None if it is not installed."""
    query = "SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'vector'"
    row = connection.execute(query).fetchone()
    return row[0] if row else None


def join_identifiers(names: Iterable[str]) -> sql.Composed:
    """Return `names` as a comma-separated list of quoted SQL identifiers."""
    return sql.SQL(", ").join(map(sql.Identifier, names))


def _extend_search_path(connection: Connection) -> None:
    missing_schemas = connection.execute(
        """SELECT oid::regnamespace::text, has_schema_privilege(oid, 'USAGE') FROM pg_namespace
           WHERE (nspname = 'public'
                  OR oid = (SELECT extnamespace FROM pg_extension WHERE extname = 'vector'))
             AND nspname <> ALL (current_schemas(true))
           ORDER BY nspname <> 'public'"""
    ).fetchall()
    for schema_name, is_usable in missing_schemas:
        if not is_usable:
            raise ConfigurationError(
                f"Role {connection.info.user} needs schema {schema_name}, for oddsky's views or for "
                "pgvector. Ask its owner to run "
                f"GRANT USAGE ON SCHEMA {schema_name} TO {connection.info.user}."
            )
        connection.execute(
            """SELECT set_config('search_path',
                   concat_ws(', ', nullif(current_setting('search_path'), '""'), %s::text), false)""",
            [schema_name],
        )


def _fetch_pgvector_version(connection: Connection) -> str | None:
    row = connection.execute(
        """SELECT coalesce(
               (SELECT extversion FROM pg_extension WHERE extname = 'vector'),
               (SELECT default_version FROM pg_available_extensions WHERE name = 'vector'))"""
    ).fetchone()
    return row[0] if row else None


def fetch_dict_rows(
    connection: Connection, query: str | bytes | sql.Composed, parameters: Any = None
) -> list[dict[str, Any]]:
    """Execute a trusted `query` with `parameters`, and return each row as a dictionary."""
    with connection.cursor(row_factory=dict_row) as cursor:
        return cursor.execute(query, parameters).fetchall()
