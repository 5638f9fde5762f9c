"""Rewrites a query so that it cannot read notes or directory paths, even through a condition on them."""

from sqlglot import exp

from oddsky.api.web.sandbox.allow_list import replace_table
from oddsky.schema.db.connection import Connection
from oddsky.schema.privacy import NOTE_COLUMN, PATH_COLUMNS, build_redacted_query

# The schema, name and columns of each named relation that has a private column.
PRIVATE_RELATIONS_QUERY = """
    SELECT nspname, relname, array_agg(attname::text ORDER BY attnum)
    FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    JOIN pg_attribute ON attrelid = pg_class.oid AND attnum > 0 AND NOT attisdropped
    WHERE relname = ANY (%s::name[]) AND relkind IN ('r', 'v')
    GROUP BY nspname, relname HAVING bool_or(attname = ANY (%s))
"""


def redact_query(connection: Connection, query: exp.Expr) -> exp.Expr:
    """Replace each table that has notes or paths by a subquery without them.

    Args:
        connection: A connection to the catalogue.
        query: A query that has passed the allow-list, which qualifies every table with its schema.

    Returns:
        The same `query`, modified.
    """
    tables = [table for table in query.find_all(exp.Table) if isinstance(table.this, exp.Identifier)]
    parameters = [[table.name for table in tables], [NOTE_COLUMN, *PATH_COLUMNS]]
    for schema, relation, columns in connection.execute(PRIVATE_RELATIONS_QUERY, parameters).fetchall():
        for table in tables:
            if (table.db, table.name) == (schema, relation):
                replace_table(table, build_redacted_query(schema, relation, columns, with_notes=False))
    return query
