"""Speed of the forest against scikit-learn and scikit-learn-intelex: 5,000 x 8,000 pixels, 700 trees."""

from collections.abc import Iterator
from importlib.util import find_spec

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from benchmarks.harness import Workspace, measure_seconds, print_result
from oddsky.detectors.algorithms.forest.model import Forest, ForestSettings
from oddsky.detectors.algorithms.forest.training import TreeParameters
from oddsky.detectors.preprocessing.spectra import THESIS_PREPROCESSING
from oddsky.etl.readers.spectra.gama import read_gama

SPECTRUM_COUNT, TREE_COUNT = 5_000, 700
SKLEARN_TREE_COUNT = 14
BATCH_SIZE = 500


def run_benchmark(workspace: Workspace) -> None:
    """Time oddsky from the feature matrix to scores and vectors, and only the peers' fit."""
    paths = sorted(workspace.simulation.directory.glob("gama/*/*.fit"))[:SPECTRUM_COUNT]
    features = THESIS_PREPROCESSING.compute_features([read_gama(path)[0] for path in paths])

    def fit_and_score(real_features: np.ndarray) -> None:
        settings = ForestSettings(TreeParameters(chunks_per_bin=7, trees_per_chunk=TREE_COUNT // 7))

        def read_batches(indices: np.ndarray) -> Iterator[np.ndarray]:
            for start in range(0, len(indices), BATCH_SIZE):
                yield real_features[indices[start : start + BATCH_SIZE]]

        Forest.fit(read_batches, np.ones(len(real_features)), settings, seed=0).score(real_features)

    fit_and_score(features[:50])  # compile, which happens once for an installation
    oddsky_seconds = measure_seconds(lambda: fit_and_score(features))
    print_result("oddsky: synthetic rows, binning, growing, scores and vectors", f"{oddsky_seconds:.1f} s")

    combined_features = np.vstack([features, np.random.default_rng(0).permuted(features, axis=0)])
    labels = np.repeat([0, 1], SPECTRUM_COUNT)
    peer_seconds = (
        measure_seconds(
            lambda: RandomForestClassifier(SKLEARN_TREE_COUNT, n_jobs=-1).fit(combined_features, labels)
        )
        * TREE_COUNT
        / SKLEARN_TREE_COUNT
    )
    print_result(
        f"scikit-learn: fit alone, scaled from {SKLEARN_TREE_COUNT} trees",
        f"{peer_seconds:.0f} s ({peer_seconds / oddsky_seconds:.0f}x)",
    )
    if find_spec("sklearnex"):
        from sklearnex.ensemble import RandomForestClassifier as IntelForest

        peer_seconds = measure_seconds(
            lambda: IntelForest(TREE_COUNT, n_jobs=-1).fit(combined_features, labels)
        )
        print_result(
            "scikit-learn-intelex: fit alone", f"{peer_seconds:.1f} s ({peer_seconds / oddsky_seconds:.1f}x)"
        )
