"""Backup and restore of a catalogue that has releases."""

import numpy as np
import pytest

from oddsky.api import connect
from oddsky.schema.backup.dump import create_backup, restore_backup
from oddsky.schema.exceptions import DatabaseError
from oddsky.schema.records import Source, Spectrum
from tests.helpers import fetch_rows, insert_sources, run_oddsky
from tests.schema.releases.conftest import compute_result_digests


def test_non_superuser_restores_complete_backup(released_catalogue, create_database, tmp_path):
    flux = np.uint32([0xFFFFFFFF, 1, 0x80000000]).view("f4")  # includes a NaN with a non-standard bit pattern
    insert_sources(
        released_catalogue, "bits", [Source("a", spectrum=Spectrum(flux, np.ones(3, "f4"), None, 4000, 1))]
    )
    released_catalogue.create_release("dr2", surveys="bits")
    released_catalogue.connection.execute(
        "CREATE TABLE user_data AS SELECT 1; CREATE VIEW best AS TABLE dr1.outliers"
    )
    run_oddsky("db", "backup", tmp_path / "a.dump", on=released_catalogue)
    assert "exists" in run_oddsky("db", "backup", tmp_path / "a.dump", on=released_catalogue, status=1).stderr

    url = create_database("template0")
    owner = url.partition("@/")[2].partition("?")[0]
    released_catalogue.connection.execute(
        f"CREATE ROLE {owner} LOGIN; ALTER DATABASE {owner} OWNER TO {owner}"
    )
    with released_catalogue.connection.connect(url) as admin:
        admin.execute("CREATE EXTENSION vector")
    owner_url = url.replace("oddsky@", f"{owner}@")
    restore_backup(owner_url, tmp_path / "a.dump", overwrite=False)
    with connect(owner_url) as restored_catalogue:
        for schema_name in ("public", "dr1"):
            assert compute_result_digests(restored_catalogue, schema_name) == compute_result_digests(
                released_catalogue, schema_name
            )
        for release in ("dr1", "dr2"):
            restored_catalogue.verify_release(release)
        assert fetch_rows(restored_catalogue, "TABLE user_data") == [(1,)]
        restored_catalogue.detect("photometry_urf", survey="kids")
        restored_catalogue.create_release("dr3", surveys="kids")


def test_restore_requires_overwrite_if_database_has_data(released_catalogue, catalogue, tmp_path):
    empty_backup = tmp_path / "empty.dump"
    create_backup(catalogue.url, empty_backup, overwrite=False)
    restore_backup(catalogue.url, empty_backup, overwrite=False)
    catalogue.sql("CREATE SCHEMA user_data CREATE TABLE sources ()")
    for database, existing_data in (
        (released_catalogue, "the survey"),
        (catalogue, "the table user_data.sources"),
    ):
        assert (
            f"has {existing_data}" in run_oddsky("db", "restore", empty_backup, on=database, status=1).stderr
        )
    released_catalogue.verify_release("dr1")
    run_oddsky("db", "restore", empty_backup, "--overwrite", on=released_catalogue)
    assert fetch_rows(released_catalogue, "SELECT count(*), to_regnamespace('dr1') FROM sources") == [
        (0, None)
    ]


def test_invalid_backup_leaves_database_unchanged(released_catalogue, catalogue, tmp_path):
    initial_digests, path = compute_result_digests(released_catalogue, "public"), tmp_path / "a.dump"
    create_backup(released_catalogue.url, path, overwrite=False)
    (tmp_path / "truncated").write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    (tmp_path / "text").write_text("DROP SCHEMA store CASCADE")
    catalogue.sql("UPDATE store.alembic_version SET version_num = '9999'")
    create_backup(catalogue.url, tmp_path / "newer", overwrite=False)
    for name, message in (
        ("truncated", "Nothing was restored"),
        ("text", "text format|valid archive"),
        ("newer", "newer oddsky"),
    ):
        with pytest.raises(DatabaseError, match=message):
            restore_backup(released_catalogue.url, tmp_path / name, overwrite=True)
    assert compute_result_digests(released_catalogue, "public") == initial_digests
