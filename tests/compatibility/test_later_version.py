"""Released data opens in this version, and in a copy of it that adds a view, a function and columns."""

import csv
import io
import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.helpers import FIXTURES, fetch_rows, fetch_value, insert_random_photometry, run_oddsky

ROOT = Path(__file__).parents[2]
PACKAGES = ("sql", "schema", "etl", "detectors", "api")
RELEASED_QUERIES = {
    "outliers": "SELECT survey, modality, name, rank, score, reason FROM outliers ORDER BY 1, 2, 4",
    "neighbours": "SELECT name, separation FROM neighbours('SIM_Y1_001_001')",
    "verdicts": "SELECT survey, name, verdict, tag, note FROM verdicts",
}
NEW_FLAG = """
from oddsky.detectors.flags import Flag, ScreeningResult
PhotometryScreen.inspect = lambda _, data: ScreeningResult({int(data.keys[0]): [Flag("new_flag", 1, "")]})
"""


def copy_source(directory):
    for package in PACKAGES:
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / package, directory / "oddsky" / package, ignore=ignored)
    return directory / "oddsky"


def replace_text(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))


def parse_csv(text):
    return list(csv.reader(io.StringIO(text)))


@pytest.fixture(scope="module")
def later_version(tmp_path_factory):
    """Environment variables under which `oddsky` runs the extended copy."""
    source = copy_source(tmp_path_factory.mktemp("later"))
    views = source / "sql" / "views"
    replace_text(views / "outliers.sql", "snr, run_id\n", "snr, run_id, 1 AS added\n")
    replace_text(views / "releases.sql", "checksum, manifest\n", "checksum, manifest, 1 AS added\n")
    replace_text(views / "spectra.sql", "origin, ingested_at\n", "origin, ingested_at, 1 AS added\n")
    (views / "additions.sql").write_text(
        "-- New.\nCREATE OR REPLACE VIEW additions AS\nSELECT added FROM outliers;"
    )
    (source / "sql" / "functions" / "count_added.sql").write_text(
        "-- New.\nCREATE OR REPLACE FUNCTION count_added() RETURNS bigint LANGUAGE sql\n"
        "BEGIN ATOMIC SELECT count(added) FROM outliers; END;"
    )
    replace_text(
        source / "schema" / "views.py", '"release_diff",', '"release_diff", "additions", "count_added",'
    )
    return {"PYTHONPATH": str(source.parent)}


@pytest.fixture
def run_later(later_version, create_database):
    variables = later_version | {"ODDSKY_DATABASE_URL": create_database("template0")}
    return lambda *arguments, **options: run_oddsky(*arguments, **options, **variables)


def test_later_version_restores_imports_verifies_and_drops_fixtures(run_later, old_exports):
    checksum = json.loads((FIXTURES / "expected.json").read_text())["checksum"]
    run_later("db", "restore", FIXTURES / "catalogue.backup")
    assert (
        run_later("release", "import", old_exports / "dr1", "--name", "imported").stdout.strip() == checksum
    )
    assert int(run_later("sql", "SELECT count_added()", "--format", "csv").stdout.split()[1]) > 0
    for release in ("dr1", "imported"):
        assert run_later("release", "verify", release).stdout.strip() == checksum
        for statement in ("TABLE additions", "SELECT count_added()"):
            assert f"{release} has no" in run_later("sql", statement, "--release", release, status=1).stderr
        run_later("release", "drop", release, "--yes")


def test_release_from_later_version_imports(run_later, catalogue, tmp_path):
    (tmp_path / "a.csv").write_text("name,ra,dec,g,r\n1,150.1,2.2,19.2,18.5")
    run_later("ingest", "photometry", tmp_path / "a.csv", "--survey", "s")
    run_later("release", "create", "later")
    run_later("release", "export", "later", tmp_path / "later")
    assert "additions" in catalogue.import_release(tmp_path / "later")["relations"]
    catalogue.verify_release("later")
    catalogue.drop_release("later")


@pytest.mark.parametrize("is_later", [False, True])
def test_full_released_data_returns_expected_results(shared_data, later_version, create_database, is_later):
    directory = shared_data.parent / "released" / "2640819"
    expected = directory / "expected"
    variables = (later_version if is_later else {}) | {"ODDSKY_DATABASE_URL": create_database("template0")}

    def run_command(*arguments):
        return run_oddsky(*arguments, **variables).stdout

    run_command("db", "restore", directory / "catalogue.backup")
    run_command("release", "import", directory / "dr1", "--name", "imported")
    for release in (None, "dr1", "imported"):
        options = ["--release", release] if release else []
        for name, query in RELEASED_QUERIES.items():
            path = expected / (f"dr1.{name}.csv" if release else f"{name}.csv")
            assert parse_csv(run_command("sql", query, "--format", "csv", *options)) == parse_csv(
                path.read_text()
            )
        if release:
            assert run_command("release", "verify", release) == (expected / "verify.txt").read_text()
    if not is_later:  # the copy would have to compile the detectors again
        output = run_command("score", directory / "new_spectrum.fit", "--against", "gama", "--format", "csv")
        pairs = zip(parse_csv(output)[1:], parse_csv((expected / "score.csv").read_text())[1:], strict=True)
        for (name, detector, score, *others), (*key, expected_score, percentile, reason, neighbours) in pairs:
            assert [name, detector, *others] == [*key, percentile, reason, neighbours]
            assert float(score) == pytest.approx(float(expected_score), abs=1e-4)


def test_version_differs_between_commits(tmp_path):
    source = copy_source(tmp_path)
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    subprocess.run([*git, "init", "--quiet"], check=True)
    for message in ("first", "second"):
        subprocess.run([*git, "commit", "--quiet", "--allow-empty", "--message", message], check=True)
        commit = subprocess.check_output([*git, "rev-parse", "--short=7", "HEAD"], text=True).strip()
        assert f"+g{commit}" in run_oddsky("--version", PYTHONPATH=str(tmp_path)).stdout


def test_new_flag_type_is_raised_on_existing_catalogue(catalogue, tmp_path):
    insert_random_photometry(catalogue, "s", 40)
    catalogue.detect("photometry_isolation")
    assert (
        fetch_value(catalogue, "SELECT code_version FROM runs") == run_oddsky("--version").stdout.split()[1]
    )
    source = copy_source(tmp_path)
    with (source / "detectors" / "registry.py").open("a") as registry:
        registry.write(NEW_FLAG)
    run_oddsky("detect", "photometry_isolation", on=catalogue, PYTHONPATH=str(tmp_path))
    assert fetch_rows(catalogue, "SELECT name, flag FROM flags") == [("s0", "new_flag")]
