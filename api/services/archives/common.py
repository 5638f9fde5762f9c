"""The conventions of every archive ingest: batch size, version check and reporting."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from oddsky.api.services.ingest import Ingester
from oddsky.etl.archives.http import ArchiveUnavailableError, RetriesExhaustedError
from oddsky.etl.loading.loader import format_error_message, wrap_file_errors
from oddsky.schema.exceptions import CatalogueStateError

# Small, because the files of an interrupted transaction must be downloaded again.
DOWNLOADS_PER_TRANSACTION = 20
BYTES_PER_MB = 1e6
BYTES_PER_GB = 1e9


def with_archive_version(ingester: Ingester, archive_version: str) -> Ingester:
    """Return a copy of `ingester` that records `archive_version`, such as "GAMA DR3", for its survey.

    Raises:
        CatalogueStateError: If the survey has another version and `ingester.replace` is false.
    """
    query = "SELECT archive_version FROM surveys WHERE survey = %s"
    (stored_version,) = ingester.connection.execute(query, [ingester.survey]).fetchone() or (None,)
    if stored_version not in (None, archive_version) and not ingester.replace:
        raise CatalogueStateError(
            f"Survey {ingester.survey} is from {stored_version}. "
            f"To load {archive_version}, use another --survey, or --replace."
        )
    return replace(ingester, archive_version=archive_version)


@contextmanager
def wrap_archive_errors(location: str) -> Iterator[None]:
    """Convert the error of a failed request into an OddskyError whose message starts with `location`.

    Raises:
        ArchiveUnavailableError: If every attempt has failed.
        InvalidInputError: If the archive rejects the request, or its result is invalid.
    """
    with wrap_file_errors(location):
        try:
            yield
        except RetriesExhaustedError as error:
            raise ArchiveUnavailableError(format_error_message(location, error)) from error


def format_size(byte_count: float) -> str:
    """Return `byte_count` in GB or MB, and at least "0.1 MB"."""
    if byte_count >= BYTES_PER_GB:
        return f"{byte_count / BYTES_PER_GB:,.1f} GB"
    return f"{max(byte_count / BYTES_PER_MB, 0.1):,.1f} MB"
