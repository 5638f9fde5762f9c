"""Identification of a spectrum file's format, and dispatch to its reader."""

from collections.abc import Iterable
from pathlib import Path

from oddsky.etl.readers.discovery import FITS_SUFFIXES, TABLE_SUFFIXES, Paths, find_files, get_format_suffix
from oddsky.etl.readers.options import ReadOptions
from oddsky.etl.readers.spectra.base import SpectrumFile, SpectrumFormat
from oddsky.etl.readers.spectra.redshifts import apply_redshift_options
from oddsky.etl.readers.spectra.registry import SPECTRUM_FORMATS
from oddsky.etl.readers.spectra.spectrum_table import SpectrumTable, has_spectral_axis, read_spectrum_table
from oddsky.etl.readers.tables.formats import require_size_within_limit
from oddsky.schema.records import Source


def read_spectra(path: Path, options: ReadOptions) -> Iterable[Source]:
    """Read a file of one or more spectra, in a registered format, a specutils format or a generic table.

    Args:
        path: The file to read.
        options: The user's overrides. `options.reader` bypasses format identification.

    Returns:
        A source for each spectrum, with wavelengths in the observed frame.

    Raises:
        ValueError: If the file is malformed or ambiguous. Iterating over the result may raise it too.
    """
    is_rest_frame = options.rest_frame
    sources = _read_with_specutils(path, options) if options.reader else _read_instrument_file(path, options)
    if sources is None:
        table = SpectrumTable.from_table(read_spectrum_table(path, options), options.medium)
        sources = table.iter_sources(path, options)
        is_rest_frame = is_rest_frame or table.is_rest_frame
    return (apply_redshift_options(source, path, options, is_rest_frame=is_rest_frame) for source in sources)


def find_spectrum_files(paths: Paths) -> list[Path]:
    """Expand `paths` as `find_files` does, into the files that may hold spectra, without auxiliary files."""
    format_suffixes = [suffix for file_format in SPECTRUM_FORMATS for suffix in file_format.suffixes]
    suffixes = tuple(dict.fromkeys([*TABLE_SUFFIXES, *format_suffixes]))
    return [path for path in find_files(paths, suffixes) if not _is_auxiliary_file(path)]


def is_image_like_spectrum(path: Path) -> bool:
    """Return whether the file at `path` has a spectrum format that must not be mistaken for a cutout."""
    formats = [file_format for file_format in SPECTRUM_FORMATS if file_format.overrides_image]
    with SpectrumFile(path) as file:
        return _identify_format(file, formats) is not None


def _is_auxiliary_file(path: Path) -> bool:
    return any(
        file_format.is_auxiliary_file and file_format.is_auxiliary_file(path)
        for file_format in SPECTRUM_FORMATS
    )


def _identify_format(file: SpectrumFile, formats: Iterable[SpectrumFormat]) -> SpectrumFormat | None:
    suffix = get_format_suffix(file.path)
    for file_format in formats:
        if suffix in file_format.suffixes and file_format.matches(file):
            return file_format
    return None


def _read_instrument_file(path: Path, options: ReadOptions) -> Iterable[Source] | None:
    """Read a file in a registered or specutils format; return None if it is a generic table."""
    with SpectrumFile(path) as file:
        if file_format := _identify_format(file, SPECTRUM_FORMATS):
            return file_format.read(file, options)
        if get_format_suffix(path) not in FITS_SUFFIXES:
            return None
        table_count = sum(not hdu.is_image for hdu in file.hdu_list)
    if table_count and options.columns:
        return None
    # Several tables indicate an instrument-specific layout, which specutils may support.
    if table_count == 1 and has_spectral_axis(read_spectrum_table(path, options)):
        return None
    if sources := _read_with_specutils(path, options):
        return sources
    if table_count:
        return None
    raise ValueError(
        "no reader recognises the file as a spectrum. If specutils supports its format, name it with --reader"
    )


def _read_with_specutils(path: Path, options: ReadOptions) -> list[Source]:
    from oddsky.etl.readers.spectra.specutils_reader import read_with_specutils  # slow to import

    require_size_within_limit(path)
    return read_with_specutils(path, options)
