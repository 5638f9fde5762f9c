"""Principal component analysis with a weight for every value, and zero weight for missing ones."""

from functools import cached_property
from typing import Annotated, Self

import numpy as np

from oddsky.detectors.algorithms.least_squares import DesignMatrices
from oddsky.detectors.serialization.model_file import storable
from oddsky.detectors.serialization.validation import Shape
from oddsky.schema.records import Floats

DEFAULT_ITERATIONS = 8
MAX_COMPONENTS = 64  # in a stored model; the solver's memory grows as the square of the count
ROWS_PER_SOLVE = 500
MEDIAN_ROW_STRIDE = 10  # the median weight is estimated from every tenth row
POWER_ITERATIONS = 3
EXTRA_DIMENSIONS = 10


@storable("weighted_pca")
class PrincipalComponents:
    """A model of rows as `mean + coefficients @ axes`, in which the coefficients have unit variance.

    Attributes:
        mean: The mean row.
        axes: `[component, column]` orthogonal axes, in order of decreasing norm.
    """

    mean: Annotated[Floats, Shape("column")]
    axes: Annotated[Floats, Shape(range(1, MAX_COMPONENTS + 1), "column")]

    @classmethod
    def fit(
        cls, values: Floats, weights: Floats, component_count: int, rounds: int = DEFAULT_ITERATIONS
    ) -> Self:
        """Fit by alternating least squares on the coefficients and the axes (as in Bailey 2012).

        Args:
            values: `[row, column]` finite values.
            weights: Their inverse variances; zero for missing values.
            component_count: The number of axes.
            rounds: The number of iterations.
        """
        is_measured = weights > 0
        measured_counts = np.maximum(is_measured.sum(axis=0), 1).astype(np.float32)
        mean = (values * is_measured).sum(axis=0) / measured_counts
        has_data = is_measured.any(axis=0)
        mean = np.where(has_data, mean, np.median(mean[has_data]))
        median_weight = np.median(weights[::MEDIAN_ROW_STRIDE][is_measured[::MEDIAN_ROW_STRIDE]])
        offsets = (values - mean) * np.sqrt(weights / (weights + median_weight))
        components = cls(mean.astype(np.float32), _compute_initial_axes(offsets, component_count))
        for _ in range(rounds):
            components = components._refit_axes(values, weights)
        return components

    def transform(self, values: Floats, weights: Floats) -> Floats:
        """Return the most probable `[row, component]` coefficients under a unit Gaussian prior.

        A coefficient that a row does not constrain stays near zero.

        Args:
            values: `[row, column]` finite values.
            weights: Their inverse variances; zero for missing values.
        """
        return _solve_in_blocks(self._design, values - self.mean, weights)

    def reconstruct(self, coefficients: Floats) -> Floats:
        """Return the `[row, column]` values that `[row, component]` coefficients represent."""
        return coefficients @ self.axes + self.mean

    @cached_property
    def _design(self) -> DesignMatrices:
        return DesignMatrices(self.axes[None], penalty=1)

    def _refit_axes(self, values: Floats, weights: Floats) -> Self:
        """Run one iteration: solve for the coefficients, and then for the axes and the mean."""
        coefficients = self.transform(values, weights)
        design = np.vstack([coefficients.T, np.ones(len(values), np.float32)])
        solution = _solve_in_blocks(
            DesignMatrices(design[None], penalty=1), (values - self.mean).T, weights.T
        ).T
        axes, mean_correction = solution[:-1], solution[-1]
        # Transform the axes so that the coefficients are centred, uncorrelated and of unit variance.
        centre = coefficients.mean(axis=0)
        _, scales, rotation = np.linalg.svd(
            (coefficients - centre) / np.sqrt(len(values)), full_matrices=False
        )
        _, norms, unit_axes = np.linalg.svd(scales[:, None] * rotation @ axes, full_matrices=False)
        mean = self.mean + mean_correction + centre @ axes
        return type(self)(mean, (norms[:, None] * unit_axes).astype(np.float32))


def _compute_initial_axes(offsets: Floats, component_count: int) -> Floats:
    """Return the leading right singular vectors, each scaled by the scatter of the rows along it."""
    from sklearn.utils.extmath import randomized_svd  # slow to import

    _, singular_values, unit_axes = randomized_svd(
        offsets,
        component_count,
        n_oversamples=component_count + EXTRA_DIMENSIONS,
        n_iter=POWER_ITERATIONS,
        random_state=0,
    )
    return np.asarray(singular_values[:, None] / np.sqrt(len(offsets)) * unit_axes, np.float32)


def _solve_in_blocks(design: DesignMatrices, targets: Floats, weights: Floats) -> Floats:
    """Return the `[row, term]` coefficients of a single design matrix, in bounded memory."""
    blocks = [slice(start, start + ROWS_PER_SOLVE) for start in range(0, len(targets), ROWS_PER_SOLVE)]
    return np.concatenate(
        [design.solve(targets[block], weights[block]).coefficients[:, 0] for block in blocks]
    )
