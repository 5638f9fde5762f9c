"""Measurement of the main emission lines, H-delta absorption and the 4000 A break.

All lines have the same velocity and width. Each profile in a grid of those gives a linear fit, with a local
continuum that includes stellar Balmer absorption. Further profiles split every line into two Gaussian
components, or add broad Balmer components.
"""

import itertools
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from oddsky.detectors.algorithms.least_squares import DesignMatrices
from oddsky.detectors.features.pca_model import compute_fit_weights
from oddsky.detectors.preprocessing.log_grid import STEP_KM_S, WEAK_NII_ANGSTROM, WEAK_OIII_ANGSTROM, LogGrid
from oddsky.detectors.preprocessing.spectra import ResampledSpectra
from oddsky.schema.gaussian import FWHM_PER_SIGMA
from oddsky.schema.records import Doubles, Floats, Indices
from oddsky.schema.spectral_lines import MEASURED_LINES, SPEED_OF_LIGHT_KM_S


class FitWindow(NamedTuple):
    """A range of rest wavelengths that is fitted with one continuum.

    Attributes:
        blue: Its start, in angstroms.
        red: Its end, in angstroms.
        lines: The names of the lines in it.
        balmer: The wavelength of the line that may have a broad component, or None.
    """

    blue: float
    red: float
    lines: tuple[str, ...]
    balmer: float | None


class LineProfile(NamedTuple):
    """The kinematics of all lines, in km/s.

    Attributes:
        sigma: The width of each narrow Gaussian component.
        velocity: The offset from the stated redshift.
        half_separation: Half the separation of two narrow components, or 0 for one.
        broad_sigma: The width of the Balmer lines' broad component, or 0 for none.
    """

    sigma: float
    velocity: float
    half_separation: float = 0
    broad_sigma: float = 0


class StellarAbsorption(NamedTuple):
    """A stellar absorption line and the prior on its equivalent width. All fields are in angstroms."""

    centre: float
    equivalent_width: float
    equivalent_width_scatter: float
    sigma: float


class _WindowFit(NamedTuple):
    """The `[spectrum, profile, term]` solutions in a window, and the chi-square that each removes."""

    window: FitWindow
    coefficients: Floats
    variances: Floats
    chi2_gains: Floats


H_ALPHA = MEASURED_LINES["h_alpha"].wavelength
H_BETA = MEASURED_LINES["h_beta"].wavelength
# The wavelength and relative flux of each doublet's lines. [O II] is reported as the sum of its two;
# the others, as the stronger line.
DOUBLETS = {
    "oii": ((3726.0, 0.42), (3728.8, 0.58)),
    "oiii": ((MEASURED_LINES["oiii"].wavelength, 1), (WEAK_OIII_ANGSTROM, 1 / 2.98)),
    "nii": ((MEASURED_LINES["nii"].wavelength, 1), (WEAK_NII_ANGSTROM, 1 / 3.05)),
}
STELLAR_ABSORPTION = (
    StellarAbsorption(H_ALPHA, 1.8, 0.5, 7.0),
    StellarAbsorption(H_BETA, 3.5, 2.0, 8.0),
    StellarAbsorption(5010.0, 0.9, 0.4, 8.0),  # iron
)
FIT_WINDOWS = (
    FitWindow(3680, 3775, ("oii",), None),
    FitWindow(4740, 5100, ("h_beta", "oiii"), H_BETA),
    FitWindow(6240, 6900, ("oi", "h_alpha", "nii", "sii_6716", "sii_6731"), H_ALPHA),
)

# The terms of a fit: the continuum's level and slope, each line, each absorption line, and a broad line.
LEVEL_TERM, SLOPE_TERM, FIRST_LINE_TERM, BROAD_TERM = 0, 1, 2, -1
# The precision of each term's zero-mean prior.
LEVEL_PENALTY, SLOPE_PENALTY, LINE_PENALTY, BROAD_PENALTY = 1e-4, 0.1, 1e-10, 1e-8

