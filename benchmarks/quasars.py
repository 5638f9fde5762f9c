"""Recall of 50 real quasars, shifted to the galaxies' r magnitudes, among real SDSS galaxies."""

from pathlib import Path

import numpy as np
from astropy.table import Table

from benchmarks.baselines import compute_library_scores, compute_scores, compute_top_recall
from benchmarks.harness import SEED, SHARED_DATA, Workspace, print_result
from oddsky.schema.records import Photometry, Source

BANDS = tuple("ugriz")
R_INDEX = BANDS.index("r")
QUASAR_COUNT = 50


def create_sample(data_directory: Path, seed: int, *, half: int = 1) -> tuple[list[Source], np.ndarray]:
    """Return sources with magnitudes only, and a mask of the quasars.

    Args:
        data_directory: The directory of real data.
        seed: The random seed.
        half: Which half of the quasars to sample, 0 or 1. Settings were tuned on half 0.
    """
    rng = np.random.default_rng(seed)
    table = Table.read(data_directory / "sdss" / "skyserver_dr14_10k.csv")
    galaxies, quasars = (
        np.array([table[band][table["class"] == class_name] for band in BANDS]).T
        for class_name in ("GALAXY", "QSO")
    )
    quasars = rng.permutation(quasars[half::2])[:QUASAR_COUNT]
    quasars += (rng.choice(galaxies[:, R_INDEX], QUASAR_COUNT) - quasars[:, R_INDEX])[:, None]
    magnitudes = np.vstack([galaxies, quasars]).astype(np.float32)
    sources = [Source(str(index), photometry=Photometry(BANDS, row)) for index, row in enumerate(magnitudes)]
    return sources, np.arange(len(sources)) >= len(galaxies)


def run_benchmark(workspace: Workspace) -> None:
    """Report the quasars' recall in the top 2%, over five trials."""
    if not SHARED_DATA.is_dir():
        return
    recalls: dict[str, list[float]] = {}
    for seed in range(SEED, SEED + 5):
        sources, is_quasar = create_sample(SHARED_DATA, seed)
        magnitudes = np.array([source.photometry.mag for source in sources])
        scores = {
            method: compute_scores(method, sources) for method in ("photometry_isolation", "photometry_urf")
        }
        scores |= compute_library_scores(np.column_stack([np.diff(magnitudes), magnitudes[:, R_INDEX]])) | {
            "faintest first": magnitudes[:, R_INDEX]
        }
        for method, values in scores.items():
            recalls.setdefault(method, []).append(compute_top_recall(values, is_quasar, 0.02))
    for method, values in recalls.items():
        print_result(f"{method}: mean; minimum", f"{np.mean(values):.2f}; {min(values):.2f}")
