"""Conversion of cutouts to stamps: fixed-size images in units of their noise, with weights and PSFs."""

from collections import Counter
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oddsky.detectors.dataset import Batch, Dataset
from oddsky.detectors.preprocessing.pixel_kernels import MAX_WEIGHT, bin_pixels, find_valid_pixels
from oddsky.detectors.serialization.model_file import storable
from oddsky.detectors.serialization.validation import Bounds
from oddsky.schema.gaussian import FWHM_PER_SIGMA, MAD_PER_SIGMA
from oddsky.schema.records import MIN_RIM_FLUX_FRACTION, Cutout, Doubles, Floats, Indices, Source

SIDES = (16, 24, 32, 40, 48, 56, 64)  # the supported stamp sides, in pixels
DEFAULT_SIDE = 32
SAMPLE_SIZE = 2_000  # cutouts that determine the side and the median PSF
MIN_COVERAGE = 0.4  # fraction of a stamp's pixels that must be valid
DEFAULT_FWHM_PIXELS = 3.3  # KiDS's median seeing in r; most surveys sample their PSF similarly
DEFAULT_MOFFAT_BETA = 3.0
MAX_PIXEL_SNR = 1e5  # sets the noise of a noiseless stamp
BORDER_INDICES = [0, 1, -2, -1]  # the rows and columns that measure the sky
# The median of |2 f[i] - f[i-2] - f[i+2]| for unit Gaussian noise.
MEDIAN_SECOND_DIFFERENCE = np.sqrt(6) * MAD_PER_SIGMA


class Stamps(NamedTuple):
    """A batch of stamps. A cutout's pixel, averaged over `binning` squared, is `sky + noise * pixels`.

    Attributes:
        pixels: `[stamp, y, x]` values in units of the noise; zero where invalid.
        weights: Inverse variances of `pixels`: about 1, or 0 where invalid.
        psf: Each stamp's Moffat FWHM, in stamp pixels, and beta.
        to_sky: Matrices that convert an (x, y) offset in a stamp to (east, north) in arcseconds.
        sky: The subtracted background, in the cutout's flux unit.
        noise: The noise of one stamp pixel, in the cutout's flux unit.
        binning: Cutout pixels per stamp pixel, along each axis.
    """

    pixels: Floats
    weights: Floats
    psf: Doubles
    to_sky: Doubles
    sky: Doubles
    noise: Doubles
    binning: Indices

    def to_flux_units(self, models: Floats) -> tuple[Doubles, Doubles, "Stamps"]:
        """Convert a batch of one stamp, and its model, to the cutout's flux unit.

        Args:
            models: `[1, y, x]` model in units of the noise.

        Returns:
            The stamp (NaN where invalid), the model, and this batch.
        """
        pixels = np.where(self.weights > 0, self.pixels, np.nan)
        return self.sky + self.noise * pixels[0], self.sky + self.noise * models[0], self


