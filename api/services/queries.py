"""Read-only queries on the published views, and checks of their arguments."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import psycopg
from psycopg import sql

from oddsky.schema.db.connection import Connection
from oddsky.schema.db.error_translation import translate_database_errors
from oddsky.schema.enums import MODALITIES, Modality
from oddsky.schema.exceptions import NotFoundError, require_known

Parameters = Sequence[Any] | Mapping[str, Any] | None

# The column of `sources` that says whether a source has data of each modality.
HAS_DATA_COLUMNS: dict[Modality, str] = {
    "spectrum": "has_spectrum",
    "photometry": "has_photometry",
    "image": "has_cutout",
}
# The newline ends any `--` comment in the user's condition.
TOP_QUERY = """
    SELECT top.*
    FROM runs, LATERAL (
        SELECT survey, modality, rank, name, score, ra, dec, z, reason
        FROM outliers
        WHERE run_id = runs.run_id
          AND (survey, name) IN (SELECT survey, name FROM sources WHERE ({where}\n))
        ORDER BY rank LIMIT {count}
    ) AS top
    WHERE is_headline AND runs.survey = coalesce({survey}, runs.survey)
      AND runs.modality = coalesce({modality}, runs.modality)
    ORDER BY top.survey, top.modality, rank
"""
# A source in `excluded` is not yet scored unless the headline run rejected it or a user excluded it.
STATUS_QUERY = """
    WITH totals (survey, modality, sources) AS (
        SELECT survey, unnest(ARRAY[{modalities}]), unnest(ARRAY[{source_counts}])
        FROM sources GROUP BY survey
    ), headline AS MATERIALIZED (
        SELECT run_id, survey, modality, detector, sample, preset FROM runs WHERE is_headline
    ), not_ranked AS (
        SELECT survey, modality, count(*) AS not_ranked_count,
               count(*) FILTER (WHERE rejected.name IS NULL AND overridden.name IS NULL) AS unscored_count
        FROM excluded
        LEFT JOIN (SELECT survey, modality, name FROM unranked JOIN headline USING (run_id, survey))
            AS rejected USING (survey, modality, name)
        LEFT JOIN (SELECT DISTINCT survey, name FROM overrides WHERE is_raised)
            AS overridden USING (survey, name)
        GROUP BY survey, modality
    )
    SELECT survey, modality, sources, sources - coalesce(not_ranked_count, 0) AS ranked,
           coalesce(not_ranked_count - unscored_count, 0) AS excluded,
           coalesce(unscored_count, 0) AS not_yet_scored,
           detector, sample, preset,
           (SELECT count(*) FROM runs AS run
            WHERE (run.survey, run.modality) = (totals.survey, totals.modality)
              AND run.is_current AND run.is_stale) AS stale_runs
    FROM totals
    LEFT JOIN not_ranked USING (survey, modality)
    LEFT JOIN headline USING (survey, modality)
    WHERE sources > 0 ORDER BY survey, modality
"""
STALE_RUNS_QUERY = """
    SELECT survey, string_agg(DISTINCT detector, ', ') FROM runs
    WHERE is_current AND is_stale AND coalesce(survey = ANY (%s::text[]), true)
    GROUP BY survey ORDER BY survey
"""
SURVEY_CONTENTS_QUERY = b"""
    SELECT (SELECT count(*) FROM sources WHERE survey = %(survey)s),
           (SELECT count(*) FROM verdicts WHERE survey = %(survey)s),
           (SELECT count(*) FROM labels WHERE survey = %(survey)s),
           (SELECT count(*) FROM overrides WHERE survey = %(survey)s AND flag <> 'corrected_z'),
           (SELECT count(corrected_z) FROM store.source WHERE survey = %(survey)s)
           + (SELECT count(corrected_z) FROM replaced_sources WHERE survey = %(survey)s)
"""
RELEASES_QUERY = b"""
    SELECT release, title, created_at, surveys, doi, checksum FROM releases ORDER BY created_at, release
"""
RELEASE_DIFF_QUERY = b"SELECT * FROM release_diff(%s::text, %s::text, %s::integer)"
# `detail` has the first three source names or, for a change that concerns no source, the two values.
RELEASE_DIFF_SUMMARY_QUERY = b"""
    SELECT survey, change, subject, nullif(count(name), 0) AS sources,
           CASE WHEN count(name) = 0 THEN concat_ws(' to ', min(before), min(after))
                ELSE concat_ws(', ', array_to_string((array_agg(name))[:3], ', '),
                               CASE WHEN count(name) > 3 THEN '...' END)
           END AS detail
    FROM release_diff(%s::text, %s::text, %s::integer)
    GROUP BY survey, change, subject ORDER BY survey, change, subject
