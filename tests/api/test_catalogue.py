"""The Catalogue class: its results, its exceptions and borrowed connections."""

import pytest
from astropy import units

from oddsky.api import Catalogue, CatalogueStateError, InvalidInputError, NotFoundError, connect
from oddsky.schema.column_metadata import COLUMNS
from tests.helpers import fetch_rows, insert_random_photometry


def count_by_status(catalogue):
    return list(catalogue.status()["survey", "sources", "ranked", "excluded", "not_yet_scored"].iterrows())


def test_top_columns_have_units_and_descriptions(ranked_catalogue):
    table = ranked_catalogue.top(1)
    assert table["ra"].unit == units.deg
    assert table["score"].description == COLUMNS["score"].description


def test_spectrum_columns_have_units(ranked_catalogue):
    table = ranked_catalogue.sql("SELECT * FROM spectra LIMIT 2")
    assert table["wavelength"].unit == units.AA
    assert table["flux"].unit.is_equivalent("W / m3")


def test_status_distinguishes_excluded_from_unscored_sources(catalogue):
    insert_random_photometry(catalogue, "new", 5)
    insert_random_photometry(catalogue, "old", 30)
    catalogue.detect(
        "photometry_isolation", survey="old", where="name NOT IN ('old0', 'old1')", headline=True
    )
    catalogue.flag("new0", exclude=True)
    catalogue.flag("new1", clear="all")
    catalogue.flag("old1", "old2", exclude=True)
    expected_counts = [("new", 5, 0, 1, 4), ("old", 30, 27, 3, 0)]
    assert count_by_status(catalogue) == expected_counts

    catalogue.score(against="old")
    catalogue.create_release("dr1")
    with connect(catalogue.url, release="dr1") as release:
        assert count_by_status(release) == expected_counts


def test_unknown_survey_raises_not_found_error(catalogue):
    with pytest.raises(NotFoundError, match="Unknown survey 'gamma'"):
        catalogue.top(survey="gamma")


def test_files_with_archive_options_are_rejected(catalogue, tmp_path):
    with pytest.raises(InvalidInputError, match="got archive_version, limit"):
        catalogue.ingest_gama(tmp_path, archive_version="DR4", limit=1)
    with pytest.raises(InvalidInputError, match="got stamps"):
        catalogue.ingest_kids(tmp_path, stamps=False)


def test_from_connection_returns_dicts_and_leaves_connection_unchanged(catalogue):
    insert_random_photometry(catalogue, "s", 3)
    settings_query = "SELECT name, setting FROM pg_settings WHERE source = 'session' OR name = 'search_path'"
    settings = fetch_rows(catalogue, settings_query)
    connection = catalogue.connection
    with Catalogue.from_connection(connection) as borrower:
        [verdict] = borrower.verdict("s1", "interesting", author="a")
        assert (verdict["name"], verdict["verdict"], verdict["tag"]) == ("s1", "interesting", None)
        assert borrower.releases() == []
    assert not connection.closed
    assert fetch_rows(catalogue, settings_query) == settings


def test_from_connection_with_release_rejects_changes(catalogue):
    with pytest.raises(CatalogueStateError, match="dr1 is a release"):
        Catalogue.from_connection(catalogue.connection, "dr1").prune()
