"""Preserves an object's annotations when an ingest reassigns its name to another object."""

from collections.abc import Sequence

from psycopg import sql

from oddsky.etl.coordinates import format_position_name
from oddsky.etl.loading.merge import SAME_OBJECT_RADIUS_ARCSEC, SourceRow
from oddsky.schema.db.binary_copy import copy_rows
from oddsky.schema.db.connection import Connection
from oddsky.schema.retention import SOURCE_TABLES

# The tables that refer to a source by its name, not by its id.
ANNOTATION_TABLES = ("verdict", "label", "override", "simbad", "survey_line")


def detach_replaced_sources(connection: Connection, survey: str, rows: Sequence[SourceRow]) -> int:
    """Delete sources whose names are being reassigned to other objects, in the caller's transaction.

    Their annotations move to the name `NAME@POSITION`, which `replaced_sources` lists. The new objects get
    new ids, so they inherit no scores or flags.

    Args:
        connection: A connection that holds Lock.INGEST.
        survey: The survey's name.
        rows: The stored rows of those sources.

    Returns:
        The number of sources that had annotations or a corrected redshift.
    """
    renames = [(row["name"], f"{row['name']}@{format_position_name(row['ra'], row['dec'])}") for row in rows]
    annotated_names = _rename_annotations(connection, survey, renames)
    deleted_rows = connection.execute(
        """DELETE FROM store.source WHERE survey = %s AND name = ANY (%s::text[])
           RETURNING id, name, ra, dec, corrected_z""",
        [survey, [row["name"] for row in rows]],
    ).fetchall()
    source_ids = [source_id for source_id, *_ in deleted_rows]
    for table in SOURCE_TABLES:
        statement = sql.SQL("DELETE FROM {} WHERE source_id = ANY (%s)").format(
            sql.Identifier("store", table)
        )
        connection.execute(statement, [source_ids])
    new_names = dict(renames)
    records = [
        (survey, new_names[name], name, ra, dec, corrected_z)
        for _, name, ra, dec, corrected_z in deleted_rows
        if name in annotated_names or corrected_z is not None
    ]
    columns = ("survey", "name", "original_name", "ra", "dec", "corrected_z")
    copy_rows(connection, sql.Identifier("store", "replaced_source"), columns, records)
    return len(records)


def reattach_replaced_sources(connection: Connection, survey: str, names: Sequence[str]) -> None:
    """Restore the annotations of replaced objects that have their original name and position again.

    Args:
        connection: A connection that holds Lock.INGEST.
        survey: The survey's name.
        names: The names that this ingest has reassigned.
    """
    renames = connection.execute(
        """WITH restored AS (
               DELETE FROM store.replaced_source
               WHERE (survey, name) IN (
                   SELECT DISTINCT ON (source.name) old.survey, old.name
                   FROM store.replaced_source AS old
                   JOIN store.source ON (source.survey, source.name) = (old.survey, old.original_name),
                        separation_arcsec(old.ra, old.dec, source.ra, source.dec) AS separation
                   WHERE old.survey = %(survey)s AND original_name = ANY (%(names)s::text[])
                     AND separation <= %(radius_arcsec)s
                   ORDER BY source.name, separation
               )
               RETURNING name, original_name, corrected_z
           )
           UPDATE store.source SET corrected_z = restored.corrected_z FROM restored
           WHERE (source.survey, source.name) = (%(survey)s, original_name)
           RETURNING restored.name, original_name""",
        {"survey": survey, "names": list(names), "radius_arcsec": SAME_OBJECT_RADIUS_ARCSEC},
    ).fetchall()
    _rename_annotations(connection, survey, renames)


def _rename_annotations(connection: Connection, survey: str, renames: Sequence[tuple[str, str]]) -> set[str]:
    """Apply `(old name, new name)` pairs, and return the old names that had any rows."""
    statement = sql.SQL(
        """UPDATE {} SET name = new_name FROM unnest(%s::text[], %s::text[]) AS renames (old_name, new_name)
           WHERE (survey, name) = (%s, old_name) RETURNING old_name"""
    )
    parameters = [[old_name for old_name, _ in renames], [new_name for _, new_name in renames], survey]
    return {
        name
        for table in ANNOTATION_TABLES
        for (name,) in connection.execute(statement.format(sql.Identifier("store", table)), parameters)
    }
