"""Ingests GAMA spectra from the archive (`oddsky ingest gama` without files)."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from astropy.table import Table

from oddsky.api.services.archives.common import (
    DOWNLOADS_PER_TRANSACTION,
    format_size,
    with_archive_version,
    wrap_archive_errors,
)
from oddsky.api.services.ingest import Ingester, raise_on_failures
from oddsky.etl.archives import gama
from oddsky.etl.archives.downloads import download_concurrently
from oddsky.etl.archives.http import RetryingSession
from oddsky.etl.archives.pagination import PaginatedQuery
from oddsky.etl.loading.external_data import ArchiveRequest, ExternalDataWriter
from oddsky.etl.loading.loader import LoadReport
from oddsky.schema.exceptions import InvalidInputError, NotFoundError
from oddsky.schema.records import Source
from oddsky.schema.spectral_lines import SURVEY_LINE_COLUMNS

STORED_SPECTRA_QUERY = "SELECT name FROM sources WHERE survey = %s AND has_spectrum"

log = logging.getLogger(__name__)


class _TeamProduct(NamedTuple):
    """A table of the GAMA team's results, and the table of the schema `store` that receives its rows."""

    origin: str
    query: PaginatedQuery
    parse_page: Callable[[Table], Iterable[Sequence[object]]]
    table: str
    columns: tuple[str, ...]


def ingest_gama_archive(
    ingester: Ingester, version: str, where: str | None, query: str | None, limit: int | None
) -> LoadReport:
    """Download the selected spectra that the survey lacks, and the GAMA team's comments and line fluxes.

    Args:
        ingester: The destination survey.
        version: The data release, such as "DR3".
        where: An additional SQL condition.
        query: A SELECT with the columns SPECID and URL, or None for the sample of Formsma (2020).
        limit: The maximum number of spectra.

    Raises:
        InvalidInputError: If an argument is invalid, or the archive rejects the query.
        NotFoundError: If the query selects no spectra.
        ArchiveUnavailableError: If the archive fails repeatedly.
        IngestError: If some spectra could not be loaded. The others are stored.
    """
    if limit is not None and limit < 1:
        raise InvalidInputError(f"limit must be at least 1, got {limit}.")
    ingester = with_archive_version(ingester, f"GAMA {version.upper()}")
    with RetryingSession() as session:
        client = gama.GamaClient(session, version.upper())
        writer = ExternalDataWriter(ingester.connection, ingester.survey, ingester.replace)
        spectra_query = client.build_spectra_query(where, query, limit)
        log.info("Querying %s for the list of spectra.", client.url)
        with wrap_archive_errors(client.url):
            pages = spectra_query.iter_pages()
            entries = [entry for page in pages for entry in gama.parse_spectrum_entries(page)]
        if not entries:
            raise NotFoundError(f"The archive has no spectra for this query: {spectra_query}")
        report = _load_spectra(ingester, client, entries)
        if not report.failures:
            request = ArchiveRequest.from_query(client.url, spectra_query)
            writer.record_request(request, [(entry.name, entry.url) for entry in entries])
        _load_team_products(writer, client, entries)
    return raise_on_failures(report)


def _load_spectra(
    ingester: Ingester, client: gama.GamaClient, entries: list[gama.SpectrumEntry]
) -> LoadReport:
    stored_names = set()
    if not ingester.replace:
        rows = ingester.connection.execute(STORED_SPECTRA_QUERY, [ingester.survey])
        stored_names = {name for (name,) in rows}
    missing_entries = [entry for entry in entries if entry.name not in stored_names]
    entries_by_url = {entry.url or f"{entry.name}, which has no URL": entry for entry in missing_entries}
    if len(entries_by_url) < len(missing_entries):
        raise InvalidInputError(
            f"The archive returned {len(entries_by_url):,} distinct URLs for {len(missing_entries):,} "
            "spectra. The query must give each spectrum a different URL."
        )
    urls = list(entries_by_url)
    stored_count = len(entries) - len(urls)
    log.info(
        f"The archive lists {len(entries):,} spectra, of which {stored_count:,} are already stored. "
        f"Downloading {len(urls):,}, about {format_size(len(urls) * gama.BYTES_PER_SPECTRUM)}."
    )

    def fetch_sources(url: str, path: Path) -> list[Source]:
        return client.fetch_spectrum(entries_by_url[url], path)

    with download_concurrently(urls, fetch_sources) as read_sources:
        report = ingester.load_files("spectra", urls, read_sources, DOWNLOADS_PER_TRANSACTION)
    return report + LoadReport(unchanged=stored_count)


def _load_team_products(
    writer: ExternalDataWriter, client: gama.GamaClient, entries: list[gama.SpectrumEntry]
) -> None:
    """Store the comments (as labels) and the line fluxes. Both are optional, so a failure is only logged."""
    names = {entry.name for entry in entries}
    first_name, last_name = entries[0].name, entries[-1].name
    products = (
        _TeamProduct(
            origin="GAMA team's comment flags",
            query=client.build_comments_query(first_name, last_name),
            parse_page=gama.parse_comment_labels,
            table="label",
            columns=("name", "label"),
        ),
        _TeamProduct(
            origin="GAMA team's line fluxes",
            query=client.build_lines_query(first_name, last_name),
            parse_page=gama.parse_line_fluxes,
            table="survey_line",
            columns=("name", *SURVEY_LINE_COLUMNS),
        ),
    )
    for product in products:
        try:
            rows = [
                (name, *values)
                for page in product.query.iter_pages()
                for name, *values in product.parse_page(page)
                if name in names
            ]
        except (ValueError, KeyError) as error:
            log.warning("The %s were not fetched: %s. Run the command again to retry.", product.origin, error)
        else:
            request = replace(ArchiveRequest.from_query(client.url, product.query), origin=product.origin)
            writer.store_result(product.table, product.columns, rows, request)
