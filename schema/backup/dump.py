"""Atomic backup and restore of the entire database, with pg_dump and pg_restore."""

import re
from dataclasses import replace
from pathlib import Path
from tempfile import NamedTemporaryFile

from oddsky.schema.backup.existing_data import describe_existing_data
from oddsky.schema.backup.restore_script import run_restore_script
from oddsky.schema.db.client_programs import ClientPrograms
from oddsky.schema.db.connection import Connection, open_connection
from oddsky.schema.db.locks import Lock, hold_session_lock
from oddsky.schema.exceptions import CatalogueStateError, DatabaseError, InvalidInputError
from oddsky.schema.filesystem import write_atomically
from oddsky.schema.migrate import create_vector_extension, upgrade_database
from oddsky.schema.roles import grant_catalogue_access, list_reader_roles
from oddsky.schema.server.binaries import MAJOR_VERSION

# The schemas that clear.sql keeps. They exist already, and only their owners may comment on them.
RETAINED_SCHEMAS_QUERY = """SELECT nspname FROM pg_namespace
                            WHERE nspname = 'public' OR oid IN (SELECT extnamespace FROM pg_extension)"""
# These match entries in the table of contents that `pg_restore --list` prints.
SKIPPED_ENTRY_PATTERN = r"\d+; \d+ \d+ (COMMENT - EXTENSION \S+|(COMMENT - SCHEMA|SCHEMA -) ({schemas}))( |$)"
REVISION_TABLE_ENTRY = " TABLE store alembic_version "


def create_backup(url: str, path: Path, *, overwrite: bool) -> None:
    """Write a consistent snapshot of the database, including users' tables, to one file.

    Args:
        url: The database URL.
        path: The file to write.
        overwrite: Whether to replace an existing file.

    Raises:
        InvalidInputError: If `path` cannot be replaced, or its directory does not exist.
        DatabaseError: If pg_dump fails.
    """
    if path.is_dir():
        raise InvalidInputError(f"{path} exists and is a directory. Give the path of a file.")
    if path.exists() and not overwrite:
        raise InvalidInputError(f"{path} exists. Give --overwrite to replace it.")
    if not path.parent.is_dir():
        raise InvalidInputError(f"{path}: the directory {path.parent} does not exist. Create it first.")
    with (
        open_connection(url) as connection,
        hold_session_lock(connection, Lock.PRUNE, shared=True),
        write_atomically(path) as temporary_path,
    ):
        client = ClientPrograms.from_connection(connection, url)
        temporary_path.touch(0o600)
        options = ["--format=custom", "--compress=1", f"--file={temporary_path}"]
        client.run_command(client.build_command("pg_dump", *options))


def restore_backup(url: str, path: Path, *, overwrite: bool) -> None:
    """Replace the database's contents with a backup, and upgrade them. Reader roles keep their access.

    Args:
        url: The database URL.
        path: A file that `create_backup` wrote.
        overwrite: Whether to proceed if the database holds any data.

    Raises:
        InvalidInputError: If `path` is a backup of a database that has no catalogue.
        CatalogueStateError: If the database holds data and `overwrite` is false.
        DatabaseError: If `path` is unreadable or the restore fails. The database is then unchanged.
    """
    with open_connection(url) as connection:
        reader_roles = list_reader_roles(connection)
        client = ClientPrograms.from_connection(connection, url)
        with (
            hold_session_lock(connection, Lock.PRUNE, shared=False),
            hold_session_lock(connection, Lock.INGEST, shared=False),
        ):
            _restore_contents(connection, client, path, overwrite=overwrite)
        upgrade_database(url)
        grant_catalogue_access(connection, reader_roles)
        connection.execute("SET client_min_messages = error; ANALYZE")


def _restore_contents(connection: Connection, client: ClientPrograms, path: Path, *, overwrite: bool) -> None:
    try:
        entries = _list_entries(client, path)
    except DatabaseError:  # the backup may be in the format of a newer pg_dump
        client = replace(client, major_version=MAJOR_VERSION)
        entries = _list_entries(client, path)
    if not any(REVISION_TABLE_ENTRY in entry for entry in entries):
        raise InvalidInputError(f"{path} is not a backup of an oddsky catalogue.")
    if not overwrite and (existing_data := describe_existing_data(connection)):
        raise CatalogueStateError(
            f"The database has {existing_data}. Give --overwrite to replace ALL of its contents, "
            "including your own tables, or restore into an empty database."
        )
    create_vector_extension(connection)
    schemas = "|".join(re.escape(name) for (name,) in connection.execute(RETAINED_SCHEMAS_QUERY))
    skipped_entry = re.compile(SKIPPED_ENTRY_PATTERN.format(schemas=schemas))
    with NamedTemporaryFile("w") as list_file:
        list_file.writelines(f"{entry}\n" for entry in entries if not skipped_entry.match(entry))
        list_file.flush()
        options = ["--no-owner", "--no-privileges", f"--use-list={list_file.name}", "--file=-"]
        command = [client.find_program("pg_restore"), *options, str(path.absolute())]
        run_restore_script(connection, client, command)


def _list_entries(client: ClientPrograms, path: Path) -> list[str]:
    command = [client.find_program("pg_restore"), "--list", str(path.absolute())]
    return client.run_command(command).splitlines()
