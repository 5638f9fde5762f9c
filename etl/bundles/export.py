"""Exports a release as a directory. The same release always produces the same bytes."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa
from psycopg import sql

from oddsky.etl.bundles.bundle import (
    BLOB_DIRECTORY,
    BLOB_SCHEMAS,
    CHECKSUMS_FILE,
    MANIFEST_FILE,
    README_FILE,
    SUFFIXES_BY_FORMAT,
    ReleaseBundle,
    compute_file_checksum,
)
from oddsky.etl.bundles.readme import build_readme
from oddsky.etl.writers.table_files import TableStream, write_table
from oddsky.schema.db.arrow import build_arrow_schema, read_batches
from oddsky.schema.exceptions import CatalogueStateError, InvalidInputError, VerificationError, require_known
from oddsky.schema.filesystem import write_atomically
from oddsky.schema.releases.blobs import ROWS_PER_FETCH, iter_blob_rows
from oddsky.schema.releases.checksums import RelationDigest, get_digest_fields
from oddsky.schema.releases.manifest import Manifest
from oddsky.schema.releases.release_schema import ProgressTracker, ReleaseSchema
from oddsky.schema.views import get_description


def export_bundle(
    release: ReleaseSchema, path: Path, formats: Sequence[str], *, pixels: bool, track: ProgressTracker
) -> None:
    """Write a release to a new directory, atomically.

    Args:
        release: The release.
        path: The directory, which must be empty if it exists.
        formats: Keys of SUFFIXES_BY_FORMAT. Parquet is always included, because an import reads it.
        pixels: Whether to include the spectra and cutouts.
        track: Reports progress.

    Raises:
        InvalidInputError: If a format is unknown, or `path` is not empty.
        CatalogueStateError: If `pixels` is true and the release was imported without them.
        VerificationError: If the release differs from its manifest.
    """
    for format_name in formats:
        require_known("format", format_name, SUFFIXES_BY_FORMAT)
    if path.is_file() or (path.exists() and any(path.iterdir())):
        raise InvalidInputError(f"{path} is not empty. Export to a new directory.")
    path.parent.mkdir(parents=True, exist_ok=True)
    formats = [name for name in SUFFIXES_BY_FORMAT if name in formats or name == "parquet"]
    with release.connection.transaction(), write_atomically(path) as temporary_path:
        bundle = ReleaseBundle(temporary_path)
        manifest = Manifest.from_database(release.connection, release.name)
        for directory_name in (*formats, BLOB_DIRECTORY):
            (bundle.path / directory_name).mkdir(parents=True)
        (bundle.path / MANIFEST_FILE).write_bytes(manifest.text.encode())
        for relation in track(list(manifest.relations), "Exporting"):
            _write_relation(release, relation, manifest.relations[relation], bundle.get_table_path(relation))
            if relation in BLOB_SCHEMAS and (pixels or relation == "models"):
                blobs = TableStream(BLOB_SCHEMAS[relation], _fetch_blob_batches(release, relation))
                write_table(blobs, bundle.get_blob_path(relation))
        _write_derived_files(bundle, formats, track)
        if message := next(bundle.find_content_errors(track), None):
            relative_message = message.replace(f"{temporary_path}/", "")
            raise VerificationError(
                f"Release {release.name} differs from its manifest, so it was not exported. "
                f"{relative_message}."
            )


def _write_relation(release: ReleaseSchema, relation: str, digest: RelationDigest, path: Path) -> None:
    fields = get_digest_fields(digest)
    schema, description = build_arrow_schema(fields), get_description(relation)
    # If writing fails, the COPY must end before the transaction can.
    with closing(read_batches(release.connection, release.get_table(relation), fields)) as batches:
        write_table(TableStream(schema, batches, relation, description), path)


def _write_derived_files(bundle: ReleaseBundle, formats: Sequence[str], track: ProgressTracker) -> None:
    """Write the other formats from the Parquet files, then the ReadMe and SHA256SUMS."""
    relations_by_path = bundle.list_derived_files(formats)
    for path in map(Path, track(list(map(str, relations_by_path)), "Converting")):
        write_table(bundle.read_table(relations_by_path[path]), path)
    (bundle.path / README_FILE).write_bytes(build_readme(bundle, formats).encode())
    checksum_lines = [
        f"{compute_file_checksum(path)}  {name}\n" for name, path in bundle.list_files().items()
    ]
    (bundle.path / CHECKSUMS_FILE).write_text("".join(checksum_lines))


def _fetch_blob_batches(release: ReleaseSchema, relation: str) -> Iterator[pa.Table]:
    missing_query = sql.SQL("SELECT FROM {} WHERE kept IS NULL LIMIT 1").format(release.get_table(relation))
    if release.connection.execute(missing_query).rowcount:
        raise CatalogueStateError(
            f"Release {release.name} was imported without its pixels. Export it without --pixels."
        )
    rows = iter_blob_rows(release, relation)
    while batch := list(itertools.islice(rows, ROWS_PER_FETCH[relation])):
        # Arrow accepts a two-dimensional array only as a list of its rows.
        arrow_rows = [
            {column: list(value) if np.ndim(value) == 2 else value for column, value in row.items()}
            for row in batch
        ]
        yield pa.Table.from_pylist(arrow_rows, BLOB_SCHEMAS[relation])
