"""SIGKILL in a transaction: the views show only complete files and runs, and a rerun completes the work."""

import signal
import subprocess
from contextlib import contextmanager

import psycopg
import pytest

from tests.helpers import PROGRAM, build_environment, digest_views, fetch_rows, fetch_value, wait_until

CHECKSUMS_QUERY = """SELECT survey, name, checksum FROM spectra
                     UNION ALL SELECT survey, name, checksum FROM cutouts ORDER BY survey, name"""
LOCK_KEY = 12345
LOCK_WAITERS_QUERY = f"SELECT FROM pg_locks WHERE objid = {LOCK_KEY} AND NOT granted"


@contextmanager
def block_writes(catalogue, table, event, condition="true"):
    """Block any transaction at the INSERT or UPDATE (`event`) of a row of `table` that meets `condition`."""
    catalogue.connection.execute(
        f"""CREATE FUNCTION wait_for_lock() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN PERFORM pg_advisory_xact_lock({LOCK_KEY}); RETURN NEW; END';
            CREATE TRIGGER block_write BEFORE {event} ON store.{table} FOR EACH ROW WHEN ({condition})
            EXECUTE FUNCTION wait_for_lock()"""
    )
    with psycopg.connect(catalogue.url) as lock_connection:
        lock_connection.execute(f"SELECT pg_advisory_lock({LOCK_KEY})")
        yield


def kill_when_blocked(catalogue, *arguments):
    """Run a command until `block_writes` blocks it, kill it, and wait for its transaction to end."""
    with subprocess.Popen([PROGRAM, *map(str, arguments)], env=build_environment(catalogue)) as process:
        wait_until(lambda: fetch_rows(catalogue, LOCK_WAITERS_QUERY))
        process.kill()
    assert process.returncode == -signal.SIGKILL
    wait_until(lambda: not fetch_rows(catalogue, LOCK_WAITERS_QUERY))


def test_killed_ingest_stores_only_complete_files_and_can_be_resumed(catalogue, ranked_catalogue, simulation):
    gama_directory = simulation.directory / "gama"
    kids_directory = simulation.directory / "kids"
    blocking_condition = "NEW.name = 'SIM_Y1_001_333' OR NEW.image_checksum IS NOT NULL"
    with block_writes(catalogue, "source", "INSERT", blocking_condition):
        kill_when_blocked(catalogue, "ingest", "gama", gama_directory)
        kill_when_blocked(catalogue, "ingest", "kids", kids_directory)
    stored_rows = fetch_rows(catalogue, CHECKSUMS_QUERY)
    assert 0 < len(stored_rows) < 400
    assert set(stored_rows) < set(fetch_rows(ranked_catalogue, CHECKSUMS_QUERY))
    assert fetch_value(catalogue, "SELECT count(*) FROM store.spectrum") == len(stored_rows)
    assert fetch_value(catalogue, "SELECT count(*) FROM store.cutout") == 0
    assert fetch_value(catalogue, "SELECT count(*) FROM photometry") == 900

    catalogue.ingest_gama(gama_directory)
    catalogue.ingest_kids(kids_directory)
    assert fetch_rows(catalogue, CHECKSUMS_QUERY) == fetch_rows(ranked_catalogue, CHECKSUMS_QUERY)
    assert digest_views(catalogue, ["sources"]) == digest_views(ranked_catalogue, ["sources"])


@pytest.mark.parametrize(
    ("table", "event"), [("run", "INSERT"), ("latent", "INSERT"), ("headline", "UPDATE")]
)
def test_killed_detect_changes_no_view_and_can_be_repeated(ranked_catalogue, table, event):
    views = ("scores", "outliers", "excluded", "latents", "runs", "samples", "importances")
    original_digests = digest_views(ranked_catalogue, views)
    with block_writes(ranked_catalogue, table, event):
        kill_when_blocked(
            ranked_catalogue, "detect", "photometry_urf", "--where", "mag_r < 21.5", "--headline"
        )
        assert digest_views(ranked_catalogue, views) == original_digests
    assert digest_views(ranked_catalogue, views) == original_digests
    ranked_catalogue.detect("photometry_urf", where="mag_r < 21.5", headline=True)
    assert (
        fetch_value(ranked_catalogue, "SELECT max(mag_r) FROM outliers JOIN sources USING (survey, name)")
        < 21.5
    )
