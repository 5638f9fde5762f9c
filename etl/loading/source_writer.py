"""Writes sources and their data into a survey, within the caller's transaction."""

import dataclasses
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from psycopg import sql
from psycopg.rows import dict_row

from oddsky.etl.coordinates import compute_separation_arcsec
from oddsky.etl.loading.merge import (
    CHECKSUM_COLUMNS,
    SAME_OBJECT_RADIUS_ARCSEC,
    PositionConflictError,
    SourceRow,
    has_conflicting_values,
    merge_rows,
)
from oddsky.etl.loading.photometry_merge import merge_photometry
from oddsky.etl.loading.replacement import detach_replaced_sources, reattach_replaced_sources
from oddsky.schema.checksums import compute_data_checksum
from oddsky.schema.db.binary_copy import copy_rows
from oddsky.schema.db.connection import Connection, join_identifiers
from oddsky.schema.db.locks import Lock, acquire_transaction_lock
from oddsky.schema.db.revisions import increment_survey_revision
from oddsky.schema.enums import MODALITIES
from oddsky.schema.records import CATALOGUE_FIELDS, DATA_TYPES, Data, Photometry, Source

SOURCE_COLUMNS = (*CATALOGUE_FIELDS, *CHECKSUM_COLUMNS)
SOURCE_COLUMNS_SQL = join_identifiers(SOURCE_COLUMNS)
# Starts the origin of pixels from an imported release, until a file with the same pixels is ingested.
RELEASE_ORIGIN_PREFIX = "release "

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class IncomingSource:
    """A source that has been read but not yet stored.

    Attributes:
        origin: The file or URL that it came from.
        source: The source and its data.
        row: Its row before any merge with a stored row.
    """

    origin: str
    source: Source
    row: SourceRow

    @classmethod
    def from_source(cls, origin: str, source: Source) -> Self:
        """Build the row of `source`, read from `origin`, which includes the checksums of its data."""
        records = (getattr(source, modality) for modality in MODALITIES)
        values: list[Any] = [getattr(source, field) for field in CATALOGUE_FIELDS]
        values += [None if record is None else compute_data_checksum(record) for record in records]
        return cls(origin, source, dict(zip(SOURCE_COLUMNS, values, strict=True)))


class _DataEntry(NamedTuple):
    origin: str
    record: Data


def store_sources(
    connection: Connection,
    survey: str,
    incoming_sources: Sequence[IncomingSource],
    may_replace: Callable[[str], bool],
) -> int:
    """Merge sources with the stored ones of the same names, and write those that change.

    Args:
        connection: A connection with an open transaction.
        survey: The survey's name.
        incoming_sources: The sources, which are merged in order.
        may_replace: Called once with each source's name. Returns whether it overrides stored content.

    Returns:
        The number of sources added or changed.

    Raises:
        ConflictError: If a source contradicts the stored one and may not replace it.
        PositionConflictError: If its name is stored at another position and it may not replace that.
    """
    acquire_transaction_lock(connection, Lock.INGEST)
    rows = _fetch_stored_rows(connection, survey, [incoming.source.name for incoming in incoming_sources])
    stored_photometry = _fetch_photometry_to_merge(connection, incoming_sources, rows)
    changed_rows: dict[str, SourceRow] = {}
    replaced_rows: list[SourceRow] = []
    new_data: dict[str, dict[bytes, _DataEntry]] = {modality: {} for modality in MODALITIES}
    for incoming in incoming_sources:
        name = incoming.source.name
        replace = may_replace(name)
        stored, row = rows.get(name), incoming.row
        if stored:
            separation_arcsec = compute_separation_arcsec(stored, row)
            if separation_arcsec > SAME_OBJECT_RADIUS_ARCSEC:
                if not replace:
                    raise PositionConflictError(name, separation_arcsec)
                replaced_rows.append(stored)
            elif has_conflicting_values(stored, row, "photometry_checksum"):
                checksum = stored["photometry_checksum"]
                entry = stored_photometry.get(checksum) or new_data["photometry"][checksum]
                incoming, row = _merge_with_photometry(stored, entry, incoming, replace=replace)
            else:
                row = merge_rows(stored, row, replace=replace)
        if row != stored:
            rows[name] = changed_rows[name] = row
            for modality in MODALITIES:
                if record := getattr(incoming.source, modality):
                    checksum = row[f"{modality}_checksum"]
                    new_data[modality].setdefault(checksum, _DataEntry(incoming.origin, record))
    if replaced_rows and (annotated_count := detach_replaced_sources(connection, survey, replaced_rows)):
        log.warning(
            "Names reassigned to other objects: %d had verdicts, labels or corrections. Those remain with "
            "the old objects, which the view replaced_sources lists.",
            annotated_count,
        )
    if changed_rows:
        for modality, data_type in DATA_TYPES.items():
            _store_data(connection, data_type, new_data[modality])
        _store_rows(connection, survey, list(changed_rows.values()))
    if replaced_rows:
        reattach_replaced_sources(connection, survey, [row["name"] for row in replaced_rows])
    return len(changed_rows)


