"""t-SNE maps (van der Maaten & Hinton 2008), fitted to landmarks and interpolated for other points.

The repulsion is summed exactly over all pairs of landmarks, in a vectorised kernel. On the same 4,902 points
and 500 iterations, it takes 7 s of photometry_urf's 16 s of CPU time; openTSNE takes 19 s and scikit-learn
21 s, and all three have a trustworthiness of 0.998.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from oddsky.detectors.dataset import ProgressTracker, no_progress
from oddsky.detectors.parallel import compile_kernel, map_and_concatenate
from oddsky.schema.records import Floats, Indices

LANDMARK_COUNT = 5_000
PERPLEXITY = 30.0
NEIGHBOURS_PER_PERPLEXITY = 3
BISECTION_STEPS = 16 / 2 ** np.arange(20)  # in the natural log of a Gaussian's precision
INITIAL_SCATTER = 1e-4  # in map units

ITERATION_COUNT = 500
EARLY_ITERATION_COUNT = 125
EARLY_EXAGGERATION = 12.0
EARLY_MOMENTUM = 0.5
MOMENTUM = 0.8
# A coordinate's gain grows while it keeps its direction, and decays when it reverses.
GAIN_INCREMENT = 0.2
GAIN_DECAY = 0.8
MIN_GAIN = 0.01
POINTS_PER_BLOCK = 640

INTERPOLATION_NEIGHBOUR_COUNT = 8
INVERSE_DISTANCE_POWER = 4
CLUSTER_WIDTH = 2.0  # in map units


@dataclass(frozen=True)
class TsneMap:
    """A two-dimensional map of vectors.

    Attributes:
        index: scikit-learn's nearest-neighbour index of the landmarks' vectors.
        positions: `[landmark, 2]` map coordinates.
    """

    index: Any
    positions: Floats

    @classmethod
    def fit(cls, vectors: Floats, track_progress: ProgressTracker = no_progress) -> Self:
        """Fit the map by gradient descent. The result is deterministic.

        Args:
            vectors: `[landmark, dimension]` vectors. The time grows as the square of their number.
            track_progress: Displays the progress.
        """
        from sklearn.neighbors import NearestNeighbors  # slow to import

        index = NearestNeighbors(algorithm="brute").fit(vectors)
        perplexity = min(PERPLEXITY, (len(vectors) - 1) / NEIGHBOURS_PER_PERPLEXITY)
        distances, neighbours = index.kneighbors(n_neighbors=int(NEIGHBOURS_PER_PERPLEXITY * perplexity))
        affinities = _compute_affinities(distances, neighbours, perplexity)
        positions = _compute_initial_positions(vectors)
        velocity, gains = np.zeros_like(positions), np.ones_like(positions)
        for iteration in track_progress(range(ITERATION_COUNT), "Mapping"):
            is_early = iteration < EARLY_ITERATION_COUNT
            exaggeration = EARLY_EXAGGERATION if is_early else 1.0
            momentum = EARLY_MOMENTUM if is_early else MOMENTUM
            learning_rate = len(vectors) / exaggeration  # suits any number of points (Belkina et al. 2019)
            gradient = _compute_gradient(positions, affinities, exaggeration)
            gains = np.where(gradient * velocity < 0, gains + GAIN_INCREMENT, gains * GAIN_DECAY)
            gains = np.maximum(gains, MIN_GAIN)
            velocity = momentum * velocity - learning_rate * gains * gradient
            positions += velocity
        return cls(index, positions.T.copy())

    def transform(self, vectors: Floats) -> Floats:
        """Return `[point, 2]` map coordinates: the weighted mean of those of the nearest landmarks.

        Landmarks that are far from the nearest one on the map are down-weighted, so that no point is put
        between two clusters.

        Args:
            vectors: `[point, dimension]` vectors.
        """
        neighbour_count = min(INTERPOLATION_NEIGHBOUR_COUNT, len(self.positions))
        distances, neighbours = self.index.kneighbors(vectors, neighbour_count)
        neighbour_positions = self.positions[neighbours]
        separations = np.linalg.norm(neighbour_positions - neighbour_positions[:, :1], axis=2)
        cluster_weights = np.exp(-((separations / CLUSTER_WIDTH) ** 2))
        weights = cluster_weights / (distances.astype(float) + 1e-9) ** INVERSE_DISTANCE_POWER
        weights /= weights.sum(axis=1, keepdims=True)
        return np.asarray(np.einsum("nk,nkd->nd", weights, neighbour_positions), np.float32)


def _compute_initial_positions(vectors: Floats) -> Floats:
    """Return the first two principal components, as `[2, point]` with a scatter of INITIAL_SCATTER."""
    # A column of zeros gives one-dimensional vectors a second component.
    centred = np.pad(vectors - vectors.mean(axis=0, dtype=float), [(0, 0), (0, 1)])
    axes = np.linalg.eigh(centred.T @ centred).eigenvectors[:, ::-1]
    components = centred @ axes[:, :2]
    return np.ascontiguousarray(INITIAL_SCATTER * components.T / (components[:, 0].std() or 1), np.float32)


def _compute_affinities(distances: Floats, neighbours: Indices, perplexity: float) -> csr_array:
    """Return symmetric Gaussian affinities that sum to 1, bisecting each point's width for `perplexity`."""
    point_count, neighbour_count = distances.shape
    squared_distances = distances.astype(float) ** 2
    scaled_distances = squared_distances - squared_distances[:, :1]
    scaled_distances /= scaled_distances[:, -1:] + 1e-30
    log_precision = np.zeros((point_count, 1))
    for step in BISECTION_STEPS:
        exponents = np.exp(log_precision) * scaled_distances
        weights = np.exp(-exponents)
        totals = weights.sum(axis=1, keepdims=True)
        entropy = np.log(totals) + (weights * exponents).sum(axis=1, keepdims=True) / totals
        log_precision += np.where(entropy > np.log(perplexity), step, -step)
    row_starts = np.arange(0, weights.size + 1, neighbour_count)
    conditional = csr_array(
        ((weights / totals).ravel(), neighbours.ravel(), row_starts), (point_count, point_count)
    )
    return ((conditional + conditional.T) / (2 * point_count)).astype(np.float32)


