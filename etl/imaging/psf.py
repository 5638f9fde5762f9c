"""An image's PSF as a circular Moffat profile, from a PSF image, a header or the image's stars."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oddsky.schema.gaussian import ROUNDED_FWHM_PER_SIGMA
from oddsky.schema.records import Doubles, Indices, Mask, PsfOrigin

Pixels = NDArray[np.floating]

FWHM_KEYWORDS = ("PSF_FWHM", "SEEING")  # in arcseconds
# A FWHM outside this range belongs to a cosmic ray, or is a header's sentinel for a missing value.
MIN_FWHM_PIXELS, MAX_FWHM_PIXELS = 1.0, 30.0
MIN_BETA, MAX_BETA = 1.5, 50.0
MIN_PSF_IMAGE_SIDE, MAX_PSF_IMAGE_SIDE = 5, 512

SKY_SAMPLE_ROW_COUNT = 256
STAR_RADIUS_PIXELS = 10
MIN_PEAK_SNR = 30
MAX_CANDIDATE_COUNT = 400
MIN_STAR_COUNT = 3
MAX_FITTED_STAR_COUNT = 9
MAX_STAR_SIZE_RATIO = 1.08  # the width of the stellar locus
MAX_STAR_ELLIPTICITY = 0.12

MOMENT_ITERATION_COUNT = 12
INITIAL_VARIANCE, MIN_VARIANCE = 4.0, 0.05  # of the adaptive moments' weight, in square pixels
MIN_FITTED_FWHM_PIXELS = 0.3
INITIAL_INVERSE_BETA = 0.3


class Psf(NamedTuple):
    """A Moffat profile. Unknown values are None.

    Attributes:
        fwhm: The full width at half maximum, in arcseconds.
        beta: The Moffat index.
        origin: Where the values come from.
    """

    fwhm: float | None = None
    beta: float | None = None
    origin: PsfOrigin | None = None


def fit_psf_image(psf_image: Pixels, pixel_scale: float) -> Psf:
    """Fit a Moffat profile to `psf_image`, which has `pixel_scale` arcseconds per pixel.

    Raises:
        ValueError: If the image has an unsupported shape, non-finite pixels or no peak.
    """
    shape = psf_image.shape
    if psf_image.ndim != 2 or min(shape) < MIN_PSF_IMAGE_SIDE or max(shape) > MAX_PSF_IMAGE_SIDE:
        raise ValueError(
            f"a PSF must be one image with sides of {MIN_PSF_IMAGE_SIDE} to {MAX_PSF_IMAGE_SIDE} pixels, "
            f"got shape {shape}"
        )
    if not (np.isfinite(psf_image).all() and psf_image.max() > max(psf_image.min(), 0)):
        raise ValueError(
            "a PSF image must have finite pixels and a positive peak, "
            f"got values from {psf_image.min():g} to {psf_image.max():g}"
        )
    fwhm_pixels, beta = _fit_moffat(psf_image)
    return Psf(fwhm_pixels * pixel_scale, beta, "given")


def read_header_psf(header: Any, pixel_scale: float) -> Psf | None:
    """Return the PSF in `header`, or None if it has none that is plausible at `pixel_scale` arcsec/pixel."""
    for fwhm in map(header.get, FWHM_KEYWORDS):
        if isinstance(fwhm, int | float) and MIN_FWHM_PIXELS <= fwhm / pixel_scale <= MAX_FWHM_PIXELS:
            beta = header.get("PSF_BETA")
            is_valid_beta = isinstance(beta, int | float) and beta > 1
            return Psf(float(fwhm), float(beta) if is_valid_beta else None, "header")
    return None


def estimate_psf_from_stars(image: Pixels, pixel_scale: float) -> Psf | None:
    """Return the median profile of an image's stars: the most compact bright sources of similar size.

    Args:
        image: The pixels to search.
        pixel_scale: Arcseconds per pixel.

    Returns:
        The PSF, or None if there is no such group of at least MIN_STAR_COUNT sources.
    """
    stamps = _extract_peak_stamps(image)
    sigmas, is_round = _measure_adaptive_moments(stamps)
    candidates = np.flatnonzero(is_round & (ROUNDED_FWHM_PER_SIGMA * sigmas > MIN_FWHM_PIXELS))
    candidates = candidates[np.argsort(sigmas[candidates])]
    sorted_sigmas = sigmas[candidates]
    # The size of the group that starts at each candidate, and extends to slightly larger candidates.
    is_in_group = np.triu(sorted_sigmas < MAX_STAR_SIZE_RATIO * sorted_sigmas[:, None])
    group_sizes: Indices = np.count_nonzero(is_in_group, axis=1)
    # A few sources may be smaller than the stars by chance, but not half as many as there are stars.
    smaller_counts = np.arange(len(candidates))
    group_starts = np.flatnonzero((group_sizes >= MIN_STAR_COUNT) & (group_sizes > 2 * smaller_counts))
    if not len(group_starts):
        return None
    start = group_starts[group_sizes[group_starts].argmax()]
    # The faintest stars of the group are fitted, because the brightest may be saturated.
    star_indices = np.sort(candidates[start : start + group_sizes[start]])[-MAX_FITTED_STAR_COUNT:]
    fwhm_pixels, beta = np.median([_fit_moffat(stamp) for stamp in stamps[star_indices]], axis=0).tolist()
    return Psf(fwhm_pixels * pixel_scale, beta, "stars")


def _extract_peak_stamps(image: Pixels) -> Doubles:
    """Return sky-subtracted stamps whose central pixel is their maximum, brightest first."""
    radius = STAR_RADIUS_PIXELS
    side = 2 * radius + 1
    sky_sample = image[:: 1 + len(image) // SKY_SAMPLE_ROW_COUNT].astype(float)
    sky_sample = sky_sample[np.isfinite(sky_sample) & (sky_sample != 0)]
    if not sky_sample.size or min(image.shape) < side:
        return np.empty((0, side, side))
    sky_minus_sigma, sky = np.percentile(sky_sample, [16, 50])
    interior = image[radius:-radius, radius:-radius]
    y, x = np.nonzero(interior > sky + MIN_PEAK_SNR * (sky - sky_minus_sigma))
    for dy, dx in np.ndindex(3, 3):
        is_local_maximum = interior[y, x] >= image[y + radius - 1 + dy, x + radius - 1 + dx]
        y, x = y[is_local_maximum], x[is_local_maximum]
    brightest = np.argsort(-interior[y, x], kind="stable")[:MAX_CANDIDATE_COUNT]
    stamps = np.lib.stride_tricks.sliding_window_view(image, (side, side))[y[brightest], x[brightest]] - sky
    return np.asarray(stamps[stamps.max(axis=(1, 2)) == stamps[:, radius, radius]], float)


def _measure_adaptive_moments(stamps: Doubles) -> tuple[Doubles, Mask]:
    """Return the sigma in pixels of the Gaussian that matches each stamp, and whether the source is round."""
    y, x = np.indices(stamps.shape[1:]) - STAR_RADIUS_PIXELS
    dx, dy, variance = np.broadcast_arrays(x, y, np.full((len(stamps), 1, 1), INITIAL_VARIANCE))
    for _ in range(MOMENT_ITERATION_COUNT):
        weights = np.maximum(stamps, 0) * np.exp(-(dx**2 + dy**2) / (2 * variance))
        weights /= weights.sum(axis=(1, 2), keepdims=True)
        mean_x, mean_y, xx, yy, xy = (
            (weights * term).sum(axis=(1, 2), keepdims=True) for term in (dx, dy, dx**2, dy**2, dx * dy)
        )
        dx, dy, variance = dx - mean_x, dy - mean_y, np.maximum(xx + yy, MIN_VARIANCE)
    is_round = np.hypot(xx - yy, 2 * xy) < MAX_STAR_ELLIPTICITY * variance
    return np.sqrt(variance[:, 0, 0]), is_round[:, 0, 0]


def _fit_moffat(stamp: Pixels) -> tuple[float, float]:
    """Return the FWHM in pixels, and beta."""
    from scipy.optimize import least_squares  # slow to import, and not needed if the header has the PSF

    y, x = np.indices(stamp.shape)
    normalized_stamp = stamp.astype(float) / stamp.max()

    def compute_residuals(parameters: Doubles) -> Doubles:
        fwhm, inverse_beta, x0, y0, amplitude, sky = parameters
        scaled_radius_squared = 4 * (2**inverse_beta - 1) * ((x - x0) ** 2 + (y - y0) ** 2) / fwhm**2
        model = amplitude * (1 + scaled_radius_squared) ** (-1 / inverse_beta) + sky
        return np.ravel(model - normalized_stamp)

    peak_y, peak_x = np.unravel_index(normalized_stamp.argmax(), stamp.shape)
    initial_fwhm = 2 * np.sqrt(np.count_nonzero(normalized_stamp > 0.5) / np.pi)
    initial_parameters = [initial_fwhm, INITIAL_INVERSE_BETA, peak_x, peak_y, 1, 0]
    lower_bounds = [MIN_FITTED_FWHM_PIXELS, 1 / MAX_BETA, -np.inf, -np.inf, -np.inf, -np.inf]
    upper_bounds = [np.inf, 1 / MIN_BETA, np.inf, np.inf, np.inf, np.inf]
    solution = least_squares(compute_residuals, initial_parameters, bounds=(lower_bounds, upper_bounds))
    fwhm, inverse_beta, *_ = solution.x.tolist()
    # Rounding keeps floating-point noise from changing a cutout's checksum.
    return round(fwhm, 4), round(1 / inverse_beta, 3)
