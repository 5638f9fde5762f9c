"""The benchmarks' workspace, timers and output."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import psutil

from oddsky.api import Catalogue, connect
from oddsky.etl.simulation.survey import Simulation
from oddsky.schema.server.local_server import LocalServer

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"
PROGRAM = Path(sys.executable).with_name("oddsky")
SEED = 2027  # no setting was tuned on this seed
MEMORY_POLL_SECONDS = 0.25
LABEL_WIDTH = 72


class Workspace:
    """A directory with its own database server, and a simulated survey that is written on first use."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.server = LocalServer(directory / "home")

    @cached_property
    def simulation(self) -> Simulation:
        """A simulated survey of 10,000 spectra and 30,000 KiDS sources."""
        return self.prepare_simulation("simulation", 10_000, 30_000, SEED)

    def prepare_simulation(self, name: str, spectrum_count: int, source_count: int, seed: int) -> Simulation:
        """Return the simulation in the subdirectory `name`, writing its files if they do not exist."""
        simulation = Simulation(self.directory / name, spectrum_count, source_count, seed)
        if not simulation.truth_path.exists():
            simulation.write()
        os.sync()  # so that flushing the files is not timed as part of a later step
        return simulation

    def create_catalogue(self, database_name: str) -> Catalogue:
        """Return an empty catalogue, replacing any database called `database_name`."""
        self.server.drop_database(database_name)
        return connect(self.server.ensure_running(database_name))


class ResourceUsage(NamedTuple):
    """A command's wall time, and the peak total resident memory of its processes."""

    seconds: float
    peak_gigabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.0f} s, {self.peak_gigabytes:.2f} GB"


@contextmanager
def create_workspace() -> Iterator[Workspace]:
    """Yield a temporary workspace, or the persistent one in the directory `ODDSKY_BENCHMARKS`."""
    with TemporaryDirectory(prefix="oddsky-benchmarks-") as temporary_directory:
        workspace = Workspace(Path(os.environ.get("ODDSKY_BENCHMARKS") or temporary_directory).resolve())
        try:
            yield workspace
        finally:
            workspace.server.stop()


def build_environment(catalogue: Catalogue) -> dict[str, str]:
    """Return environment variables under which the `oddsky` command uses `catalogue`."""
    return os.environ | {"ODDSKY_DATABASE_URL": catalogue.url}


def measure_seconds(function: Callable[[], object]) -> float:
    """Return the wall time of calling `function`, in seconds."""
    started_at = time.perf_counter()
    function()
    return time.perf_counter() - started_at


def measure_command_seconds(catalogue: Catalogue, *arguments: object) -> float:
    """Return the wall time in seconds of `oddsky ARGUMENTS` on `catalogue`, from start to exit."""
    command, environment = [PROGRAM, *map(str, arguments)], build_environment(catalogue)
    return measure_seconds(lambda: subprocess.run(command, env=environment, check=True, capture_output=True))


def measure_command_usage(catalogue: Catalogue, *arguments: object) -> ResourceUsage:
    """Run `oddsky ARGUMENTS` on `catalogue`, and return its time and peak memory."""
    command, started_at, peak_bytes = [PROGRAM, *map(str, arguments)], time.perf_counter(), 0
    with psutil.Popen(command, env=build_environment(catalogue), stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                processes = [process, *process.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in processes))
            time.sleep(MEMORY_POLL_SECONDS)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return ResourceUsage(time.perf_counter() - started_at, peak_bytes / 1e9)


def print_result(label: str, value: str) -> None:
    """Print one measured `value` beside its `label`."""
    print(f"  {label:<{LABEL_WIDTH}}{value}", flush=True)
