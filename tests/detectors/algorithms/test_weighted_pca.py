"""Weighted PCA on data with a known subspace."""

import numpy as np

from oddsky.detectors.algorithms.weighted_pca import PrincipalComponents


def test_fit_recovers_missing_values_deterministically():
    rng = np.random.default_rng(0)
    expected = np.float32(rng.normal(size=(300, 3)) @ rng.normal(size=(3, 60)))
    is_measured = rng.random(expected.shape) > 0.2
    values, weights = np.where(is_measured, expected, 0), np.float32(np.where(is_measured, 1e4, 0))
    components = PrincipalComponents.fit(values, weights, 3)
    np.testing.assert_allclose(
        components.reconstruct(components.transform(values, weights)), expected, atol=0.01
    )
    np.testing.assert_array_equal(PrincipalComponents.fit(values, weights, 3).axes, components.axes)
