"""Reads and verifies the directory of an exported release. Its content is untrusted until verified."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from oddsky.etl.writers.table_files import TableStream
from oddsky.schema.db.arrow import ROWS_PER_BATCH, build_arrow_schema
from oddsky.schema.releases.blobs import ROWS_PER_FETCH, is_blob_intact
from oddsky.schema.releases.checksums import compute_relation_digest, describe_difference, get_digest_fields
from oddsky.schema.releases.manifest import MAX_MANIFEST_BYTES, Manifest
from oddsky.schema.releases.release_schema import ProgressTracker

MANIFEST_FILE = "manifest.json"
CHECKSUMS_FILE = "SHA256SUMS"
README_FILE = "ReadMe"
BLOB_DIRECTORY = "bulk"
# A format's name is also the name of its directory.
SUFFIXES_BY_FORMAT = {"parquet": ".parquet", "fits": ".fits", "votable": ".vot", "csv": ".csv"}
SHA256_HEX_LENGTH = 64
MAX_ROW_GROUP_GIB = 2
ASSUMED_BYTES_PER_VALUE = 4  # for the decoded size of a row group, whose encoded size may be tiny
FLOAT32_LIST = pa.list_(pa.float32())
FLOAT64_LIST = pa.list_(pa.float64())
BLOB_SCHEMAS = {
    "spectra": pa.schema(
        {
            "checksum": pa.binary(),
            "flux": FLOAT32_LIST,
            "error": FLOAT32_LIST,
            "medium": pa.string(),
            "start": pa.float64(),
            "step": pa.float64(),
            "tabulated": FLOAT64_LIST,
            "flux_unit": pa.string(),
            "error_is_estimated": pa.bool_(),
        }
    ),
    "cutouts": pa.schema(
        {
            "checksum": pa.binary(),
            "pixels": pa.list_(FLOAT32_LIST),
            "x": pa.float64(),
            "y": pa.float64(),
            "cd_arcsec": pa.list_(FLOAT64_LIST),
            "band": pa.string(),
            "flux_unit": pa.string(),
            "error": pa.list_(FLOAT32_LIST),
            "psf_fwhm": pa.float64(),
            "psf_beta": pa.float64(),
            "psf_origin": pa.string(),
        }
    ),
    "models": pa.schema({"checksum": pa.binary(), "content": pa.large_binary()}),
}
READ_ERRORS = (ValueError, OSError, pa.ArrowException)


def compute_file_checksum(path: Path) -> str:
    """Return the hexadecimal SHA-256 of the file `path`, as sha256sum prints it."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass(frozen=True)
