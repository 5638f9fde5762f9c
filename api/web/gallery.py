"""The gallery's data: one page of a headline ranking, filtered and ordered as requested."""

from typing import Literal

from pydantic import BaseModel, Field

from oddsky.api.services.verdicts import propose_ranks
from oddsky.api.web.rankings import OptionalNumber, OptionalText, Ranking, select_ranking
from oddsky.api.web.rows import Row
from oddsky.schema.db.connection import Connection, fetch_dict_rows

DEFAULT_PAGE_SIZE = 48
MAX_PAGE_SIZE = 1_000
MAX_OFFSET = 10**9
MIN_PROPOSAL_COUNT = 1_000  # the filters apply after the proposals are chosen

# The SQL condition for each filter, by the name of its parameter.
FILTER_CONDITIONS = {
    "group": """EXISTS (SELECT FROM groups
                WHERE (survey, name, group_name) = (candidate.survey, candidate.name, %(group)s))""",
    "verdict": """EXISTS (SELECT FROM verdicts
                  WHERE (survey, name, verdict) = (candidate.survey, candidate.name, %(verdict)s))""",
    "z_min": "z >= %(z_min)s",
    "snr_min": "snr >= %(snr_min)s",
    "z_max": "z <= %(z_max)s",
    "snr_max": "snr <= %(snr_max)s",
}
RANKED_SOURCES_QUERY = """
    SELECT survey, name, modality, rank, percentile, reason, z, snr FROM outliers WHERE run_id = %(run_id)s"""
# Most flags exclude a source from the ranking, so filtering by flag also lists excluded sources.
FLAGGED_SOURCES_QUERY = """
    SELECT survey, name, outcome.*, z, snr
    FROM (SELECT DISTINCT survey, name FROM flags WHERE (survey, flag) = (%(survey)s, %(flag)s)) AS flagged
    JOIN sources USING (survey, name), LATERAL (
        SELECT modality, rank, percentile, reason FROM outliers
        WHERE (run_id, survey, name) = (%(run_id)s, flagged.survey, flagged.name)
        UNION ALL
        SELECT modality, NULL, NULL, reason FROM excluded
        WHERE (survey, name, modality) = (flagged.survey, flagged.name, %(modality)s)
        LIMIT 1
    ) AS outcome
"""
PAGE_QUERY = """
    SELECT *, (SELECT verdict FROM verdicts WHERE (survey, name) = (page.survey, page.name)
               ORDER BY verdict_id DESC LIMIT 1)
    FROM (SELECT * FROM ({candidates}) AS candidate WHERE {condition}
          ORDER BY {order} LIMIT %(limit)s OFFSET %(offset)s) AS page
    ORDER BY {order}
"""


class GalleryParameters(BaseModel):
    """The query parameters that select a ranking, filter its sources and select a page."""

    survey: OptionalText = None
    modality: OptionalText = None
    group: OptionalText = None
    flag: OptionalText = None
    verdict: OptionalText = None
    z_min: OptionalNumber = None
    z_max: OptionalNumber = None
    snr_min: OptionalNumber = None
    snr_max: OptionalNumber = None
    order: Literal["rank", "proposed"] = Field(
        "rank", description="proposed: sources without a verdict, by relevance predicted from the verdicts"
    )
    offset: int = Field(0, ge=0, le=MAX_OFFSET)
    limit: int = Field(DEFAULT_PAGE_SIZE, ge=1, le=MAX_PAGE_SIZE)


def filter_headline_rankings(rankings: list[Ranking]) -> list[Ranking]:
    """Return those of `rankings` that the gallery can display."""
    return [ranking for ranking in rankings if ranking.is_headline]


def select_gallery_ranking(rankings: list[Ranking], parameters: GalleryParameters) -> Ranking:
    """Return the first headline among `rankings` with the survey and modality in `parameters`.

    Raises:
        CatalogueStateError: If there is none.
    """
    return select_ranking(
        filter_headline_rankings(rankings), survey=parameters.survey, modality=parameters.modality
    )


def fetch_gallery_page(connection: Connection, ranking: Ranking, parameters: GalleryParameters) -> list[Row]:
    """Return one page of sources, each with its rank, reason and latest verdict.

    Args:
        connection: A connection with the release on its search path.
        ranking: A headline ranking.
        parameters: The filters, order and page.
    """
    query_parameters = parameters.model_dump() | {
        "run_id": ranking.run_id,
        "survey": ranking.survey,
        "modality": ranking.modality,
    }
    if parameters.flag:
        candidates, order = FLAGGED_SOURCES_QUERY, "rank, name"
    else:
        candidates, order = RANKED_SOURCES_QUERY, "rank"
    if parameters.order == "proposed":
        proposal_count = max(parameters.offset + parameters.limit, MIN_PROPOSAL_COUNT)
        query_parameters["ranks"] = propose_ranks(
            connection, ranking.run_id, ranking.survey, proposal_count, None, None
        )
        candidates = f"SELECT * FROM ({candidates}) AS unfiltered WHERE rank = ANY (%(ranks)s::int[])"
        order = "array_position(%(ranks)s::int[], rank)"
    conditions = [
        condition for name, condition in FILTER_CONDITIONS.items() if query_parameters[name] is not None
    ]
    query = PAGE_QUERY.format(
        candidates=candidates, condition=" AND ".join(conditions) or "true", order=order
    )
    return fetch_dict_rows(connection, query, query_parameters)
