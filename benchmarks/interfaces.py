"""Time of each user command, on 10,000 simulated spectra and 30,000 KiDS sources."""

from functools import partial

from astropy.io import fits

from benchmarks.harness import Workspace, measure_command_seconds, measure_seconds, print_result
from oddsky.detectors.registry import DETECTORS


def run_benchmark(workspace: Workspace) -> None:
    """Time ingests, detectors, scoring, figures and the slowest views."""
    simulation = workspace.simulation
    with workspace.create_catalogue("interfaces") as catalogue:
        rate = simulation.spectra / measure_command_seconds(
            catalogue, "ingest", "gama", simulation.directory / "gama"
        )
        print_result("oddsky ingest gama, from start to exit", f"{rate:.0f} files/s")
        paths = sorted(simulation.directory.glob("gama/*/*.fit"))[:2_000]
        astropy_rate = len(paths) / measure_seconds(
            lambda: [fits.getdata(path, header=True, memmap=False)[1]["Z"] for path in paths]
        )
        print_result("astropy: reading the files, and storing nothing", f"{astropy_rate:.0f} files/s")
        rate = simulation.sources / measure_command_seconds(
            catalogue, "ingest", "kids", simulation.directory / "kids"
        )
        print_result("oddsky ingest kids, with stamps", f"{rate:.0f} sources/s")
        for options in (*([name] for name in DETECTORS), ["spectrum_urf", "--preset", "paper"]):
            print_result(
                f"oddsky detect {' '.join(options)}",
                f"{measure_command_seconds(catalogue, 'detect', *options):.1f} s",
            )
        for label, arguments in {
            "score, one new file": ["score", paths[0], "--against", "gama"],
            "score, a field of 392 files": ["score", paths[0].parent, "--against", "gama"],
            "show": ["show", paths[0].stem, "-o", workspace.directory / "source.png"],
            "report": ["report", "-o", workspace.directory / "report.html"],
            "evaluate": ["evaluate"],
        }.items():
            print_result(f"oddsky {label}", f"{measure_command_seconds(catalogue, *arguments):.1f} s")
        for view in ("counterparts", "agreement", "groups"):
            print_result(
                f"SQL: all of {view}", f"{measure_seconds(partial(catalogue.sql, f'TABLE {view}')):.2f} s"
            )
