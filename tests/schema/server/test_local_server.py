"""Installation, startup and shutdown of the local server."""

import os
import shutil
import signal
import stat
import subprocess

import psycopg
import pytest

from oddsky.api import connect
from oddsky.schema.exceptions import ConfigurationError
from oddsky.schema.server import binaries
from oddsky.schema.server.local_server import LocalServer
from tests.helpers import PROGRAM, build_environment, fetch_value, run_oddsky, wait_until


@pytest.fixture
def private_server(tmp_path):
    """A server whose home is too long for a socket path, contains a space, and has a mode 0700 parent."""
    tmp_path.chmod(0o700)
    server = LocalServer(tmp_path / ("a long name " * 10).strip())
    yield server
    server.stop()


def test_concurrent_first_commands_start_one_private_durable_server(private_server):
    variables = build_environment(ODDSKY_HOME=str(private_server.home))
    processes = [
        subprocess.Popen([PROGRAM, "db", "url"], env=variables, stdout=subprocess.PIPE, text=True)
        for _ in range(2)
    ]
    assert [process.communicate(timeout=300)[0].strip() for process in processes] == [
        private_server.get_url()
    ] * 2

    with connect(private_server.get_url()) as catalogue:
        assert fetch_value(catalogue, "SHOW fsync") == "on"
        assert fetch_value(catalogue, "SHOW listen_addresses") == ""
    assert (private_server.data_directory / "PG_VERSION").is_file()
    for directory in (private_server.socket_directory, private_server.home.parent):
        assert stat.S_IMODE(directory.stat().st_mode) == 0o700

    home_variables = {"ODDSKY_HOME": str(private_server.home)}
    assert "has stopped" in run_oddsky("db", "stop", **home_variables).stderr
    assert "was not running" in run_oddsky("db", "stop", **home_variables).stderr
    assert run_oddsky("db", "psql", "-Atc", "SELECT count(*) FROM samples", **home_variables).stdout == "4\n"


def test_server_restarts_after_crash_or_deleted_socket(private_server):
    with psycopg.connect(private_server.ensure_running()) as connection:
        connection.execute("CREATE TABLE persistent AS SELECT 7")
    postmaster_pid = int((private_server.data_directory / "postmaster.pid").read_text().split()[0])
    os.kill(postmaster_pid, signal.SIGKILL)
    wait_until(lambda: not private_server._is_running())

    for _ in range(2):
        with psycopg.connect(private_server.ensure_running()) as connection:
            assert connection.execute("TABLE persistent").fetchall() == [(7,)]
        shutil.rmtree(private_server.socket_directory)


def test_accessible_socket_directory_is_rejected(private_server):
    private_server.ensure_running()
    private_server.socket_directory.chmod(0o777)
    with pytest.raises(ConfigurationError, match="not private"):
        private_server.ensure_running()


def test_missing_postgres_error_lists_installation_options(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(binaries, "WHEEL_PACKAGE", "not_installed")
    with pytest.raises(ConfigurationError, match=r"micromamba.*`postgres` extra.*ODDSKY_DATABASE_URL"):
        binaries.ensure_installed(tmp_path / "cache")
