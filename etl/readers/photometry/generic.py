"""Photometric catalogues of any survey, whose bands are recognised by column name."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from oddsky.etl.readers.options import ReadOptions
from oddsky.etl.readers.photometry.kids import is_kids_table, parse_kids_table
from oddsky.etl.readers.photometry.magnitudes import BandColumns, convert_flux_to_magnitude, stack_magnitudes
from oddsky.etl.readers.tables.column import Column
from oddsky.etl.readers.tables.formats import read_table
from oddsky.etl.readers.tables.source_columns import is_z_band, iter_table_sources
from oddsky.etl.readers.tables.user_table import UserTable
from oddsky.etl.readers.units import parse_unit
from oddsky.schema.records import Photometry, Source
from oddsky.schema.spectral_lines import BANDS

INSTRUMENT_BAND_PATTERN = re.compile(
    r"(?:mag_?|flux_)?"
    r"(?P<band>f\d{3,4}(?:[wmn]2?|lp)|(?:nb|ia|ib|j)\d{3,4}|(?:ch|irac)[1-4]|bp|rp)"
    r"(?:_?mag|_flux)?"
)
BAND_ROLE_PATTERN = re.compile(r"(?:mag|flux)_(?!err|ivar)(?P<band>.+)(?<!_err)")
# Column names, in order of preference. {} stands for the band.
MAGNITUDE_TEMPLATES = ("mag_{}", "{}_mag", "dered_{}", "modelmag_{}", "phot_{}_mean_mag")
MAGNITUDE_ERROR_TEMPLATES = (
    "e_{}mag", "magerr_{}", "{}_magerr", "mag_{}_err", "mag_error_{}", "modelmagerr_{}", "err_{}", "{}_err",
    "e_{}", "{}_error",
)  # fmt: skip
FLUX_TEMPLATES = ("flux_{}", "{}_flux")
FLUX_ERROR_TEMPLATES = ("flux_err_{}", "flux_{}_err", "{}_flux_err", "e_flux_{}")
FLUX_IVAR_TEMPLATES = ("flux_ivar_{}", "flux_{}_ivar")
# Column b is a latitude or a semi-minor axis if the table has l or a; y is a coordinate if it has x.
GEOMETRY_COLUMNS_BY_BAND = {"b": ("l", "a"), "y": ("x",)}


def read_photometry(path: Path, options: ReadOptions) -> Iterator[Source]:
    """Read a table with one source per row, and a magnitude or flux column for each band.

    Args:
        path: The table's file. A KiDS catalogue is passed to the KiDS reader.
        options: The user's column roles and units.

    Raises:
        ValueError: If the table is malformed or has no band. Iterating over the result may raise it too.
    """
    table = read_table(path).assign_roles(options.columns, options.units)
    if is_kids_table(table):
        return parse_kids_table(table, options)
    columns_by_band = {
        band: columns for band in _list_candidate_bands(table) if (columns := _find_band_columns(table, band))
    }
    bands = tuple(columns_by_band)
    magnitude_columns = [columns.magnitude for columns in columns_by_band.values()]
    magnitudes = stack_magnitudes(magnitude_columns)
    errors = stack_magnitudes([columns.error for columns in columns_by_band.values()])
    if magnitudes is None:
        raise ValueError(
            "no column is named like a magnitude (r, mag_r, r_mag or rmag) or a flux (flux_r). "
            "Assign each band with --column mag_BAND=NAME"
        )

    def read_row_fields(row: int) -> dict[str, Any]:
        return {"photometry": Photometry(bands, magnitudes[row], None if errors is None else errors[row])}

    return iter_table_sources(table.drop_columns(*magnitude_columns), options, read_row_fields)


def _list_candidate_bands(table: UserTable) -> list[str]:
    """Return the standard bands, then the table's instrument bands, then the bands that the user named."""
    matches = [INSTRUMENT_BAND_PATTERN.fullmatch(column.name.lower()) for column in table.columns]
    matches += [BAND_ROLE_PATTERN.fullmatch(role) for role in table.assigned_columns]
    return list(dict.fromkeys([*BANDS, *(match["band"] for match in matches if match)]))


def _find_band_columns(table: UserTable, band: str) -> BandColumns | None:
    """Return a band's magnitudes and errors, converted from fluxes if necessary; None if it is absent."""

    def find_column(templates: tuple[str, ...], unit_role: str = "") -> Column | None:
        return table.find_column(*(template.format(band) for template in templates), unit_role=unit_role)

    if magnitude := find_column(MAGNITUDE_TEMPLATES) or _find_unprefixed_magnitude(table, band):
        return BandColumns(magnitude, find_column(MAGNITUDE_ERROR_TEMPLATES))
    if flux := find_column(FLUX_TEMPLATES, unit_role="flux"):
        return convert_flux_to_magnitude(
            flux, find_column(FLUX_ERROR_TEMPLATES), find_column(FLUX_IVAR_TEMPLATES)
        )
    return None


def _find_unprefixed_magnitude(table: UserTable, band: str) -> Column | None:
    """Return the column whose name is exactly `band`, if it holds magnitudes."""
    if any(column.base_key in GEOMETRY_COLUMNS_BY_BAND.get(band, ()) for column in table.columns):
        return None
    for column in table.columns:
        if column.base_key == band and "mag" in str(parse_unit(column.unit) or "mag"):
            is_redshift = band == "z" and not is_z_band(column)
            return None if is_redshift else column
    return None
