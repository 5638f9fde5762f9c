"""The local server after a copy, a reboot, a restart or a full disk."""

import os
import subprocess
import time

import psycopg
import pytest

from oddsky.api import Catalogue, OddskyError, connect
from oddsky.schema.server.local_server import LocalServer
from tests.api.web.conftest import start_web_server
from tests.helpers import fetch_value, insert_random_photometry, run_oddsky

POOL_TIMEOUT_SECONDS = 30  # the wait of a request that relied on a pool's background reconnection


@pytest.fixture
def local_server(tmp_path, monkeypatch):
    monkeypatch.setenv("ODDSKY_HOME", str(tmp_path / "home"))
    server = LocalServer.from_environment()
    with connect() as catalogue:
        insert_random_photometry(catalogue, "s", 3)
        catalogue.create_release("dr1")
    yield server
    server.stop()


def test_commands_on_copy_leave_original_server_running(local_server, tmp_path):
    with psycopg.connect(local_server.get_url(), autocommit=True) as original_connection:
        original_connection.execute("CHECKPOINT")
        for command, expected_text in ((["db", "stop"], "was not running"), (["status"], "photometry")):
            copied_home = tmp_path / command[0]
            subprocess.run(["cp", "-a", local_server.home, copied_home], check=True)
            try:
                output = run_oddsky(*command, ODDSKY_HOME=str(copied_home))
            finally:
                LocalServer(copied_home).stop()
            assert expected_text in output.stdout + output.stderr
            assert original_connection.execute("SELECT count(*) FROM sources").fetchone() == (3,)


def test_stale_pid_file_does_not_signal_unrelated_process(local_server):
    pid_file = local_server.data_directory / "postmaster.pid"
    _, *other_lines = pid_file.read_text().splitlines(keepends=True)
    owner_uid = pid_file.stat().st_uid
    local_server.stop()
    with subprocess.Popen(
        ["sleep", "600"], user=owner_uid if os.geteuid() == 0 else None
    ) as unrelated_process:
        try:
            pid_file.write_text("".join([f"{unrelated_process.pid}\n", *other_lines]))
            os.chown(pid_file, owner_uid, -1)
            assert "was not running" in run_oddsky("db", "stop").stderr
            assert "photometry" in run_oddsky("status").stdout
            assert unrelated_process.poll() is None
        finally:
            unrelated_process.kill()


def test_open_catalogue_reconnects_to_its_release(local_server):
    with connect(release="dr1") as release, connect(local_server.get_url()) as url_catalogue:
        local_server.stop()
        for method in (
            url_catalogue.status,
            url_catalogue.detect,
            url_catalogue.prune,
            lambda: url_catalogue.flag("s1", exclude=True),
        ):
            with pytest.raises(OddskyError, match="Cannot reach the database"):
                method()
        assert release.sql("SELECT current_schema::text AS name")["name"][0] == "dr1"  # it starts the server
        assert len(url_catalogue.cone(10, 0, 1)) == 1
    with pytest.raises(OddskyError, match="closed"):
        url_catalogue.status()


def test_every_public_method_translates_database_errors():
    methods = {name: getattr(Catalogue, name) for name in dir(Catalogue) if not name.startswith("_")}
    assert [
        name for name, method in methods.items() if callable(method) and not hasattr(method, "__wrapped__")
    ] == ["close"]


def test_serve_returns_503_during_outage_and_recovers(local_server):
    requests = [
        ("/api/releases", {}),
        ("/r/dr1/sql", {"query": "TABLE sources"}),
        ("/tap/tables", {}),
        ("/scs/live", {"RA": 10, "DEC": 0, "SR": 1}),
    ]
    with connect() as catalogue, start_web_server(catalogue) as web_client:
        web_client.get("/api/releases")
        local_server.stop()
        started_at = time.monotonic()
        for path, parameters in requests:
            web_client.get(path, 503, **parameters)
        assert time.monotonic() - started_at < POOL_TIMEOUT_SECONDS
        local_server.ensure_running()
        for path, parameters in requests:
            web_client.get(path, **parameters)


@pytest.fixture
def small_disk(tmp_path):
    directory = tmp_path / "disk"
    directory.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=120m", "tmpfs", directory], capture_output=True
    ).returncode:
        pytest.skip("this account cannot mount a tmpfs")
    yield directory
    subprocess.run(["umount", "--lazy", directory], check=True)


def test_full_disk_is_reported_and_loses_no_data(small_disk, monkeypatch):
    monkeypatch.setenv("ODDSKY_HOME", str(small_disk / "home"))
    filler_path = small_disk / "filler"
    try:
        with connect() as catalogue:
            insert_random_photometry(catalogue, "s", 3)
            with pytest.raises(OSError, match="No space"):
                filler_path.write_bytes(bytes(120 << 20))
            statement = "CREATE TABLE large AS SELECT generate_series(1, 1000000)"
            assert "disk is full" in run_oddsky("sql", statement, status=1).stderr
            LocalServer.from_environment().stop()
            with pytest.raises(OSError, match="No space"):
                (small_disk / "rest").write_bytes(bytes(120 << 20))
            assert "disk is full" in run_oddsky("status", status=1).stderr
            filler_path.unlink()
            assert fetch_value(catalogue, "SELECT count(*) FROM sources") == 3
    finally:
        LocalServer.from_environment().stop()
