"""Quantile calibration, on validation data."""

import numpy as np
import pytest

from oddsky.detectors.algorithms.calibration import Calibration


def test_median_and_95th_percentile_are_calibrated_at_extreme_covariates():
    rng = np.random.default_rng(0)
    covariates = rng.uniform(0, 1, (20_000, 2))
    noise = rng.gamma(3, size=(20_000, 1))
    statistics = 3 * np.sin(3 * covariates[:, :1]) + (0.2 + covariates[:, 1:]) * noise
    training, validation = slice(8_000), slice(8_000, None)
    calibration = Calibration.fit(statistics[training], covariates[training])
    sigmas = calibration.to_sigmas(statistics[validation], covariates[validation])
    for covariate in covariates[validation].T:
        for is_in_quartile in (covariate < 0.25, covariate > 0.75):
            assert (sigmas[is_in_quartile] > 0).mean() == pytest.approx(0.5, abs=0.04)
            assert (sigmas[is_in_quartile] > 1.645).mean() == pytest.approx(0.05, abs=0.02)
