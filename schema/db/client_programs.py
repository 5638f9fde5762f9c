"""PostgreSQL's client programs: psql, pg_dump and pg_restore."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from psycopg.conninfo import conninfo_to_dict, make_conninfo

from oddsky.schema.db.connection import Connection, get_major_version, to_libpq_url
from oddsky.schema.exceptions import DatabaseError
from oddsky.schema.server.binaries import get_bin_directory


@dataclass(frozen=True)
class ClientPrograms:
    """Builds and runs client commands for one database.

    Attributes:
        conninfo: The connection string. It omits the password, as other users can read a command line.
        environment: The programs' environment variables, including PGPASSWORD.
        major_version: The PostgreSQL major version that the programs should have.
    """

    conninfo: str
    environment: dict[str, str]
    major_version: int

    @classmethod
    def from_connection(cls, connection: Connection, url: str) -> Self:
        """Create an instance for the database of `connection`, which was opened from `url`."""
        parameters = conninfo_to_dict(to_libpq_url(url))
        environment = dict(os.environ)
        if "password" in parameters:
            environment["PGPASSWORD"] = str(parameters.pop("password"))
        return cls(make_conninfo("", **parameters), environment, get_major_version(connection))

    def find_program(self, name: str) -> str:
        """Return the path of program `name`: from PATH if it has `major_version`, else the local server's."""
        if path := shutil.which(name):
            version = subprocess.run([path, "--version"], capture_output=True, text=True, check=False).stdout
            if re.search(rf"\) {self.major_version}\b", version):
                return path
        return str(get_bin_directory() / name)

    def build_command(self, name: str, *arguments: str) -> list[str]:
        """Return the command line that runs program `name` on the database with `arguments`."""
        return [self.find_program(name), "--dbname", self.conninfo, *arguments]

    def run_command(self, command: list[str]) -> str:
        """Run `command` and return its standard output.

        Raises:
            DatabaseError: If its exit status is not zero.
        """
        result = subprocess.run(
            command, env=self.environment, capture_output=True, text=True, errors="replace", check=False
        )
        if result.returncode:
            raise DatabaseError(
                result.stderr.strip() or f"{Path(command[0]).name} exited with status {result.returncode}."
            )
        return result.stdout
