"""The SQL script that pg_restore writes: adapting it to the target server, and running it."""

import re
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import suppress
from tempfile import TemporaryFile

from psycopg import sql

from oddsky.schema.db.client_programs import ClientPrograms
from oddsky.schema.db.connection import Connection, get_vector_schema
from oddsky.schema.db.revisions import LATEST_REVISION
from oddsky.schema.db.vector_index import INDEX_BUILD_SETTINGS
from oddsky.schema.exceptions import DatabaseError
from oddsky.schema.views import read_script

MAX_ERROR_BYTES = 2_000
REVISION_CHECK = """DO $$ BEGIN
    IF (SELECT version_num FROM store.alembic_version) > {} THEN
        RAISE 'the backup was made by a newer oddsky. Upgrade oddsky to open it';
    END IF;
END $$;"""
CREATE_VECTOR_PATTERN = re.compile(rb"CREATE EXTENSION IF NOT EXISTS vector WITH SCHEMA (?P<schema>.+);\n")
COPY_START_PATTERN = re.compile(rb"COPY .+ FROM stdin;\n")
COPY_END = b"\\.\n"
# pg_restore 17 and later write this for any server, and earlier servers reject it.
SET_TRANSACTION_TIMEOUT = b"SET transaction_timeout = 0;\n"
# The releases' functions name pgvector's schema. `upgrade` reinstalls those recorded under another server.
MARK_RELEASES_AS_MOVED = b"UPDATE store.release SET server_version = 0;\n"
VECTOR_MEMBERS_QUERY = """
    WITH members AS (
        SELECT classid, objid FROM pg_depend JOIN pg_extension ON pg_extension.oid = refobjid
        WHERE extname = 'vector' AND deptype = 'e'
    )
    SELECT typname FROM pg_type WHERE (tableoid, oid) IN (TABLE members)
    UNION SELECT proname FROM pg_proc WHERE (tableoid, oid) IN (TABLE members)
    UNION SELECT oprname FROM pg_operator WHERE (tableoid, oid) IN (TABLE members)
    UNION SELECT opcname FROM pg_opclass WHERE (tableoid, oid) IN (TABLE members)
"""


def run_restore_script(connection: Connection, client: ClientPrograms, pg_restore_command: list[str]) -> None:
    """Empty the database, and pipe pg_restore's output through psql, in one transaction.

    COMMIT is sent last, so the transaction rolls back if any process dies earlier.

    Args:
        connection: A connection to the target database, which must have pgvector.
        client: The client programs for that database.
        pg_restore_command: A command that writes the script to standard output.

    Raises:
        DatabaseError: If either program fails.
    """
    # Only a superuser may set hnsw.* in a function before pgvector's library is loaded.
    load_pgvector = f"SELECT '[0]'::{get_vector_schema(connection)}.vector"
    prologue = f"BEGIN; {INDEX_BUILD_SETTINGS}; {load_pgvector};\n{read_script('clear')}"
    epilogue = sql.SQL(REVISION_CHECK).format(LATEST_REVISION).as_string(connection) + "\nCOMMIT;\n"
    psql_command = client.build_command("psql", "--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1")
    is_script_complete = False
    with TemporaryFile() as error_log:
        with subprocess.Popen(
            psql_command,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=error_log,
            env=client.environment,
        ) as psql:
            assert psql.stdin
            with (
                suppress(BrokenPipeError),
                psql.stdin,
                subprocess.Popen(pg_restore_command, stdout=subprocess.PIPE, stderr=error_log) as pg_restore,
            ):
                assert pg_restore.stdout
                psql.stdin.write(prologue.encode())
                psql.stdin.writelines(_adapt_script(connection, pg_restore.stdout))
                is_script_complete = pg_restore.wait() == 0
                if is_script_complete:
                    psql.stdin.write(epilogue.encode())
        if not is_script_complete or psql.returncode:
            error_log.seek(0)
            cause = error_log.read(MAX_ERROR_BYTES).decode(errors="replace").strip()
            raise DatabaseError(f"Nothing was restored: {cause}")


def _adapt_script(connection: Connection, lines: Iterable[bytes]) -> Iterator[bytes]:
    """Yield pg_restore's `lines`, adapted to the target server. Table data is not changed."""
    target_schema = str(get_vector_schema(connection)).encode()
    members = b"|".join(re.escape(name.encode()) for (name,) in connection.execute(VECTOR_MEMBERS_QUERY))
    moved_member_pattern: re.Pattern[bytes] | None = None
    is_table_data = False
    for line in lines:
        if is_table_data:
            is_table_data = line != COPY_END
            yield line
        elif extension_match := CREATE_VECTOR_PATTERN.fullmatch(line):
            source_schema = extension_match["schema"]
            if source_schema != target_schema:
                moved_member_pattern = re.compile(
                    rb"(?<![\w.])%s\.(?P<member>%s)(?!\w)" % (re.escape(source_schema), members)
                )
        elif line != SET_TRANSACTION_TIMEOUT:
            is_table_data = COPY_START_PATTERN.fullmatch(line) is not None
            if moved_member_pattern:
                yield moved_member_pattern.sub(lambda match: target_schema + b"." + match["member"], line)
            else:
                yield line
    if moved_member_pattern:
        yield MARK_RELEASES_AS_MOVED
