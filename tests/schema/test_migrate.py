"""Migrations, upgrades and table constraints."""

import subprocess
import sys
from pathlib import Path

import psycopg
import pytest
from alembic.script import ScriptDirectory

from oddsky.api import connect
from oddsky.schema.db.revisions import LATEST_REVISION
from oddsky.schema.exceptions import CatalogueStateError
from oddsky.schema.migrate import MIGRATIONS_DIRECTORY, begin_migration, upgrade_database
from oddsky.schema.tables import metadata
from tests.helpers import build_environment, digest_views, fetch_rows, fetch_value, run_oddsky

CONSTRAINTS_AND_INDEXES_QUERY = """
    SELECT conrelid::regclass::text, conname::text, pg_get_constraintdef(oid) FROM pg_constraint
    WHERE connamespace = 'store'::regnamespace AND conname NOT LIKE 'alembic%' AND conrelid::regclass::text
          NOT LIKE '%alembic%'
    UNION ALL SELECT tablename, indexname, indexdef FROM pg_indexes
    WHERE schemaname = 'store' AND tablename NOT LIKE 'alembic%'
    ORDER BY 1, 2, 3
"""


def run_alembic(catalogue_url, *arguments):
    return subprocess.run(
        [sys.executable, "-m", "alembic", *arguments],
        cwd=Path(__file__).parents[2],
        env=build_environment(ODDSKY_DATABASE_URL=catalogue_url),
        capture_output=True,
        text=True,
    )


def test_declared_revision_is_latest_migration():
    assert ScriptDirectory(str(MIGRATIONS_DIRECTORY)).get_heads() == [LATEST_REVISION]


def test_alembic_check_ignores_partitions_and_user_tables(ranked_catalogue):
    ranked_catalogue.sql("CREATE TABLE user_table (name text)")
    result = run_alembic(ranked_catalogue.url, "check")
    assert result.returncode == 0, result.stdout + result.stderr


def test_migrations_create_declared_constraints_and_indexes(catalogue, create_database):
    """Compare the system catalogues, because `alembic check` ignores CHECK constraints."""
    url = create_database("template0")
    with begin_migration(url) as transaction:
        metadata.create_all(transaction)
    with psycopg.connect(url) as connection:
        declared_definitions = connection.execute(CONSTRAINTS_AND_INDEXES_QUERY).fetchall()
    assert len(declared_definitions) > 0
    assert fetch_rows(catalogue, CONSTRAINTS_AND_INDEXES_QUERY) == declared_definitions


def test_alembic_command_creates_complete_catalogue(create_database):
    url = create_database("template0")
    assert run_alembic(url, "upgrade", "head").returncode == 0
    with psycopg.connect(url) as connection:
        assert connection.execute("SELECT count(*) FROM outliers").fetchone() == (0,)


def test_upgrade_replaces_outdated_views_and_keeps_user_data(ranked_catalogue):
    ranked_catalogue.sql("CREATE VIEW user_view AS SELECT name FROM outliers WHERE rank = 1")
    initial_digests = digest_views(ranked_catalogue)
    ranked_catalogue.sql("COMMENT ON SCHEMA store IS 'another version'")
    assert "oddsky db upgrade" in run_oddsky("top", on=ranked_catalogue, status=1).stderr
    run_oddsky("db", "upgrade", on=ranked_catalogue)
    run_oddsky("top", on=ranked_catalogue)
    assert digest_views(ranked_catalogue) == initial_digests
    assert fetch_value(ranked_catalogue, "SELECT count(*) FROM user_view") == 2


@pytest.mark.parametrize("operation", [connect, upgrade_database])
def test_catalogue_from_newer_version_is_rejected(catalogue, operation):
    catalogue.sql("UPDATE store.alembic_version SET version_num = '9999'")
    with pytest.raises(CatalogueStateError, match="newer oddsky"):
        operation(catalogue.url)


def test_user_view_with_published_name_is_not_replaced(create_database):
    url = create_database("template0")
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("CREATE VIEW surveys AS SELECT 'user value' AS survey")
        with pytest.raises(CatalogueStateError, match="already has surveys"):
            connect(url)
        assert connection.execute("SELECT *, to_regnamespace('store') FROM surveys").fetchall() == [
            ("user value", None)
        ]


@pytest.mark.parametrize(
    ("statement", "constraint"),
    [
        ("UPDATE store.source SET ra = 360", "source_position_is_on_the_sky"),
        ("UPDATE store.source SET dec = NULL", "source_position_is_whole"),
        ("UPDATE store.source SET z = 'NaN'", "source_z_is_physical"),
        ("UPDATE store.source SET name = 'same'", "source_name_survey_key"),
        ("UPDATE store.spectrum SET error = error[1:10]", "spectrum_errors_match"),
        ("UPDATE store.spectrum SET step = NULL", "spectrum_has_one_grid"),
        ("UPDATE store.photometry SET mag = mag[1:2]", "photometry_mag_per_band"),
        ("UPDATE store.score SET rank = NULL", "score_ranked_or_not"),
        ("DELETE FROM store.cutout", "source_image_checksum_fkey"),
    ],
)
def test_constraints_reject_invalid_rows(ranked_catalogue, statement, constraint):
    with pytest.raises(psycopg.IntegrityError, match=constraint):
        ranked_catalogue.connection.execute(statement)
