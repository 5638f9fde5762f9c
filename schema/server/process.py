"""Identification of the PostgreSQL process that serves a data directory.

`pg_ctl` trusts the process id in `postmaster.pid`. In a copy of a running server's directory, that is the
original server's; after a reboot, it may be any process's.
"""

from pathlib import Path

import psutil

PID_FILE = "postmaster.pid"


def is_server_running(data_directory: Path, socket_directory: Path) -> bool:
    """Return whether the process in the PID file is a PostgreSQL server that runs on `data_directory`.

    Args:
        data_directory: PostgreSQL's data directory.
        socket_directory: The socket directory that only this data directory's server uses.
    """
    try:
        process = psutil.Process(int((data_directory / PID_FILE).read_text().splitlines()[0]))
        if process.name() != "postgres" or process.status() == psutil.STATUS_ZOMBIE:
            return False
        try:
            return data_directory.samefile(process.cwd())
        except psutil.AccessDenied:  # root in a container cannot read another account's working directory
            return str(socket_directory) in process.cmdline()
    except (OSError, ValueError, IndexError, psutil.Error):
        return False


def remove_stale_lock_files(data_directory: Path, socket_directory: Path) -> None:
    """Delete the lock files of a server that is not running, since PostgreSQL would refuse to start.

    PostgreSQL still refuses if shared memory shows that a process is using `data_directory`.
    """
    for path in (data_directory / PID_FILE, *socket_directory.glob(".s.PGSQL.*.lock")):
        path.unlink(missing_ok=True)
