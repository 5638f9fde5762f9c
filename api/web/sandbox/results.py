"""Reads the result of a sandboxed query into an Arrow table of bounded size."""

import json
from collections.abc import Generator, Sequence
from contextlib import closing
from typing import Any, cast

import numpy as np
import psycopg
import pyarrow as pa

from oddsky.api.services.column_origins import find_column_origins
from oddsky.etl.writers.text import as_text, deduplicate_names
from oddsky.schema.db.arrow import ARROW_TYPES, Field, build_arrow_schema
from oddsky.schema.db.connection import Connection
from oddsky.schema.exceptions import InvalidInputError

MAX_RESULT_MIB = 100
BYTES_PER_MIB = 1 << 20
BYTES_PER_VALUE = 8  # the estimated size of a number, and the overhead of a string or a list
ROWS_PER_BATCH = 5_000
# Substitutes for PostgreSQL types that are not in ARROW_TYPES. Any other becomes text.
FALLBACK_TYPES = {"smallint": "integer", "numeric": "double precision"}


def fetch_table(connection: Connection, statement: str, row_limit: int) -> pa.Table:
    """Execute a SELECT and return its rows, with the units and descriptions of its columns.

    Args:
        connection: A sandboxed connection.
        statement: The validated SELECT.
        row_limit: The maximum number of rows to read.

    Raises:
        InvalidInputError: If the result exceeds MAX_RESULT_MIB.
    """
    subquery = f"SELECT * FROM ({statement}) AS sandboxed"
    arrow_schema = _infer_arrow_schema(connection, f"{subquery} LIMIT 0")
    batches, pending_rows, byte_count = [], [], 0
    stream = connection.cursor().stream(f"{subquery} LIMIT {row_limit}".encode())
    with closing(cast(Generator[tuple[Any, ...], None, None], stream)):
        for row in stream:
            byte_count += sum(map(_estimate_bytes, row))
            if byte_count > MAX_RESULT_MIB * BYTES_PER_MIB:
                raise InvalidInputError(
                    f"The result is over {MAX_RESULT_MIB} MiB. Select fewer rows or columns."
                )
            pending_rows.append(row)
            if len(pending_rows) == ROWS_PER_BATCH:
                batches.append(_build_table(arrow_schema, pending_rows))
                pending_rows = []
    return pa.concat_tables([*batches, _build_table(arrow_schema, pending_rows)])


def _infer_arrow_schema(connection: Connection, statement: str) -> pa.Schema:
    cursor = connection.execute(statement.encode())
    columns = cursor.description or ()
    column_names = deduplicate_names([column.name for column in columns])
    fields = [
        Field(name, _get_type_name(connection, column))
        for name, column in zip(column_names, columns, strict=True)
    ]
    return build_arrow_schema(fields, find_column_origins(cursor, statement))


def _get_type_name(connection: Connection, column: psycopg.Column) -> str:
    """Return the key of ARROW_TYPES that can hold `column`."""
    type_info = connection.adapters.types.get(column.type_code)
    if type_info is None:  # the only extension type that the allow-list admits
        return "vector"
    is_array = type_info.array_oid == column.type_code
    type_name = f"{type_info.regtype}[]" if is_array else type_info.regtype
    return type_name if type_name in ARROW_TYPES else FALLBACK_TYPES.get(type_name, "text")


def _estimate_bytes(value: Any) -> int:
    if isinstance(value, list) and value:
        return BYTES_PER_VALUE + len(value) * _estimate_bytes(value[0])
    if isinstance(value, str):
        return BYTES_PER_VALUE + len(value)
    return BYTES_PER_VALUE


def _build_table(arrow_schema: pa.Schema, rows: list[tuple[Any, ...]]) -> pa.Table:
    columns = zip(*rows, strict=True) if rows else [()] * len(arrow_schema)
    arrays = [_build_array(values, field.type) for values, field in zip(columns, arrow_schema, strict=True)]
    return pa.table(arrays, schema=arrow_schema)


def _build_array(values: Sequence[Any], data_type: pa.DataType) -> pa.Array:
    return pa.array(
        [None if value is None else _convert_value(value, data_type) for value in values], data_type
    )


def _convert_value(value: Any, data_type: pa.DataType) -> Any:
    """Convert a value from psycopg to one that Arrow accepts as `data_type`."""
    if data_type == pa.string():
        return as_text(value)
    if pa.types.is_list(data_type) and data_type.value_type != pa.string():
        # A vector arrives as text, and a stamp as a list of rows.
        return np.ravel(json.loads(value) if isinstance(value, str) else value).tolist()
    return float(value) if pa.types.is_floating(data_type) else value
