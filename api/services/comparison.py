"""Comparison of a run's ranking with a published list or table of scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, NamedTuple

from oddsky.api.services.queries import Query, require_survey
from oddsky.api.services.results import Result
from oddsky.etl.loading.loader import wrap_file_errors
from oddsky.etl.readers.tables.lists import read_list
from oddsky.schema.db.connection import Connection
from oddsky.schema.exceptions import InvalidInputError, NotFoundError
from oddsky.schema.run_selection import RUN_CONDITION, RUN_PREFERENCE

# Each detector is represented by its preferred run. Between equally suitable detectors, the earliest wins.
RUN_QUERY = f"""
    SELECT run_id, survey, match_count = 0 AND min(survey) OVER () <> max(survey) OVER () AS is_ambiguous
    FROM (SELECT DISTINCT ON (survey, detector) run_id, survey, preset, is_headline, is_beside_headline
          FROM runs WHERE {RUN_CONDITION} ORDER BY survey, detector, {RUN_PREFERENCE}) AS candidate,
         LATERAL (SELECT count(*) AS match_count FROM sources
                  WHERE survey = candidate.survey AND name = ANY (%(names)s)) AS matches
    ORDER BY match_count DESC, preset <> %(preset)s, is_headline DESC, is_beside_headline DESC, run_id
    LIMIT 1
"""
# The targets are all of a list's sources or, if it has scores, its `top` highest.
LISTED_SOURCES_CTE = """
    WITH entries AS (
        SELECT *, CASE WHEN their_score IS NOT NULL
                       THEN row_number() OVER (ORDER BY their_score DESC NULLS LAST, name) END AS their_rank
        FROM unnest(%(names)s::text[], %(scores)s::float8[], %(types)s::text[])
             AS entries (name, their_score, type)
    ), listed AS (
        SELECT name, type, their_score, their_rank, score, rank, percentile,
               coalesce(their_rank <= %(top)s, NOT %(has_scores)s) AS is_target,
               rank <= %(top)s AS is_recovered, sources.name IS NOT NULL AS is_in_survey,
               unranked.reason AS unranked_reason
        FROM entries
        LEFT JOIN (SELECT name FROM sources WHERE survey = %(survey)s) AS sources USING (name)
        LEFT JOIN (SELECT * FROM scores WHERE run_id = %(run_id)s) AS scores USING (name)
        LEFT JOIN (SELECT * FROM unranked WHERE run_id = %(run_id)s) AS unranked USING (name)
    )
"""
SUMMARY_QUERY = f"""{LISTED_SOURCES_CTE}, ranked_by_both AS (
        SELECT row_number() OVER (ORDER BY rank) AS run_position,
               row_number() OVER (ORDER BY their_rank) AS list_position,
               -- Spearman's rho gives tied scores their mean rank.
               rank() OVER (ORDER BY score) + count(*) OVER (PARTITION BY score) / 2.0 AS run_midrank,
               rank() OVER (ORDER BY their_score) + count(*) OVER (PARTITION BY their_score) / 2.0
                   AS list_midrank
        FROM listed WHERE rank IS NOT NULL AND their_score IS NOT NULL
    )
    SELECT survey, detector, sample, preset, %(top)s::integer AS top, counts.*,
           rankable * least(%(top)s::float8 / ranked, 1) AS found_by_chance, correlation.*
    FROM runs, (
        SELECT count(*) AS listed, count(rank) AS ranked_here, count(*) FILTER (WHERE is_target) AS targets,
               count(rank) FILTER (WHERE is_target) AS rankable,
               count(*) FILTER (WHERE is_target AND is_recovered) AS found
        FROM listed
    ) AS counts, (
        SELECT corr(run_midrank, list_midrank) AS spearman,
               sum((greatest(run_position, list_position) <= %(top)s)::integer) AS top_overlap,
               least(%(top)s, count(*)) ^ 2 / nullif(count(*), 0) AS overlap_by_chance
        FROM ranked_by_both
    ) AS correlation
    WHERE run_id = %(run_id)s
