"""Detection of camera artefacts in a stamp: streaks, spikes and saturation.

Pixel values are in units of the noise.
"""

from typing import NamedTuple

import numpy as np

from oddsky.detectors.parallel import compile_kernel
from oddsky.detectors.preprocessing.pixel_kernels import blur_image
from oddsky.schema.records import Floats, Mask

STREAK_SLOPES = np.tan(np.linspace(-np.pi / 4, np.pi / 4, 33))
SEGMENT_COUNT = 4
MIN_STREAK_SIGMAS = 3.0  # in each segment of the line
MIN_SEGMENT_PIXELS = 3  # a shorter segment is ignored
MAX_STREAK_WIDTH_PIXELS = 3
MIN_CHORD_FRACTION = 0.7  # of the stamp's side
# A line needs this many pixels on each side, or the wing of an object outside the stamp could mimic one.
STREAK_MARGIN_PIXELS = 3
BACKGROUND_SIGMA_PIXELS = 3.0
MIN_BACKGROUND_COVERAGE = 0.1
RIDGE_CLIP_SIGMAS = (-2, 3)  # so that a few bright objects in a row do not make a line
# A line is an edge-on galaxy if its upper percentile exceeds this multiple of its lower one, plus a margin.
EDGE_ON_PERCENTILES = (20, 70)
EDGE_ON_CONTRAST, EDGE_ON_MARGIN_SIGMAS = 2, 3

MIN_SPIKE_SIGMAS = 6.0
MIN_FWHM_PIXELS = 1.7  # with a narrower PSF, a star is as sharp as a spike
SPIKE_MARGIN_SIGMAS = 1.5
SPIKE_BACKGROUND_SIGMA_PIXELS = 2.0

MIN_SATURATION_SNR = 100.0
# A flat top has several pixels at the peak value; or several near it, which are at least half of the core.
FLAT_LEVEL, MIN_FLAT_PIXELS = 0.9995, 4
PLATEAU_LEVEL, PLATEAU_MARGIN_SIGMAS, MIN_PLATEAU_PIXELS = 0.99, 5, 6
CORE_LEVEL = 0.7
# Resampling a saturated star leaves negative pixels near a broad peak. The depth is relative to the peak.
RINGING_RADIUS_PIXELS, RINGING_DEPTH, MIN_RINGING_PIXELS = 8, 5e-3, 2
MIN_BROAD_PEAK_PIXELS = 13  # above a tenth of the peak


class Streak(NamedTuple):
    """A straight line across a stamp.

    Attributes:
        sigmas: Its significance in its faintest segment.
        column_mask: Its pixels if it is a single row or column, or else None.
    """

    sigmas: float
    column_mask: Mask | None


def find_streak(pixels: Floats, weights: Floats) -> Streak | None:
    """Return the most significant line across the stamp `pixels`, where `weights` is positive, if any."""
    is_valid = np.sign(weights)
    coverage = np.maximum(blur_image(is_valid, BACKGROUND_SIGMA_PIXELS), MIN_BACKGROUND_COVERAGE)
    ridges = (pixels - blur_image(pixels, BACKGROUND_SIGMA_PIXELS) / coverage) * is_valid
    np.clip(ridges, *RIDGE_CLIP_SIGMAS, out=ridges)
    vertical, horizontal = _find_vertical_line(ridges), _find_vertical_line(ridges.T.copy())
    sigmas, slope, offset, width = max(vertical, horizontal)
    if sigmas < MIN_STREAK_SIGMAS:
        return None
    rows, columns = np.indices(pixels.shape)
    along, across = (rows, columns) if vertical >= horizontal else (columns, rows)
    is_on_line = across == offset - np.round(slope * (along - (len(pixels) - 1) / 2))
    faint, bright = np.percentile(pixels[is_on_line], EDGE_ON_PERCENTILES)
    if bright > EDGE_ON_CONTRAST * faint + EDGE_ON_MARGIN_SIGMAS:
        return None
    return Streak(sigmas, is_on_line if width == 1 and abs(slope) < 1e-9 else None)


