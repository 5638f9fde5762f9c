"""Fixtures that give each test a new database, on a real PostgreSQL server that the session owns."""

import itertools
import os
import re
import subprocess
from pathlib import Path

import psycopg
import pytest
from hypothesis import settings

from oddsky.api import connect
from oddsky.etl.archives import urls
from oddsky.etl.simulation.survey import Simulation
from oddsky.schema.server.local_server import LocalServer
from tests.helpers import require_program, skip_unless_ci

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
database_numbers = itertools.count()

# These groups start first, so that the workers finish at about the same time.
SLOWEST_GROUPS = ("trained", "test_dca", "test_injected_anomalies", "test_gama", "test_crashes", "test_vae")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Group tests by file, and all users of the trained catalogue together, so fixtures are built once."""

    def get_group_name(item):
        return "trained" if "_trained_template" in item.fixturenames else item.path.stem

    for item in items:
        item.add_marker(pytest.mark.xdist_group(get_group_name(item)))
    items.sort(key=lambda item: (*SLOWEST_GROUPS, get_group_name(item)).index(get_group_name(item)))


@pytest.fixture(scope="session", autouse=True)
def server(tmp_path_factory):
    """A local server in a temporary ODDSKY_HOME, so that no test reaches the developer's catalogue."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ODDSKY_HOME", str(tmp_path_factory.mktemp("home")))
        patch.delenv("ODDSKY_DATABASE_URL", raising=False)
        for variable in urls.DEFAULT_URLS:  # no test reaches an archive either
            patch.setenv(variable, "no-archive")
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # otherwise each command recompiles
        server = LocalServer.from_environment()
        with psycopg.connect(server.ensure_running("postgres"), autocommit=True) as admin:
            admin.execute("ALTER SYSTEM SET fsync = off")  # tests of crashes have servers of their own
            admin.execute("SELECT pg_reload_conf()")
        yield server
        server.stop()


@pytest.fixture(scope="session")
def create_database(server):
    """A function that copies a template database, by default an empty catalogue, and returns its URL."""
    connect(server.ensure_running("blank")).close()

    def copy_template(template="blank"):
        name = f"test_{os.getpid()}_{next(database_numbers)}"
        with psycopg.connect(server.get_url("postgres"), autocommit=True) as admin:
            admin.execute(f"CREATE DATABASE {name} TEMPLATE {template} STRATEGY file_copy")
        return server.get_url(name)

    return copy_template


@pytest.fixture
def open_database_copy(server, create_database):
    """A function that opens a copy of a template database, which is dropped after the test."""
    open_catalogues = {}

    def open_copy(template):
        catalogue = connect(create_database(template))
        open_catalogues[catalogue.connection.info.dbname] = catalogue
        return catalogue

    yield open_copy
    for name, catalogue in open_catalogues.items():
        catalogue.close()
        server.drop_database(name)


@pytest.fixture
def catalogue(open_database_copy):
    return open_database_copy("blank")


@pytest.fixture(scope="session")
def simulation(tmp_path_factory):
    simulation = Simulation(tmp_path_factory.mktemp("simulation"), spectra=400, sources=900, seed=5)
    simulation.write()
    return simulation


@pytest.fixture(scope="session")
def _ranked_template(server, simulation):
    with connect(server.ensure_running("ranked")) as catalogue:
        catalogue.ingest_gama(simulation.directory / "gama")
        catalogue.ingest_kids(simulation.directory / "kids")
        catalogue.detect("spectrum_urf", "photometry_urf")
    return "ranked"


@pytest.fixture
def ranked_catalogue(open_database_copy, _ranked_template):
    """The simulated surveys, ingested and ranked by the forests."""
    return open_database_copy(_ranked_template)


@pytest.fixture(scope="session")
def _trained_template(server, create_database, _ranked_template):
    with connect(create_database(_ranked_template)) as catalogue:
        catalogue.detect(settings={"epochs": 6})
        return catalogue.connection.info.dbname


@pytest.fixture
def trained_catalogue(open_database_copy, _trained_template):
    """The simulated surveys, ranked by every detector. The networks are trained for only six epochs."""
    return open_database_copy(_trained_template)


@pytest.fixture(scope="session")
def shared_data():
    """The directory of real data, which is not part of the repository."""
    if not SHARED_DATA.is_dir():
        skip_unless_ci("../shared/data does not exist")
    return SHARED_DATA


@pytest.fixture(scope="session")
def stilts():
    """A function that runs a STILTS command and returns its output."""

    def run_stilts(*arguments):
        environment = os.environ | {
            "_JAVA_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
        }  # faster start-up
        result = subprocess.run(
            [require_program("stilts"), *map(str, arguments)],
            env=environment,
            capture_output=True,
            text=True,
            check=True,
        )
        return result.stdout + re.sub(r"Picked up _JAVA_OPTIONS.*\n", "", result.stderr)

    require_program("stilts")
    return run_stilts
