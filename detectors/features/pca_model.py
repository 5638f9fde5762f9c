"""A principal-component model of a survey's spectra, and the significance of each spectrum's residual.

The residual is passed through a bank of filters of several widths. A cell is one filter at one position.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d, uniform_filter1d

from oddsky.detectors.algorithms.calibration import MaxScoreCalibrator
from oddsky.detectors.algorithms.filters import FLANK_RATIO, FilterBank
from oddsky.detectors.algorithms.weighted_pca import PrincipalComponents
from oddsky.detectors.dataset import Batch
from oddsky.detectors.parallel import map_and_concatenate
from oddsky.detectors.preprocessing.log_grid import LOG_STEP, LogGrid
from oddsky.detectors.preprocessing.spectra import ResampledSpectra, RestLimits
from oddsky.detectors.serialization.model_file import storable
from oddsky.detectors.serialization.validation import Bounds, Shape, require_equal
from oddsky.schema.gaussian import MAD_PER_SIGMA
from oddsky.schema.records import Doubles, Floats, Indices, Mask
from oddsky.schema.spectral_lines import MEASURED_LINES

FILTER_WIDTHS = (3, 7, 17, 45, 121, 301)  # in pixels of 90 km/s: 5 to 500 A at 5500 A
CELLS_PER_WIDTH = 3
# Each width's statistic is a p-norm with p = 2 ** exponent. A broad feature spreads over many cells,
# all of which should count, so the wider filters have the lower order.
NORM_EXPONENTS = (3, 3, 3, 2, 2, 2)
MAX_SQUARED_SIGMAS = 1e8  # keeps the eighth power of a response within single precision

MIN_TRAINING_SPECTRA = 50
MAX_TRAINING_SPECTRA = 2_500
MIN_COMPONENTS, MAX_COMPONENTS = 3, 16
PCA_ITERATIONS = 2
TRIMMED_FRACTION = 0.08  # of the training spectra: the most anomalous are not fitted
SPECTRA_PER_BLOCK = 125
SPECTRA_PER_RESAMPLING_BLOCK = 250

PIXEL_ERROR = 0.05  # of the flux: added in fits, so that neither bright spectra nor strong lines dominate
MIN_FLUX_FOR_ERROR = 0.5  # of the median flux: PIXEL_ERROR applies to at least this
LINE_ERROR = 0.1  # the relative uncertainty of the model's lines
MEASURED_LINE_TOLERANCE = 2  # times the residual on a measured line, added to the model's line flux
CONTINUUM_PIXELS = 61
NOISE_FILTER_INDEX = 1  # the filter whose responses measure a spectrum's noise
MIN_ERROR_SCALE = 0.7  # the most that stated errors are reduced by
SNR_STRIDE = 8  # the median S/N is estimated from every eighth pixel

# The scatter is widened until this quantile of the responses lies within this many sigma.
SCATTER_QUANTILE, SCATTER_SIGMAS = 0.95, 2
MIN_SPECTRA_PER_CELL = 5  # a cell that fewer cover is ignored
INFLATION_WINDOW_CELLS = 3


class FittedSpectra(NamedTuple):
    """Spectra on the grid, with their models.

    Attributes:
        flux: `[spectrum, pixel]` flux in units of `scale`.
        ivar: Its inverse variance.
        scale: Each spectrum's median flux, in its original unit.
        model: `[spectrum, pixel]` best-fitting model, in units of `scale`.
        coefficients: `[spectrum, component]` coefficients of the model.
        shifts: The result of `LogGrid.compute_shifts`.
        covariates: The log of the median S/N per angstrom, and the log of 1 + z.
        sigmas: `[spectrum, cell]` response of each filter to the residual, divided by its expected scatter.
        z: The redshifts.
    """

    flux: Floats
    ivar: Floats
    scale: Doubles
    model: Floats
    coefficients: Floats
    shifts: Indices
    covariates: Doubles
    sigmas: Floats
    z: Doubles

    def select_rows(self, rows: slice | Mask) -> "FittedSpectra":
        """Return the spectra that `rows` selects."""
        arrays: list[Any] = [array[rows] for array in self]
        return FittedSpectra(*arrays)


class _FilterResponses(NamedTuple):
    """The fit of each spectrum, and each cell's response to its residual, with the variance from noise."""

    coefficients: Floats
    model: Floats
    responses: Floats
    variances: Floats


