"""Storage of a run's results. Readers see all of them or none, and are never blocked.

One transaction attaches the run's empty partitions, and a second fills them and makes the run current. With
a single transaction, a reader could see the new run before its partitions.
"""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

import numpy as np
from psycopg import sql

from oddsky.schema.db.binary_copy import copy_rows
from oddsky.schema.db.connection import Connection, join_identifiers
from oddsky.schema.db.locks import Lock, acquire_transaction_lock
from oddsky.schema.db.vector_index import create_vector_index
from oddsky.schema.enums import Modality
from oddsky.schema.records import Doubles, Floats, Indices

PARTITIONED_TABLES = ("score", "latent", "measure")
MEASURE_FORMAT = ".6g"  # six significant figures


@dataclass(frozen=True)
class RunRecord:
    """The columns of `store.run` that are set before a run has results.

    Attributes:
        survey: The survey's name.
        modality: The detector's modality.
        detector: The detector's name.
        preset: The preset name, including any changed settings.
        settings: All of the detector's settings.
        seed: The random seed.
        code_version: The version of oddsky.
        input_digest: The digest of the scored sample.
        survey_revision: The survey's revision in the run's snapshot.
        started_at: The start time.
        training_digest: The digest of the training sample, or None if the run reuses an earlier model.
    """

    survey: str
    modality: Modality
    detector: str
    preset: str
    settings: dict[str, Any]
    seed: int
    code_version: str
    input_digest: bytes
    survey_revision: int
    started_at: datetime
    training_digest: bytes | None


def create_run(connection: Connection, record: RunRecord) -> int:
    """Commit `record` as an unfinished run with empty partitions, and return the run's id."""
    values = asdict(record) | {"settings": json.dumps(record.settings)}
    insert_run = sql.SQL("INSERT INTO store.run ({}) VALUES ({}) RETURNING id").format(
        join_identifiers(values), sql.SQL(", ").join(map(sql.Placeholder, values))
    )
    attach_partition = sql.SQL(
        """CREATE TABLE {partition} (LIKE {parent} INCLUDING CONSTRAINTS INCLUDING STORAGE);
           ALTER TABLE {parent} ATTACH PARTITION {partition} FOR VALUES IN ({run_id})"""
    )
    with connection.transaction():
        acquire_transaction_lock(connection, Lock.PARTITIONS)
        [(run_id,)] = connection.execute(insert_run, values)
        for table in PARTITIONED_TABLES:
            parent, partition = sql.Identifier("store", table), _get_partition(table, run_id)
            connection.execute(attach_partition.format(partition=partition, parent=parent, run_id=run_id))
    return int(run_id)


def write_embeddings(
    connection: Connection, run_id: int, source_ids: Indices, embeddings: Floats, map_positions: Floats
) -> None:
    """Append a batch of embeddings to a run.

    Args:
        connection: The writing connection.
        run_id: The run.
        source_ids: The id of each source.
        embeddings: `[source, dimension]` latent vectors.
        map_positions: `[source, 2]` coordinates on the t-SNE map.
    """
    rows = (
        (run_id, *row) for row in zip(source_ids.tolist(), embeddings, *map_positions.T.tolist(), strict=True)
    )
    columns = ("run_id", "source_id", "embedding", "map_x", "map_y")
    copy_rows(connection, _get_partition("latent", run_id), columns, rows)


def write_measures(
    connection: Connection, run_id: int, source_ids: Indices, measures: Mapping[str, Doubles]
) -> None:
    """Append a batch of measurements to a run, rounded to MEASURE_FORMAT. Non-finite values are omitted.

    Args:
        connection: The writing connection.
        run_id: The run.
        source_ids: The id of each source.
        measures: One value per source, by the measurement's name.
    """

    def generate_rows() -> Iterator[tuple[object, ...]]:
        value_rows = zip(*(column.tolist() for column in measures.values()), strict=True)
        for source_id, values in zip(source_ids.tolist(), value_rows, strict=True):
            finite_measures = {
                name: float(f"{value:{MEASURE_FORMAT}}")
                for name, value in zip(measures, values, strict=True)
                if math.isfinite(value)
            }
            if finite_measures:
                yield run_id, source_id, finite_measures

    columns = ("run_id", "source_id", "measures")
    copy_rows(connection, _get_partition("measure", run_id), columns, generate_rows())


def index_embeddings(connection: Connection, run_id: int, dimension_count: int) -> None:
    """Build the vector index of run `run_id`, whose embeddings have `dimension_count` dimensions."""
    partition = _get_partition("latent", run_id)
    create_vector_index(connection, partition, dimension_count, run_id)
    statements = "ANALYZE {} (run_id, source_id); UPDATE store.run SET dimensions = {} WHERE id = {}"
    connection.execute(sql.SQL(statements).format(partition, dimension_count, run_id))


def write_scores(
    connection: Connection, run_id: int, source_ids: Indices, scores: Doubles, reasons: Sequence[str]
) -> int:
    """Rank all sources of a run, and store their scores, ranks and percentiles.

    Args:
        connection: The writing connection.
        run_id: The run.
        source_ids: The id of each source. Their order, which is by name, breaks ties.
        scores: Each source's score; NaN if it is unranked.
        reasons: Each source's reason.

    Returns:
        The number of ranked sources.
    """
    order = np.argsort(-scores, kind="stable")  # NaN sorts last
    sorted_scores = scores[order]
    ranked_count = int(np.count_nonzero(~np.isnan(scores)))
    lower_score_counts = np.searchsorted(sorted_scores[:ranked_count][::-1], sorted_scores)
    percentiles = 100 * lower_score_counts / max(ranked_count - 1, 1)

    def generate_rows() -> Iterator[tuple[object, ...]]:
        entries = zip(
            order.tolist(),
            source_ids[order].tolist(),
            sorted_scores.tolist(),
            percentiles.tolist(),
            strict=True,
        )
        for rank, (index, source_id, score, percentile) in enumerate(entries, start=1):
            if rank <= ranked_count:
                yield run_id, source_id, reasons[index], score, rank, percentile
            else:
                yield run_id, source_id, reasons[index], None, None, None

    partition = _get_partition("score", run_id)
    columns = ("run_id", "source_id", "reason", "score", "rank", "percentile")
    copy_rows(connection, partition, columns, generate_rows())
    update_statistics = sql.SQL(
        """ANALYZE {scores} (run_id, source_id, rank), {measures} (run_id, source_id);
           UPDATE store.run SET two_sigma_score = (SELECT avg(score) + 2 * stddev_pop(score) FROM {scores})
           WHERE id = {run_id}"""
    )
    connection.execute(
        update_statistics.format(scores=partition, measures=_get_partition("measure", run_id), run_id=run_id)
    )
    return ranked_count


def write_importances(connection: Connection, run_id: int, importances: Iterable[tuple[str, float]]) -> None:
    """Store `importances`, which are pairs of a feature's name and importance, for run `run_id`."""
    rows = ((run_id, index, feature, importance) for index, (feature, importance) in enumerate(importances))
    columns = ("run_id", "position", "feature", "importance")
    copy_rows(connection, sql.Identifier("store", "importance"), columns, rows)


def update_planner_statistics(connection: Connection) -> None:
    """Record how the scores are distributed among runs, or the planner sorts them all to find the top rows.

    Autovacuum analyses neither partitioned tables nor tables of a few rows.
    """
    connection.execute("ANALYZE (SKIP_LOCKED) store.score (run_id), store.headline, store.run")


def _get_partition(table: str, run_id: int) -> sql.Identifier:
    return sql.Identifier("store", f"{table}_{run_id}")
