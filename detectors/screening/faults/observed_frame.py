"""Statistics for faults that are fixed in the observed frame: fringes, splices, sky lines and dropouts.

A fault must be large as well as rare in its survey, so the fits give a size beside the significance.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from scipy.ndimage import grey_closing, uniform_filter1d

from oddsky.detectors.algorithms.least_squares import DesignMatrices
from oddsky.detectors.features.pca_model import FittedSpectra, apply_high_pass, compute_fit_weights
from oddsky.detectors.parallel import compile_kernel
from oddsky.detectors.preprocessing.log_grid import LOG_STEP, LogGrid
from oddsky.detectors.screening.faults.spikes import is_near_known_line
from oddsky.schema.records import Doubles, Floats, Indices
from oddsky.schema.spectral_lines import AIRGLOW_WAVELENGTHS, HYDROXYL_WAVELENGTHS

# The observed-frame grid. Its pixels are log wavelengths in steps of LOG_STEP.
OBSERVED_RANGE_ANGSTROM = (3600, 10_400)
PIXELS_PER_BIN = 4
FIRST_PIXEL, END_PIXEL = (
    PIXELS_PER_BIN * round(np.log(wavelength) / LOG_STEP / PIXELS_PER_BIN)
    for wavelength in OBSERVED_RANGE_ANGSTROM
)
BIN_WAVELENGTHS = np.exp(
    LOG_STEP * (np.arange(FIRST_PIXEL, END_PIXEL, PIXELS_PER_BIN) + (PIXELS_PER_BIN - 1) / 2)
)
CONTINUUM_FILTER_PIXELS = 151
MIN_CONTINUUM = 0.2  # of the median flux
ERROR_FLOOR = 0.03  # of the median flux, per pixel
MODEL_LINE_ERROR = 0.5  # of the model's line flux
NARROW_FEATURE_BINS, NARROW_FEATURE_SIGMAS = 7, 3  # a narrower, stronger feature is down-weighted
HIGH_PASS_BINS = 101

FRINGE_REFERENCE_ANGSTROM = 6000
MIN_FRINGE_PERIOD_ANGSTROM, MAX_FRINGE_PERIOD_ANGSTROM = 55.0, 560.0  # at the reference wavelength
FRINGE_FREQUENCY_STEP = 1 / 10_000  # per angstrom
NOISE_CHI2_PER_BIN = 0.9  # subtracted from the residual's power

SPLICE_WAVELENGTHS = np.arange(5600.0, 5801, 20)  # where AAOmega's arms join, and DESI's
IS_IN_SPLICE_WINDOW = (BIN_WAVELENGTHS > 5000) & (BIN_WAVELENGTHS < 6500)
SPLICE_CENTRE_ANGSTROM, SPLICE_CORE_RADIUS_ANGSTROM, SPLICE_WINDOW_RADIUS_ANGSTROM = 5700, 300, 800
MIN_SPLICE_COVERAGE = 0.7  # of the core
STEP_WIDTH_ANGSTROM = 25
SPLICE_PENALTY = 0.1  # the precision of each term's zero-mean prior
# A step is rejected if a Gaussian bump fits better by more than the margin.
BUMP_RANGE_ANGSTROM, BUMP_SIGMAS_ANGSTROM, BUMP_MARGIN_CHI2 = (5150, 6400), (25, 60, 120), 2
# A step must be this many times the mean absolute residual, smoothed over this many bins (about 150 A).
MIN_STEP_TO_RESIDUAL_RATIO, RESIDUAL_SMOOTHING_BINS = 7.0, 25

SKY_LINES = np.array(AIRGLOW_WAVELENGTHS + HYDROXYL_WAVELENGTHS)
SKY_LINE_PIXELS = np.round(np.log(SKY_LINES) / LOG_STEP).astype(int)[:, None] + [-1, 0, 1]
SKY_HIGH_PASS_PIXELS = 41
SKY_NOISE_CLIP_SIGMAS = 3
MEAN_DEVIATION_PER_SIGMA = 0.8  # the mean absolute value of Gaussian noise

DROPOUT_WIDTHS_BINS = (7, 25)
DROPOUT_CLOSING_BINS = 201
MIN_DROPOUT_CONTINUUM = 0.35  # of the median flux
MIN_DROPOUT_DEPTH = 0.85  # of the continuum

# The approximate flux of a mid-M dwarf at the heads and troughs of its molecular bands, by wavelength.
M_DWARF_FLUX = {
    3600: 0.1, 5160: 0.85, 5175: 0.6, 5440: 1.25, 5460: 0.95, 5820: 1.5, 5893: 0.7, 5950: 1.05, 6150: 1.6,
    6170: 1.1, 6260: 1.0, 6540: 2.4, 6720: 1.45, 6880: 1.45, 7045: 2.9, 7065: 2.0, 7140: 1.65, 7380: 3.6,
    7570: 3.9, 7680: 2.9, 7850: 3.2, 8130: 4.3, 8420: 4.3, 8450: 3.9, 8900: 4.3,
}  # fmt: skip


class FringeFit(NamedTuple):
    """The best-fitting sinusoid of each spectrum.

    Attributes:
        sigmas: Its significance.
        amplitude: Its amplitude relative to the continuum.
        power_fraction: The fraction of the residual's power above the noise that it explains.
        period: Its period at FRINGE_REFERENCE_ANGSTROM, in angstroms.
    """

    sigmas: Doubles
    amplitude: Doubles
    power_fraction: Doubles
    period: Doubles


class SpliceFit(NamedTuple):
    """The best-fitting step in each spectrum's continuum.

    Attributes:
        sigmas: Its significance, or zero if the residual is not clearly a step.
        height: Its signed height relative to the continuum.
        wavelength: Its observed wavelength, in angstroms.
    """

    sigmas: Doubles
    height: Doubles
    wavelength: Doubles


class Dropout(NamedTuple):
    """The significance and observed wavelength, in angstroms, of each spectrum's worst loss of flux."""

    sigmas: Doubles
    wavelength: Doubles


