"""image_residual: the significance of the residual after a galaxy and its neighbours are subtracted."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, ClassVar, Self

import numpy as np
from scipy.special import ndtri

from oddsky.detectors.algorithms.calibration import Calibration, MaxScoreCalibrator
from oddsky.detectors.base import Choices, Detector, Model, Preset, Scores
from oddsky.detectors.dataset import Batch, Dataset, name_settings_in_errors
from oddsky.detectors.image.deblending import GALAXY_MODEL_ERROR, NEIGHBOUR_MODEL_ERROR
from oddsky.detectors.image.disturbance import (
    BRIDGE_STATISTIC,
    MAX_NEIGHBOURS,
    RING_STATISTIC,
    STATISTIC_COUNT,
    WIDE_FILTER_SCALE,
    Disturbance,
    measure_disturbance,
)
from oddsky.detectors.image.reasons import describe_residual
from oddsky.detectors.image.scene import GAUSSIAN_SCALES
from oddsky.detectors.preprocessing.cutouts import SIDES, StampConfig, Stamps
from oddsky.detectors.serialization.model_file import storable
from oddsky.detectors.serialization.validation import Shape, require_equal
from oddsky.schema.enums import Modality
from oddsky.schema.records import Doubles, Source

MIN_TRAINING_STAMPS = 50
STAMPS_PER_BLOCK = 100
COVARIATE_COUNT = 2  # S/N and size
STATISTIC_SOFTENING, SNR_SOFTENING = 1e-3, 3  # added before the logs are taken
SAME_OBJECT_PIXELS = 1.5  # a nearer catalogue entry is the galaxy itself
MAX_NEIGHBOUR_OFFSET = 0.65  # of the stamp's side, along either axis

# A close pair with no other sign of a merger may be a projection, so it ranks behind clear disturbances.
MIN_PAIR_SIGMAS, MAX_PAIR_SIGMAS, PAIR_PENALTY_SIGMAS = 1.3, 2.5, 0.4
# A pair's score rises by its disturbance score, up to this limit, over this divisor.
MAX_PAIR_DISTURBANCE_SIGMAS, PAIR_DISTURBANCE_DIVISOR = 2, 3

# The calibrated significances above which a bridge, a pair or a ring is given as the reason.
BRIDGE_REASON_SIGMAS, PAIR_REASON_SIGMAS, RING_REASON_SIGMAS = 1, 1.5, 2


@storable(
    "image_residual_model",
    wide_filter_scale=WIDE_FILTER_SCALE,
    max_neighbours=MAX_NEIGHBOURS,
    same_object_pixels=SAME_OBJECT_PIXELS,
    pair_scoring=(MIN_PAIR_SIGMAS, MAX_PAIR_SIGMAS, PAIR_PENALTY_SIGMAS),
    model_errors=(GALAXY_MODEL_ERROR, NEIGHBOUR_MODEL_ERROR),
    scene_gaussians=GAUSSIAN_SCALES.tolist(),
)
class DisturbanceModel(Model):
    """The fitted model of image_residual.

    Attributes:
        framing: The conversion of cutouts to stamps.
        calibrator: The calibration of the residual statistics, and of their maximum, by brightness and size.
        closenesses: The sample's sorted values of `Disturbance.closeness`.
        final_calibration: The calibration of the larger of the residual's and the pair's scores. It is needed
            because bright galaxies have the more significant pairs.
    """

    framing: StampConfig
    calibrator: MaxScoreCalibrator
    closenesses: Annotated[Doubles, Shape("source")]
    final_calibration: Calibration

    def validate(self) -> None:
        """Raise ValueError unless the calibrations take the statistics and covariates that are measured."""
        input_counts = (STATISTIC_COUNT, COVARIATE_COUNT)
        require_equal(
            "calibrator.per_statistic.input_counts", self.calibrator.per_statistic.input_counts, input_counts
        )
        require_equal(
            "final_calibration.input_counts", self.final_calibration.input_counts, (1, COVARIATE_COUNT)
        )

    def get_rejection_reason(self, source: Source) -> str | None:
        """Return why the stamp of `source` cannot be fitted, or None if it can."""
        return self.framing.get_rejection_reason(source)

    def reconstruct(self, source: Source) -> tuple[Doubles, Doubles, Stamps]:
        """Return the stamp of `source` and its scene, in the cutout's flux unit, and the prepared stamp."""
        stamps, disturbances = _measure_stamps(self.framing, [source])
        return stamps.to_flux_units(disturbances.model)

    def score(self, batch: Batch) -> Scores:
        """Score `batch` by each stamp's strongest disturbance, in sigmas above that of similar galaxies."""
        return Scores.score_usable_sources(
            batch,
            self.get_rejection_reason,
            lambda usable: Scores.score_in_blocks(usable, self._score_block, STAMPS_PER_BLOCK),
        )

    def _score_block(self, batch: Batch) -> Scores:
        stamps, disturbances = _measure_stamps(self.framing, batch)
        statistics, covariates, closenesses = _compute_calibration_inputs(disturbances)
        residual_scores, sigmas = self.calibrator.score(statistics, covariates)
        pair_scores = _score_pairs(self.closenesses, closenesses, residual_scores)
        separations_arcsec = disturbances.separation * np.sqrt(np.abs(np.linalg.det(stamps.to_sky)))
        reasons = []
        for i, top_statistic in enumerate(sigmas.argmax(axis=1).tolist()):
            companion = f"a companion {separations_arcsec[i]:.1f} arcsec away"
            if top_statistic == BRIDGE_STATISTIC and sigmas[i, top_statistic] > BRIDGE_REASON_SIGMAS:
                bridge_sigmas = disturbances.statistics[i, BRIDGE_STATISTIC]
                reasons.append(f"a bridge of light to {companion}, {bridge_sigmas:.0f} sigma")
            elif pair_scores[i] > max(residual_scores[i], PAIR_REASON_SIGMAS):
                reasons.append(companion)
            else:
                is_ring = top_statistic == RING_STATISTIC and sigmas[i, top_statistic] > RING_REASON_SIGMAS
                reasons.append(describe_residual(disturbances.sigmas[i], stamps.to_sky[i], is_ring=is_ring))
        combined_scores = np.maximum(residual_scores, pair_scores)
        return Scores(self.final_calibration.to_sigmas(combined_scores[:, None], covariates)[:, 0], reasons)


