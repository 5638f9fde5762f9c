"""Time and memory from simulated files to a release, at the papers' sizes and at a tenth of them."""

from benchmarks.harness import SEED, Workspace, measure_command_usage, print_result
from oddsky.api import Catalogue, connect

# The spectrum count, source count and seed of each size.
SIZES = {"full": (130_000, 400_000, SEED), "tenth": (13_000, 40_000, SEED + 1)}
RUN_DURATIONS = "SELECT detector, extract(epoch FROM finished_at - started_at) FROM runs ORDER BY run_id"


def run_benchmark(workspace: Workspace) -> None:
    """Build the catalogue of each size in `workspace`, which needs 40 GB of disk."""
    for size in SIZES:
        open_released_catalogue(workspace, size).close()


def open_released_catalogue(workspace: Workspace, size: str = "full") -> Catalogue:
    """Return a ranked catalogue with the release dr1, building and timing it if it does not exist.

    Args:
        workspace: Where the catalogue and its simulated files are kept.
        size: A key of SIZES.
    """
    catalogue = connect(workspace.server.ensure_running(size))
    if len(catalogue.releases()):
        return catalogue
    catalogue.close()
    simulation = workspace.prepare_simulation(size, *SIZES[size])
    catalogue = workspace.create_catalogue(size)
    usages = []
    for stage, arguments in {
        "ingest gama": ["ingest", "gama", simulation.directory / "gama"],
        "ingest kids": ["ingest", "kids", simulation.directory / "kids"],
        "detect": ["detect"],
        "release create": ["release", "create", "dr1"],
    }.items():
        usages.append(measure_command_usage(catalogue, *arguments))
        print_result(f"{size}: {stage}", str(usages[-1]))
    for detector, seconds in catalogue.connection.execute(RUN_DURATIONS):
        print_result(f"{size}:   of which {detector}", f"{seconds:.0f} s")
    [(database_gigabytes,)] = catalogue.connection.execute(
        "SELECT pg_database_size(current_database()) / 1e9"
    )
    total_minutes = sum(usage.seconds for usage in usages) / 60
    peak_gigabytes = max(usage.peak_gigabytes for usage in usages)
    print_result(
        f"{size}: files to release",
        f"{total_minutes:.1f} min, {peak_gigabytes:.2f} GB; database {database_gigabytes:.1f} GB",
    )
    return catalogue
