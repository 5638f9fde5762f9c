"""Redaction of notes and directory paths, for releases and for web clients without the token."""

import logging
from collections.abc import Iterable

from psycopg import sql

from oddsky.schema.db.connection import Connection

NOTE_COLUMN = "note"
PATH_COLUMNS = ("origin", "request")
# Removes a file's directory, and the credentials in a URL.
STRIP_PATH = "regexp_replace({0}, '^/.*/|(?<=://)[^/@ ]*@', '') AS {0}"
# A flag list's line that matches no source may contain arbitrary text.
PUBLIC_ROW_CONDITIONS = {"overrides": "(survey, name) IN (SELECT survey, name FROM {schema}.sources)"}

# This version stored a list's comments as flag names, and did not record which column they came from. If any
# name from one command is more than a word, or words joined by " + ", they are all taken to be comments.
COMMENT_FLAG_VERSION = "0.1.0.dev0"
COMMENT_FLAGS = r"""
    SELECT survey, name, flag FROM (
        SELECT *, bool_or(flag !~ '^[\w-]{{1,30}}( \+ [\w-]{{1,30}})*$')
                  OVER (PARTITION BY survey, noted_at) AS is_from_comments
        FROM {overrides} WHERE is_raised
    ) AS raised
    WHERE is_from_comments AND flag <> 'excluded'"""

log = logging.getLogger(__name__)


def build_redacted_query(schema: str, relation: str, columns: Iterable[str], *, with_notes: bool) -> str:
    """Return a SELECT of a published relation in which paths are file names.

    Args:
        schema: `public` or a release's schema.
        relation: The relation's name.
        columns: The columns to select.
        with_notes: Whether to keep notes. If false, they are NULL.
    """
    expressions = []
    for column in columns:
        if column in PATH_COLUMNS:
            expressions.append(STRIP_PATH.format(column))
        elif column == NOTE_COLUMN and not with_notes:
            expressions.append(f"NULL::text AS {column}")
        else:
            expressions.append(f'"{column}"')
    condition = "true" if with_notes else PUBLIC_ROW_CONDITIONS.get(relation, "true").format(schema=schema)
    return f'SELECT {", ".join(expressions)} FROM "{schema}"."{relation}" WHERE {condition}'


def find_releases_with_comment_flags(connection: Connection, *, only_unintended: bool) -> list[str]:
    """Return the releases in which a list's comments are flag names.

    Args:
        connection: A connection to the catalogue.
        only_unintended: Whether to omit the releases that were made with `--with-verdicts`.
    """
    candidates = connection.execute(
        """SELECT release FROM public.releases
           WHERE manifest #>> '{versions, oddsky}' = %s AND NOT (%s AND manifest ->> 'with_verdicts' = 'true')
             AND to_regclass(format('%%I.overrides', release)) IS NOT NULL
           ORDER BY release""",
        [COMMENT_FLAG_VERSION, only_unintended],
    ).fetchall()
    query = sql.SQL(COMMENT_FLAGS + " LIMIT 1")
    return [
        release
        for (release,) in candidates
        if connection.execute(query.format(overrides=sql.Identifier(release, "overrides"))).rowcount
    ]


def warn_about_comment_flags(connection: Connection) -> None:
    """Log a warning for each release that was made without notes but holds comments as flag names."""
    for release in find_releases_with_comment_flags(connection, only_unintended=True):
        log.warning(
            f"Release {release} was made without notes, but holds a list's comments as flag names, as do its "
            f"exports. To withdraw them, make a new release and run `oddsky release drop {release}`."
        )
