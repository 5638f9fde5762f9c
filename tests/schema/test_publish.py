"""Documentation and layout of SQL files affect neither the views' digest nor releases."""

import pytest

from oddsky.schema import publish, views
from oddsky.schema.column_metadata import COLUMNS, Column
from oddsky.schema.migrate import upgrade_database
from oddsky.schema.releases import create
from tests.helpers import fetch_rows, fetch_value, insert_random_photometry

STATEMENT = "-- Old text.\nSELECT a, '-- x' FROM t;"


@pytest.mark.parametrize(
    ("statement", "is_equivalent"),
    [
        ("-- It's new.\nSELECT a, -- first\n  '-- x' /* second */\nFROM t;", True),
        ("SELECT a,'-- x' FROM t;", True),
        ("SELECT b, '-- x' FROM t;", False),
        ("SELECT a, '-- y' FROM t;", False),
        ("SELECT a, '--  x' FROM t;", False),
    ],
)
def test_sql_digest_ignores_only_comments_and_whitespace(statement, is_equivalent):
    is_same_digest = publish.compute_sql_digest([statement]) == publish.compute_sql_digest([STATEMENT])
    assert is_same_digest == is_equivalent


@pytest.fixture
def reworded_sql(monkeypatch):
    """Give every SQL file another description and layout, and a comment that mentions schema `store`."""
    read_original = views.read_definition

    def read_reworded(name):
        reformatted = read_original(name).replace(" AS\nSELECT", " AS /* not store.source */ SELECT")
        return f"-- Reworded.\n\n{reformatted}"

    for module in (views, publish, create):
        monkeypatch.setattr(module, "read_definition", read_reworded)


def test_new_descriptions_need_no_upgrade_but_are_installed_by_one(catalogue, reworded_sql, monkeypatch):
    monkeypatch.setitem(COLUMNS, "survey", Column("Reworded column"))
    assert publish.has_current_views(catalogue.connection)
    upgrade_database(catalogue.url)
    comments_query = "SELECT obj_description('outliers'::regclass), col_description('outliers'::regclass, 1)"
    assert fetch_rows(catalogue, comments_query) == [("Reworded.", "Reworded column")]


def test_release_evaluates_derived_views_on_its_copies_in_any_layout(catalogue, reworded_sql):
    insert_random_photometry(catalogue, "s", 3)
    catalogue.verdict("s1", "ordinary")
    catalogue.create_release("redacted")
    catalogue.create_release("complete", with_verdicts=True)
    assert fetch_value(catalogue, "SELECT count(*) FROM redacted.verdicts") == 0
    assert fetch_value(catalogue, "SELECT count(*) FROM complete.verdicts") == 1
