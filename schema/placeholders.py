"""Placeholders for the views and functions that an older release lacks.

A release's search path must include pgvector's schema, which is usually `public`. A name that the release
lacks would then resolve to the live catalogue. The placeholder schema comes between the two on the path, and
each of its objects raises an error.
"""

from collections.abc import Sequence

from psycopg import sql

from oddsky.schema.db.connection import PLACEHOLDER_SCHEMA, Connection

RAISE_MISSING_DEFINITION = """
    CREATE OR REPLACE FUNCTION {schema}.raise_missing(name text) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
    BEGIN
        RAISE undefined_object USING
            MESSAGE = format('Release %s has no %s: an earlier version of oddsky made it.',
                             current_schema, name),
            HINT = format('The live catalogue has it, as public.%s.', name);
    END $$"""
NULL_COLUMNS_QUERY = """
    SELECT string_agg(format('NULL::%%s AS %%I', format_type(atttypid, NULL), attname), ', ' ORDER BY attnum)
    FROM pg_attribute WHERE attrelid = format('public.%%I', %s::text)::regclass AND attnum > 0"""
FUNCTION_SIGNATURES_QUERY = """
    SELECT proname, format('(%%s) RETURNS %%s', pg_get_function_arguments(oid), pg_get_function_result(oid)),
           pronargs
    FROM pg_proc WHERE pronamespace = 'public'::regnamespace AND proname = ANY (%s)"""


def install_placeholders(connection: Connection, views: Sequence[str], functions: Sequence[str]) -> None:
    """Create or replace a placeholder for each of the `views` and `functions` in `public`."""
    schema = sql.Identifier(PLACEHOLDER_SCHEMA)
    connection.execute(sql.SQL("CREATE SCHEMA IF NOT EXISTS {}").format(schema))
    connection.execute(sql.SQL(RAISE_MISSING_DEFINITION).format(schema=schema))
    for name in views:
        [(columns,)] = connection.execute(NULL_COLUMNS_QUERY, [name])
        statement = sql.SQL("CREATE OR REPLACE VIEW {0}.{1} AS SELECT {2} WHERE {0}.raise_missing({3})")
        connection.execute(statement.format(schema, sql.Identifier(name), sql.SQL(columns), name))
    signatures = connection.execute(FUNCTION_SIGNATURES_QUERY, [list(functions)]).fetchall()
    for name, signature, argument_count in signatures:
        # The call of the live function only determines the result type: the condition raises first.
        statement = sql.SQL(
            """CREATE OR REPLACE FUNCTION {0}.{1} {2} LANGUAGE sql STABLE
               AS $$ SELECT * FROM public.{1}({3}) WHERE {0}.raise_missing({4}) $$"""
        )
        arguments = sql.SQL(", ".join(f"${number + 1}" for number in range(argument_count)))
        connection.execute(
            statement.format(schema, sql.Identifier(name), sql.SQL(signature), arguments, name)
        )
    grant = "GRANT USAGE ON SCHEMA {0} TO PUBLIC; GRANT SELECT ON ALL TABLES IN SCHEMA {0} TO PUBLIC"
    connection.execute(sql.SQL(grant).format(schema))
