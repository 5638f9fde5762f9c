"""The model of a stamp as a sum of smooth, symmetric objects on a planar sky.

Each object's ellipse comes from its moments. Its image is then a non-negative linear fit of Gaussian
components with that shape, so that its profile can decline in any way but cannot rise again as a ring's does.
"""

import numpy as np

from oddsky.detectors.parallel import compile_kernel
from oddsky.schema.records import Doubles, Floats

# An object's moments are its centroid and its covariance, in pixels.
MOMENT_COUNT = 5
X, Y, XX, YY, XY = range(MOMENT_COUNT)
MOMENT_ITERATIONS = 6
INITIAL_VARIANCE_PSFS = 1.5  # the prior variance, as a multiple of the PSF's
WINDOW_RADIUS_SIGMAS = 3.5
MAX_SQUARED_MAHALANOBIS = 12
MIN_MOMENT_SNR = 2
HALF_WEIGHT_SNR = 5  # at this S/N, the measured moments and the prior have equal weight
MAX_CENTROID_SHIFT_PIXELS = 1.5
MAX_SIGMA_FRACTION = 0.25  # of the stamp's side
MAX_CORRELATION = 0.97
DECONVOLVED_PSF_FRACTION = 0.8  # of the PSF's variance: subtracted to give the intrinsic covariance

# Each Gaussian's covariance is the first factor times the PSF's, plus the second times the intrinsic one.
GAUSSIAN_SCALES = np.array([(0.7, 0.0), (1.0, 0.35), (1.0, 1.0), (2.3, 2.3), (6.0, 6.0), (18.0, 12.0)])
MATCHED_GAUSSIAN = 2  # the index of the one that is closest to the object's size
MIN_GAUSSIAN_VALUE = 1e-6  # of its peak: it is truncated below this
RADIAL_TERM_COUNT = len(GAUSSIAN_SCALES)  # the count of an object's non-negative terms
TERMS_PER_OBJECT = (
    RADIAL_TERM_COUNT + 4
)  # an object's term count, with two shifts and two shears that may have either sign
SKY_TERM_COUNT = 3
RELATIVE_RIDGE, ABSOLUTE_RIDGE = 1e-4, 1e-6  # the uncertainty of a single-precision normal matrix


@compile_kernel
def measure_moments(pixels: Floats, weights: Floats, x: float, y: float, psf_variance: float) -> Doubles:
    """Measure an object's adaptive moments. Those of a faint object stay close to the PSF's.

    Args:
        pixels: The stamp, in units of its noise.
        weights: Its inverse variances. Pixels with zero weight are ignored.
        x: The object's approximate column.
        y: Its approximate row.
        psf_variance: The PSF's variance, in square pixels.

    Returns:
        The centroid and the covariance, at the indices X, Y, XX, YY and XY.
    """
    side = len(pixels)
    prior_variance = INITIAL_VARIANCE_PSFS * psf_variance
    moments = np.array([x, y, prior_variance, prior_variance, 0.0])
    for _ in range(MOMENT_ITERATIONS):
        centre_x, centre_y, xx, yy, xy = moments[X], moments[Y], moments[XX], moments[YY], moments[XY]
        determinant = xx * yy - xy**2
        sums = np.zeros(MOMENT_COUNT)
        flux = flux_variance = 0.0
        radius_y, radius_x = WINDOW_RADIUS_SIGMAS * np.sqrt(yy), WINDOW_RADIUS_SIGMAS * np.sqrt(xx)
        for row in range(max(int(centre_y - radius_y), 0), min(int(centre_y + radius_y) + 2, side)):
            for column in range(max(int(centre_x - radius_x), 0), min(int(centre_x + radius_x) + 2, side)):
                dx, dy = column - centre_x, row - centre_y
                squared_distance = (yy * dx * dx + xx * dy * dy - 2 * xy * dx * dy) / determinant
                if squared_distance < MAX_SQUARED_MAHALANOBIS and weights[row, column] > 0:
                    window = np.exp(-squared_distance / 2)
                    pixel_flux = window * pixels[row, column]
                    flux += pixel_flux
                    flux_variance += window**2
                    for i, monomial in enumerate((dx, dy, dx * dx, dy * dy, dx * dy)):
                        sums[i] += pixel_flux * monomial
        if flux <= MIN_MOMENT_SNR * np.sqrt(flux_variance):
            break
        gain = 1 / (1 + HALF_WEIGHT_SNR**2 * flux_variance / flux**2)
        measured = 2 * sums / flux  # a matched window halves the moments
        max_shift = MAX_CENTROID_SHIFT_PIXELS
        moments[X] = min(max(centre_x + gain * measured[X], x - max_shift), x + max_shift)
        moments[Y] = min(max(centre_y + gain * measured[Y], y - max_shift), y + max_shift)
        for i in (XX, YY):
            variance = gain * measured[i] + (1 - gain) * INITIAL_VARIANCE_PSFS * psf_variance
            moments[i] = min(max(variance, psf_variance), (MAX_SIGMA_FRACTION * side) ** 2)
        blur = DECONVOLVED_PSF_FRACTION * psf_variance
        max_covariance = MAX_CORRELATION * np.sqrt((moments[XX] - blur) * (moments[YY] - blur))
        moments[XY] = min(max(gain * measured[XY], -max_covariance), max_covariance)
    return moments


