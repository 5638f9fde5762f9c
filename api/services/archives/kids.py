"""Ingests KiDS photometry and bystanders from the archive (`oddsky ingest kids` without files)."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from astropy.table import Table
from astropy.units import Quantity

from oddsky.api.services.archives.common import with_archive_version, wrap_archive_errors
from oddsky.api.services.archives.kids_cutouts import fetch_cutouts
from oddsky.api.services.ingest import Ingester, raise_on_failures
from oddsky.api.services.queries import require_survey
from oddsky.etl.archives import kids
from oddsky.etl.archives.footprint import build_circles_condition, build_footprint_conditions
from oddsky.etl.archives.http import RetryingSession
from oddsky.etl.archives.pagination import PaginatedQuery, quote_literal
from oddsky.etl.coordinates import ARCSEC_PER_DEGREE
from oddsky.etl.loading.crossmatch import fetch_positions, match_positions
from oddsky.etl.loading.external_data import ArchiveRequest, ExternalDataWriter
from oddsky.etl.loading.loader import LoadReport
from oddsky.etl.readers.options import ImageOptions, ReadOptions
from oddsky.etl.readers.photometry.kids import parse_kids_table
from oddsky.etl.readers.tables.formats import from_astropy
from oddsky.schema.db.connection import Connection
from oddsky.schema.exceptions import InvalidInputError, NotFoundError, OddskyError
from oddsky.schema.records import Source

COUNTERPART_RADIUS_ARCSEC = 1.5  # the same as in the view `counterparts`
BYSTANDER_RADIUS_ARCSEC = 42.0  # includes the corners of the largest cutout
MAX_CONE_RADIUS_DEGREES = 10
FOOTPRINT_CELL_DEGREES = 1
DEFAULT_REFERENCE_SURVEY = "gama"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Region:
    """A part of the sky to fetch.

    Attributes:
        source_condition: The ADQL condition for sources.
        bystander_condition: The ADQL condition for bystanders: objects that may appear in a cutout.
        reference_survey: If set, only counterparts and neighbours of this survey's sources are stored.
    """

    source_condition: str
    bystander_condition: str
    reference_survey: str | None = None


def select_regions(
    ingester: Ingester, tiles: Sequence[str], cone: Sequence[Any] | None, reference_survey: str | None
) -> list[Region]:
    """Return the regions of `tiles` and `cone` or, if there are none, the footprint of a loaded survey.

    Args:
        ingester: Provides the connection.
        tiles: KiDS tile names.
        cone: RA, Dec and radius: in degrees, degrees and arcseconds, unless a value has a unit.
        reference_survey: The survey whose counterparts to fetch. The default is DEFAULT_REFERENCE_SURVEY.

    Raises:
        InvalidInputError: If a tile or the cone is invalid, or is combined with `reference_survey`.
        NotFoundError: If the reference survey is not loaded.
    """
    tile_conditions = [
        f"KIDS_TILE = {quote_literal(kids.parse_tile_name(tile))}" for tile in dict.fromkeys(tiles)
    ]
    regions = [Region(condition, condition) for condition in tile_conditions]
    if cone is not None:
        regions.append(_build_cone_region(*cone))
    if not regions:
        return _build_survey_regions(ingester.connection, reference_survey or DEFAULT_REFERENCE_SURVEY)
    if reference_survey:
        raise InvalidInputError(
            f"--for {reference_survey} cannot be combined with --tile or --cone. Use only one of them."
        )
    return regions


def ingest_kids_archive(
    ingester: Ingester,
    regions: Sequence[Region],
    *,
    cuts: bool,
    where: str | None,
    stamps: ImageOptions | None,
) -> LoadReport:
    """Load each region's photometry and bystanders, and then each tile's cutouts.

    Args:
        ingester: The destination survey.
        regions: The result of `select_regions`.
        cuts: Whether to apply the magnitude cuts of D'Addona et al. (2020).
        where: An additional ADQL condition on sources.
        stamps: The options for cutouts, or None to fetch none.

    Raises:
        InvalidInputError: If the archive rejects a query.
        NotFoundError: If no source is selected.
        ArchiveUnavailableError: If the archive fails repeatedly.
        IngestError: If some data could not be loaded. The rest is stored.
    """
    conditions = [kids.PAPER_CUTS] if cuts else []
    if where:
        conditions.append(where)
    report = LoadReport()
    origins: list[str] = []
    ingester = with_archive_version(ingester, kids.ARCHIVE_VERSION)
    with RetryingSession() as session:
        client = kids.KidsClient(session)
        writer = ExternalDataWriter(ingester.connection, ingester.survey, ingester.replace)
        for number, region in enumerate(regions, start=1):
            if len(regions) > 1:
                log.info("Fetching region %d of %d.", number, len(regions))
            with wrap_archive_errors(client.catalogue_service.url):
                origin, region_report = _load_photometry(ingester, writer, client, region, conditions)
                report += region_report
                origins.append(origin)
                if region_report.added or region_report.unchanged:
                    _load_bystanders(writer, client, region)
        if not (report.added or report.unchanged or report.failures):
            hint = " and passes the magnitude cuts. Use --no-cuts to disable the cuts" if cuts else ""
            raise NotFoundError(f"No KiDS DR4 source matches the selection{hint}.")
        if stamps:
            report += fetch_cutouts(ingester, writer, client, origins, stamps)
    return raise_on_failures(report)


def _build_survey_regions(connection: Connection, survey: str) -> list[Region]:
    try:
        require_survey(connection, survey)
    except OddskyError as error:
        raise NotFoundError(
            f"Specify files, --tile or --cone, or name a loaded survey with --for. {error}"
        ) from error
    positions = fetch_positions(connection, survey)
    conditions = build_footprint_conditions(
        kids.RA_COLUMN, kids.DEC_COLUMN, positions, BYSTANDER_RADIUS_ARCSEC, FOOTPRINT_CELL_DEGREES
    )
    return [Region(condition, condition, survey) for condition in conditions]


def _build_cone_region(ra: Any, dec: Any, radius: Any) -> Region:
    try:
        ra_degrees, dec_degrees = _parse_angle(ra, "deg"), _parse_angle(dec, "deg")
        radius_arcsec = _parse_angle(radius, "arcsec")
    except (TypeError, ValueError) as error:
        raise InvalidInputError(
            "cone must be RA and Dec in degrees and a radius such as 90 (arcseconds) or 5arcmin, "
            f"got {ra} {dec} {radius}."
        ) from error
    if not (0 <= ra_degrees <= 360 and -90 <= dec_degrees <= 90):
        raise InvalidInputError(
            f"cone must have an RA of 0 to 360 and a Dec of -90 to 90 degrees, got {ra} and {dec}."
        )
    if not 0 < radius_arcsec <= ARCSEC_PER_DEGREE * MAX_CONE_RADIUS_DEGREES:
        raise InvalidInputError(
            f"cone must have a radius above 0 and at most {MAX_CONE_RADIUS_DEGREES} degrees, "
            f"got {radius_arcsec:g} arcseconds."
        )
    centres = [(ra_degrees, dec_degrees)]
    outer_radius_arcsec = radius_arcsec + BYSTANDER_RADIUS_ARCSEC
    return Region(
        build_circles_condition(kids.RA_COLUMN, kids.DEC_COLUMN, centres, radius_arcsec),
        build_circles_condition(kids.RA_COLUMN, kids.DEC_COLUMN, centres, outer_radius_arcsec),
    )


def _parse_angle(value: Any, unit: str) -> float:
    """Convert a number, string or Quantity to `unit`, which is also assumed if it has no unit."""
    if isinstance(value, str):
        value = Quantity(value)
    if getattr(value, "unit", None) == "":
        value = value.value
    return float(Quantity(value, unit).value)


def _load_photometry(
    ingester: Ingester,
    writer: ExternalDataWriter,
    client: kids.KidsClient,
    region: Region,
    conditions: list[str],
) -> tuple[str, LoadReport]:
    """Load a region's photometry unless it is stored, and return its origin and the report."""
    query = client.build_photometry_query(region.source_condition, *conditions)
    request = _build_request(writer.connection, client, region, query)
    stored_count = writer.fetch_stored_row_count(request)
    if stored_count is not None:
        return request.origin, LoadReport(unchanged=stored_count)
    log.info("Querying %s for photometry.", client.catalogue_service.url)
    # Every page is fetched before the transaction begins, so that a slow archive blocks no other ingest.
    pages = list(_fetch_matching_pages(writer.connection, query, region, COUNTERPART_RADIUS_ARCSEC))
    pages = [page for page in pages if len(page)]

    def read_sources(_origin: str) -> Iterator[Source]:
        for page in pages:
            yield from parse_kids_table(from_astropy(page), ReadOptions())

    report = ingester.load_files("photometry", [request.origin] if pages else [], read_sources)
    if not report.failures:
        writer.record_request(request, [(name,) for page in pages for name in page.columns[0].tolist()])
    return request.origin, report


