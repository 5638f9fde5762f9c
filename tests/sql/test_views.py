"""The published views: documentation, consistency, privileges and query plans."""

from importlib.resources import files

import numpy as np
import pytest
from astropy import units
from astropy.io.votable.ucd import check_ucd

from oddsky.schema.column_metadata import COLUMNS
from oddsky.schema.records import Photometry, Source
from oddsky.schema.views import FUNCTIONS, VIEWS
from tests.helpers import fetch_rows, fetch_value, insert_sources


def test_every_sql_file_is_published():
    for directory_name, names in (("views", VIEWS), ("functions", FUNCTIONS)):
        assert {file.name for file in (files("oddsky.sql") / directory_name).iterdir()} == {
            f"{name}.sql" for name in names
        }


@pytest.mark.parametrize("view", VIEWS)
def test_every_view_and_column_has_comment(catalogue, view):
    assert fetch_value(catalogue, "SELECT obj_description(%s::regclass)", view).endswith(".")
    query = "SELECT col_description(attrelid, attnum) FROM pg_attribute WHERE attrelid = %s::regclass"
    assert all(description for (description,) in fetch_rows(catalogue, query, view))


def test_units_and_ucds_are_valid():
    for name, column in COLUMNS.items():
        assert check_ucd(column.ucd, check_controlled_vocabulary=True), name
        assert column.unit is None or units.Unit(column.unit)


def test_outliers_and_excluded_partition_sources(ranked_catalogue):
    insert_sources(
        ranked_catalogue, "kids", [Source("late", photometry=Photometry(("r",), np.float32([20])))]
    )
    listed_query = (
        "SELECT survey, name, modality FROM outliers UNION ALL SELECT survey, name, modality FROM excluded"
    )
    observed_query = """SELECT survey, name, 'spectrum' FROM spectra
                  UNION ALL SELECT survey, name, 'image' FROM cutouts
                  UNION ALL SELECT survey, name, 'photometry' FROM photometry"""
    assert sorted(fetch_rows(ranked_catalogue, listed_query)) == sorted(
        fetch_rows(ranked_catalogue, observed_query)
    )
    assert (
        fetch_value(ranked_catalogue, "SELECT reason FROM excluded WHERE name = 'late'") == "not yet scored"
    )


def test_ranks_and_percentiles_match_scores(ranked_catalogue):
    table = ranked_catalogue.sql(
        """SELECT rank, percentile,
                  row_number() OVER (PARTITION BY run_id ORDER BY score DESC, name) AS position,
                  100 * percent_rank() OVER (PARTITION BY run_id ORDER BY score) AS expected_percentile
           FROM scores"""
    )
    assert len(table) > 1000
    np.testing.assert_array_equal(table["rank"], table["position"])
    np.testing.assert_allclose(table["percentile"], table["expected_percentile"])


def test_missing_magnitude_is_null_in_scalar_and_nan_in_array(ranked_catalogue):
    missing = ranked_catalogue.sql("SELECT mag FROM photometry WHERE mag_u IS NULL")
    assert len(missing) > 0
    assert np.isnan(missing["mag"][:, 0]).all()
    assert fetch_value(ranked_catalogue, "SELECT max(mag_u) FROM sources") < 30


def test_role_without_store_access_can_use_published_objects(ranked_catalogue):
    ranked_catalogue.connection.execute(
        "CREATE ROLE reader; GRANT SELECT ON ALL TABLES IN SCHEMA public TO reader; SET ROLE reader"
    )
    [(name, ra, dec)] = fetch_rows(
        ranked_catalogue, "SELECT name, ra, dec FROM outliers WHERE rank = 1 AND survey = 'gama'"
    )
    assert len(ranked_catalogue.similar(name)) == 10
    assert name in ranked_catalogue.cone(ra, dec, 1)["name"]


def test_top_of_ranking_uses_index_without_sorting(ranked_catalogue):
    plan = str(
        fetch_rows(
            ranked_catalogue, "EXPLAIN SELECT * FROM outliers WHERE survey = 'kids' ORDER BY rank LIMIT 10"
        )
    )
    assert "rank_idx" in plan
    assert "Sort  (" not in plan