@storable(
    "stamp_config",
    default_fwhm_pixels=DEFAULT_FWHM_PIXELS,
    default_beta=DEFAULT_MOFFAT_BETA,
    max_snr=MAX_PIXEL_SNR,
    max_weight=MAX_WEIGHT,
    spill_fraction=MIN_RIM_FLUX_FRACTION,
)
class StampConfig:
    """The settings that convert cutouts to stamps.

    Attributes:
        side: A stamp's side in pixels. None selects that of the sample's smaller cutouts, up to 64.
        zoom_out: Whether a galaxy that extends beyond the stamp gets a window twice as wide, binned.
        usual_psf: The FWHM in arcseconds for a cutout that has none. None selects the sample's median.
    """

    side: int | None = None
    zoom_out: bool = True
    usual_psf: Annotated[float, Bounds(0, 3_600)] | None = None

    def validate(self) -> None:
        """Raise ValueError unless `side` is one of SIDES, as it is in every fitted model."""
        if self.side not in SIDES:
            raise ValueError(f"expected side to be one of {SIDES}, got {self.side}")

    def adapt_to_dataset(self, dataset: Dataset, seed: int) -> "StampConfig":
        """Return a copy whose unset fields are estimated from a sample of `dataset`, drawn with `seed`."""
        sample = dataset.sample_randomly(SAMPLE_SIZE, np.random.default_rng(seed))
        cutouts = [get_cutout(source) for batch in sample.iter_batches() for source in batch]
        side_counts = Counter(map(_select_largest_side, cutouts))
        # A side counts only if at least a tenth of the cutouts have it.
        common_sides = [side for side, count in side_counts.items() if count >= len(cutouts) / 10]
        fwhms = [cutout.psf_fwhm for cutout in cutouts if cutout.psf_fwhm]
        default_fwhm = self.usual_psf or (float(np.median(fwhms)) if fwhms else None)
        return StampConfig(self.side or min(common_sides, default=DEFAULT_SIDE), self.zoom_out, default_fwhm)

    def get_rejection_reason(self, source: Source) -> str | None:
        """Return why the stamp of `source` has too little data to fit, or None if it is usable."""
        window = get_cutout(source).extract_window(self.side or SIDES[-1])
        values = window.pixels[find_valid_pixels(window.pixels, window.error)]
        coverage = values.size / window.pixels.size
        if coverage < MIN_COVERAGE:
            return f"only {coverage:.0%} of its stamp was observed"
        return "its stamp is blank" if values.min() == values.max() else None

    def prepare_stamps(self, batch: Batch) -> Stamps:
        """Return the stamps of `batch`, whose sources must have no rejection reason."""
        assert self.side
        cutouts = list(map(get_cutout, batch))
        binning = np.array([self._select_binning(cutout) for cutout in cutouts])
        pixels, weights = np.empty((2, len(batch), self.side, self.side), np.float32)
        for i, cutout in enumerate(cutouts):
            window = cutout.extract_window(self.side * int(binning[i]))
            bin_pixels(window.pixels, window.error, pixels[i], weights[i])
        sky, noise = _standardise_stamps(pixels, weights)
        unbinned_fwhm = [self._get_fwhm_pixels(cutout) for cutout in cutouts]
        # Binning is a boxcar filter, whose variance is a twelfth of its width squared.
        fwhm = np.sqrt(np.square(unbinned_fwhm) + FWHM_PER_SIGMA**2 * (binning**2 - 1) / 12) / binning
        return Stamps(
            pixels=pixels,
            weights=weights,
            psf=np.column_stack([fwhm, [cutout.psf_beta or DEFAULT_MOFFAT_BETA for cutout in cutouts]]),
            to_sky=np.array([cutout.cd_arcsec for cutout in cutouts]) * binning[:, None, None],
            sky=sky,
            noise=noise,
            binning=binning,
        )

    def _get_fwhm_pixels(self, cutout: Cutout) -> float:
        fwhm_arcsec = cutout.psf_fwhm or self.usual_psf
        return fwhm_arcsec / cutout.pixel_scale if fwhm_arcsec else DEFAULT_FWHM_PIXELS

    def _select_binning(self, cutout: Cutout) -> int:
        """Return the smallest power of two whose window contains the galaxy, within the cutout's size."""
        assert self.side
        binning = 1
        while (
            self.zoom_out
            and 2 * binning * self.side <= min(cutout.pixels.shape)
            and cutout.has_flux_outside(binning * self.side)
        ):
            binning *= 2
        return binning


def get_cutout(source: Source) -> Cutout:
    """Return the cutout of `source`, which every source in a batch of images has."""
    assert source.image is not None
    return source.image


def compute_medians(images: NDArray[np.floating]) -> Doubles:
    """Return the median of each of `images`, ignoring NaNs. np.nanmedian takes ten times as long."""
    sorted_values = np.sort(images.reshape(-1, images.shape[1] * images.shape[2]), axis=1)
    valid_counts = np.count_nonzero(~np.isnan(sorted_values), axis=1)
    return np.asarray(sorted_values[np.arange(len(sorted_values)), valid_counts // 2], float)


def _select_largest_side(cutout: Cutout) -> int:
    return max((side for side in SIDES if side <= min(cutout.pixels.shape)), default=SIDES[0])


def _standardise_stamps(pixels: Floats, weights: Floats) -> tuple[Doubles, Doubles]:
    """Subtract the sky and divide by the noise, in place, and return the sky and the noise.

    The sky is the border's median. The noise is estimated from pixels two apart, because resampling
    correlates adjacent ones.
    """
    border_rows, border_columns = pixels[:, BORDER_INDICES], pixels[:, :, BORDER_INDICES]
    sky = compute_medians(np.concatenate([border_rows, border_columns.transpose(0, 2, 1)], axis=1))
    sky[np.isnan(sky)] = compute_medians(pixels[np.isnan(sky)])
    pixels -= sky[:, None, None].astype(np.float32)
    peak = np.fmax(np.fmax.reduce(np.abs(pixels), axis=(1, 2)), np.finfo(np.float32).tiny)
    pixels /= peak[:, None, None]
    rows = pixels[:, ::2]
    differences = np.abs(2 * rows[:, 1:-1] - rows[:, :-2] - rows[:, 2:]) * np.sqrt(weights[:, 2:-2:2])
    noise = np.fmax(compute_medians(differences) / MEDIAN_SECOND_DIFFERENCE, 1 / MAX_PIXEL_SNR)
    pixels /= noise[:, None, None].astype(np.float32)
    pixels[weights == 0] = 0
    return sky, noise * peak
