"""Statistics of the residual that remains when a stamp's galaxy and its neighbours are subtracted."""

import math
from typing import NamedTuple

import numpy as np

from oddsky.detectors.image.deblending import (
    GALAXY,
    NEIGHBOUR_MODEL_ERROR,
    deblend_stamp,
    filter_residual,
    sum_components,
)
from oddsky.detectors.image.scene import XX, XY, YY, X, Y
from oddsky.detectors.parallel import compile_kernel
from oddsky.detectors.preprocessing.pixel_kernels import blur_image
from oddsky.schema.records import Doubles, Floats

# The statistics are the norms of the narrowly and of the widely filtered residual, and then these two.
STATISTIC_COUNT = 4
RING_STATISTIC, BRIDGE_STATISTIC = 2, 3
RING_NOISE_LEVEL, BRIDGE_NOISE_LEVEL = 6, 4  # added to those statistics in quadrature

MAX_NEIGHBOURS = 8
PSF_FWHM_PER_SIGMA = 2.2  # of the Gaussian that stands for the PSF; FWHM_PER_SIGMA would be narrower
MIN_PSF_VARIANCE = 0.3  # in square pixels
PEAK_RADIUS_FWHMS = 2.5
WIDE_FILTER_SCALE = 2.0  # the second filter's width, relative to the PSF's

MIN_PAIR_SNR = 8  # of the fainter member
PAIR_SNR_EXPONENT = 0.7
NEGATIVE_RESIDUAL_WEIGHT = 0.5
TAPER_RADIUS_FRACTION = 0.42  # of the stamp's side: the residual has half weight at this radius
RING_WIDTH_PIXELS = 3
BRIDGE_OFFSETS_PIXELS = (-1.5, 0.0, 1.5)  # from the midpoint, perpendicular to the line between a pair


class Disturbance(NamedTuple):
    """The measurements of one stamp. For several stamps, each field has a leading axis.

    Attributes:
        statistics: Norms of the filtered residual at the PSF's width, at twice that, and in rings; and
            the significance of a bridge to the companion.
        snr: The galaxy's S/N.
        size: Its area relative to the PSF's.
        separation: The distance in pixels to the companion, which is the neighbour least likely to be a
            chance projection; infinite if there is none.
        closeness: The result of `_compute_closeness` for that pair; zero if there is none.
        sigmas: The significance of the residual, filtered at the PSF's width.
        model: The sum of all fitted components.
    """

    statistics: Doubles
    snr: float
    size: float
    separation: float
    closeness: float
    sigmas: Floats
    model: Floats


def measure_disturbance(pixels: Floats, weights: Floats, fwhm: float, neighbours: Doubles) -> Disturbance:
    """Fit a stamp, and measure its residual.

    Args:
        pixels: The stamp, in units of its noise.
        weights: Its inverse variances.
        fwhm: The PSF's width, in pixels.
        neighbours: `[neighbour, 2]` catalogued (x, y) in pixels, the nearest first.
    """
    psf_variance = max((fwhm / PSF_FWHM_PER_SIGMA) ** 2, MIN_PSF_VARIANCE)
    catalogued = np.vstack((np.full((1, 2), (len(pixels) - 1) / 2), neighbours[:MAX_NEIGHBOURS]))
    positions, moments, components, sigmas = deblend_stamp(
        pixels, weights, catalogued, psf_variance, int(PEAK_RADIUS_FWHMS * fwhm)
    )
    snr, separation, closeness, bridge_sigmas = _find_companion(
        pixels, weights, positions, moments, components, len(catalogued), psf_variance
    )
    size = math.sqrt(moments[GALAXY, XX] * moments[GALAXY, YY] - moments[GALAXY, XY] ** 2) / psf_variance
    statistics, model = _compute_statistics(pixels, weights, components, sigmas, bridge_sigmas, psf_variance)
    return Disturbance(statistics, snr, size, separation, closeness, sigmas, model)


@compile_kernel
def interpolate_pixel(image: Floats, x: float, y: float) -> float:
    """Interpolate a square `image` bilinearly at (`x`, `y`), or return NaN outside it."""
    last = len(image) - 1
    if not (0 <= x <= last and 0 <= y <= last):
        return np.nan
    row, column = min(int(y), last - 1), min(int(x), last - 1)
    lower = image[row, column] + (x - column) * (image[row, column + 1] - image[row, column])
    upper = image[row + 1, column] + (x - column) * (image[row + 1, column + 1] - image[row + 1, column])
    return float(lower + (y - row) * (upper - lower))


