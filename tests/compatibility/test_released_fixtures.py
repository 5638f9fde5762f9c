"""Data that commit 2640819 wrote opens in this version."""

import hashlib
import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

from oddsky.api import OddskyError, connect
from oddsky.detectors.registry import DETECTORS
from oddsky.detectors.repository.runs import fetch_current_runs
from oddsky.detectors.repository.sources import read_sources
from oddsky.schema.db.client_programs import ClientPrograms
from oddsky.schema.migrate import MIGRATIONS_DIRECTORY
from tests.api.web.conftest import start_web_server
from tests.helpers import FIXTURES, assert_released_results, fetch_rows, fetch_value, run_oddsky, write_text

EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
RELEASED_DETECTOR_COUNT = 8


def test_released_migration_is_unchanged():
    content = (MIGRATIONS_DIRECTORY / "versions" / "0001_the_catalogue.py").read_bytes()
    assert (
        hashlib.sha256(content).hexdigest()
        == "974c0afa598be428dd6879194ff40ea2da9dcb9d3bb98e565f23ee05a871701f"
    )


@pytest.mark.parametrize("release", [None, "dr1"])
def test_restored_backup_returns_released_results(restored_catalogue, release):
    assert_released_results(restored_catalogue.url, release)
    assert restored_catalogue.verify_release("dr1")["checksum"] == EXPECTED["checksum"]
    assert fetch_value(restored_catalogue, "SELECT count(DISTINCT name) FROM my_view") == len(
        fetch_rows(restored_catalogue, "TABLE my_targets")
    )


def test_released_database_requires_upgrade_and_keeps_results(create_database, catalogue):
    url = create_database("template0")
    client = ClientPrograms.from_connection(catalogue.connection, url)
    subprocess.run(client.build_command("pg_restore", str(FIXTURES / "catalogue.backup")), check=True)
    with pytest.raises(OddskyError, match="oddsky db upgrade"):
        connect(url)
    messages = run_oddsky("db", "upgrade", ODDSKY_DATABASE_URL=url).stderr
    assert "Release commented was made without notes, but holds a list's comments" in messages
    assert "Release dr1" not in messages
    assert "flag names (2 in all): 'fringe + sky', 'sky'" in messages
    assert "Survey estimated has spectra that were ranked at a photometric redshift" in messages
    assert_released_results(url, None)


def test_upgrade_preserves_user_object_with_conflicting_name(create_database, catalogue):
    url = create_database("template0")
    client = ClientPrograms.from_connection(catalogue.connection, url)
    subprocess.run(client.build_command("pg_restore", str(FIXTURES / "catalogue.backup")), check=True)
    subprocess.run(
        client.build_command("psql", "-qc", "CREATE VIEW replaced_sources AS SELECT 'mine' AS survey"),
        check=True,
    )
    assert (
        "already has replaced_sources"
        in run_oddsky("db", "upgrade", status=1, ODDSKY_DATABASE_URL=url).stderr
    )


def test_released_export_verifies_imports_exports_and_drops(catalogue, old_exports, tmp_path):
    assert catalogue.verify_release(old_exports / "dr1")["checksum"] == EXPECTED["checksum"]
    catalogue.import_release(old_exports / "dr1")
    assert_released_results(catalogue.url, "dr1")
    assert catalogue.verify_release("dr1")["checksum"] == EXPECTED["checksum"]
    exported = catalogue.export_release("dr1", tmp_path / "again", pixels=True)
    assert catalogue.verify_release(exported)["checksum"] == EXPECTED["checksum"]
    catalogue.drop_release("dr1")
    assert fetch_value(catalogue, "SELECT to_regnamespace('dr1')") is None


def test_restored_release_can_be_dropped(restored_catalogue):
    restored_catalogue.drop_release("dr1")
    assert restored_catalogue.releases()["release"].tolist() == ["commented"]


@pytest.mark.parametrize(
    "statement", ["TABLE replaced_sources", "SELECT * FROM catalogued_objects('kids', 0, 0, 1)"]
)
def test_name_missing_from_old_release_does_not_resolve_to_live_catalogue(restored_catalogue, statement):
    with connect(restored_catalogue.url, release="dr1") as release:
        with pytest.raises(OddskyError, match="Release dr1 has no"):
            release.sql(statement)
        assert len(release.sql("TABLE my_targets")) == 3


def test_released_models_reproduce_stored_scores(restored_catalogue):
    runs = [
        run
        for survey in ("gama", "kids")
        for run in fetch_current_runs(restored_catalogue.connection, survey)
    ]
    assert len({run.detector for run in runs} & set(DETECTORS)) == RELEASED_DETECTOR_COUNT
    for run in runs:
        query = "SELECT name, score FROM scores WHERE run_id = %s AND name NOT IN (SELECT name FROM flags)"
        stored = restored_catalogue.sql(query, [run.run_id])
        sources = read_sources(
            restored_catalogue.connection, run.survey, run.modality, stored["name"].tolist()
        )
        scores = run.load_model(restored_catalogue.connection).score(sources).score
        np.testing.assert_allclose(scores, stored["score"], rtol=1e-3, atol=1e-3, err_msg=run.detector)


