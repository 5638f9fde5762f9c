"""The tables that TAP offers: the published relations, and the virtual tables neighbours and TAP_SCHEMA."""

import json
from dataclasses import dataclass
from typing import NamedTuple, Self

import pyarrow as pa
from sqlglot import exp

from oddsky.api.web.context import get_schema_name
from oddsky.api.web.rows import Row
from oddsky.api.web.sandbox.allow_list import replace_table
from oddsky.api.web.sandbox.executor import ALL_SCHEMAS, list_queryable_relations
from oddsky.etl.writers.votable import describe_field, get_field_metadata
from oddsky.schema.db.arrow import Field, build_arrow_schema, fetch_fields
from oddsky.schema.db.connection import Connection
from oddsky.schema.releases.names import LIVE
from oddsky.schema.views import get_description


class ForeignKey(NamedTuple):
    """A reference between two of TAP_SCHEMA's tables."""

    from_table: str
    from_column: str
    target_table: str
    target_column: str


class TableDefinition(NamedTuple):
    """A table's description and columns."""

    description: str
    arrow_schema: pa.Schema


# ADQL has no table functions, so neighbours() is offered as a table.
NEIGHBOUR_COUNT = 50
NEIGHBOURS_QUERY = """
    SELECT latent.survey, latent.name, latent.space, nearest.rank::integer AS rank, nearest.name AS neighbour,
           nearest.separation, nearest.ra, nearest.dec, nearest.z
    FROM {schema}.latents AS latent JOIN {schema}.runs USING (run_id),
         {schema}.neighbours(latent.name, {neighbour_count}, latent.space, NULL, latent.survey)
         WITH ORDINALITY AS nearest (survey, name, separation, ra, dec, z, rank)
    WHERE is_beside_headline
"""
NEIGHBOURS_DESCRIPTION = (
    f"Each source's {NEIGHBOUR_COUNT} nearest neighbours in each latent space; rank 1 is the nearest. "
    "Filter by name, because rows are computed on demand."
)
NEIGHBOURS_FIELDS = (
    Field("survey", "text"),
    Field("name", "text"),
    Field("space", "text"),
    Field("rank", "integer"),
    Field("neighbour", "text"),
    Field("separation", "double precision"),
    Field("ra", "double precision"),
    Field("dec", "double precision"),
    Field("z", "double precision"),
)

TAP_SCHEMA_COLUMNS = {
    "schemas": ("schema_name", "utype", "description", "schema_index"),
    "tables": ("schema_name", "table_name", "table_type", "utype", "description", "table_index"),
    "columns": (
        "table_name", "column_name", "datatype", "arraysize", "xtype", "size", "description", "utype", "unit",
        "ucd", "indexed", "principal", "std", "column_index",
    ),
    "keys": ("key_id", "from_table", "target_table", "description", "utype"),
    "key_columns": ("key_id", "from_column", "target_column"),
}  # fmt: skip
TAP_SCHEMA_FOREIGN_KEYS = (
    ForeignKey("tables", "schema_name", "schemas", "schema_name"),
    ForeignKey("columns", "table_name", "tables", "table_name"),
    ForeignKey("keys", "from_table", "tables", "table_name"),
    ForeignKey("keys", "target_table", "tables", "table_name"),
    ForeignKey("key_columns", "key_id", "keys", "key_id"),
)
# TAP_SCHEMA's other columns are text.
INTEGER_COLUMNS = ("schema_index", "table_index", "column_index", "size", "indexed", "principal", "std")
# TAP_SCHEMA's text is declared as ASCII, whereas the catalogue's is Unicode.
ASCII_METADATA = {"datatype": "char"}
ADQL_RESERVED_NAMES = ("position", "value", "space", "size")
INDEXED_SOURCE_COLUMNS = ("name", "ra", "dec", "rank")
# The tables that only TAP has, by schema.
VIRTUAL_TABLES = {ALL_SCHEMAS: ["neighbours"], "tap_schema": list(TAP_SCHEMA_COLUMNS)}


