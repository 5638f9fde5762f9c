"""The scores that an evaluation reads, and the metrics that it stores."""

from collections.abc import Iterable

from psycopg import sql

from oddsky.detectors.evaluation import Recovery, SeedStability
from oddsky.schema.db.binary_copy import copy_rows
from oddsky.schema.db.connection import Connection
from oddsky.schema.db.locks import Lock, acquire_transaction_lock


def fetch_ranked_scores(connection: Connection, run_id: int) -> dict[int, float]:
    """Return the score of each ranked source of run `run_id`, by source id."""
    query = "SELECT source_id, score FROM store.score WHERE run_id = %s AND rank IS NOT NULL"
    return dict(connection.execute(query, [run_id]).fetchall())


def replace_evaluation(
    connection: Connection,
    run_id: int,
    top_percent: float,
    stability: SeedStability,
    recoveries: Iterable[Recovery],
) -> None:
    """Replace a run's stored evaluation, in one transaction.

    Args:
        connection: A connection to the live catalogue.
        run_id: The evaluated run.
        top_percent: The percentage of the ranking that counted as its top.
        stability: The agreement with a model of another seed.
        recoveries: The result for each anomaly type and S/N bin.
    """
    with connection.transaction():
        acquire_transaction_lock(connection, Lock.FINISH_RUN)
        connection.execute("DELETE FROM store.recovery WHERE run_id = %s", [run_id])
        connection.execute("DELETE FROM store.evaluation WHERE run_id = %s", [run_id])
        connection.execute(
            "INSERT INTO store.evaluation VALUES (%s, %s, %s, %s)",
            [run_id, top_percent, stability.spearman, stability.top_overlap],
        )
        rows = ((run_id, *recovery) for recovery in recoveries)
        copy_rows(connection, sql.Identifier("store", "recovery"), ("run_id", *Recovery._fields), rows)
