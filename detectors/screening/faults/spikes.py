"""Detection of spikes and constant-valued runs in a spectrum's original pixels, without a model."""

import numpy as np

from oddsky.detectors.flags import Flag
from oddsky.detectors.parallel import compile_kernel
from oddsky.schema.enums import FlagType
from oddsky.schema.records import Doubles, Floats, Mask, Spectrum
from oddsky.schema.spectral_lines import LINES, RARE_LINES, SPEED_OF_LIGHT_KM_S

KNOWN_LINE_WAVELENGTHS = np.sort([line.wavelength for line in LINES + RARE_LINES])
LINE_TOLERANCE_KM_S = 300.0

# Some files clip their strong lines, which leaves short positive plateaus.
MIN_GAP_PIXELS, MIN_PLATEAU_PIXELS = 5, 60

MIN_JUMP_SIGMAS = 4  # between adjacent pixels, for a spike to be tested
MIN_SPIKE_SIGMAS = 5.0
MAX_SPIKE_PIXELS = 4
BACKGROUND_RADIUS_PIXELS = 12
MARGIN_PIXELS = 3  # on each side of a spike, for the comparison with a line
MIN_NOISE_PER_MAD = 1.2  # the noise is at least this multiple of the background's median absolute deviation
# No line in a survey's spectrograph has a smaller sigma than this velocity or, if it is less, these pixels.
MIN_LINE_SIGMA_KM_S, MIN_LINE_SIGMA_PIXELS = 55.0, 1.2
MAX_PIXEL_WIDTH_KM_S = 100.0  # in wider pixels, a line may look like a spike
# The pixels beside a spike are lower than the spike, or than a line's wings, by this factor.
WING_CONTRAST, WING_MARGIN_SIGMAS = 3, 3
# A spike must remove this multiple of the chi-square that the best line removes, plus a margin.
CERTAIN_CHI2_RATIO, CERTAIN_CHI2_MARGIN = 1.05, 20
PROBABLE_CHI2_RATIO, PROBABLE_CHI2_MARGIN = 1.02, 7
# The grid of Gaussian lines that a spike is compared with.
CENTRE_STEP_PIXELS, SIGMA_STEP_FACTOR, SIGMA_STEP_COUNT = 0.125, 1.07, 14


def is_near_known_line(rest_wavelength: Doubles) -> Mask:
    """Return whether each `rest_wavelength`, in angstroms, may hold a real line that must not be masked."""
    lines = KNOWN_LINE_WAVELENGTHS
    upper = np.clip(np.searchsorted(lines, rest_wavelength), 1, len(lines) - 1)
    distance = np.minimum(np.abs(rest_wavelength - lines[upper]), np.abs(rest_wavelength - lines[upper - 1]))
    return np.asarray(distance < rest_wavelength * LINE_TOLERANCE_KM_S / SPEED_OF_LIGHT_KM_S)


def flag_bad_pixels(spectrum: Spectrum, z: float | None) -> list[Flag]:
    """Flag runs of one value as `bad_data`, and spikes that are sharper than any line as `cosmic_ray`.

    Args:
        spectrum: The spectrum.
        z: Its redshift, if known. A spike that is only probable is then ignored on a known line.

    Returns:
        Flags that mask the pixels, and do not exclude the spectrum.
    """
    wavelength, is_good = spectrum.air_wavelength, spectrum.good
    flags = []
    is_constant = _find_constant_runs(spectrum.flux, is_good)
    if is_constant.any():
        pixel_count = int(np.count_nonzero(is_constant))
        reason = f"{pixel_count:,} pixels from {wavelength[is_constant][0]:.0f} A repeat one value"
        flags.append(Flag.from_mask(FlagType.BAD_DATA, pixel_count, reason, is_constant))
    sigmas, is_uncertain = _find_spikes(wavelength, spectrum.flux, spectrum.error, is_good & ~is_constant)
    if z is not None and is_uncertain.any():
        indices = np.flatnonzero(is_uncertain)
        sigmas[indices[is_near_known_line(wavelength[indices] / (1 + z))]] = 0
    if sigmas.any():
        peak = sigmas.argmax()
        reason = f"a spike of {sigmas[peak]:.0f} sigma at {wavelength[peak]:.0f} A is sharper than any line"
        is_masked = np.convolve(sigmas != 0, [1, 1, 1], "same") > 0
        flags.append(Flag.from_mask(FlagType.COSMIC_RAY, float(sigmas[peak]), reason, is_masked))
    return flags


