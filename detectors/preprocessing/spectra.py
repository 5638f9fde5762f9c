"""Spectra masked, smoothed and normalised on a linear rest-frame grid (Formsma 2020, section 2.2)."""

from collections.abc import Callable
from dataclasses import field, replace
from functools import cached_property
from typing import Annotated, NamedTuple, Self

import numpy as np

from oddsky.detectors.base import Choices
from oddsky.detectors.dataset import Batch, Dataset, TooFewSourcesError
from oddsky.detectors.preprocessing.resampling import (
    END_WIDTH_ANGSTROM,
    ERROR_STRIDE,
    MAX_FLUX,
    MAX_PIXEL_SNR,
    ROBUST_END_WIDTH_ANGSTROM,
    rebin_spectrum,
    smooth_onto_grid,
    trim_noisy_ends,
)
from oddsky.detectors.serialization.model_file import storable
from oddsky.detectors.serialization.validation import Bounds, require_within
from oddsky.schema.records import Doubles, Floats, Mask, Source, Spectrum

RangeEnd = Annotated[float, Bounds(-1e15, 1e15)]
Range = tuple[RangeEnd, RangeEnd]

SKY_LINE_RANGE: Range = (5570, 5585)  # [O I] 5577, in observed angstroms
MIN_GALAXY_Z = 0.002  # Formsma 2020, section 3.1.3
MIN_USABLE_PIXELS = 50
SAMPLE_SIZE = 500  # spectra that determine a survey's rest range
MIN_SURVEY_COVERAGE = 0.75  # if the median spectrum covers a smaller fraction of the grid, the grid moves
MIN_COVERAGE = 0.25  # the fraction of the grid that each spectrum must cover
MIN_RANGE_WIDTH_ANGSTROM = 200
MIN_SCALE_SIGMAS = 0.25  # the floor of a spectrum's flux scale, in units of its median error
REST_CHOICES: dict[str, Choices] = dict.fromkeys(("rest_from", "rest_to"), range(900, 30_001))


@storable("rest_frame_limits")
class RestLimits:
    """The user's limits for the rest-frame grid.

    Attributes:
        rest_from: The blue end in angstroms, or None for the default.
        rest_to: The red end in angstroms, or None for the default.

    Raises:
        ValueError: If they are less than MIN_RANGE_WIDTH_ANGSTROM apart.
    """

    rest_from: int | None = None
    rest_to: int | None = None

    def __post_init__(self) -> None:
        if self.rest_from and self.rest_to and self.rest_to - self.rest_from < MIN_RANGE_WIDTH_ANGSTROM:
            raise ValueError(
                f"With rest_from={self.rest_from} and rest_to={self.rest_to}, "
                f"{_describe_narrow_range(self.rest_from, self.rest_to)}."
            )

    @property
    def is_set(self) -> bool:
        """Whether the user has set either end."""
        return self.rest_from is not None or self.rest_to is not None

    def apply_to_range(self, default_range: Range) -> Range:
        """Return `default_range`, in angstroms, with the ends that the user has set replaced.

        Raises:
            TooFewSourcesError: If the result is narrower than MIN_RANGE_WIDTH_ANGSTROM.
        """
        blue, red = self.rest_from or default_range[0], self.rest_to or default_range[1]
        if red - blue < MIN_RANGE_WIDTH_ANGSTROM:
            raise TooFewSourcesError(f"{_describe_narrow_range(blue, red)}. Set rest_from and rest_to")
        return blue, red


class ResampledSpectra(NamedTuple):
    """Spectra on a common grid.

    Attributes:
        flux: `[spectrum, pixel]` flux in units of `scale`; zero where there is no data.
        ivar: Its inverse variance; zero where there is no data.
        scale: Each spectrum's median flux, in its original unit.
    """

    flux: Floats
    ivar: Floats
    scale: Doubles