SINGLE_SIGMAS_KM_S = np.geomspace(60, 480, 12)
SINGLE_VELOCITIES_KM_S = (-120, -60, 0, 60, 120)
PROFILES = (
    *itertools.starmap(LineProfile, itertools.product(SINGLE_SIGMAS_KM_S, SINGLE_VELOCITIES_KM_S)),
    *itertools.starmap(LineProfile, itertools.product((90, 140), (-70, 0, 70), (150, 210, 280, 360, 460))),
    *itertools.starmap(
        LineProfile, itertools.product((85, 130, 200), [0], [0], (700, 1100, 1700, 2600, 4000))
    ),
)
SIGMAS, VELOCITIES, HALF_SEPARATIONS, BROAD_SIGMAS = np.array(PROFILES).T
# A prior on the profile, as a chi-square, which decides the fit where the lines are weak.
PRIOR_SIGMA_KM_S, PRIOR_LOG_SIGMA_SCATTER, PRIOR_VELOCITY_SCATTER_KM_S = 120, 0.4, 50
PRIOR_CHI2 = (np.log(SIGMAS / PRIOR_SIGMA_KM_S) / PRIOR_LOG_SIGMA_SCATTER) ** 2
PRIOR_CHI2 += (VELOCITIES / PRIOR_VELOCITY_SCATTER_KM_S) ** 2
ABSORPTION_PENALTY_CHI2 = 1e6  # rules out an atypical profile whose lines are negative

MIN_COMPONENT_CHI2 = 25  # what a second or a broad component must remove, to be used
STELLAR_FEATURE_HEIGHT = 0.02  # relative to the continuum: a broad line must exceed it
MIN_SNR_FOR_WIDTH = 5  # of the strongest line, for a width to be reported
LINE_CORE_RADIUS_ANGSTROM = 4
MIN_COVERAGE = 0.7  # the fraction of a line's core, or of an index band, that must have data

D4000_BLUE_BAND, D4000_RED_BAND = (3850, 3950), (4000, 4100)  # Balogh et al. 1999
# The blue continuum, the line and the red continuum (Worthey & Ottaviani 1997).
H_DELTA_A_BANDS = ((4041.6, 4079.75), (4083.5, 4122.25), (4128.5, 4161.0))


def measure_lines(grid: LogGrid, spectra: ResampledSpectra) -> dict[str, Doubles]:
    """Measure the lines and indices of `spectra`, which are on `grid`.

    Returns:
        The columns of the view `lines`, with NaN for what is not covered. Fluxes are in units of each
        spectrum's scale times a rest angstrom, equivalent widths in rest angstroms, and line widths in km/s.
    """
    weights = compute_fit_weights(spectra.flux, spectra.ivar)
    fits = [_fit_window(grid, window, spectra.flux, weights) for window in FIT_WINDOWS]
    balmer_fits = [fit for fit in fits if fit.window.balmer]
    merit = sum(fit.chi2_gains for fit in fits) - PRIOR_CHI2

    # The merit of the single, double and broad profiles. Absorption must not be mistaken for emission
    # with an atypical profile.
    emission_snr = sum(map(_sum_line_snrs, fits))
    broad_snr = sum(
        fit.coefficients[..., BROAD_TERM] / np.sqrt(fit.variances[..., BROAD_TERM]) for fit in balmer_fits
    )
    penalty = np.where((emission_snr < 0) & (PRIOR_CHI2 > 1), ABSORPTION_PENALTY_CHI2, 0)
    single = np.where((HALF_SEPARATIONS == 0) & (BROAD_SIGMAS == 0), merit - penalty, -np.inf)
    double = np.where((HALF_SEPARATIONS > 0) & (emission_snr > 0), merit, -np.inf)
    broad = np.where((BROAD_SIGMAS > 0) & (broad_snr > 0), merit, -np.inf)

    double_gain = np.maximum(double.max(axis=1) - np.maximum(single, broad).max(axis=1), 0)
    broad_gain = np.maximum(broad.max(axis=1) - np.maximum(single, double).max(axis=1), 0)
    broad_height = np.maximum(*(_compute_broad_height(fit, broad.argmax(axis=1)) for fit in balmer_fits))
    broad_gain /= 1 + broad_gain * (STELLAR_FEATURE_HEIGHT / np.maximum(broad_height, 1e-6)) ** 2
    is_double, is_broad = double_gain > MIN_COMPONENT_CHI2, broad_gain > MIN_COMPONENT_CHI2
    best_profiles = np.select(
        [is_double, is_broad], [double.argmax(axis=1), broad.argmax(axis=1)], single.argmax(axis=1)
    )

    columns: dict[str, Doubles] = {}
    for fit in fits:
        columns |= _extract_fluxes(grid, fit, best_profiles, spectra.ivar)
    max_snr = np.fmax.reduce([columns[f"{name}_flux"] / columns[f"{name}_error"] for name in MEASURED_LINES])
    single_sigma = _interpolate_sigma(merit, single.argmax(axis=1))
    sigma = np.where(is_double | is_broad, SIGMAS[best_profiles], single_sigma)
    [h_alpha_fit] = [fit for fit in fits if fit.window.balmer == H_ALPHA]
    broad_flux = h_alpha_fit.coefficients[np.arange(len(best_profiles)), best_profiles, BROAD_TERM]
    columns |= {
        "line_fwhm": np.where(max_snr > MIN_SNR_FOR_WIDTH, FWHM_PER_SIGMA * sigma, np.nan),
        "peak_separation": np.where(is_double, 2 * HALF_SEPARATIONS[best_profiles], np.nan),
        "broad_fwhm": np.where(is_broad, FWHM_PER_SIGMA * BROAD_SIGMAS[best_profiles], np.nan),
        "broad_h_alpha_flux": np.where(is_broad & np.isfinite(columns["h_alpha_flux"]), broad_flux, np.nan),
        "double_snr": np.sqrt(double_gain),
        "broad_snr": np.sqrt(broad_gain),
    }
    return columns | _measure_indices(grid, spectra)


