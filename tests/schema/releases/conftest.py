"""Fixtures with a release, and with its export."""

import numpy as np
import pytest

from oddsky.api import connect
from oddsky.schema.records import Photometry, Source
from oddsky.schema.views import VIEWS
from tests.helpers import digest_views, fetch_rows, insert_sources

# Names that need escaping in CSV, XML, SQL or COPY.
SPECIAL_NAMES = ['=HYPERLINK("x")', "a'b\"c\\d,e {f} <g> & %s", "Ångström 星", "\\.", "NULL"]
SPECIAL_SURVEY = "special names"


def compute_result_digests(catalogue, schema_name):
    """Return a digest of every relation in `schema_name`, and of some function calls, by unqualified name."""
    [(name, ra, dec)] = fetch_rows(
        catalogue, f"SELECT name, ra, dec FROM {schema_name}.outliers WHERE rank = 9 AND survey = 'gama'"
    )
    function_calls = [
        f"neighbours('{name}', 15)",
        f"neighbours('{name}', filter => 'z > 0.25')",
        f"cone({ra}, {dec}, 40)",
        "agreement_above(80)",
    ]
    relations = [*(view for view in VIEWS if view != "releases"), *function_calls]
    digests = digest_views(catalogue, [f"{schema_name}.{relation}" for relation in relations])
    return {key.removeprefix(f"{schema_name}."): digest for key, digest in digests.items()}


@pytest.fixture(scope="session")
def _released_template(create_database, _ranked_template):
    with connect(create_database(_ranked_template)) as catalogue:
        photometry = Photometry(('"g\\', "NULL", "r,{"), np.float32([np.nan, 1e-40, 19.1]))
        sources = [Source(name, classification="", photometry=photometry) for name in SPECIAL_NAMES]
        insert_sources(catalogue, SPECIAL_SURVEY, sources)
        catalogue.flag(catalogue.top(1, survey="gama")["name"][0], exclude=True, note="a private note")
        catalogue.score(against="gama")
        catalogue.sql(
            """INSERT INTO store.verdict (survey, name, verdict, author, note)
               VALUES ('gama', 'SIM_Y1_001_001', 'ordinary', 'me', E'private\\nwords')"""
        )
        catalogue.create_release(
            "dr1", title="Odd <simulated> galaxies", authors=["A", "Ø"], licence="CC-BY-4.0", doi="10.0/x"
        )
        return catalogue.connection.info.dbname


@pytest.fixture
def released_catalogue(open_database_copy, _released_template):
    """A catalogue with the ranked surveys and SPECIAL_SURVEY, and with their release dr1."""
    return open_database_copy(_released_template)


@pytest.fixture(scope="session")
def export_directory(create_database, _released_template, tmp_path_factory):
    """An export of dr1 in every format, with pixel data. Tests must not modify it."""
    with connect(create_database(_released_template)) as catalogue:
        return catalogue.export_release(
            "dr1", tmp_path_factory.mktemp("export") / "dr1", formats=["fits", "votable", "csv"], pixels=True
        )
