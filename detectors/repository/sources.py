"""Loading of sources with their data: by id for a run, and by name for display."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np
from psycopg import sql

from oddsky.detectors.dataset import Batch
from oddsky.detectors.repository.snapshots import ExportedSnapshot, hold_snapshot
from oddsky.detectors.repository.source_cache import PROCESS_CACHE, SourceCache
from oddsky.schema.db.binary_copy import register_numpy_adapters
from oddsky.schema.db.connection import Connection, open_connection
from oddsky.schema.enums import Modality
from oddsky.schema.records import CATALOGUE_FIELDS, DATA_TYPES, Doubles, Indices, Source


class DataRelations(NamedTuple):
    """Where a modality's data is stored.

    Attributes:
        table: The table in the schema `store`.
        view: The public view.
        value_column: The view's column that is NULL for a source without data.
    """

    table: str
    view: str
    value_column: str


DATA_RELATIONS: dict[Modality, DataRelations] = {
    "spectrum": DataRelations("spectrum", "spectra", "flux"),
    "photometry": DataRelations("photometry", "photometry", "mag"),
    "image": DataRelations("cutout", "cutouts", "pixels"),
}
# The view `spectra` lists every wavelength, whether the stored grid is linear or tabulated.
VIEW_EXPRESSIONS = {"start": sql.NULL, "step": sql.NULL, "tabulated": sql.Identifier("wavelength")}
SOURCE_OVERHEAD_BYTES = 1_800  # the size of a Source in memory, without its arrays

ARCSEC_PER_RADIAN = 206264.8
MAX_NEIGHBOURS = 30
MAX_NEIGHBOUR_RADIUS_ARCSEC = 60.0
NEIGHBOUR_RADIUS_PER_SIDE = 0.8  # slightly beyond a cutout's corners
# OFFSET 0 forces each search to use the index on declination zone and RA, whatever the planner estimates.
_RANGE_FILTER = "WHERE floor(dec * 60) = zone AND ra >= ra_from AND ra < ra_to OFFSET 0"
SELECT_NEIGHBOUR_OFFSETS = f"""
    SELECT ARRAY(
        SELECT ARRAY[east, north]
        FROM cone_ranges(target.ra, target.dec, radius),
             LATERAL ((SELECT survey, name, ra, dec FROM sources {_RANGE_FILTER})
                      UNION ALL (SELECT survey, name, ra, dec FROM bystanders {_RANGE_FILTER})) AS neighbour,
             LATERAL (SELECT {ARCSEC_PER_RADIAN} * sind(neighbour.ra - target.ra) * cosd(neighbour.dec),
                             3600 * (neighbour.dec - target.dec)) AS offset_arcsec (east, north)
        WHERE neighbour.survey = %s AND neighbour.name <> target.name AND east ^ 2 + north ^ 2 <= radius ^ 2
        ORDER BY east ^ 2 + north ^ 2, neighbour.name LIMIT {MAX_NEIGHBOURS}
    )
    FROM unnest(%b::text[], %b::float8[], %b::float8[], %b::float8[]) AS target (name, ra, dec, radius)