def _compute_gradient(positions: Floats, affinities: csr_array, exaggeration: float) -> Floats:
    """Return a quarter of the gradient of the KL divergence at the `[2, point]` positions."""
    x, y = positions

    def compute_block_forces(block: slice) -> tuple[Floats, Floats, Floats]:
        attraction = _compute_attraction(
            x, y, affinities.indptr, affinities.indices, affinities.data, block.start, block.stop
        )
        return attraction, *_compute_repulsion(x, y, block.start, block.stop)

    attraction, repulsion, kernel_sums = map_and_concatenate(
        compute_block_forces, len(x), size=POINTS_PER_BLOCK
    )
    normalisation = kernel_sums.sum(dtype=float) - len(x)  # each sum includes 1 for the point itself
    return np.asarray(exaggeration * attraction - repulsion / normalisation, np.float32).T


@compile_kernel
def _compute_attraction(
    x: Floats,
    y: Floats,
    row_starts: NDArray[np.int32],
    neighbours: NDArray[np.int32],
    affinities: Floats,
    start: int,
    stop: int,
) -> Floats:
    """Return the `[point, 2]` attraction on points `start` to `stop`, from affinities in CSR format."""
    one = np.float32(1)
    forces = np.empty((stop - start, 2), np.float32)
    for point in range(start, stop):
        force_x = force_y = np.float32(0)
        for edge in range(row_starts[point], row_starts[point + 1]):
            dx, dy = x[point] - x[neighbours[edge]], y[point] - y[neighbours[edge]]
            strength = affinities[edge] / (one + dx * dx + dy * dy)
            force_x, force_y = force_x + strength * dx, force_y + strength * dy
        forces[point - start, 0], forces[point - start, 1] = force_x, force_y
    return forces


@compile_kernel
def _compute_repulsion(x: Floats, y: Floats, start: int, stop: int) -> tuple[Floats, Floats]:
    """Return the unnormalised `[point, 2]` repulsion on points `start` to `stop`, and their kernel sums."""
    one, block_x, block_y = np.float32(1), x[start:stop].copy(), y[start:stop].copy()
    force_x = np.zeros_like(block_x)
    force_y = np.zeros_like(block_x)
    kernel_sums = np.zeros_like(block_x)
    for j in range(len(x)):
        other_x, other_y = x[j], y[j]
        for i in range(len(block_x)):  # innermost, so that it vectorises
            dx, dy = block_x[i] - other_x, block_y[i] - other_y
            kernel = one / (one + dx * dx + dy * dy)
            kernel_sums[i] += kernel
            force_x[i] += kernel * kernel * dx
            force_y[i] += kernel * kernel * dy
    forces = np.empty((len(block_x), 2), np.float32)
    for i in range(len(block_x)):
        forces[i, 0], forces[i, 1] = force_x[i], force_y[i]
    return forces, kernel_sums
