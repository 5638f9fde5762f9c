"""Ingests KiDS cutouts from the archive: by SODA if a tile has few sources, otherwise from the full tile."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from oddsky.api.services.archives.common import DOWNLOADS_PER_TRANSACTION, format_size, wrap_archive_errors
from oddsky.api.services.ingest import Ingester
from oddsky.etl.archives import kids
from oddsky.etl.archives.downloads import create_download_directory, download_concurrently
from oddsky.etl.archives.footprint import Position
from oddsky.etl.archives.http import ArchiveError
from oddsky.etl.imaging.cutouts import CUTOUT_SIDES, extract_cutouts
from oddsky.etl.loading.cutout_reader import CutoutReader
from oddsky.etl.loading.external_data import ArchiveRequest, ExternalDataWriter
from oddsky.etl.loading.loader import LoadReport
from oddsky.etl.readers.images.fits_image import open_image
from oddsky.etl.readers.options import ImageOptions
from oddsky.schema.records import Source

# Above this count a full tile is faster, assuming 5 MB/s and one second for each SODA request.
MAX_SODA_CUTOUTS_PER_TILE = 1_000
SODA_BYTES_PER_PIXEL = 5  # float32, plus the margin around the cutout
# The tiles of this ingest's sources, and those where an earlier archive ingest left cutouts missing.
SOURCES_BY_TILE_QUERY = """
    SELECT field, array_agg(name ORDER BY name), array_agg(ra ORDER BY name), array_agg(dec ORDER BY name),
           array_agg(has_cutout ORDER BY name)
    FROM sources JOIN photometry USING (survey, name)
    WHERE survey = %(survey)s AND field IN (
        SELECT field FROM sources JOIN photometry USING (survey, name)
        WHERE survey = %(survey)s
          AND (origin = ANY (%(origins)s) OR NOT has_cutout AND origin LIKE %(origin_pattern)s)
    )
    GROUP BY field ORDER BY field
"""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PendingTile:
    """A tile that has cutouts to fetch.

    Attributes:
        name: The tile's name.
        request: Identifies the cutouts of all of the tile's sources.
        positions: The position of each source that needs a cutout, by name.
    """

    name: str
    request: ArchiveRequest
    positions: dict[str, Position]

    @property
    def prefers_soda(self) -> bool:
        """Whether one request for each cutout is faster than downloading the tile."""
        return len(self.positions) <= MAX_SODA_CUTOUTS_PER_TILE


def fetch_cutouts(
    ingester: Ingester,
    writer: ExternalDataWriter,
    client: kids.KidsClient,
    origins: Sequence[str],
    options: ImageOptions,
) -> LoadReport:
    """Load a cutout for each source that lacks one. At most one tile is on disk at a time.

    Args:
        ingester: The destination survey.
        writer: Records each completed tile.
        client: The archive.
        origins: The origins of the photometry that this ingest selected.
        options: The cutouts' size, PSF and weights.
    """
    tiles = _find_pending_tiles(writer, client, origins)
    if tiles:
        _log_download_size(tiles, options)
    report = LoadReport()
    for tile in tiles:
        with wrap_archive_errors(f"The image of {tile.name}"):
            service = client.find_soda_service(tile.name) if tile.prefers_soda else None
        if service:
            tile_report = _load_from_soda(ingester, client, service, tile, options)
        else:
            tile_report = _load_from_full_tile(ingester, client, tile, options)
        if not tile_report.failures:
            writer.record_request(tile.request, _fetch_cutout_checksums(ingester, tile.name))
        report += tile_report
    return report


def _find_pending_tiles(
    writer: ExternalDataWriter, client: kids.KidsClient, origins: Sequence[str]
) -> list[PendingTile]:
    parameters = {
        "survey": writer.survey,
        "origins": list(origins),
        "origin_pattern": f"{client.catalogue_service.url}#%",
    }
    tiles = []
    for tile_name, *columns in writer.connection.execute(SOURCES_BY_TILE_QUERY, parameters).fetchall():
        rows = list(zip(*columns, strict=True))
        positions = {
            name: (float(ra), float(dec))
            for name, ra, dec, has_cutout in rows
            if writer.replace or not has_cutout
        }
        # This text is hashed into stored origins: changing it makes finished requests run again.
        text = f"stamps for its {len(rows)} sources"
        request = ArchiveRequest.from_query(kids.get_tile_url(tile_name), text)
        if positions and writer.fetch_stored_row_count(request) is None:
            tiles.append(PendingTile(tile_name, request, positions))
    return tiles


def _log_download_size(tiles: Sequence[PendingTile], options: ImageOptions) -> None:
    cutout_count = sum(len(tile.positions) for tile in tiles if tile.prefers_soda)
    full_tile_count = sum(not tile.prefers_soda for tile in tiles)
    cutout_bytes = SODA_BYTES_PER_PIXEL * _get_max_side_pixels(options) ** 2
    size = format_size(full_tile_count * kids.BYTES_PER_TILE + cutout_count * cutout_bytes)
    log.info(
        f"Downloading {full_tile_count} full tiles, one at a time, and {cutout_count:,} single cutouts: "
        f"about {size}."
    )


def _get_max_side_pixels(options: ImageOptions) -> int:
    return options.size or max(CUTOUT_SIDES)


def _load_from_soda(
    ingester: Ingester,
    client: kids.KidsClient,
    service: kids.SodaService,
    tile: PendingTile,
    options: ImageOptions,
) -> LoadReport:
    names_by_origin = {f"{service.url} ({service.file_name}) around {name}": name for name in tile.positions}

    def fetch_sources(origin: str, path: Path) -> list[Source]:
        name = names_by_origin[origin]
        ra, dec = tile.positions[name]
        client.download_cutout(service, ra, dec, _get_max_side_pixels(options), path)
        with open_image(path, options) as image:
            cutouts = [cutout for _, cutout in extract_cutouts(image, [ra], [dec], options.size)]
        if not cutouts:
            raise ArchiveError(f"the downloaded image does not cover RA {ra:.6f}, Dec {dec:.6f}")
        return [Source(name, image=cutout) for cutout in cutouts if cutout.covered_pixel_count]

    origins = list(names_by_origin)
    with download_concurrently(origins, fetch_sources) as read_sources:
        return ingester.load_files(
            f"cutouts in {tile.name}", origins, read_sources, DOWNLOADS_PER_TRANSACTION
        )


def _load_from_full_tile(
    ingester: Ingester, client: kids.KidsClient, tile: PendingTile, options: ImageOptions
) -> LoadReport:
    def read_sources(url: str) -> Iterator[Source]:
        log.info("Downloading %s, about %s.", url, format_size(kids.BYTES_PER_TILE))
        with create_download_directory() as directory:
            path = directory / "tile.fits"
            client.download_tile(tile.name, path)
            reader = CutoutReader(ingester.connection, ingester.survey, options, ingester.replace)
            yield from reader.extract_from_image(path, url, tile.positions)

    urls = [kids.get_tile_url(tile.name)]
    return ingester.load_files(f"cutouts in {tile.name}", urls, read_sources, files_per_transaction=1)


def _fetch_cutout_checksums(ingester: Ingester, tile_name: str) -> list[tuple[str]]:
    query = "SELECT checksum FROM cutouts JOIN sources USING (survey, name) WHERE (survey, field) = (%s, %s)"
    return ingester.connection.execute(query, [ingester.survey, tile_name]).fetchall()
