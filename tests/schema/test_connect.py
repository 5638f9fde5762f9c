"""Connecting: URLs, server requirements and privileges."""

import psycopg
import pytest

from oddsky.api import connect
from oddsky.schema.db.connection import require_versions
from oddsky.schema.exceptions import ConfigurationError
from tests.helpers import fetch_value, run_oddsky


@pytest.mark.parametrize(
    ("postgres_version", "pgvector_version", "message"),
    [(14, "0.8.1", "PostgreSQL 14"), (15, "0.7.4", "pgvector 0.7.4"), (18, None, "no pgvector")],
)
def test_unsupported_server_version_is_rejected(postgres_version, pgvector_version, message):
    with pytest.raises(ConfigurationError, match=message):
        require_versions(postgres_version, pgvector_version)


def test_workflow_needs_no_superuser_once_pgvector_exists(create_database, simulation):
    url = create_database("template0")
    owner_url = url.replace("//oddsky@", "//astronomer@")
    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute(f"CREATE ROLE astronomer LOGIN; ALTER DATABASE {admin.info.dbname} OWNER TO astronomer")
        with pytest.raises(ConfigurationError, match="CREATE EXTENSION vector"):
            connect(owner_url)
        admin.execute("CREATE EXTENSION vector")
    with connect(owner_url) as catalogue:
        catalogue.ingest_kids(simulation.directory / "kids")
        catalogue.detect("photometry_urf")
        name = catalogue.top(1)["name"][0]
    assert run_oddsky("similar", name, "--format", "csv", on=catalogue).stdout.count("\n") == 11


def test_connect_accepts_sqlalchemy_url(catalogue):
    with connect(catalogue.url.replace("postgresql:", "postgresql+psycopg:")) as second_catalogue:
        assert fetch_value(second_catalogue, "SELECT current_database()") == catalogue.connection.info.dbname


def test_invalid_url_error_omits_password(tmp_path):
    for url in ("postgres//me:hunter2@x", f"postgresql://me:hunter2@/db?host={tmp_path}"):
        message = run_oddsky("status", status=1, ODDSKY_DATABASE_URL=url).stderr
        assert "database" in message
        assert "hunter2" not in message
