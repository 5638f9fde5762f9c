"""Directory locks, scratch directories and atomic writes."""

import subprocess
import sys

import pytest
from filelock import FileLock, Timeout

from oddsky.schema.filesystem import (
    DIRECTORY_LOCK_NAME,
    create_scratch_directory,
    lock_directory,
    write_atomically,
)

HOLD_LOCKS_SCRIPT = """
import subprocess, sys
from pathlib import Path
from oddsky.schema.filesystem import create_scratch_directory, lock_directory
parent = Path(sys.argv[1])
with lock_directory(parent), create_scratch_directory(parent) as scratch_directory:
    # The child outlives this process, until its standard input closes.
    child = subprocess.Popen(["cat"], stdout=subprocess.DEVNULL, close_fds=False)
    print(scratch_directory.name, flush=True)
    child.wait()
"""


def test_killed_process_releases_its_locks_although_its_child_survives(tmp_path):
    lock = FileLock(tmp_path / DIRECTORY_LOCK_NAME, blocking=False)
    command = [sys.executable, "-c", HOLD_LOCKS_SCRIPT, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        scratch_directory = tmp_path / process.stdout.readline().strip()
        with pytest.raises(Timeout, match=DIRECTORY_LOCK_NAME):
            lock.acquire()
        with create_scratch_directory(tmp_path):
            assert scratch_directory.is_dir()
        process.kill()
        process.wait()
        with lock, create_scratch_directory(tmp_path):
            assert not scratch_directory.exists()


def test_scratch_directory_survives_another_in_the_same_process(tmp_path):
    with create_scratch_directory(tmp_path) as first_directory, create_scratch_directory(tmp_path):
        assert first_directory.is_dir()
    assert list(tmp_path.iterdir()) == []


def test_directory_lock_is_released_after_the_block(tmp_path):
    with lock_directory(tmp_path):
        pass
    with FileLock(tmp_path / DIRECTORY_LOCK_NAME, blocking=False) as lock:
        assert lock.is_locked


def test_failed_atomic_write_keeps_the_existing_file(tmp_path):
    path = tmp_path / "table.csv"

    def write_text(text, *, must_fail):
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(text)
            if must_fail:
                raise OSError("disk full")

    write_text("old", must_fail=False)
    with pytest.raises(OSError, match="disk full"):
        write_text("new", must_fail=True)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")
