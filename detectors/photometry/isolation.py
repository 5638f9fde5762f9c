"""photometry_isolation: the distance in colour space from a source to its nearest reference sources."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar, Self

import numpy as np

from oddsky.detectors.algorithms.calibration import Calibration
from oddsky.detectors.algorithms.knn_distance import KnnDistance
from oddsky.detectors.base import Detector, Model, Preset, Scores
from oddsky.detectors.dataset import Batch, Dataset
from oddsky.detectors.preprocessing.photometry import Bands, BandSelection
from oddsky.detectors.serialization.model_file import storable
from oddsky.detectors.serialization.validation import require_equal
from oddsky.schema.enums import Modality
from oddsky.schema.gaussian import MAD_PER_SIGMA
from oddsky.schema.records import Doubles, Indices, Source

MIN_TRAINING_SOURCES = 20
MIN_COLOURS = 2
COVARIATE_COUNT = 2
# A feature's scale is the difference that counts as unit distance.
COLOUR_SCALE_SIGMAS = 0.25  # of the colour's scatter in the sample
MIN_COLOUR_SCALE_MAG = 0.06  # smaller differences in a narrowly distributed colour are mostly calibration
MAGNITUDE_SCALE_MAG = 1.0
DISTANCE_SOFTENING = 0.1  # keeps the log of a distance finite


@storable("adjacent_colour_features")
class AdjacentColours:
    """The features of a set of bands: the colour of each adjacent pair, and then the median magnitude.

    Attributes:
        bands: The bands, from blue to red.
    """

    bands: Bands

    def get_rejection_reason(self, source: Source) -> str | None:
        """Return which bands `source` lacks if it has too few colours, or else None.

        A missing band, such as an undetected u, is accepted if MIN_COLOURS colours remain.
        """
        assert source.photometry
        magnitudes = zip(source.photometry.bands, source.photometry.mag.tolist(), strict=True)
        measured_bands = {band for band, magnitude in magnitudes if math.isfinite(magnitude)}
        colour_count = sum(
            blue in measured_bands and red in measured_bands for blue, red in pairwise(self.bands)
        )
        if colour_count >= min(MIN_COLOURS, len(self.bands) - 1):
            return None
        return f"no magnitude in {', '.join(band for band in self.bands if band not in measured_bands)}"

    def compute_features(self, batch: Batch) -> tuple[Doubles, Doubles]:
        """Return the `[source, feature]` values and errors of `batch`, in magnitudes.

        A missing feature has an infinite error, and one whose error is not stated has an error of zero.
        """
        magnitudes = np.full((len(batch), len(self.bands)), np.nan)
        magnitude_errors = np.zeros((len(batch), len(self.bands)))
        index_cache: dict[tuple[str, ...], tuple[list[int], list[int]]] = {}
        for i, source in enumerate(batch):
            photometry = source.photometry
            assert photometry
            if photometry.bands not in index_cache:
                index_cache[photometry.bands] = self._match_bands(photometry.bands)
            columns, source_columns = index_cache[photometry.bands]
            magnitudes[i, columns] = photometry.mag[source_columns]
            if photometry.mag_error is not None:
                magnitude_errors[i, columns] = photometry.mag_error[source_columns]
        magnitude_errors = np.nan_to_num(magnitude_errors)
        values = np.column_stack([-np.diff(magnitudes), np.nanmedian(magnitudes, axis=1)])
        colour_errors = np.hypot(magnitude_errors[:, :-1], magnitude_errors[:, 1:])
        errors = np.column_stack([colour_errors, np.zeros(len(batch))])
        return np.nan_to_num(values), np.where(np.isnan(values), np.inf, errors)

    def _match_bands(self, source_bands: tuple[str, ...]) -> tuple[list[int], list[int]]:
        """Return the indices of the common bands in `bands`, and in `source_bands`."""
        common_bands = [band for band in self.bands if band in source_bands]
        return list(map(self.bands.index, common_bands)), list(map(source_bands.index, common_bands))


@storable("photometry_isolation_model")
class IsolationModel(Model):
    """The fitted model of photometry_isolation.

    Attributes:
        colours: The features.
        isolation: The reference sources, for nearest-neighbour distances.
        calibration: The distribution of the log distance, by brightness and measurement quality.
    """

    colours: AdjacentColours
    isolation: KnnDistance
    calibration: Calibration

    def validate(self) -> None:
        """Raise ValueError unless there is a feature for each band, and one statistic to calibrate."""
        require_equal("the length of isolation.steps", len(self.isolation.steps), len(self.colours.bands))
        require_equal("calibration.input_counts", self.calibration.input_counts, (1, COVARIATE_COUNT))

    def score(self, batch: Batch) -> Scores:
        """Score `batch` by the log distance, in sigmas above that of similar sources.

        The embedding is the features divided by their scales.
        """
        return Scores.score_usable_sources(batch, self.colours.get_rejection_reason, self._score_batch)

    def _score_batch(self, batch: Batch) -> Scores:
        values, errors = self.colours.compute_features(batch)
        scales = self.isolation.steps
        distances, neighbour_means = self.isolation.find_nearest(values, errors)
        covariates = _compute_covariates(values, errors, scales)
        scores = self.calibration.to_sigmas(_compute_log_distances(distances), covariates)
        embedding = np.where(np.isfinite(errors), values, neighbour_means) / scales
        deviations = np.abs(values - neighbour_means) / np.hypot(scales, errors)
        reasons = self._describe_colours(values, errors, deviations[:, :-1].argmax(axis=1))
        return Scores(scores[:, 0], reasons, embedding.astype(np.float32))

    def _describe_colours(self, values: Doubles, errors: Doubles, colour_indices: Indices) -> list[str]:
        """Compare one colour of each source with that of its neighbours in all of the other features."""
        rows = np.arange(len(values))
        masked_errors = errors.copy()
        masked_errors[rows, colour_indices] = np.inf
        _, neighbour_means = self.isolation.find_nearest(values, masked_errors)
        offsets = (values - neighbour_means)[rows, colour_indices]
        names = list(map("-".join, pairwise(self.colours.bands)))
        return [
            f"{names[i]} {abs(offset):.2f} mag {'redder' if offset > 0 else 'bluer'} than similar sources"
            for i, offset in zip(colour_indices.tolist(), offsets.tolist(), strict=True)
        ]


@dataclass(frozen=True)
class PhotometryIsolation(Detector):
    """Finds colours that no typical source has, allowing for each source's errors.

    Attributes:
        bands: The selection of bands.
        most_for_calibration: The maximum size of the training sample.
    """

    name: ClassVar[str] = "photometry_isolation"
    modality: ClassVar[Modality] = "photometry"
    is_in_paper_preset: ClassVar[bool] = False

    bands: BandSelection
    most_for_calibration: int = 20_000

    @classmethod
    def from_preset(cls, preset: Preset) -> Self:
        """Return the default settings for any `preset`, because neither paper has this detector."""
        return cls(BandSelection(measured_share=0.5))

    def fit(self, dataset: Dataset, *, seed: int) -> IsolationModel:
        """Select reference sources from a sample of `dataset`, drawn with `seed`, and calibrate on it.

        Raises:
            TooFewSourcesError: If fewer than two bands, or than MIN_TRAINING_SOURCES sources, are usable.
        """
        rng = np.random.default_rng(seed)
        colours = AdjacentColours(self.bands.select_features(dataset, seed).bands)
        sample = dataset.sample_randomly(self.most_for_calibration, rng).filter_usable(
            colours.get_rejection_reason, at_least=MIN_TRAINING_SOURCES
        )
        values, errors = sample.take(rng.permutation(len(sample))).gather_arrays(
            colours.compute_features, "Preparing"
        )
        measured = np.ma.masked_where(np.isinf(errors), values)
        mad = np.ma.median(np.abs(measured - np.ma.median(measured, axis=0)), axis=0).filled(0)
        colour_scales = np.maximum(COLOUR_SCALE_SIGMAS * (mad[:-1] / MAD_PER_SIGMA), MIN_COLOUR_SCALE_MAG)
        isolation = KnnDistance.fit(values, errors, np.append(colour_scales, MAGNITUDE_SCALE_MAG))
        distances, _ = isolation.find_nearest(values, errors)
        covariates = _compute_covariates(values, errors, isolation.steps)
        return IsolationModel(
            colours, isolation, Calibration.fit(_compute_log_distances(distances), covariates)
        )


def _compute_log_distances(distances: Doubles) -> Doubles:
    """Return the `[source, 1]` statistic that is calibrated."""
    return np.log(distances + DISTANCE_SOFTENING)[:, None]


def _compute_covariates(values: Doubles, errors: Doubles, scales: Doubles) -> Doubles:
    """Return each source's median magnitude, and its effective number of well-measured features."""
    return np.column_stack([values[:, -1], (1 / (1 + (errors / scales) ** 2)).sum(axis=1)])
