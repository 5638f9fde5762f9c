"""Deblending: the detection of a stamp's objects, and a model image of each.

All of it is compiled, because on so few pixels NumPy's calls would serialise the threads.
"""

import numpy as np

from oddsky.detectors.image.scene import MOMENT_COUNT, XX, XY, YY, X, Y, fit_scene, measure_moments
from oddsky.detectors.parallel import compile_kernel
from oddsky.detectors.preprocessing.pixel_kernels import blur_image
from oddsky.schema.records import Doubles, Floats

MAX_DETECTION_ATTEMPTS = 5
MIN_DETECTION_SIGMAS = 4.0
# A new object explains a peak if it leaves less than this significance, or this fraction of the peak.
MAX_REMAINING_SIGMAS, MAX_REMAINING_FRACTION = 3.0, 0.25
BORDER_PIXELS = 3  # a peak in this border may be the wing of any object outside the stamp
MIN_AXIS_RATIO = 0.55  # of an uncatalogued object, for it to count as a neighbour
GALAXY_MODEL_ERROR, NEIGHBOUR_MODEL_ERROR = 0.06, 0.2  # the relative errors of smooth models of real objects
GALAXY, SKY = 0, -1  # indices of components; the neighbours lie between


@compile_kernel
def deblend_stamp(
    pixels: Floats, weights: Floats, positions: Doubles, psf_variance: float, peak_radius: int
) -> tuple[Doubles, Doubles, Floats, Floats]:
    """Fit the catalogued objects of a stamp, and add the neighbours that the catalogue lacks.

    A residual peak becomes a neighbour if one roughly circular object explains all of it.

    Args:
        pixels: The stamp, in units of its noise.
        weights: Its inverse variances.
        positions: `[object, 2]` catalogued (x, y), with the central galaxy first.
        psf_variance: The PSF's variance, in square pixels.
        peak_radius: The extent of a residual peak, in pixels.

    Returns:
        The positions of all objects, their moments, the result of `fit_scene`, and that of `filter_residual`.
    """
    side = len(pixels)
    components = _fit_initial_scene(pixels, weights, positions, psf_variance)
    moments, components = _refit_scene(pixels, weights, positions, components, psf_variance)
    sigmas = filter_residual(pixels, weights, components, psf_variance)
    is_untested = np.ones((side, side), np.float32)
    for _ in range(MAX_DETECTION_ATTEMPTS):
        row, column = divmod(int((sigmas * is_untested).argmax()), side)
        peak = float(sigmas[row, column] * is_untested[row, column])
        if peak < MIN_DETECTION_SIGMAS:
            break
        rows = slice(max(row - peak_radius, 0), row + peak_radius + 1)
        columns = slice(max(column - peak_radius, 0), column + peak_radius + 1)
        is_untested[rows, columns] = 0
        residual = pixels - sum_components(components)
        candidate = measure_moments(residual, weights, float(column), float(row), psf_variance)
        new_positions = _append_row(positions, candidate)
        new_components = fit_scene(pixels, weights, _append_row(moments, candidate), psf_variance)
        new_moments, new_components = _refit_scene(
            pixels, weights, new_positions, new_components, psf_variance
        )
        new_sigmas = filter_residual(pixels, weights, new_components, psf_variance)
        is_explained = new_sigmas[rows, columns].max() < max(
            MAX_REMAINING_SIGMAS, MAX_REMAINING_FRACTION * peak
        )
        is_on_border = min(row, column, side - 1 - row, side - 1 - column) < BORDER_PIXELS
        if (_is_round(new_moments[-1]) and is_explained) or is_on_border:
            positions, moments, components, sigmas = new_positions, new_moments, new_components, new_sigmas
    return positions, moments, components, sigmas


@compile_kernel
def sum_components(components: Floats) -> Floats:
    """Return the sum of the `[component, y, x]` model images of every object and of the sky."""
    total: Floats = components[0].copy()
    for component in components[1:]:
        total = total + component
    return total


