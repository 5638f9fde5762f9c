"""Read-only database roles, which can query the published relations and write nothing."""

import re
import secrets

from psycopg import sql

from oddsky.schema.db.connection import Connection, join_identifiers
from oddsky.schema.db.locks import Lock, acquire_transaction_lock
from oddsky.schema.exceptions import MAX_QUOTED_LENGTH, CatalogueStateError, InvalidInputError
from oddsky.schema.views import LIVE_SCHEMA, VIEWS, list_relations

ROLE_NAME_PATTERN = re.compile(r"(?!pg_|public$|none$)[a-z][a-z0-9_]{0,39}")
PASSWORD_ENTROPY_BYTES = 18
# A reader is any role that was granted SELECT on this view, so no separate list of readers is stored.
READER_ROLES_QUERY = """
    SELECT rolname FROM pg_class, aclexplode(relacl) JOIN pg_roles ON pg_roles.oid = grantee
    WHERE pg_class.oid = to_regclass('public.surveys') AND privilege_type = 'SELECT' AND grantee <> relowner
"""


def list_reader_roles(connection: Connection) -> list[str]:
    """Return the roles that have been granted read access to the catalogue."""
    return [name for (name,) in connection.execute(READER_ROLES_QUERY)]


def add_reader(connection: Connection, name: str, password: str | None = None) -> str | None:
    """Grant a role read access to the catalogue and every release, creating the role if necessary.

    Args:
        connection: A connection as the catalogue's owner.
        name: The role's name.
        password: The password to set. By default, a new role gets a random one.

    Returns:
        The password that was set, or None if an existing role keeps its password.

    Raises:
        InvalidInputError: If `name` is not a valid role name.
        CatalogueStateError: If a schema has that name.
    """
    if not ROLE_NAME_PATTERN.fullmatch(name):
        raise InvalidInputError(
            f"A role cannot be called {name[:MAX_QUOTED_LENGTH]!r}. "
            "Use up to 40 lower-case letters, digits and underscores."
        )
    role = sql.Identifier(name)
    with connection.transaction():
        acquire_transaction_lock(connection, Lock.PARTITIONS)  # concurrent grants on one relation would fail
        if connection.execute("SELECT FROM pg_namespace WHERE nspname = %s", [name]).rowcount:
            raise CatalogueStateError(
                f"A schema is called {name}, and would hide the catalogue from a role of that name. "
                "Choose another name."
            )
        if not connection.execute("SELECT FROM pg_roles WHERE rolname = %s", [name]).rowcount:
            connection.execute(sql.SQL("CREATE ROLE {} LOGIN").format(role))
            password = password or secrets.token_urlsafe(PASSWORD_ENTROPY_BYTES)
        if password:
            # Hashing on the client keeps the password out of the server's log.
            password_hash = connection.pgconn.encrypt_password(
                password.encode(), name.encode(), b"scram-sha-256"
            )
            connection.execute(sql.SQL("ALTER ROLE {} PASSWORD {}").format(role, password_hash.decode()))
        grant_catalogue_access(connection, [name])
    return password


def grant_catalogue_access(connection: Connection, roles: list[str]) -> None:
    """Grant `roles` read access to the live catalogue and every release."""
    if not roles:
        return
    releases = [name for (name,) in connection.execute("SELECT name FROM store.release")]
    for schema_name in (LIVE_SCHEMA, *releases):
        grant_read_access(connection, schema_name, roles)
    # oddsky reads the catalogue's revision when it connects.
    grant = sql.SQL("GRANT USAGE ON SCHEMA store TO {0}; GRANT SELECT ON store.alembic_version TO {0}")
    connection.execute(grant.format(join_identifiers(roles)))


def grant_read_access(connection: Connection, schema_name: str, roles: list[str]) -> None:
    """Grant `roles` SELECT on the published relations in `schema_name`."""
    if not roles:
        return
    # In a release, the table behind a blob view has the view's name with a leading underscore.
    query = """SELECT relname FROM pg_class
               WHERE relnamespace = %s::regnamespace AND ltrim(relname, '_') = ANY (%s)"""
    published_relations = list(list_relations(connection)[schema_name])
    relations = [
        sql.Identifier(schema_name, name)
        for (name,) in connection.execute(query, [schema_name, published_relations])
        if schema_name != LIVE_SCHEMA or name in VIEWS
    ]
    grant = sql.SQL("GRANT USAGE ON SCHEMA {schema} TO {roles}; GRANT SELECT ON {relations} TO {roles}")
    connection.execute(
        grant.format(
            schema=sql.Identifier(schema_name),
            relations=sql.SQL(", ").join(relations),
            roles=join_identifiers(roles),
        )
    )
