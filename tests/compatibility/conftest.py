import shutil

import pytest

from oddsky.api import connect
from oddsky.schema.backup.dump import restore_backup
from tests.helpers import FIXTURES


@pytest.fixture(scope="session")
def _restored_template(create_database):
    restore_backup(url := create_database("template0"), FIXTURES / "catalogue.backup", overwrite=False)
    with connect(url) as catalogue:
        return catalogue.connection.info.dbname


@pytest.fixture
def restored_catalogue(open_database_copy, _restored_template):
    """The catalogue that the released version backed up, upgraded to this version."""
    return open_database_copy(_restored_template)


@pytest.fixture
def old_exports(tmp_path):
    """A directory that holds the released version's exports, `dr1` and `commented`."""
    for archive in FIXTURES.glob("*.tar.xz"):
        shutil.unpack_archive(archive, tmp_path / "exports", filter="data")
    return tmp_path / "exports"