@compile_kernel
def _find_constant_runs(flux: Floats, is_good: Mask) -> Mask:
    is_constant, start = np.zeros(len(flux), np.bool_), 0
    for i in range(1, len(flux) + 1):
        if i == len(flux) or flux[i] != flux[start] or not is_good[i]:
            if is_good[start] and i - start >= (MIN_PLATEAU_PIXELS if flux[start] > 0 else MIN_GAP_PIXELS):
                is_constant[start:i] = True
            start = i
    return is_constant


@compile_kernel
def _find_spikes(wavelength: Doubles, flux: Floats, error: Floats, is_good: Mask) -> tuple[Floats, Mask]:
    """Return each spike's absolute height in sigmas at its pixels, and the mask of those only probable."""
    sigmas, is_uncertain = np.zeros(len(flux), np.float32), np.zeros(len(flux), np.bool_)
    good_indices = np.flatnonzero(is_good)
    values, errors = flux[good_indices], error[good_indices]
    radius = BACKGROUND_RADIUS_PIXELS
    for i in range(radius, len(good_indices) - radius - MAX_SPIKE_PIXELS):
        if abs(values[i] - values[i - 1]) < MIN_JUMP_SIGMAS * min(errors[i], errors[i - 1]):
            continue
        background = values[i - radius : i + radius + MAX_SPIKE_PIXELS]
        continuum, sign = np.median(background), np.sign(values[i] - values[i - 1])
        mad = np.median(np.abs(background - continuum))
        noise = max(np.median(errors[i - radius : i + radius]), MIN_NOISE_PER_MAD * mad)
        pixel_km_s = SPEED_OF_LIGHT_KM_S * (1 - wavelength[good_indices[i] - 1] / wavelength[good_indices[i]])
        min_sigma = min(MIN_LINE_SIGMA_KM_S / pixel_km_s, MIN_LINE_SIGMA_PIXELS)
        heights = (
            sign * (values[i - MARGIN_PIXELS : i + MAX_SPIKE_PIXELS + MARGIN_PIXELS] - continuum) / noise
        )
        for width in range(1, MAX_SPIKE_PIXELS + 1):
            spike = heights[MARGIN_PIXELS : MARGIN_PIXELS + width]
            wing = max((heights[MARGIN_PIXELS - 1] + heights[MARGIN_PIXELS + width]) / 2, 0)
            if (spike < MIN_SPIKE_SIGMAS * np.maximum(errors[i : i + width] / noise, 1)).any():
                break
            narrowest_line_wing = np.exp(-width / (2 * min_sigma**2)) * (spike[0] + spike[-1]) / 2
            spike_chi2, line_chi2 = (spike**2).sum(), np.inf
            if pixel_km_s < MAX_PIXEL_WIDTH_KM_S and wing < spike.min() / WING_CONTRAST:
                line_chi2 = _fit_gaussian_line(heights, width, min_sigma)
            is_certain = (
                wing + WING_MARGIN_SIGMAS < narrowest_line_wing / WING_CONTRAST
                or spike_chi2 > CERTAIN_CHI2_RATIO * line_chi2 + CERTAIN_CHI2_MARGIN
            )
            if is_certain or spike_chi2 > PROBABLE_CHI2_RATIO * line_chi2 + PROBABLE_CHI2_MARGIN:
                for pixel in good_indices[i : i + width]:
                    sigmas[pixel], is_uncertain[pixel] = spike.max(), not is_certain
                break
    return sigmas, is_uncertain


@compile_kernel
def _fit_gaussian_line(heights: Floats, width: int, min_sigma: float) -> float:
    """Return the largest chi-square that a Gaussian centred within the spike's pixels removes."""
    max_chi2 = 0.0
    left_edge = MARGIN_PIXELS - 0.5
    for centre in np.arange(left_edge, left_edge + width + CENTRE_STEP_PIXELS / 2, CENTRE_STEP_PIXELS):
        for sigma in min_sigma * SIGMA_STEP_FACTOR ** np.arange(SIGMA_STEP_COUNT):
            line = np.exp(-0.5 * ((np.arange(len(heights)) - centre) / sigma) ** 2)
            max_chi2 = max(max_chi2, (line * heights).sum() ** 2 / (line**2).sum())
    return max_chi2
