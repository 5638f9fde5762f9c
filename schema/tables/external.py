"""Tables of data from archives, external catalogues and users, which identify sources by name."""

from typing import Any

from sqlalchemy import (
    REAL,
    BigInteger,
    Column,
    Double,
    Identity,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
    text,
)

from oddsky.schema.spectral_lines import SURVEY_LINE_COLUMNS
from oddsky.schema.tables.base import (
    ZONE_EXPRESSION,
    build_check,
    build_survey_column,
    build_timestamp_column,
    metadata,
)


def _build_name_keyed_table(table_name: str, *schema_items: Any) -> Table:
    name_column = Column("name", Text(collation="C"), primary_key=True)
    return Table(table_name, metadata, build_survey_column(primary_key=True), name_column, *schema_items)


# A request is recorded once its entire response is stored, so a repeated ingest skips it.
request = Table(
    "request",
    metadata,
    build_survey_column(primary_key=True),
    Column("origin", Text, primary_key=True),
    Column("request", Text, nullable=False),
    Column("row_count", Integer, nullable=False),
    Column("checksum", LargeBinary, nullable=False),
    build_timestamp_column("ingested_at"),
)

bystander = _build_name_keyed_table(
    "bystander",
    Column("ra", Double, nullable=False),
    Column("dec", Double, nullable=False),
    Column("origin", Text, nullable=False),
    Index("bystander_zone_ra", text(ZONE_EXPRESSION), "ra"),
)

label = _build_name_keyed_table(
    "label",
    Column("origin", Text, primary_key=True),
    Column("label", Text, primary_key=True),
    Column("separation_arcsec", Double),
    build_check("label_is_short", "length(label) BETWEEN 1 AND 200"),
)

survey_line = _build_name_keyed_table(
    "survey_line",
    *(Column(name, REAL) for name in SURVEY_LINE_COLUMNS),
    Column("origin", Text, nullable=False),
)

simbad = _build_name_keyed_table(
    "simbad",
    Column("simbad_id", Text),
    Column("simbad_type", Text),
    Column("papers", Integer),
    Column("separation_arcsec", Double),
    Column("radius_arcsec", Double, nullable=False),
    build_timestamp_column("looked_up_at"),
)

# An object whose name was reassigned. The other tables in this module hold its rows under `name`.
replaced_source = _build_name_keyed_table(
    "replaced_source",
    Column("original_name", Text(collation="C"), nullable=False),
    Column("ra", Double, nullable=False),
    Column("dec", Double, nullable=False),
    Column("corrected_z", Double),
    build_timestamp_column("replaced_at"),
)

# Append-only: an author's latest row for a source is the current verdict.
verdict = Table(
    "verdict",
    metadata,
    Column("id", BigInteger, Identity(), primary_key=True),
    build_survey_column(),
    Column("name", Text(collation="C"), nullable=False),
    Column("verdict", Text),
    Column("tag", Text),
    Column("note", Text),
    Column("author", Text, nullable=False),
    build_timestamp_column("noted_at"),
    build_check("is_known", "verdict IN ('interesting', 'ordinary', 'artefact')"),
    build_check(
        "is_short", "length(author) BETWEEN 1 AND 200 AND length(tag) <= 200 AND length(note) <= 10000"
    ),
    Index("verdict_source", "survey", "name"),
)
