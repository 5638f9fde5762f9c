"""The DCA's analytic decoder: from the encoder's outputs to profile parameters, and then to images."""

from typing import NamedTuple

import numpy as np

from oddsky.detectors.algorithms.gaussian_mixtures import NODE_COUNT, SERSIC_INDEX_RANGE, fit_sersic_table
from oddsky.detectors.algorithms.networks.backend import Tensor, tf
from oddsky.detectors.algorithms.networks.dca_model import (
    BULGE_RADIUS_RANGE,
    DISC_GAUSSIAN_COUNT,
    MAX_ELLIPTICITY,
    MAX_OFFSET_PIXELS,
    MIN_RADIUS_PIXELS,
    PARAMETER_COUNTS,
    SERSIC_GAUSSIAN_COUNT,
    Profile,
)
from oddsky.schema.records import Floats

# Training starts from outputs of zero, so these offsets set the initial parameters.
RADIUS_LOGIT_OFFSET = 0.5
INDEX_LOGIT_OFFSET = -0.1  # avoids starting on a node of the mixture table, where the gradient vanishes
BULGE_FRACTION_LOGIT_OFFSET = -1
MIN_LOG_FLUX = -40.0


class _Gaussians(NamedTuple):
    """`[stamp, Gaussian]` flux fractions, and the elements of the covariance matrices in square pixels."""

    fractions: Tensor
    xx: Tensor
    yy: Tensor
    xy: Tensor


def compute_profile_parameters(outputs: Tensor, profile: Profile, side: int) -> dict[str, Tensor]:
    """Map the encoder's unbounded outputs to bounded profile parameters.

    Args:
        outputs: `[stamp, parameter]` values.
        profile: The type of profile.
        side: The stamps' side in pixels, which is the maximum radius.

    Returns:
        For each stamp: the offsets `x` and `y` from its centre and the half-light semi-major axis `radius`,
        in pixels; the ellipticity (`e1`, `e2`), which is (1 - q) / (1 + q) at twice the angle from the x
        axis; and the Sersic `index`. For "bulge_disk", `radius` and the ellipticity are the disc's, `index`
        is the bulge's, and there are also `bulge_fraction` (of the flux), `bulge_radius` (in pixels) and
        `bulge_flattening` (the bulge's ellipticity as a fraction of the disc's).
    """
    x, y, radius, e1, e2, *optional_outputs = tf.unstack(outputs, PARAMETER_COUNTS[profile], axis=1)
    ellipticity_scale = MAX_ELLIPTICITY * tf.math.rsqrt(1 + e1**2 + e2**2)
    parameters = {
        "x": MAX_OFFSET_PIXELS * tf.tanh(x / 2),
        "y": MAX_OFFSET_PIXELS * tf.tanh(y / 2),
        "radius": _map_to_log_range(radius + RADIUS_LOGIT_OFFSET, MIN_RADIUS_PIXELS, side),
        "e1": ellipticity_scale * e1,
        "e2": ellipticity_scale * e2,
    }
    if profile == "exponential":
        return parameters | {"index": tf.ones_like(x)}
    index, *bulge_outputs = optional_outputs
    parameters["index"] = _map_to_log_range(index + INDEX_LOGIT_OFFSET, *SERSIC_INDEX_RANGE)
    if profile == "bulge_disk":
        fraction, relative_radius, flattening = bulge_outputs
        parameters["bulge_fraction"] = tf.sigmoid(fraction + BULGE_FRACTION_LOGIT_OFFSET)
        parameters["bulge_radius"] = parameters["radius"] * _map_to_log_range(
            relative_radius, *BULGE_RADIUS_RANGE
        )
        parameters["bulge_flattening"] = tf.sigmoid(flattening)
    return parameters


