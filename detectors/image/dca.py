"""image_dca: the rarity of the residual from a fitted galaxy profile (D'Addona et al. 2020)."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, ClassVar, Self, get_args

import numpy as np

from oddsky.detectors.algorithms.density import KnnIndex
from oddsky.detectors.algorithms.networks.dca_model import (
    MODEL_ERROR,
    STAMPS_PER_CALL,
    Dca,
    DcaSettings,
    Profile,
    TrainingExamples,
)
from oddsky.detectors.algorithms.networks.schedule import EPOCH_RANGE, TrainingSchedule
from oddsky.detectors.base import Choices, Detector, Model, Preset, Scores
from oddsky.detectors.dataset import Batch, Dataset, name_settings_in_errors
from oddsky.detectors.image.structure import compute_structure_embedding, convert_to_sky_units
from oddsky.detectors.parallel import map_blocks
from oddsky.detectors.preprocessing.cutouts import SIDES, StampConfig, Stamps, compute_medians
from oddsky.detectors.preprocessing.pixel_kernels import mask_neighbours
from oddsky.detectors.serialization.model_file import storable
from oddsky.detectors.serialization.validation import POSITIVE, Shape, require_equal
from oddsky.schema.enums import Modality
from oddsky.schema.gaussian import MAD_PER_SIGMA
from oddsky.schema.records import Doubles, Floats, Mask, Source

if TYPE_CHECKING:
    from oddsky.detectors.algorithms.networks.dca import DcaPredictor

MIN_TRAINING_STAMPS = 100
DENSITY_SAMPLE_SIZE = 20_000
ONE_SIGMA_PERCENTILES = (16, 84)
MIN_SPREAD = 1e-3
MAD_SOFTENING = 1e-3  # keeps the log of a residual's scatter finite

PAPER_NETWORK = DcaSettings(
    TrainingSchedule(
        batch_size=32, learning_rate=3e-4, epochs=100, steps_per_epoch=100, patience=10, most_examples=20_000
    ),
    profile="bulge_disk",
    channels=(32, 64, 128),
    kernel=4,
    pooling=True,
    hidden=(64, 32),
    noise_weighted=False,
)
DEFAULT_NETWORK = DcaSettings(
    TrainingSchedule(
        batch_size=32, learning_rate=2e-3, epochs=40, steps_per_epoch=100, anneal=True, most_examples=20_000
    )
)


@storable("profile_fitter")
class ProfileFitter:
    """Fits galaxy profiles to cutouts with a trained network.

    Attributes:
        framing: The conversion of cutouts to stamps.
        dca: The network.
    """

    framing: StampConfig
    dca: Dca

    def validate(self) -> None:
        """Raise ValueError unless the network takes stamps of the side that `framing` produces."""
        require_equal("dca.side", self.dca.side, self.framing.side)

    @cached_property
    def predictor(self) -> "DcaPredictor":
        """The compiled network."""
        from oddsky.detectors.algorithms.networks.dca import DcaPredictor  # loads TensorFlow

        return DcaPredictor(self.dca)

    def measure_galaxies(self, batch: Batch) -> dict[str, Doubles]:
        """Fit the galaxies of `batch`, none of which has a rejection reason.

        Returns:
            The columns of `convert_to_sky_units`, `residual_mad` in units of the noise, and
            `residual_skewness`.
        """
        predictor = self.predictor  # built once, before the threads start
        blocks = map_blocks(
            lambda rows: self._measure_block(predictor, batch[rows]), len(batch), size=STAMPS_PER_CALL
        )
        return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}

    def _measure_block(self, predictor: "DcaPredictor", batch: Batch) -> dict[str, Doubles]:
        stamps = self.framing.prepare_stamps(batch)
        prediction = predictor(build_examples(stamps, self.dca.settings))
        weights, model = stamps.weights, prediction["model"]
        if self.dca.settings.noise_weighted:  # or the cores of the brightest galaxies would dominate
            weights = weights / (1 + weights * (MODEL_ERROR * model) ** 2)
        mad, skewness = _compute_mad_and_skewness((stamps.pixels - model) * np.sqrt(weights), weights > 0)
        structure = convert_to_sky_units(prediction, stamps.to_sky)
        return structure | {"residual_mad": mad, "residual_skewness": skewness}


@storable("image_dca_model")
class DcaModel(Model):
    """The fitted model of image_dca.

    Attributes:
        fit: The profile fitter.
        reference_index: The log scatter and skewness of the sample's residuals, divided by `spread`.
        spread: The robust standard deviation of each of those two statistics.
    """

    fit: ProfileFitter
    reference_index: KnnIndex
    spread: Annotated[Floats, Shape(2), POSITIVE]

    def validate(self) -> None:
        """Raise ValueError unless the reference points have a coordinate for each element of `spread`."""
        require_equal(
            "the column count of reference_index.points",
            self.reference_index.points.shape[1],
            len(self.spread),
        )

    def get_rejection_reason(self, source: Source) -> str | None:
        """Return why the stamp of `source` cannot be fitted, or None if it can."""
        return self.fit.framing.get_rejection_reason(source)

    def reconstruct(self, source: Source) -> tuple[Doubles, Doubles, Stamps]:
        """Return the stamp of `source` and its model, in the cutout's flux unit, and the prepared stamp."""
        stamps = self.fit.framing.prepare_stamps([source])
        return stamps.to_flux_units(
            self.fit.predictor(build_examples(stamps, self.fit.dca.settings))["model"]
        )

    def score(self, batch: Batch) -> Scores:
        """Score `batch` by the negative log density of each residual's scatter and skewness.

        The measures and the embedding describe each galaxy's structure.
        """
        return Scores.score_usable_sources(batch, self.get_rejection_reason, self._score_batch)

    def _score_batch(self, batch: Batch) -> Scores:
        measures = self.fit.measure_galaxies(batch)
        reasons = [
            f"after the fit, the residual's scatter is {mad:.2f} x the noise and its skewness {skewness:.1f}"
            for mad, skewness in zip(measures["residual_mad"], measures["residual_skewness"], strict=True)
        ]
        scores = -self.reference_index.compute_log_density(_stack_residual_statistics(measures) / self.spread)
        return Scores(scores, reasons, compute_structure_embedding(measures), measures)


