"""Flag lists: which rows are selected, and how free text is kept as a private note."""

from pathlib import Path

import pytest
from astropy.table import Table
from hypothesis import given
from hypothesis import strategies as st

from oddsky.api import InvalidInputError, OddskyError
from oddsky.etl.readers.tables.flag_lists import read_flag_list
from tests.helpers import (
    fetch_rows,
    fetch_value,
    insert_random_photometry,
    invoke_cli,
    run_oddsky,
    write_text,
)


@pytest.fixture
def catalogue(catalogue):
    """Add the survey s, with sources s0 to s29, to the empty catalogue."""
    insert_random_photometry(catalogue, "s", 30)
    return catalogue


def fetch_overrides(catalogue):
    return fetch_rows(catalogue, "SELECT name, flag, is_raised, note FROM overrides ORDER BY name, flag")


@pytest.mark.parametrize(
    ("text", "flag"),
    [
        ("name,comment\ns2,PRIVATE lens", "excluded"),
        ("NAME;Note\ns2;PRIVATE lens", "excluded"),
        ("name,reason,remarks\ns2,,PRIVATE lens", "excluded"),
        ("name,type,notes\ns2,ghost,PRIVATE lens", "ghost"),
        ("name,fringe,comment\ns2,1,PRIVATE lens", "fringe"),
        ("s2  # PRIVATE lens", "excluded"),
    ],
)
def test_free_text_becomes_note_and_is_omitted_from_release(catalogue, tmp_path, text, flag):
    catalogue.flag(listed=write_text(tmp_path / "list.csv", text), exclude=True)
    assert fetch_overrides(catalogue) == [("s2", flag, True, "PRIVATE lens")]
    catalogue.flag(listed=write_text(tmp_path / "bare.txt", "s3 PRIVATE remark"), exclude=True)
    catalogue.detect("photometry_isolation")
    catalogue.create_release("dr1")
    export_directory = catalogue.export_release("dr1", tmp_path / "dr1", formats="csv")
    assert f"{flag}: excluded by a user" in (export_directory / "csv" / "unranked.csv").read_text()
    assert "PRIVATE" not in "".join(map(Path.read_text, export_directory.glob("csv/*")))


def test_comment_column_is_not_read_as_labels(catalogue, tmp_path):
    with pytest.raises(OddskyError, match="no column holds labels"):
        catalogue.ingest_labels(write_text(tmp_path / "l.csv", "name,comment\ns2,PRIVATE lens"), survey="s")


@pytest.mark.parametrize(
    "text",
    [
        "name,exclude\ns4,1\ns5,0\ns6,0",
        "name,Exclude\ns4,TRUE\ns5,False\ns6,",
        "name,reject,type\ns4,yes,ghost\ns5,no,ghost",
        "name,bad\ns4,Y\ns5,N",
        "name,keep\ns4,0\ns5,1\ns6,",
        "name,fringe,sky\ns4,0,1\ns5,0,0",
        "name,fringe,bad\ns4,1,\ns5,0,0\ns4,,1",
    ],
)
def test_unmarked_rows_are_not_excluded(catalogue, tmp_path, text):
    catalogue.flag(listed=write_text(tmp_path / "list.csv", text), exclude=True)
    assert fetch_rows(catalogue, "SELECT DISTINCT name FROM overrides") == [("s4",)]


def test_list_without_marked_rows_excludes_nothing(catalogue, tmp_path):
    Table({"name": ["s4", "s5"], "junk": [False, False]}).write(tmp_path / "list.fits")
    catalogue.flag(listed=tmp_path / "list.fits", exclude=True, columns={"exclude": "junk"})
    assert fetch_overrides(catalogue) == []


def test_invalid_mark_is_reported_with_line_number(catalogue, tmp_path):
    with pytest.raises(OddskyError, match="line 3 has 'maybe' in column exclude"):
        catalogue.flag(listed=write_text(tmp_path / "list.csv", "name,exclude\ns4,1\ns5,maybe"), exclude=True)
    assert fetch_overrides(catalogue) == []


@given(st.lists(st.tuples(st.booleans(), st.text("ab ,;'", max_size=8)), min_size=1, max_size=5))
def test_comment_does_not_affect_selection_or_type(tmp_path_factory, entries):
    lines = [f's{index},{int(mark)},"{comment}"' for index, (mark, comment) in enumerate(entries)]
    path = write_text(
        tmp_path_factory.mktemp("list") / "list.csv", "\n".join(["name,exclude,comment", *lines])
    )
    assert [(entry.is_selected, entry.type, entry.note or "") for entry in read_flag_list(path, {})] == [
        (mark, None, comment.strip()) for mark, comment in entries
    ]


def test_clear_all_keeps_user_exclusion_and_note(catalogue):
    catalogue.flag("s1", exclude=True, note="a ghost")
    catalogue.flag("s1", clear="all")
    assert fetch_overrides(catalogue) == [("s1", "all", False, None), ("s1", "excluded", True, "a ghost")]
    assert (
        fetch_value(catalogue, "SELECT reason FROM excluded WHERE name = 's1'")
        == "excluded: excluded by a user"
    )


def test_note_on_corrected_redshift_is_stored_and_printed(catalogue):
    catalogue.flag("s1", z=0.2, note="from Ca H and K")
    catalogue.flag("s1", z=0.21)
    assert "from Ca H and K" in invoke_cli(catalogue, "flag", "s1")
    assert fetch_rows(catalogue, "SELECT z, note FROM sources JOIN overrides USING (name)") == [
        (0.21, "from Ca H and K")
    ]
    assert fetch_rows(catalogue, "TABLE flags") == []


def test_new_note_is_appended_to_stored_note(catalogue):
    for note in ("first", None, "second", "first"):
        catalogue.flag("s1", exclude=True, note=note)
    assert fetch_value(catalogue, "SELECT note FROM overrides") == "first; second"


def test_note_without_change_is_rejected(catalogue):
    with pytest.raises(InvalidInputError, match="--note needs"):
        catalogue.flag("s1", note="look again")


def test_remove_reports_deleted_overrides_and_corrections(catalogue):
    catalogue.flag("s1", z=0.2, note="checked")
    catalogue.flag("s2", "s3", exclude=True)
    message = run_oddsky("remove", "s", "--yes", on=catalogue).stderr
    assert "2 exclusions or overruled flags, and 1 redshift corrections" in message


def test_overruling_flag_keeps_user_exclusion_with_same_name(catalogue, tmp_path):
    catalogue.flag(listed=write_text(tmp_path / "list.csv", "name,type,note\ns1,star,mine"), exclude=True)
    catalogue.flag("s1", clear="star")
    assert fetch_overrides(catalogue) == [("s1", "excluded", True, "star; mine"), ("s1", "star", False, None)]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("name,fringe\ns1,0\ns2,0", {"exclude": True}, "every row is 0 or false in column fringe"),
        ("name,good\ns1,1\ns2,0", {"clear": "all"}, "unclear which to clear"),
    ],
)
def test_ambiguous_list_is_rejected(catalogue, tmp_path, text, options, message):
    with pytest.raises(OddskyError, match=message):
        catalogue.flag(listed=write_text(tmp_path / "list.csv", text), **options)
    assert fetch_overrides(catalogue) == []
