"""Quantile binning of features into one-byte codes, so that trees split on histograms without sorting."""

import numpy as np
from numpy.typing import NDArray

from oddsky.detectors.parallel import compile_kernel, map_blocks
from oddsky.schema.records import Floats

Codes = NDArray[np.uint8]
"""`[feature, row]`: the index of the quantile bin that contains each value."""

MAX_BIN_COUNT = 256
FEATURES_PER_BLOCK = 64


def compute_quantile_edges(rows: Floats, bin_count: int) -> Floats:
    """Return the `[feature, bin_count - 1]` edges that divide each feature into equally populated bins.

    Args:
        rows: `[row, feature]` values.
        bin_count: The number of bins.
    """
    upper_ranks = np.arange(1, bin_count) * len(rows) // bin_count
    lower_ranks = np.maximum(upper_ranks - 1, 0)

    def compute_block_edges(block: slice) -> Floats:
        values = np.ascontiguousarray(rows[:, block].T)
        values.sort(axis=1)
        return np.asarray(values[:, lower_ranks] / 2 + values[:, upper_ranks] / 2, np.float32)

    blocks = map_blocks(compute_block_edges, rows.shape[1], size=FEATURES_PER_BLOCK)
    return np.ascontiguousarray(np.concatenate(blocks))


def encode_features(rows: Floats, edges: Floats) -> Codes:
    """Return the number of edges below each value, transposed to `[feature, row]`.

    Args:
        rows: `[row, feature]` values.
        edges: The result of `compute_quantile_edges`, for at most MAX_BIN_COUNT bins.
    """
    row_count, feature_count = rows.shape
    codes = np.empty((feature_count, row_count), np.uint8)

    def encode_block(block: slice) -> None:
        _count_edges_below(np.ascontiguousarray(rows[:, block].T), edges[block], codes[block])

    map_blocks(encode_block, feature_count, size=FEATURES_PER_BLOCK)
    return codes


@compile_kernel
def _count_edges_below(columns: Floats, edges: Floats, codes: Codes) -> None:
    # Comparing with every edge vectorises, which makes it faster than a binary search.
    counts = np.empty(columns.shape[1], np.int32)
    for feature in range(len(columns)):
        values = columns[feature]
        counts[:] = 0
        for edge in edges[feature]:
            for row in range(len(values)):
                counts[row] += values[row] > edge
        for row in range(len(values)):
            codes[feature, row] = counts[row]
