"""Writes a table as CSV, ECSV, FITS, VOTable or Parquet, selected by the file's suffix."""

import warnings
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute
import pyarrow.parquet
from astropy.table import Column, MaskedColumn, Table
from astropy.utils.exceptions import AstropyWarning

from oddsky.etl.writers.text import write_csv
from oddsky.etl.writers.votable import TIMESTAMP_FORMAT, get_field_metadata, serialize_votable, to_json_array
from oddsky.schema.exceptions import InvalidInputError
from oddsky.schema.filesystem import write_atomically


class TableStream(NamedTuple):
    """A table whose rows can be iterated once.

    Attributes:
        schema: The columns. A field's metadata may have the keys `unit`, `ucd` and `description`.
        batches: The rows.
        name: The table's name in FITS and VOTable files.
        description: The table's description in VOTable and Parquet files.
    """

    schema: pa.Schema
    batches: Iterable[pa.Table]
    name: str = "result"
    description: str = ""

    @classmethod
    def from_table(cls, table: Table) -> Self:
        """Convert an astropy `table` to a stream of one batch."""
        arrays = list(map(_to_arrow_array, table.itercols()))
        schema = pa.schema(
            pa.field(column.name, array.type, metadata=_get_column_metadata(column))
            for column, array in zip(table.itercols(), arrays, strict=True)
        )
        return cls(schema, [pa.table(arrays, schema=schema)])


def require_writable(path: Path, suffixes: Collection[str]) -> None:
    """Validate an output path, before any time is spent on its content.

    Args:
        path: The output path.
        suffixes: The supported suffixes, in lower case with the dot.

    Raises:
        InvalidInputError: If the suffix is unsupported, or the parent directory does not exist.
    """
    if path.suffix.lower() not in suffixes:
        raise InvalidInputError(
            f"{path}: the suffix must be one of {', '.join(suffixes)}, got {path.suffix!r}."
        )
    if not path.parent.is_dir():
        raise InvalidInputError(f"{path}: the directory {path.parent} does not exist. Create it first.")


def create_writer(path: Path) -> Callable[[Table], None]:
    """Return a function that writes an astropy table to `path` atomically.

    Raises:
        InvalidInputError: If the suffix is unsupported, or the parent directory does not exist.
    """
    require_writable(path, WRITERS_BY_SUFFIX)

    def write_file(table: Table) -> None:
        with write_atomically(path) as temporary_path:
            write_table(TableStream.from_table(table), temporary_path)

    return write_file


def write_table(stream: TableStream, path: Path) -> None:
    """Write `stream` to the new file `path`, in the format of its suffix.

    Raises:
        InvalidInputError: If the format cannot represent the table.
    """
    with warnings.catch_warnings(action="ignore", category=AstropyWarning):
        try:
            WRITERS_BY_SUFFIX[path.suffix.lower()](stream, path)
        except (ValueError, TypeError) as error:
            raise InvalidInputError(
                f"A {path.suffix} file cannot hold this table ({error}). Use .parquet instead."
            ) from error


