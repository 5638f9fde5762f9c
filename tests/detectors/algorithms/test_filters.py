"""The filter bank's response to noise, slopes and features."""

import numpy as np
import pytest

from oddsky.detectors.algorithms.filters import NO_PEAK, FilterBank

BANK = FilterBank(length=900, widths=(3, 17, 45))


def test_noise_has_unit_scatter_at_every_width():
    rng = np.random.default_rng(0)
    errors = np.float32(rng.uniform(0.8, 1.2, (400, BANK.length)))
    noise = np.float32(errors * rng.standard_normal(errors.shape))
    responses, variances, _ = BANK.apply(noise, errors**-2, clutter=noise)
    sigmas, is_covered = responses / np.sqrt(variances), np.isfinite(variances)
    scatters = [np.std(sigmas[:, span][is_covered[:, span]]) for span in BANK.spans]
    assert scatters == pytest.approx([1, 1, 1], abs=0.03)


def test_find_peaks_detects_box_and_ignores_slope():
    pixels = np.arange(BANK.length)
    values = np.float32([0.01 * pixels + np.where(np.abs(pixels - 500) < 9, 3, 0)])
    responses, variances, _ = BANK.apply(values, np.ones_like(values), clutter=values)
    [[peak, second_peak]] = BANK.find_peaks(responses / np.sqrt(variances), max_count=2, min_sigma=3)
    assert BANK.centres[peak] == 500
    assert BANK.widths[BANK.scales[peak]] == 17
    assert second_peak == NO_PEAK
    assert responses[0, peak] == pytest.approx(3, abs=1e-3)
