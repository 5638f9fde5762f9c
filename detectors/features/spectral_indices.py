"""Physical features of a spectrum, in which a galaxy can be extreme even though the model fits it."""

from typing import NamedTuple, Self

import numpy as np
from scipy.ndimage import uniform_filter1d

from oddsky.detectors.features.pca_model import FittedSpectra
from oddsky.detectors.preprocessing.log_grid import LogGrid
from oddsky.schema.records import Doubles
from oddsky.schema.spectral_lines import MEASURED_LINES

BAND_COUNT = 10
MIN_BAND_COVERAGE = 0.6  # the fraction of a band's pixels that must have data
CONTINUUM_FILTER_PIXELS = 121
CONTINUUM_ERROR_FLOOR = 0.03  # of the median flux, per pixel
# Features are asinh(value / softening): linear below the softening, and logarithmic above.
FLUX_SOFTENING = 0.15  # of the median flux
WIDTH_SOFTENING_ANGSTROM = 4.0  # of an equivalent width
LOG_FWHM_ERROR_AT_UNIT_SNR = 2

# The line features are each line's equivalent width, and then these.
H_DELTA_FEATURE, D4000_FEATURE, LOG_FWHM_FEATURE = range(len(MEASURED_LINES), len(MEASURED_LINES) + 3)
# The difference in each feature that counts as unit distance.
CONTINUUM_SCALES = np.linspace(0.15, 0.035, BAND_COUNT)  # flux calibration is worst in the blue
LINE_SCALES = np.array([*[0.2] * len(MEASURED_LINES), 0.7, 0.07, 0.12])


class SpectralFeatures(NamedTuple):
    """Features with their errors.

    Attributes:
        values: `[spectrum, feature]` values; zero where not measured.
        errors: Their standard deviations; infinite where not measured.
    """

    values: Doubles
    errors: Doubles

    @classmethod
    def from_columns(cls, values: Doubles, errors: Doubles) -> Self:
        """Convert `[feature, spectrum]` `values` and `errors`, which are NaN where not measured."""
        is_measured = np.isfinite(values) & np.isfinite(errors)
        return cls(np.where(is_measured, values, 0).T, np.where(is_measured, errors, np.inf).T)


def compute_band_edges(grid: LogGrid) -> Doubles:
    """Return the rest wavelengths that divide `grid.core_range` into BAND_COUNT equal velocity bands."""
    return np.geomspace(*grid.core_range, BAND_COUNT + 1)


def compute_continuum_features(grid: LogGrid, spectra: FittedSpectra) -> SpectralFeatures:
    """Return the continuum of `spectra` in each band of `grid`, relative to that in the central three."""
    line_flux = spectra.model - uniform_filter1d(spectra.model, CONTINUUM_FILTER_PIXELS)
    weights = spectra.ivar / (1 + spectra.ivar * (CONTINUUM_ERROR_FLOOR**2 + line_flux**2))
    starts = np.searchsorted(grid.wavelength, compute_band_edges(grid)).clip(max=grid.pixel_count - 1)
    weight_sums, flux_sums, pixel_counts = (
        np.add.reduceat(values, starts, axis=1, dtype=float)[:, :-1].T
        for values in (weights, weights * spectra.flux, weights > 0)
    )
    weight_sums[pixel_counts < np.maximum(MIN_BAND_COVERAGE * np.diff(starts)[:, None], 1)] = np.nan
    start, stop = starts[BAND_COUNT // 2 - 1], starts[BAND_COUNT // 2 + 2]
    reference = spectra.model[:, start : max(stop, start + 1)].mean(axis=1).clip(FLUX_SOFTENING)
    continuum = flux_sums / weight_sums / reference
    errors = 1 / (np.sqrt(weight_sums) * reference * np.hypot(continuum, FLUX_SOFTENING))
    return SpectralFeatures.from_columns(np.arcsinh(continuum / FLUX_SOFTENING), errors)


def compute_line_features(lines: dict[str, Doubles]) -> SpectralFeatures:
    """Return the equivalent widths, H-delta A, D4000 and log line width in the result of `measure_lines`."""
    widths, fluxes, flux_errors = (
        np.array([lines[f"{name}_{suffix}"] for name in MEASURED_LINES]) for suffix in ("ew", "flux", "error")
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        width_errors = flux_errors * widths / fluxes / np.hypot(widths, WIDTH_SOFTENING_ANGSTROM)
    log_fwhm_error = LOG_FWHM_ERROR_AT_UNIT_SNR / np.fmax.reduce(fluxes / flux_errors, initial=1)
    softened_widths = np.arcsinh(widths / WIDTH_SOFTENING_ANGSTROM)
    return SpectralFeatures.from_columns(
        np.array([*softened_widths, lines["h_delta_a"], lines["d4000"], np.log(lines["line_fwhm"])]),
        np.array([*width_errors, lines["h_delta_a_error"], lines["d4000_error"], log_fwhm_error]),
    )
