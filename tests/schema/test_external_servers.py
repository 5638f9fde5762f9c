"""External servers: PostgreSQL 16, pgvector in a separate schema, and PgBouncer."""

import itertools
import json
import os
import signal
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import psycopg
import pytest

from oddsky.api import OddskyError, connect
from oddsky.schema.backup.dump import create_backup, restore_backup
from oddsky.schema.db.connection import get_major_version
from oddsky.schema.server.account import get_server_account
from oddsky.schema.server.binaries import get_bin_directory
from tests.api.web.conftest import start_web_server
from tests.helpers import (
    FIXTURES,
    assert_released_results,
    fetch_value,
    insert_random_photometry,
    require_program,
    run_oddsky,
    wait_until,
)

EXPECTED_CHECKSUM = json.loads((FIXTURES / "expected.json").read_text())["checksum"]
database_numbers = itertools.count()


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def can_connect(url):
    try:
        psycopg.connect(url).close()
    except psycopg.OperationalError:
        return False
    return True


def get_account_options():
    """Return the subprocess options that avoid root, as which neither server can run."""
    uid, gid = get_server_account()
    return {"user": uid, "group": gid} if os.geteuid() == 0 else {}


@contextmanager
def create_server_directory():
    with TemporaryDirectory() as directory:
        os.chown(directory, *get_server_account())
        yield Path(directory)


@contextmanager
def run_server(command, directory, url, stop_signal):
    with subprocess.Popen(
        command, cwd=directory, stderr=subprocess.DEVNULL, **get_account_options()
    ) as process:
        try:
            wait_until(lambda: process.poll() is not None or can_connect(url))
            assert process.poll() is None
            yield
        finally:
            process.send_signal(stop_signal)


@pytest.fixture(scope="module")
def postgres_16_bin_directory():
    return Path(require_program(os.environ.get("ODDSKY_TEST_POSTGRES_16", "postgres-16"))).parent


@pytest.fixture(scope="module")
def postgres_16_port(postgres_16_bin_directory):
    with create_server_directory() as directory:
        initdb_command = [
            postgres_16_bin_directory / "initdb",
            "--pgdata=data",
            "--username=admin",
            "--encoding=UTF8",
        ]
        initdb_command += ["--locale=C", "--no-sync"]
        subprocess.run(
            initdb_command, cwd=directory, check=True, capture_output=True, **get_account_options()
        )
        port = find_free_port()
        command = [postgres_16_bin_directory / "postgres", "-D", "data", "-F"]
        command += ["-p", str(port), "-k", directory, "-h", "127.0.0.1"]
        with run_server(command, directory, f"postgresql://admin@127.0.0.1:{port}/postgres", signal.SIGINT):
            yield port


@pytest.fixture
def create_database_16(postgres_16_port):
    """A function that creates a database with a non-superuser owner and pgvector in `vector_schema`."""

    def create_database(vector_schema="public"):
        name, host = f"owner_{next(database_numbers)}", f"127.0.0.1:{postgres_16_port}"
        with psycopg.connect(f"postgresql://admin@{host}/postgres", autocommit=True) as admin:
            assert get_major_version(admin) == 16
            admin.execute(f"CREATE ROLE {name} LOGIN CREATEROLE")
            admin.execute(f"CREATE DATABASE {name} OWNER {name}")
        with psycopg.connect(f"postgresql://admin@{host}/{name}") as admin:
            admin.execute(
                f"""CREATE SCHEMA IF NOT EXISTS {vector_schema};
                    GRANT USAGE ON SCHEMA {vector_schema} TO PUBLIC;
                    COMMENT ON SCHEMA {vector_schema} IS 'shared';
                    CREATE EXTENSION vector SCHEMA {vector_schema}"""
            )
        return f"postgresql://{name}@{host}/{name}"

    return create_database


def assert_fixture_is_intact(url):
    for release in (None, "dr1"):
        assert_released_results(url, release)
    with connect(url) as catalogue:
        assert catalogue.verify_release("dr1")["checksum"] == EXPECTED_CHECKSUM


@pytest.mark.parametrize(("backup_major", "restore_major"), [(18, 18), (18, 16), (16, 18)])
def test_postgres_16_backup_restores_with_either_client_version(
    create_database_16, postgres_16_bin_directory, tmp_path, backup_major, restore_major
):
    paths = {
        16: f"{postgres_16_bin_directory}:{os.environ['PATH']}",
        18: f"{get_bin_directory()}:{os.environ['PATH']}",
    }
    source_url, target_url = create_database_16(), create_database_16()
    note = "\nSET transaction_timeout = 0;\n"
    with connect(source_url) as catalogue:
        insert_random_photometry(catalogue, "s", 3)
        catalogue.verdict("s1", "ordinary", note=note)
        catalogue.create_release("dr1")
    run_oddsky("db", "backup", tmp_path / "dump", ODDSKY_DATABASE_URL=source_url, PATH=paths[backup_major])
    run_oddsky("db", "restore", tmp_path / "dump", ODDSKY_DATABASE_URL=target_url, PATH=paths[restore_major])
    with connect(target_url) as catalogue:
        catalogue.verify_release("dr1")
        assert fetch_value(catalogue, "SELECT note FROM verdicts") == note


