"""Installation of the published views and functions, with their comments for psql."""

import hashlib
import re
from collections.abc import Iterable

from psycopg import sql

from oddsky.schema.column_metadata import COLUMNS
from oddsky.schema.db.connection import PLACEHOLDER_SCHEMA, Connection, set_search_path
from oddsky.schema.exceptions import CatalogueStateError
from oddsky.schema.placeholders import install_placeholders
from oddsky.schema.views import (
    FUNCTIONS,
    LIVE_SCHEMA,
    PUBLISHED_NAMES,
    VIEWS,
    get_description,
    read_definition,
)

# The first version installed no placeholders, so its catalogues do not record its published names.
FIRST_VERSION_NAMES = frozenset({
    "surveys", "photometry", "sources", "spectra", "cutouts", "samples", "runs", "scores", "unranked",
    "outliers", "excluded", "latents", "maps", "importances", "structures", "cone_ranges", "cone",
    "survey_of", "latent_run", "latent_of", "nearest", "neighbours", "counterparts", "agreement_above",
    "agreement", "thesis_selection", "two_sigma", "overrides", "flags", "lines", "bpt", "groups",
    "evaluations", "requests", "bystanders", "labels", "outliers_by_label", "survey_lines", "literature",
    "verdict_history", "verdicts", "models", "releases", "release_diff",
})  # fmt: skip
DIGEST_LENGTH = 16  # hexadecimal digits
# A comment, or else (captured) a string literal, a quoted identifier, a word or a punctuation mark.
SQL_TOKEN = re.compile(r"""--[^\n]*|/\*.*?\*/|('[^']*'|"[^"]*"|\w+|\S)""", re.DOTALL)

RELATION_COLUMNS_QUERY = """
    SELECT relname, CASE relkind WHEN 'v' THEN 'VIEW' ELSE 'TABLE' END, array_agg(attname::text)
    FROM pg_class JOIN pg_attribute ON attrelid = oid AND attnum > 0
    WHERE relnamespace = %s::regnamespace AND relname = ANY (%s) GROUP BY relname, relkind"""
FUNCTION_SIGNATURES_QUERY = """
    SELECT proname, oid::regprocedure::text FROM pg_proc
    WHERE pronamespace = %s::regnamespace AND proname = ANY (%s)"""


def publish_views(connection: Connection) -> None:
    """Create or replace every view and function, with its comments. Call it inside a transaction.

    Raises:
        CatalogueStateError: If a user's relation or function has the name of one that is being added.
    """
    _check_name_conflicts(connection)
    set_search_path(connection, LIVE_SCHEMA)
    for name in PUBLISHED_NAMES:
        connection.execute(read_definition(name).encode())
    install_comments(connection, LIVE_SCHEMA)
    install_placeholders(connection, VIEWS, FUNCTIONS)
    store_comment = f"oddsky's private tables. Views: {_compute_views_digest()}"
    _set_comment(connection, sql.SQL("SCHEMA store"), store_comment)


def has_current_views(connection: Connection) -> bool:
    """Return whether the database has this version's views and functions, ignoring their documentation."""
    return (_fetch_store_comment(connection) or "").endswith(_compute_views_digest())


def install_comments(connection: Connection, schema_name: str) -> None:
    """Set the comments of the published relations, columns and functions in `schema_name`."""
    relations = connection.execute(RELATION_COLUMNS_QUERY, [schema_name, list(VIEWS)]).fetchall()
    for relation, object_type, column_names in relations:
        target = sql.SQL("{} {}").format(sql.SQL(object_type), sql.Identifier(schema_name, relation))
        _set_comment(connection, target, get_description(relation))
        for column_name in column_names:
            if column_name in COLUMNS:
                target = sql.SQL("COLUMN {}").format(sql.Identifier(schema_name, relation, column_name))
                _set_comment(connection, target, str(COLUMNS[column_name]))
    functions = connection.execute(FUNCTION_SIGNATURES_QUERY, [schema_name, list(FUNCTIONS)]).fetchall()
    for name, signature in functions:
        _set_comment(connection, sql.SQL("FUNCTION {}").format(sql.SQL(signature)), get_description(name))


def compute_sql_digest(statements: Iterable[str]) -> str:
    """Return a digest of the SQL `statements` that does not depend on their comments or whitespace."""
    tokens = [token for statement in statements for token in SQL_TOKEN.findall(statement) if token]
    return hashlib.sha256(" ".join(tokens).encode()).hexdigest()[:DIGEST_LENGTH]


def _compute_views_digest() -> str:
    return compute_sql_digest(map(read_definition, PUBLISHED_NAMES))


def _fetch_store_comment(connection: Connection) -> str | None:
    """Return the comment on schema `store`, which ends with the digest of the installed views."""
    row = connection.execute("SELECT obj_description('store'::regnamespace)").fetchone()
    return row[0] if row else None


def _set_comment(connection: Connection, target: sql.Composable, text: str) -> None:
    connection.execute(sql.SQL("COMMENT ON {} IS {}").format(target, text))


def _check_name_conflicts(connection: Connection) -> None:
    conflicts = _list_object_names(connection, LIVE_SCHEMA) & set(PUBLISHED_NAMES)
    is_new_catalogue = _fetch_store_comment(connection) is None
    if not is_new_catalogue:
        # Each name that oddsky has published in this database has a placeholder.
        conflicts -= _list_object_names(connection, PLACEHOLDER_SCHEMA) or FIRST_VERSION_NAMES
    if conflicts:
        raise CatalogueStateError(
            f"This database already has {', '.join(sorted(conflicts))} in schema {LIVE_SCHEMA}, and oddsky "
            "needs those names. Rename them, or use a separate database for oddsky."
        )


def _list_object_names(connection: Connection, schema_name: str) -> set[str]:
    query = """SELECT relname FROM pg_class WHERE relnamespace = to_regnamespace(%(schema)s)
               UNION SELECT proname FROM pg_proc WHERE pronamespace = to_regnamespace(%(schema)s)"""
    return {name for (name,) in connection.execute(query, {"schema": schema_name})}
