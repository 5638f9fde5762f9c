"""Release names: validation of new ones, and lookup of existing ones."""

import re

from oddsky.schema.db.connection import Connection, set_search_path
from oddsky.schema.exceptions import (
    MAX_QUOTED_LENGTH,
    CatalogueStateError,
    InvalidInputError,
    NotFoundError,
    require_known,
)

RELEASE_NAME_PATTERN = re.compile(r"(?!pg_)[a-z][a-z0-9_]{0,39}")
LIVE = "live"
RESERVED_NAMES = ("public", "store", "information_schema", "tap_schema", LIVE)
RESERVED_KEYWORD_QUERY = "SELECT FROM pg_get_keywords() WHERE word = %s AND catcode IN ('R', 'T')"
# A schema with a role's name comes first on that role's search path, and would hide the live catalogue.
NAME_IN_USE_QUERY = """SELECT FROM pg_namespace WHERE nspname = %(name)s
                       UNION SELECT FROM pg_roles WHERE rolname = %(name)s"""


def require_available_name(connection: Connection, name: str) -> None:
    """Check that a new release can be called `name`.

    Raises:
        InvalidInputError: If `name` is reserved, or would need quoting in SQL.
        CatalogueStateError: If a release, a schema or a role has that name.
    """
    if (
        not RELEASE_NAME_PATTERN.fullmatch(name)
        or name in RESERVED_NAMES
        or connection.execute(RESERVED_KEYWORD_QUERY, [name]).rowcount
    ):
        raise InvalidInputError(
            f"A release cannot be called {name[:MAX_QUOTED_LENGTH]!r}. Use a schema name such as dr1: up to "
            "40 lower-case letters, digits and underscores, and not a word that SQL or oddsky reserves."
        )
    if connection.execute(NAME_IN_USE_QUERY, {"name": name}).rowcount:
        raise CatalogueStateError(
            f"There is already a release, schema or role called {name}. Choose another name."
        )


def require_release(connection: Connection, name: str) -> None:
    """Check that a release called `name` exists.

    Raises:
        NotFoundError: If it does not.
    """
    query = "SELECT release FROM public.releases ORDER BY created_at"
    releases = [release for (release,) in connection.execute(query)]
    require_known("release", name, releases, "`oddsky release create` makes one", error_type=NotFoundError)


def open_release(connection: Connection, name: str) -> None:
    """Make `connection` read-only, and resolve its unqualified names in the release `name`.

    Raises:
        NotFoundError: If there is no such release.
    """
    require_release(connection, name)
    set_search_path(connection, name, is_local=False)
    connection.execute("SET default_transaction_read_only = on")