def render_profiles(
    parameters: dict[str, Tensor], profile: Profile, psf_fractions: Tensor, psf_variances: Tensor, side: int
) -> Tensor:
    """Return `[stamp, pixel]` images of profiles with a total flux of 1, convolved with their PSFs.

    Args:
        parameters: The result of `compute_profile_parameters`.
        profile: The type of profile.
        psf_fractions: `[stamp, Gaussian]` flux fractions of each PSF's mixture.
        psf_variances: The variances of those Gaussians, in square pixels.
        side: The stamps' side, in pixels.
    """
    # The convolution has a Gaussian for each pair: `[stamp, galaxy's Gaussian, PSF's Gaussian]`.
    fractions, xx, yy, xy = (tensor[:, :, None] for tensor in _compute_galaxy_mixture(parameters, profile))
    fractions = fractions * psf_fractions[:, None]
    xx = xx + psf_variances[:, None]
    yy = yy + psf_variances[:, None]
    determinant = xx * yy - xy**2
    # Each Gaussian's log is a dx^2 + b dy^2 + c dx dy + log_peak, so one matrix product evaluates them all.
    a, b, c = -yy / determinant / 2, -xx / determinant / 2, xy / determinant
    x, y = parameters["x"][:, None, None], parameters["y"][:, None, None]
    log_peak = tf.math.log(fractions * tf.math.rsqrt(determinant) / (2 * np.pi) + 1e-20)
    terms = [a, b, c, -2 * a * x - c * y, -2 * b * y - c * x, a * x**2 + b * y**2 + c * x * y + log_peak]
    log_flux = tf.matmul(tf.reshape(tf.stack(terms, axis=-1), [-1, len(terms)]), _compute_monomials(side))
    flux = tf.exp(tf.maximum(log_flux, MIN_LOG_FLUX))
    gaussian_count = fractions.shape[1] * fractions.shape[2]
    return tf.reduce_sum(tf.reshape(flux, [-1, gaussian_count, side * side]), axis=1)


def _map_to_log_range(logits: Tensor, minimum: float, maximum: float) -> Tensor:
    return minimum * (maximum / minimum) ** tf.sigmoid(logits)


def _compute_galaxy_mixture(parameters: dict[str, Tensor], profile: Profile) -> _Gaussians:
    radius, e1, e2 = parameters["radius"], parameters["e1"], parameters["e2"]
    if profile == "sersic":
        return _compute_sersic_mixture(SERSIC_GAUSSIAN_COUNT, parameters["index"], radius, e1, e2)
    disc = _compute_sersic_mixture(DISC_GAUSSIAN_COUNT, tf.ones_like(parameters["x"]), radius, e1, e2)
    if profile == "exponential":
        return disc
    flattening, bulge_fraction = parameters["bulge_flattening"], parameters["bulge_fraction"][:, None]
    bulge = _compute_sersic_mixture(
        SERSIC_GAUSSIAN_COUNT,
        parameters["index"],
        parameters["bulge_radius"],
        flattening * e1,
        flattening * e2,
    )
    disc = disc._replace(fractions=disc.fractions * (1 - bulge_fraction))
    bulge = bulge._replace(fractions=bulge.fractions * bulge_fraction)
    return _Gaussians(*(tf.concat(pair, axis=1) for pair in zip(disc, bulge, strict=True)))


def _compute_sersic_mixture(
    gaussian_count: int, index: Tensor, radius: Tensor, e1: Tensor, e2: Tensor
) -> _Gaussians:
    """Interpolate the mixture table linearly in log index, and scale and shear its Gaussians."""
    min_log_index, max_log_index = np.log(SERSIC_INDEX_RANGE)
    node_position = (tf.math.log(index) - min_log_index) / (max_log_index - min_log_index) * (NODE_COUNT - 1)
    node_weights = tf.nn.relu(1 - tf.abs(node_position[:, None] - np.arange(NODE_COUNT, dtype=np.float32)))
    table = fit_sersic_table(gaussian_count)
    fractions = tf.exp(tf.matmul(node_weights, table.log_fractions.astype(np.float32)))
    variances = tf.exp(tf.matmul(node_weights, table.log_variances.astype(np.float32)))
    squared_ellipticity = e1**2 + e2**2
    variances *= ((radius / (1 + tf.sqrt(squared_ellipticity + 1e-8))) ** 2)[:, None]
    shear_factors = (1 + squared_ellipticity + 2 * e1, 1 + squared_ellipticity - 2 * e1, 2 * e2)
    xx, yy, xy = (variances * factor[:, None] for factor in shear_factors)
    return _Gaussians(fractions, xx, yy, xy)


def _compute_monomials(side: int) -> Floats:
    """Return `[term, pixel]` values of x^2, y^2, xy, x, y and 1, with the origin at the stamp's centre."""
    y, x = (np.indices((side, side), np.float32) - (side - 1) / 2).reshape(2, -1)
    return np.array([x * x, y * y, x * y, x, y, np.ones_like(x)])
