"""The kernel that grows one classification tree on binned features.

It uses a bootstrap sample, Gini impurity, sqrt(feature count) candidates at each split, and no depth limit.
"""

import numpy as np
from numpy.typing import NDArray

from oddsky.detectors.algorithms.forest.binning import Codes
from oddsky.detectors.parallel import compile_kernel
from oddsky.schema.records import Doubles, Floats, Mask

# `child` is the index of the left child, and the right child follows it. A leaf is its own child and has an
# infinite threshold, so a step from a leaf stays at that leaf.
NODE_DTYPE = np.dtype([("feature", np.uint32), ("threshold", np.float32), ("child", np.uint32)])
NO_CUT = -1

# One 32-bit integer counts both classes: real rows in its low 16 bits, and synthetic rows in its high ones.
SYNTHETIC_SHIFT = 16
REAL_MASK = (1 << SYNTHETIC_SHIFT) - 1
MAX_ROW_COUNT = REAL_MASK

Nodes = NDArray[np.void]
PackedCounts = NDArray[np.uint32]
Indices32 = NDArray[np.uint32]


@compile_kernel
def grow_tree(codes: Codes, edges: Floats, real_count: int, seed: int) -> tuple[Nodes, Mask, Doubles]:
    """Grow a tree that classifies rows as real or synthetic.

    Args:
        codes: The binned features of at most MAX_ROW_COUNT rows.
        edges: `[feature, edge]` bin edges, which become the thresholds.
        real_count: The number of real rows, which precede the synthetic ones.
        seed: The seed for the bootstrap sample and the candidate features.

    Returns:
        The nodes, with the root first; which of them are leaves classed as real; and the Gini impurity
        that each feature removed.
    """
    np.random.seed(seed)  # noqa: NPY002 (in compiled code this state is thread-local)
    rows, weights = _draw_bootstrap_sample(codes.shape[1], real_count)
    features = np.arange(len(codes)).astype(np.uint32)
    candidate_count = max(1, int(np.sqrt(len(codes))))
    histograms = np.empty((edges.shape[1] + 1, candidate_count), np.uint32)
    nodes = np.empty(2 * len(rows), NODE_DTYPE)
    is_real_leaf = np.zeros(len(nodes), np.bool_)
    gains = np.zeros(len(codes))

    node_count = 1
    stack = [(0, 0, len(rows))]
    while stack:
        node, start, stop = stack.pop()
        node_rows, node_weights = rows[start:stop], weights[start:stop]
        real, synthetic = _unpack_counts(node_weights.sum())
        feature, cut, gain = 0, NO_CUT, 0.0
        if real > 0 and synthetic > 0:
            feature, cut, gain = _find_best_split(codes, node_rows, node_weights, features, histograms)
        if cut == NO_CUT:
            _set_node(nodes, node, 0, np.inf, node)
            is_real_leaf[node] = real >= synthetic
            continue
        _set_node(nodes, node, feature, edges[feature, cut], node_count)
        gains[feature] += gain
        middle = start + _partition_rows(codes[feature], cut, node_rows, node_weights)
        stack.append((node_count, start, middle))
        stack.append((node_count + 1, middle, stop))
        node_count += 2
    return nodes[:node_count].copy(), is_real_leaf[:node_count].copy(), gains


@compile_kernel
def _set_node(nodes: Nodes, index: int, feature: int, threshold: float, child: int) -> None:
    nodes[index]["feature"] = feature
    nodes[index]["threshold"] = threshold
    nodes[index]["child"] = child


@compile_kernel
def _unpack_counts(packed: np.uint32) -> tuple[np.float32, np.float32]:
    """Return the real count and the synthetic count."""
    return np.float32(np.int32(packed & REAL_MASK)), np.float32(np.int32(packed >> SYNTHETIC_SHIFT))


@compile_kernel
def _compute_purity(real: np.float32, synthetic: np.float32) -> np.float32:
    """Return the total count times (1 - Gini impurity). An empty node gives NaN, which is never the best."""
    return (real * real + synthetic * synthetic) / (real + synthetic)


@compile_kernel
def _draw_bootstrap_sample(row_count: int, real_count: int) -> tuple[Indices32, PackedCounts]:
    """Return the rows that are drawn at least once, and the number of draws of each."""
    weights = np.zeros(row_count, np.uint32)
    for _ in range(row_count):
        row = np.random.randint(row_count)  # noqa: NPY002
        weights[row] += 1 if row < real_count else 1 << SYNTHETIC_SHIFT
    rows = np.flatnonzero(weights).astype(np.uint32)
    return rows, weights[rows]