def _fit_window(grid: LogGrid, window: FitWindow, flux: Floats, weights: Floats) -> _WindowFit:
    pixels = grid.select_range(window.blue, window.red)
    solutions = _build_design_matrices(grid, window).solve(flux[:, pixels], weights[:, pixels])
    return _WindowFit(window, *solutions)


def _sum_line_snrs(fit: _WindowFit) -> Floats:
    """Return the `[spectrum, profile]` sum of the narrow lines' signed S/N."""
    line_terms = slice(FIRST_LINE_TERM, FIRST_LINE_TERM + len(fit.window.lines))
    return np.asarray((fit.coefficients / np.sqrt(fit.variances))[..., line_terms].sum(axis=2))


def _compute_broad_height(fit: _WindowFit, profiles: Indices) -> Doubles:
    """Return the peak of each spectrum's broad component in its profile, relative to the median flux."""
    flux = fit.coefficients[np.arange(len(profiles)), profiles, BROAD_TERM]
    sigma = np.maximum(BROAD_SIGMAS[profiles], 1)
    return np.asarray(flux * SPEED_OF_LIGHT_KM_S / (np.sqrt(2 * np.pi) * sigma * fit.window.red))


def _extract_fluxes(grid: LogGrid, fit: _WindowFit, profiles: Indices, ivar: Floats) -> dict[str, Doubles]:
    """Return the flux, error and equivalent width of each line of a window, in each spectrum's profile."""
    rows = np.arange(len(profiles))
    coefficients, variances = fit.coefficients[rows, profiles], fit.variances[rows, profiles]
    columns: dict[str, Doubles] = {}
    for term, name in enumerate(fit.window.lines, start=FIRST_LINE_TERM):
        centre = MEASURED_LINES[name].wavelength
        core = grid.select_range(centre - LINE_CORE_RADIUS_ANGSTROM, centre + LINE_CORE_RADIUS_ANGSTROM)
        is_covered = (ivar[:, core] > 0).mean(axis=1) > MIN_COVERAGE
        flux, error = np.where(is_covered, [coefficients[:, term], np.sqrt(variances[:, term])], np.nan)
        position = _normalise_wavelength(fit.window, centre)
        continuum = coefficients[:, LEVEL_TERM] + coefficients[:, SLOPE_TERM] * position
        # Under a very strong line, the continuum may be smaller than its error.
        continuum = np.maximum(continuum, np.sqrt(variances[:, LEVEL_TERM]))
        columns |= {f"{name}_flux": flux, f"{name}_error": error, f"{name}_ew": flux / continuum}
    return columns