"""
BY_TYPE_QUERY = f"""{LISTED_SOURCES_CTE}
    SELECT type, count(*) AS targets, count(rank) AS rankable, count(*) FILTER (WHERE is_recovered) AS found,
           percentile_cont(0.5) WITHIN GROUP (ORDER BY percentile) AS median_percentile
    FROM listed WHERE is_target GROUP BY type ORDER BY targets DESC, type
"""
TARGETS_QUERY = f"""{LISTED_SOURCES_CTE}
    SELECT name, type, their_rank, rank, percentile,
           CASE WHEN is_recovered THEN 'found'
                WHEN rank IS NOT NULL THEN 'ranked lower'
                WHEN NOT is_in_survey THEN 'not in the survey'
                ELSE 'not ranked: ' || coalesce(unranked_reason, 'not yet scored') END AS outcome
    FROM listed WHERE is_target
    ORDER BY rank, is_in_survey DESC, their_rank, name
"""


@dataclass(frozen=True)
class Comparison(Generic[Result]):
    """The result of `Catalogue.compare`.

    Attributes:
        summary: One row with the run, the numbers of targets and of those recovered (`found`), Spearman's
            rho, the overlap of the two tops, and the values expected by chance.
        by_type: For each type in the list, the numbers of targets that are listed, ranked and recovered.
        targets: Each target with its rank and `outcome`, in order of rank.
    """

    summary: Result
    by_type: Result
    targets: Result


class RunFilter(NamedTuple):
    """The values that a run must have. None matches any value."""

    survey: str | None
    detector: str | None
    sample: str | None
    preset: str | None


def build_comparison_queries(
    connection: Connection, path: Path, run_filter: RunFilter, top_count: int, columns: Mapping[str, str]
) -> Comparison[Query]:
    """Read a list, select a run, and build the queries that compare them.

    Args:
        connection: The connection to use.
        path: The list of names, optionally with scores or types.
        run_filter: The runs to consider. The survey with the most listed names is used, and then its
            headline run.
        top_count: The number of leading ranks that count as recovered.
        columns: The list's column name for each role.

    Raises:
        InvalidInputError: If `top_count` is below 1, or the names do not identify a survey.
        NotFoundError: If no run matches `run_filter`.
    """
    if top_count < 1:
        raise InvalidInputError(f"top must be at least 1, got {top_count}.")
    require_survey(connection, run_filter.survey)
    with wrap_file_errors(path):
        names, scores, types = map(list, zip(*read_list(path, columns), strict=True))
    run_id, survey = _select_run(connection, run_filter, names, path)
    parameters = {
        "names": names,
        "scores": scores,
        "types": types,
        "has_scores": any(score is not None for score in scores),
        "top": top_count,
        "run_id": run_id,
        "survey": survey,
    }
    return Comparison(
        summary=Query(SUMMARY_QUERY.encode(), parameters),
        by_type=Query(BY_TYPE_QUERY.encode(), parameters),
        targets=Query(TARGETS_QUERY.encode(), parameters),
    )


def _select_run(
    connection: Connection, run_filter: RunFilter, names: Sequence[str], path: Path
) -> tuple[int, str]:
    """Return the id and the survey of the run to compare with the `names` read from `path`."""
    criteria = run_filter._asdict()
    row = connection.execute(RUN_QUERY, criteria | {"names": names}).fetchone()
    if row is None:
        description = ", ".join(f"{key}={value!r}" for key, value in criteria.items() if value is not None)
        problem = f"No run matches {description}" if description else "The catalogue has no runs"
        raise NotFoundError(f"{problem}. `oddsky sql 'TABLE runs'` lists runs; `oddsky detect` creates them.")
    run_id, survey, is_ambiguous = row
    if is_ambiguous:
        raise InvalidInputError(
            f"{path}: no ranked survey has any of its {len(names):,} names, such as {names[0]!r}. "
            "Choose the column of names with --column name=NAME, or the survey with --survey."
        )
    return run_id, survey
