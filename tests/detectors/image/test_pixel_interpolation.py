"""Bilinear interpolation, against SciPy's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import map_coordinates

from oddsky.detectors.image.disturbance import interpolate_pixel


@given(st.floats(-1, 8), st.floats(-1, 8))
def test_interpolate_pixel_matches_scipy(x, y):
    image = np.float32(np.random.default_rng(0).normal(size=(8, 8)))
    [expected] = map_coordinates(image, [[y], [x]], order=1, cval=np.nan)
    assert interpolate_pixel(image, x, y) == pytest.approx(expected, abs=1e-5, nan_ok=True)