def test_released_models_score_file_and_plot_source(catalogue, old_exports, tmp_path):
    catalogue.import_release(old_exports / "dr1")
    with connect(catalogue.url, release="dr1") as release:
        scores = release.score(FIXTURES / "new_spectrum.csv", against="gama", z=EXPECTED["z"])
        assert dict(scores["detector", "score"].iterrows()) == pytest.approx(EXPECTED["score"], abs=1e-3)
        for name in release.top(1)["name"]:
            assert np.isfinite(release.reconstruct(name)["model"]).any()
            release.show(name, path=tmp_path / "source.png")


def test_old_release_is_served(restored_catalogue):
    with start_web_server(restored_catalogue) as served:
        name = served.get("/api/dr1/outliers", survey="gama").json()[0]["name"]
        assert name == fetch_value(
            restored_catalogue, "SELECT name FROM dr1.outliers WHERE survey = 'gama' AND rank = 1"
        )
        for page in ("outliers", "source", "map", "bpt", "sql"):
            served.get(f"/r/dr1/{page}", name=name)
        assert any(served.get("/api/dr1/spectrum", survey="gama", name=name).json()["model"])
        tables = served.get("/tap/tables").text
        assert "live.replaced_sources" in tables
        assert "dr1.replaced_sources" not in tables
        assert "Unknown table" in served.get("/api/dr1/sql", 400, query="TABLE replaced_sources").text


def test_upgrade_moves_comments_from_flag_names_to_notes(restored_catalogue):
    query = "SELECT name, flag, note FROM overrides WHERE survey = %s ORDER BY name"
    assert fetch_rows(restored_catalogue, query, "mine") == [
        ("m1", "excluded", "PRIVATE lens candidate; do not share; listed in comments.csv"),
        ("m2", "excluded", "PRIVATE; listed in comments.csv"),
        ("m3", "excluded", "listed in comments.csv"),
    ]
    assert [flag for _, flag, _ in fetch_rows(restored_catalogue, query, "gama")] == [
        "excluded",
        "fringe + sky",
        "sky",
    ]
    assert fetch_rows(restored_catalogue, "SELECT DISTINCT reason FROM unranked WHERE survey = 'mine'") == [
        ("excluded: excluded by a user",)
    ]
    assert "fringe + sky: excluded" in fetch_value(
        restored_catalogue, "SELECT min(reason) FROM unranked WHERE name ~ '1_006$'"
    )


def test_new_release_of_upgraded_catalogue_has_no_comments(restored_catalogue, tmp_path):
    restored_catalogue.create_release("clean", surveys="mine")
    exported = restored_catalogue.export_release("clean", tmp_path / "clean", formats="csv")
    assert "m1" in (text := "".join(map(Path.read_text, exported.glob("csv/*"))))
    assert "PRIVATE" not in text


def test_release_with_comments_requires_with_notes_and_token(restored_catalogue, tmp_path):
    with pytest.raises(OddskyError, match="--with-notes"):
        restored_catalogue.export_release("commented", tmp_path / "commented")
    assert restored_catalogue.export_release("commented", tmp_path / "commented", with_notes=True).is_dir()
    with start_web_server(restored_catalogue, "--allow-host=proxy.example") as served:
        served.get("/api/commented/source", 400, name="m1")
        for query in ("TABLE commented.flags", "SELECT * FROM release_diff('commented', 'live')"):
            served.get("/api/live/sql", 400, query=query)
        headers = {"Authorization": f"Bearer {served.token}"}
        assert "PRIVATE" in served.get("/api/commented/source", headers=headers, name="m1").text


def test_upgrade_unranks_spectrum_with_photometric_redshift(restored_catalogue):
    assert fetch_rows(restored_catalogue, "SELECT DISTINCT survey FROM runs WHERE is_stale") == [
        ("estimated",)
    ]
    restored_catalogue.score(against="estimated")
    assert "redshift" in fetch_value(restored_catalogue, "SELECT reason FROM excluded WHERE name = 'e1'")


@pytest.mark.parametrize(
    ("detector", "other"),
    [
        ("spectrum_residual", "image_residual"),
        ("spectrum_urf", "photometry_urf"),
        ("photometry_urf", "spectrum_urf"),
    ],
)
def test_model_of_other_detector_is_rejected(restored_catalogue, tmp_path, detector, other):
    restored_catalogue.sql(
        """UPDATE store.run
           SET model_checksum = (SELECT model_checksum FROM store.run WHERE detector = %s LIMIT 1)
           WHERE detector = %s""",
        [other, detector],
    )
    path, survey, options = FIXTURES / "new_spectrum.csv", "gama", {"z": 0.1}
    if detector == "photometry_urf":
        path, survey, options = write_text(tmp_path / "a.csv", "name,u,g,r,i\nA,21,20,19,18"), "kids", {}
    with pytest.raises(OddskyError, match="cannot be used: expected"):
        restored_catalogue.score(path, against=survey, **options)
