"""Redshifts that the user supplies, with `--z` or in a `--redshifts` table."""

from dataclasses import replace
from pathlib import Path

from oddsky.etl.readers.discovery import get_file_stem
from oddsky.etl.readers.options import ReadOptions
from oddsky.etl.readers.tables.formats import read_table
from oddsky.etl.readers.tables.source_columns import (
    PHOTOMETRIC_Z_COLUMNS,
    SPECTROSCOPIC_Z_COLUMNS,
    SPECTRUM_NAME_COLUMNS,
    iter_table_sources,
)
from oddsky.schema.records import REDSHIFT_FIELDS, Source

FILE_COLUMNS = ("file", "filename", "file_name", "path", "spectrum")
# In order of preference: a name, then a file name, then an id.
KEY_COLUMNS = tuple(dict.fromkeys(("name", *FILE_COLUMNS, *SPECTRUM_NAME_COLUMNS)))
REDSHIFT_TABLE_ROLES = ("name", "z", "redshift", "ra", "dec", "nq", "zwarning", "class", "object_id", "snr")
# The table supplies these fields only where the spectrum's file does not.
FALLBACK_FIELDS = ("ra", "dec", "object_id", "classification")


def load_redshift_table(options: ReadOptions, path: Path) -> ReadOptions:
    """Read a redshift table into a copy of `options`.

    Args:
        options: Its `columns` with a role in REDSHIFT_TABLE_ROLES refer to the table, not to the spectra.
        path: A table with a redshift column, and a column of spectrum names or file names.

    Returns:
        The options with `redshift_rows` set, and without the `columns` that refer to the table.

    Raises:
        ValueError: If the table lacks a required column, or two rows refer to the same spectrum.
    """
    table_columns = {
        role: name for role, name in options.columns.items() if role.lower() in REDSHIFT_TABLE_ROLES
    }
    table = read_table(path).assign_roles(table_columns)
    table.require_column(*KEY_COLUMNS)
    if not table.find_column(*PHOTOMETRIC_Z_COLUMNS):
        table.require_column(*SPECTROSCOPIC_Z_COLUMNS)
    redshift_rows: dict[str, Source] = {}
    for source in iter_table_sources(table, ReadOptions(), lambda _row: {}, KEY_COLUMNS):
        name_as_path = Path(source.name)
        file_stem = get_file_stem(name_as_path)
        is_file_name = file_stem != name_as_path.name
        key = file_stem if is_file_name else source.name
        if key in redshift_rows:
            raise ValueError(
                f"rows {redshift_rows[key].name} and {source.name} both refer to {key}. Remove one of them"
            )
        redshift_rows[key] = source
    spectrum_columns = {role: name for role, name in options.columns.items() if role not in table_columns}
    return replace(options, columns=spectrum_columns, redshift_rows=redshift_rows)


def apply_redshift_options(
    source: Source, path: Path, options: ReadOptions, *, is_rest_frame: bool
) -> Source:
    """Return `source` with the user's redshift, and with its spectrum in the observed frame.

    Args:
        source: A source as its file describes it.
        path: The source's file. Its stem is looked up in the redshift table if the source's name is absent.
        options: `options.z` overrides the redshift table, which overrides the file.
        is_rest_frame: Whether the file's wavelengths are in the rest frame.

    Raises:
        ValueError: If `is_rest_frame` and the source has no spectroscopic redshift.
    """
    if table_row := options.redshift_rows.get(source.name) or options.redshift_rows.get(get_file_stem(path)):
        source = _merge_table_row(source, table_row)
    if options.z is not None:
        source = replace(source, z=options.z, z_is_photometric=False, z_quality=None, z_is_reliable=None)
    if not (is_rest_frame and source.spectrum):
        return source
    if source.z is None or source.z_is_photometric:
        raise ValueError(
            f"the wavelengths of {source.name} are in the rest frame, so it needs a spectroscopic redshift, "
            "not a photometric estimate. Pass --z, or a table with --redshifts"
        )
    observed_wavelength = source.spectrum.wavelength * (1 + source.z)
    spectrum = replace(source.spectrum, start=None, step=None, tabulated=observed_wavelength)
    return replace(source, spectrum=spectrum)


def _merge_table_row(source: Source, table_row: Source) -> Source:
    field_names = [name for name in FALLBACK_FIELDS if getattr(source, name) is None]
    would_replace_spectroscopic_z = table_row.z_is_photometric and source.z_is_photometric is False
    if table_row.z is not None and not would_replace_spectroscopic_z:
        field_names.extend(REDSHIFT_FIELDS)
    return replace(source, **{name: getattr(table_row, name) for name in field_names})
