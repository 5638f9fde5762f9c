"""Ingestion of labels from files and VizieR catalogues."""

import logging
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from oddsky.api.services.ingest import Ingester, raise_on_failures
from oddsky.api.services.queries import require_survey
from oddsky.etl.loading.crossmatch import fetch_positions, require_radius
from oddsky.etl.loading.external_data import ArchiveRequest, ExternalDataWriter
from oddsky.etl.loading.labels import store_labels
from oddsky.etl.loading.loader import LoadReport, wrap_file_errors
from oddsky.etl.loading.source_writer import format_origin
from oddsky.etl.readers.discovery import TABLE_SUFFIXES, Paths, find_files
from oddsky.etl.readers.options import ReadOptions
from oddsky.etl.readers.tables.labels import read_labels
from oddsky.etl.readers.tables.lists import VIZIER_ID_PATTERN, read_list_table
from oddsky.etl.readers.tables.user_table import UserTable
from oddsky.schema.exceptions import InvalidInputError, OddskyError

# A local file, or the id of a VizieR catalogue.
Location = Path | str

log = logging.getLogger(__name__)


def ingest_labels(
    ingester: Ingester,
    paths: Paths,
    options: ReadOptions,
    origin: str | None,
    label: str | None,
    radius_arcsec: float,
) -> LoadReport:
    """Store the labels of each file or VizieR catalogue atomically.

    Args:
        ingester: The connection, the survey to label, and whether to replace stored labels.
        paths: Files, directories or VizieR ids.
        options: The tables' column roles and units.
        origin: The name to store the labels under, or None for each file's name or VizieR id.
        label: The label of every row, or None to read it from the table.
        radius_arcsec: The maximum separation for a match by position.

    Raises:
        InvalidInputError: If two lists would have the same origin.
        IngestError: If a list failed. The others are stored.
    """
    require_survey(ingester.connection, ingester.survey)
    require_radius(radius_arcsec)
    locations = list(_find_locations(paths))
    origins = [origin or _get_default_origin(location) for location in locations]
    duplicates = [name for name, count in Counter(origins).items() if count > 1]
    if duplicates:
        raise InvalidInputError(
            f"Several lists have the origin {duplicates[0]!r}. Ingest each separately, with its own --origin."
        )
    report = LoadReport()
    writer = ExternalDataWriter(ingester.connection, ingester.survey, ingester.replace)
    for location, list_origin in zip(locations, origins, strict=True):
        tables = _read_tables(ingester, location, options, radius_arcsec)
        pages = (read_labels(table, label) for table in tables)
        try:
            with wrap_file_errors(location):
                request = ArchiveRequest(list_origin, format_origin(location))
                row_count, labelled_count = store_labels(writer, pages, request, radius_arcsec)
        except OddskyError as error:
            report.failures.append(str(error))
        else:
            report += LoadReport(files=1, added=labelled_count)
            log.info(
                f"{ingester.survey}: {labelled_count:,} sources labelled, "
                f"from {row_count:,} rows of {list_origin}."
            )
    return raise_on_failures(report)


def _find_locations(paths: Paths) -> Iterator[Location]:
    for path in paths:
        if VIZIER_ID_PATTERN.fullmatch(str(path)) and not Path(path).exists():
            yield str(path)
        else:
            yield from find_files([path], TABLE_SUFFIXES)


def _get_default_origin(location: Location) -> str:
    return location.name if isinstance(location, Path) else location


def _read_tables(
    ingester: Ingester, location: Location, options: ReadOptions, radius_arcsec: float
) -> Iterator[UserTable]:
    """Yield a file's table, or the pages of a VizieR catalogue around the survey's sources."""
    if isinstance(location, Path):
        yield read_list_table(location).assign_roles(options.columns, options.units)
        return
    from oddsky.etl.archives.http import RetryingSession
    from oddsky.etl.archives.vizier import fetch_label_tables

    with RetryingSession() as http_session:
        positions = fetch_positions(ingester.connection, ingester.survey)
        yield from fetch_label_tables(http_session, location, options.columns, positions, radius_arcsec)