def test_backup_restores_across_versions_and_pgvector_schemas(create_database_16, create_database, tmp_path):
    path = FIXTURES / "catalogue.backup"
    for index, url in enumerate(
        [create_database_16("extensions"), create_database_16("extensions"), create_database("template0")]
    ):
        restore_backup(url, path, overwrite=False)
        assert_fixture_is_intact(url)
        path = tmp_path / f"{index}.dump"
        create_backup(url, path, overwrite=False)


def test_verify_detects_changed_function_after_version_change(create_database_16):
    url = create_database_16()
    restore_backup(url, FIXTURES / "catalogue.backup", overwrite=False)
    with connect(url) as catalogue:
        catalogue.sql("ALTER FUNCTION dr1.latent_of SET search_path = public")
        with pytest.raises(OddskyError, match="dr1, function latent_of"):
            catalogue.verify_release("dr1")


def test_workflow_runs_with_pgvector_off_search_path(create_database_16, tmp_path):
    url = create_database_16("extensions")
    assert "empty" in run_oddsky("status", ODDSKY_DATABASE_URL=url).stderr
    with connect(url) as catalogue:
        insert_random_photometry(catalogue, "s", 30)
        catalogue.detect("photometry_isolation")
        catalogue.create_release("dr1")
        catalogue.import_release(catalogue.export_release("dr1", tmp_path / "dr1"), name="imported")
        with start_web_server(catalogue) as web_client:
            response = web_client.get("/api/imported/sql", query="SELECT * FROM neighbours('s1')")
            assert len(response.json()["rows"]) == 10
    with psycopg.connect(url) as plain_client:
        assert plain_client.execute("SELECT * FROM neighbours('s1')").rowcount == 10


@contextmanager
def run_pgbouncer(url, **settings):
    parameters = psycopg.conninfo.conninfo_to_dict(url)
    settings |= {
        "listen_addr": "127.0.0.1",
        "listen_port": find_free_port(),
        "unix_socket_dir": "",
        "auth_type": "any",
    }
    with create_server_directory() as directory:
        lines = [
            "[databases]",
            f"* = host=127.0.0.1 port={parameters['port']} user={parameters['user']}",
            "[pgbouncer]",
        ]
        (directory / "pgbouncer.ini").write_text(
            "\n".join([*lines, *(f"{key} = {value}" for key, value in settings.items()), ""])
        )
        pooled_url = url.replace(f":{parameters['port']}/", f":{settings['listen_port']}/")
        with run_server(
            [require_program("pgbouncer"), "pgbouncer.ini"], directory, pooled_url, signal.SIGTERM
        ):
            yield pooled_url


@pytest.fixture
def released_url(create_database_16):
    """The URL of a catalogue with 30 sources, whose release dr1 has 3."""
    with connect(create_database_16()) as catalogue:
        insert_random_photometry(catalogue, "s", 3)
        catalogue.create_release("dr1")
        insert_random_photometry(catalogue, "s", 30)
        return catalogue.url


@pytest.mark.parametrize(
    "settings",
    [
        {"pool_mode": "transaction"},
        {"pool_mode": "transaction", "default_pool_size": 1},
        {"pool_mode": "transaction", "server_round_robin": 1, "min_pool_size": 4},
        {"pool_mode": "statement"},
    ],
)
def test_transaction_pooler_is_rejected_without_affecting_other_clients(released_url, settings):
    with run_pgbouncer(released_url, **settings) as url:
        message = run_oddsky("top", "--release", "dr1", status=1, ODDSKY_DATABASE_URL=url).stderr
        assert "pool_mode = session" in message
        with psycopg.connect(url, autocommit=True) as other_client:
            assert other_client.execute("SELECT count(*) FROM sources").fetchone() == (30,)


def test_session_pooler_is_supported(released_url):
    with run_pgbouncer(released_url, pool_mode="session") as url:
        with connect(url, release="dr1") as release:
            assert fetch_value(release, "SELECT count(*) FROM sources") == 3
        with connect(url) as catalogue:
            assert catalogue.detect("photometry_isolation")["ranked"][0] == 30
    with (
        run_pgbouncer(released_url, pool_mode="session", default_pool_size=1) as url,
        connect(url) as catalogue,
    ):
        assert fetch_value(catalogue, "SELECT count(*) FROM sources") == 30
