"""Column origins: the published column that each column of a query's result was selected from.

Units, UCDs and descriptions belong to the selected column, whatever the result calls it: in
`SELECT ra AS alpha, radians(ra) AS ra`, only `alpha` is in degrees.
"""

from typing import Any

import psycopg

from oddsky.schema.views import IS_PUBLISHED

PUBLISHED_COLUMNS_QUERY = f"""
    SELECT (SELECT attname FROM pg_attribute
            JOIN pg_class ON pg_class.oid = attrelid JOIN pg_namespace ON pg_namespace.oid = relnamespace
            WHERE (attrelid, attnum) = (table_oid, column_number) AND {IS_PUBLISHED.format(name="relname")})
    FROM unnest(%(tables)s::oid[], %(columns)s::smallint[]) AS result (table_oid, column_number)"""


def find_column_origins(cursor: psycopg.Cursor[Any], statement: str) -> list[str | None]:
    """Return the name of each result column's published column, or None where it has none.

    Args:
        cursor: A cursor that has just executed `statement`.
        statement: The SQL.
    """
    result = cursor.pgresult
    if result is None or not result.nfields:
        return []
    indices = range(result.nfields)
    parameters = {
        "tables": list(map(result.ftable, indices)),
        "columns": list(map(result.ftablecol, indices)),
    }
    origins = [origin for (origin,) in cursor.connection.execute(PUBLISHED_COLUMNS_QUERY, parameters)]
    if all(origins):
        return origins
    # The server does not report an origin through a function, a set operation or a user's view.
    from oddsky.api.services.column_lineage import trace_origins  # sqlglot is slow to import

    traced_origins = trace_origins(cursor.connection, statement, len(origins))
    return [origin or fallback for origin, fallback in zip(origins, traced_origins, strict=True)]
