"""The distance from a point to its nearest reference points, allowing for errors and missing values."""

from typing import Annotated, NamedTuple, Self

import numpy as np

from oddsky.detectors.parallel import compile_kernel, map_and_concatenate
from oddsky.detectors.serialization.model_file import storable
from oddsky.detectors.serialization.validation import POSITIVE, Shape
from oddsky.schema.records import Doubles, Floats, Indices

MAX_REFERENCE_COUNT = 5_000
ROWS_PER_BLOCK = 500
NEIGHBOUR_FRACTION = 0.01
MIN_NEIGHBOUR_COUNT = 5
# Members of a rare class would be each other's neighbours, so the most isolated rows are not references.
TRIMMED_FRACTION = 0.03
TRIMMING_NEIGHBOUR_FRACTION = 0.1
# A reference's value is imputed if its error exceeds both one step and this percentile of the feature's.
ERROR_PERCENTILE = 30
MAX_ERROR = 1e9  # replaces infinity, which np.percentile cannot interpolate
# Values are imputed from the rows whose number of missing values is at or below this percentile.
DONOR_PERCENTILE = 30


class FeatureDeviation(NamedTuple):
    """A feature in which a point differs from its neighbours.

    Attributes:
        feature: The feature's index.
        value: The point's value.
        neighbour_mean: The mean of its neighbours' values.
    """

    feature: int
    value: float
    neighbour_mean: float


@storable("knn_distance", neighbour_fraction=NEIGHBOUR_FRACTION, min_neighbours=MIN_NEIGHBOUR_COUNT)
class KnnDistance:
    """Reference points, and the metric in which other points are compared with them.

    Attributes:
        references: `[reference, feature]` values, none of them missing.
        steps: For each feature, the difference that counts as a distance of 1.
    """

    references: Annotated[Floats, Shape(range(1, 100_001), "feature")]
    steps: Annotated[Doubles, Shape("feature"), POSITIVE]

    @classmethod
    def fit(cls, values: Doubles, errors: Doubles, steps: Doubles) -> Self:
        """Select the references: impute imprecise values, and drop the most isolated rows.

        Args:
            values: `[row, feature]` values in random order. Only the first MAX_REFERENCE_COUNT are used.
            errors: Their standard errors; infinite for missing values.
            steps: For each feature, the difference that counts as a distance of 1.
        """
        values, errors = values[:MAX_REFERENCE_COUNT], errors[:MAX_REFERENCE_COUNT]
        typical_errors = np.percentile(np.minimum(errors, MAX_ERROR), ERROR_PERCENTILE, axis=0)
        is_precise = errors <= np.maximum(steps, typical_errors)
        medians = np.ma.median(np.ma.masked_where(~is_precise, values), axis=0).filled(0)
        missing_counts = np.count_nonzero(~is_precise, axis=1)
        is_donor = missing_counts <= np.percentile(missing_counts, DONOR_PERCENTILE)
        donors = cls(np.where(is_precise, values, medians)[is_donor].astype(np.float32), steps)
        _, imputed_values = donors.find_nearest(values, errors)

        candidates = cls(np.where(is_precise, values, imputed_values).astype(np.float32), steps)
        distances, _ = candidates.find_nearest(values, errors, TRIMMING_NEIGHBOUR_FRACTION)
        return cls(candidates.references[distances <= np.quantile(distances, 1 - TRIMMED_FRACTION)], steps)

    def find_nearest(
        self, values: Doubles, errors: Doubles, neighbour_fraction: float = NEIGHBOUR_FRACTION
    ) -> tuple[Doubles, Doubles]:
        """Compare each point with its nearest references.

        The distance is a 4-norm, so that the noise in many features does not hide one large deviation.

        Args:
            values: `[point, feature]` finite values.
            errors: Their standard errors, which add in quadrature to `steps`; infinite for missing values.
            neighbour_fraction: The fraction of the references that are a point's neighbours.

        Returns:
            Each point's distance from its neighbours, in steps; and their `[point, feature]` mean.
        """
        reference_count = len(self.references)
        neighbour_count = max(round(neighbour_fraction * reference_count), MIN_NEIGHBOUR_COUNT)
        neighbour_count = min(neighbour_count, reference_count)
        # The product of these terms is the weighted squared distance, minus a constant for each point.
        centre = self.references.mean(axis=0)
        offsets = self.references - centre
        reference_terms = np.hstack([offsets**2, -2 * offsets]).T
        weights = 1 / (self.steps**2 + errors**2)
        point_terms = np.hstack([weights, weights * (values - centre)]).astype(np.float32)

        def measure_block(block: slice) -> tuple[Doubles, Doubles]:
            indices = _find_minimum_indices(point_terms[block] @ reference_terms, neighbour_count)
            neighbours = self.references[indices]
            means = neighbours.mean(axis=1, dtype=float)
            mean_squares = (values[block] - means) ** 2 + neighbours.var(axis=1)
            return np.sqrt(np.linalg.norm(weights[block] * mean_squares, axis=1)), means

        distances, neighbour_means = map_and_concatenate(measure_block, len(values), size=ROWS_PER_BLOCK)
        return distances, neighbour_means

    def find_furthest_feature(
        self, values: Doubles, errors: Doubles, neighbour_means: Doubles
    ) -> FeatureDeviation:
        """Return the feature in which one point differs most from its neighbours.

        Args:
            values: The point's value of each feature.
            errors: Their standard errors.
            neighbour_means: The point's row of the means from `find_nearest`.
        """
        feature = int(np.argmax(np.abs(values - neighbour_means) / np.hypot(self.steps, errors)))
        return FeatureDeviation(feature, float(values[feature]), float(neighbour_means[feature]))


@compile_kernel
def _find_minimum_indices(table: Floats, count: int) -> Indices:
    """Return the column indices of the `count` lowest values in each row, by insertion sort.

    One comparison rejects nearly every value, so this is faster than a partition.
    """
    indices, minima = np.zeros((len(table), count), np.int64), np.empty(count, np.float32)
    for row in range(len(table)):
        minima[:] = np.inf
        for column, value in enumerate(table[row]):
            if value < minima[-1]:
                rank = count - 1
                while rank > 0 and minima[rank - 1] > value:
                    minima[rank], indices[row, rank] = minima[rank - 1], indices[row, rank - 1]
                    rank -= 1
                minima[rank], indices[row, rank] = value, column
    return indices