def _write_csv_file(stream: TableStream, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        rows = (row for batch in stream.batches for row in zip(*map(_to_csv_values, batch), strict=True))
        write_csv(file, stream.schema.names, rows)


def _write_ecsv_file(stream: TableStream, path: Path) -> None:
    _to_astropy_table(stream, is_fits=False).write(path, format="ascii.ecsv")


def _write_fits_file(stream: TableStream, path: Path) -> None:
    table = _to_astropy_table(stream, is_fits=True)
    table.meta["EXTNAME"] = stream.name
    for number, column in enumerate(table.itercols(), start=1):
        cards = {f"TUCD{number}": column.meta.get("ucd"), f"TCOMM{number}": column.description}
        table.meta |= {keyword: value for keyword, value in cards.items() if value}
    table.write(path, format="fits")


def _write_votable_file(stream: TableStream, path: Path) -> None:
    with path.open("wb") as file:
        file.writelines(serialize_votable(stream.name, stream.description, stream.schema, stream.batches))


def _write_parquet_file(stream: TableStream, path: Path) -> None:
    schema = stream.schema.with_metadata({"description": stream.description})
    with pyarrow.parquet.ParquetWriter(path, schema, compression="zstd") as writer:
        for batch in stream.batches:
            writer.write_table(batch)


WRITERS_BY_SUFFIX = {
    ".csv": _write_csv_file,
    ".ecsv": _write_ecsv_file,
    ".fits": _write_fits_file,
    ".vot": _write_votable_file,
    ".parquet": _write_parquet_file,
}


def _get_column_metadata(column: Column) -> dict[str, str]:
    metadata = {"unit": column.unit, "description": column.description, **column.meta}
    return {key: str(value) for key, value in metadata.items() if value}


def _to_csv_values(column: pa.ChunkedArray) -> list[object]:
    if column.type == pa.float32():  # converting through text gives 18.3, not 18.299999237060547
        column = column.cast(pa.string()).cast(pa.float64())
    return list(column.to_pylist())


def _to_arrow_array(column: Column) -> pa.Array:
    values = np.asarray(column)
    if values.dtype == object:
        return pa.array([list(cell) if cell.ndim > 1 else cell for cell in values])
    array = pa.array(values.ravel(), mask=np.ma.getmaskarray(column).ravel())
    for axis_length in reversed(values.shape[1:]):
        array = pa.FixedSizeListArray.from_arrays(array, axis_length)
    return array


def _to_astropy_table(stream: TableStream, *, is_fits: bool) -> Table:
    table = Table()
    arrow_table = pa.concat_tables([stream.schema.empty_table(), *stream.batches])
    for field, array in zip(stream.schema, arrow_table, strict=True):
        values = _to_numpy_array(array.combine_chunks(), is_fits=is_fits)
        if array.null_count and values.ndim == 1 and values.dtype != object:
            # FITS marks a null integer with a sentinel. It has no null boolean that astropy preserves.
            if is_fits and values.dtype == bool:
                values = values.astype(np.int16)
            fill_value = np.iinfo(values.dtype).min if values.dtype.kind == "i" else None
            column = MaskedColumn(values, mask=array.is_null().to_numpy(), fill_value=fill_value)
        else:
            column = Column(values)
        metadata = get_field_metadata(field)
        column.unit = metadata.pop("unit", None)
        column.description = metadata.pop("description", None)
        column.meta = metadata
        table.add_column(column, name=field.name, copy=False)
    return table


def _to_numpy_array(array: pa.Array, *, is_fits: bool) -> Any:
    arrow_type = array.type
    if pa.types.is_fixed_size_list(arrow_type):
        elements = _to_numpy_array(array.flatten(), is_fits=is_fits)
        return elements.reshape(len(array), arrow_type.list_size, *elements.shape[1:])
    if pa.types.is_list(arrow_type) and pa.types.is_primitive(arrow_type.value_type) and len(array):
        return array.fill_null([]).to_numpy(zero_copy_only=False)
    if pa.types.is_timestamp(arrow_type):
        array = pa.compute.strftime(array, TIMESTAMP_FORMAT)
    elif pa.types.is_nested(arrow_type):
        array = to_json_array(array)
    if not pa.types.is_string(array.type):
        return array.fill_null(pa.scalar(0).cast(arrow_type)).to_numpy(zero_copy_only=False)
    encoded = array.fill_null("").dictionary_encode()  # so that each distinct string is converted once
    strings = encoded.dictionary.to_pylist()
    dictionary = np.array(list(map(_encode_fits_text, strings)), "S") if is_fits else np.array(strings, "U")
    return dictionary[encoded.indices.to_numpy()]


def _encode_fits_text(text: str) -> bytes:
    """Escape `text` unless it is printable ASCII, which is all that FITS allows."""
    return text.encode() if text.isascii() and text.isprintable() else text.encode("unicode_escape")
