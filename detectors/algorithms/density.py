"""Density estimates from a point's k nearest reference points."""

from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np

from oddsky.detectors.serialization.model_file import storable
from oddsky.detectors.serialization.validation import POSITIVE, Bounds, Shape, require_equal, require_within
from oddsky.schema.records import Doubles, Floats, Indices

MIN_DISTANCE = 1e-4  # closer points are the same source, apart from rounding errors


@storable("knn_index", min_distance=MIN_DISTANCE)
class KnnIndex:
    """A k-nearest-neighbour index with Euclidean distances.

    Attributes:
        points: `[point, feature]` reference points.
        count: The number of neighbours, k.
    """

    points: Annotated[Floats, Shape("point", "feature")]
    count: Annotated[int, Bounds(1, 10_000)]

    def validate(self) -> None:
        """Raise ValueError unless each reference point has `count` neighbours."""
        require_within("count", self.count, 1, len(self.points) - 1)

    def find_nearest(self, points: Floats) -> tuple[Doubles, Indices]:
        """Find each point's neighbours. A reference point is not a neighbour of itself.

        Args:
            points: `[point, feature]` query points.

        Returns:
            `[point, neighbour]` distances in increasing order, and the neighbours' indices.
        """
        # A network with damaged weights can overflow, and scikit-learn accepts only finite points.
        distances, indices = self._index.kneighbors(np.nan_to_num(points).astype(float), self.count + 1)
        is_reference = distances[:, :1] < MIN_DISTANCE
        return (
            np.maximum(np.where(is_reference, distances[:, 1:], distances[:, :-1]), MIN_DISTANCE),
            np.where(is_reference, indices[:, 1:], indices[:, :-1]),
        )

    def compute_log_density(self, points: Floats) -> Doubles:
        """Return the natural log of the fraction of reference points per unit area around each point.

        It keeps decreasing at any distance from the reference points, so extreme outliers do not tie.

        Args:
            points: `[point, 2]` query points in a plane.
        """
        distances, _ = self.find_nearest(points)
        radii = distances[:, -1]
        return np.asarray(np.log(self.count / (len(self.points) * np.pi * radii**2)))

    @cached_property
    def _index(self) -> Any:
        from sklearn.neighbors import NearestNeighbors  # slow to import

        return NearestNeighbors(n_jobs=-1).fit(np.asarray(self.points, float))


@storable("local_outlier_factor")
class LocalOutlierFactor:
    """The density of a point's neighbours divided by the point's density (Breunig et al. 2000).

    Attributes:
        index: The index of the reference points.
        k_distances: Each reference point's distance to its k-th neighbour.
        density: Each reference point's local reachability density.
    """

    index: KnnIndex
    k_distances: Annotated[Doubles, Shape("point"), POSITIVE]
    density: Annotated[Doubles, Shape("point"), POSITIVE]

    def validate(self) -> None:
        """Raise ValueError unless there is a value for each reference point."""
        require_equal("the length of k_distances", len(self.k_distances), len(self.index.points))

    @classmethod
    def fit(cls, points: Floats, neighbour_count: int) -> Self:
        """Compute the k-distance and the density of each reference point.

        Args:
            points: `[point, feature]` reference points.
            neighbour_count: The number of neighbours, k. It is reduced if there are too few points.
        """
        index = KnnIndex(points, min(neighbour_count, len(points) - 1))
        distances, neighbours = index.find_nearest(points)
        k_distances = distances[:, -1]
        return cls(index, k_distances, 1 / np.maximum(distances, k_distances[neighbours]).mean(axis=1))

    def compute_factor(self, points: Floats) -> Doubles:
        """Return the factor of each row of `points`: about 1 inside a cluster, and greater outside."""
        distances, neighbours = self.index.find_nearest(points)
        mean_reachability = np.maximum(distances, self.k_distances[neighbours]).mean(axis=1)
        return np.asarray(self.density[neighbours].mean(axis=1) * mean_reachability)