@compile_kernel
def fit_scene(pixels: Floats, weights: Floats, moments: Doubles, psf_variance: float) -> Floats:
    """Fit all objects of a stamp, and its sky, simultaneously.

    Args:
        pixels: The stamp, in units of its noise.
        weights: Its inverse variances.
        moments: The result of `measure_moments` for each object.
        psf_variance: The PSF's variance, in square pixels.

    Returns:
        `[component, y, x]` model images: one for each object, and then the sky.
    """
    side, object_count = len(pixels), len(moments)
    first_sky_term = TERMS_PER_OBJECT * object_count
    basis = np.zeros((first_sky_term + SKY_TERM_COUNT, side, side), np.float32)
    for i in range(object_count):
        draw_basis_images(moments[i], psf_variance, basis[TERMS_PER_OBJECT * i : TERMS_PER_OBJECT * (i + 1)])
    for row in range(side):
        for column in range(side):
            for term, value in enumerate((1.0, row / side - 0.5, column / side - 0.5)):
                basis[first_sky_term + term, row, column] = value
    design, inverse_errors = basis.reshape(len(basis), -1), np.sqrt(weights).ravel()
    weighted_design = design * inverse_errors
    coefficients = _solve_non_negative(
        weighted_design @ weighted_design.T,
        weighted_design @ (pixels.ravel() * inverse_errors),
        first_sky_term,
    )
    components = np.zeros((object_count + 1, side * side), np.float32)
    for term, coefficient in enumerate(coefficients.astype(np.float32)):
        if coefficient:
            component = components[term // TERMS_PER_OBJECT]
            for pixel in range(side * side):
                component[pixel] += coefficient * design[term, pixel]
    return components.reshape(object_count + 1, side, side)


@compile_kernel
def draw_basis_images(moments: Doubles, psf_variance: float, basis: Floats) -> None:
    """Draw the basis images of one object.

    Args:
        moments: The object's result of `measure_moments`.
        psf_variance: The PSF's variance, in square pixels.
        basis: Output, initially zero: `[TERMS_PER_OBJECT, y, x]` Gaussians, then two shifts and two shears.
    """
    side = basis.shape[1]
    blur = DECONVOLVED_PSF_FRACTION * psf_variance
    for term in range(RADIAL_TERM_COUNT):
        psf_scale, intrinsic_scale = GAUSSIAN_SCALES[term]
        xx = psf_scale * psf_variance + intrinsic_scale * (moments[XX] - blur)
        yy = psf_scale * psf_variance + intrinsic_scale * (moments[YY] - blur)
        xy = intrinsic_scale * moments[XY]
        row_variance = xx - xy * xy / yy
        ratio_decay = np.exp(-1 / row_variance)
        for row in range(side):
            dy = row - moments[Y]
            row_centre = moments[X] + xy / yy * dy
            start = min(max(round(row_centre), 0), side - 1)
            start_value = np.exp(-0.5 * (dy * dy / yy + (start - row_centre) ** 2 / row_variance))
            # Along a row, each value is the previous one times a ratio, which itself decays geometrically.
            for step in (1, -1):
                value = start_value
                ratio = np.exp(min(-(step * (start - row_centre) + 0.5) / row_variance, 0.0))
                column = start
                while value > MIN_GAUSSIAN_VALUE and 0 <= column < side:
                    basis[term, row, column] = value
                    value, ratio, column = value * ratio, ratio * ratio_decay, column + step
    sigma = np.sqrt((moments[XX] + moments[YY]) / 2)
    for row in range(side):
        for column in range(side):
            dx = (column - moments[X]) / sigma
            dy = (row - moments[Y]) / sigma
            gaussian = basis[MATCHED_GAUSSIAN, row, column]
            for i, polynomial in enumerate((dx, dy, dx * dx - dy * dy, dx * dy)):
                basis[RADIAL_TERM_COUNT + i, row, column] = gaussian * polynomial


@compile_kernel
def _solve_non_negative(normal_matrix: Floats, projections: Floats, object_term_count: int) -> Doubles:
    """Solve the normal equations by sweeping every term in, and then each negative radial term out."""
    term_count = len(projections)
    tableau = np.zeros((term_count + 1, term_count + 1))
    for i in range(term_count):
        for j in range(term_count):
            tableau[i, j] = normal_matrix[i, j]
        tableau[i, i] = tableau[i, i] * (1 + RELATIVE_RIDGE) + ABSOLUTE_RIDGE
        tableau[i, term_count] = tableau[term_count, i] = projections[i]
    for term in range(term_count):
        _sweep_tableau(tableau, term)
    while True:
        worst_term, min_sigmas = -1, 0.0
        for i in range(object_term_count):
            if i % TERMS_PER_OBJECT < RADIAL_TERM_COUNT and tableau[i, term_count] < min_sigmas * np.sqrt(
                abs(tableau[i, i])
            ):
                worst_term, min_sigmas = i, tableau[i, term_count] / np.sqrt(abs(tableau[i, i]))
        if worst_term < 0:
            return tableau[:term_count, term_count].copy()
        _sweep_tableau(tableau, worst_term)
        for i in range(term_count + 1):
            tableau[i, worst_term] = tableau[worst_term, i] = 0


@compile_kernel
def _sweep_tableau(tableau: Doubles, term: int) -> None:
    """Apply the symmetric sweep operator to `term`, in place."""
    pivot, pivot_row = tableau[term, term], tableau[term].copy()
    for i in range(len(tableau)):
        factor, row = pivot_row[i] / pivot, tableau[i]
        for j in range(len(tableau)):
            row[j] -= factor * pivot_row[j]
    for i in range(len(tableau)):
        tableau[i, term] = tableau[term, i] = pivot_row[i] / pivot
    tableau[term, term] = -1 / pivot