"""


def read_sources(
    connection: Connection, survey: str, modality: Modality, names: Sequence[str]
) -> list[Source]:
    """Load sources by name from the public views. Sources with images also get their neighbours.

    Args:
        connection: A connection to the live catalogue or to a release.
        survey: The sources' survey.
        modality: The type of data to load.
        names: The sources' names.

    Returns:
        Those of the sources that have data of `modality`, in the order of `names`.
    """
    relations = DATA_RELATIONS[modality]
    query = sql.SQL(
        """SELECT {columns} FROM unnest(%s::text[]) WITH ORDINALITY AS requested (name, name_index)
           JOIN sources USING (name) JOIN {view} USING (survey, name)
           WHERE survey = %s AND {value_column} IS NOT NULL ORDER BY name_index"""
    ).format(
        columns=_build_select_list(modality, VIEW_EXPRESSIONS),
        view=sql.Identifier(relations.view),
        value_column=sql.Identifier(relations.value_column),
    )
    register_numpy_adapters(connection)
    rows = connection.execute(query, [list(names), survey], binary=True)
    sources = [_build_source(modality, row) for row in rows]
    return _add_neighbours(connection, survey, sources) if modality == "image" else sources


@dataclass
class SourceFetcher:
    """Loads sources by id. A pickled copy opens a new connection to the exported snapshot.

    Attributes:
        connection: The run's connection, or None in a pickled copy.
        survey: The sources' survey.
        modality: The type of data to load.
        cache_key: The digest of the input, which identifies it in the source cache.
        with_neighbours: Whether to set `Source.neighbours`.
        snapshot: The snapshot that a pickled copy reads.
    """

    connection: Connection | None
    survey: str
    modality: Modality
    cache_key: bytes
    with_neighbours: bool = False
    snapshot: ExportedSnapshot | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"connection": None}

    def __call__(self, source_ids: Indices) -> Batch:
        """Return the sources that have `source_ids`, in that order."""
        if self.connection:
            return self._read_batch(self.connection, source_ids.tolist(), PROCESS_CACHE)
        assert self.snapshot
        with (
            open_connection(self.snapshot.url) as connection,
            hold_snapshot(connection, self.snapshot.snapshot_id),
        ):
            return self._read_batch(connection, source_ids.tolist(), SourceCache())

    def _read_batch(self, connection: Connection, source_ids: list[int], cache: SourceCache) -> Batch:
        if cache.key != self.cache_key:
            cache.clear(self.cache_key)
        cached = cache.sources
        fetched, byte_count = self._fetch_sources(
            connection, [key for key in source_ids if key not in cached]
        )
        # Another thread's run may have taken over the cache during the query.
        if cache.key == self.cache_key and cache.used_bytes + byte_count <= cache.max_bytes:
            cached.update(fetched)
            cache.used_bytes += byte_count
        sources = [cached.get(key) or fetched[key] for key in source_ids]
        return _add_neighbours(connection, self.survey, sources) if self.with_neighbours else sources

    def _fetch_sources(self, connection: Connection, source_ids: list[int]) -> tuple[dict[int, Source], int]:
        """Return the sources by id, and their estimated size in bytes."""
        if not source_ids:
            return {}, 0
        query = sql.SQL(
            """SELECT id, {columns} FROM sources
               JOIN (SELECT id, survey, name, {checksum_column} FROM store.source) AS stored
                   USING (survey, name)
               JOIN {table} ON checksum = {checksum_column}
               WHERE id = ANY(%b::bigint[])"""
        ).format(
            columns=_build_select_list(self.modality, {}),
            table=sql.Identifier("store", DATA_RELATIONS[self.modality].table),
            checksum_column=get_checksum_column(self.modality),
        )
        sources, byte_count = {}, 0
        for source_id, *row in connection.execute(query, [source_ids], binary=True).fetchall():
            sources[source_id] = _build_source(self.modality, row)
            array_bytes = sum(value.nbytes for value in row if isinstance(value, np.ndarray))
            byte_count += SOURCE_OVERHEAD_BYTES + array_bytes
        return sources, byte_count


def get_checksum_column(modality: Modality) -> sql.Identifier:
    """Return the column of `store.source` that holds the checksum of the data of `modality`."""
    return sql.Identifier(f"{modality}_checksum")


def _build_select_list(modality: Modality, expressions: Mapping[str, sql.Composable]) -> sql.Composed:
    """Return the columns for `_build_source`. `expressions` replaces those that the relation lacks."""
    names = [*CATALOGUE_FIELDS, *(field.name for field in fields(DATA_TYPES[modality]))]
    return sql.SQL(", ").join(expressions.get(name, sql.Identifier(name)) for name in names)


def _build_source(modality: Modality, row: Sequence[Any]) -> Source:
    catalogue_values, data_values = row[: len(CATALOGUE_FIELDS)], row[len(CATALOGUE_FIELDS) :]
    data_fields: list[Any] = [tuple(value) if isinstance(value, list) else value for value in data_values]
    data_by_modality: dict[str, Any] = {modality: DATA_TYPES[modality](*data_fields)}
    source = Source(*catalogue_values, **data_by_modality)
    return source.drop_photometric_z() if modality == "spectrum" else source


def _add_neighbours(connection: Connection, survey: str, sources: list[Source]) -> list[Source]:
    """Return the sources with the (east, north) offsets, in arcsec, of nearby sources and bystanders."""
    cutouts = [source.image for source in sources if source.image]
    radii_arcsec = [
        min(NEIGHBOUR_RADIUS_PER_SIDE * len(cutout.pixels) * cutout.pixel_scale, MAX_NEIGHBOUR_RADIUS_ARCSEC)
        for cutout in cutouts
    ]
    names = [source.name for source in sources]
    ras = [source.ra for source in sources]
    decs = [source.dec for source in sources]
    rows: list[tuple[Doubles]] = connection.execute(
        SELECT_NEIGHBOUR_OFFSETS, [survey, names, ras, decs, radii_arcsec], binary=True, prepare=False
    ).fetchall()
    return [
        replace(source, neighbours=offsets.reshape(-1, 2))
        for source, (offsets,) in zip(sources, rows, strict=True)
    ]