def format_origin(file: Path | str) -> str:
    """Return the stored origin of a path (made absolute) or URL, with undecodable bytes escaped."""
    return str(file.absolute() if isinstance(file, Path) else file).encode(errors="backslashreplace").decode()


def _fetch_stored_rows(connection: Connection, survey: str, names: list[str]) -> dict[str, SourceRow]:
    query = sql.SQL(
        """SELECT stored.* FROM unnest(%b::text[]) AS requested,
           LATERAL (SELECT {} FROM store.source WHERE name = requested AND survey = %s LIMIT 1) AS stored"""
    ).format(SOURCE_COLUMNS_SQL)
    with connection.cursor(row_factory=dict_row, binary=True) as cursor:
        return {row["name"]: row for row in cursor.execute(query, [names, survey], prepare=False)}


def _fetch_photometry_to_merge(
    connection: Connection, incoming_sources: Sequence[IncomingSource], rows: Mapping[str, SourceRow]
) -> dict[bytes, _DataEntry]:
    """Return, by checksum, the stored photometry that differs from an incoming source's."""
    checksums = [
        stored["photometry_checksum"]
        for incoming in incoming_sources
        if (stored := rows.get(incoming.source.name))
        and has_conflicting_values(stored, incoming.row, "photometry_checksum")
    ]
    if not checksums:
        return {}
    query = sql.SQL("SELECT checksum, origin, {} FROM store.photometry WHERE checksum = ANY (%b)")
    cursor = connection.execute(
        query.format(join_identifiers(Photometry.__slots__)), [checksums], binary=True
    )
    return {
        checksum: _DataEntry(origin, Photometry(tuple(bands), *arrays))
        for checksum, origin, bands, *arrays in cursor
    }


def _merge_with_photometry(
    stored_row: SourceRow, stored_entry: _DataEntry, incoming: IncomingSource, *, replace: bool
) -> tuple[IncomingSource, SourceRow]:
    """Return `incoming` with the stored bands added, and the merged row."""
    stored_photometry, incoming_photometry = stored_entry.record, incoming.source.photometry
    assert isinstance(stored_photometry, Photometry)
    assert incoming_photometry
    photometry, conflicting_bands = merge_photometry(stored_photometry, incoming_photometry, replace=replace)
    origin = incoming.origin if conflicting_bands else stored_entry.origin
    merged = IncomingSource.from_source(origin, dataclasses.replace(incoming.source, photometry=photometry))
    return merged, merge_rows(
        stored_row,
        merged.row,
        replace=replace,
        conflicting_bands=conflicting_bands,
        has_different_bands=set(incoming_photometry.bands) != set(stored_photometry.bands),
    )


def _store_data(connection: Connection, data_type: type[Data], entries: dict[bytes, _DataEntry]) -> None:
    """Insert the records whose checksums are new, and set the origin of those that an import stored."""
    if not entries:
        return
    table = sql.Identifier("store", data_type.__name__.lower())
    query = sql.SQL("SELECT checksum, origin FROM {} WHERE checksum = ANY (%b)").format(table)
    stored_origins: dict[bytes, str] = dict(
        connection.execute(query, [list(entries)], prepare=False).fetchall()
    )
    imported_checksums = [
        checksum for checksum, origin in stored_origins.items() if origin.startswith(RELEASE_ORIGIN_PREFIX)
    ]
    if imported_checksums:
        update = sql.SQL(
            """UPDATE {} SET (origin, ingested_at) = (file_origin, now())
               FROM unnest(%b::bytea[], %b::text[]) AS ingested (file_checksum, file_origin)
               WHERE checksum = file_checksum"""
        )
        origins = [entries[checksum].origin for checksum in imported_checksums]
        connection.execute(update.format(table), [imported_checksums, origins])
    field_names = data_type.__slots__
    rows = (
        (checksum, origin, *(_to_database_value(getattr(record, name)) for name in field_names))
        for checksum, (origin, record) in entries.items()
        if checksum not in stored_origins
    )
    copy_rows(connection, table, ("checksum", "origin", *field_names), rows)


def _to_database_value(value: object) -> object:
    """Convert a tuple to a list, which psycopg adapts as an array."""
    return list(value) if isinstance(value, tuple) else value


def _store_rows(connection: Connection, survey: str, rows: list[SourceRow]) -> None:
    increment_survey_revision(connection, survey)
    connection.execute(
        sql.SQL("CREATE TEMP TABLE incoming AS SELECT {} FROM store.source LIMIT 0").format(
            SOURCE_COLUMNS_SQL
        )
    )
    values = ([row[column] for column in SOURCE_COLUMNS] for row in rows)
    copy_rows(connection, sql.Identifier("pg_temp", "incoming"), SOURCE_COLUMNS, values)
    upsert = sql.SQL(
        """INSERT INTO store.source (survey, {columns}) SELECT {survey}, * FROM pg_temp.incoming
           ON CONFLICT (name, survey) DO UPDATE SET ({columns}) = ({new_values});
           DROP TABLE pg_temp.incoming"""
    )
    new_values = sql.SQL(", ").join(sql.Identifier("excluded", column) for column in SOURCE_COLUMNS)
    connection.execute(upsert.format(columns=SOURCE_COLUMNS_SQL, survey=survey, new_values=new_values))
