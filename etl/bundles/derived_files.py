"""Checks that an exported release's FITS, VOTable and CSV files and its ReadMe agree with its Parquet files.

The manifest has checksums only for the content of the Parquet files. Each other file is therefore
regenerated from those, and compared.
"""

import filecmp
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from astropy.io import fits, votable

from oddsky.etl.bundles.bundle import READ_ERRORS, README_FILE, SUFFIXES_BY_FORMAT, ReleaseBundle
from oddsky.etl.bundles.readme import build_readme
from oddsky.etl.writers.table_files import write_table
from oddsky.etl.writers.votable import get_field_metadata
from oddsky.schema.column_metadata import COLUMNS
from oddsky.schema.releases.release_schema import ProgressTracker

MAX_SIZE_RATIO = 4  # a file this many times larger than expected is not parsed


def find_derived_file_errors(bundle: ReleaseBundle, track: ProgressTracker) -> Iterator[str]:
    """Yield a message for each file that differs from what an export of the Parquet files would write.

    Args:
        bundle: A release directory whose Parquet files have been verified.
        track: Reports progress.
    """
    if unit_errors := list(_find_unit_errors(bundle)):
        yield from unit_errors
        return
    files = bundle.list_files()
    formats = [name for name in SUFFIXES_BY_FORMAT if any(file.startswith(f"{name}/") for file in files)]
    relations_by_path = bundle.list_derived_files(formats)
    readme_path = bundle.path / README_FILE
    if README_FILE not in files or readme_path.read_bytes() != build_readme(bundle, formats).encode():
        yield f"{readme_path}: it does not match the manifest and the other files"
    for path in files.values():
        if path.parent.name in formats and path.parent.name != "parquet" and path not in relations_by_path:
            yield f"{path}: it is not part of the release"
    with TemporaryDirectory() as scratch_directory:
        for path in map(Path, track(list(map(str, relations_by_path)), "Comparing formats")):
            if not path.is_file():
                yield f"{path}: it is missing"
                continue
            relation = relations_by_path[path]
            reference_path = Path(scratch_directory, path.name)
            write_table(bundle.read_table(relation), reference_path)
            if not _is_equivalent(path, reference_path):
                yield f"{path}: it does not match {bundle.get_table_path(relation)}"
            reference_path.unlink()


def _find_unit_errors(bundle: ReleaseBundle) -> Iterator[str]:
    for relation in bundle.manifest.relations:
        for field in bundle.read_table(relation).schema:
            unit = get_field_metadata(field).get("unit")
            if field.name in COLUMNS and unit != (expected := COLUMNS[field.name].unit):
                yield f"{bundle.get_table_path(relation)}: {field.name} is in {unit!r}, not {expected!r}"


def _is_equivalent(path: Path, reference_path: Path) -> bool:
    """Compare the bytes, and then the content, which another library version may format differently."""
    if filecmp.cmp(path, reference_path, shallow=False):
        return True
    compare_content = COMPARATORS_BY_SUFFIX.get(path.suffix)
    if not compare_content or path.stat().st_size > MAX_SIZE_RATIO * reference_path.stat().st_size:
        return False
    try:
        with warnings.catch_warnings(action="ignore"):
            return compare_content(path, reference_path)
    except (*READ_ERRORS, IndexError, KeyError, TypeError, fits.VerifyError):
        return False


def _compare_fits(path: Path, reference_path: Path) -> bool:
    is_same_size = path.stat().st_size == reference_path.stat().st_size
    return is_same_size and bool(fits.FITSDiff(path, reference_path, ignore_comments=["*"]).identical)


def _compare_votables(path: Path, reference_path: Path) -> bool:
    return _read_votable_content(path) == _read_votable_content(reference_path)


def _read_votable_content(path: Path) -> tuple[object, ...]:
    """Return the metadata and values of a file's one table, in a form that `==` can compare."""
    [table] = votable.parse(path).iter_tables()
    fields = [(field.name, field.unit, field.ucd, field.description) for field in table.fields]
    # With no limit on its length, an array's repr has every digit of every value, and equates NaNs.
    with np.printoptions(threshold=np.iinfo(np.int64).max, floatmode="unique"):
        return table.name, table.description, fields, repr(table.array.tolist())


COMPARATORS_BY_SUFFIX: dict[str, Callable[[Path, Path], bool]] = {
    ".fits": _compare_fits,
    ".vot": _compare_votables,
}
