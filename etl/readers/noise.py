"""Conversion and estimation of 1-sigma errors, and of the S/N of spectra."""

import numpy as np
from numpy.typing import NDArray

from oddsky.schema.records import Doubles, Spectrum

WINDOW_PIXELS = 201
MIN_PIXELS = 5  # the span of one second difference
# The median of |2 f[i] - f[i-2] - f[i+2]| for unit Gaussian noise (DER_SNR; Stoehr et al. 2008). The divisor
# is the paper's. It differs from 1 / MAD_PER_SIGMA in the last digits, and stored checksums depend on it.
MEDIAN_DIFFERENCE_PER_SIGMA = np.sqrt(6) / 1.482602


def convert_ivar_to_error(ivar: NDArray[np.floating]) -> Doubles:
    """Return 1-sigma errors, with NaN where the inverse variance `ivar` is not positive (a bad pixel)."""
    return np.where(ivar > 0, ivar.astype(np.float64), np.nan) ** -0.5


def convert_variance_to_error(variance: NDArray[np.floating]) -> Doubles:
    """Return 1-sigma errors, with NaN where `variance` is not positive (a bad pixel)."""
    return 1 / convert_ivar_to_error(variance)


def estimate_error(flux: Doubles) -> Doubles:
    """Estimate 1-sigma errors from the local scatter of `flux`, ignoring the continuum and narrow lines.

    Returns:
        An error for each pixel. It is NaN where the flux is not finite, and everywhere if fewer than
        MIN_PIXELS are finite.
    """
    from scipy.ndimage import median_filter  # slow to import, and most files have errors

    error = np.full(len(flux), np.nan)
    is_finite = np.isfinite(flux)
    finite_flux = flux[is_finite]
    if len(finite_flux) >= MIN_PIXELS:
        differences = np.abs(2 * finite_flux[2:-2] - finite_flux[:-4] - finite_flux[4:])
        local_medians = median_filter(differences, min(WINDOW_PIXELS, len(differences)), mode="reflect")
        local_error = np.pad(local_medians, 2, mode="edge") / MEDIAN_DIFFERENCE_PER_SIGMA
        # A model spectrum or a clipped region has no scatter, but still has float32 rounding error.
        min_error = np.finfo(np.float32).eps * np.median(np.abs(finite_flux))
        error[is_finite] = np.maximum(local_error, min_error)
    return error


def compute_median_snr(spectrum: Spectrum) -> float | None:
    """Return the median S/N per valid pixel of `spectrum`, or None if no pixel is valid."""
    is_valid = spectrum.good
    if not is_valid.any():
        return None
    return float(np.median(spectrum.flux[is_valid] / spectrum.error[is_valid].astype(float)))
