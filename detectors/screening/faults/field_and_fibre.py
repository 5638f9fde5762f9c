"""Detection of residuals that recur at one observed wavelength in the spectra of a field or a fibre."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from scipy.special import pdtrc

from oddsky.detectors.features.pca_model import FittedSpectra, SpectrumPca
from oddsky.schema.records import Indices

MIN_PEAK_SIGMAS = 3.5
PEAKS_PER_SPECTRUM = 6
NO_GROUP = -1
# How far apart coincident peaks may lie, in pixels of 90 km/s, for narrow, medium and wide filters.
TOLERANCES_PIXELS = (3, 15, 70)
WIDTHS_PER_TOLERANCE = 2
MAX_P_VALUE = 1e-8  # a survey has about a million combinations of group, wavelength, width and sign
# With fewer distinct redshifts, the spectra could be members of a cluster with a real feature in common.
MIN_DISTINCT_REDSHIFTS = 3
REDSHIFT_BIN_TOLERANCES = 4  # the width of a redshift bin, as a multiple of the tolerance
# A fault that is detected in a larger fraction of a group is assumed to lie below the noise in the rest.
WHOLE_GROUP_FRACTION = 0.4
GROUP_KEY_STRIDE = 1_000_000  # far above any observed pixel, so that one search covers all groups


class ResidualPeaks(NamedTuple):
    """Significant residual features, one per element.

    Attributes:
        spectrum_index: The spectrum that has the feature.
        observed_pixel: Its log observed wavelength, in the grid's steps.
        width_index: Its filter's index in FILTER_WIDTHS.
        sign: 1 for emission, or -1 for absorption.
    """

    spectrum_index: Indices
    observed_pixel: Indices
    width_index: Indices
    sign: Indices

    @classmethod
    def from_table(cls, table: Indices) -> Self:
        """Collect the non-empty entries of `table`, a result of `find_residual_peaks`."""
        observed_pixels, width_indices, signs = table.transpose(2, 0, 1)
        is_peak = signs != 0
        spectrum_indices, _ = np.nonzero(is_peak)
        return cls(spectrum_indices, observed_pixels[is_peak], width_indices[is_peak], signs[is_peak])


class Coincidence(NamedTuple):
    """A fault of one group.

    Attributes:
        spectrum_indices: The spectra that have the fault.
        detection_count: How many of them have a significant peak.
        observed_pixel: The peaks' median log observed wavelength, in the grid's steps.
        width_index: Their median index in FILTER_WIDTHS.
    """

    spectrum_indices: Indices
    detection_count: int
    observed_pixel: int
    width_index: int


def create_peak_table(spectrum_count: int) -> Indices:
    """Return a table like that of `find_residual_peaks` for `spectrum_count` spectra that have no peaks."""
    return np.zeros((spectrum_count, PEAKS_PER_SPECTRUM, 3), np.int64)


def find_residual_peaks(pca: SpectrumPca, spectra: FittedSpectra) -> Indices:
    """Find the strongest features in the residuals of `spectra` from the model `pca`.

    Returns:
        `[spectrum, peak, 3]`: each peak's observed pixel, width index and sign. An empty entry has sign 0.
    """
    filters = pca.filter_bank
    cells = filters.find_peaks(spectra.sigmas, PEAKS_PER_SPECTRUM, MIN_PEAK_SIGMAS)
    signs = np.where(cells >= 0, np.sign(np.take_along_axis(spectra.sigmas, cells, axis=1)).astype(int), 0)
    return np.stack([filters.centres[cells] + spectra.shifts[:, None], filters.scales[cells], signs], axis=-1)


def find_coincidences(peaks: ResidualPeaks, group_ids: Indices, shifts: Indices) -> Iterator[Coincidence]:
    """Yield each feature that far more of a group's spectra have than the rest of the survey predicts.

    Args:
        peaks: The residual peaks of all spectra.
        group_ids: Each spectrum's group, numbered from 0, or NO_GROUP.
        shifts: Each spectrum's redshift, in the grid's steps.
    """
    for tolerance_index, tolerance in enumerate(TOLERANCES_PIXELS):
        has_width = peaks.width_index // WIDTHS_PER_TOLERANCE == tolerance_index
        for sign in (-1, 1):
            similar_peaks = ResidualPeaks(*(column[has_width & (peaks.sign == sign)] for column in peaks))
            yield from _find_peak_clusters(similar_peaks, group_ids, shifts, tolerance)


def _find_peak_clusters(
    peaks: ResidualPeaks, group_ids: Indices, shifts: Indices, tolerance: int
) -> Iterator[Coincidence]:
    """Yield the coincidences among peaks of one sign and similar widths, by a Poisson test."""
    peak_groups = group_ids[peaks.spectrum_index]
    keys = peak_groups * GROUP_KEY_STRIDE + peaks.observed_pixel
    group_counts = _count_neighbours(keys, tolerance)
    survey_counts = _count_neighbours(peaks.observed_pixel, tolerance)
    group_sizes = np.where(peak_groups == NO_GROUP, 0, np.bincount(group_ids + 1)[peak_groups + 1])
    other_sizes = np.maximum(len(group_ids) - group_sizes, 1)
    expected_counts = group_sizes * (survey_counts - group_counts + 1) / other_sizes
    is_candidate = (group_sizes > 0) & (pdtrc(group_counts - 1, expected_counts) < MAX_P_VALUE)
    while is_candidate.any():
        centre = np.where(is_candidate, group_counts, 0).argmax()
        distances = np.abs(keys - keys[centre])
        is_member = distances <= tolerance
        is_candidate &= distances > 2 * tolerance
        detections = np.unique(peaks.spectrum_index[is_member])
        redshift_bins = np.unique(shifts[detections] // (REDSHIFT_BIN_TOLERANCES * tolerance))
        if len(redshift_bins) >= MIN_DISTINCT_REDSHIFTS:
            is_whole_group = len(detections) > WHOLE_GROUP_FRACTION * group_sizes[centre]
            yield Coincidence(
                np.flatnonzero(group_ids == peak_groups[centre]) if is_whole_group else detections,
                detection_count=len(detections),
                observed_pixel=int(np.median(peaks.observed_pixel[is_member])),
                width_index=int(np.median(peaks.width_index[is_member])),
            )


def _count_neighbours(values: Indices, tolerance: int) -> Indices:
    """Return how many values lie within `tolerance` of each one, including itself."""
    sorted_values = np.sort(values)
    starts = np.searchsorted(sorted_values, values - tolerance)
    return np.searchsorted(sorted_values, values + tolerance, "right") - starts
