"""A rest-frame wavelength grid that is uniform in velocity, on which a redshift is a translation."""

from functools import cached_property
from typing import Self

import numpy as np

from oddsky.detectors.dataset import Batch
from oddsky.detectors.preprocessing.spectra import Range, ResampledSpectra, RestFrameFlux, bin_spectra
from oddsky.detectors.serialization.model_file import storable
from oddsky.detectors.serialization.validation import require_within
from oddsky.schema.records import Doubles, Indices, Mask
from oddsky.schema.spectral_lines import MEASURED_LINES, SPEED_OF_LIGHT_KM_S

LOG_STEP = 3e-4  # a pixel's width in ln(wavelength)
STEP_KM_S = LOG_STEP * SPEED_OF_LIGHT_KM_S
MIN_RANGE_ANGSTROM = (3600.0, 6950.0)  # always on the grid, so that the main lines can be measured
MAX_RANGE_ANGSTROM = (900.0, 30_000.0)
MIN_COVERING_FRACTION = 0.03  # the grid ends where fewer of the spectra have data
LINE_RADIUS_PIXELS = 4.5
WEAK_OIII_ANGSTROM = 4958.9  # the weaker members of two doublets whose stronger members are measured
WEAK_NII_ANGSTROM = 6548.0
PIXEL_SELECTION = RestFrameFlux(least_coverage=0, masked=())
"""Selects the usable pixels of a spectrum, and rejects a spectrum that has too few."""


@storable("log_wavelength_grid", log_step=LOG_STEP, noisy_end_factor=PIXEL_SELECTION.noisy_ends)
class LogGrid:
    """A grid whose pixel i is centred on exp((first_step + i) * LOG_STEP) angstroms, in air.

    Attributes:
        first_step: The log wavelength of pixel 0, in steps of LOG_STEP.
        pixel_count: The number of pixels.
        core_range: The rest range that half of the survey covers, in angstroms.
        used_range: The rest range outside which pixels have no weight, in angstroms.
    """

    first_step: int
    pixel_count: int
    core_range: Range
    used_range: Range = (0, 1e9)

    def validate(self) -> None:
        """Raise ValueError unless the grid spans MIN_RANGE_ANGSTROM and its core, in MAX_RANGE_ANGSTROM."""
        min_first, max_last = _convert_to_steps(*MAX_RANGE_ANGSTROM)
        max_first, min_last = _convert_to_steps(*MIN_RANGE_ANGSTROM)
        require_within("first_step", self.first_step, min_first, max_first)
        require_within(
            "pixel_count", self.pixel_count, min_last - self.first_step, max_last - self.first_step
        )
        start, stop = np.exp(
            LOG_STEP * np.array([self.first_step - 1, self.first_step + self.pixel_count + 1])
        )
        require_within("core_range[0]", self.core_range[0], start, stop)
        require_within("core_range[1]", self.core_range[1], self.core_range[0], stop)
        require_within("used_range[1]", self.used_range[1], self.used_range[0], np.inf)

    @classmethod
    def from_coverage(cls, coverage: Doubles) -> Self:
        """Create the grid for a survey.

        Args:
            coverage: `[spectrum, 2]` first and last rest wavelengths in angstroms. It may be empty.
        """
        coverage = np.clip(coverage if len(coverage) else [MIN_RANGE_ANGSTROM], *MAX_RANGE_ANGSTROM)
        blue = min(np.quantile(coverage[:, 0], MIN_COVERING_FRACTION), MIN_RANGE_ANGSTROM[0])
        red = max(np.quantile(coverage[:, 1], 1 - MIN_COVERING_FRACTION), MIN_RANGE_ANGSTROM[1])
        first, last = _convert_to_steps(blue, red)
        return cls(first, last - first, tuple(np.median(coverage, axis=0).tolist()))

    @classmethod
    def from_sources(cls, sources: Batch) -> Self:
        """Create the grid for the survey of which `sources` is a sample."""
        return cls.from_coverage(np.array(list(map(PIXEL_SELECTION.get_rest_coverage, sources))))

    @cached_property
    def wavelength(self) -> Doubles:
        """Each pixel's rest wavelength, in angstroms."""
        return np.asarray(np.exp((self.first_step + np.arange(self.pixel_count)) * LOG_STEP))

    @cached_property
    def is_on_measured_line(self) -> Mask:
        """Whether each pixel lies on a line whose flux is measured, or on the other line of its doublet."""
        centres = [line.wavelength for line in MEASURED_LINES.values()]
        centres += [WEAK_OIII_ANGSTROM, WEAK_NII_ANGSTROM]
        log_distances = np.abs(np.log(self.wavelength[:, None] / centres)).min(axis=1)
        return np.asarray(log_distances < LINE_RADIUS_PIXELS * LOG_STEP)

    def select_range(self, blue: float, red: float) -> slice:
        """Return the pixels between the rest wavelengths `blue` and `red`, in angstroms."""
        return slice(*np.searchsorted(self.wavelength, [blue, red]).tolist())

    def compute_shifts(self, z: Doubles) -> Indices:
        """Return the offset from a pixel's index to its log observed wavelength, in steps, for each `z`."""
        return np.asarray(self.first_step + np.round(np.log1p(z) / LOG_STEP), np.int64)

    def resample(self, batch: Batch) -> ResampledSpectra:
        """Bin each spectrum of `batch` onto the grid with its errors, in units of its median flux."""
        spectra = bin_spectra(
            batch,
            PIXEL_SELECTION,
            self.pixel_count,
            lambda rest: np.log(rest) / LOG_STEP - self.first_step + 0.5,
        )
        used_pixels = self.select_range(*self.used_range)
        for values in (spectra.flux, spectra.ivar):
            values[:, : used_pixels.start] = values[:, used_pixels.stop :] = 0
        return spectra


def _convert_to_steps(*wavelengths: float) -> list[int]:
    """Return the log of each wavelength, in whole steps of LOG_STEP."""
    return [round(steps) for steps in (np.log(wavelengths) / LOG_STEP).tolist()]
