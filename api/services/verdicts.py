"""Users' verdicts on sources, and the proposals for inspection that follow from them."""

import getpass
import os

from oddsky.api.services.queries import Query, require_modality, require_survey, resolve_survey
from oddsky.schema.db.connection import Connection
from oddsky.schema.db.error_translation import translate_database_errors
from oddsky.schema.exceptions import InvalidInputError, require_known

VERDICTS = ("interesting", "ordinary", "artefact")
MAX_TEXT_LENGTHS = {"author": 200, "tag": 200, "note": 10_000}
MAX_TRAINING_VERDICTS = 1_000  # the most recent ones are used
MAX_REASON_RANK = 5_000  # beyond this rank, a reason mostly describes noise

INSERT_VERDICT = """
    INSERT INTO store.verdict (survey, name, verdict, author, tag, note)
    VALUES (%(survey)s, %(name)s, %(verdict)s, %(author)s, %(tag)s, %(note)s)
"""
HISTORY_QUERY = b"""
    SELECT name, verdict, tag, author, noted_at, note FROM verdict_history
    WHERE (survey, name) = (%s, %s) ORDER BY verdict_id DESC
"""
HEADLINE_RUNS_QUERY = """
    SELECT run_id, survey FROM runs
    WHERE is_headline AND survey = coalesce(%s, survey) AND modality = coalesce(%s, modality)
    ORDER BY survey, modality
"""
# Most recently judged first. The relevance is the fraction of authors who found the source interesting.
JUDGED_SOURCES_QUERY = """
    SELECT rank, min(reason),
           avg((verdict = 'interesting' AND coalesce(tag = %(tag)s, %(tag)s::text IS NULL))::int)::float8
    FROM verdicts JOIN outliers USING (survey, name)
    WHERE run_id = %(run_id)s AND author = coalesce(%(author)s, author)
    GROUP BY rank ORDER BY max(verdict_id) DESC
"""
REASONS_QUERY = "SELECT rank, reason FROM outliers WHERE run_id = %s AND rank <= %s"
# OFFSET 0 keeps the subquery from being flattened, so that each proposal is one index lookup.
PROPOSALS_QUERY = b"""
    SELECT survey, modality, turn, rank, name, score, ra, dec, z, reason
    FROM unnest(%s::int[], %s::int[], %s::int[]) AS proposed (run_id, rank, turn),
         LATERAL (SELECT survey, modality, name, score, ra, dec, z, reason FROM outliers
                  WHERE (run_id, rank) = (proposed.run_id, proposed.rank) OFFSET 0) AS outlier
    ORDER BY survey, modality, turn
"""


def get_default_author() -> str:
    """Return ODDSKY_AUTHOR or, if that is not set, the login name."""
    return os.environ.get("ODDSKY_AUTHOR") or getpass.getuser()


def record_verdict(
    connection: Connection,
    name: str,
    verdict: str | None,
    *,
    undo: bool,
    survey: str | None,
    tag: str | None,
    note: str | None,
    author: str | None,
) -> None:
    """Append a verdict or a withdrawal to a source's history. With neither, do nothing.

    Args:
        connection: A connection to the live catalogue.
        name: The source's name.
        verdict: One of VERDICTS, in any letter case, or None.
        undo: Whether to withdraw the author's current verdict.
        survey: The source's survey, or None if its name is unique.
        tag: A short classification, or None.
        note: Free text, or None.
        author: The author, or None for `get_default_author()`.

    Raises:
        InvalidInputError: If the arguments conflict, the verdict is unknown, or a text is too long.
        NotFoundError: If the source does not exist.
    """
    if verdict and undo:
        raise InvalidInputError(f"The verdict {verdict!r} cannot be combined with --undo. Omit one of them.")
    if not (verdict or undo):
        if tag or note:
            raise InvalidInputError(f"--tag and --note need a verdict. Choose from: {', '.join(VERDICTS)}.")
        return
    if verdict is not None:
        verdict = verdict.lower().replace("artifact", "artefact")
        require_known("verdict", verdict, VERDICTS)
    texts = {"author": author or get_default_author(), "tag": tag or None, "note": note or None}
    for parameter, text in texts.items():
        max_length = MAX_TEXT_LENGTHS[parameter]
        if text and len(text) > max_length:
            raise InvalidInputError(
                f"{parameter} must be at most {max_length:,} characters, got {len(text):,}."
            )
    survey = resolve_survey(connection, name, survey)
    with translate_database_errors():
        connection.execute(INSERT_VERDICT, {"survey": survey, "name": name, "verdict": verdict, **texts})


def build_history_query(connection: Connection, name: str, survey: str | None) -> Query:
    """Build the query for every verdict on the source `name` in `survey` (None for any), latest first."""
    return Query(HISTORY_QUERY, [resolve_survey(connection, name, survey), name])


def build_proposals_query(
    connection: Connection,
    count: int,
    survey: str | None,
    modality: str | None,
    tag: str | None,
    author: str | None,
) -> Query:
    """Select the sources to inspect next in each headline ranking, and build the query that lists them.

    Args:
        connection: The connection to use.
        count: The number of sources from each ranking.
        survey: The survey to select, or None for all.
        modality: The modality to select, or None for all.
        tag: If not None, only interesting verdicts with this tag count as relevant.
        author: If not None, only this author's verdicts are used.
    """
    require_survey(connection, survey)
    require_modality(modality)
    run_ids, ranks, turns = [], [], []
    for run_id, run_survey in connection.execute(HEADLINE_RUNS_QUERY, [survey, modality]).fetchall():
        proposed_ranks = propose_ranks(connection, run_id, run_survey, count, tag, author)
        for turn, rank in enumerate(proposed_ranks, start=1):
            run_ids.append(run_id)
            ranks.append(rank)
            turns.append(turn)
    return Query(PROPOSALS_QUERY, [run_ids, ranks, turns])


def propose_ranks(
    connection: Connection, run_id: int, survey: str, count: int, tag: str | None, author: str | None
) -> list[int]:
    """Return the ranks of a run's unjudged sources with the highest predicted relevance, best first.

    Args:
        connection: The connection to use.
        run_id: A headline run.
        survey: The run's survey.
        count: The maximum number of ranks.
        tag: If not None, only interesting verdicts with this tag count as relevant.
        author: If not None, only this author's verdicts are used.
    """
    import numpy as np

    from oddsky.detectors.repository.vectors import fetch_ranked_vectors
    from oddsky.detectors.reranking import predict_relevance

    ranks, vectors = fetch_ranked_vectors(connection, run_id, survey)
    parameters = {"run_id": run_id, "tag": tag, "author": author}
    judged_rows = connection.execute(JUDGED_SOURCES_QUERY, parameters).fetchall()
    reason_by_rank = {rank: reason for rank, reason, _ in judged_rows}
    reason_by_rank.update(connection.execute(REASONS_QUERY, [run_id, MAX_REASON_RANK]).fetchall())
    index_by_rank = dict(
        zip(reason_by_rank, np.searchsorted(ranks, list(reason_by_rank)).tolist(), strict=True)
    )
    reasons = {index_by_rank[rank]: reason for rank, reason in reason_by_rank.items()}
    relevances = {
        index_by_rank[rank]: relevance for rank, _, relevance in judged_rows[:MAX_TRAINING_VERDICTS]
    }
    order = np.argsort(-predict_relevance(vectors, ranks, reasons, relevances), kind="stable")
    is_judged = np.isin(order, [index_by_rank[rank] for rank, _, _ in judged_rows])
    return list(ranks[order[~is_judged][:count]].tolist())
