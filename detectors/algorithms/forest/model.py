"""A fitted Unsupervised Random Forest."""

from typing import Annotated, Self

import numpy as np

from oddsky.detectors.algorithms.forest import proximity
from oddsky.detectors.algorithms.forest.training import RowReader, TreeParameters, grow_forest
from oddsky.detectors.algorithms.forest.trees import LeafIndices, Trees
from oddsky.detectors.dataset import MapFunction, ProgressTracker, map_serially, no_progress
from oddsky.detectors.serialization.model_file import storable
from oddsky.detectors.serialization.validation import Bounds, Shape, require_equal, require_within
from oddsky.schema.records import Doubles, Floats, Indices

LANDMARK_COUNT = 5_000  # the maximum number of rows to which the embedding is fitted
ROWS_PER_TASK = 2_000
LEAF_COUNT_RANGE = range(2**31)  # a forest of identical rows may have no real leaf
EMBEDDING_RANDOM_STREAM = 1  # independent of the streams in `training`


@storable("forest_settings")
class ForestSettings:
    """The settings for growing a forest, and for scoring and embedding with it.

    Attributes:
        growth: The number of trees, and their training data.
        divisor: The normalisation of the similarity between two rows.
        dimensions: The length of an embedding vector.
        rarity: In the embedding, a leaf's weight is `(population + 1) ** -rarity`. A positive value gives
            sparse regions a greater part of the vector.
        most_sources: The maximum number of sources to fit to, or None for all.
    """

    growth: TreeParameters = TreeParameters()
    divisor: proximity.Divisor = "all trees"
    dimensions: int = 64
    rarity: float = 0.0
    most_sources: int | None = None


@storable("random_forest")
class Forest:
    """Trees, with the population and the embedding vector of each real leaf.

    Attributes:
        settings: The settings that it was fitted with.
        trees: The decision trees.
        importances: Each feature's mean fraction of a tree's Gini gain.
        populations: The number of the sample's rows in each real leaf.
        sample_size: The number of rows in the sample.
        basis: `[leaf, dimension]` vectors.
    """

    settings: ForestSettings
    trees: Trees
    importances: Annotated[Doubles, Shape("feature")]
    populations: Annotated[Indices, Shape(LEAF_COUNT_RANGE), Bounds(0, 2**40)]
    sample_size: Annotated[int, Bounds(1, 2**40)]
    basis: Annotated[Floats, Shape(LEAF_COUNT_RANGE, range(1, 2_001)), Bounds(-1e6, 1e6)]

    def validate(self) -> None:
        """Raise ValueError unless each leaf has a population and a vector, and each feature an importance."""
        require_equal("the length of populations", len(self.populations), self.trees.leaf_count)
        require_equal("the length of basis", len(self.basis), self.trees.leaf_count)
        require_within("trees.feature_count", self.trees.feature_count, 1, len(self.importances))

    @classmethod
    def fit(
        cls,
        read_rows: RowReader,
        snr: Doubles,
        settings: ForestSettings,
        seed: int,
        track_progress: ProgressTracker = no_progress,
        map_function: MapFunction = map_serially,
    ) -> Self:
        """Grow the trees on chunks of a sample, and then count the entire sample into their leaves.

        Args:
            read_rows: Reads the features of the sample's rows.
            snr: The signal-to-noise ratio of each row of the sample.
            settings: The forest's settings.
            seed: The seed for all random draws.
            track_progress: Displays the progress.
            map_function: Runs the tasks, locally or on a cluster, with identical results.
        """
        trees, importances = grow_forest(read_rows, snr, settings.growth, seed, track_progress, map_function)
        sample_size = len(snr)
        rng = np.random.default_rng([seed, EMBEDDING_RANDOM_STREAM])
        is_landmark = rng.permutation(sample_size) < LANDMARK_COUNT

        def count_rows(start: int) -> tuple[Indices, LeafIndices]:
            """Return the leaf populations of one task's rows, and the leaves of its landmarks."""
            indices = np.arange(start, min(start + ROWS_PER_TASK, sample_size))
            leaves = np.concatenate([trees.find_leaves(rows) for rows in read_rows(indices)])
            return proximity.count_populations(leaves, trees.leaf_count), leaves[is_landmark[indices]]

        populations, landmark_leaves = np.zeros(trees.leaf_count, np.int64), []
        starts = range(0, sample_size, ROWS_PER_TASK)
        progress = track_progress(starts, "Counting leaves")
        for _, (task_populations, leaves) in zip(progress, map_function(count_rows, starts), strict=True):
            populations += task_populations
            landmark_leaves.append(leaves)
        leaf_weights = (populations + 1.0) ** -settings.rarity
        basis = proximity.compute_embedding_basis(
            np.concatenate(landmark_leaves), leaf_weights, settings.dimensions, rng
        )
        return cls(settings, trees, importances, populations, sample_size, basis)

    def score(self, rows: Floats) -> tuple[Doubles, Floats]:
        """Score and embed rows.

        Args:
            rows: `[row, feature]` values.

        Returns:
            Each row's anomaly score, from 0 to 1; and `[row, dimension]` embedding vectors.
        """
        leaves = self.trees.find_leaves(rows)
        scores = proximity.compute_anomaly_scores(
            leaves, self.populations, self.sample_size, self.settings.divisor
        )
        return scores, proximity.embed_rows(leaves, self.basis)
