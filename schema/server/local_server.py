"""The life cycle of the local server: initialization, startup and shutdown."""

import hashlib
import os
import shutil
import stat
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import psycopg
from psycopg import sql

from oddsky.schema.exceptions import ConfigurationError, DatabaseUnavailableError
from oddsky.schema.filesystem import get_data_directory, lock_directory
from oddsky.schema.server.account import SOCKET_DIRECTORY_PREFIX, get_server_account, run_as_owner
from oddsky.schema.server.binaries import get_bin_directory
from oddsky.schema.server.process import is_server_running, remove_stale_lock_files

SUPERUSER_ROLE = "oddsky"
DEFAULT_DATABASE = "oddsky"
MAINTENANCE_DATABASE = "postgres"
PORT = 5432  # only part of the socket's file name: the server does not listen on the network
LOG_FILE_NAME = "server.log"
STARTUP_TIMEOUT_SECONDS = 600
SHUTDOWN_TIMEOUT_SECONDS = 600
POLL_INTERVAL_SECONDS = 0.1
SOCKET_HASH_LENGTH = 16  # hexadecimal digits
MIN_FREE_BYTES = 64 << 20  # PostgreSQL deletes a 16 MiB WAL segment that it could not finish, then stops
SERVER_SETTINGS = {
    "listen_addresses": "",
    "unix_socket_permissions": "0700",
    "shared_buffers": "512MB",
    "work_mem": "32MB",
    "max_wal_size": "4GB",
    "wal_init_zero": "off",
    "random_page_cost": "1.1",
    "jit": "off",
    "timezone": "UTC",
    # Cancel the query of a client that has been killed.
    "client_connection_check_interval": "1s",
}


