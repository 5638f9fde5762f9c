"""The functions, views and triggers in a release's schema: installing, hashing and dropping them."""

from collections.abc import Iterable
from contextlib import suppress

import psycopg
from psycopg import sql

from oddsky.schema.db.connection import Connection
from oddsky.schema.views import read_script

# The keys and digests are stored in store.release.definitions.
OBJECT_DIGESTS_QUERY = """
    SELECT 'function ' || oid::regprocedure, md5(pg_get_functiondef(oid)) FROM pg_proc
    WHERE pronamespace = %(schema)s::regnamespace
    UNION ALL
    SELECT relname, md5(concat_ws(';', relkind, relrowsecurity,
        (SELECT string_agg(pg_get_ruledef(oid), ';' ORDER BY rulename) FROM pg_rewrite
          WHERE ev_class = class.oid),
        (SELECT string_agg(tgenabled::text || pg_get_triggerdef(oid), ';' ORDER BY tgname) FROM pg_trigger
         WHERE tgrelid = class.oid AND NOT tgisinternal),
        (SELECT count(*) FROM pg_constraint WHERE conrelid = class.oid AND contype = 'f' AND convalidated),
        (SELECT count(*) FROM pg_inherits WHERE inhparent = class.oid)))
    FROM pg_class AS class
    WHERE relnamespace = %(schema)s::regnamespace AND relkind IN ('r', 'v', 'p', 'm', 'f')
"""
# In dependency order: functions, views, tables, and then trigger functions.
DROP_STATEMENTS_QUERY = """
    WITH recorded AS (SELECT jsonb_object_keys(definitions) FROM store.release WHERE name = %(schema)s),
    objects (step, object_type, identity) AS (
        SELECT CASE prorettype WHEN 'trigger'::regtype THEN 4 ELSE 1 END, 'FUNCTION', oid::regprocedure::text
        FROM pg_proc
        WHERE pronamespace = %(schema)s::regnamespace AND 'function ' || oid::regprocedure IN (TABLE recorded)
        UNION ALL
        SELECT CASE relkind WHEN 'v' THEN 2 ELSE 3 END, CASE relkind WHEN 'v' THEN 'VIEW' ELSE 'TABLE' END,
               oid::regclass::text
        FROM pg_class WHERE relnamespace = %(schema)s::regnamespace AND relname IN (TABLE recorded)
    )
    SELECT format('DROP %%s %%s', object_type, string_agg(identity, ', '))
    FROM objects GROUP BY step, object_type ORDER BY step
"""
CREATE_TRIGGER = """
    CREATE OR REPLACE TRIGGER frozen BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON {table}
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_writes();
    ALTER TABLE {table} ENABLE ALWAYS TRIGGER frozen"""


def execute_if_supported(connection: Connection, statement: str) -> None:
    """Execute `statement`, unless it needs a column that a release from an earlier version lacks."""
    with suppress(psycopg.errors.UndefinedColumn), connection.transaction():
        connection.execute(statement.encode())


def install_read_only_triggers(connection: Connection, tables: Iterable[sql.Identifier]) -> None:
    """Make `tables` reject every write. The release's schema must be first on the search path."""
    connection.execute(read_script("refuse_writes").encode())
    for table in tables:
        connection.execute(sql.SQL(CREATE_TRIGGER).format(table=table))


def fetch_object_digests(connection: Connection, schema_name: str) -> dict[str, str]:
    """Return a digest of the definition of each function and relation in `schema_name`, by object name.

    The digests depend on PostgreSQL's major version and on the search path, which must start with the schema.
    """
    return dict(connection.execute(OBJECT_DIGESTS_QUERY, {"schema": schema_name}).fetchall())


def drop_recorded_objects(connection: Connection, schema_name: str) -> None:
    """Drop the objects that were recorded when the release `schema_name` was finalized.

    The schema must be first on the search path. There is no CASCADE, so a user's dependent view is an error.
    """
    for (statement,) in connection.execute(DROP_STATEMENTS_QUERY, {"schema": schema_name}).fetchall():
        connection.execute(statement.encode())
