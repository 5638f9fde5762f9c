"""The measurements that spectrum_residual makes of a spectrum, and the statistics derived from them."""

from typing import NamedTuple, Self

import numpy as np

from oddsky.detectors.algorithms.knn_distance import KnnDistance
from oddsky.detectors.dataset import Batch
from oddsky.detectors.features.cross_correlation import RedshiftMatch, RedshiftTemplates
from oddsky.detectors.features.line_fitting import (
    D4000_BLUE_BAND,
    D4000_RED_BAND,
    FIT_WINDOWS,
    H_DELTA_A_BANDS,
    measure_lines,
)
from oddsky.detectors.features.pca_model import FILTER_WIDTHS, FittedSpectra, SpectrumPca, compute_fit_weights
from oddsky.detectors.features.spectral_indices import (
    BAND_COUNT,
    CONTINUUM_SCALES,
    FLUX_SOFTENING,
    LINE_SCALES,
    WIDTH_SOFTENING_ANGSTROM,
    SpectralFeatures,
    compute_continuum_features,
    compute_line_features,
)
from oddsky.detectors.preprocessing.spectra import ResampledSpectra
from oddsky.detectors.serialization.model_file import storable
from oddsky.detectors.serialization.validation import require_equal
from oddsky.schema.records import Doubles
from oddsky.schema.spectral_lines import MEASURED_LINES

# The statistics are one for each filter width, and then these five.
STATISTIC_COUNT = len(FILTER_WIDTHS) + 5
CONTINUUM_STATISTIC, LINES_STATISTIC, DOUBLE_PEAK_STATISTIC, BROAD_LINE_STATISTIC, SECOND_Z_STATISTIC = range(
    len(FILTER_WIDTHS), STATISTIC_COUNT
)
# Below these levels each of the five is dominated by noise, so they are added to it in quadrature.
NOISE_LEVELS = np.array([1, 1, 4, 4, 0])
RESIDUAL_CLIP_SIGMAS = 4.0  # so that a match at another redshift requires several lines


class SpectrumMeasurements(NamedTuple):
    """All that is measured of a batch of spectra.

    Attributes:
        spectra: The spectra, with their models and filtered residuals.
        lines: The result of `measure_lines`.
        continuum_features: The continuum's shape.
        line_features: The lines' strengths and width, and the indices.
        residual_match: The match of each residual with an emission-line galaxy at another redshift.
    """

    spectra: FittedSpectra
    lines: dict[str, Doubles]
    continuum_features: SpectralFeatures
    line_features: SpectralFeatures
    residual_match: RedshiftMatch

    @classmethod
    def from_fitted(cls, pca: SpectrumPca, templates: RedshiftTemplates, spectra: FittedSpectra) -> Self:
        """Measure `spectra`, which `pca` has fitted, and match their residuals with `templates`."""
        lines = measure_lines(pca.grid, ResampledSpectra(spectra.flux, spectra.ivar, spectra.scale))
        weights = compute_fit_weights(spectra.model, spectra.ivar)
        residuals = spectra.flux - spectra.model
        residuals /= np.maximum(np.abs(residuals) * np.sqrt(weights) / RESIDUAL_CLIP_SIGMAS, 1)
        return cls(
            spectra,
            lines,
            compute_continuum_features(pca.grid, spectra),
            compute_line_features(lines),
            templates.match_redshifts(residuals, weights, spectra.z, emission_only=True),
        )


class AnomalyStatistics(NamedTuple):
    """The comparison of a batch of spectra with the reference population.

    Attributes:
        log_values: `[spectrum, statistic]` log of each statistic.
        neighbour_continuum: The mean continuum features of each spectrum's nearest neighbours.
        neighbour_lines: The mean line features of each spectrum's nearest neighbours.
    """

    log_values: Doubles
    neighbour_continuum: Doubles
    neighbour_lines: Doubles


