"""Query results written as files."""

import csv
import json

import numpy as np
import pyarrow.parquet
import pytest
from astropy.table import Table

from oddsky.etl.writers.table_files import create_writer
from tests.helpers import run_oddsky

# The offset selects rows of both surveys, so that columns have both values and NULLs.
MIXED_TYPES_QUERY = """
    SELECT name, ra, mag_u, fibre, is_best, 'Å' AS unit, now() AS time, 9007199254740993 AS long
    FROM sources ORDER BY name LIMIT 6 OFFSET 897
"""


def read_columns(path):
    if path.suffix == ".parquet":
        return pyarrow.parquet.read_table(path).to_pydict()
    return {column.name: column.tolist() for column in Table.read(path).itercols()}


@pytest.mark.parametrize("suffix", [".csv", ".ecsv", ".fits", ".vot", ".parquet"])
def test_values_and_nulls_round_trip(ranked_catalogue, tmp_path, suffix):
    table, path = ranked_catalogue.sql(MIXED_TYPES_QUERY), tmp_path / f"result{suffix}"
    create_writer(path)(table)
    columns = read_columns(path)
    for name in ("name", "ra", "fibre", "long"):
        assert columns[name] == table[name].tolist()
    assert columns["mag_u"] == pytest.approx(table["mag_u"].tolist())
    assert None in columns["fibre"]
    if suffix in (".ecsv", ".fits", ".vot"):
        assert Table.read(path)["ra"].unit == "deg"


@pytest.mark.parametrize("suffix", [".ecsv", ".fits", ".vot", ".parquet"])
@pytest.mark.parametrize(
    "query",
    [
        "SELECT embedding FROM latents WHERE survey = 'gama' LIMIT 2",
        "SELECT pixels FROM cutouts LIMIT 2",
        "SELECT flux[100:100 + fibre] FROM spectra JOIN sources USING (survey, name) LIMIT 2",
    ],
    ids=["vector", "two-dimensional", "ragged"],
)
def test_arrays_round_trip(ranked_catalogue, tmp_path, suffix, query):
    table, path = ranked_catalogue.sql(query), tmp_path / f"result{suffix}"
    create_writer(path)(table)
    [arrays] = read_columns(path).values()
    assert len(arrays) == 2
    for actual, expected in zip(arrays, table.columns[0], strict=True):
        np.testing.assert_allclose(np.array(actual, float), expected, rtol=1e-6)


def test_formulas_and_terminal_codes_are_escaped(catalogue, tmp_path):
    query = "SELECT '=1+1' AS \"@a\", -5 AS b, E'\\x1b[2J' AS c, 'NaN'::float8 AS d"
    run_oddsky("sql", query, "-o", tmp_path / "a.csv", on=catalogue)
    printed_csv = run_oddsky("sql", query, "--format", "csv", on=catalogue).stdout
    for text in (printed_csv, (tmp_path / "a.csv").read_text()):
        assert [row[:2] for row in csv.reader(text.splitlines())] == [["'@a", "b"], ["'=1+1", "-5"]]
    printed_table = run_oddsky("sql", query, on=catalogue).stdout
    assert "=1+1" in printed_table
    assert "\x1b" not in printed_table
    objects = json.loads(run_oddsky("sql", query, "--format", "json", on=catalogue).stdout)
    assert objects == [{"@a": "=1+1", "b": -5, "c": "\x1b[2J", "d": None}]


def test_failed_query_preserves_existing_file(catalogue, tmp_path):
    path = tmp_path / "a.fits"
    path.write_text("original")
    assert "division by zero" in run_oddsky("sql", "SELECT 1/0", "-o", path, on=catalogue, status=1).stderr
    assert path.read_text() == "original"


def test_unsupported_suffix_error_lists_formats(catalogue, tmp_path):
    result = run_oddsky("sql", "SELECT 1", "-o", tmp_path / "a.xlsx", on=catalogue, status=1)
    assert ".parquet, got '.xlsx'" in result.stderr
