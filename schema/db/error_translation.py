"""Translation of psycopg's errors into oddsky's exceptions."""

from collections.abc import Iterator
from contextlib import contextmanager

import psycopg

from oddsky.schema.db.connection import create_unavailable_error
from oddsky.schema.exceptions import DatabaseError, NotFoundError

# SQLSTATE prefixes: connection exceptions, and a server that is shutting down, has crashed or is starting.
UNAVAILABLE_SQLSTATES = ("08", "57P01", "57P02", "57P03")


@contextmanager
def translate_database_errors() -> Iterator[None]:
    """Re-raise a psycopg error with the server's message, detail and hint. It also works as a decorator.

    Raises:
        DatabaseUnavailableError: If the connection was lost or refused.
        NotFoundError: If one of oddsky's functions found no such source, run or release.
        DatabaseError: For any other database error.
    """
    try:
        yield
    except psycopg.Error as error:
        parts = [error.diag.message_primary or str(error), error.diag.message_detail, error.diag.message_hint]
        message = " ".join(part.rstrip(".") + "." for part in parts if part)
        if isinstance(error, psycopg.errors.DiskFull):
            raise DatabaseError(f"The database's disk is full. Server message: {message}") from error
        if isinstance(error, psycopg.OperationalError) and (
            error.sqlstate is None or error.sqlstate.startswith(UNAVAILABLE_SQLSTATES)
        ):
            raise create_unavailable_error(message) from error
        if isinstance(error, psycopg.errors.NoDataFound):
            raise NotFoundError(message) from error
        raise DatabaseError(message) from error
