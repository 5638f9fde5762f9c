"""Batched table transfer between PostgreSQL and Arrow. It uses CSV, which both sides parse in C."""

import io
import itertools
import json
from collections.abc import Generator, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from psycopg import sql

from oddsky.schema.column_metadata import COLUMNS
from oddsky.schema.db.connection import Connection

ROWS_PER_BATCH = 50_000
CSV_BLOCK_BYTES = 16 << 20
ARROW_TYPES = {
    "boolean": pa.bool_(),
    "integer": pa.int32(),
    "bigint": pa.int64(),
    "real": pa.float32(),
    "double precision": pa.float64(),
    "timestamp with time zone": pa.timestamp("us", "UTC"),
    "text": pa.string(),
    "jsonb": pa.string(),
    "text[]": pa.list_(pa.string()),
    "integer[]": pa.list_(pa.int32()),
    "real[]": pa.list_(pa.float32()),
    "double precision[]": pa.list_(pa.float64()),
    "vector": pa.list_(pa.float32()),
}
LOSSLESS_TEXT_SETTINGS = (
    "SET LOCAL extra_float_digits = 3; SET LOCAL timezone = 'UTC'; SET LOCAL datestyle = 'ISO'"
)


class Field(NamedTuple):
    """A column of a relation.

    Attributes:
        name: The column's name.
        type: Its PostgreSQL type. Only the keys of ARROW_TYPES can be transferred.
    """

    name: str
    type: str


def fetch_fields(connection: Connection, schema_name: str, relation: str) -> list[Field]:
    """Return the columns of `relation` in `schema_name`, or an empty list if it does not exist."""
    query = r"""SELECT attname, regexp_replace(format_type(atttypid, NULL), '.*\.', '') FROM pg_attribute
                WHERE attrelid = to_regclass(format('%%I.%%I', %s::text, %s::text))
                  AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""
    return [Field(*row) for row in connection.execute(query, [schema_name, relation])]


def build_arrow_schema(fields: Sequence[Field], origins: Sequence[str | None] | None = None) -> pa.Schema:
    """Return a schema with each column's unit, UCD and description.

    Args:
        fields: The columns.
        origins: The published column that each was selected from, or None. By default, that of its name.
    """
    if origins is None:
        origins = [field.name for field in fields]
    arrow_fields = []
    for field, origin in zip(fields, origins, strict=True):
        metadata = COLUMNS[origin].to_dict() if origin and origin in COLUMNS else None
        arrow_fields.append(pa.field(field.name, ARROW_TYPES[field.type], metadata=metadata))
    return pa.schema(arrow_fields)


def read_batches(
    connection: Connection, table: sql.Identifier, fields: Sequence[Field]
) -> Generator[pa.Table, None, None]:
    """Yield a table's rows in batches, in an order that depends only on their values.

    Args:
        connection: A connection inside a transaction.
        table: The table to read.
        fields: The columns to read, which are also the sort key.
    """
    schema = build_arrow_schema(fields)
    connection.execute(LOSSLESS_TEXT_SETTINGS)
    with connection.cursor() as cursor, cursor.copy(_build_copy_statement(table, fields)) as copy:
        rows = iter(copy)
        while csv_bytes := b"".join(itertools.islice(rows, ROWS_PER_BATCH)):
            yield _parse_csv(csv_bytes, schema)


def write_batch(
    connection: Connection, table: sql.Identifier, fields: Sequence[Field], batch: pa.Table
) -> None:
    """Append rows to a table.

    Args:
        connection: A connection to the database.
        table: The table to append to.
        fields: All of the table's columns, in order.
        batch: The rows.
    """
    columns = [_format_column(batch[field.name].combine_chunks(), field.type) for field in fields]
    csv_buffer = io.BytesIO()
    pyarrow.csv.write_csv(
        pa.table(columns, batch.column_names), csv_buffer, pyarrow.csv.WriteOptions(include_header=False)
    )
    statement = sql.SQL("COPY {} FROM STDIN (FORMAT csv)").format(table)
    with connection.cursor() as cursor, cursor.copy(statement) as copy:
        copy.write(csv_buffer.getbuffer())


def _build_copy_statement(table: sql.Identifier, fields: Sequence[Field]) -> sql.Composed:
    expressions, sort_keys = [], []
    for field in fields:
        expression = "to_json({})" if field.type == "text[]" else "{}"
        expressions.append(sql.SQL(expression).format(sql.Identifier(field.name)))
        sort_key = '{} COLLATE "C"' if field.type.startswith("text") else "{}"
        sort_keys.append(sql.SQL(sort_key).format(sql.Identifier("input_table", field.name)))
    return sql.SQL("COPY (SELECT {} FROM {} AS input_table ORDER BY {}) TO STDOUT (FORMAT csv)").format(
        sql.SQL(", ").join(expressions), table, sql.SQL(", ").join(sort_keys)
    )


def _parse_csv(csv_bytes: bytes, schema: pa.Schema) -> pa.Table:
    # Arrow's CSV reader has no list type, so lists are read as text and parsed afterwards.
    csv_types = {field.name: pa.string() if pa.types.is_list(field.type) else field.type for field in schema}
    batch = pyarrow.csv.read_csv(
        io.BytesIO(csv_bytes),
        read_options=pyarrow.csv.ReadOptions(column_names=schema.names, block_size=CSV_BLOCK_BYTES),
        parse_options=pyarrow.csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
        convert_options=pyarrow.csv.ConvertOptions(
            column_types=csv_types,
            null_values=[""],
            true_values=["t"],
            false_values=["f"],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    ).combine_chunks()
    columns = [
        _parse_column(column.chunk(0), field.type) for column, field in zip(batch, schema, strict=True)
    ]
    return pa.table(columns, schema)


def _parse_column(column: pa.Array, arrow_type: pa.DataType) -> pa.Array:
    """Convert a column of array literals to lists. Any other column is returned unchanged."""
    if not pa.types.is_list(arrow_type):
        return column
    if arrow_type.value_type == pa.string():
        return pa.array([text and json.loads(text) for text in column.to_pylist()], arrow_type)
    elements = pc.utf8_trim(column, "{}[]")
    empty_list = pa.scalar([], pa.list_(pa.string()))
    return pc.if_else(pc.equal(elements, ""), empty_list, pc.split_pattern(elements, ",")).cast(arrow_type)


def _format_column(column: pa.Array, postgres_type: str) -> pa.Array:
    """Convert a column of lists to array or vector literals. Any other column is returned unchanged."""
    if not pa.types.is_list(column.type):
        return column
    if postgres_type == "text[]":
        escaped = pc.replace_substring_regex(column.values, r'["\\]', r"\\\0")
        quoted = pc.binary_join_element_wise('"', escaped, '"', "").fill_null("NULL")
        column = pc.if_else(column.is_valid(), pa.ListArray.from_arrays(column.offsets, quoted), None)
    prefix, suffix = ("[", "]") if postgres_type == "vector" else ("{", "}")
    elements = pc.binary_join(column.cast(pa.list_(pa.string())), ",")
    return pc.binary_join_element_wise(prefix, elements, suffix, "")