class _BinnedSpectra(NamedTuple):
    """`[spectrum, bin]` weighted means on BIN_WAVELENGTHS, and their inverse variances."""

    flux: Floats
    residual: Floats
    continuum: Floats
    weights: Floats


@dataclass(frozen=True)
class ObservedResiduals:
    """The residuals of spectra, analysed in the observed frame.

    Attributes:
        grid: The rest-frame grid.
        spectra: The spectra on it, with their models.
    """

    grid: LogGrid
    spectra: FittedSpectra

    def fit_fringe(self) -> FringeFit:
        """Fit a sinusoid, whose period may grow with wavelength, to each relative residual."""
        residual, weights = self._relative_residuals
        weighted_residual = apply_high_pass(residual, weights, HIGH_PASS_BINS) * weights
        basis, periods = _build_fringe_basis()
        # A fringe may fade along the spectrum, so each half is fitted as well as the whole.
        is_blue = weights.cumsum(axis=1) < weights.sum(axis=1, keepdims=True) / 2
        blue, red = (weighted_residual * is_blue) @ basis, (weighted_residual * ~is_blue) @ basis
        gains, amplitudes, best_periods = [], [], []
        for projections, weight_fraction in ((blue, 0.5), (red, 0.5), (blue + red, 1)):
            power = projections[:, ::2] ** 2 + projections[:, 1::2] ** 2
            total_weight = weight_fraction * weights.sum(axis=1) + 1e-9
            max_power = power.max(axis=1)
            gains.append(2 * max_power / total_weight)
            amplitudes.append(2 * np.sqrt(max_power) / total_weight)
            best_periods.append(periods[power.argmax(axis=1)])
        best = np.argmax(gains, axis=0)
        gain, amplitude, period = np.array([gains, amplitudes, best_periods])[:, best, np.arange(len(best))]
        chi2 = (weighted_residual**2 / np.maximum(weights, 1e-9)).sum(axis=1)
        excess_chi2 = chi2 - NOISE_CHI2_PER_BIN * np.count_nonzero(weights, axis=1)
        return FringeFit(np.sqrt(gain), amplitude, gain / np.maximum(excess_chi2, gain + 1), period)

    def measure_m_dwarf(self) -> Doubles:
        """Return the significance of a foreground M dwarf's bands, which can mimic a fringe or a splice."""
        residual, weights = self._relative_residuals
        star = np.interp(BIN_WAVELENGTHS, list(M_DWARF_FLUX), list(M_DWARF_FLUX.values())).astype(np.float32)
        template = apply_high_pass(star / self._binned_spectra.continuum, weights, HIGH_PASS_BINS)
        projection = (weights * template * apply_high_pass(residual, weights, HIGH_PASS_BINS)).sum(axis=1)
        return np.asarray(projection / np.sqrt((weights * template**2).sum(axis=1) + 1e-9), float)

    def fit_splice(self) -> SpliceFit:
        """Fit a step at each of SPLICE_WAVELENGTHS to each relative residual, and return the best."""
        residual, weights = self._relative_residuals
        window_weights = weights[:, IS_IN_SPLICE_WINDOW]
        coefficients, variances, gains = _build_splice_designs().solve(
            residual[:, IS_IN_SPLICE_WINDOW], window_weights
        )
        rows, best = np.arange(len(gains)), gains[:, : len(SPLICE_WAVELENGTHS)].argmax(axis=1)
        height, height_error = coefficients[rows, best, -1].astype(float), np.sqrt(variances[rows, best, -1])
        distances = np.abs(BIN_WAVELENGTHS[IS_IN_SPLICE_WINDOW] - SPLICE_CENTRE_ANGSTROM)
        coverage = (window_weights[:, distances < SPLICE_CORE_RADIUS_ANGSTROM] > 0).mean(axis=1)
        is_step = (coverage > MIN_SPLICE_COVERAGE) & (
            gains[rows, best] + BUMP_MARGIN_CHI2 >= gains.max(axis=1)
        )
        # At high S/N, the test is limited by the size of the residual elsewhere.
        mean_weight = uniform_filter1d(weights, RESIDUAL_SMOOTHING_BINS, mode="constant") + 1e-3
        mean_product = uniform_filter1d(weights * residual, RESIDUAL_SMOOTHING_BINS, mode="constant")
        residual_sum = (weights * (np.abs(mean_product) / mean_weight)).sum(axis=1)
        is_step &= np.abs(height) > MIN_STEP_TO_RESIDUAL_RATIO * residual_sum / (weights.sum(axis=1) + 1e-3)
        return SpliceFit(
            np.where(is_step, np.abs(height), 0) / height_error, height, SPLICE_WAVELENGTHS[best]
        )

    def measure_sky_residuals(self) -> Floats:
        """Return the `[spectrum, sky line]` largest residual in sigmas; zero under a galaxy's line."""
        spectra = self.spectra
        weights = compute_fit_weights(spectra.model, spectra.ivar) * ~is_near_known_line(self.grid.wavelength)
        sigmas = apply_high_pass(spectra.flux - spectra.model, weights, SKY_HIGH_PASS_PIXELS) * np.sqrt(
            weights
        )
        pixels = (SKY_LINE_PIXELS.ravel() - spectra.shifts[:, None]).clip(0, self.grid.pixel_count - 1)
        sigmas[:, [0, -1]] = 0  # the sky lines beyond the grid are clipped to these pixels
        deviation_sum = np.abs(sigmas).clip(max=SKY_NOISE_CLIP_SIGMAS).sum(axis=1)
        scatter = deviation_sum / (MEAN_DEVIATION_PER_SIGMA * np.count_nonzero(sigmas, axis=1) + 1)
        line_sigmas = np.take_along_axis(sigmas, pixels, axis=1).reshape(len(sigmas), *SKY_LINE_PIXELS.shape)
        line_sigmas = line_sigmas / scatter.clip(1)[:, None, None]
        largest = np.abs(line_sigmas).argmax(axis=2, keepdims=True)
        return np.asarray(np.take_along_axis(line_sigmas, largest, axis=2)[..., 0])

    def find_dropout(self) -> Dropout:
        """Find each spectrum's most significant range in which the flux is zero or negative."""
        flux, _, continuum, weights = self._binned_spectra
        continuum = grey_closing(continuum, (1, DROPOUT_CLOSING_BINS))  # a long dropout biases the model low
        sigmas = np.zeros_like(continuum)
        for width in DROPOUT_WIDTHS_BINS:
            mean_weight = uniform_filter1d(weights, width) + np.float32(1e-6)
            deficit = uniform_filter1d(weights * (continuum - flux), width) / mean_weight
            inverse_error = np.sqrt(width * mean_weight)
            is_dropout = (
                (weights > 0)
                & (continuum > MIN_DROPOUT_CONTINUUM)
                & (deficit > MIN_DROPOUT_DEPTH * continuum + 1 / inverse_error)
            )
            sigmas = np.maximum(sigmas, np.where(is_dropout, deficit * inverse_error, 0))
        return Dropout(sigmas.max(axis=1).astype(float), BIN_WAVELENGTHS[sigmas.argmax(axis=1)])

    @cached_property
    def _binned_spectra(self) -> _BinnedSpectra:
        """The spectra in the observed frame, with the model's lines down-weighted."""
        spectra = self.spectra
        continuum = uniform_filter1d(spectra.model, CONTINUUM_FILTER_PIXELS)
        line_variance = MODEL_LINE_ERROR**2 * (spectra.model - continuum) ** 2
        weights = spectra.ivar / (1 + spectra.ivar * (ERROR_FLOOR**2 + line_variance))
        *sums, weight_sums = _sum_in_observed_bins(
            (spectra.model, continuum, spectra.flux), weights, spectra.shifts - FIRST_PIXEL
        )
        model, continuum, flux = sums / (weight_sums + 1e-9)
        return _BinnedSpectra(flux, flux - model, np.maximum(continuum, MIN_CONTINUUM), weight_sums)

    @cached_property
    def _relative_residuals(self) -> tuple[Floats, Floats]:
        """The residual divided by the continuum, and its weights, with narrow features down-weighted."""
        _, residual, continuum, weights = self._binned_spectra
        narrow_chi2 = weights * apply_high_pass(residual, weights, NARROW_FEATURE_BINS) ** 2
        damping = np.maximum(narrow_chi2 / NARROW_FEATURE_SIGMAS**2, 1) ** 2
        return residual / continuum, weights * continuum**2 / damping


