"""Reading a table in any supported format: FITS, VOTable, ECSV, Parquet or delimited text."""

import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits
from astropy.table import Table
from astropy.utils.exceptions import AstropyWarning

from oddsky.etl.readers.discovery import FITS_SUFFIXES, VOTABLE_SUFFIXES, get_format_suffix, is_compressed
from oddsky.etl.readers.fits import open_fits
from oddsky.etl.readers.fits_parser import read_hdus
from oddsky.etl.readers.tables.column import Column
from oddsky.etl.readers.tables.delimited import MAX_TABLE_BYTES, read_delimited
from oddsky.etl.readers.tables.user_table import UserTable

# KiDS and other LDAC catalogues store their rows in one of these extensions, among tables of metadata.
LDAC_EXTENSIONS = ("OBJECTS", "LDAC_OBJECTS")
ESTIMATED_BYTES_PER_PARQUET_VALUE = 4


def read_table(path: Path, *, allow_short_rows: bool = False) -> UserTable:
    """Read a table in the format that its suffix names. An unknown suffix means delimited text.

    Args:
        path: The table's file.
        allow_short_rows: Whether a row of a text table may omit its trailing cells.

    Raises:
        ValueError: If the table is malformed, empty or larger than MAX_TABLE_BYTES.
    """
    require_size_within_limit(path)
    suffix = get_format_suffix(path)
    with warnings.catch_warnings(action="ignore", category=AstropyWarning):
        if suffix in FITS_SUFFIXES:
            table = _read_fits_table(path)
        elif suffix == ".parquet":
            table = _read_parquet_table(path)
        elif suffix == ".ecsv":
            table = from_astropy(Table.read(path, format="ascii.ecsv"))
        elif suffix in VOTABLE_SUFFIXES:
            table = from_astropy(Table.read(path, format="votable", use_names_over_ids=True))
        else:
            table = UserTable(read_delimited(path, allow_short_rows=allow_short_rows))
    if not table.columns or not len(table):
        raise ValueError("the table has no rows")
    return table


def read_headerless_table(path: Path) -> UserTable | None:
    """Read the text at `path` as unnamed columns; return None unless it holds only numbers and comments."""
    require_size_within_limit(path)
    try:
        return UserTable(read_delimited(path, is_headerless=True))
    except ValueError:
        return None


def from_astropy(table: Table) -> UserTable:
    """Wrap an astropy `table`, such as an archive's response, as a UserTable."""
    columns = (
        Column(name, column.data, str(column.unit or "") or None) for name, column in table.columns.items()
    )
    return UserTable(tuple(columns), _normalize_keywords(table.meta))


def require_size_within_limit(path: Path) -> None:
    """Raise ValueError if the file at `path`, or the data that it declares, exceeds MAX_TABLE_BYTES."""
    byte_count = path.stat().st_size
    suffix = get_format_suffix(path)
    if suffix in FITS_SUFFIXES and is_compressed(path):
        with suppress(ValueError):  # the file's reader reports malformed headers
            for hdu in read_hdus(path):
                byte_count = hdu.end_offset
    elif suffix == ".parquet" and byte_count <= MAX_TABLE_BYTES:
        byte_count = ESTIMATED_BYTES_PER_PARQUET_VALUE * _count_parquet_values(path)
    if byte_count > MAX_TABLE_BYTES:
        raise ValueError(
            f"{byte_count / 2**30:.1f} GiB is over a table's limit of {MAX_TABLE_BYTES // 2**30} GiB. "
            "Split the file"
        )


def _count_parquet_values(path: Path) -> int:
    import pyarrow.parquet

    metadata = pyarrow.parquet.read_metadata(path)
    row_groups = map(metadata.row_group, range(metadata.num_row_groups))
    return sum(group.column(index).num_values for group in row_groups for index in range(group.num_columns))


def _read_fits_table(path: Path) -> UserTable:
    with open_fits(path) as hdu_list:
        table_hdus = [hdu for hdu in hdu_list if isinstance(hdu, fits.BinTableHDU | fits.TableHDU)]
        if not table_hdus:
            raise ValueError("this FITS file contains no table")
        table_hdu = next((hdu for hdu in table_hdus if hdu.name in LDAC_EXTENSIONS), table_hdus[0])
        table = from_astropy(Table.read(table_hdu, unit_parse_strict="silent", mask_invalid=False))
        return replace(table, keywords={**hdu_list[0].header, **table.keywords})


def _read_parquet_table(path: Path) -> UserTable:
    import pyarrow.parquet
    from astropy.table.meta import get_header_from_yaml

    arrow_table = pyarrow.parquet.ParquetFile(path).read()
    # astropy stores units and keywords under this key.
    astropy_yaml = (arrow_table.schema.metadata or {}).get(b"table_meta_yaml")
    header = get_header_from_yaml(astropy_yaml.decode().splitlines()) if astropy_yaml else {}
    header_units = {column["name"]: column.get("unit") for column in header.get("datatype", ())}
    columns = []
    for name, arrow_column in zip(arrow_table.column_names, arrow_table.columns, strict=True):
        if arrow_column.null_count and pyarrow.types.is_integer(arrow_column.type):
            cells = np.array(arrow_column.to_pylist(), object)  # to_numpy would round long ids to floats
        else:
            cells = arrow_column.to_numpy()
        field_unit = (arrow_table.schema.field(name).metadata or {}).get(b"unit", b"").decode()
        columns.append(Column(name, cells, header_units.get(name) or field_unit or None))
    return UserTable(tuple(columns), _normalize_keywords(header.get("meta", {})))


def _normalize_keywords(keywords: Mapping[str, Any]) -> dict[str, Any]:
    return {keyword.upper(): value for keyword, value in keywords.items()}
