"""Compiled kernels that mask, bin and smooth the pixels of a stamp."""

import numpy as np

from oddsky.detectors.parallel import compile_kernel
from oddsky.schema.records import Doubles, Floats, Mask

MAX_WEIGHT = 100.0  # relative to a pixel that has the median error
BLUR_RADIUS_SIGMAS = 3
# A pixel belongs to a neighbour if it exceeds this many sigma plus this multiple of its mirror image.
NEIGHBOUR_MIN_SIGMAS = 1
NEIGHBOUR_CONTRAST = 2
CORE_MARGIN_PIXELS = 2  # nothing is masked within the PSF's FWHM of the centre, plus this margin


@compile_kernel
def find_valid_pixels(pixels: Floats, error: Floats | None) -> Mask:
    """Return the mask of `pixels` that are finite, have a positive `error`, and are not in a gap.

    Mosaics fill gaps with zeros, but an isolated zero in an image of counts is a valid value.
    """
    is_valid, zero_count = np.empty(pixels.shape, np.bool_), 0
    for y in range(pixels.shape[0]):
        for x in range(pixels.shape[1]):
            is_valid[y, x] = abs(pixels[y, x]) < np.inf
            zero_count += pixels[y, x] == 0
    if error is not None:
        is_valid &= np.isfinite(error) & (error > 0)
    if zero_count:
        is_valid &= ~_dilate_mask(~_dilate_mask(pixels != 0))
    return is_valid


@compile_kernel
def bin_pixels(pixels: Floats, error: Floats | None, means: Floats, weights: Floats) -> None:
    """Bin a square image into two smaller square arrays.

    Only the relative values of an error map are used, because weight maps seldom have a true scale.

    Args:
        pixels: The image. Its side is a multiple of that of `means`.
        error: Its error map, or None.
        means: Output: the mean of each bin's valid pixels, or NaN if it has none.
        weights: Output: each bin's inverse variance, which is 1 for a typical bin.
    """
    is_valid, binning = find_valid_pixels(pixels, error), len(pixels) // len(means)
    if binning == 1 and error is None:  # the common case, in a loop that vectorises
        for y in range(len(means)):
            for x in range(len(means)):
                means[y, x] = pixels[y, x] if is_valid[y, x] else np.float32(np.nan)
                weights[y, x] = is_valid[y, x]
        return
    median_error = 1.0
    if error is not None:
        median_error = float(np.median(error.ravel()[is_valid.ravel()])) if is_valid.any() else 1.0
    for y in range(len(means)):
        for x in range(len(means)):
            flux_sum = weight_sum = count = 0.0
            for row in range(y * binning, (y + 1) * binning):
                for column in range(x * binning, (x + 1) * binning):
                    if is_valid[row, column]:
                        flux_sum += pixels[row, column]
                        if error is None:
                            weight_sum += 1.0
                        else:
                            weight_sum += min((median_error / error[row, column]) ** 2, MAX_WEIGHT)
                        count += 1
            means[y, x], weights[y, x] = flux_sum / count, weight_sum / binning**2


@compile_kernel
def mask_neighbours(pixels: Floats, weights: Floats, fwhm: Doubles) -> None:
    """Mask everything but the central galaxy of each stamp, in place.

    A pixel that is much brighter than its mirror image through the centre belongs to another object.
    It gets zero weight and, like an invalid pixel, takes the value of its mirror image.

    Args:
        pixels: `[stamp, y, x]` values in units of the noise.
        weights: Their inverse variances.
        fwhm: Each stamp's PSF width, in pixels.
    """
    side = pixels.shape[1]
    last, centre = side - 1, (side - 1) / 2
    smoothed = np.zeros((side, side), np.float32)  # by a 3 x 3 boxcar
    is_neighbour = np.zeros((side, side), np.bool_)
    column_sums = np.empty(side, np.float32)
    for i in range(len(pixels)):
        stamp, weight = pixels[i], weights[i]
        for y in range(1, last):
            previous_row, row, next_row = stamp[y - 1], stamp[y], stamp[y + 1]
            for x in range(side):
                column_sums[x] = previous_row[x] + row[x] + next_row[x]
            for x in range(side - 2):
                box_sum = column_sums[x] + column_sums[x + 1] + column_sums[x + 2]
                smoothed[y, x + 1] = box_sum * np.float32(1 / 9)
            smoothed[y, 0], smoothed[y, last] = smoothed[y, 1], smoothed[y, last - 1]
        smoothed[0], smoothed[last] = smoothed[1], smoothed[last - 1]
        is_neighbour[:] = False
        for y in range(side):
            for x in range(side):
                mirror_y, mirror_x = last - y, last - x
                excess_limit = NEIGHBOUR_CONTRAST * max(smoothed[mirror_y, mirror_x], 0)
                if smoothed[y, x] > NEIGHBOUR_MIN_SIGMAS + excess_limit:
                    mirror = smoothed[
                        max(mirror_y - 1, 0) : mirror_y + 2, max(mirror_x - 1, 0) : mirror_x + 2
                    ]
                    is_neighbour[y, x] = (
                        weight[mirror_y, mirror_x] > 0
                        and smoothed[y, x] > NEIGHBOUR_MIN_SIGMAS + NEIGHBOUR_CONTRAST * mirror.max()
                        and np.hypot(y - centre, x - centre) > CORE_MARGIN_PIXELS + fwhm[i]
                    )
        is_masked = _dilate_mask(is_neighbour)
        for y in range(side):
            for x in range(side):
                if is_masked[y, x]:
                    stamp[y, x] = weight[y, x] = 0
        for y in range(side):
            for x in range(side):
                if weight[y, x] == 0 and weight[last - y, last - x] > 0:
                    stamp[y, x] = stamp[last - y, last - x]


@compile_kernel
def blur_image(image: Floats, sigma: float) -> Floats:
    """Convolve a square `image`, padded with zeros, with a Gaussian of `sigma` pixels."""
    side = len(image)
    radius = min(int(BLUR_RADIUS_SIGMAS * sigma + 0.5), side - 1)
    kernel = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    band_matrix = np.zeros((side, side), np.float32)
    for offset, weight in enumerate(kernel / kernel.sum()):
        for i in range(max(radius - offset, 0), min(side + radius - offset, side)):
            band_matrix[i, i + offset - radius] = weight
    return band_matrix @ image @ band_matrix


@compile_kernel
def _dilate_mask(mask: Mask) -> Mask:
    """Return `mask` dilated by a 3 x 3 square."""
    dilated = np.zeros(mask.shape, np.bool_)
    for y in range(mask.shape[0]):
        for x in range(mask.shape[1]):
            if mask[y, x]:
                dilated[max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2] = True
    return dilated