@compile_kernel
def find_spikes(pixels: Floats, fwhm: float) -> Mask:
    """Return the mask of `pixels` that are far below the sky, or sharper than a PSF of `fwhm` pixels."""
    background = blur_image(pixels, SPIKE_BACKGROUND_SIGMA_PIXELS)
    is_spike = np.zeros(pixels.shape, np.bool_)
    min_wing_ratio = 0.5 * 0.5 ** (4 / fwhm**2)  # half of a star's relative flux one pixel from its peak
    for y in range(1, len(pixels) - 1):
        for x in range(1, len(pixels) - 1):
            wing = min(pixels[y, x - 1] + pixels[y, x + 1], pixels[y - 1, x] + pixels[y + 1, x]) / 2
            is_sharp = (
                fwhm > MIN_FWHM_PIXELS
                and pixels[y, x] > MIN_SPIKE_SIGMAS
                and wing + SPIKE_MARGIN_SIGMAS < min_wing_ratio * pixels[y, x]
            )
            is_spike[y, x] = is_sharp or pixels[y, x] < 2 * min(background[y, x], 0) - MIN_SPIKE_SIGMAS
    return is_spike


def count_saturated_pixels(pixels: Floats) -> int:
    """Count the `pixels` in a flat top, or in a broad peak with the negative ring that resampling gives."""
    peak = pixels.max()
    if peak < MIN_SATURATION_SNR:
        return 0
    flat_count = np.count_nonzero(pixels > FLAT_LEVEL * peak)
    plateau_count = np.count_nonzero(pixels > PLATEAU_LEVEL * peak - PLATEAU_MARGIN_SIGMAS)
    core_count = np.count_nonzero(pixels > CORE_LEVEL * peak)
    if flat_count >= MIN_FLAT_PIXELS or plateau_count >= max(MIN_PLATEAU_PIXELS, core_count / 2):
        return int(plateau_count)
    y, x = divmod(int(pixels.argmax()), len(pixels))
    radius = RINGING_RADIUS_PIXELS
    window = pixels[max(y - radius, 0) : y + radius + 1, max(x - radius, 0) : x + radius + 1]
    has_ringing = np.count_nonzero(window < -MIN_SPIKE_SIGMAS - RINGING_DEPTH * peak) >= MIN_RINGING_PIXELS
    is_broad = np.count_nonzero(window > peak / 10) >= MIN_BROAD_PEAK_PIXELS
    return int(np.count_nonzero(window > peak / 2)) if has_ringing and is_broad else 0


@compile_kernel
def _find_vertical_line(image: Floats) -> tuple[float, float, int, int]:
    """Find the most significant line within 45 degrees of the columns.

    Returns:
        Its significance, slope, column at the middle row, and width in pixels.
    """
    side = len(image)
    # Starting just below the threshold rejects most lines in their first segment.
    best_sigmas, best_slope, best_column, best_width = 0.99 * MIN_STREAK_SIGMAS, 0.0, 0, 0
    line_count = 2 * side + 2 * (STREAK_MARGIN_PIXELS + 1)
    for slope in STREAK_SLOPES:
        sums = np.zeros((SEGMENT_COUNT, line_count), np.float32)
        counts = np.zeros((SEGMENT_COUNT, line_count), np.float32)
        for row in range(side):
            first_line = side // 2 + round(slope * (row - (side - 1) / 2))
            segment = row * SEGMENT_COUNT // side
            values, row_sums, row_counts = (
                image[row],
                sums[segment, first_line:],
                counts[segment, first_line:],
            )
            for column in range(side):
                row_sums[column] += values[column]
                row_counts[column] += 1
        chords = counts[0] + counts[1] + counts[2] + counts[3]
        for line in range(STREAK_MARGIN_PIXELS, 2 * side):
            margin_chord = min(chords[line - STREAK_MARGIN_PIXELS], chords[line + STREAK_MARGIN_PIXELS + 1])
            if margin_chord < MIN_CHORD_FRACTION * side - STREAK_MARGIN_PIXELS:
                continue
            for width in range(1, MAX_STREAK_WIDTH_PIXELS + 1):
                min_sigmas = np.inf
                for segment in range(SEGMENT_COUNT):
                    if counts[segment, line] >= MIN_SEGMENT_PIXELS and min_sigmas > best_sigmas:
                        flux = sums[segment, line]
                        for offset in range(1, width):
                            flux += sums[segment, line + offset]
                        min_sigmas = min(min_sigmas, flux / np.sqrt(width * counts[segment, line]))
                if min_sigmas > best_sigmas:
                    best_sigmas, best_slope = float(min_sigmas), slope
                    best_column, best_width = line - side // 2 + width // 2, width
    return best_sigmas, best_slope, best_column, best_width