"""


@dataclass(frozen=True)
class Query:
    """An SQL statement with its parameters.

    Attributes:
        statement: The SQL.
        parameters: The values of its placeholders.
        survey: A survey that must exist for the query to run, or None.
        is_user_sql: Whether a user wrote the statement. If so, a result column may have a published
            column's name without its meaning, so units cannot be looked up by name.
    """

    statement: sql.Composed | bytes
    parameters: Parameters = None
    survey: str | None = None
    is_user_sql: bool = False

    def run(self, connection: Connection, *, binary: bool = False) -> psycopg.Cursor[Any]:
        """Execute the statement, and return its cursor.

        Args:
            connection: The connection to use.
            binary: Whether to request the result in PostgreSQL's binary format.

        Raises:
            NotFoundError: If `survey` does not exist.
            DatabaseError: If PostgreSQL rejects the statement.
        """
        with translate_database_errors():
            require_survey(connection, self.survey)
            return connection.execute(self.statement, self.parameters, binary=binary, prepare=False)


class SurveyContents(NamedTuple):
    """The numbers of rows that belong to a survey.

    Attributes:
        source_count: Sources.
        verdict_count: Current verdicts.
        label_count: Labels.
        override_count: Users' exclusions and overruled flags.
        corrected_redshift_count: Corrected redshifts, including those of replaced sources.
    """

    source_count: int
    verdict_count: int
    label_count: int
    override_count: int
    corrected_redshift_count: int


def require_survey(connection: Connection, survey: str | None) -> None:
    """Raise NotFoundError unless `survey` is None or exists, as an empty result would hide a misspelling."""
    if survey is None:
        return
    surveys = [name for (name,) in connection.execute("SELECT survey FROM surveys ORDER BY survey")]
    require_known("survey", survey, surveys, "Nothing has been ingested yet", error_type=NotFoundError)


def require_modality(modality: str | None) -> None:
    """Raise InvalidInputError unless `modality` is None or one of MODALITIES."""
    if modality is not None:
        require_known("modality", modality, MODALITIES)


def resolve_survey(connection: Connection, name: str, survey: str | None) -> str:
    """Return the survey that has a source called `name`.

    Args:
        connection: The connection to use.
        name: The source's name.
        survey: The survey to search, or None for all.

    Raises:
        NotFoundError: If there is no such survey or source.
        DatabaseError: If several surveys have the name.
    """
    query = Query(b"SELECT survey_of(%s::text, %s::text)", [name, survey], survey)
    [(source_survey,)] = query.run(connection)
    return str(source_survey)


def build_top_query(count: int, survey: str | None, modality: str | None, where: str | None) -> Query:
    """Build the query for the most anomalous sources of each headline ranking.

    Args:
        count: The number of sources from each ranking.
        survey: The survey to select, or None for all.
        modality: The modality to select, or None for all.
        where: An SQL condition on the view `sources`, or None.
    """
    require_modality(modality)
    statement = sql.SQL(TOP_QUERY).format(
        where=sql.SQL(where or "true"), count=count, survey=survey, modality=modality
    )
    return Query(statement, survey=survey)


def build_neighbours_query(
    name: str, count: int, space: str | None, where: str | None, survey: str | None
) -> Query:
    """Build the query for a source's nearest neighbours.

    Args:
        name: The source's name.
        count: The number of neighbours.
        space: The detector whose vectors are compared, or None for the default.
        where: An SQL condition on the view `sources`, or None.
        survey: The source's survey, or None if its name is unique.
    """
    statement = b"SELECT * FROM neighbours(%s::text, %s::integer, %s::text, %s::text, %s::text)"
    return Query(statement, [name, count, space, where, survey], survey)


def build_cone_query(ra_deg: float, dec_deg: float, radius_arcsec: float) -> Query:
    """Build the query for the sources within `radius_arcsec` of the ICRS position `ra_deg`, `dec_deg`."""
    return Query(b"SELECT * FROM cone(%s, %s, %s)", [float(ra_deg), float(dec_deg), float(radius_arcsec)])


def build_status_query() -> Query:
    """Build the query that counts the ranked, excluded and unscored sources of each survey and modality."""
    source_counts = [
        sql.SQL("sum({}::int)").format(sql.Identifier(HAS_DATA_COLUMNS[modality])) for modality in MODALITIES
    ]
    statement = sql.SQL(STATUS_QUERY).format(
        modalities=sql.SQL(", ").join(map(sql.Literal, MODALITIES)),
        source_counts=sql.SQL(", ").join(source_counts),
    )
    return Query(statement)


def build_runs_query(run_ids: list[int]) -> Query:
    """Build the query for the rows of the view `runs` with the ids `run_ids`."""
    return Query(b"SELECT * FROM runs WHERE run_id = ANY (%s) ORDER BY run_id", [run_ids])


def build_releases_query() -> Query:
    """Build the query that lists the releases, oldest first."""
    return Query(RELEASES_QUERY)


def build_release_diff_query(old: str, new: str, top_count: int, *, summary: bool) -> Query:
    """Build the query for the changes between two releases.

    Args:
        old: The earlier release, or "live".
        new: The later release, or "live".
        top_count: The number of leading ranks in which entries and exits are reported.
        summary: Whether to give one row for each type of change, not for each change.
    """
    return Query(RELEASE_DIFF_SUMMARY_QUERY if summary else RELEASE_DIFF_QUERY, [old, new, top_count])


def describe_stale_runs(connection: Connection, surveys: Sequence[str] | None = None) -> list[str]:
    """Return a message for each survey with stale runs, naming the detectors and the remedy.

    Args:
        connection: The connection to use.
        surveys: The surveys to check, or None for all.
    """
    rows = connection.execute(STALE_RUNS_QUERY, [None if surveys is None else list(surveys)])
    return [
        f"{survey} has changed since these ran, so they are stale: {detectors}. Run `oddsky detect` to "
        f"retrain, or `oddsky score --against {shlex.quote(survey)}` to rescore with the stored models."
        for survey, detectors in rows
    ]


def count_survey_contents(connection: Connection, survey: str) -> SurveyContents:
    """Count the sources and annotations of `survey`. Raise NotFoundError if it does not exist."""
    [counts] = Query(SURVEY_CONTENTS_QUERY, {"survey": survey}, survey).run(connection)
    return SurveyContents(*counts)
