"""Ingesting spectra from a mock of the GAMA archive."""

import itertools
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from oddsky.api import OddskyError, connect
from oddsky.etl.archives import gama, pagination
from oddsky.etl.archives.http import ArchiveUnavailableError, RetryingSession
from tests.etl.archives.server import FAST_FAILURES, SLOW_FAILURES
from tests.helpers import (
    PROGRAM,
    build_environment,
    digest_ingested_data,
    digest_views,
    fetch_rows,
    fetch_value,
    run_oddsky,
    wait_until,
)

SPECTRUM_RELATIONS = ["sources", "(SELECT name, checksum FROM spectra)"]
TUTORIAL_PATH = Path(__file__).parents[3] / "docs/guides/archive-tutorial.md"


def fetch_spectrum_names(catalogue):
    return [name for (name,) in fetch_rows(catalogue, "SELECT name FROM spectra ORDER BY name")]


def apply_thesis_cuts(table):
    return table[(table["NQ"] >= 3) & (table["IS_SBEST"] == 1)]


@pytest.fixture
def expected_digests(archive, create_database):
    """The digests of an ingest without failures."""
    with connect(create_database()) as catalogue:
        assert catalogue.ingest_gama().added == 60
        archive.reset_state()
        return digest_ingested_data(catalogue)


def test_archive_ingest_matches_file_ingest(archive, catalogue, create_database, gama_rows):
    stderr = run_oddsky("ingest", "gama", on=catalogue).stderr
    assert "lists 60 spectra, of which 0 are already stored. Downloading 60, about 6.4 MB." in stderr
    with connect(create_database()) as file_catalogue:
        file_catalogue.ingest_gama(apply_thesis_cuts(gama_rows)["path"].tolist())
        assert digest_views(catalogue, SPECTRUM_RELATIONS) == digest_views(file_catalogue, SPECTRUM_RELATIONS)
    first_name, second_name = gama_rows["SPECID"][:2]
    assert fetch_rows(catalogue, "SELECT name, label FROM labels ORDER BY name, label") == [
        (first_name, "AGN"),
        (first_name, "fringing"),
        (second_name, "other comment"),
    ]
    lines_query = "SELECT h_beta_flux, h_alpha_flux, d4000 FROM survey_lines ORDER BY name LIMIT 2"
    assert fetch_rows(catalogue, lines_query) == [(None, 4, 8), (1, 5, 9)]
    origin = fetch_value(catalogue, "SELECT origin FROM spectra WHERE name = %s", first_name)
    assert origin == f"{archive.url}/data/{first_name}.fit"
    assert fetch_value(catalogue, "SELECT archive_version FROM surveys") == "GAMA DR3"
    request_query = "SELECT row_count FROM requests WHERE request LIKE '%%IS_SBEST = 1%%'"
    assert fetch_value(catalogue, request_query) == 60


@pytest.mark.parametrize("version", ["DR3", "DR4"])
def test_where_limit_and_query_select_spectra(archive, catalogue, gama_rows, version, monkeypatch):
    monkeypatch.setattr(pagination, "ROWS_PER_PAGE", 4)
    default_rows = apply_thesis_cuts(gama_rows)
    where = "Z < 0.2 AND NOT (dec <= -5) AND NQ <> 9 -- nearby"
    catalogue.ingest_gama(archive_version=version, archive_where=where, limit=9)
    assert fetch_spectrum_names(catalogue) == default_rows["SPECID"][default_rows["Z"] < 0.2][:9].tolist()
    catalogue.remove("gama")
    query = f"SELECT SPECID, DEC, URL FROM {gama.TABLES_BY_VERSION[version]['spectra']} WHERE NQ < 3;"
    catalogue.ingest_gama(archive_version=version, query=query)
    assert fetch_spectrum_names(catalogue) == gama_rows["SPECID"][gama_rows["NQ"] < 3].tolist()
    assert archive.find_requested_paths(f"/{version.lower()}/query/")


def test_survey_rejects_second_archive_version(archive, catalogue):
    catalogue.ingest_gama(limit=1)
    with pytest.raises(OddskyError, match="is from GAMA DR3"):
        catalogue.ingest_gama(archive_version="DR4")


@pytest.mark.parametrize("failure", [*SLOW_FAILURES, *FAST_FAILURES])
def test_transient_failures_do_not_change_result(archive, catalogue, expected_digests, failure, monkeypatch):
    monkeypatch.setenv("ODDSKY_ARCHIVE_TIMEOUT", "1")
    failed_directories = set()
    schedule = itertools.cycle([failure, None, None])

    def fail_once_per_directory(path, repeat_count):
        directory, _ = path.rsplit("/", 1)
        if directory in failed_directories:
            return None
        failed_directories.add(directory)
        return failure

    def fail_every_third_request(path, repeat_count):
        return next(schedule) if repeat_count <= 1 else None

    archive.choose_failure = fail_once_per_directory if failure in SLOW_FAILURES else fail_every_third_request
    catalogue.ingest_gama()
    assert max(archive.request_counts.values()) > 1
    assert digest_ingested_data(catalogue) == expected_digests


