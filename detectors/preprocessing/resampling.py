"""Compiled kernels that resample one spectrum onto a grid."""

import numpy as np

from oddsky.detectors.parallel import compile_kernel
from oddsky.schema.records import Doubles, Floats, Mask

END_WIDTH_ANGSTROM = 50.0
ROBUST_END_WIDTH_ANGSTROM = 250.0  # too wide for an emission line to set the median
MAX_FLUX = 1e5  # times the median: far above any line, and safe to square twice
MAX_PIXEL_SNR = 1e4  # so that an error of almost zero cannot overflow a weight
MIN_BIN_OCCUPANCY = 1e-3  # in input pixels; a bin with less is empty
ERROR_STRIDE = 5  # the median error is estimated from every fifth pixel
KERNEL_RADIUS_SIGMAS = 4


@compile_kernel
def trim_noisy_ends(error: Floats, is_usable: Mask, max_ratio: float) -> None:
    """Clear `is_usable` from each end inwards, until `error` falls to `max_ratio` times its median."""
    errors = error[is_usable][::ERROR_STRIDE]
    if len(errors):
        max_error = np.float32(max_ratio) * np.partition(errors, len(errors) // 2)[len(errors) // 2]
        for pixel, step in ((0, 1), (len(error) - 1, -1)):
            while not (is_usable[pixel] and error[pixel] <= max_error):
                is_usable[pixel] = False
                pixel += step


@compile_kernel
def rebin_spectrum(
    positions: Doubles,
    flux: Floats,
    error: Floats,
    is_usable: Mask,
    scale: float,
    binned_flux: Floats,
    binned_ivar: Floats,
) -> None:
    """Distribute each pixel among the bins that it overlaps, and average each bin.

    The means are unweighted, because a line's pixels have larger errors and would lose flux.

    Args:
        positions: Each pixel's centre on the grid. Bin i spans the positions from i to i + 1.
        flux: Each pixel's flux.
        error: Its standard deviation.
        is_usable: The pixels to use.
        scale: The flux that becomes 1 in the outputs.
        binned_flux: Output, initially zero: each bin's mean flux.
        binned_ivar: Output, initially zero: its inverse variance.
    """
    bin_count = len(binned_flux)
    occupancy = np.zeros(bin_count, np.float32)
    for pixel in np.flatnonzero(is_usable):
        # The nearer neighbour gives the width, so that a pixel beside a gap does not fill it.
        left_spacing = positions[pixel] - positions[pixel - 1] if pixel else np.inf
        right_spacing = positions[pixel + 1] - positions[pixel] if pixel + 1 < len(positions) else np.inf
        half_width = min(left_spacing, right_spacing) / 2
        start, stop = positions[pixel] - half_width, positions[pixel] + half_width
        variance = min(max(error[pixel] / scale, 1 / MAX_PIXEL_SNR), MAX_PIXEL_SNR) ** 2
        for i in range(int(min(max(start, 0), bin_count)), int(max(min(stop + 1, bin_count), 0))):
            fraction = (min(stop, i + 1) - max(start, i)) / (stop - start)
            occupancy[i] += fraction
            binned_ivar[i] += fraction * variance  # inverted below
            binned_flux[i] += fraction * min(max(flux[pixel] / scale, -MAX_FLUX), MAX_FLUX)
    for i in range(bin_count):
        if occupancy[i] > MIN_BIN_OCCUPANCY:
            binned_flux[i] /= occupancy[i]
            binned_ivar[i] = occupancy[i] ** 2 / binned_ivar[i]
        else:
            binned_flux[i] = binned_ivar[i] = 0.0


@compile_kernel
def smooth_onto_grid(
    wavelength: Doubles,
    flux: Floats,
    is_usable: Mask,
    sigma_angstrom: float,
    has_robust_ends: bool,
    grid: Doubles,
    output: Floats,
) -> None:
    """Interpolate over unusable pixels, smooth, and interpolate onto a grid. Extrapolate with constants.

    Args:
        wavelength: Each pixel's observed wavelength, in angstroms.
        flux: Each pixel's flux.
        is_usable: The pixels to use.
        sigma_angstrom: The width of the Gaussian kernel.
        has_robust_ends: Whether each constant is the median of the last ROBUST_END_WIDTH_ANGSTROM,
            instead of the mean of the last END_WIDTH_ANGSTROM.
        grid: The observed wavelengths to evaluate at, in ascending order.
        output: Output: the flux at each wavelength of `grid`.
    """
    usable_indices = np.flatnonzero(is_usable)
    first, last = usable_indices[0], usable_indices[-1]
    covered = wavelength[first : last + 1]
    filled_flux = flux[first : last + 1].copy()
    for i in range(len(usable_indices) - 1):
        left, right = usable_indices[i], usable_indices[i + 1]
        for pixel in range(left + 1, right):
            fraction = (wavelength[pixel] - wavelength[left]) / (wavelength[right] - wavelength[left])
            filled_flux[pixel - first] = flux[left] + fraction * (flux[right] - flux[left])

    step = (covered[-1] - covered[0]) / (len(covered) - 1)
    smoothed = _convolve_gaussian(filled_flux, sigma_angstrom / step)
    end_width = max(1, int((ROBUST_END_WIDTH_ANGSTROM if has_robust_ends else END_WIDTH_ANGSTROM) / step))
    blue_level, red_level = [
        np.median(end) if has_robust_ends else end.mean()
        for end in (smoothed[:end_width], smoothed[-end_width:])
    ]
    right = 1
    for i, target in enumerate(grid):
        if not covered[0] <= target <= covered[-1]:
            output[i] = blue_level if target < covered[0] else red_level
            continue
        while covered[right] < target:
            right += 1
        fraction = (target - covered[right - 1]) / (covered[right] - covered[right - 1])
        output[i] = smoothed[right - 1] + fraction * (smoothed[right] - smoothed[right - 1])


@compile_kernel
def _convolve_gaussian(values: Floats, sigma: float) -> Floats:
    """Convolve `values` with a Gaussian of `sigma` pixels, padding with the end values."""
    radius = int(KERNEL_RADIUS_SIGMAS * sigma + 0.5)
    kernel = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    padded = np.concatenate((np.full(radius, values[0]), values, np.full(radius, values[-1])))
    smoothed = np.zeros(len(values), np.float32)
    for offset, weight in enumerate((kernel / kernel.sum()).astype(np.float32)):
        shifted = padded[offset:]
        for i in range(len(smoothed)):
            smoothed[i] += weight * shifted[i]
    return smoothed
