"""Database upgrades: Alembic migrations for the tables, followed by the views and functions."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

import psycopg
import sqlalchemy
from alembic import command
from alembic.config import Config

from oddsky.schema.db.connection import Connection, get_major_version, open_connection
from oddsky.schema.db.locks import Lock, acquire_transaction_lock
from oddsky.schema.db.revisions import get_installed_revision
from oddsky.schema.exceptions import ConfigurationError
from oddsky.schema.privacy import warn_about_comment_flags
from oddsky.schema.publish import publish_views
from oddsky.schema.releases.manifest import Manifest
from oddsky.schema.releases.release_schema import ReleaseSchema
from oddsky.schema.roles import grant_catalogue_access, list_reader_roles

MIGRATIONS_DIRECTORY = Path(__file__).with_name("migrations")

log = logging.getLogger(__name__)


def upgrade_database(url: str) -> None:
    """Apply the missing migrations to the database at `url` and republish the views, in one transaction.

    Raises:
        CatalogueStateError: If a newer oddsky created the catalogue, or a user's object has a view's name.
        ConfigurationError: If pgvector is not enabled and the role may not enable it.
    """
    with begin_migration(url) as transaction:
        command.upgrade(_build_alembic_config(transaction), "head")
        connection = get_driver_connection(transaction)
        publish_views(connection)
        grant_catalogue_access(connection, list_reader_roles(connection))
        _reinstall_moved_releases(connection)
        warn_about_comment_flags(connection)


@contextmanager
def begin_migration(url: str) -> Iterator[sqlalchemy.Connection]:
    """Yield a transaction on `url` that holds the upgrade lock, with pgvector and schema `store` created."""
    with open_connection(url) as connection:
        connection.autocommit = False
        engine = sqlalchemy.create_engine(
            "postgresql+psycopg://", creator=lambda: connection, poolclass=sqlalchemy.NullPool
        )
        with engine.begin() as transaction:
            # Waiting here for runs, releases and ingests blocks no reader. Waiting on their tables would.
            for lock in (Lock.UPGRADE, Lock.PRUNE, Lock.INGEST):
                acquire_transaction_lock(connection, lock)
            if get_installed_revision(connection) is None:
                create_vector_extension(connection)
                connection.execute("CREATE SCHEMA IF NOT EXISTS store")
            yield transaction


def get_driver_connection(transaction: sqlalchemy.Connection) -> Connection:
    """Return the psycopg connection that SQLAlchemy's `transaction` wraps."""
    return cast(Connection, transaction.connection.driver_connection)


def create_vector_extension(connection: Connection) -> None:
    """Enable pgvector in the database, unless it is enabled already.

    Raises:
        ConfigurationError: If the role may not create the extension.
    """
    try:
        connection.execute("CREATE EXTENSION IF NOT EXISTS vector WITH SCHEMA public")
    except psycopg.errors.InsufficientPrivilege as error:
        raise ConfigurationError(
            f"pgvector is not enabled in database {connection.info.dbname}. "
            "Ask a superuser to run CREATE EXTENSION vector in it."
        ) from error


def _build_alembic_config(transaction: sqlalchemy.Connection) -> Config:
    """Build the configuration in code, because an installed package has no alembic.ini."""
    config = Config(attributes={"connection": transaction})
    config.set_main_option("script_location", str(MIGRATIONS_DIRECTORY).replace("%", "%%"))
    return config


def _reinstall_moved_releases(connection: Connection) -> None:
    """Reinstall the definitions of each release that was recorded under another server version."""
    query = "SELECT name FROM store.release WHERE server_version <> %s"
    for (name,) in connection.execute(query, [get_major_version(connection)]).fetchall():
        try:
            with connection.transaction():
                manifest = Manifest.from_database(connection, name)
                ReleaseSchema(connection, name).reinstall_definitions(manifest)
        except (psycopg.ProgrammingError, ValueError) as error:
            # A damaged release must not block the upgrade.
            log.warning("Release %s is damaged, and cannot be verified on this server: %s", name, error)