@dataclass(frozen=True)
class ImageResidual(Detector):
    """Finds arcs, rings, tails and mergers, and ignores chance neighbours.

    Attributes:
        framing: The conversion of cutouts to stamps.
        most_for_calibration: The maximum number of stamps that calibrate the scores.
    """

    name: ClassVar[str] = "image_residual"
    modality: ClassVar[Modality] = "image"
    is_in_paper_preset: ClassVar[bool] = False
    uses_neighbours: ClassVar[bool] = True
    choices: ClassVar[Mapping[str, Choices]] = {"side": SIDES}

    framing: StampConfig
    most_for_calibration: int = 10_000

    @classmethod
    def from_preset(cls, preset: Preset) -> Self:
        """Return the default settings for any `preset`, because neither paper has this detector."""
        return cls(StampConfig())

    def fit(self, dataset: Dataset, *, seed: int) -> DisturbanceModel:
        """Calibrate the statistics on a sample of `dataset`, drawn with `seed`.

        Raises:
            TooFewSourcesError: If fewer than MIN_TRAINING_STAMPS are usable.
        """
        config = self.framing.adapt_to_dataset(dataset, seed)
        sample = dataset.sample_randomly(self.most_for_calibration, np.random.default_rng(seed))
        with name_settings_in_errors(side=self.framing.side):
            sample = sample.filter_usable(config.get_rejection_reason, at_least=MIN_TRAINING_STAMPS)

        def measure_block(batch: Batch) -> tuple[Doubles, Doubles, Doubles]:
            _, disturbances = _measure_stamps(config, batch)
            return _compute_calibration_inputs(disturbances)

        blocks = sample.map_blocks(measure_block, STAMPS_PER_BLOCK, "Calibrating")
        statistics, covariates, closenesses = map(np.concatenate, zip(*blocks, strict=True))
        calibrator, sorted_closenesses = MaxScoreCalibrator.fit(statistics, covariates), np.sort(closenesses)
        residual_scores, _ = calibrator.score(statistics, covariates)
        pair_scores = _score_pairs(sorted_closenesses, closenesses, residual_scores)
        final_calibration = Calibration.fit(np.maximum(residual_scores, pair_scores)[:, None], covariates)
        return DisturbanceModel(config, calibrator, sorted_closenesses, final_calibration)


def _score_pairs(sorted_reference: Doubles, closenesses: Doubles, residual_scores: Doubles) -> Doubles:
    """Return the rarity of each close pair in sigmas, raised if it is disturbed too; -inf if not close."""
    sigmas = ndtri((np.searchsorted(sorted_reference, closenesses) + 0.5) / (len(sorted_reference) + 1))
    bonus = np.clip(residual_scores, 0, MAX_PAIR_DISTURBANCE_SIGMAS) / PAIR_DISTURBANCE_DIVISOR
    scores = np.minimum(sigmas, MAX_PAIR_SIGMAS) - PAIR_PENALTY_SIGMAS + bonus
    return np.where(sigmas > MIN_PAIR_SIGMAS, scores, -np.inf)


def _measure_stamps(config: StampConfig, batch: Batch) -> tuple[Stamps, Disturbance]:
    """Return the stamps of a batch, and their measurements with each field stacked."""
    stamps = config.prepare_stamps(batch)
    side = stamps.pixels.shape[1]
    fwhms, _ = stamps.psf.T
    disturbances = []
    for i, (source, to_pixels) in enumerate(zip(batch, np.linalg.inv(stamps.to_sky), strict=True)):
        offsets = np.zeros((0, 2)) if source.neighbours is None else source.neighbours @ to_pixels.T
        is_distinct = np.hypot(*offsets.T) > SAME_OBJECT_PIXELS
        is_in_range = np.abs(offsets).max(axis=1) < MAX_NEIGHBOUR_OFFSET * side
        neighbours = offsets[is_distinct & is_in_range] + (side - 1) / 2
        disturbances.append(measure_disturbance(stamps.pixels[i], stamps.weights[i], fwhms[i], neighbours))
    return stamps, Disturbance._make(map(np.array, zip(*disturbances, strict=True)))


def _compute_calibration_inputs(disturbances: Disturbance) -> tuple[Doubles, Doubles, Doubles]:
    """Return the log statistics, the covariates and the pair closenesses of stacked measurements."""
    covariates = np.log(np.column_stack([disturbances.snr + SNR_SOFTENING, disturbances.size]))
    return (
        np.log(disturbances.statistics + STATISTIC_SOFTENING),
        covariates,
        np.asarray(disturbances.closeness),
    )
