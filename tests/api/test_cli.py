"""The command line: its output, its errors and its imports."""

import json
import subprocess
import sys

import pytest

from tests.helpers import build_environment, fetch_rows, insert_random_photometry, invoke_cli, run_oddsky

HEAVY_LIBRARIES = {"numpy", "astropy", "numba", "sqlalchemy", "scipy"}


def list_imported_modules(catalogue, arguments):
    script = f"""import sys; from oddsky.api.cli.main import app
app({arguments!r}, standalone_mode=False); print(*sys.modules)"""
    process = subprocess.run(
        [sys.executable, "-c", script],
        env=build_environment(catalogue),
        capture_output=True,
        text=True,
        check=True,
    )
    module_names = set(process.stdout.split())
    assert "psycopg" in module_names
    return module_names


def fetch_json_output(catalogue, *arguments):
    return json.loads(run_oddsky(*arguments, "--format", "json", on=catalogue).stdout)


def test_top_agrees_between_sql_python_and_cli(ranked_catalogue):
    expected_rows = fetch_rows(
        ranked_catalogue, "SELECT name FROM outliers WHERE survey = 'gama' AND z > 0.2 ORDER BY rank LIMIT 4"
    )
    table = ranked_catalogue.top(4, survey="gama", where="z > 0.2")
    cli_rows = fetch_json_output(ranked_catalogue, "top", "-n", 4, "--survey", "gama", "--where", "z > 0.2")
    assert len(expected_rows) == 4
    assert [name for (name,) in expected_rows] == list(table["name"]) == [row["name"] for row in cli_rows]


def test_top_prints_each_ranking_with_untruncated_names_and_no_messages(ranked_catalogue):
    process = run_oddsky("top", on=ranked_catalogue)
    names = ranked_catalogue.top()["name"]
    assert (len(process.stdout.splitlines()), len(names), process.stderr) == (22, 20, "")
    assert all(name in process.stdout for name in names)


def test_similar_applies_where_condition(ranked_catalogue):
    neighbours = fetch_json_output(
        ranked_catalogue, "similar", "SIM_Y1_001_001", "-k", 3, "--where", "z > 0.3"
    )
    assert len(neighbours) == 3
    assert all(row["z"] > 0.3 for row in neighbours)


def test_status_accounts_for_every_source(ranked_catalogue):
    ranked_catalogue.flag(ranked_catalogue.top(1, survey="gama")["name"][0], exclude=True)
    rows = fetch_json_output(ranked_catalogue, "status")
    assert {(row["survey"], row["modality"]): row["sources"] for row in rows} == {
        ("gama", "spectrum"): 400,
        ("kids", "photometry"): 900,
        ("kids", "image"): 900,
    }
    assert all(row["ranked"] + row["excluded"] + row["not_yet_scored"] == row["sources"] for row in rows)
    assert sum(row["ranked"] for row in rows) == len(ranked_catalogue.sql("TABLE outliers"))


def test_sql_prints_result_of_last_statement(catalogue):
    output = invoke_cli(catalogue, "sql", "SELECT 1 AS a; SELECT 2 AS b", "--format", "csv")
    assert output == "b\n2\n"


def test_sql_rejects_output_path_before_running_statement(catalogue, tmp_path):
    run_oddsky("sql", "CREATE TABLE created ()", "-o", tmp_path / "result.xlsx", on=catalogue, status=1)
    assert fetch_rows(catalogue, "SELECT to_regclass('created')") == [(None,)]


def test_release_diff_summarises_table_and_itemises_csv(catalogue):
    insert_random_photometry(catalogue, "old", 1)
    catalogue.create_release("dr1")
    insert_random_photometry(catalogue, "new", 4)
    _header, _rule, summary_line = invoke_cli(catalogue, "release", "diff", "dr1").splitlines()
    assert "source added" in summary_line
    assert summary_line.endswith(", ...")
    assert invoke_cli(catalogue, "release", "diff", "dr1", "--format", "csv").count("source added") == 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["top", "--survey", "gamma"], "Unknown survey 'gamma'"),
        (["top", "--modality", "spectra"], "Unknown modality"),
        (["similar", "nobody"], "no source is called 'nobody'"),
        (["sql", "SELECT * FROM outlier"], 'relation "outlier" does not exist'),
        (["detect"], "nothing to rank yet"),
        (["ingest", "kids", "--images", "a.fits", "--survey", "mine"], "Unknown survey 'mine'"),
    ],
)
def test_user_error_prints_one_line_on_stderr(catalogue, arguments, message):
    process = run_oddsky(*arguments, on=catalogue, status=1)
    assert message in process.stderr
    assert (process.stdout, process.stderr.count("\n")) == ("", 1)


@pytest.mark.parametrize(
    "arguments",
    [["top"], ["status"], ["similar", "SIM_Y1_001_001"], ["sql", "SELECT 1"], ["release", "list"]],
    ids=" ".join,
)
def test_query_command_imports_no_heavy_library(ranked_catalogue, arguments):
    assert not HEAVY_LIBRARIES & list_imported_modules(ranked_catalogue, arguments)


def test_gama_ingest_and_release_verification_do_not_import_astropy(ranked_catalogue, simulation):
    ranked_catalogue.create_release("dr1")
    ingest_arguments = ["ingest", "gama", str(simulation.directory / "gama")]
    for arguments in (ingest_arguments, ["release", "verify", "dr1"]):
        assert "astropy" not in list_imported_modules(ranked_catalogue, arguments)