class ReleaseBundle:
    """An exported release. `parquet/` has its relations, and `bulk/` its blobs: models and any pixels.

    Attributes:
        path: The release's directory.
    """

    path: Path

    @cached_property
    def manifest(self) -> Manifest:
        """The parsed manifest.json."""
        return Manifest(self._read_text(MANIFEST_FILE))

    def get_table_path(self, relation: str) -> Path:
        """Return the path of the Parquet file with the rows of `relation`."""
        return self.path / "parquet" / f"{relation}.parquet"

    def get_blob_path(self, relation: str) -> Path:
        """Return the path of the Parquet file with the pixels or models of `relation`."""
        return self.path / BLOB_DIRECTORY / f"{relation}.parquet"

    def list_files(self) -> dict[str, Path]:
        """Return the files that SHA256SUMS must list, by relative name.

        Hidden files are ignored, because operating systems add them.
        """
        relative_paths = (
            path.relative_to(self.path)
            for path in self.path.rglob("*")
            if path.is_symlink() or not path.is_dir()
        )
        names = (
            path.as_posix() for path in relative_paths if not any(part.startswith(".") for part in path.parts)
        )
        return {name: self.path / name for name in sorted(names) if name != CHECKSUMS_FILE}

    def list_derived_files(self, formats: Sequence[str]) -> dict[Path, str]:
        """Return the relation of each file that an export in `formats` has, apart from the Parquet files."""
        return {
            self.path / format_name / f"{relation}{SUFFIXES_BY_FORMAT[format_name]}": relation
            for relation, digest in self.manifest.relations.items()
            for format_name in formats
            if digest["rows"] and format_name != "parquet"
        }

    def read_batches(self, relation: str) -> Iterator[pa.Table]:
        """Yield the rows of `relation`, or raise ValueError if its columns differ from the manifest's."""
        schema = build_arrow_schema(get_digest_fields(self.manifest.relations[relation]))
        return _read_parquet_batches(self.get_table_path(relation), schema, ROWS_PER_BATCH)

    def read_table(self, relation: str) -> TableStream:
        """Return the rows of `relation`, with the units and descriptions in its Parquet file."""
        schema = pyarrow.parquet.read_schema(self.get_table_path(relation))
        description = (schema.metadata or {}).get(b"description", b"").decode()
        return TableStream(schema.remove_metadata(), self.read_batches(relation), relation, description)

    def read_blob_batches(self, relation: str) -> Iterator[list[dict[str, Any]]]:
        """Yield the pixels or models of `relation` as lists of rows, or nothing if they were not exported."""
        path = self.get_blob_path(relation)
        if not path.exists():
            return
        # An older export may lack optional columns. Each row's checksum detects a loss of data.
        column_names = {"checksum", *pyarrow.parquet.read_schema(path).names}
        schema = pa.schema(field for field in BLOB_SCHEMAS[relation] if field.name in column_names)
        for batch in _read_parquet_batches(path, schema, ROWS_PER_FETCH[relation]):
            columns = [map(_to_python_value, column) for column in batch]
            yield [dict(zip(batch.column_names, row, strict=True)) for row in zip(*columns, strict=True)]

    def find_errors(self, track: ProgressTracker) -> Iterator[str]:
        """Yield a message for each file that differs from SHA256SUMS or, if none does, from the manifest.

        Args:
            track: Reports progress.
        """
        try:
            messages = list(self._find_checksum_errors(track))
        except READ_ERRORS as error:
            messages = [_format_read_error(self.path / CHECKSUMS_FILE, error)]
        # SHA256SUMS alone is not enough, because it may have been regenerated after an edit.
        yield from messages or self.find_content_errors(track)

    def find_content_errors(self, track: ProgressTracker) -> Iterator[str]:
        """Yield a message for each Parquet file whose content differs from the manifest.

        Args:
            track: Reports progress.
        """
        current_path = self.path / MANIFEST_FILE
        try:
            for relation in track(list(self.manifest.relations), "Verifying"):
                current_path = self.get_table_path(relation)
                expected = self.manifest.relations[relation]
                self._check_row_count(relation)  # first, so that an oversized file is never decoded
                actual = compute_relation_digest(get_digest_fields(expected), self.read_batches(relation))
                if difference := describe_difference(expected, actual):
                    yield f"{current_path}: {difference}"
                elif relation in BLOB_SCHEMAS:
                    current_path = self.get_blob_path(relation)
                    self._check_blobs(relation)
        except READ_ERRORS as error:
            yield _format_read_error(current_path, error)

    def _find_checksum_errors(self, track: ProgressTracker) -> Iterator[str]:
        checksums, files = self._read_checksums(), self.list_files()
        for name in track(sorted(checksums.keys() | files.keys()), "Reading"):
            if name not in files:
                yield f"{self.path}, {name!r}: it is missing"
            elif name not in checksums:
                yield f"{self.path}, {name!r}: it is not in {CHECKSUMS_FILE}"
            elif files[name].is_symlink() or not files[name].is_file():
                yield f"{files[name]}: it is not a plain file"
            elif compute_file_checksum(files[name]) != checksums[name]:
                yield f"{files[name]}: it has changed"

    def _read_checksums(self) -> dict[str, str]:
        checksums = {}
        *lines, _ = self._read_text(CHECKSUMS_FILE).split("\n")
        for line_number, line in enumerate(lines, start=1):
            match = re.fullmatch(r"(?P<checksum>[0-9a-f]{64})  (?P<name>.+)", line)
            if not match:
                raise ValueError(f"line {line_number} is not a checksum followed by a file name")
            checksums[match["name"]] = match["checksum"]
        return checksums

    def _check_row_count(self, relation: str) -> None:
        row_count = pyarrow.parquet.read_metadata(self.get_table_path(relation)).num_rows
        expected_count = self.manifest.relations[relation]["rows"]
        if row_count != expected_count:
            raise ValueError(f"it has {row_count:,} rows, but the manifest has {expected_count:,}")

    def _check_blobs(self, relation: str) -> None:
        pending_checksums = {
            checksum for batch in self.read_batches(relation) for checksum in batch["checksum"].to_pylist()
        }
        for batch in self.read_blob_batches(relation):
            for row in batch:
                checksum = (row["checksum"] or b"").hex()
                if checksum not in pending_checksums or not is_blob_intact(relation, row):
                    raise ValueError(f"the data of checksum {checksum[:SHA256_HEX_LENGTH]} has changed")
                pending_checksums.remove(checksum)
        # Pixels are optional as a set, but models are required.
        if pending_checksums and (relation == "models" or self.get_blob_path(relation).exists()):
            raise ValueError(f"the data of checksum {min(pending_checksums)} is missing")

    def _read_text(self, name: str) -> str:
        path = self.path / name
        if path.is_symlink() or not path.is_file() or path.stat().st_size > MAX_MANIFEST_BYTES:
            raise ValueError(
                f"a release must have this as a regular file of at most {MAX_MANIFEST_BYTES >> 20} MiB"
            )
        return path.read_bytes().decode()


def _format_read_error(path: Path, error: Exception) -> str:
    return f"{path}: {getattr(error, 'strerror', None) or error}"


def _read_parquet_batches(path: Path, schema: pa.Schema, rows_per_batch: int) -> Iterator[pa.Table]:
    with pyarrow.parquet.ParquetFile(path) as file:
        if not file.schema_arrow.equals(schema):
            raise ValueError("its columns differ from the manifest's")
        for row_group in map(file.metadata.row_group, range(file.num_row_groups)):
            value_count = sum(row_group.column(index).num_values for index in range(row_group.num_columns))
            if (
                max(row_group.total_byte_size, ASSUMED_BYTES_PER_VALUE * value_count)
                > MAX_ROW_GROUP_GIB << 30
            ):
                raise ValueError(f"a row group exceeds the limit of {MAX_ROW_GROUP_GIB} GiB")
        for row_group_index in range(file.num_row_groups):
            for batch in file.iter_batches(rows_per_batch, [row_group_index]):
                batch.validate(full=True)
                yield pa.Table.from_batches([batch])


def _to_python_value(scalar: pa.Scalar) -> Any:
    """Convert a list, or a list of lists, to a NumPy array, and anything else to a built-in type."""
    if not (scalar.is_valid and pa.types.is_list(scalar.type)):
        return scalar.as_py()
    values = scalar.values.to_numpy(zero_copy_only=False)
    return np.stack(values) if values.dtype == object else values
