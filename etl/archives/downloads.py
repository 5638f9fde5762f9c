"""Concurrent downloads of many small files, returned in request order."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from oddsky.etl.archives.http import ArchiveUnavailableError, RetriesExhaustedError
from oddsky.schema.concurrency import prefetch
from oddsky.schema.filesystem import create_scratch_directory, get_data_directory
from oddsky.schema.records import Source

MAX_CONNECTIONS = 4
PREFETCH_COUNT = 4 * MAX_CONNECTIONS
MAX_CONSECUTIVE_FAILURES = 12


@contextmanager
def create_download_directory() -> Iterator[Path]:
    """Create a temporary directory inside the data directory, because /tmp may be a RAM disk."""
    data_directory = get_data_directory()
    data_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    with create_scratch_directory(data_directory) as directory:
        yield directory


@contextmanager
def download_concurrently(
    origins: Sequence[str], fetch_sources: Callable[[str, Path], list[Source]]
) -> Iterator[Callable[[str], list[Source]]]:
    """Download files in a thread pool, up to PREFETCH_COUNT before they are read.

    Args:
        origins: The identifier of each file, such as its URL.
        fetch_sources: Downloads an origin to a temporary path, and parses it.

    Yields:
        A reader that must be called once for each of `origins`, in order. It returns that file's sources,
        and raises ArchiveUnavailableError after MAX_CONSECUTIVE_FAILURES files exhaust their retries.
    """
    with create_download_directory() as directory, ThreadPoolExecutor(MAX_CONNECTIONS) as executor:

        def fetch_to_temporary_file(index: int, origin: str) -> list[Source]:
            path = directory / f"{index}.fits"
            try:
                return fetch_sources(origin, path)
            finally:
                path.unlink(missing_ok=True)

        futures = prefetch(
            (executor.submit(fetch_to_temporary_file, index, origin) for index, origin in enumerate(origins)),
            PREFETCH_COUNT,
        )
        failure_count = 0

        def read_sources(origin: str) -> list[Source]:
            nonlocal failure_count
            try:
                sources = next(futures).result()
            except RetriesExhaustedError as error:
                failure_count += 1
                if failure_count == MAX_CONSECUTIVE_FAILURES:
                    raise ArchiveUnavailableError(
                        f"{failure_count} consecutive downloads failed. {origin}: {error}. "
                        "Run the same command later to resume."
                    ) from error
                raise
            failure_count = 0
            return sources

        try:
            yield read_sources
        finally:
            executor.shutdown(cancel_futures=True)
