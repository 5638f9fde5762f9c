"""The nearest-neighbour search in latent space."""

import numpy as np
import pytest

from oddsky.api import OddskyError
from oddsky.schema.records import Source
from tests.helpers import fetch_rows, fetch_value, insert_sources

SOURCE_NAME = "SIM_Y1_001_007"


def find_exact_neighbours(catalogue, name, k, condition="true"):
    table = catalogue.sql(
        f"SELECT name, embedding, {condition} AS passes FROM latents JOIN sources USING (survey, name) "
        "WHERE survey = 'gama'"
    )
    vectors = np.asarray(table["embedding"], float)
    table["separation"] = np.linalg.norm(vectors - vectors[table["name"] == name], axis=1)
    table.sort("separation")
    return table[table["passes"] & (table["name"] != name)][:k]


@pytest.mark.parametrize("use_index", [True, False])
@pytest.mark.parametrize(
    ("k", "condition"),
    [(10, "true"), (150, "true"), (10, "z > 0.2"), (5, "fibre % 50 = 0"), (999, "z > 0.3")],
)
def test_neighbours_match_brute_force(ranked_catalogue, k, condition, use_index):
    ranked_catalogue.sql(f"SET enable_sort = {not use_index}")
    neighbours, expected = (
        ranked_catalogue.similar(SOURCE_NAME, k, where=condition),
        find_exact_neighbours(ranked_catalogue, SOURCE_NAME, k, condition),
    )
    assert list(neighbours["name"]) == list(expected["name"])
    np.testing.assert_allclose(neighbours["separation"], expected["separation"], atol=1e-5)
    if k == 999:  # more than the number of sources that pass the filter
        assert 0 < len(neighbours) < k
    else:
        assert len(neighbours) == k


def test_selective_filter_falls_back_to_exact_search(ranked_catalogue):
    ranked_catalogue.connection.execute(
        """ALTER FUNCTION nearest SET hnsw.max_scan_tuples = 1; ALTER FUNCTION nearest SET hnsw.ef_search = 5;
           SET enable_sort = off"""
    )
    neighbours = ranked_catalogue.similar(SOURCE_NAME, 6, where="fibre % 50 = 0")
    assert len(neighbours) == 6
    assert list(neighbours["name"]) == list(
        find_exact_neighbours(ranked_catalogue, SOURCE_NAME, 6, "fibre % 50 = 0")["name"]
    )


def test_top_outliers_are_searched_exactly_without_duplicates(ranked_catalogue):
    ranked_catalogue.sql("SET enable_sort = off")
    for name in ranked_catalogue.top(3, survey="gama")["name"].tolist():
        for condition in ("true", "z > 0.2"):
            expected = find_exact_neighbours(ranked_catalogue, name, 30, condition)["name"].tolist()
            assert len(expected) == 30
            assert ranked_catalogue.similar(name, 30, where=condition)["name"].tolist() == expected


def test_search_uses_hnsw_index(ranked_catalogue):
    scan_count_query = """SELECT sum(pg_stat_get_xact_numscans(indexrelid)) FROM pg_index
               WHERE pg_get_indexdef(indexrelid) LIKE '%hnsw%'"""
    with ranked_catalogue.connection.transaction():
        ranked_catalogue.sql("SET enable_sort = off")
        ranked_catalogue.similar(SOURCE_NAME, where="z > 0.1")
        assert fetch_value(ranked_catalogue, scan_count_query) >= 1


def test_vector_query_returns_its_source_first(ranked_catalogue):
    query = """SELECT n.name, n.separation FROM latents, neighbours(embedding, k => 3, survey => 'gama') AS n
               WHERE latents.name = %s"""
    neighbours = fetch_rows(ranked_catalogue, query, SOURCE_NAME)
    assert neighbours[0] == (SOURCE_NAME, 0)
    assert [name for name, _ in neighbours[1:]] == list(ranked_catalogue.similar(SOURCE_NAME, 2)["name"])


def test_ambiguous_name_requires_survey(ranked_catalogue):
    insert_sources(ranked_catalogue, "other", [Source(SOURCE_NAME)])
    with pytest.raises(OddskyError, match=r"is ambiguous.*gama, other"):
        ranked_catalogue.similar(SOURCE_NAME)
    assert len(ranked_catalogue.similar(SOURCE_NAME, survey="gama")) == 10


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("neighbours('nobody')", "Unknown name: no source is called 'nobody'"),
        ("neighbours(NULL::text)", "Unknown name"),
        (f"neighbours('{SOURCE_NAME}', survey => 'kids')", "no source is called .* in survey 'kids'"),
        (f"neighbours('{SOURCE_NAME}', space => 'pca')", "Unknown space 'pca'.*spectrum_urf"),
        (f"neighbours('{SOURCE_NAME}', k => 0)", "k must be 1 or more"),
        (f"neighbours('{SOURCE_NAME}', filter => 'redshift > 1')", 'column "redshift" does not exist'),
        ("neighbours('[1,2]'::vector)", "space to search is ambiguous"),
        ("neighbours('[1,2]'::vector, space => 'spectrum_urf')", "needs a vector of 64 numbers"),
        ("neighbours(NULL::vector, space => 'spectrum_urf')", "needs a vector"),
        (
            "neighbours((SELECT min(name) FROM excluded WHERE modality = 'photometry'))",
            "not ranked: no (aperture )?magnitude in u",
        ),
    ],
)
def test_invalid_call_reports_cause(ranked_catalogue, call, message):
    with pytest.raises(OddskyError, match=message):
        ranked_catalogue.sql(f"SELECT * FROM {call}")


def test_search_without_runs_suggests_detect(catalogue):
    insert_sources(catalogue, "gama", [Source(SOURCE_NAME)])
    with pytest.raises(OddskyError, match="oddsky detect"):
        catalogue.similar(SOURCE_NAME)
