"""Atomicity under killed processes and full disks. ODDSKY_CRASH_ROUNDS sets the number of repetitions."""

import os
import random
import resource
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from typing import NamedTuple

import psutil
import psycopg
import pytest

from oddsky.api import Catalogue, connect
from oddsky.schema.backup.dump import create_backup, restore_backup
from oddsky.schema.server.local_server import LocalServer
from tests.helpers import PROGRAM, build_environment, digest_views, fetch_rows, list_gama_files, wait_until

ROUND_COUNT = int(os.environ.get("ODDSKY_CRASH_ROUNDS", 1))
# A failure that comes after the command has finished is repeated with the delay scaled by the next factor.
DELAY_FACTORS = (1, 0.5, 0.1, 0, 0)
OTHER_CLIENTS_QUERY = """SELECT FROM pg_stat_activity
                         WHERE datname = current_database() AND pid <> pg_backend_pid()
                           AND backend_type = 'client backend'"""
ADVISORY_LOCKS_QUERY = "SELECT FROM pg_locks WHERE locktype = 'advisory'"
STATE_RELATIONS = [
    "sources",
    "(SELECT checksum FROM store.spectrum)",
    "(SELECT release FROM releases)",
    "(SELECT nspname FROM pg_namespace WHERE nspname !~ '^pg_')",
]

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="prlimit is available only on Linux")


class RunningCommand(NamedTuple):
    catalogue: Catalogue
    process: subprocess.Popen
    initial_state: dict


@pytest.fixture(scope="module")
def crash_server(tmp_path_factory):
    server = LocalServer(tmp_path_factory.mktemp("crashes"))
    yield server
    server.stop()


@pytest.fixture(scope="module")
def work_directory(crash_server, simulation, tmp_path_factory):
    """A directory with an export and a backup of a release of the small ranked database `unreleased`."""
    directory = tmp_path_factory.mktemp("work")
    with connect(crash_server.ensure_running("source")) as catalogue:
        catalogue.ingest_gama(list_gama_files(simulation)[:60])
        catalogue.detect("spectrum_urf")
    copy_database(crash_server, "source", "unreleased")
    with connect(crash_server.get_url("source")) as catalogue:
        catalogue.create_release("dr1")
        catalogue.export_release("dr1", directory / "dr1", formats=[], pixels=True)
        create_backup(catalogue.url, directory / "released.dump", overwrite=False)
    return directory


def copy_database(server, template, name):
    server.drop_database(name)
    with psycopg.connect(server.get_url("postgres"), autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name} TEMPLATE {template}")


def list_process_tree(pid):
    """Return process `pid` and its children, or an empty list if it has exited."""
    try:
        parent = psutil.Process(pid)
        return [parent, *parent.children()]
    except psutil.NoSuchProcess:
        return []


def list_server_processes(server):
    try:
        return list_process_tree(int((server.data_directory / "postmaster.pid").read_text().split()[0]))
    except FileNotFoundError:  # a full disk has stopped the server
        return []


def kill_processes(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    wait_until(lambda: not any(process.is_running() for process in processes))


def kill_client(client, _server):
    client.kill()
    assert client.wait() in (0, -signal.SIGKILL)


def kill_server(_client, server):
    processes = list_server_processes(server)
    assert processes
    kill_processes(processes)


def simulate_full_disk(client, server):
    """Prevent the server and the client from growing any file, and kill the server once the client exits."""
    server_processes = list_server_processes(server)
    assert server_processes
    # The client is suspended, because it could finish in the time that it takes to limit the server.
    client.send_signal(signal.SIGSTOP)
    for process in list_process_tree(client.pid):
        with suppress(ProcessLookupError):
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (0, 0))
    # Root may lack the permission to limit another account's process, but that account has it.
    owner = server.data_directory.stat()
    account = {"user": owner.st_uid, "group": owner.st_gid} if owner.st_uid != os.geteuid() else {}
    for process in server_processes:
        command = ["prlimit", f"--pid={process.pid}", "--fsize=0"]
        subprocess.run(command, capture_output=True, check=False, **account)  # the process may have exited
    client.send_signal(signal.SIGCONT)
    client.wait()
    kill_processes([*list_server_processes(server), *server_processes])


@contextmanager
def start_command(server, directory, operation):
    """Start `operation` on a new database `work`, and yield once the command holds its first lock."""
    copy_database(server, "template0" if operation == "import" else "unreleased", "work")
    (directory / "new.dump").unlink(missing_ok=True)
    arguments = {
        "create": ["release", "create", "dr1"],
        "import": ["release", "import", directory / "dr1"],
        "backup": ["db", "backup", directory / "new.dump"],
        "restore": ["db", "restore", directory / "released.dump", "--overwrite"],
    }[operation]
    with connect(server.get_url("work")) as catalogue:
        initial_state = digest_views(catalogue, STATE_RELATIONS)
        with subprocess.Popen(
            [PROGRAM, *map(str, arguments)],
            env=build_environment(catalogue),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        ) as process:
            wait_until(lambda: process.poll() is not None or fetch_rows(catalogue, ADVISORY_LOCKS_QUERY))
            yield RunningCommand(catalogue, process, initial_state)


def measure_locked_seconds(server, directory, operation):
    with start_command(server, directory, operation) as command:
        started_at = time.monotonic()
        wait_until(lambda: not fetch_rows(command.catalogue, ADVISORY_LOCKS_QUERY))
        locked_seconds = time.monotonic() - started_at
    assert command.process.returncode == 0
    return locked_seconds


def run_with_failure(server, directory, operation, inject_failure, delay_seconds):
    """Assert that the result is complete or absent. Return whether the failure interrupted the command."""
    with start_command(server, directory, operation) as command:
        time.sleep(delay_seconds)
        was_in_progress = bool(fetch_rows(command.catalogue, ADVISORY_LOCKS_QUERY))
        inject_failure(command.process, server)
    has_failed = command.process.returncode != 0
    url, backup_path = server.ensure_running("work"), directory / "new.dump"
    with connect(url) as catalogue:
        wait_until(lambda: not fetch_rows(catalogue, OTHER_CLIENTS_QUERY))
        if backup_path.exists():
            restore_backup(url, backup_path, overwrite=True)
        has_release = len(catalogue.releases()) > 0
        if has_release:
            catalogue.verify_release("dr1")
        else:
            assert digest_views(catalogue, STATE_RELATIONS) == command.initial_state
    assert has_release or backup_path.exists() or has_failed
    return was_in_progress and has_failed


@pytest.mark.parametrize("operation", ["create", "import", "backup", "restore"])
def test_interrupted_operation_is_atomic(crash_server, work_directory, operation):
    locked_seconds = measure_locked_seconds(crash_server, work_directory, operation)
    rng = random.Random(operation)
    for _ in range(ROUND_COUNT):
        for inject_failure in (kill_client, kill_server, simulate_full_disk):
            delay_seconds = rng.uniform(0, 1.1 * locked_seconds)
            for factor in DELAY_FACTORS:
                if run_with_failure(
                    crash_server, work_directory, operation, inject_failure, factor * delay_seconds
                ):
                    break
            else:
                pytest.fail(f"{inject_failure.__name__} never interrupted {operation}")