def _interpolate_sigma(merit: Doubles, profiles: Indices) -> Doubles:
    """Return the width at the vertex of a parabola through each best single profile and its neighbours."""
    stride = len(SINGLE_VELOCITIES_KM_S)
    middle = np.clip(profiles // stride, 1, len(SINGLE_SIGMAS_KM_S) - 2) * stride + profiles % stride
    narrower, best, wider = np.take_along_axis(merit, middle[:, None] + [-stride, 0, stride], axis=1).T
    offset = np.clip((wider - narrower) / 2 / np.maximum(2 * best - narrower - wider, 1e-6), -1, 1)
    return np.asarray(SIGMAS[middle] * (SINGLE_SIGMAS_KM_S[1] / SINGLE_SIGMAS_KM_S[0]) ** offset)


def _measure_indices(grid: LogGrid, spectra: ResampledSpectra) -> dict[str, Doubles]:
    """Return D4000 and H-delta A, with their errors."""

    def average_band(band: tuple[float, float]) -> tuple[Doubles, Doubles]:
        """Return a band's mean flux, and the relative variance of that mean."""
        pixels = grid.select_range(*band)
        flux, ivar = spectra.flux[:, pixels].astype(float), spectra.ivar[:, pixels].astype(float)
        count = np.count_nonzero(ivar, axis=1)
        mean = np.where(count > MIN_COVERAGE * ivar.shape[1], flux.sum(axis=1) / np.maximum(count, 1), np.nan)
        mean[mean <= 0] = np.nan
        variance = np.divide(1, ivar, where=ivar > 0, out=np.zeros_like(ivar))
        return mean, variance.sum(axis=1) / (count * mean) ** 2

    (blue, blue_variance), (red, red_variance) = average_band(D4000_BLUE_BAND), average_band(D4000_RED_BAND)
    d4000 = red / blue * (sum(D4000_RED_BAND) / sum(D4000_BLUE_BAND)) ** 2  # of flux per unit frequency
    (left, left_variance), (line, line_variance), (right, right_variance) = map(average_band, H_DELTA_A_BANDS)
    band_width, ratio = np.ptp(H_DELTA_A_BANDS[1]), 2 * line / (left + right)
    ratio_variance = line_variance + (left_variance + right_variance) / 4
    return {
        "d4000": d4000,
        "d4000_error": d4000 * np.sqrt(blue_variance + red_variance),
        "h_delta_a": band_width * (1 - ratio),
        "h_delta_a_error": band_width * ratio * np.sqrt(ratio_variance),
    }


def _normalise_wavelength(window: FitWindow, wavelength: Doubles | float) -> Doubles | float:
    """Map the window's range linearly to -1 to 1."""
    return (2 * wavelength - window.blue - window.red) / (window.red - window.blue)


@lru_cache(maxsize=4 * len(FIT_WINDOWS))
def _build_design_matrices(grid: LogGrid, window: FitWindow) -> DesignMatrices:
    """Return a design matrix for each of PROFILES."""
    rest = grid.wavelength[grid.select_range(window.blue, window.red)]

    def evaluate_gaussian(centre: float, sigma_km_s: float) -> Doubles:
        """Return a line of unit flux, broadened by the pixel's width."""
        sigma = np.hypot(sigma_km_s, STEP_KM_S / np.sqrt(12)) / SPEED_OF_LIGHT_KM_S
        return np.asarray(
            np.exp(-0.5 * (np.log(rest / centre) / sigma) ** 2) / (np.sqrt(2 * np.pi) * sigma * rest)
        )

    def evaluate_line(name: str, profile: LineProfile) -> Doubles:
        components = [
            flux
            / 2
            * evaluate_gaussian(
                centre * (1 + (profile.velocity + shift) / SPEED_OF_LIGHT_KM_S), profile.sigma
            )
            for centre, flux in DOUBLETS.get(name, [(MEASURED_LINES[name].wavelength, 1)])
            for shift in (-profile.half_separation, profile.half_separation)
        ]
        return np.asarray(np.sum(components, axis=0))

    absorption = [line for line in STELLAR_ABSORPTION if window.blue < line.centre < window.red]
    absorption_terms = [
        evaluate_gaussian(line.centre, SPEED_OF_LIGHT_KM_S * line.sigma / line.centre) for line in absorption
    ]
    continuum = np.ones_like(rest) - sum(
        line.equivalent_width * term for line, term in zip(absorption, absorption_terms, strict=True)
    )

    def build_terms(profile: LineProfile) -> list[Doubles | float]:
        lines = [evaluate_line(name, profile) for name in window.lines]
        terms = [continuum, _normalise_wavelength(window, rest), *lines, *absorption_terms]
        if window.balmer and profile.broad_sigma:
            terms.append(evaluate_gaussian(window.balmer, profile.broad_sigma))
        elif window.balmer:
            terms.append(np.zeros_like(rest))
        return terms

    penalties = [LEVEL_PENALTY, SLOPE_PENALTY, *(LINE_PENALTY for _ in window.lines)]
    penalties += [line.equivalent_width_scatter**-2 for line in absorption]
    if window.balmer:
        penalties.append(BROAD_PENALTY)
    return DesignMatrices(np.array(list(map(build_terms, PROFILES)), np.float32), penalties)
