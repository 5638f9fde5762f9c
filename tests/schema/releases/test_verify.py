"""A release rejects writes, and verification detects changes that bypass its triggers."""

import pytest

from oddsky.api import OddskyError


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE dr1.outliers SET rank = 1",
        "DELETE FROM dr1._spectra",
        "TRUNCATE dr1.scores",
        "INSERT INTO dr1.surveys VALUES ('x')",
    ],
)
def test_release_rejects_writes_from_owner(released_catalogue, statement):
    released_catalogue.sql("SET session_replication_role = replica")
    with pytest.raises(OddskyError, match="dr1 is a release, and never changes"):
        released_catalogue.sql(statement)


@pytest.mark.parametrize(
    ("table", "change", "message"),
    [
        (
            "scores",
            "SET score = score * (1 + 3e-16) WHERE rank = 77 AND survey = 'gama'",
            "dr1.scores: a value of score",
        ),
        (
            "sources",
            "SET classification = NULL WHERE name = 'NULL'",
            "dr1.sources: a value of classification",
        ),
        ("photometry", "SET mag[2] = 0 WHERE name = 'NULL'", "dr1.photometry: a value of mag"),
        (
            "_spectra",
            "SET kept = (SELECT min(checksum) FROM store.spectrum) WHERE name ~ '_00[12]$'",
            "data of SIM_Y1_001_00",
        ),
        ("_spectra", "SET kept = NULL WHERE name = 'SIM_Y1_001_007'", "dr1, keys of spectra"),
        ("releases", "SET doi = 'other'", "dr1.releases: it has changed"),
        (
            None,
            "UPDATE store.spectrum SET flux[900] = 1 WHERE origin ~ '001_007'",
            "dr1.spectra: the stored data of SIM_Y1_001_007",
        ),
        (None, "UPDATE store.model SET content = set_byte(content, 99, 7)", "dr1.models: the stored data of"),
        (
            None,
            "UPDATE store.release SET manifest = replace(manifest::text, 'CC-BY', 'CC0')::json",
            "manifest of dr1: it has changed",
        ),
        (None, "ALTER TABLE dr1.flags DISABLE TRIGGER frozen", "dr1, flags: its definition, trigger"),
        (None, "ALTER FUNCTION dr1.nearest SET search_path = public", "dr1, function nearest"),
        (None, "ALTER TABLE dr1.maps DROP map_x", "dr1.maps: its columns"),
        (None, "DROP TABLE dr1.bpt", "dr1.bpt: it is missing"),
    ],
)
def test_verify_detects_change_that_bypasses_triggers(released_catalogue, table, change, message):
    if table:
        alter_table = f"ALTER TABLE dr1.{table}"
        change = f"""{alter_table} DISABLE TRIGGER frozen;
                     UPDATE dr1.{table} {change}; {alter_table} ENABLE ALWAYS TRIGGER frozen"""
    released_catalogue.connection.execute(change)
    with pytest.raises(OddskyError, match=message):
        released_catalogue.verify_release("dr1")


def test_relation_digests_do_not_depend_on_row_order(released_catalogue):
    released_catalogue.connection.execute(
        "CLUSTER dr1.scores USING scores_name_survey_idx; CLUSTER store.source USING source_zone_ra"
    )
    assert (
        released_catalogue.create_release("dr2")["relations"]
        == released_catalogue.verify_release("dr1")["relations"]
    )