@storable(
    "rest_frame_features",
    end_widths=(END_WIDTH_ANGSTROM, ROBUST_END_WIDTH_ANGSTROM),
    max_flux=MAX_FLUX,
    max_snr=MAX_PIXEL_SNR,
)
class RestFrameFlux:
    """The settings that convert spectra to feature rows. Wavelengths are in air, in angstroms.

    Attributes:
        pixels: The grid's length.
        rest_range: The grid's first and last wavelengths.
        follows_survey: Whether `rest_range` moves to a survey's coverage, if that is mostly elsewhere.
        limits: The user's overrides of `rest_range`.
        smoothing: Sigma of the Gaussian kernel in `smooth_spectra`. With less, the forest mostly finds
            noisy spectra.
        masked: Observed ranges that are not used.
        clip: Pixels beyond these multiples of the median flux are not used, nor any adjacent to a bad
            pixel, as in the thesis's code. This can remove a real, extreme line.
        noisy_ends: Each end is trimmed until its error falls to this multiple of the median error.
        robust_ends: Whether `smooth_spectra` extrapolates with a wide median instead of a narrow mean.
        least_coverage: The minimum fraction of the grid that a spectrum must cover.
        thesis_cuts: Whether to reject unreliable redshifts, stars, and repeats that are not the best.
    """

    pixels: Annotated[int, Bounds(2, 20_000)] = 1_000
    rest_range: Range = (3500, 7500)
    follows_survey: bool = True
    limits: RestLimits = field(default_factory=RestLimits)
    smoothing: Annotated[float, Bounds(0.01, 1_000)] = 8.0
    masked: tuple[Range, ...] = (SKY_LINE_RANGE,)
    clip: Range | None = None
    noisy_ends: Annotated[float, Bounds(1, 1e6)] | None = 3.0  # below 1, every pixel could be trimmed
    robust_ends: bool = True
    least_coverage: Annotated[float, Bounds(0, 1)] = MIN_COVERAGE
    thesis_cuts: bool = False

    def validate(self) -> None:
        """Raise ValueError unless `rest_range` is non-negative and at least MIN_RANGE_WIDTH_ANGSTROM wide."""
        require_within("rest_range[0]", self.rest_range[0], 0, self.rest_range[1] - MIN_RANGE_WIDTH_ANGSTROM)

    @cached_property
    def grid(self) -> Doubles:
        """The rest wavelength of each feature, in angstroms."""
        return np.linspace(*self.rest_range, self.pixels)

    @property
    def names(self) -> list[str]:
        """The feature names, which are their rest wavelengths."""
        return [f"{wavelength:.2f}" for wavelength in self.grid]

    def adapt_to_dataset(self, dataset: Dataset) -> Self:
        """Return a copy whose `rest_range` suits the spectra of `dataset` and obeys `limits`.

        Raises:
            TooFewSourcesError: If `limits` leaves too narrow a range.
        """
        rest_range = self.rest_range
        sample = dataset.sample_randomly(SAMPLE_SIZE if self.follows_survey else 0, np.random.default_rng(0))
        without_coverage_cut = replace(self, least_coverage=0)
        coverage = [
            self.get_rest_coverage(source)
            for batch in sample.iter_batches()
            for source in batch
            if not without_coverage_cut.get_rejection_reason(source)
        ]
        if coverage:
            median_range = np.median(coverage, axis=0)
            if np.ptp(median_range.clip(*rest_range)) < MIN_SURVEY_COVERAGE * np.ptp(rest_range):
                rest_range = (float(np.floor(median_range[0])), float(np.ceil(median_range[1])))
        # The thesis has no cut on coverage, but on a user's grid a row could be all extrapolation.
        min_coverage = max(self.least_coverage, MIN_COVERAGE if self.limits.is_set else 0)
        return replace(self, rest_range=self.limits.apply_to_range(rest_range), least_coverage=min_coverage)

    def get_rest_coverage(self, source: Source) -> Doubles:
        """Return the rest wavelengths of the first and last usable pixels of `source`, in angstroms."""
        spectrum, z = get_spectrum_and_z(source)
        return _compute_rest_coverage(*self.select_usable_pixels(spectrum), z)

    def get_rejection_reason(self, source: Source) -> str | None:
        """Return why `source` cannot be compared with others in the rest frame, or None if it can."""
        if source.spectrum is None or source.z is None:
            return "no redshift"
        if self.thesis_cuts and source.z_is_reliable is False:
            return f"the survey doubts its redshift (quality {source.z_quality})"
        if self.thesis_cuts and source.z < MIN_GALAXY_Z:
            return f"z = {source.z:.4f} is below {MIN_GALAXY_Z}, as for a star"
        if self.thesis_cuts and source.is_best is False:
            return "not the survey's best spectrum of its object"
        wavelength, is_usable = self.select_usable_pixels(source.spectrum)
        usable_count = np.count_nonzero(is_usable)
        if usable_count < MIN_USABLE_PIXELS:
            return f"only {usable_count} usable pixels"
        if np.count_nonzero(is_usable & (source.spectrum.flux > 0)) <= usable_count / 2:
            return "its median flux is not above zero"
        return self._check_coverage(wavelength, is_usable, source.z) if self.least_coverage else None

    def select_usable_pixels(self, spectrum: Spectrum) -> tuple[Doubles, Mask]:
        """Return the observed air wavelengths of `spectrum`, and the mask of the pixels to use."""
        wavelength, is_usable = spectrum.air_wavelength, spectrum.good
        if self.clip and is_usable.any():
            min_flux, max_flux = np.multiply(self.clip, abs(_compute_median(spectrum.flux[is_usable])))
            is_bad = ~is_usable | (spectrum.flux < min_flux) | (spectrum.flux > max_flux)
            is_usable = ~is_bad
            is_usable[1:] &= ~is_bad[:-1]
            is_usable[:-1] &= ~is_bad[1:]
        if self.noisy_ends:
            trim_noisy_ends(spectrum.error, is_usable, self.noisy_ends)
        for blue, red in self.masked:
            is_usable[wavelength.searchsorted(blue) : wavelength.searchsorted(red)] = False
        return wavelength, is_usable

    def compute_features(self, batch: Batch) -> Floats:
        """Return the `[spectrum, pixel]` smoothed fluxes of `batch`, in units of each row's median."""
        return self.smooth_spectra(batch).flux

    def smooth_spectra(self, batch: Batch) -> ResampledSpectra:
        """Smooth and interpolate each spectrum of `batch` onto the grid. Every pixel gets unit weight."""
        flux = np.empty((len(batch), self.pixels), np.float32)
        scale = np.empty(len(batch))
        for i, (spectrum, z) in enumerate(map(get_spectrum_and_z, batch)):
            wavelength, is_usable = self.select_usable_pixels(spectrum)
            observed_grid = self.grid * (1 + z)
            smooth_onto_grid(
                wavelength, spectrum.flux, is_usable, self.smoothing, self.robust_ends, observed_grid, flux[i]
            )
            scale[i] = abs(_compute_median(flux[i])) or 1
        flux /= scale[:, None].astype(np.float32)
        return ResampledSpectra(flux, np.ones((len(batch), 1), np.float32), scale)

    def resample(self, batch: Batch) -> ResampledSpectra:
        """Bin each spectrum of `batch` onto the grid with its errors, in units of its median flux."""
        step = self.grid[1] - self.grid[0]
        return bin_spectra(batch, self, self.pixels, lambda rest: (rest - self.grid[0]) / step + 0.5)

    def describe_feature(self, feature_index: int, value: float, median: float) -> str:
        """Compare a feature's `value` with the sample's `median`: "flux at 5007 A rest is 14.20 x ..."."""
        wavelength = self.grid[feature_index]
        return f"flux at {wavelength:.0f} A rest is {value:.2f} x its median; typically {median:.2f}"

    def _check_coverage(self, wavelength: Doubles, is_usable: Mask, z: float) -> str | None:
        """Return why the usable pixels cover too little of `rest_range`, or None if they cover enough."""
        blue, red = self.rest_range
        start, stop = wavelength.searchsorted(np.multiply(self.rest_range, 1 + z))
        first, last = _compute_rest_coverage(wavelength, is_usable, z).clip(blue, red)
        usable_count = np.count_nonzero(is_usable[start:stop])
        coverage = (last - first) / (red - blue) if usable_count else 0
        if coverage < self.least_coverage:
            return f"covers only {coverage:.0%} of {blue:g}-{red:g} A rest"
        if usable_count < MIN_USABLE_PIXELS:
            return (
                f"has {usable_count} usable pixels in {blue:g}-{red:g} A rest, and needs {MIN_USABLE_PIXELS}"
            )
        return None