@dataclass(frozen=True)
class LocalServer:
    """A private PostgreSQL server that only its owner can connect to.

    Attributes:
        home: The directory that contains the server's data directory.
    """

    home: Path

    @classmethod
    def from_environment(cls) -> Self:
        """Return the server in ODDSKY_HOME or, if that is not set, in the platform's user data directory."""
        return cls(get_data_directory())

    @property
    def data_directory(self) -> Path:
        """PostgreSQL's data directory."""
        return self.home / "postgres"

    @property
    def socket_directory(self) -> Path:
        """The socket's directory, whose path must be short. It changes if the data directory is recreated."""
        identity = os.fsencode(f"{self.data_directory}:{self.data_directory.stat().st_ino}")
        return Path(SOCKET_DIRECTORY_PREFIX + hashlib.sha256(identity).hexdigest()[:SOCKET_HASH_LENGTH])

    def get_url(self, database: str = DEFAULT_DATABASE) -> str:
        """Return the URL of `database` on this server, for psql or any other client."""
        return f"postgresql://{SUPERUSER_ROLE}@/{database}?host={self.socket_directory}&port={PORT}"

    def ensure_running(self, database: str = DEFAULT_DATABASE) -> str:
        """Initialize and start the server and create `database`, as necessary, and return its URL.

        Raises:
            DatabaseUnavailableError: If the server fails to initialize or start.
            ConfigurationError: If PostgreSQL cannot be installed, or the socket directory is not private.
        """
        if not self._can_connect(database):
            self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
            with lock_directory(self.home):
                if not self.data_directory.exists():
                    self._initialize_data_directory()
                self._start_server()
                if not self._can_connect(database):
                    self._execute_database_statement("CREATE DATABASE {}", database)
        return self.get_url(database)

    def drop_database(self, database: str) -> None:
        """Drop `database` if it exists, and close any connections to it."""
        self.ensure_running(MAINTENANCE_DATABASE)
        self._execute_database_statement("DROP DATABASE IF EXISTS {} WITH (FORCE)", database)

    def stop(self) -> bool:
        """Stop the server, and return whether it was running."""
        if not self.data_directory.exists():
            return False
        with lock_directory(self.home):
            if not self._is_running():
                return False
            self._stop_server()
            shutil.rmtree(self.socket_directory, ignore_errors=True)
        return True

    def describe_full_disk(self) -> str | None:
        """Return an error message if the disk that holds `home` is too full for the server, or else None."""
        if not self.home.exists():
            return None
        free_bytes = shutil.disk_usage(self.home).free
        if free_bytes >= MIN_FREE_BYTES:
            return None
        return (
            f"The local server cannot run because its disk is full: {self.home} has "
            f"{free_bytes / 1e6:,.0f} MB free. Free some space, then run the command again."
        )

    def _can_connect(self, database: str) -> bool:
        if not (self.data_directory.exists() and self._has_socket_directory()):
            return False
        try:
            psycopg.connect(self.get_url(database)).close()
        except psycopg.OperationalError:
            return False
        return True

    def _has_socket_directory(self) -> bool:
        """Return whether the socket directory exists. Raise ConfigurationError if it is not private."""
        try:
            status = self.socket_directory.lstat()
        except FileNotFoundError:
            return False
        if status.st_uid != self.data_directory.stat().st_uid or status.st_mode != stat.S_IFDIR | 0o700:
            raise ConfigurationError(
                f"The socket directory {self.socket_directory} is not private to the server's owner: it has "
                f"mode {stat.filemode(status.st_mode)} and uid {status.st_uid}. Remove it."
            )
        return True

    def _create_socket_directory(self) -> None:
        temporary_path = self.socket_directory.with_suffix(f".{os.getpid()}")
        temporary_path.mkdir(mode=0o700)
        os.chown(temporary_path, self.data_directory.stat().st_uid, -1)
        temporary_path.rename(self.socket_directory)

    def _initialize_data_directory(self) -> None:
        """Run initdb under a temporary name, so that the data directory appears atomically."""
        temporary_path = self.home / "postgres.new"
        shutil.rmtree(temporary_path, ignore_errors=True)
        temporary_path.mkdir(mode=0o700)
        os.chown(temporary_path, *get_server_account())
        options = [f"--username={SUPERUSER_ROLE}", "--auth=trust"]
        # The built-in locale works with every build of PostgreSQL, with or without ICU.
        options += ["--encoding=UTF8", "--locale-provider=builtin", "--builtin-locale=C.UTF-8"]
        options += [f"--set={name}={value}" for name, value in SERVER_SETTINGS.items()]
        self._run_program("initdb", options, temporary_path)
        temporary_path.rename(self.data_directory)

    def _start_server(self) -> None:
        if not self._has_socket_directory():
            # A server whose socket was deleted from /tmp must restart to create a new one.
            if self._is_running():
                self._stop_server()
            self._create_socket_directory()
        # A running server may still be recovering from a crash, or be shutting down.
        deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
        while not self._can_connect(MAINTENANCE_DATABASE):
            if not self._is_running():
                remove_stale_lock_files(self.data_directory, self.socket_directory)
                options = [f"--log={LOG_FILE_NAME}", f"--timeout={STARTUP_TIMEOUT_SECONDS}"]
                options.append(f"--options=-k {self.socket_directory} -p {PORT}")
                self._run_program("pg_ctl", ["start", *options], self.data_directory)
            elif time.monotonic() > deadline:
                raise DatabaseUnavailableError(
                    f"The local server accepted no connection within {STARTUP_TIMEOUT_SECONDS} seconds. "
                    f"See {self.data_directory / LOG_FILE_NAME}."
                )
            else:
                time.sleep(POLL_INTERVAL_SECONDS)

    def _stop_server(self) -> None:
        arguments = ["stop", "--mode=fast", f"--timeout={SHUTDOWN_TIMEOUT_SECONDS}"]
        self._run_program("pg_ctl", arguments, self.data_directory)

    def _is_running(self) -> bool:
        return is_server_running(self.data_directory, self.socket_directory)

    def _run_program(self, program: str, arguments: list[str], data_directory: Path) -> None:
        result = run_as_owner(get_bin_directory() / program, arguments, data_directory)
        if result.returncode:
            message = f"The local server's {program} failed:\n{result.stdout.strip()}"
            log_path = self.data_directory / LOG_FILE_NAME
            if log_path.exists():
                message += f"\nIts log is {log_path}."
            raise DatabaseUnavailableError(self.describe_full_disk() or message)

    def _execute_database_statement(self, template: str, database: str) -> None:
        with psycopg.connect(self.get_url(MAINTENANCE_DATABASE), autocommit=True) as connection:
            connection.execute(sql.SQL(template).format(sql.Identifier(database)))
