"""A bank of one-dimensional band-pass filters: the weighted mean of a box minus that of its flanks."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from oddsky.detectors.parallel import compile_kernel
from oddsky.schema.records import Floats, Indices

FLANK_RATIO = 2  # the width of each flank, in box widths
CELLS_PER_WIDTH = 3
NO_PEAK = -1

# The columns of the kernel's table of cumulative sums.
_WEIGHT, _VALUE, _CLUTTER, _PIXEL_COUNT = range(4)


class FilterOutput(NamedTuple):
    """The `[row, cell]` results of a filter bank.

    Attributes:
        responses: The weighted mean of the box minus that of its flanks.
        variances: The variances of the responses. They are infinite, and the other two results zero, where
            the box or a flank has fewer measured pixels than half of the box's width.
        clutter: The weighted mean clutter of the box plus that of its flanks.
    """

    responses: Floats
    variances: Floats
    clutter: Floats


@dataclass(frozen=True)
class FilterBank:
    """Box filters of several widths, each evaluated at steps of a third of its width.

    A "cell" is one filter at one position. Cells are ordered by width, and then by position.

    Attributes:
        length: The number of pixels in a row.
        widths: The boxes' widths in pixels: odd, and at least 3.
    """

    length: int
    widths: tuple[int, ...]

    @cached_property
    def centres(self) -> Indices:
        """The central pixel of each cell."""
        return np.concatenate([np.arange(0, self.length, width // CELLS_PER_WIDTH) for width in self.widths])

    @cached_property
    def scales(self) -> Indices:
        """Each cell's index into `widths`."""
        return np.asarray(np.cumsum(self.centres == 0) - 1)

    @cached_property
    def spans(self) -> list[slice]:
        """The slice of cells for each width."""
        boundaries = np.searchsorted(self.scales, np.arange(len(self.widths) + 1)).tolist()
        return [slice(start, stop) for start, stop in pairwise(boundaries)]

    def apply(self, values: Floats, weights: Floats, clutter: Floats) -> FilterOutput:
        """Evaluate every cell on every row.

        Args:
            values: `[row, pixel]` values.
            weights: Their inverse variances; zero for pixels that are not measured.
            clutter: `[row, pixel]` sizes of structure that can cause a spurious response.
        """
        output = FilterOutput(*np.empty((3, len(values), len(self.centres)), np.float32))
        _apply_filters(values, weights, clutter, self.centres, self._cell_widths, *output)
        return output

    def find_peaks(self, sigmas: Floats, max_count: int, min_sigma: float) -> Indices:
        """Find the strongest non-overlapping features of either sign in each row.

        Args:
            sigmas: `[row, cell]` significances.
            max_count: The maximum number of peaks in a row.
            min_sigma: The minimum absolute significance of a peak.

        Returns:
            `[row, max_count]` cell indices, strongest first, padded with NO_PEAK.
        """
        return _find_peaks(sigmas, self.centres, self._cell_widths, max_count, min_sigma)

    @cached_property
    def _cell_widths(self) -> Indices:
        return np.array(self.widths)[self.scales]


@compile_kernel
def _apply_filters(
    values: Floats,
    weights: Floats,
    clutter: Floats,
    centres: Indices,
    widths: Indices,
    responses: Floats,
    variances: Floats,
    mean_clutter: Floats,
) -> None:
    """Fill the last three arrays, taking each box's sum as a difference of cumulative sums."""
    length = values.shape[1]
    sums = np.zeros((length + 1, 4))
    for row in range(len(values)):
        for pixel in range(length):
            weight = weights[row, pixel]
            sums[pixel + 1, _WEIGHT] = sums[pixel, _WEIGHT] + weight
            sums[pixel + 1, _VALUE] = sums[pixel, _VALUE] + weight * values[row, pixel]
            sums[pixel + 1, _CLUTTER] = sums[pixel, _CLUTTER] + weight * clutter[row, pixel]
            sums[pixel + 1, _PIXEL_COUNT] = sums[pixel, _PIXEL_COUNT] + (weight > 0)
        for cell in range(len(centres)):
            width = widths[cell]
            start = max(centres[cell] - width // 2, 0)
            stop = min(centres[cell] + width // 2 + 1, length)
            left_start, right_stop = (
                max(start - FLANK_RATIO * width, 0),
                min(stop + FLANK_RATIO * width, length),
            )
            min_pixel_count = min(
                sums[start, _PIXEL_COUNT] - sums[left_start, _PIXEL_COUNT],
                sums[stop, _PIXEL_COUNT] - sums[start, _PIXEL_COUNT],
                sums[right_stop, _PIXEL_COUNT] - sums[stop, _PIXEL_COUNT],
            )
            if 2 * min_pixel_count < width:
                responses[row, cell], variances[row, cell], mean_clutter[row, cell] = 0, np.inf, 0
                continue
            box_factor = 1 / (sums[stop, _WEIGHT] - sums[start, _WEIGHT])
            # Each flank contributes half, whatever its weight, so that a linear slope cancels.
            left_factor = 0.5 / (sums[start, _WEIGHT] - sums[left_start, _WEIGHT])
            right_factor = 0.5 / (sums[right_stop, _WEIGHT] - sums[stop, _WEIGHT])
            responses[row, cell] = (
                box_factor * (sums[stop, _VALUE] - sums[start, _VALUE])
                - left_factor * (sums[start, _VALUE] - sums[left_start, _VALUE])
                - right_factor * (sums[right_stop, _VALUE] - sums[stop, _VALUE])
            )
            variances[row, cell] = box_factor + (left_factor + right_factor) / 2
            mean_clutter[row, cell] = (
                box_factor * (sums[stop, _CLUTTER] - sums[start, _CLUTTER])
                + left_factor * (sums[start, _CLUTTER] - sums[left_start, _CLUTTER])
                + right_factor * (sums[right_stop, _CLUTTER] - sums[stop, _CLUTTER])
            )


@compile_kernel
def _find_peaks(
    sigmas: Floats, centres: Indices, widths: Indices, max_count: int, min_sigma: float
) -> Indices:
    peaks = np.full((len(sigmas), max_count), NO_PEAK)
    for row in range(len(sigmas)):
        candidates = np.flatnonzero(np.abs(sigmas[row]) >= min_sigma)
        for rank in range(max_count):
            if not len(candidates):
                break
            peak = candidates[np.abs(sigmas[row][candidates]).argmax()]
            peaks[row, rank] = peak
            # Every cell whose box or flanks overlap a feature responds to it.
            min_separations = (FLANK_RATIO + 0.5) * widths[candidates] + widths[peak]
            candidates = candidates[np.abs(centres[candidates] - centres[peak]) > min_separations]
    return peaks
