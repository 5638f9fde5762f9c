"""The conventional galaxy fit, as a baseline for the autoencoder: SciPy's least squares on each stamp."""

import numpy as np
from astropy.convolution import Moffat2DKernel
from astropy.modeling.models import Sersic2D
from scipy.optimize import least_squares
from scipy.signal import fftconvolve

from oddsky.schema.records import Cutout

OVERSAMPLING, CORE_RADIUS_PIXELS = 5, 4  # the central 8 x 8 pixels are each sampled 5 x 5


def fit_sersic(cutout: Cutout) -> dict[str, float]:
    """Fit a PSF-convolved Sersic profile to `cutout`, whose east is to the left, from a generic start.

    Returns:
        The radius in arcseconds, Sersic index, axis ratio, and position angle in degrees.
    """
    side, scale = len(cutout.pixels), cutout.pixel_scale
    gamma = cutout.psf_fwhm / scale / (2 * np.sqrt(2 ** (1 / cutout.psf_beta) - 1))
    psf = Moffat2DKernel(gamma, cutout.psf_beta, x_size=25, y_size=25).array
    y, x = np.indices((side, side))
    core = slice(side // 2 - CORE_RADIUS_PIXELS, side // 2 + CORE_RADIUS_PIXELS)
    oversampled_grid = (
        core.start - 0.5 + (np.arange(2 * CORE_RADIUS_PIXELS * OVERSAMPLING) + 0.5) / OVERSAMPLING
    )

    def compute_residuals(parameters: np.ndarray) -> np.ndarray:
        *shape, sky = parameters
        model = Sersic2D.evaluate(x, y, *shape)
        core_model = Sersic2D.evaluate(oversampled_grid, oversampled_grid[:, None], *shape)
        model[core, core] = core_model.reshape((2 * CORE_RADIUS_PIXELS, OVERSAMPLING) * 2).mean(axis=(1, 3))
        return (fftconvolve(model, psf, "same") + sky - cutout.pixels).ravel()

    initial_parameters = [0.2, side / 10, 2, cutout.x, cutout.y, 0.3, 1, np.median(cutout.pixels)]
    lower_bounds = [0, 0.3, 0.5, 0, 0, 0, -np.inf, -np.inf]
    upper_bounds = [np.inf, side, 8, side, side, 0.92, np.inf, np.inf]
    _, radius, index, _, _, ellipticity, angle, _ = least_squares(
        compute_residuals, initial_parameters, bounds=(lower_bounds, upper_bounds), x_scale="jac"
    ).x
    return {
        "radius": radius * scale,
        "sersic_index": index,
        "axis_ratio": 1 - ellipticity,
        "position_angle": np.degrees(angle) - 90,
    }
