"""The scene's non-negative least-squares fit, against SciPy's."""

import numpy as np
import pytest
from scipy.optimize import nnls

from oddsky.detectors.image import scene

STAMP_SHAPE = (32, 32)
PSF_VARIANCE = 1.2  # in square pixels


def test_fit_scene_residual_matches_scipy_nnls():
    rng, moments = np.random.default_rng(0), np.array([15.3, 16.1, 6.0, 3.0, 1.5])
    terms = np.zeros((scene.TERMS_PER_OBJECT, *STAMP_SHAPE), np.float32)
    scene.draw_basis_images(moments, PSF_VARIANCE, terms)
    pixels = np.float32(30 * terms[1] + 5 * terms[3] - 2 * terms[4] + rng.normal(size=STAMP_SHAPE))
    # A term that may have either sign is a pair of non-negative terms.
    signed_terms = np.vstack(
        [terms[scene.RADIAL_TERM_COUNT :], np.ones((1, *STAMP_SHAPE)), np.indices(STAMP_SHAPE)]
    )
    design = (
        np.vstack([terms[: scene.RADIAL_TERM_COUNT], signed_terms, -signed_terms]).reshape(-1, pixels.size).T
    )
    _, expected_norm = nnls(design, pixels.ravel())
    model = scene.fit_scene(pixels, np.ones_like(pixels), moments[None], PSF_VARIANCE).sum(axis=0)
    assert np.linalg.norm(pixels - model) == pytest.approx(expected_norm, rel=2e-3)