@storable(
    "spectrum_pca_model",
    filter_widths=FILTER_WIDTHS,
    flank_ratio=FLANK_RATIO,
    pixel_error=PIXEL_ERROR,
    line_error=LINE_ERROR,
    continuum_pixels=CONTINUUM_PIXELS,
    line_wavelengths=[line.wavelength for line in MEASURED_LINES.values()],
)
class SpectrumPca:
    """Weighted principal components, and the scatter of typical spectra around them.

    Attributes:
        grid: The rest-frame grid.
        components: The mean spectrum and the principal axes.
        floor: Each cell's intrinsic variance, as where lines differ between galaxies.
        inflation: `[width, observed pixel]` factor by which the scatter is wider, as on sky lines.
        first_observed: The log wavelength of the first of those pixels, in the grid's steps.
    """

    grid: LogGrid
    components: PrincipalComponents
    floor: Annotated[Floats, Shape("cell"), Bounds(0, np.inf)]
    inflation: Annotated[Floats, Shape(len(FILTER_WIDTHS), "pixel"), Bounds(1)]
    first_observed: Annotated[int, Bounds(-1e6, 1e6)]

    def validate(self) -> None:
        """Raise ValueError unless the components and the floor are on `grid`."""
        require_equal("the length of components.mean", len(self.components.mean), self.grid.pixel_count)
        require_equal("the length of floor", len(self.floor), len(self.filter_bank.centres))

    @classmethod
    def fit(cls, sources: Batch, limits: RestLimits) -> tuple[Self, FittedSpectra]:
        """Fit the model in stages of increasing rank.

        Each stage omits the spectra that the previous one found most anomalous, because the model would
        otherwise reproduce their anomalies.

        Args:
            sources: The training spectra, none of which has a rejection reason.
            limits: The user's limits on the rest range.

        Returns:
            The model, and its fit to all of `sources`.
        """
        grid = LogGrid.from_sources(sources)
        used_range = limits.apply_to_range(grid.used_range)
        grid = replace(
            grid, used_range=used_range, core_range=tuple(np.clip(grid.core_range, *used_range).tolist())
        )
        arrays = map_and_concatenate(
            lambda block: grid.resample(sources[block]), len(sources), size=SPECTRA_PER_RESAMPLING_BLOCK
        )
        spectra, z = ResampledSpectra(*arrays), get_redshifts(sources)
        weights = compute_fit_weights(spectra.flux, spectra.ivar)
        zero_floor = np.zeros(len(FilterBank(grid.pixel_count, FILTER_WIDTHS).centres), np.float32)
        unit_inflation = np.ones((len(FILTER_WIDTHS), 1), np.float32)
        final_rank = min(round(np.sqrt(len(sources)) / 2), MAX_COMPONENTS)
        is_inlier = np.ones(len(sources), bool)
        for rank in (MIN_COMPONENTS, (MIN_COMPONENTS + final_rank) // 2, final_rank):
            components = PrincipalComponents.fit(
                spectra.flux[is_inlier], weights[is_inlier], rank, PCA_ITERATIONS
            )
            pca = cls(grid, components, zero_floor, unit_inflation, first_observed=0)
            if rank < final_rank:
                is_inlier = pca._select_inliers(spectra, z)
        pca = pca._fit_scatter(spectra, z)
        return pca, pca.fit_resampled(spectra, z)

    @cached_property
    def filter_bank(self) -> FilterBank:
        """The filters that are applied to residuals."""
        return FilterBank(self.grid.pixel_count, FILTER_WIDTHS)

    def fit_sources(self, batch: Batch) -> FittedSpectra:
        """Resample and fit the spectra of `batch`, none of which has a rejection reason."""
        return self._fit_block(self.grid.resample(batch), get_redshifts(batch))

    def fit_resampled(self, spectra: ResampledSpectra, z: Doubles) -> FittedSpectra:
        """Fit `spectra` that are on the grid already, at the redshifts `z`, on all cores."""
        return FittedSpectra(*_map_spectrum_blocks(self._fit_block, spectra, z))

    def compute_log_norms(self, sigmas: Floats) -> Doubles:
        """Reduce `[spectrum, cell]` `sigmas` to a `[spectrum, width]` log p-norm.

        The norm is close to the highest peak, and larger where there are several.
        """
        log_norms = []
        for cells, exponent in zip(self.filter_bank.spans, NORM_EXPONENTS, strict=True):
            powers = np.minimum(np.square(sigmas[:, cells]), MAX_SQUARED_SIGMAS)
            for _ in range(exponent - 1):
                powers *= powers
            log_norms.append(np.log(powers.sum(axis=1, dtype=float) + 1) / 2**exponent)
        return np.column_stack(log_norms)

    def _select_inliers(self, spectra: ResampledSpectra, z: Doubles) -> Mask:
        """Return the mask of all but the TRIMMED_FRACTION with the largest residuals or coefficients."""
        fitted = self.fit_resampled(spectra, z)
        # The norm is zero for a spectrum that equals the mean, or has no pixel on the grid.
        coefficient_norms = np.linalg.norm(fitted.coefficients, axis=1)
        log_distances = np.log(np.where(coefficient_norms > 0, coefficient_norms, 1))
        statistics = np.column_stack([self.compute_log_norms(fitted.sigmas), log_distances])
        scores, _ = MaxScoreCalibrator.fit(statistics, fitted.covariates).score(statistics, fitted.covariates)
        return np.asarray(scores <= np.quantile(scores, 1 - TRIMMED_FRACTION))

    def _filter_residuals(self, spectra: ResampledSpectra) -> _FilterResponses:
        coefficients = self.components.transform(
            spectra.flux, compute_fit_weights(spectra.flux, spectra.ivar)
        )
        model = self.components.reconstruct(coefficients)
        residuals = spectra.flux - model
        line_flux = np.abs(model - uniform_filter1d(model, CONTINUUM_PIXELS))
        # The main lines are judged by their measured strengths, so their residuals are down-weighted.
        line_flux += MEASURED_LINE_TOLERANCE * self.grid.is_on_measured_line * np.abs(residuals)
        responses, variances, line_responses = self.filter_bank.apply(residuals, spectra.ivar, line_flux)
        # Stated errors are seldom exact, so they are rescaled to each spectrum's measured scatter.
        cells = self.filter_bank.spans[NOISE_FILTER_INDEX]
        deviations = np.abs(responses[:, cells].T) / np.sqrt(variances[:, cells].T)
        mad = _compute_column_quantiles(deviations, variances[:, cells].T, 0.5)
        variances *= np.maximum(mad[:, None] / MAD_PER_SIGMA, MIN_ERROR_SCALE) ** 2
        return _FilterResponses(
            coefficients, model, responses, variances + (LINE_ERROR * line_responses) ** 2
        )

    def _fit_block(self, spectra: ResampledSpectra, z: Doubles) -> FittedSpectra:
        coefficients, model, responses, variances = self._filter_residuals(spectra)
        shifts = self.grid.compute_shifts(z)
        sigmas = responses / np.sqrt(variances + self.floor)
        if self.inflation.shape[1] > 1:
            for inflation, cells in zip(self.inflation, self.filter_bank.spans, strict=True):
                observed_pixels = self.filter_bank.centres[cells] + (shifts[:, None] - self.first_observed)
                sigmas[:, cells] /= inflation.take(observed_pixels, mode="clip")
        covariates = np.column_stack([np.log(self._compute_median_snr(spectra.ivar, shifts)), np.log1p(z)])
        return FittedSpectra(*spectra, model, coefficients, shifts, covariates, sigmas, z)

    def _compute_median_snr(self, ivar: Floats, shifts: Indices) -> Floats:
        """Return each spectrum's median S/N per observed angstrom."""
        observed_pixels = shifts[:, None] + np.arange(0, self.grid.pixel_count, SNR_STRIDE)
        observed_wavelength = np.exp(np.float32(LOG_STEP) * observed_pixels.astype(np.float32))
        ivar_per_angstrom = (ivar[:, ::SNR_STRIDE] / (LOG_STEP * observed_wavelength)).T
        variances = np.where(ivar_per_angstrom > 0, 0, np.inf)
        return np.asarray(np.sqrt(_compute_column_quantiles(ivar_per_angstrom, variances, 0.5) + 1e-6))

    def _fit_scatter(self, spectra: ResampledSpectra, z: Doubles) -> Self:
        """Return a copy with `floor` fitted in the rest frame, and then `inflation` in the observed frame."""
        *_, responses, variances = _map_spectrum_blocks(
            lambda block, _: self._filter_residuals(block), spectra, z
        )
        shifts, precision = self.grid.compute_shifts(z), spectra.ivar.sum(axis=1)
        is_precise = precision >= np.median(precision)
        precise_variances = variances[is_precise]
        excess_variances = responses[is_precise] ** 2 / SCATTER_SIGMAS**2 - precise_variances
        floor = np.maximum(
            _compute_column_quantiles(excess_variances, precise_variances, SCATTER_QUANTILE), 0
        )
        is_rarely_covered = np.isfinite(precise_variances).sum(axis=0) < MIN_SPECTRA_PER_CELL
        floor = np.where(is_rarely_covered, np.float32(np.inf), floor)

        deviations = np.abs(responses) / np.sqrt(variances + floor)
        first_observed, inflation = int(shifts.min()), []
        observed_pixels = np.arange(self.grid.pixel_count + np.ptp(shifts))
        for cells, width in zip(self.filter_bank.spans, FILTER_WIDTHS, strict=True):
            stride = width // CELLS_PER_WIDTH
            bins = (self.filter_bank.centres[cells] + shifts[:, None] - first_observed) // stride
            binned_deviations, binned_variances = np.full(
                (2, len(shifts), bins.max() + 1), np.inf, np.float32
            )
            np.put_along_axis(binned_deviations, bins, deviations[:, cells], axis=1)
            np.put_along_axis(binned_variances, bins, variances[:, cells], axis=1)
            quantiles = _compute_column_quantiles(binned_deviations, binned_variances, SCATTER_QUANTILE)
            factors = maximum_filter1d(np.maximum(quantiles / SCATTER_SIGMAS, 1), INFLATION_WINDOW_CELLS)
            inflation.append(factors.take(observed_pixels // stride, mode="clip"))
        return replace(self, floor=floor, inflation=np.array(inflation), first_observed=first_observed)


def get_redshifts(sources: Batch) -> Doubles:
    """Return the redshifts of `sources`."""
    return np.array([source.z for source in sources], float)


def compute_fit_weights(flux: Floats, ivar: Floats) -> Floats:
    """Return the inverse variances `ivar` after PIXEL_ERROR times `flux` is added in quadrature."""
    squared_flux = np.maximum(flux**2, MIN_FLUX_FOR_ERROR**2)
    return np.asarray(ivar / (1 + ivar * np.float32(PIXEL_ERROR**2) * squared_flux))


def apply_high_pass(values: Floats, weights: Floats, width_pixels: int) -> Floats:
    """Subtract a running mean of `width_pixels` from each row of `values`, weighted by `weights`.

    The result is zero where the weight is zero.
    """
    mean_weight = uniform_filter1d(weights, width_pixels, mode="constant")
    mean_product = uniform_filter1d(weights * values, width_pixels, mode="constant")
    running_mean = mean_product / np.maximum(mean_weight, np.float32(1e-6))
    return np.asarray((values - running_mean) * (weights > 0))


def _map_spectrum_blocks(
    function: Callable[[ResampledSpectra, Doubles], tuple[np.ndarray, ...]],
    spectra: ResampledSpectra,
    z: Doubles,
) -> list[np.ndarray]:
    def process_block(rows: slice) -> tuple[np.ndarray, ...]:
        return function(
            ResampledSpectra(spectra.flux[rows], spectra.ivar[rows], spectra.scale[rows]), z[rows]
        )

    return map_and_concatenate(process_block, len(z), size=SPECTRA_PER_BLOCK)


def _compute_column_quantiles(
    values: NDArray[np.floating], variances: NDArray[np.floating], quantile: float
) -> Floats:
    """Return a quantile of each column's values whose variance is finite, or zero if there are none."""
    is_valid = np.isfinite(variances).T
    sorted_values = np.sort(np.where(is_valid, values.T, np.float32(np.inf)), axis=1)
    valid_counts = is_valid.sum(axis=1)
    ranks = (quantile * valid_counts).astype(int)
    return np.where(valid_counts > 0, sorted_values[np.arange(len(sorted_values)), ranks], 0)
