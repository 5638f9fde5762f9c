"""Helpers that run oddsky and inspect its database."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from oddsky.api import connect
from oddsky.api.cli.main import app
from oddsky.etl.loading.loader import Loader
from oddsky.schema.records import Photometry, Source

PROGRAM = str(Path(sys.executable).with_name("oddsky"))
FIXTURES = Path(__file__).parent / "fixtures" / "2640819"
DIGESTED_VIEWS = (
    "sources",
    "spectra",
    "photometry",
    "cutouts",
    "scores",
    "outliers",
    "excluded",
    "latents",
    "runs",
)


def build_environment(catalogue=None, **variables):
    return os.environ | ({"ODDSKY_DATABASE_URL": catalogue.url} if catalogue else {}) | variables


def run_oddsky(*arguments, on=None, status=0, **variables):
    """Run the command in a subprocess, on the catalogue `on`, and check its exit `status`."""
    result = subprocess.run(
        [PROGRAM, *map(str, arguments)],
        env=build_environment(on, **variables),
        capture_output=True,
        text=True,
    )
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr
    return result


def invoke_cli(catalogue, *arguments):
    """Run a command in this process, which is faster, and return its output. It must succeed."""
    result = CliRunner().invoke(
        app, list(map(str, arguments)), env=build_environment(catalogue), catch_exceptions=False
    )
    assert result.exit_code == 0, result.stderr
    return result.stdout


def fetch_rows(catalogue, query, *parameters):
    return catalogue.connection.execute(query, parameters or None).fetchall()


def fetch_value(catalogue, query, *parameters):
    [(value,)] = fetch_rows(catalogue, query, *parameters)
    return value


def digest_views(catalogue, views=DIGESTED_VIEWS):
    """Return the row count and a digest of each of the `views`."""
    query = "SELECT count(*), md5(string_agg(md5(v::text), '' ORDER BY md5(v::text))) FROM {} AS v"
    return {view: fetch_rows(catalogue, query.format(view)) for view in views}


def insert_sources(catalogue, survey, sources):
    """Store `Source` records as if they had been read from a file."""
    report = Loader(catalogue.connection, survey).load_files([Path("memory")], lambda _: sources)
    assert not report.failures
    return report


def list_gama_files(simulation):
    return sorted(simulation.directory.glob("gama/*/*.fit"))


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"the condition was not met within {seconds} seconds"
        time.sleep(0.005)


def digest_ingested_data(catalogue):
    """Return a digest of everything that ingests store, except timestamps."""
    views = (
        "surveys",
        "sources",
        "spectra",
        "photometry",
        "cutouts",
        "bystanders",
        "labels",
        "survey_lines",
        "requests",
    )
    return digest_views(
        catalogue, [f"(SELECT to_jsonb(row) - 'ingested_at' FROM {view} AS row)" for view in views]
    )


def skip_unless_ci(reason):
    """Skip the test, or fail it in CI, where every requirement is installed."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def require_program(name):
    """Return the path of a program that pip cannot install."""
    if (path := shutil.which(name)) is None:
        skip_unless_ci(f"{name} is not on PATH")
    return path


def insert_random_photometry(catalogue, survey, count):
    """Store `count` sources with gri magnitudes, named after the survey."""
    magnitudes = np.float32(np.random.default_rng(0).normal(20, 0.3, (count, 3)))
    sources = [
        Source(f"{survey}{index}", ra=10.0 + index, dec=0.0, photometry=Photometry(tuple("gri"), row))
        for index, row in enumerate(magnitudes)
    ]
    insert_sources(catalogue, survey, sources)


def write_text(path, text):
    path.write_text(text)
    return path


def assert_released_results(url, release):
    """Check that a restored or imported fixture answers as the version that wrote it did."""
    with connect(url, release=release) as catalogue:
        for query, expected in json.loads((FIXTURES / "expected.json").read_text())["answers"].items():
            # The fixture's other surveys were added after the answers were recorded.
            scopes = (
                f"{view} AS (SELECT * FROM {view} WHERE survey IN ('gama', 'kids'))"
                for view in ("outliers", "scores")
            )
            assert list(map(list, fetch_rows(catalogue, f"WITH {', '.join(scopes)} {query}"))) == expected, (
                query
            )