def test_undisclosed_row_limit_does_not_change_result(archive, catalogue, expected_digests):
    archive.row_limit = 17
    catalogue.ingest_gama()
    assert digest_ingested_data(catalogue) == expected_digests


def test_retry_after_header_delays_retry(archive, catalogue):
    archive.choose_failure = lambda path, repeat_count: (
        "429" if "/data/" in path and repeat_count == 0 else None
    )
    catalogue.ingest_gama(limit=1)
    first_request, second_request = (request for request in archive.request_log if "/data/" in request.path)
    assert second_request.time - first_request.time >= 1


def test_killed_ingest_resumes_without_repeating_downloads(archive, catalogue, expected_digests):
    archive.choose_failure = lambda *_: (
        "timeout" if len(archive.find_requested_paths("/data/")) > 45 else None
    )
    command = [PROGRAM, "ingest", "gama"]
    with subprocess.Popen(command, env=build_environment(catalogue), stderr=subprocess.DEVNULL) as process:
        wait_until(lambda: len(fetch_spectrum_names(catalogue)) >= 40)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    stored_paths = {f"/data/{name}.fit" for name in fetch_spectrum_names(catalogue)}
    assert len(stored_paths) < 60
    archive.reset_state()
    catalogue.ingest_gama()
    assert digest_ingested_data(catalogue) == expected_digests
    assert stored_paths.isdisjoint(archive.find_requested_paths("/data/"))


def test_failed_download_is_reported_and_retried_by_next_ingest(
    archive, catalogue, expected_digests, gama_rows
):
    failing_path = f"/data/{gama_rows['SPECID'][3]}.fit"
    archive.choose_failure = lambda path, _: "html" if path == failing_path else None
    with pytest.raises(OddskyError, match=f"{failing_path}: 6 attempts failed.*Please log in.*59 others"):
        catalogue.ingest_gama()
    archive.reset_state()
    catalogue.ingest_gama()
    assert archive.find_requested_paths("/data/") == [failing_path]
    assert digest_ingested_data(catalogue) == expected_digests


def test_consecutive_failures_abort_ingest(archive, catalogue):
    archive.choose_failure = lambda path, _: "500" if "/data/" in path else None
    with pytest.raises(
        ArchiveUnavailableError, match=r"12 consecutive downloads failed.*HTTP 500: Disk failure"
    ):
        catalogue.ingest_gama()
    assert len(set(archive.find_requested_paths("/data/"))) < 30


def test_query_errors_are_reported_and_not_cached(archive, catalogue):
    with pytest.raises(OddskyError, match="refused the query: MySQL error: no such column: ZZ"):
        catalogue.ingest_gama(archive_where="ZZ > 1")
    assert len(archive.request_log) == 1
    archive.choose_failure = lambda *_: "500"
    with pytest.raises(ArchiveUnavailableError, match="HTTP 500: Disk failure"):
        catalogue.ingest_gama(limit=2)
    archive.reset_state()
    assert catalogue.ingest_gama(limit=2).added == 2


def test_row_count_mismatch_is_error(archive, catalogue):
    archive.row_count_offset = 1
    with pytest.raises(OddskyError, match="60 rows, but the archive reports 61"):
        catalogue.ingest_gama()


def test_failed_line_flux_query_only_logs_warning(archive, catalogue, monkeypatch, caplog):
    monkeypatch.setitem(gama.TABLES_BY_VERSION["DR3"], "lines", "Missing")
    assert catalogue.ingest_gama(limit=3).added == 3
    assert "line fluxes were not fetched: the archive refused the query" in caplog.text
    assert fetch_value(catalogue, "SELECT count(*) FROM labels") == 3


def test_recorded_response_is_parsed(archive, shared_data, monkeypatch):
    directory = shared_data / "gama" / "query_reply"
    monkeypatch.setattr(archive, "handle_gama_query", lambda *_: archive.dispatch_request("GET", "/page", {}))
    archive.files |= {
        "/page": directory / "query_result.html",
        "/dr3/tmp/GAMA_HzVs28.fits": directory / "GAMA_HzVs28.fits",
    }
    with RetryingSession() as session:
        query = gama.GamaClient(session).build_spectra_query(where=None, query=None, limit=None)
        entries = gama.parse_spectrum_entries(query.run_query("SELECT * FROM SpecAll", 5))
    assert len(entries) == 5
    assert (entries[0].name, entries[0].redshift_fields["z"]) == ("131671727225700352", 0.18984)


def test_tutorial_runs_from_archive_to_release(archive, catalogue, tmp_path):
    script = "".join(re.findall(r"(?s)```sh\n(.*?)```", TUTORIAL_PATH.read_text()))
    environment = build_environment(catalogue, PATH=f"{Path(PROGRAM).parent}:{os.defpath}")
    result = subprocess.run(
        ["bash", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.count(fetch_value(catalogue, "SELECT checksum FROM releases")) == 2
    assert fetch_value(catalogue, "SELECT count(*) FROM dr1.evaluations") > 0
