"""Creation of a release from the live catalogue."""

from collections.abc import Sequence
from dataclasses import asdict
from importlib.metadata import version

from psycopg import sql

from oddsky.schema.db.arrow import fetch_fields
from oddsky.schema.db.connection import fetch_dict_rows, set_search_path
from oddsky.schema.privacy import build_redacted_query
from oddsky.schema.releases.manifest import Credits, Manifest
from oddsky.schema.releases.release_schema import BLOB_RELATIONS, ProgressTracker, ReleaseSchema
from oddsky.schema.version import get_version
from oddsky.schema.views import LIVE_SCHEMA, VIEWS, read_definition

COPIED_RELATIONS = tuple(view for view in VIEWS if view != "releases")
# The columns that a release copies from a blob relation. The others stay in `store`.
BLOB_REFERENCE_COLUMNS = ("survey", "name", "checksum", "origin", "ingested_at")
RECORDED_LIBRARIES = ("numpy", "numba", "scipy", "scikit-learn", "keras", "astropy")

SURVEY_CONDITION = "survey = ANY ({surveys})"
FROM_CURRENT_RUNS = f"FROM public.runs WHERE is_current AND {SURVEY_CONDITION}"
# The rows to copy from each view for which SURVEY_CONDITION alone is not the right filter.
ROW_CONDITIONS = {
    "runs": f"is_current AND {SURVEY_CONDITION}",
    "samples": f"sample IN (SELECT sample {FROM_CURRENT_RUNS})",
    "models": f"checksum IN (SELECT unnest(ARRAY[model_checksum, screen_checksum]) {FROM_CURRENT_RUNS})",
    "verdict_history": f"{{with_verdicts}} AND {SURVEY_CONDITION}",
}
# The live views that read a table in `store` directly, rather than only through other views.
BASE_VIEWS_QUERY = """
    SELECT DISTINCT view.relname
    FROM pg_class AS view
    JOIN pg_rewrite ON ev_class = view.oid
    JOIN pg_depend ON (classid, objid) = (pg_rewrite.tableoid, pg_rewrite.oid)
    JOIN pg_class AS input ON (refclassid, refobjid) = (input.tableoid, input.oid)
    WHERE view.relnamespace = %s::regnamespace AND input.relnamespace = 'store'::regnamespace
"""
# Manifest entries, and the queries on the new release that produce them.
SUMMARY_QUERIES = {
    "surveys": """SELECT survey, archive_version,
                         (SELECT count(*) FROM sources WHERE survey = surveys.survey) AS sources
                  FROM surveys ORDER BY survey""",
    "runs": """SELECT run_id, survey, detector, sample, predicate, preset, is_headline, ranked, seed,
                      settings, code_version, input_digest, model_checksum, finished_at
               FROM runs JOIN samples USING (sample) ORDER BY run_id""",
    "inputs": """SELECT survey, data, count(*) AS rows, count(DISTINCT origin) AS origins,
                        min(origin) AS first_origin, max(ingested_at) AS last_ingested_at
                 FROM (SELECT survey, 'spectra', origin, ingested_at FROM spectra
                       UNION ALL SELECT survey, 'photometry', origin, ingested_at FROM photometry
                       UNION ALL SELECT survey, 'cutouts', origin, ingested_at FROM cutouts
                 ) AS stored (survey, data, origin, ingested_at)
                 GROUP BY survey, data ORDER BY survey, data""",
    "requests": "SELECT * FROM requests ORDER BY survey, origin LIMIT 1000",
    "evaluations": "SELECT * FROM evaluations ORDER BY run_id, oddity, snr_from",
}


def copy_relations(
    release: ReleaseSchema, surveys: Sequence[str], *, with_verdicts: bool, track: ProgressTracker
) -> None:
    """Fill a new release with a table for each published view.

    A view that reads `store` is filtered and copied. A view that reads only other views is evaluated on the
    release's copies of them.

    Args:
        release: The release, inside `begin_creation`.
        surveys: The surveys to include.
        with_verdicts: Whether to include verdicts and notes.
        track: Reports progress.
    """
    connection = release.connection
    set_search_path(connection, release.name)
    base_views = {name for (name,) in connection.execute(BASE_VIEWS_QUERY, [LIVE_SCHEMA])}

    def copy_relation(relation: str) -> None:
        if relation in base_views:
            _copy_base_view(release, relation, surveys, with_verdicts=with_verdicts)
        else:
            _evaluate_derived_view(release, relation)

    release.install(COPIED_RELATIONS, copy_relation, track, "Freezing")


def build_manifest(
    release: ReleaseSchema, credits: Credits, *, with_verdicts: bool, track: ProgressTracker
) -> Manifest:
    """Return the manifest of a release that `copy_relations` has filled.

    Args:
        release: The release, inside `begin_creation`.
        credits: Its title, authors and licence.
        with_verdicts: Whether it includes verdicts and notes.
        track: Reports progress.
    """
    connection = release.connection
    connection.execute("SET LOCAL timezone = 'UTC'")
    [(created_at, postgres_version, pgvector_version)] = connection.execute(
        """SELECT to_json(date_trunc('second', now())), split_part(current_setting('server_version'), ' ', 1),
                  extversion FROM pg_extension WHERE extname = 'vector'"""
    )
    versions = {
        "oddsky": get_version(),
        **{library: version(library) for library in RECORDED_LIBRARIES},
        "postgresql": postgres_version,
        "pgvector": pgvector_version,
    }
    summaries = {key: fetch_dict_rows(connection, query) for key, query in SUMMARY_QUERIES.items()}
    digests = {
        relation: release.compute_digest(relation) for relation in track(COPIED_RELATIONS, "Checksumming")
    }
    return Manifest.from_entries(
        {
            "name": release.name,
            **asdict(credits),
            "created_at": created_at,
            "versions": versions,
            "with_verdicts": with_verdicts,
            **summaries,
            "relations": digests,
        }
    )


def _copy_base_view(
    release: ReleaseSchema, relation: str, surveys: Sequence[str], *, with_verdicts: bool
) -> None:
    fields = fetch_fields(release.connection, LIVE_SCHEMA, relation)
    if relation in BLOB_RELATIONS:
        fields = [field for field in fields if field.name in BLOB_REFERENCE_COLUMNS]
    release.create_table(relation, fields)
    column_names = [field.name for field in fields]
    query = build_redacted_query(LIVE_SCHEMA, relation, column_names, with_notes=with_verdicts)
    condition = sql.SQL(ROW_CONDITIONS.get(relation, SURVEY_CONDITION)).format(
        surveys=sql.SQL("{}::text[]").format(list(surveys)), with_verdicts=with_verdicts
    )
    release.connection.execute(
        sql.SQL("INSERT INTO {} {} AND {}").format(release.get_table(relation), sql.SQL(query), condition)
    )


def _evaluate_derived_view(release: ReleaseSchema, relation: str) -> None:
    """Create the view in the release's schema, where it reads the copies, and replace it with a table."""
    connection, table = release.connection, release.get_table(relation)
    connection.execute(read_definition(relation).encode())
    connection.execute(sql.SQL("ALTER VIEW {} RENAME TO derived_view").format(table))
    release.create_table(relation, fetch_fields(connection, LIVE_SCHEMA, relation))
    view = sql.Identifier(release.name, "derived_view")
    connection.execute(sql.SQL("INSERT INTO {0} TABLE {1}; DROP VIEW {1}").format(table, view))
