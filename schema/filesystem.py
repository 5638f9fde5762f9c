"""File system access that is safe against crashes and concurrent processes."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import platformdirs

SCRATCH_PREFIX = ".oddsky-draft-"
SCRATCH_LOCK_NAME = ".in-use"
DIRECTORY_LOCK_NAME = ".lock"


def get_data_directory() -> Path:
    """Return ODDSKY_HOME or, if it is not set, the platform's user data directory."""
    return Path(os.environ.get("ODDSKY_HOME") or platformdirs.user_data_path("oddsky")).expanduser().resolve()


def lock_directory(directory: Path) -> AbstractContextManager[object]:
    """Return a context manager that waits for an exclusive inter-process lock on `directory`.

    A program that is started inside the block, such as the database server, does not inherit the lock.
    """
    return _create_file_lock(directory / DIRECTORY_LOCK_NAME)


@contextmanager
def create_scratch_directory(parent: Path) -> Iterator[Path]:
    """Yield a private temporary directory in `parent`, and delete it afterwards.

    Scratch directories that killed processes left in `parent` are deleted first.
    """
    for lock_path in parent.glob(f"{SCRATCH_PREFIX}*/{SCRATCH_LOCK_NAME}"):
        # filelock.Timeout is an OSError. It means that the directory's process is still running.
        with suppress(OSError), _create_file_lock(lock_path, blocking=False):
            shutil.rmtree(lock_path.parent)
    # Once the lock is released, another process may be deleting the directory too.
    with tempfile.TemporaryDirectory(
        dir=parent, prefix=SCRATCH_PREFIX, ignore_cleanup_errors=True
    ) as directory_name:
        # The file gets its final name only once it is locked, so no other process can find it unlocked.
        new_lock_path = Path(directory_name, ".new")
        with _create_file_lock(new_lock_path):
            new_lock_path.rename(Path(directory_name, SCRATCH_LOCK_NAME))
            yield Path(directory_name)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a new file or directory, and move it to `path` if the block succeeds."""
    with create_scratch_directory(path.parent) as scratch_directory:
        temporary_path = scratch_directory / f"draft{path.suffix}"
        yield temporary_path
        if temporary_path.is_dir():
            for child_path in temporary_path.rglob("*"):
                _flush_to_disk(child_path)
        _flush_to_disk(temporary_path)
        temporary_path.replace(path)
        _flush_to_disk(path.parent)


def _create_file_lock(path: Path, *, blocking: bool = True) -> AbstractContextManager[object]:
    from filelock import FileLock  # takes 40 ms to import, and query commands take no lock

    return FileLock(path, blocking=blocking, thread_local=False)


def _flush_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
