"""The batched least-squares solver, against NumPy's matrix inverse."""

import numpy as np
import pytest

from oddsky.detectors.algorithms.least_squares import DesignMatrices


def test_solve_matches_numpy():
    rng, penalty = np.random.default_rng(0), 0.5
    designs = np.float32(rng.uniform(size=(2, 4, 30)))
    targets, weights = np.float32(rng.uniform(size=(2, 3, 30)))
    solution = DesignMatrices(designs, penalty).solve(targets, weights)
    for row, design_index in np.ndindex(len(targets), len(designs)):
        design = np.float64(designs[design_index])
        covariance = np.linalg.inv(design * weights[row] @ design.T + penalty * np.eye(len(design)))
        projection = design @ (weights[row] * targets[row])
        expected_gain = projection @ covariance @ projection
        np.testing.assert_allclose(
            solution.coefficients[row, design_index], covariance @ projection, rtol=1e-4
        )
        np.testing.assert_allclose(solution.variances[row, design_index], np.diag(covariance), rtol=1e-4)
        assert solution.chi_square_gains[row, design_index] == pytest.approx(expected_gain, rel=1e-5)
