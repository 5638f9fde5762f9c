"""Loads files into a survey. Each file is stored atomically, and a bad file does not stop the others."""

import itertools
import lzma
import operator
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import astuple, dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import psycopg

from oddsky.etl.loading.source_writer import IncomingSource, format_origin, store_sources
from oddsky.schema.concurrency import prefetch
from oddsky.schema.db.binary_copy import register_numpy_adapters
from oddsky.schema.db.connection import Connection
from oddsky.schema.exceptions import MAX_QUOTED_LENGTH, InvalidInputError
from oddsky.schema.records import MAX_NAME_LENGTH, Source

File = TypeVar("File", Path, str)
"""A local path, or the origin of a file or query result in an archive."""
Reader = Callable[[File], Iterable[Source]]

# Single-source files share a transaction, because one transaction per file halves the throughput.
FILES_PER_TRANSACTION = 250
SOURCES_PER_COPY = 2_000
FILE_ERRORS = (
    ValueError,
    OSError,
    EOFError,
    KeyError,
    zlib.error,
    lzma.LZMAError,
    psycopg.DataError,
    psycopg.IntegrityError,
)


@dataclass
class LoadReport:
    """The outcome of an ingest. Adding two reports combines them.

    Attributes:
        files: The number of files loaded.
        added: The number of sources added or changed.
        unchanged: The number of sources that were already stored.
        failures: An error message for each file that was not loaded.
    """

    files: int = 0
    added: int = 0
    unchanged: int = 0
    failures: list[str] = field(default_factory=list)

    def __add__(self, other: "LoadReport") -> "LoadReport":
        return LoadReport(*map(operator.add, astuple(self), astuple(other)))


class _PendingFile(NamedTuple):
    path: Path | str
    sources: Iterable[IncomingSource]


@dataclass(frozen=True)
class Loader:
    """Loads files into one survey.

    Attributes:
        connection: An open connection.
        survey: The survey's name. The survey is created if it does not exist.
        on_progress: Called with the numbers of files and of sources processed since the previous call.
        replace: Whether a source replaces the one that an earlier ingest stored under its name.
        archive_version: The data release to record for the survey, if the files come from an archive.
        report: The outcome so far.
    """

    connection: Connection
    survey: str
    on_progress: Callable[[int, int], None] = lambda file_count, source_count: None
    replace: bool = False
    archive_version: str | None = None
    report: LoadReport = field(default_factory=LoadReport)
    _committed_names: set[str] = field(default_factory=set)  # tracked only if `replace` is true

    def __post_init__(self) -> None:
        if not 0 < len(self.survey) <= MAX_NAME_LENGTH or not self.survey.isprintable():
            raise InvalidInputError(
                f"survey must have 1 to {MAX_NAME_LENGTH} printable characters, "
                f"got {self.survey[:MAX_QUOTED_LENGTH]!r} (length {len(self.survey)})."
            )

    def load_files(
        self,
        paths: Sequence[File],
        read_sources: Reader[File],
        *,
        files_per_transaction: int = FILES_PER_TRANSACTION,
    ) -> LoadReport:
        """Load every valid file, and report the others as failures.

        Args:
            paths: The files, in load order.
            read_sources: Returns a file's sources. One of FILE_ERRORS fails only that file.
            files_per_transaction: The number of single-source files per transaction. The next batch is read
                in a thread meanwhile. With 1, each file is stored before the next is opened, which a reader
                that queries the database requires.

        Returns:
            The attribute `report`.
        """
        register_numpy_adapters(self.connection)
        batches = self._read_batches(paths, read_sources, files_per_transaction)
        if files_per_transaction > 1:
            batches = _read_in_background(batches)
        for batch in batches:
            self._load_batch(batch)
        if self.report.added:
            self.connection.execute("ANALYZE store.source, store.photometry (checksum)")
        return self.report

    def _read_batches(
        self, paths: Sequence[File], read_sources: Reader[File], batch_size: int
    ) -> Iterator[list[_PendingFile]]:
        """Yield batches of fully read single-source files, and each larger file alone as a stream."""
        batch: list[_PendingFile] = []
        for path in paths:
            try:
                sources = map(partial(IncomingSource.from_source, format_origin(path)), read_sources(path))
                first_sources = list(itertools.islice(sources, 2))
            except FILE_ERRORS as error:
                self._record_failure(path, error)
                continue
            if len(first_sources) > 1:
                yield [_PendingFile(path, itertools.chain(first_sources, sources))]
            else:
                batch.append(_PendingFile(path, first_sources))
            if len(batch) == batch_size:
                yield batch
                batch = []
        if batch:
            yield batch

    def _load_batch(self, batch: list[_PendingFile]) -> None:
        """Store a batch in one transaction. If that fails, bisect it to isolate the bad files."""
        sources = (source for file in batch for source in file.sources)
        source_count = changed_count = 0
        batch_names: set[str] = set()

        def may_replace(name: str) -> bool:
            # Each name is replaced only once, so two files of one ingest that disagree still conflict.
            if not self.replace or name in batch_names or name in self._committed_names:
                return False
            batch_names.add(name)
            return True

        try:
            with self.connection.transaction():
                while chunk := list(itertools.islice(sources, SOURCES_PER_COPY)):
                    changed_count += store_sources(self.connection, self.survey, chunk, may_replace)
                    source_count += len(chunk)
                    self.on_progress(0, len(chunk))
                if self.archive_version and source_count:
                    update = "UPDATE store.survey SET archive_version = %s WHERE name = %s"
                    self.connection.execute(update, [self.archive_version, self.survey])
        except FILE_ERRORS as error:
            if len(batch) == 1:
                self._record_failure(batch[0].path, error)
            else:
                middle = len(batch) // 2
                self._load_batch(batch[:middle])
                self._load_batch(batch[middle:])
        else:
            self._committed_names.update(batch_names)
            self.report.files += len(batch)
            self.report.added += changed_count
            self.report.unchanged += source_count - changed_count
            self.on_progress(len(batch), 0)

    def _record_failure(self, path: Path | str, error: Exception) -> None:
        self.report.failures.append(format_error_message(path, error))
        self.on_progress(1, 0)


@contextmanager
def wrap_file_errors(path: Path | str) -> Iterator[None]:
    """Convert any of FILE_ERRORS into an InvalidInputError whose message starts with `path`."""
    try:
        yield
    except FILE_ERRORS as error:
        raise InvalidInputError(format_error_message(path, error)) from error


def format_error_message(path: Path | str, error: Exception) -> str:
    """Return a one-line message that names the file or URL `path` and the cause of `error`."""
    if isinstance(error, KeyError):  # astropy's exception for all three
        return f"{path}: a column, keyword or extension is missing ({str(error.args[0]).rstrip('.')})."
    cause = getattr(error, "strerror", None) or (str(error).strip() or repr(error)).splitlines()[0]
    return f"{path}: {cause.rstrip('.')}."


def _read_in_background(batches: Iterator[list[_PendingFile]]) -> Iterator[list[_PendingFile]]:
    """Yield each batch while a thread reads the next one."""
    with ThreadPoolExecutor(max_workers=1) as executor:
        futures = (executor.submit(next, batches, None) for _ in itertools.count())
        for future in prefetch(futures, 1):
            if (batch := future.result()) is None:
                return
            yield batch