@compile_kernel
def filter_residual(pixels: Floats, weights: Floats, components: Floats, filter_variance: float) -> Floats:
    """Return the significance of a Gaussian-filtered residual, given the noise and the models' errors.

    Args:
        pixels: The stamp, in units of its noise.
        weights: Its inverse variances.
        components: The result of `fit_scene`.
        filter_variance: The filter's variance, in square pixels.
    """
    model, filter_sigma = sum_components(components), np.sqrt(filter_variance)
    galaxy, neighbours = components[GALAXY], model - components[GALAXY] - components[SKY]
    model_error = GALAXY_MODEL_ERROR * np.abs(galaxy) + NEIGHBOUR_MODEL_ERROR * np.abs(neighbours)
    noise_variance = blur_image(weights, filter_sigma / np.sqrt(2)) / (4 * np.pi * filter_variance)
    filtered_error = blur_image((weights * model_error).astype(np.float32), filter_sigma)
    response = blur_image(weights * (pixels - model), filter_sigma)
    sigmas: Floats = (response / np.sqrt(noise_variance + filtered_error**2 + 1e-6)).astype(np.float32)
    return sigmas


@compile_kernel
def _is_round(moments: Doubles) -> bool:
    """Return whether an object's axis ratio exceeds MIN_AXIS_RATIO."""
    mean_variance = (moments[XX] + moments[YY]) / 2
    anisotropy = np.hypot((moments[XX] - moments[YY]) / 2, moments[XY])
    return bool(mean_variance - anisotropy > MIN_AXIS_RATIO**2 * (mean_variance + anisotropy))


@compile_kernel
def _append_row(table: Doubles, row: Doubles) -> Doubles:
    """Return `table` with `row` appended, truncated to the table's column count."""
    extended = np.empty((len(table) + 1, table.shape[1]))
    for i, j in np.ndindex(extended.shape):
        extended[i, j] = table[i, j] if i < len(table) else row[j]
    return extended


@compile_kernel
def _fit_initial_scene(pixels: Floats, weights: Floats, positions: Doubles, psf_variance: float) -> Floats:
    """Fit the scene, with each object's moments measured only in its Voronoi cell."""
    moments = np.empty((len(positions), MOMENT_COUNT))
    for i in range(len(positions)):
        cell_weights = _restrict_to_voronoi_cell(weights, positions, i)
        object_moments = measure_moments(pixels, cell_weights, positions[i, X], positions[i, Y], psf_variance)
        for j in range(MOMENT_COUNT):
            moments[i, j] = object_moments[j]
    return fit_scene(pixels, weights, moments, psf_variance)


@compile_kernel
def _refit_scene(
    pixels: Floats, weights: Floats, positions: Doubles, components: Floats, psf_variance: float
) -> tuple[Doubles, Floats]:
    """Measure each object's moments with the others subtracted, and return them with the new fit."""
    residual = (pixels - sum_components(components)) * np.sign(weights)
    moments = np.empty((len(positions), MOMENT_COUNT))
    for i in range(len(positions)):
        object_moments = measure_moments(
            residual + components[i], np.ones_like(weights), positions[i, X], positions[i, Y], psf_variance
        )
        for j in range(MOMENT_COUNT):
            moments[i, j] = object_moments[j]
    return moments, fit_scene(pixels, weights, moments, psf_variance)


@compile_kernel
def _restrict_to_voronoi_cell(weights: Floats, positions: Doubles, index: int) -> Floats:
    """Return a copy of `weights` that is zero wherever another object is nearer than object `index`."""
    cell_weights = weights.copy()
    for row in range(len(weights)):
        for column in range(len(weights)):
            squared_distance = (column - positions[index, X]) ** 2 + (row - positions[index, Y]) ** 2
            for x, y in positions:
                if (column - x) ** 2 + (row - y) ** 2 < squared_distance:
                    cell_weights[row, column] = 0
    return cell_weights
