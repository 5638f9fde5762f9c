"""The operating system account of the local server. PostgreSQL does not run as root, so root uses another."""

import os
import pwd
import resource
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import psycopg

from oddsky.schema.exceptions import ConfigurationError

UNPRIVILEGED_ACCOUNTS = ("postgres", "nobody")
SOCKET_DIRECTORY_PREFIX = "/tmp/oddsky-"
WORKING_DIRECTORY_LINK = Path("/proc/self/cwd")


class Account(NamedTuple):
    """An account's numeric user id and group id."""

    uid: int
    gid: int


def is_root() -> bool:
    """Return whether this process runs as root."""
    return os.geteuid() == 0


def get_server_account() -> Account:
    """Return the account that should own a new server.

    Raises:
        ConfigurationError: If this process runs as root and none of UNPRIVILEGED_ACCOUNTS exists.
    """
    if not is_root():
        return Account(os.geteuid(), os.getegid())
    entries = {entry.pw_name: entry for entry in pwd.getpwall()}
    for name in UNPRIVILEGED_ACCOUNTS:
        if name in entries:
            return Account(entries[name].pw_uid, entries[name].pw_gid)
    raise ConfigurationError("PostgreSQL cannot run as root. Add an account named postgres for it.")


def run_as_owner(
    program: Path, arguments: Sequence[str], data_directory: Path
) -> subprocess.CompletedProcess[str]:
    """Run a PostgreSQL server program as the owner of a data directory.

    That account may be unable to traverse a parent such as /root. Under root, the program therefore starts
    inside the directory and refers to it as /proc/self/cwd, so no parent's permissions have to change.

    Args:
        program: The path of initdb or pg_ctl.
        arguments: Its arguments, except `-D`.
        data_directory: PostgreSQL's data directory.

    Returns:
        The finished process, with its standard error merged into `stdout`.
    """
    status = data_directory.stat()
    must_switch_user = is_root()
    use_link = must_switch_user and WORKING_DIRECTORY_LINK.exists()
    return subprocess.run(
        [program, "-D", WORKING_DIRECTORY_LINK if use_link else data_directory, *arguments],
        cwd=data_directory,
        user=status.st_uid if must_switch_user else None,
        group=status.st_gid if must_switch_user else None,
        extra_groups=[] if must_switch_user else None,
        env={"PATH": os.defpath, "LC_ALL": "C"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )


def limit_backend_memory(connection: psycopg.Connection[tuple[object, ...]], limit_bytes: int) -> None:
    """Limit the data segment of the server process of `connection` to `limit_bytes`.

    This has no effect except on the local server under Linux.
    """
    if sys.platform != "linux" or not connection.info.host.startswith(SOCKET_DIRECTORY_PREFIX):
        return
    pid = connection.info.backend_pid
    try:
        resource.prlimit(pid, resource.RLIMIT_DATA, (limit_bytes, limit_bytes))
    except PermissionError:  # root in a container may lack this permission, but the server's account has it
        account = Account(Path(connection.info.host).stat().st_uid, Path(f"/proc/{pid}").stat().st_gid)
        command = ["prlimit", f"--pid={pid}", f"--data={limit_bytes}"]
        subprocess.run(command, user=account.uid, group=account.gid, check=True)