@compile_kernel
def _find_best_split(
    codes: Codes, rows: Indices32, weights: PackedCounts, features: Indices32, histograms: PackedCounts
) -> tuple[int, int, float]:
    """Return the feature, cut (or NO_CUT) and gain of the best split among random candidate features.

    As in scikit-learn, further candidates are drawn while all those tried are constant. `features` is
    shuffled in place, and `histograms` is scratch space with a column for each candidate.
    """
    total = np.uint32(weights.sum())
    candidate_count = histograms.shape[1]
    for start in range(0, len(features), candidate_count):
        stop = min(start + candidate_count, len(features))
        for i in range(start, stop):
            j = np.random.randint(i, len(features))  # noqa: NPY002
            features[i], features[j] = features[j], features[i]
        _fill_histograms(histograms, codes, features[start:stop], rows, weights)
        candidate, cut, purity = _find_purest_cut(histograms, total)
        if cut != NO_CUT:
            gain = float(purity - _compute_purity(*_unpack_counts(total)))
            return int(features[start + candidate]), cut, gain
    return 0, NO_CUT, 0.0


@compile_kernel
def _fill_histograms(
    histograms: PackedCounts, codes: Codes, features: Indices32, rows: Indices32, weights: PackedCounts
) -> None:
    """Count the rows into `histograms[code, candidate]`, where `candidate` indexes `features`."""
    histograms[:] = 0
    # Memory latency dominates, so the loop is unrolled to overlap the reads of four features.
    unrolled_count = len(features) // 4 * 4
    for candidate in range(0, unrolled_count, 4):
        codes_0, codes_1 = codes[features[candidate]], codes[features[candidate + 1]]
        codes_2, codes_3 = codes[features[candidate + 2]], codes[features[candidate + 3]]
        counts = histograms[:, candidate:]
        for i in range(len(rows)):
            row, weight = rows[i], weights[i]
            counts[codes_0[row], 0] += weight
            counts[codes_1[row], 1] += weight
            counts[codes_2[row], 2] += weight
            counts[codes_3[row], 3] += weight
    for candidate in range(unrolled_count, len(features)):
        feature_codes = codes[features[candidate]]
        for i in range(len(rows)):
            histograms[feature_codes[rows[i]], candidate] += weights[i]


@compile_kernel
def _find_purest_cut(histograms: PackedCounts, total: np.uint32) -> tuple[int, int, np.float32]:
    """Return the candidate, cut (or NO_CUT) and purity of the best split in the histograms."""
    bin_count, candidate_count = histograms.shape
    left_counts = np.zeros(candidate_count, np.uint32)
    max_purities = np.zeros(candidate_count, np.float32)
    cuts = np.full(candidate_count, NO_CUT, np.int32)
    real, synthetic = _unpack_counts(total)
    for code in range(bin_count - 1):
        for candidate in range(candidate_count):  # innermost, so that it vectorises
            left_counts[candidate] += histograms[code, candidate]
            left_real, left_synthetic = _unpack_counts(left_counts[candidate])
            purity = _compute_purity(left_real, left_synthetic)
            purity += _compute_purity(real - left_real, synthetic - left_synthetic)
            is_better = purity > max_purities[candidate]
            max_purities[candidate] = purity if is_better else max_purities[candidate]
            cuts[candidate] = np.int32(code) if is_better else cuts[candidate]
    best_candidate = int(np.argmax(max_purities))
    cut = int(cuts[best_candidate])
    # Cut in the middle of any empty bins, where the threshold of a tree without binning would be.
    empty_bin_count = 0
    while cut != NO_CUT and histograms[cut + empty_bin_count + 1, best_candidate] == 0:
        empty_bin_count += 1
    return best_candidate, cut + empty_bin_count // 2, max_purities[best_candidate]


@compile_kernel
def _partition_rows(feature_codes: Codes, cut: int, rows: Indices32, weights: PackedCounts) -> int:
    """Move the rows with a code of at most `cut` to the front, stably, and return their count."""
    right_rows, right_weights = np.empty_like(rows), np.empty_like(weights)
    left_count = right_count = 0
    for i in range(len(rows)):
        # Writing to both sides and advancing only one avoids a branch.
        row, weight = rows[i], weights[i]
        rows[left_count] = right_rows[right_count] = row
        weights[left_count] = right_weights[right_count] = weight
        is_left = feature_codes[row] <= cut
        left_count += is_left
        right_count += 1 - is_left
    for i in range(right_count):
        rows[left_count + i], weights[left_count + i] = right_rows[i], right_weights[i]
    return left_count
