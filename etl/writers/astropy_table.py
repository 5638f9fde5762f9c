"""Converts query results to astropy tables, with the units and descriptions of the published columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import psycopg
from astropy.table import Column, MaskedColumn, Table
from numpy.typing import NDArray

from oddsky.etl.writers.text import as_text
from oddsky.schema.column_metadata import COLUMNS

COLUMNS_IN_FLUX_UNIT = ("flux", "error", "pixels")
DTYPES_BY_TYPE_NAME = {
    "bool": np.bool_,
    "int2": np.int16,
    "int4": np.int32,
    "int8": np.int64,
    "float4": np.float32,
    "float8": np.float64,
    "numeric": np.float64,
}
DTYPES_BY_OID = {
    psycopg.postgres.types[name].oid: np.dtype(dtype) for name, dtype in DTYPES_BY_TYPE_NAME.items()
}
DTYPE_KINDS_WITH_UNITS = "fiO"  # floats, integers and ragged arrays
MAX_EXACT_FLOAT_INTEGER = 2**53


def to_table(cursor: psycopg.Cursor[Any], origins: Sequence[str | None]) -> Table:
    """Fetch a binary cursor's rows. NULL is masked, and a repeated column name gets a numeric suffix.

    Args:
        cursor: An executed query.
        origins: For each column, the published column whose unit, UCD and description it takes, or None.
    """
    rows = cursor.fetchall() if cursor.description else []
    table = Table()
    for index, (field, origin) in enumerate(zip(cursor.description or (), origins, strict=True)):
        values = [row[index] for row in rows]
        array = _build_array(values, field.type_code)
        is_null = [value is None for value in values]
        column = MaskedColumn(array, mask=is_null) if any(is_null) and array.ndim == 1 else Column(array)
        if metadata := COLUMNS.get(origin or ""):
            column.description = metadata.description
            column.unit = metadata.unit if array.dtype.kind in DTYPE_KINDS_WITH_UNITS else None
            column.meta = {"ucd": metadata.ucd}
        table.add_column(column, name=field.name, rename_duplicate=True, copy=False)
    flux_units = {row[index] for index, origin in enumerate(origins) if origin == "flux_unit" for row in rows}
    if len(flux_units) == 1:
        [flux_unit] = flux_units
        for column, origin in zip(table.itercols(), origins, strict=True):
            if origin in COLUMNS_IN_FLUX_UNIT:
                column.unit = flux_unit
    return table


def _build_array(values: Sequence[Any], type_oid: int) -> NDArray[Any]:
    non_null_values = [value for value in values if value is not None]
    if type_oid in DTYPES_BY_OID and not _has_large_numerics(non_null_values):
        dtype = DTYPES_BY_OID[type_oid]
        fill_value = np.nan if dtype.kind == "f" else 0
        return np.array([fill_value if value is None else value for value in values], dtype)
    if non_null_values and all(map(_is_array, non_null_values)):
        return _stack_arrays([value.to_numpy() if hasattr(value, "to_numpy") else value for value in values])
    return np.array(list(map(as_text, values)), str)


def _is_array(value: object) -> bool:
    """Return whether `value` is a NumPy array or a pgvector vector."""
    return isinstance(value, np.ndarray) or hasattr(value, "to_numpy")


def _has_large_numerics(values: Sequence[Any]) -> bool:
    """Return whether `values` are NUMERIC and include an identifier that a float would round."""
    return (
        bool(values)
        and not isinstance(values[0], int | float)
        and any(value.is_finite() and abs(value) > MAX_EXACT_FLOAT_INTEGER for value in values)
    )


def _stack_arrays(arrays: Sequence[NDArray[Any] | None]) -> NDArray[Any]:
    """Stack arrays of one shape, with NaN for None. Return an object array if their shapes differ."""
    non_null_arrays = [array for array in arrays if array is not None]
    dtype = non_null_arrays[0].dtype.newbyteorder("=")
    if len({array.shape for array in non_null_arrays}) == 1:
        fill_array = np.full(non_null_arrays[0].shape, np.nan, dtype)
        return np.array([fill_array if array is None else array for array in arrays], dtype)
    ragged = np.empty(len(arrays), object)
    for index, array in enumerate(arrays):
        ragged[index] = np.empty(0, dtype) if array is None else array
    return ragged
