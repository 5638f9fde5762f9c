"""spectrum_residual: features that a model of typical galaxies cannot fit, or fits with extreme values."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Annotated, ClassVar, Self

import numpy as np

from oddsky.detectors.algorithms.calibration import MaxScoreCalibrator
from oddsky.detectors.base import Choices, Detector, Model, Preset, Scores
from oddsky.detectors.dataset import Batch, Dataset, name_settings_in_errors
from oddsky.detectors.features.cross_correlation import RedshiftTemplates
from oddsky.detectors.features.pca_model import (
    MAX_TRAINING_SPECTRA,
    MIN_TRAINING_SPECTRA,
    SPECTRA_PER_BLOCK,
    SpectrumPca,
)
from oddsky.detectors.parallel import map_blocks
from oddsky.detectors.preprocessing.log_grid import MAX_RANGE_ANGSTROM, PIXEL_SELECTION
from oddsky.detectors.preprocessing.spectra import (
    MIN_RANGE_WIDTH_ANGSTROM,
    REST_CHOICES,
    Range,
    RestLimits,
    get_spectrum_and_z,
)
from oddsky.detectors.serialization.model_file import storable
from oddsky.detectors.serialization.validation import Bounds, require_equal, require_within
from oddsky.detectors.spectrum.measurements import STATISTIC_COUNT, ReferencePopulation, SpectrumMeasurements
from oddsky.detectors.spectrum.reasons import explain_anomalies
from oddsky.schema.enums import Modality
from oddsky.schema.records import Doubles, Floats, Source

EMBEDDING_LENGTH = 8
COVARIATE_COUNT = 2  # S/N and redshift
MIN_OVERLAP_ANGSTROM = 100  # of a spectrum with the user's rest range


@storable("spectrum_residual_model")
class ResidualModel(Model):
    """The fitted model of spectrum_residual.

    Attributes:
        reference: The survey's typical spectra.
        calibrator: The calibration of the statistics, and of their maximum, by S/N and redshift.
        rest_range: The user's range, in angstroms, which a spectrum must overlap; None if there is none.
        dropped_statistics: Indices of the statistics that this range cannot measure. `calibrator` omits them.
    """

    reference: ReferencePopulation
    calibrator: MaxScoreCalibrator
    rest_range: Range | None
    dropped_statistics: tuple[Annotated[int, Bounds(0, STATISTIC_COUNT - 1)], ...]

    def validate(self) -> None:
        """Raise ValueError unless the calibration takes the statistics and covariates that are measured."""
        input_counts = (STATISTIC_COUNT - len(set(self.dropped_statistics)), COVARIATE_COUNT)
        require_equal(
            "calibrator.per_statistic.input_counts", self.calibrator.per_statistic.input_counts, input_counts
        )
        if self.rest_range:
            blue, red = self.rest_range
            require_within("rest_range[0]", blue, 0, red - MIN_RANGE_WIDTH_ANGSTROM)

    def get_rejection_reason(self, source: Source) -> str | None:
        """Return why `source` cannot be fitted, or None if it can."""
        return _get_rejection_reason(self.rest_range, source)

    def reconstruct(self, source: Source) -> Doubles:
        """Return the model at each pixel of `source`, in its flux unit; NaN outside the fitted range."""
        spectrum, z = get_spectrum_and_z(source)
        pca = self.reference.fit
        fitted = pca.fit_sources([source])
        rest_wavelength = spectrum.air_wavelength / (1 + z)
        model = np.interp(
            rest_wavelength, pca.grid.wavelength, fitted.model[0] * fitted.scale[0], left=np.nan, right=np.nan
        )
        blue, red = pca.grid.used_range
        return np.where((blue <= rest_wavelength) & (rest_wavelength <= red), model, np.nan)

    def score(self, batch: Batch) -> Scores:
        """Score `batch` by each spectrum's highest statistic, in sigmas above that of similar spectra.

        The embedding is derived from the model's leading coefficients.
        """
        return Scores.score_usable_sources(
            batch,
            self.get_rejection_reason,
            lambda usable: Scores.score_in_blocks(usable, self._score_block, SPECTRA_PER_BLOCK),
        )

    def _score_block(self, batch: Batch) -> Scores:
        measurements = self.reference.measure_sources(batch)
        statistics = self.reference.compute_statistics(measurements)
        columns = _select_statistics(self.dropped_statistics)
        sigmas = np.full_like(statistics.log_values, -np.inf)
        scores, sigmas[:, columns] = self.calibrator.score(
            statistics.log_values[:, columns], measurements.spectra.covariates
        )
        reasons, measures = explain_anomalies(self.reference, measurements, statistics, sigmas)
        return Scores(scores, reasons, self._compute_embedding(measurements.spectra.coefficients), measures)

    def _compute_embedding(self, coefficients: Floats) -> Floats:
        # A weaker component is noisier, so it has less weight. Identical spectra have axes of zero.
        weights = np.sqrt(np.linalg.norm(self.reference.fit.components.axes[:EMBEDDING_LENGTH], axis=1))
        return np.asarray(np.arcsinh(coefficients[:, :EMBEDDING_LENGTH]) * weights / (weights[0] or 1))


@dataclass(frozen=True)
class SpectrumResidual(Detector):
    """Finds anomalous lines and continua, independently of S/N and redshift.

    Attributes:
        limits: The user's limits on the rest range.
        most_for_model: The maximum number of spectra that the model is fitted to.
        most_for_calibration: The maximum number of spectra that calibrate the scores, including those.
    """

    name: ClassVar[str] = "spectrum_residual"
    modality: ClassVar[Modality] = "spectrum"
    is_in_paper_preset: ClassVar[bool] = False
    choices: ClassVar[Mapping[str, Choices]] = REST_CHOICES

    limits: RestLimits = field(default_factory=RestLimits)
    most_for_model: int = MAX_TRAINING_SPECTRA
    most_for_calibration: int = 8_000

    @classmethod
    def from_preset(cls, preset: Preset) -> Self:
        """Return the default settings for any `preset`, because neither paper has this detector."""
        return cls()

    def fit(self, dataset: Dataset, *, seed: int) -> ResidualModel:
        """Fit the model to a sample of `dataset`, drawn with `seed`, and calibrate it on a larger one.

        Raises:
            TooFewSourcesError: If fewer than MIN_TRAINING_SPECTRA are usable in the rest range.
        """
        rng = np.random.default_rng(seed)
        with name_settings_in_errors(**asdict(self.limits)):
            rest_range = self.limits.apply_to_range(MAX_RANGE_ANGSTROM) if self.limits.is_set else None
            sample = dataset.sample_randomly(self.most_for_calibration, rng).filter_usable(
                partial(_get_rejection_reason, rest_range), at_least=MIN_TRAINING_SPECTRA
            )
        training, remainder = map(sample.take, np.split(rng.permutation(len(sample)), [self.most_for_model]))
        pca, fitted = SpectrumPca.fit(
            [source for batch in training.iter_batches("Learning") for source in batch], self.limits
        )
        templates = RedshiftTemplates.fit(fitted)
        training_measurements = map_blocks(
            lambda rows: SpectrumMeasurements.from_fitted(pca, templates, fitted.select_rows(rows)),
            len(training),
            size=SPECTRA_PER_BLOCK,
        )
        population = ReferencePopulation.from_measurements(pca, templates, training_measurements)

        def compute_calibration_inputs(measurements: SpectrumMeasurements) -> tuple[Doubles, Doubles]:
            return population.compute_statistics(measurements).log_values, measurements.spectra.covariates

        blocks = list(map(compute_calibration_inputs, training_measurements))
        blocks += remainder.map_blocks(
            lambda batch: compute_calibration_inputs(population.measure_sources(batch)),
            SPECTRA_PER_BLOCK,
            "Calibrating",
        )
        statistics, covariates = map(np.concatenate, zip(*blocks, strict=True))
        dropped = population.find_unmeasured_statistics(training_measurements) if rest_range else ()
        calibrator = MaxScoreCalibrator.fit(statistics.take(_select_statistics(dropped), axis=1), covariates)
        return ResidualModel(population, calibrator, rest_range, dropped)


def _get_rejection_reason(rest_range: Range | None, source: Source) -> str | None:
    """Return why a spectrum cannot be fitted within the user's `rest_range`, or None if it can."""
    if rest_range is None:
        return PIXEL_SELECTION.get_rejection_reason(source)
    min_coverage = MIN_OVERLAP_ANGSTROM / (rest_range[1] - rest_range[0])
    selection = replace(PIXEL_SELECTION, rest_range=rest_range, least_coverage=min_coverage)
    return selection.get_rejection_reason(source)


def _select_statistics(dropped: tuple[int, ...]) -> list[int]:
    """Return the indices of the statistics that are not in `dropped`."""
    return [index for index in range(STATISTIC_COUNT) if index not in dropped]