def _load_bystanders(writer: ExternalDataWriter, client: kids.KidsClient, region: Region) -> None:
    query = client.build_positions_query(region.bystander_condition)
    request = _build_request(writer.connection, client, region, query)
    if writer.fetch_stored_row_count(request) is not None:
        return
    rows: list[Sequence[object]] = []
    for page in _fetch_matching_pages(writer.connection, query, region, BYSTANDER_RADIUS_ARCSEC):
        names, ra, dec = from_astropy(page).columns
        rows += zip(names.to_strings(), ra.to_floats().tolist(), dec.to_floats().tolist(), strict=True)
    writer.store_result("bystander", ("name", "ra", "dec"), rows, request)


def _build_request(
    connection: Connection, client: kids.KidsClient, region: Region, query: PaginatedQuery
) -> ArchiveRequest:
    """Identify a query, including the size of the reference survey, on which the stored rows depend."""
    text = str(query)
    if region.reference_survey is not None:
        count_query = "SELECT count(*) FROM sources WHERE survey = %s"
        [(source_count,)] = connection.execute(count_query, [region.reference_survey])
        # This text is hashed into stored origins: changing it makes finished requests run again.
        text += f" -- beside the {source_count} sources of {region.reference_survey}"
    return ArchiveRequest.from_query(client.catalogue_service.url, text)


def _fetch_matching_pages(
    connection: Connection, query: PaginatedQuery, region: Region, radius_arcsec: float
) -> Iterator[Table]:
    """Yield each page, without the rows that are far from every source of the reference survey, if any."""
    for page in query.iter_pages():
        if region.reference_survey is None:
            yield page
            continue
        _, ra_column, dec_column, *_ = page.itercols()
        ra, dec = ra_column.astype(float).tolist(), dec_column.astype(float).tolist()
        matches = match_positions(connection, region.reference_survey, ra, dec, radius_arcsec)
        yield page[sorted({match.position_index for match in matches})]