THESIS_PREPROCESSING = RestFrameFlux(
    pixels=8_000,
    follows_survey=False,
    smoothing=3.1,  # 3 of GAMA's pixels
    masked=((0, 4050), SKY_LINE_RANGE, (8780, 1e9)),
    clip=(-10, 100),
    noisy_ends=None,
    robust_ends=False,
    least_coverage=0,
    thesis_cuts=True,
)


def bin_spectra(
    batch: Batch, selection: RestFrameFlux, bin_count: int, to_position: Callable[[Doubles], Doubles]
) -> ResampledSpectra:
    """Bin spectra in the rest frame, and propagate their errors.

    Args:
        batch: Sources that have a spectrum and a redshift.
        selection: Selects each spectrum's usable pixels.
        bin_count: The grid's length.
        to_position: Maps rest wavelengths to grid positions. Bin i spans the positions from i to i + 1.
    """
    flux, ivar = np.zeros((2, len(batch), bin_count), np.float32)
    scale = np.ones(len(batch))
    for i, (spectrum, z) in enumerate(map(get_spectrum_and_z, batch)):
        wavelength, is_usable = selection.select_usable_pixels(spectrum)
        positions = to_position(wavelength / (1 + z))
        is_on_grid = is_usable & (positions > 0) & (positions < bin_count)
        if is_on_grid.any():
            # A spectrum that is mostly noise has a median near zero, which would magnify it without limit.
            min_scale = MIN_SCALE_SIGMAS * _compute_median(spectrum.error[is_on_grid][::ERROR_STRIDE])
            scale[i] = max(_compute_median(spectrum.flux[is_on_grid]), min_scale)
            rebin_spectrum(positions, spectrum.flux, spectrum.error, is_usable, scale[i], flux[i], ivar[i])
    return ResampledSpectra(flux, ivar, scale)


def get_spectrum_and_z(source: Source) -> tuple[Spectrum, float]:
    """Return the spectrum and the redshift of `source`, which has both unless it was rejected."""
    assert source.spectrum is not None
    assert source.z is not None
    return source.spectrum, source.z


def _describe_narrow_range(blue: float, red: float) -> str:
    return (
        f"the grid would run from {blue:g} to {red:g} A, but must span at least {MIN_RANGE_WIDTH_ANGSTROM} A"
    )


def _compute_rest_coverage(wavelength: Doubles, is_usable: Mask, z: float) -> Doubles:
    first, last = is_usable.argmax(), -1 - is_usable[::-1].argmax()
    return np.asarray(wavelength[[first, last]] / (1 + z))


def _compute_median(values: Floats) -> float:
    """Return the upper median of `values`, at a third of np.median's cost."""
    return float(np.partition(values, len(values) // 2)[len(values) // 2])
