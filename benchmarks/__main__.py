"""Runs the benchmarks that are named on the command line, or all of them."""

import os
import platform
import sys
from importlib import import_module

from benchmarks.harness import create_workspace

BENCHMARK_NAMES = (
    "forest", "interfaces", "cutouts", "fidelity", "autoencoder", "fake_spectra", "profiles", "maps",
    "spectrum_anomalies", "real_anomalies", "quasars", "image_anomalies", "scale", "queries", "serving",
    "reranking", "releases",
)  # fmt: skip

if unknown_names := set(sys.argv[1:]) - set(BENCHMARK_NAMES):
    sys.exit(f"Unknown benchmark {unknown_names.pop()!r}. Choose from: {', '.join(BENCHMARK_NAMES)}.")
print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
with create_workspace() as workspace:
    for name in sys.argv[1:] or BENCHMARK_NAMES:
        module = import_module(f"benchmarks.{name}")
        print(f"\n{name}: {module.__doc__}")
        module.run_benchmark(workspace)
