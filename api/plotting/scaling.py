"""Scales pixels for display, for both figures and thumbnails: bins spectra and stretches stamps."""

from typing import Any, NamedTuple

import numpy as np
from astropy.table import Table
from matplotlib.colors import AsinhNorm
from numpy.typing import NDArray

from oddsky.schema.records import Spectrum

DEFAULT_BIN_COUNT = 1_000
MAX_ERROR_RATIO = 3  # to the median error, for a bin that sets the flux axis

# The stamp's asinh stretch, in units of the sky noise.
STRETCH_LINEAR_WIDTH_SIGMA = 3
STRETCH_LOWER_LIMIT_SIGMA = -2
STRETCH_MIN_UPPER_LIMIT_SIGMA = 5
STAMP_COLORMAP = "gray_r"
RESIDUAL_LIMIT_SIGMA = 5
RESIDUAL_COLORMAP = "RdBu_r"
# For a cutout without a model: the percentile of the sky level, and that of about one sigma below it.
SKY_PERCENTILE = 30
NOISE_FLOOR_PERCENTILE = 5


class BinnedSpectrum(NamedTuple):
    """Averages over the good pixels of each bin. A bin without any has NaN.

    Attributes:
        wavelength: The mean observed wavelength in air, in angstroms.
        mean: The mean of the binned values.
        error: The error of the mean flux.
    """

    wavelength: NDArray[Any]
    mean: NDArray[Any]
    error: NDArray[Any]


class NormalizedStamps(NamedTuple):
    """A stamp's reconstruction, in units of the sky noise.

    Attributes:
        pixels: The data, less the sky.
        model: The model, less the sky.
        residual: The data less the model.
        cd_arcsec: The CD matrix, from pixel offsets to arcseconds east and north.
    """

    pixels: NDArray[Any]
    model: NDArray[Any]
    residual: NDArray[Any]
    cd_arcsec: NDArray[Any]


def bin_spectrum(
    spectrum: Spectrum, values: NDArray[Any], bin_count: int = DEFAULT_BIN_COUNT
) -> BinnedSpectrum:
    """Average values over bins of equally many pixels.

    Args:
        spectrum: Supplies the wavelengths, the errors and the mask of good pixels.
        values: A value for each of its pixels, such as the flux, a model or a residual.
        bin_count: The approximate number of bins.
    """
    bin_starts = np.arange(0, len(values), max(1, round(len(values) / bin_count)))
    is_good = spectrum.good & np.isfinite(values)
    pixel_counts = np.add.reduceat(is_good.astype(float), bin_starts)
    pixel_counts[pixel_counts == 0] = np.nan
    wavelength, mean, variance = (
        np.add.reduceat(np.where(is_good, column, 0).astype(float), bin_starts) / pixel_counts
        for column in (spectrum.air_wavelength, values, spectrum.error.astype(float) ** 2)
    )
    return BinnedSpectrum(wavelength, mean, np.sqrt(variance / pixel_counts))


def select_low_noise_bins(error: NDArray[Any], is_valid: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return a mask of the bins that should set the flux axis, which omits a spectrum's noisy ends.

    Args:
        error: Each bin's error.
        is_valid: A mask of the bins to consider. At least one must be true.
    """
    return np.asarray(is_valid & (error <= MAX_ERROR_RATIO * np.median(error[is_valid])))


def normalize_cutout(pixels: NDArray[Any]) -> NDArray[Any]:
    """Return `pixels` less the sky and in units of its noise, both estimated roughly from percentiles."""
    finite_pixels = pixels[np.isfinite(pixels)]
    noise_floor, sky = (
        np.percentile(finite_pixels, [NOISE_FLOOR_PERCENTILE, SKY_PERCENTILE])
        if finite_pixels.size
        else (0, 0)
    )
    return np.asarray((pixels - sky) / ((sky - noise_floor) or 1))


def normalize_reconstruction(reconstruction: Table) -> NormalizedStamps:
    """Return the images of a stamp's `reconstruction` in units of the sky noise that its model measured."""
    sky, noise = reconstruction.meta["sky"], reconstruction.meta["noise"]
    return NormalizedStamps(
        pixels=(reconstruction["pixels"].data - sky) / noise,
        model=(reconstruction["model"].data - sky) / noise,
        residual=reconstruction["residual"].data / noise,
        cd_arcsec=np.array(reconstruction.meta["cd_arcsec"]),
    )


def create_stamp_norm(pixels: NDArray[Any]) -> AsinhNorm:
    """Return the asinh stretch up to the brightest of `pixels`, which are in units of the sky noise."""
    upper_limit = np.fmax.reduce(pixels, axis=None, initial=STRETCH_MIN_UPPER_LIMIT_SIGMA)
    return AsinhNorm(STRETCH_LINEAR_WIDTH_SIGMA, vmin=STRETCH_LOWER_LIMIT_SIGMA, vmax=upper_limit)