@compile_kernel
def _sum_in_observed_bins(arrays: tuple[Floats, Floats, Floats], weights: Floats, offsets: Indices) -> Floats:
    """Return each array's weighted sums in the bins of BIN_WAVELENGTHS, followed by the sums of weights."""
    array_count, pixel_count = len(arrays), END_PIXEL - FIRST_PIXEL
    sums = np.zeros((array_count + 1, len(weights), pixel_count // PIXELS_PER_BIN), np.float32)
    for row, offset in enumerate(offsets):
        for pixel in range(max(-offset, 0), min(pixel_count - offset, weights.shape[1])):
            bin_index = (pixel + offset) // PIXELS_PER_BIN
            for i in range(array_count):
                sums[i, row, bin_index] += weights[row, pixel] * arrays[i][row, pixel]
            sums[array_count, row, bin_index] += weights[row, pixel]
    return sums


@cache
def _build_fringe_basis() -> tuple[Floats, Doubles]:
    """Return the `[bin, 2 * sinusoid]` interleaved cosines and sines, and each sinusoid's period."""
    frequencies = np.arange(
        1 / MAX_FRINGE_PERIOD_ANGSTROM, 1 / MIN_FRINGE_PERIOD_ANGSTROM, FRINGE_FREQUENCY_STEP
    )
    x = BIN_WAVELENGTHS / FRINGE_REFERENCE_ANGSTROM
    # In these coordinates a constant period grows as wavelength to the power 0, 0.5, 1, 1.5 and 2.
    coordinates = FRINGE_REFERENCE_ANGSTROM * np.array(
        [x, 2 * np.sqrt(x), np.log(x), -2 / np.sqrt(x), -1 / x]
    )
    phases = 2 * np.pi * (coordinates.T[:, :, None] * frequencies).reshape(len(x), -1)
    basis = np.exp(1j * phases).astype(np.complex64).view(np.float32)
    return basis, np.tile(1 / frequencies, len(coordinates))


@cache
def _build_splice_designs() -> DesignMatrices:
    """Return designs of a parabola plus a step at each of SPLICE_WAVELENGTHS, then plus each bump."""
    wavelength = BIN_WAVELENGTHS[IS_IN_SPLICE_WINDOW]
    steps = [np.tanh((wavelength - centre) / STEP_WIDTH_ANGSTROM) / 2 for centre in SPLICE_WAVELENGTHS]
    bumps = [
        np.exp(-0.5 * ((wavelength - centre) / sigma) ** 2)
        for sigma in BUMP_SIGMAS_ANGSTROM
        for centre in np.arange(*BUMP_RANGE_ANGSTROM, sigma)
    ]
    parabola = np.vander((wavelength - SPLICE_CENTRE_ANGSTROM) / SPLICE_WINDOW_RADIUS_ANGSTROM, 3).T
    return DesignMatrices(np.array([[*parabola, term] for term in steps + bumps], np.float32), SPLICE_PENALTY)
