"""Tables of screening results, users' flag overrides, and evaluations on injected anomalies.

`flag` and `line` have no foreign keys to sources, which would make screening and ingest block each other.
"""

from sqlalchemy import (
    ARRAY,
    REAL,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Integer,
    LargeBinary,
    Table,
    Text,
)

from oddsky.schema.spectral_lines import LINE_COLUMNS
from oddsky.schema.tables.base import build_check, build_survey_column, build_timestamp_column, metadata

screening = Table(
    "screening",
    metadata,
    build_survey_column(primary_key=True),
    Column("modality", Text, primary_key=True),
    Column("input_digest", LargeBinary, nullable=False),
    Column("code_version", Text, nullable=False),  # a digest of the detectors' source code
    Column("model_checksum", LargeBinary, ForeignKey("model.checksum"), nullable=False),
    # Equal to input_digest if the screen was trained on that data; NULL if a stored screen was reused.
    Column("training_digest", LargeBinary),
)

flag = Table(
    "flag",
    metadata,
    Column("source_id", BigInteger, primary_key=True),
    Column("modality", Text, primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("flag", Text, nullable=False),
    Column("value", Double, nullable=False),
    Column("reason", Text, nullable=False),
    Column("excludes", Boolean, nullable=False),
    Column("masked", ARRAY(Integer), nullable=False),
    build_check("masks_ranges", "mod(cardinality(masked), 2) = 0"),
)

line = Table(
    "line",
    metadata,
    Column("source_id", BigInteger, primary_key=True, autoincrement=False),
    *(Column(name, REAL) for name in LINE_COLUMNS),
)

# Keyed by name, so that a list applies to sources that are ingested later. "all" overrules every flag.
override = Table(
    "override",
    metadata,
    build_survey_column(primary_key=True),
    Column("name", Text(collation="C"), primary_key=True),
    Column("flag", Text, primary_key=True),
    Column("is_raised", Boolean, nullable=False),
    Column("note", Text),
    build_timestamp_column("noted_at"),
    build_check("flag_is_short", "length(flag) BETWEEN 1 AND 200"),
)

evaluation = Table(
    "evaluation",
    metadata,
    Column("run_id", Integer, ForeignKey("run.id"), primary_key=True),
    Column("top_percent", Double, nullable=False),
    Column("seed_spearman", Double),
    Column("seed_overlap", Double, nullable=False),
)

recovery = Table(
    "recovery",
    metadata,
    Column("run_id", Integer, ForeignKey("evaluation.run_id"), primary_key=True),
    Column("oddity", Text, primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("snr_from", Double),
    Column("snr_to", Double),
    Column("planted", Integer, nullable=False),
    Column("recovered", Integer, nullable=False),
    build_check("is_a_share", "recovered BETWEEN 0 AND planted"),
)
