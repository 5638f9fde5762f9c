"""The columns that all catalogues have in common: names, positions and redshifts."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from oddsky.etl.coordinates import format_position_name
from oddsky.etl.readers.catalogue_values import MAX_ABS_MAGNITUDE, build_redshift_fields, to_finite_or_none
from oddsky.etl.readers.options import ReadOptions
from oddsky.etl.readers.tables.column import Column
from oddsky.etl.readers.tables.user_table import UserTable
from oddsky.schema.records import Source

# Each tuple lists column names in order of preference. The first is the role that `--column` assigns.
OBJECT_ID_COLUMNS = ("id", "objid", "source_id", "targetid", "cataid")
SPECTRUM_ID_COLUMNS = ("specid", "specobjid")
NAME_COLUMNS = ("name", *OBJECT_ID_COLUMNS, *SPECTRUM_ID_COLUMNS)
# Several spectra may have the same object id, so the spectrum id takes precedence.
SPECTRUM_NAME_COLUMNS = ("name", *SPECTRUM_ID_COLUMNS, *OBJECT_ID_COLUMNS)
RA_COLUMNS = ("ra", "raj2000", "alpha_j2000", "ra_deg", "ra_icrs", "plug_ra", "target_ra", "right_ascension")
DEC_COLUMNS = (
    "dec", "decj2000", "dej2000", "delta_j2000", "dec_deg", "dedeg", "de_icrs", "plug_dec", "target_dec",
    "declination",
)  # fmt: skip
SPECTROSCOPIC_Z_COLUMNS = ("z", "redshift", "z_spec", "spec_z", "z_helio")
PHOTOMETRIC_Z_COLUMNS = ("z_phot", "photo_z", "z_b")
SNR_COLUMNS = ("snr", "sn", "sn_median_all")

MAX_MEDIAN_REDSHIFT = 8  # a column named z with a higher median holds z-band magnitudes
ROUNDED_ID_PATTERN = re.compile(r"\d[.,]\d+E\+\d+", re.IGNORECASE)


def iter_table_sources(
    table: UserTable,
    options: ReadOptions,
    read_row_fields: Callable[[int], dict[str, Any]],
    name_columns: tuple[str, ...] = NAME_COLUMNS,
) -> Iterator[Source]:
    """Yield a source for each row of a table.

    Args:
        table: A table with names or positions.
        options: Decides whether sources are named by position.
        read_row_fields: Returns further `Source` keywords for a row index. The common columns override them.
        name_columns: The columns that may hold names, in order of preference.

    Raises:
        ValueError: If a name is missing or duplicated, a value is invalid, or an assigned role is unused.
    """
    row_count = len(table)
    name_column = None if options.names_from_positions else find_name_column(table, name_columns)
    ra_values, dec_values = read_positions(table, is_required=name_column is None)
    key_column = name_column or table.require_column(*RA_COLUMNS)
    raw_names = (
        name_column.to_strings() if name_column else list(map(format_position_name, ra_values, dec_values))
    )
    names = _require_unique_names(raw_names, key_column, is_from_positions=name_column is None)
    object_ids = read_strings(table.find_column("object_id", "cataid", "bestobjid"), row_count)
    classifications = read_strings(table.find_column("class"), row_count)
    snr_values = read_numbers(table.find_column(*SNR_COLUMNS), row_count)
    redshift_fields = _iter_redshift_fields(table)
    table.require_roles_used()
    for row, name in enumerate(names):
        common_fields: dict[str, Any] = {
            "object_id": object_ids[row],
            "classification": classifications[row],
            "snr": snr_values[row],
            "ra": wrap_ra(ra_values[row]),
            "dec": dec_values[row],
        }
        non_null_fields = {field: value for field, value in common_fields.items() if value is not None}
        try:
            yield Source(name, **(read_row_fields(row) | non_null_fields | next(redshift_fields)))
        except ValueError as error:
            raise ValueError(f"{key_column.format_location(row)}: {error}") from error


def find_name_column(table: UserTable, name_columns: tuple[str, ...]) -> Column | None:
    """Return the first of `name_columns` in `table`; raise ValueError if it has neither names nor RA."""
    if table.find_column(*RA_COLUMNS):
        return table.find_column(*name_columns)
    return table.require_column(*name_columns)


def read_numbers(column: Column | None, row_count: int) -> list[float | None]:
    """Return the floats in `column`, with None for missing values; `row_count` Nones if it is None."""
    return list(map(to_finite_or_none, column.to_floats().tolist())) if column else [None] * row_count


def read_integers(column: Column | None, row_count: int) -> list[int | None]:
    """Return the integers in `column` as `read_numbers` does floats; raise ValueError for a fraction."""
    floats = read_numbers(column, row_count)
    for row, value in enumerate(floats):
        if column and value is not None and not value.is_integer():
            raise ValueError(
                f"{column.format_location(row)} has {value} in column {column.name}, which is not an integer"
            )
    return [None if value is None else int(value) for value in floats]


def read_strings(column: Column | None, row_count: int) -> list[str | None]:
    """Return the strings in `column`, with None for missing values; `row_count` Nones if it is None."""
    return column.to_strings() if column else [None] * row_count


def read_positions(table: UserTable, *, is_required: bool) -> tuple[list[float | None], list[float | None]]:
    """Return the RA and the Dec of each row of `table`, in degrees, with None for missing values.

    Raises:
        ValueError: If only one of the two columns exists, or neither does and `is_required`.
    """
    if not (is_required or table.find_column(*RA_COLUMNS) or table.find_column(*DEC_COLUMNS)):
        return [None] * len(table), [None] * len(table)
    ra = table.require_column(*RA_COLUMNS).to_degrees(is_ra=True)
    dec = table.require_column(*DEC_COLUMNS).to_degrees(is_ra=False)
    return list(map(to_finite_or_none, ra.tolist())), list(map(to_finite_or_none, dec.tolist()))


def wrap_ra(ra: float | None) -> float | None:
    """Map an `ra` of exactly 360 degrees to 0. Any other value is unchanged, so that validation sees it."""
    return 0.0 if ra == 360 else ra


def is_z_band(column: Column) -> bool:
    """Return whether `column`, which is named z, holds magnitudes instead of redshifts."""
    raw_values = column.to_floats()
    valid_values = raw_values[np.abs(raw_values) < MAX_ABS_MAGNITUDE]
    return bool(len(valid_values) and np.median(valid_values) > MAX_MEDIAN_REDSHIFT)


def _iter_redshift_fields(table: UserTable) -> Iterator[dict[str, Any]]:
    """Return each row's spectroscopic redshift fields, or else its photometric ones.

    The columns are looked up before this function returns, as `require_roles_used` needs.
    """
    row_count = len(table)
    z_band_columns = [column for column in table.columns if column.base_key == "z" and is_z_band(column)]
    table = table.drop_columns(*z_band_columns)
    rows = zip(
        read_numbers(table.find_column(*SPECTROSCOPIC_Z_COLUMNS), row_count),
        read_numbers(table.find_column(*PHOTOMETRIC_Z_COLUMNS), row_count),
        read_integers(table.find_column("nq"), row_count),
        read_integers(table.find_column("zwarning", "zwarn"), row_count),
        strict=True,
    )
    return (
        build_redshift_fields(spectroscopic_z, nq=nq, zwarning=zwarning)
        or build_redshift_fields(photometric_z, is_photometric=True)
        for spectroscopic_z, photometric_z, nq, zwarning in rows
    )


def _require_unique_names(
    names: list[str | None], key_column: Column, *, is_from_positions: bool
) -> list[str]:
    """Return `names`; raise ValueError if one is missing, duplicated or rounded."""
    hint = "Choose a column with --column name=NAME"
    if not is_from_positions:
        hint += ", or use --names-from-positions"
    rounded_id = next((name for name in names if name and ROUNDED_ID_PATTERN.fullmatch(name)), None)
    if rounded_id:
        hint = f"A spreadsheet has rounded ids such as {rounded_id}. {hint}"
    rows_by_name: dict[str, int] = {}
    for row, name in enumerate(names):
        if name is None:
            missing_field = "position" if is_from_positions else key_column.name
            raise ValueError(f"{key_column.format_location(row)} has no {missing_field}")
        if name in rows_by_name:
            raise ValueError(
                f"{key_column.format_location(rows_by_name[name])} and {key_column.format_location(row)} "
                f"have the duplicate name {name}. {hint}"
            )
        rows_by_name[name] = row
    if rounded_id:
        raise ValueError(f"the names are not exact. {hint}")
    return list(rows_by_name)
