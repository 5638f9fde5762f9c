"""The database role for sandboxed queries, which can read the published relations and nothing else."""

import hashlib
import hmac
import os

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from oddsky.schema.db.connection import Connection, open_connection, to_libpq_url
from oddsky.schema.exceptions import ConfigurationError
from oddsky.schema.roles import add_reader

SANDBOX_URL_VARIABLE = "ODDSKY_VISITOR_URL"
ROLE_PREFIX = "oddsky_visitor_"
ROLE_SUFFIX_LENGTH = 8
RANDOM_KEY_BYTES = 32
# Whether the current role, or any that it belongs to, can do more than read the published relations.
EXCESS_PRIVILEGES_QUERY = """
    SELECT bool_or(rolsuper OR rolcreaterole OR rolname ~ '^pg_(read|write|execute)')
           OR has_table_privilege('store.source', 'SELECT, INSERT, UPDATE, DELETE')
    FROM pg_roles WHERE pg_has_role(oid, 'MEMBER')
"""


def resolve_sandbox_url(owner_connection: Connection, owner_url: str) -> str:
    """Return the connection string in ODDSKY_VISITOR_URL or, if that is unset, of a role created here.

    Args:
        owner_connection: A connection as the catalogue's owner.
        owner_url: That connection's URL.

    Raises:
        ConfigurationError: If the role has excess privileges, or the owner cannot create one.
    """
    sandbox_url = os.environ.get(SANDBOX_URL_VARIABLE) or _create_sandbox_role(owner_connection, owner_url)
    with open_connection(sandbox_url) as connection:
        if connection.execute(EXCESS_PRIVILEGES_QUERY).fetchone() != (False,):
            raise ConfigurationError(
                f"The role {connection.info.user} can do more than read, so it cannot run visitors' queries. "
                f"Create a role with `oddsky db reader`, and set {SANDBOX_URL_VARIABLE} to its URL."
            )
    return to_libpq_url(sandbox_url)


def _create_sandbox_role(owner_connection: Connection, owner_url: str) -> str:
    """Create or update the role, and return its connection string.

    Its password is derived from the owner's, so that two web servers of one catalogue use the same one.
    """
    owner = owner_connection.info
    identity = f"{owner.user}@{owner.dbname}".encode()
    role_name = ROLE_PREFIX + hashlib.sha256(identity).hexdigest()[:ROLE_SUFFIX_LENGTH]
    hmac_key = owner.password.encode() or os.urandom(RANDOM_KEY_BYTES)
    password = hmac.new(hmac_key, identity, "sha256").hexdigest()
    try:
        add_reader(owner_connection, role_name, password)
    except psycopg.errors.InsufficientPrivilege as error:
        raise ConfigurationError(
            f"Visitors' queries need a separate role, but the role {owner.user} cannot create one. Ask an "
            f"administrator for one, run `oddsky db reader` on it, and set {SANDBOX_URL_VARIABLE} to its URL."
        ) from error
    credentials = {"user": role_name, "password": password}
    return make_conninfo("", **conninfo_to_dict(to_libpq_url(owner_url)) | credentials)
