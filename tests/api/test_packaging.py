"""The wheel."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from tests.helpers import build_environment

REPOSITORY_ROOT = Path(__file__).parents[2]
PACKAGES = ("sql", "schema", "etl", "detectors", "api")


def test_wheel_contains_every_file_and_works_outside_repository(tmp_path, create_database):
    source_directory = tmp_path / "source"
    site_directory = tmp_path / "site"
    for package in PACKAGES:
        shutil.copytree(
            REPOSITORY_ROOT / package,
            source_directory / package,
            ignore=shutil.ignore_patterns("__pycache__"),
        )
    expected_files = {
        f"oddsky/{path.relative_to(source_directory)}"
        for path in source_directory.rglob("*")
        if path.is_file()
    }
    for file_name in ("pyproject.toml", "README.md"):
        shutil.copy(REPOSITORY_ROOT / file_name, source_directory)
    build_command = [sys.executable, "-m", "build", "--wheel", "--no-isolation", source_directory]
    subprocess.run(build_command, check=True, capture_output=True)
    with zipfile.ZipFile(next(source_directory.glob("dist/*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if name.startswith("oddsky/")} == expected_files
        wheel.extractall(site_directory)

    script = "import oddsky.api; print(oddsky.api.__file__, len(oddsky.api.connect().sql('TABLE samples')))"
    dependency_directories = [entry for entry in sys.path if entry.endswith("site-packages")]
    environment = build_environment(
        PYTHONPATH=os.pathsep.join([str(site_directory), *dependency_directories]),
        ODDSKY_DATABASE_URL=create_database("template0"),
    )
    # -S disables the editable install's import hook, so only the wheel can supply oddsky.
    process = subprocess.run(
        [sys.executable, "-S", "-c", script], cwd="/", env=environment, capture_output=True, text=True
    )
    assert process.stdout.split() == [str(site_directory / "oddsky/api/__init__.py"), "4"], process.stderr
