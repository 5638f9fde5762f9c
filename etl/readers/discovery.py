"""Expansion of paths into input files, by file suffix."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from oddsky.schema.exceptions import InvalidInputError

FITS_SUFFIXES = (".fits", ".fit", ".fts", ".fz")
TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".ascii", ".flm")
VOTABLE_SUFFIXES = (".vot", ".votable", ".xml")
TABLE_SUFFIXES = (*FITS_SUFFIXES, *VOTABLE_SUFFIXES, ".ecsv", ".parquet", *TEXT_SUFFIXES)
COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz")

Paths = Iterable[str | os.PathLike[str]]


def is_compressed(path: Path) -> bool:
    """Return whether `path` ends in a compression suffix."""
    return path.suffix.lower() in COMPRESSION_SUFFIXES


def get_format_suffix(path: Path) -> str:
    """Return the lower-case suffix that names the format of `path`: `.fits` for `frame.FITS.bz2`."""
    filename = Path(path.name.lower())
    return (filename.with_suffix("") if is_compressed(filename) else filename).suffix


def get_file_stem(path: Path) -> str:
    """Return the file name of `path` without its format and compression suffixes."""
    while path.suffix.lower() in (*TABLE_SUFFIXES, *COMPRESSION_SUFFIXES):
        path = path.with_suffix("")
    return path.name


def find_files(paths: Paths, suffixes: tuple[str, ...]) -> list[Path]:
    """Expand files and directories into a list of files without duplicates.

    Args:
        paths: Files, which are returned whatever their suffix, and directories to search recursively.
        suffixes: The format suffixes to accept in directories.

    Raises:
        InvalidInputError: If a directory cannot be read or contains no matching file.
    """
    files: list[Path] = []
    for path in (Path(path).expanduser() for path in paths):
        if not path.is_dir():
            files.append(path)
            continue
        matching_files = sorted(file for file in _walk_directory(path) if get_format_suffix(file) in suffixes)
        if not matching_files:
            raise InvalidInputError(
                f"{path} holds no file that ends in {', '.join(suffixes)}. "
                "Pass files with other suffixes by name."
            )
        files.extend(matching_files)
    return list(dict.fromkeys(files))


def _walk_directory(directory: Path) -> Iterator[Path]:
    def raise_input_error(error: OSError) -> None:
        raise InvalidInputError(f"{error.filename}: {error.strerror}.")

    for parent, subdirectories, filenames in os.walk(directory, onerror=raise_input_error):
        # Hidden entries belong to editors and operating systems, such as macOS's ._name.fit.
        subdirectories[:] = [name for name in subdirectories if not name.startswith(".")]
        yield from (Path(parent, filename) for filename in filenames if not filename.startswith("."))