@storable(
    "reference_population",
    noise_levels=NOISE_LEVELS.tolist(),
    clip_sigmas=RESIDUAL_CLIP_SIGMAS,
    continuum_band_count=BAND_COUNT,
    flux_softening=FLUX_SOFTENING,
    width_softening=WIDTH_SOFTENING_ANGSTROM,
    line_windows=[(window.blue, window.red) for window in FIT_WINDOWS],
    index_bands=(D4000_BLUE_BAND, D4000_RED_BAND, *H_DELTA_A_BANDS),
)
class ReferencePopulation:
    """The typical spectra of a survey, with which each spectrum is compared.

    Attributes:
        fit: Their principal-component model.
        templates: Their stacked line patterns.
        by_continuum: Their continuum features, for nearest-neighbour distances.
        by_lines: Their line features, for nearest-neighbour distances.
    """

    fit: SpectrumPca
    templates: RedshiftTemplates
    by_continuum: KnnDistance
    by_lines: KnnDistance

    def validate(self) -> None:
        """Raise ValueError unless the templates are on the grid, and the feature counts are right."""
        self.templates.check_grid(self.fit.grid)
        require_equal("the length of by_continuum.steps", len(self.by_continuum.steps), BAND_COUNT)
        require_equal("the length of by_lines.steps", len(self.by_lines.steps), len(LINE_SCALES))

    @classmethod
    def from_measurements(
        cls, pca: SpectrumPca, templates: RedshiftTemplates, sample: list[SpectrumMeasurements]
    ) -> Self:
        """Create the population of a training sample.

        Args:
            pca: The sample's model.
            templates: The sample's templates.
            sample: Its measurements, in blocks. The spectra must be in random order.
        """

        def fit_knn(blocks: list[SpectralFeatures], scales: Doubles) -> KnnDistance:
            values, errors = map(np.concatenate, zip(*blocks, strict=True))
            return KnnDistance.fit(values, errors, scales)

        by_continuum = fit_knn([block.continuum_features for block in sample], CONTINUUM_SCALES)
        by_lines = fit_knn([block.line_features for block in sample], LINE_SCALES)
        return cls(pca, templates, by_continuum, by_lines)

    def find_unmeasured_statistics(self, sample: list[SpectrumMeasurements]) -> tuple[int, ...]:
        """Return the indices of the statistics whose filters or lines no spectrum covers.

        A line's wing, or the edge of the range, could still give such a statistic a high value.

        Args:
            sample: The measurements of the training spectra, in blocks.
        """

        def is_any_measured(*line_names: str) -> bool:
            return any(
                np.isfinite(block.lines[f"{name}_flux"]).any() for block in sample for name in line_names
            )

        is_measured = np.ones(STATISTIC_COUNT, bool)
        for width_index, cells in enumerate(self.fit.filter_bank.spans):
            is_measured[width_index] = np.isfinite(self.fit.floor[cells]).any()
        is_measured[LINES_STATISTIC] = any(np.isfinite(block.line_features.errors).any() for block in sample)
        is_measured[[DOUBLE_PEAK_STATISTIC, SECOND_Z_STATISTIC]] = is_any_measured(*MEASURED_LINES)
        is_measured[BROAD_LINE_STATISTIC] = is_any_measured("h_alpha", "h_beta")
        return tuple(np.flatnonzero(~is_measured).tolist())

    def measure_sources(self, batch: Batch) -> SpectrumMeasurements:
        """Fit and measure the spectra of `batch`, none of which has a rejection reason."""
        return SpectrumMeasurements.from_fitted(self.fit, self.templates, self.fit.fit_sources(batch))

    def compute_statistics(self, measurements: SpectrumMeasurements) -> AnomalyStatistics:
        """Compare `measurements` with the population."""
        continuum_distances, neighbour_continuum = self.by_continuum.find_nearest(
            *measurements.continuum_features
        )
        line_distances, neighbour_lines = self.by_lines.find_nearest(*measurements.line_features)
        columns = [
            continuum_distances,
            line_distances,
            measurements.lines["double_snr"],
            measurements.lines["broad_snr"],
            measurements.residual_match.alternative_sigmas + 1e-3,  # keeps its log finite
        ]
        log_norms = self.fit.compute_log_norms(measurements.spectra.sigmas)
        log_values = np.hstack([log_norms, np.log(np.hypot(np.column_stack(columns), NOISE_LEVELS))])
        return AnomalyStatistics(log_values, neighbour_continuum, neighbour_lines)
