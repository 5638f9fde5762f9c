"""KiDS DR4 catalogues (Kuijken et al. 2019), and the file names of its coadded images."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from oddsky.etl.readers.options import ReadOptions
from oddsky.etl.readers.photometry.magnitudes import stack_magnitudes
from oddsky.etl.readers.tables.formats import read_table
from oddsky.etl.readers.tables.source_columns import (
    DEC_COLUMNS,
    RA_COLUMNS,
    iter_table_sources,
    read_integers,
    read_strings,
)
from oddsky.etl.readers.tables.user_table import UserTable
from oddsky.schema.records import Photometry, Source

BANDS = ("u", "g", "r", "i", "z", "y", "j", "h", "ks")
MAGNITUDE_PREFIX = "MAG_GAAP_"
# Column name prefixes, in the order of Photometry's array fields.
COLUMN_PREFIXES = (MAGNITUDE_PREFIX, "MAGERR_GAAP_", "MAG_GAAP_1p0_", "MAGERR_GAAP_1p0_", "EXTINCTION_")
COADD_NAME_PATTERN = re.compile(r"KiDS_DR.+_(?P<band>[ugri]\d?)_(?P<product>sci|wei|msk)\.fit", re.IGNORECASE)


def is_kids_table(table: UserTable) -> bool:
    """Return whether `table` has KiDS's r-band magnitude column."""
    return table.find_column("MAG_GAAP_r") is not None


def is_auxiliary_image(path: Path) -> bool:
    """Return whether `path` is named like a KiDS weight map, mask, or coadd in a band other than r."""
    match = COADD_NAME_PATTERN.match(path.name)
    return match is not None and (match["band"].lower(), match["product"].lower()) != ("r", "sci")


def read_kids(path: Path, options: ReadOptions) -> Iterator[Source]:
    """Read the table at `path`, assign the roles and units in `options`, and apply `parse_kids_table`."""
    return parse_kids_table(read_table(path).assign_roles(options.columns, options.units), options)


def parse_kids_table(table: UserTable, options: ReadOptions) -> Iterator[Source]:
    """Return an iterator over the sources of a KiDS catalogue, in the bands that it has.

    Args:
        table: A table with KiDS's column names.
        options: Decides whether sources are named by position.

    Raises:
        ValueError: If the table lacks MAG_GAAP_r, RA or Dec, or holds an invalid value.
    """
    if not is_kids_table(table):
        raise ValueError(
            "this is not a KiDS catalogue: it has no MAG_GAAP_r. "
            "For other surveys, use `oddsky ingest photometry`"
        )
    table.require_column(*RA_COLUMNS)
    table.require_column(*DEC_COLUMNS)
    bands = tuple(band for band in BANDS if table.find_column(MAGNITUDE_PREFIX + band))
    arrays = [
        stack_magnitudes([table.find_column(prefix + band) for band in bands]) for prefix in COLUMN_PREFIXES
    ]
    tile_names = read_strings(table.find_column("KIDS_TILE"), len(table))
    mask_bits = read_integers(table.find_column("MASK"), len(table))

    def read_row_fields(row: int) -> dict[str, Any]:
        row_arrays: list[Any] = [None if array is None else array[row] for array in arrays]
        photometry = Photometry(bands, *row_arrays)
        return {"photometry": photometry, "field": tile_names[row], "mask_bits": mask_bits[row]}

    return iter_table_sources(table, options, read_row_fields)
