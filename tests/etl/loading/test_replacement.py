"""Annotations stay with their object when `--replace` reassigns its name."""

import pytest

from oddsky.api import OddskyError
from tests.helpers import digest_views, fetch_rows, fetch_value, insert_random_photometry, write_text

ANNOTATION_VIEWS = ("verdicts", "labels", "overrides")


@pytest.fixture
def original_file(tmp_path):
    return write_text(tmp_path / "a.csv", "name,ra,dec,g,r\n1,150.1,2.2,19.2,18.5\n2,150.2,2.2,19.2,18.5")


@pytest.fixture
def moved_file(tmp_path):
    """A table that uses the name 1 for an object at another position."""
    return write_text(tmp_path / "b.csv", "name,ra,dec,g,r\n1,30.1,-20.2,21.2,20.5")


@pytest.fixture
def annotated_catalogue(catalogue, original_file, tmp_path):
    """A catalogue whose source 1 has a verdict, a label, an exclusion and a corrected redshift."""
    catalogue.ingest_photometry(original_file, survey="s")
    catalogue.verdict("1", "interesting", note="follow up")
    catalogue.flag("1", z=0.5, exclude=True)
    catalogue.ingest_labels(write_text(tmp_path / "labels.csv", "name,label\n1,quasar"), survey="s")
    return catalogue


def test_position_conflict_does_not_recommend_replace(annotated_catalogue, moved_file):
    with pytest.raises(OddskyError, match=r"118\.8 degrees away, so this is another object") as error:
        annotated_catalogue.ingest_photometry(moved_file, survey="s")
    assert "--replace" not in str(error.value)


def test_annotations_stay_with_replaced_object(annotated_catalogue, moved_file):
    annotated_catalogue.ingest_photometry(moved_file, survey="s", replace=True)
    assert fetch_rows(annotated_catalogue, "SELECT ra, z FROM sources WHERE name = '1'") == [(30.1, None)]
    for view in ANNOTATION_VIEWS:
        assert fetch_rows(annotated_catalogue, f"SELECT FROM {view} JOIN sources USING (survey, name)") == []
        query = (
            f"SELECT original_name, ra, corrected_z FROM {view} JOIN replaced_sources USING (survey, name)"
        )
        assert fetch_rows(annotated_catalogue, query) == [("1", 150.1, 0.5)]
    annotated_catalogue.remove("s")
    assert fetch_rows(annotated_catalogue, "TABLE replaced_sources") == []


def test_annotations_are_restored_with_their_object(annotated_catalogue, original_file, moved_file):
    original_digests = digest_views(annotated_catalogue, ("sources",))
    annotated_catalogue.ingest_photometry(moved_file, survey="s", replace=True)
    annotated_catalogue.verdict("1", "ordinary")
    annotated_catalogue.ingest_photometry(original_file, survey="s", replace=True)
    assert digest_views(annotated_catalogue, ("sources",)) == original_digests
    restored_query = """SELECT verdict, label, flag
                        FROM verdicts JOIN labels USING (name) JOIN overrides USING (name) WHERE name = '1'"""
    assert fetch_rows(annotated_catalogue, restored_query) == [("interesting", "quasar", "excluded")]
    replaced_query = "SELECT verdict, ra FROM verdicts JOIN replaced_sources USING (name)"
    assert fetch_rows(annotated_catalogue, replaced_query) == [("ordinary", 30.1)]


def test_new_data_for_same_object_keeps_annotations(annotated_catalogue, tmp_path):
    original_digests = digest_views(annotated_catalogue, ANNOTATION_VIEWS)
    revised_file = write_text(tmp_path / "c.csv", "name,ra,dec,g,r\n1,150.1001,2.2,19.3,18.5")
    annotated_catalogue.ingest_photometry(revised_file, survey="s", replace=True)
    assert digest_views(annotated_catalogue, ANNOTATION_VIEWS) == original_digests
    assert fetch_rows(annotated_catalogue, "SELECT ra, z FROM sources WHERE name = '1'") == [(150.1001, 0.5)]


def test_new_object_does_not_inherit_rank(catalogue, tmp_path):
    insert_random_photometry(catalogue, "s", 30)
    catalogue.detect("photometry_isolation")
    path = write_text(tmp_path / "b.csv", "name,ra,dec,g,r,i\ns1,200,-20,21,20,19")
    catalogue.ingest_photometry(path, survey="s", replace=True)
    assert fetch_value(catalogue, "SELECT reason FROM excluded WHERE name = 's1'") == "not yet scored"


def test_reingested_labels_do_not_label_new_object(annotated_catalogue, moved_file, tmp_path):
    labels_file = write_text(tmp_path / "located.csv", "name,ra,dec,label\n1,150.1,2.2,lens")
    annotated_catalogue.ingest_labels(labels_file, survey="s")
    annotated_catalogue.ingest_photometry(moved_file, survey="s", replace=True)
    annotated_catalogue.ingest_labels(labels_file, survey="s")
    assert fetch_value(annotated_catalogue, "SELECT name FROM labels WHERE label = 'lens'").startswith("1@")