@compile_kernel
def _find_companion(
    pixels: Floats,
    weights: Floats,
    positions: Doubles,
    moments: Doubles,
    components: Floats,
    catalogued_count: int,
    psf_variance: float,
) -> tuple[float, float, float, float]:
    """Return the galaxy's S/N, and the separation, closeness and bridge significance of its companion."""
    galaxy = components[GALAXY]
    galaxy_snr = _compute_snr(galaxy)
    best_separation, best_closeness, bridge_sigmas = np.inf, 0.0, 0.0
    for i in range(1, len(moments)):
        neighbour = components[i]
        separation = np.hypot(moments[i, X] - moments[GALAXY, X], moments[i, Y] - moments[GALAXY, Y])
        closeness = _compute_closeness(separation, min(_compute_snr(neighbour), galaxy_snr))
        # An uncatalogued object must be brighter than the galaxy at its peak, or it may be a fit artefact.
        peak = divmod(int(neighbour.argmax()), len(pixels))
        is_real = i < catalogued_count or neighbour[peak] > galaxy[peak]
        if is_real and closeness > best_closeness:
            pair_image = (pixels - sum_components(components) + galaxy + neighbour) * np.sign(weights)
            best_separation, best_closeness = separation, closeness
            bridge_sigmas = _measure_bridge(pair_image, positions[GALAXY], positions[i], psf_variance)
    return galaxy_snr, best_separation, best_closeness, bridge_sigmas


@compile_kernel
def _compute_statistics(
    pixels: Floats,
    weights: Floats,
    components: Floats,
    sigmas: Floats,
    bridge_sigmas: float,
    psf_variance: float,
) -> tuple[Doubles, Floats]:
    """Return `Disturbance.statistics` and `Disturbance.model`."""
    wide_sigmas = filter_residual(pixels, weights, components, WIDE_FILTER_SCALE**2 * psf_variance)
    ring = np.hypot(_measure_ring(sigmas), RING_NOISE_LEVEL)
    bridge = np.hypot(bridge_sigmas, BRIDGE_NOISE_LEVEL)
    statistics = np.array([_compute_tapered_norm(sigmas), _compute_tapered_norm(wide_sigmas), ring, bridge])
    return statistics, sum_components(components)


@compile_kernel
def _compute_snr(component: Floats) -> float:
    """Return the matched-filter S/N of a model image that is in units of the noise."""
    sum_of_squares = 0.0
    for value in component.flat:
        sum_of_squares += float(value) ** 2
    return math.sqrt(sum_of_squares)


@compile_kernel
def _compute_closeness(separation: float, fainter_snr: float) -> float:
    """Return a statistic that is high for a close pair of bright objects, which is rare by chance."""
    if fainter_snr > MIN_PAIR_SNR:
        return float(fainter_snr**PAIR_SNR_EXPONENT / max(separation, 1.0) ** 2)
    return 0.0


@compile_kernel
def _compute_tapered_norm(sigmas: Floats) -> float:
    """Return the 4-norm of a residual, tapered towards the border, where outside objects contribute."""
    side, total = len(sigmas), 0.0
    for row in range(side):
        for column in range(side):
            squared_radius = (row - side / 2 + 0.5) ** 2 + (column - side / 2 + 0.5) ** 2
            taper = 1 + (squared_radius / (TAPER_RADIUS_FRACTION * side) ** 2) ** 4
            value = max(sigmas[row, column], -NEGATIVE_RESIDUAL_WEIGHT * sigmas[row, column]) / taper
            total += value**4
    return float(total**0.25)


@compile_kernel
def _measure_ring(sigmas: Floats) -> float:
    """Return the largest excess in any annulus of RING_WIDTH_PIXELS about the centre."""
    side = len(sigmas)
    sums, counts = np.zeros(side), np.zeros(side)
    for row in range(side):
        for column in range(side):
            radius = int(np.hypot(row - side / 2 + 0.5, column - side / 2 + 0.5))
            for outer_radius in range(radius, radius + RING_WIDTH_PIXELS):
                sums[outer_radius] += sigmas[row, column]
                counts[outer_radius] += 1
    start, stop = RING_WIDTH_PIXELS, side // 2
    return float(max((sums[start:stop] / np.sqrt(counts[start:stop])).max(), 0))


@compile_kernel
def _measure_bridge(pixels: Floats, first: Doubles, second: Doubles, psf_variance: float) -> float:
    """Return the significance of flux between two positions, beyond what their far sides predict."""
    smoothed, max_sigmas = blur_image(pixels, np.sqrt(psf_variance)), 0.0
    half_dx, half_dy = (second[X] - first[X]) / 2, (second[Y] - first[Y]) / 2
    for offset in BRIDGE_OFFSETS_PIXELS:
        fraction = offset / max(np.hypot(half_dx, half_dy), 1)
        x, y = first[X] + half_dx - fraction * half_dy, first[Y] + half_dy + fraction * half_dx
        expected = interpolate_pixel(smoothed, 2 * first[X] - x, 2 * first[Y] - y)
        expected += interpolate_pixel(smoothed, 2 * second[X] - x, 2 * second[Y] - y)
        # Three smoothed pixels contribute noise.
        error = np.sqrt(3 / (4 * np.pi * psf_variance) + (NEIGHBOUR_MODEL_ERROR * expected) ** 2)
        max_sigmas = np.fmax(max_sigmas, (interpolate_pixel(smoothed, x, y) - expected) / error)
    return max_sigmas