@dataclass(frozen=True)
class TapSchema:
    """The content of TAP_SCHEMA, which describes every table that TAP offers.

    Attributes:
        rows: The rows of each of its tables, by table name.
    """

    rows: dict[str, list[Row]]

    @classmethod
    def from_database(cls, connection: Connection) -> Self:
        """Describe the live catalogue, every release and TAP_SCHEMA itself."""
        tap_schema = cls({table_name: [] for table_name in TAP_SCHEMA_COLUMNS})
        relations = list_queryable_relations(connection)
        releases = connection.execute(
            "SELECT release, title FROM public.releases ORDER BY release"
        ).fetchall()
        for release, title in [(LIVE, "The live catalogue"), *releases]:
            schema = get_schema_name(release)
            tables = {
                view: TableDefinition(
                    get_description(view), build_arrow_schema(fetch_fields(connection, schema, view))
                )
                for view in relations[schema]
            }
            tables["neighbours"] = TableDefinition(
                NEIGHBOURS_DESCRIPTION, build_arrow_schema(NEIGHBOURS_FIELDS)
            )
            tap_schema._add_schema(release, title, tables)
        metadata_tables = {name: _define_metadata_table(name) for name in TAP_SCHEMA_COLUMNS}
        tap_schema._add_schema("TAP_SCHEMA", "Metadata about this service's tables", metadata_tables)
        for foreign_key in TAP_SCHEMA_FOREIGN_KEYS:
            tap_schema._add_foreign_key(foreign_key)
        return tap_schema

    def _add_schema(self, schema_name: str, title: str, tables: dict[str, TableDefinition]) -> None:
        self.rows["schemas"].append(
            {"schema_name": schema_name, "description": title, "schema_index": len(self.rows["schemas"])}
        )
        for table_name, definition in tables.items():
            self._add_table(schema_name, table_name, definition)

    def _add_table(self, schema_name: str, table_name: str, definition: TableDefinition) -> None:
        qualified_name = f"{schema_name}.{table_name}"
        self.rows["tables"].append(
            {
                "schema_name": schema_name,
                "table_name": qualified_name,
                "table_type": "table",
                "description": definition.description,
                "table_index": len(self.rows["tables"]),
            }
        )
        for column_index, field in enumerate(definition.arrow_schema):
            column = {
                "table_name": qualified_name,
                "column_name": f'"{field.name}"' if field.name in ADQL_RESERVED_NAMES else field.name,
                "description": get_field_metadata(field).get("description"),
                "indexed": int(table_name == "sources" and field.name in INDEXED_SOURCE_COLUMNS),
                "principal": 1,
                "std": int(schema_name == "TAP_SCHEMA"),
                "column_index": column_index,
            }
            self.rows["columns"].append(describe_field(field) | column)

    def _add_foreign_key(self, foreign_key: ForeignKey) -> None:
        row = {
            "key_id": f"{foreign_key.from_table}.{foreign_key.from_column}",
            "from_table": f"TAP_SCHEMA.{foreign_key.from_table}",
            "from_column": foreign_key.from_column,
            "target_table": f"TAP_SCHEMA.{foreign_key.target_table}",
            "target_column": foreign_key.target_column,
        }
        # Each table reads only its columns from the row.
        self.rows["keys"].append(row)
        self.rows["key_columns"].append(row)


def expand_virtual_tables(query: exp.Expr, connection: Connection) -> exp.Expr:
    """Replace each of VIRTUAL_TABLES by a subquery, and return the modified query.

    Args:
        query: A query that has passed the allow-list.
        connection: A connection as the catalogue's owner, for reading the tables' metadata.
    """
    tap_schema = None
    for table in list(query.find_all(exp.Table)):
        if table.db == "tap_schema":
            tap_schema = tap_schema or TapSchema.from_database(connection)
            replace_table(table, _build_metadata_query(table.name, tap_schema.rows[table.name]))
        elif table.db and isinstance(table.this, exp.Identifier) and table.name == "neighbours":
            schema = table.args["db"].sql("postgres")
            replace_table(table, NEIGHBOURS_QUERY.format(schema=schema, neighbour_count=NEIGHBOUR_COUNT))
    return query


def has_tap_schema_table(query: exp.Expr) -> bool:
    """Return whether `query`, before its virtual tables are expanded, reads a table of TAP_SCHEMA."""
    return any(table.db == "tap_schema" for table in query.find_all(exp.Table))


def _build_metadata_query(table_name: str, rows: list[Row]) -> str:
    """Return a SELECT that gives `rows` as the table `table_name` of TAP_SCHEMA."""
    column_definitions = ", ".join(
        f'"{column}" {"integer" if column in INTEGER_COLUMNS else "text"}'
        for column in TAP_SCHEMA_COLUMNS[table_name]
    )
    json_literal = exp.Literal.string(json.dumps(rows)).sql("postgres")
    return f"SELECT * FROM json_to_recordset({json_literal}) AS metadata ({column_definitions})"


def _define_metadata_table(table_name: str) -> TableDefinition:
    arrow_schema = pa.schema(
        pa.field(column, pa.int32() if column in INTEGER_COLUMNS else pa.string(), metadata=ASCII_METADATA)
        for column in TAP_SCHEMA_COLUMNS[table_name]
    )
    return TableDefinition(f"TAP's list of {table_name}", arrow_schema)
