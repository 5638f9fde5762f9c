"""Binary COPY, with psycopg adapters that pack and unpack NumPy arrays without a Python loop."""

import struct
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import psycopg
from numpy.typing import NDArray
from pgvector.psycopg import register_vector
from psycopg import sql
from psycopg.abc import Buffer
from psycopg.adapt import Dumper, Loader
from psycopg.pq import Format
from psycopg.types.array import ArrayBinaryLoader

from oddsky.schema.db.connection import Connection, join_identifiers

REAL_TYPE = psycopg.postgres.types["float4"]
DOUBLE_TYPE = psycopg.postgres.types["float8"]

# In the wire format, an array is a header, its dimensions, and each element prefixed by its length in bytes.
ELEMENT_DTYPES = {
    REAL_TYPE.oid: np.dtype([("length", ">i4"), ("value", ">f4")]),
    DOUBLE_TYPE.oid: np.dtype([("length", ">i4"), ("value", ">f8")]),
}
ARRAY_HEADER = struct.Struct(">iiI")  # dimension count, has NULLs, element type
ARRAY_DIMENSION = struct.Struct(">ii")  # length, lower bound


class _RealArrayDumper(Dumper):
    format = Format.BINARY
    oid, element_oid = REAL_TYPE.array_oid, REAL_TYPE.oid

    def dump(self, obj: NDArray[Any]) -> bytes:
        elements = np.empty(obj.shape, ELEMENT_DTYPES[self.element_oid])
        elements["length"] = elements.dtype["value"].itemsize
        elements["value"] = obj
        dimensions = [ARRAY_DIMENSION.pack(length, 1) for length in obj.shape]
        return b"".join([ARRAY_HEADER.pack(obj.ndim, 0, self.element_oid), *dimensions, elements.data])


class _DoubleArrayDumper(_RealArrayDumper):
    oid, element_oid = DOUBLE_TYPE.array_oid, DOUBLE_TYPE.oid


class _FloatArrayLoader(Loader):
    format = Format.BINARY

    def load(self, data: Buffer) -> NDArray[Any]:
        dimension_count, has_nulls, element_oid = ARRAY_HEADER.unpack_from(data)
        element_dtype = ELEMENT_DTYPES[element_oid]
        native_dtype = element_dtype["value"].newbyteorder("=")
        if has_nulls or not dimension_count:
            return np.array(ArrayBinaryLoader(self.oid, self.connection).load(data), native_dtype)
        elements_offset = ARRAY_HEADER.size + dimension_count * ARRAY_DIMENSION.size
        shape = [
            length for length, _ in ARRAY_DIMENSION.iter_unpack(data[ARRAY_HEADER.size : elements_offset])
        ]
        elements = np.ndarray(shape, element_dtype, data, elements_offset)
        return elements["value"].astype(native_dtype)


def register_numpy_adapters(connection: Connection) -> None:
    """Make `connection` exchange float arrays and vectors as NumPy arrays in binary COPY and queries."""
    if connection.adapters.types.get("vector"):
        return
    register_vector(connection)
    for dumper in (_RealArrayDumper, _DoubleArrayDumper):
        connection.adapters.register_dumper(None, dumper)
        connection.adapters.register_loader(dumper.oid, _FloatArrayLoader)


def copy_rows(
    connection: Connection, table: sql.Identifier, columns: Sequence[str], rows: Iterable[Sequence[object]]
) -> None:
    """Append rows to a table by binary COPY.

    Args:
        connection: A connection, with `register_numpy_adapters` applied if the rows contain arrays.
        table: The table to append to.
        columns: The names of the columns to fill.
        rows: The rows, each with one value for each of `columns`.
    """
    names = join_identifiers(columns)
    with connection.cursor() as cursor:
        cursor.execute(sql.SQL("SELECT {} FROM {} LIMIT 0").format(names, table))
        type_oids = [column.type_code for column in cursor.description or ()]
        statement = sql.SQL("COPY {} ({}) FROM STDIN (FORMAT binary)").format(table, names)
        with cursor.copy(statement) as copy:
            copy.set_types(type_oids)
            for row in rows:
                copy.write_row(row)
