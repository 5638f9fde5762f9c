"""The error-weighted neighbour search, against scikit-learn's."""

import numpy as np
import pytest
from sklearn.neighbors import NearestNeighbors

from oddsky.detectors.algorithms.knn_distance import KnnDistance


@pytest.mark.parametrize("measured_features", [[0, 1, 2], [0, 2]])
def test_neighbours_match_scikit_learn_on_measured_features(measured_features):
    rng, steps = np.random.default_rng(0), np.array([0.1, 1, 3])
    references, points = np.float32(rng.normal(size=(1_000, 3))), rng.normal(size=(50, 3))
    errors = np.full_like(points, np.inf)
    errors[:, measured_features] = 0
    index = NearestNeighbors(n_neighbors=10).fit((references / steps)[:, measured_features])
    neighbours = index.kneighbors((points / steps)[:, measured_features], return_distance=False)
    _, neighbour_means = KnnDistance(references, steps).find_nearest(points, errors)
    np.testing.assert_allclose(neighbour_means, references[neighbours].mean(axis=1), atol=1e-5)
