"""Anomaly scores and embedding vectors from forest proximity.

Two rows are similar in a tree if they reach the same real leaf. With M the sparse `[row, real leaf]`
membership matrix, the pairwise similarity is M M^T, which is never formed.
"""

from typing import Literal

import numpy as np
from scipy.sparse import csr_array, diags_array
from threadpoolctl import threadpool_limits

from oddsky.detectors.algorithms.forest.trees import SYNTHETIC_LEAF, LeafIndices
from oddsky.detectors.parallel import compile_kernel, map_blocks
from oddsky.schema.records import Doubles, Floats, Indices

Divisor = Literal["all trees", "own real trees"]
"""What a count of shared leaves is divided by.

"all trees" follows the text of both papers. "own real trees", the number of trees that class the row as
real, follows the code of the thesis (Formsma 2020).
"""

POWER_ITERATIONS = 2
EXTRA_DIMENSIONS = 8
MIN_RELATIVE_SINGULAR_VALUE = 1e-3  # smaller ones are rounding errors
ROWS_PER_BLOCK = 256


def count_populations(leaves: LeafIndices, leaf_count: int) -> Indices:
    """Return the number of rows in each real leaf. The counts of several batches can be added.

    Args:
        leaves: The leaves that the rows reach.
        leaf_count: The number of real leaves in the forest.
    """
    return np.bincount(leaves[leaves != SYNTHETIC_LEAF], minlength=leaf_count)


def compute_anomaly_scores(
    leaves: LeafIndices, populations: Indices, sample_size: int, divisor: Divisor
) -> Doubles:
    """Return each row's mean forest distance to all rows of the sample (Baron & Poznanski 2017).

    Summing the populations of a row's leaves gives its total similarity without a pairwise matrix.

    Args:
        leaves: The leaves that the rows reach.
        populations: The number of the sample's rows in each real leaf.
        sample_size: The number of rows in the sample.
        divisor: The normalisation of the similarity.
    """
    # SYNTHETIC_LEAF is -1, so it indexes the appended zero.
    similarities = np.append(populations, 0)[leaves].sum(axis=1)
    real_tree_counts = np.maximum((leaves != SYNTHETIC_LEAF).sum(axis=1), 1)
    tree_counts = leaves.shape[1] if divisor == "all trees" else real_tree_counts
    return np.asarray(1 - similarities / (tree_counts * sample_size))


def compute_embedding_basis(
    leaves: LeafIndices, leaf_weights: Doubles, dimension_count: int, rng: np.random.Generator
) -> Floats:
    """Return a vector for each real leaf: the leading right singular vectors of M, with weighted leaves.

    They are computed by randomised SVD (Halko, Martinsson & Tropp 2011).

    Args:
        leaves: The leaves that the landmark rows reach.
        leaf_weights: The weight of each real leaf.
        dimension_count: The length of a vector. Dimensions beyond the rank of M are zero.
        rng: Seeds the SVD.
    """
    from sklearn.utils.extmath import randomized_svd  # slow to import

    row_count, leaf_count = len(leaves), len(leaf_weights)
    basis = np.zeros((leaf_count, dimension_count), np.float32)
    is_real = leaves != SYNTHETIC_LEAF
    if not is_real.any():
        return basis
    weighting = diags_array(leaf_weights.astype(np.float32))
    row_starts = np.append(0, is_real.sum(axis=1).cumsum())
    ones = np.ones(row_starts[-1], np.float32)
    membership = csr_array((ones, leaves[is_real], row_starts), (row_count, leaf_count)) @ weighting
    with threadpool_limits(1):  # BLAS's rounding depends on its thread count
        _, singular_values, axes = randomized_svd(
            membership,
            dimension_count,
            n_oversamples=EXTRA_DIMENSIONS,
            n_iter=POWER_ITERATIONS,
            power_iteration_normalizer="LU",
            random_state=int(rng.integers(2**32)),
        )
    rank = np.count_nonzero(singular_values > MIN_RELATIVE_SINGULAR_VALUE * singular_values[0])
    basis[:, :rank] = weighting @ axes[:rank].T
    return basis


def embed_rows(leaves: LeafIndices, basis: Floats) -> Floats:
    """Return the sum of the vectors of each row's leaves, normalised to unit length unless it is zero.

    Without the normalisation, rows that few trees class as real would cluster at the origin.

    Args:
        leaves: The leaves that the rows reach.
        basis: `[leaf, dimension]` vectors.
    """
    vectors = np.zeros((len(leaves), basis.shape[1]), np.float32)
    map_blocks(
        lambda block: _add_leaf_vectors(leaves[block], basis, vectors[block]),
        len(leaves),
        size=ROWS_PER_BLOCK,
    )
    norms = np.linalg.norm(vectors, axis=1, keepdims=True)
    np.divide(vectors, norms, out=vectors, where=norms > 0)
    return vectors


@compile_kernel
def _add_leaf_vectors(leaves: LeafIndices, basis: Floats, vectors: Floats) -> None:
    # Trees are the outer loop, so that one tree's leaf vectors stay in the CPU cache.
    for tree in range(leaves.shape[1]):
        for row in range(len(leaves)):
            if leaves[row, tree] != SYNTHETIC_LEAF:
                row_vector, leaf_vector = vectors[row], basis[leaves[row, tree]]
                for dimension in range(len(row_vector)):
                    row_vector[dimension] += leaf_vector[dimension]
