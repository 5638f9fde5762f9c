"""The Unsupervised Random Forest as a detector's model, for any feature extractor."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Protocol, Self, runtime_checkable

import numpy as np

from oddsky.detectors.algorithms.forest.binning import compute_quantile_edges
from oddsky.detectors.algorithms.forest.model import Forest, ForestSettings
from oddsky.detectors.base import Model, Scores
from oddsky.detectors.dataset import Batch, Dataset
from oddsky.detectors.preprocessing.photometry import ColourFeatures
from oddsky.detectors.serialization.model_file import storable
from oddsky.detectors.serialization.validation import Shape, require_equal
from oddsky.schema.enums import Modality
from oddsky.schema.records import Floats, Indices, Source

MIN_SOURCES = 20
PERCENTILE_SAMPLE_SIZE = 1_000
QUANTILE_BIN_COUNT = 50
PERCENTILE_EDGE_INDICES = [0, 24, 48]  # the 2nd, 50th and 98th percentiles among those bins' inner edges
MIN_FEATURE_RANGE = np.float32(1e-6)  # prevents division by zero for a constant feature


@runtime_checkable
class FeatureExtractor(Protocol):
    """Converts sources to feature vectors, and describes feature values to the user."""

    @property
    def names(self) -> Sequence[str]:
        """The name of each feature."""

    def get_rejection_reason(self, source: Source, /) -> str | None:
        """Return why the features of `source` cannot be computed, or None if they can."""

    def compute_features(self, batch: Batch, /) -> Floats:
        """Return the finite `[source, feature]` values of `batch`."""

    def describe_feature(self, feature_index: int, value: float, median: float, /) -> str:
        """Describe how the `value` of the feature at `feature_index` differs from the sample's `median`."""


@storable("urf_model")
class ForestModel(Model):
    """A fitted forest with its feature extractor.

    Attributes:
        features: Computes the forest's input.
        forest: The fitted forest.
        spread: The 2nd, 50th and 98th percentiles of each feature in the training sample.
    """

    features: FeatureExtractor
    forest: Forest
    spread: Annotated[Floats, Shape(3, "feature")]

    def validate(self) -> None:
        """Raise ValueError unless the forest and the percentiles have a column for each feature."""
        feature_count = len(self.features.names)
        require_equal("the length of forest.importances", len(self.forest.importances), feature_count)
        require_equal("the column count of spread", self.spread.shape[1], feature_count)

    @classmethod
    def fit(cls, dataset: Dataset, features: FeatureExtractor, settings: ForestSettings, seed: int) -> Self:
        """Fit a forest to the sources that the feature extractor accepts.

        Args:
            dataset: The training sample.
            features: The feature extractor.
            settings: The forest's settings.
            seed: The random seed.

        Raises:
            TooFewSourcesError: If fewer than MIN_SOURCES sources are usable.
        """
        subset = dataset.sample_randomly(settings.most_sources or len(dataset), np.random.default_rng(seed))
        usable = subset.filter_usable(features.get_rejection_reason, at_least=MIN_SOURCES)

        def read_features(indices: Indices) -> Iterator[Floats]:
            return map(features.compute_features, usable.take(indices).iter_batches())

        forest = Forest.fit(read_features, usable.snr, settings, seed, dataset.track, dataset.map_function)
        percentile_sample = usable.sample_randomly(PERCENTILE_SAMPLE_SIZE, np.random.default_rng(seed))
        feature_batches = [features.compute_features(batch) for batch in percentile_sample.iter_batches()]
        edges = compute_quantile_edges(np.concatenate(feature_batches), QUANTILE_BIN_COUNT)
        return cls(features, forest, np.ascontiguousarray(edges[:, PERCENTILE_EDGE_INDICES].T))

    @property
    def importances(self) -> Sequence[tuple[str, float]]:
        """Each feature's name and fraction of the total Gini gain."""
        return list(zip(self.features.names, self.forest.importances.tolist(), strict=True))

    def accepts_modality(self, modality: Modality) -> bool:
        """Return whether the feature extractor reads `modality`."""
        return modality == ("photometry" if isinstance(self.features, ColourFeatures) else "spectrum")

    def score(self, batch: Batch) -> Scores:
        """Return scores from 0 to 1 and unit-length embeddings. A reason names the most deviant feature."""
        return Scores.score_usable_sources(batch, self.features.get_rejection_reason, self._score_usable)

    def _score_usable(self, batch: Batch) -> Scores:
        feature_values = self.features.compute_features(batch)
        scores, embeddings = self.forest.score(feature_values)
        return Scores(scores, self._describe_most_deviant_features(feature_values), embeddings)

    def _describe_most_deviant_features(self, feature_values: Floats) -> list[str]:
        lower, median, upper = self.spread
        offsets = feature_values - median
        deviations = np.maximum(
            offsets / np.maximum(upper - median, MIN_FEATURE_RANGE),
            offsets / np.minimum(lower - median, -MIN_FEATURE_RANGE),
        )
        indices = deviations.argmax(axis=1)
        values = feature_values[np.arange(len(feature_values)), indices]
        return list(
            map(self.features.describe_feature, indices.tolist(), values.tolist(), median[indices].tolist())
        )
