"""Tables of runs, their results, and releases.

`score`, `latent` and `measure` have a partition for each run, and no foreign keys: attaching a partition
with one would block ingests.
"""

from pgvector.sqlalchemy import VECTOR
from sqlalchemy import (
    REAL,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Double,
    ForeignKey,
    Identity,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
    false,
    text,
)
from sqlalchemy.dialects.postgresql import JSON, JSONB

from oddsky.schema.tables.base import build_check, build_survey_column, metadata

sample = Table(
    "sample",
    metadata,
    Column("name", Text, primary_key=True),
    Column("predicate", Text, nullable=False),
    build_check("name_is_short", "length(name) BETWEEN 1 AND 200"),
)

# The format is that of oddsky.detectors.serialization. Runs that use the same model reference one row.
model = Table(
    "model",
    metadata,
    Column("checksum", LargeBinary, primary_key=True),
    Column("content", LargeBinary, nullable=False),
    build_check("checksum_is_sha256", "length(checksum) = 32"),
)

run = Table(
    "run",
    metadata,
    Column("id", Integer, Identity(), primary_key=True),
    build_survey_column(),
    Column("modality", Text, nullable=False),
    Column("detector", Text, nullable=False),
    # Set when the run finishes, so that an interrupted run leaves no sample behind.
    Column("sample", Text, ForeignKey("sample.name")),
    Column("preset", Text, nullable=False),
    Column("settings", JSONB, nullable=False),
    Column("seed", BigInteger, nullable=False),
    Column("code_version", Text, nullable=False),
    Column("input_digest", LargeBinary, nullable=False),
    Column("survey_revision", BigInteger, nullable=False),
    Column("ranked", Integer),
    Column("dimensions", Integer),
    Column("two_sigma_score", Double),
    Column("model_checksum", LargeBinary, ForeignKey("model.checksum")),
    Column("started_at", DateTime(timezone=True), nullable=False),
    Column("finished_at", DateTime(timezone=True)),
    Column("is_current", Boolean, nullable=False, server_default=false()),
    # The input_digest of the data that the model was trained on; NULL if the run reused a stored model.
    Column("training_digest", LargeBinary),
    build_check("modality_is_known", "modality IN ('spectrum', 'photometry', 'image')"),
    build_check("preset_is_known", "split_part(preset, '+', 1) IN ('default', 'paper')"),
    build_check("finishes_whole", "num_nulls(sample, ranked, model_checksum, finished_at) IN (0, 4)"),
    build_check("current_is_finished", "finished_at IS NOT NULL OR NOT is_current"),
    Index(
        "run_one_current",
        "survey",
        "detector",
        "sample",
        "preset",
        unique=True,
        postgresql_where=text("is_current"),
    ),
)

headline = Table(
    "headline",
    metadata,
    build_survey_column(primary_key=True),
    Column("modality", Text, primary_key=True),
    Column("run_id", Integer, ForeignKey("run.id"), nullable=False, unique=True),
)

# A row without a score is a source that the run did not rank, and `reason` gives the cause.
score = Table(
    "score",
    metadata,
    Column("run_id", Integer, primary_key=True),
    Column("source_id", BigInteger, primary_key=True),
    Column("score", Double),
    Column("rank", Integer),
    Column("percentile", Double),
    Column("reason", Text, nullable=False),
    build_check("ranked_or_not", "num_nulls(score, rank, percentile) IN (0, 3)"),
    build_check("is_in_range", "abs(score) < 'Infinity' AND rank > 0 AND percentile BETWEEN 0 AND 100"),
    Index("score_rank", "rank"),
    postgresql_partition_by="LIST (run_id)",
)

latent = Table(
    "latent",
    metadata,
    Column("run_id", Integer, primary_key=True),
    Column("source_id", BigInteger, primary_key=True),
    Column("embedding", VECTOR(), nullable=False),
    Column("map_x", REAL, nullable=False),
    Column("map_y", REAL, nullable=False),
    postgresql_partition_by="LIST (run_id)",
)

# Named measurements that a detector outputs with its score, such as a galaxy's radius.
measure = Table(
    "measure",
    metadata,
    Column("run_id", Integer, primary_key=True),
    Column("source_id", BigInteger, primary_key=True),
    Column("measures", JSONB, nullable=False),
    build_check("are_named", "jsonb_typeof(measures) = 'object'"),
    postgresql_partition_by="LIST (run_id)",
)

importance = Table(
    "importance",
    metadata,
    Column("run_id", Integer, ForeignKey("run.id"), primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("feature", Text, nullable=False),
    Column("importance", Double, nullable=False),
    build_check("is_a_share", "importance BETWEEN 0 AND 1"),
)

# Each release is a schema of the same name. `definitions` has a digest of each object in that schema.
release = Table(
    "release",
    metadata,
    Column("name", Text, primary_key=True),
    Column("manifest", JSON, nullable=False),  # not JSONB, which would rewrite its numbers
    Column("server_version", Integer, nullable=False),
    Column("definitions", JSONB, nullable=False),
)