@dataclass(frozen=True)
class ImageAutoencoder(Detector):
    """Finds galaxies that a smooth profile does not describe.

    Attributes:
        framing: The conversion of cutouts to stamps.
        network: The network's architecture and training schedule.
    """

    name: ClassVar[str] = "image_dca"
    modality: ClassVar[Modality] = "image"
    choices: ClassVar[Mapping[str, Choices]] = {
        "profile": get_args(Profile),
        "side": SIDES,
        "epochs": EPOCH_RANGE,
    }

    framing: StampConfig
    network: DcaSettings

    @classmethod
    def from_preset(cls, preset: Preset) -> Self:
        """Return the paper's bulge-and-disc encoder for `preset` "paper", or a small Sersic encoder."""
        if preset == "paper":
            return cls(StampConfig(zoom_out=False), PAPER_NETWORK)
        return cls(StampConfig(), DEFAULT_NETWORK)

    def fit(self, dataset: Dataset, *, seed: int) -> DcaModel:
        """Train the network on a sample of `dataset`, with the random `seed`, then index its residuals.

        Raises:
            TooFewSourcesError: If fewer than MIN_TRAINING_STAMPS are usable.
        """
        rng = np.random.default_rng(seed)
        config = self.framing.adapt_to_dataset(dataset, seed)
        sample = dataset.sample_randomly(max(self.network.schedule.most_examples, DENSITY_SAMPLE_SIZE), rng)
        with name_settings_in_errors(side=self.framing.side):
            sample = sample.filter_usable(config.get_rejection_reason, at_least=MIN_TRAINING_STAMPS)
        arrays = sample.gather_arrays(
            lambda batch: build_examples(config.prepare_stamps(batch), self.network), "Preparing"
        )

        from oddsky.detectors.algorithms.networks.dca import train_dca  # loads TensorFlow

        fitter = ProfileFitter(
            config, train_dca(TrainingExamples(*arrays), self.network, seed, dataset.track)
        )
        [points] = sample.gather_arrays(
            lambda batch: [_stack_residual_statistics(fitter.measure_galaxies(batch))], "Fitting"
        )
        low, high = np.percentile(points, ONE_SIGMA_PERCENTILES, axis=0).astype(np.float32)
        spread = np.maximum((high - low) / 2, MIN_SPREAD)
        neighbour_count = round(np.sqrt(len(points)) / 2)
        return DcaModel(fitter, KnnIndex(points / spread, neighbour_count), spread)


def build_examples(stamps: Stamps, settings: DcaSettings) -> TrainingExamples:
    """Return the network's inputs for `stamps`, with neighbours masked if `settings.noise_weighted`."""
    pixels, weights = stamps.pixels.copy(), stamps.weights.copy()
    if settings.noise_weighted:
        fwhm, _ = stamps.psf.T
        mask_neighbours(pixels, weights, fwhm.copy())
    return TrainingExamples(pixels, weights, stamps.psf)


def _compute_mad_and_skewness(residuals: Floats, is_valid: Mask) -> tuple[Doubles, Doubles]:
    """Return the MAD, scaled to a sigma, and the skewness of each stamp's valid pixels. Overwrites them."""
    residuals[~is_valid] = np.nan
    residuals -= compute_medians(residuals)[:, None, None].astype(np.float32)
    mad = compute_medians(np.abs(residuals)) / MAD_PER_SIGMA
    residuals[~is_valid] = 0
    values = residuals.reshape(len(is_valid), -1)
    squares = values**2
    power_sums = np.array([values.sum(axis=1), squares.sum(axis=1), np.vecdot(squares, values)])
    mean, mean_square, mean_cube = power_sums / np.count_nonzero(is_valid, axis=(1, 2))
    third_moment = mean_cube - 3 * mean * mean_square + 2 * mean**3
    return mad, third_moment / np.maximum(mean_square - mean**2, 1e-12) ** 1.5


def _stack_residual_statistics(measures: dict[str, Doubles]) -> Floats:
    """Return the `[stamp, 2]` log scatter and skewness of the residuals."""
    columns = [np.log(measures["residual_mad"] + MAD_SOFTENING), measures["residual_skewness"]]
    return np.array(columns, np.float32).T
