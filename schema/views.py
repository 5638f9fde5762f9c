"""The registry of published views and functions, whose definitions are the files in sql/."""

import itertools
from collections.abc import Sequence
from importlib.resources import files

from oddsky.schema.db.connection import Connection

# In installation order: each may depend on the preceding ones.
PUBLISHED_NAMES = (
    "surveys", "photometry", "sources", "bystanders", "spectra", "cutouts", "samples", "runs", "scores",
    "unranked", "outliers", "excluded", "latents", "maps", "importances", "structures", "separation_arcsec",
    "cone_ranges", "cone", "catalogued_objects", "survey_of", "latent_run", "latent_of", "nearest",
    "neighbours", "counterparts", "agreement_above", "agreement", "thesis_selection", "two_sigma",
    "overrides", "flags", "lines", "bpt", "groups", "evaluations", "requests", "labels", "outliers_by_label",
    "survey_lines", "literature", "verdict_history", "verdicts", "replaced_sources", "models", "releases",
    "release_diff",
)  # fmt: skip
SQL_DIRECTORY = files("oddsky.sql")
VIEWS = tuple(name for name in PUBLISHED_NAMES if (SQL_DIRECTORY / "views" / f"{name}.sql").is_file())
FUNCTIONS = tuple(name for name in PUBLISHED_NAMES if name not in VIEWS)
LIVE_SCHEMA = "public"
# An SQL condition on pg_namespace and the `name` of an object in it: whether oddsky published that object.
IS_PUBLISHED = f"""(nspname = '{LIVE_SCHEMA}' AND {{name}} IN {PUBLISHED_NAMES!r}
                    OR nspname <> '{LIVE_SCHEMA}' AND nspname IN (SELECT release FROM public.releases))"""


def read_definition(name: str) -> str:
    """Return the SQL that creates the published view or function `name`."""
    directory_name = "views" if name in VIEWS else "functions"
    return (SQL_DIRECTORY / directory_name / f"{name}.sql").read_text("utf-8")


def read_script(name: str) -> str:
    """Return the SQL in sql/scripts/`name`.sql."""
    return (SQL_DIRECTORY / "scripts" / f"{name}.sql").read_text("utf-8")


def get_description(name: str) -> str:
    """Return the user documentation of the view or function `name`: its file's first comment paragraph.

    The result is empty if this version does not publish `name`, as in a release from another version.
    """
    if name not in PUBLISHED_NAMES:
        return ""
    lines = itertools.takewhile(lambda line: line.startswith("-- "), read_definition(name).splitlines())
    return " ".join(line.removeprefix("-- ") for line in lines)


def list_relations(connection: Connection) -> dict[str, Sequence[str]]:
    """Return the published relations by schema: the live views, and those in each release's manifest."""
    query = """SELECT release, ARRAY(SELECT json_object_keys(manifest -> 'relations'))
               FROM public.releases ORDER BY release"""
    return {LIVE_SCHEMA: VIEWS} | {
        release: (*relations, "releases") for release, relations in connection.execute(query)
    }
