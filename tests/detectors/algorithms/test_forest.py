"""The Unsupervised Random Forest, against brute force and scikit-learn."""

from dataclasses import replace

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.stats import spearmanr
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

from oddsky.detectors.algorithms.forest.binning import compute_quantile_edges, encode_features
from oddsky.detectors.algorithms.forest.growing import (
    NO_CUT,
    NODE_DTYPE,
    SYNTHETIC_SHIFT,
    _find_best_split,
    grow_tree,
)
from oddsky.detectors.algorithms.forest.model import Forest, ForestSettings
from oddsky.detectors.algorithms.forest.training import TreeParameters, build_chunk, split_by_snr
from oddsky.detectors.algorithms.forest.trees import SYNTHETIC_LEAF, Trees

DIVISORS = ["all trees", "own real trees"]
PARAMETERS = TreeParameters(chunks_per_bin=6, trees_per_chunk=50)


@pytest.fixture(scope="module")
def rows():
    """600 rows whose first 24 features depend on three latent variables; the last 6 are noise."""
    rng = np.random.default_rng(0)
    correlated = rng.normal(size=(600, 3)) @ rng.normal(size=(3, 24)) + rng.normal(0, 0.3, (600, 24))
    return np.hstack([correlated, rng.normal(size=(600, 6))]).astype(np.float32)


def fit_forest(rows, seed=0, snr=None, growth=PARAMETERS, **settings):
    def read_rows(indices):
        return np.array_split(rows[indices], 3) if len(indices) else []

    snr = np.ones(len(rows)) if snr is None else snr
    return Forest.fit(read_rows, snr, ForestSettings(growth, **settings), seed)


def count_shared_leaves(leaves):
    """Return, for each pair of rows, the number of trees in which both reach the same real leaf."""
    return np.array([((row == leaves) & (row != SYNTHETIC_LEAF)).sum(axis=1) for row in leaves])


def run_reference_forest(rows, seed):
    """Return scores and importances as published: from scikit-learn's trees and the pairwise matrix."""
    rng, leaves, importances = np.random.default_rng(seed), [], []
    for chunk_index in range(PARAMETERS.chunks_per_bin):
        synthetic_rows = np.array([rng.choice(column, len(column)) for column in rows.T]).T
        forest = RandomForestClassifier(PARAMETERS.trees_per_chunk, random_state=10 * seed + chunk_index)
        forest.fit(np.vstack([rows, synthetic_rows]), np.repeat([0, 1], len(rows)))
        leaves += [np.where(tree.predict(rows) == 0, tree.apply(rows), SYNTHETIC_LEAF) for tree in forest]
        importances.append(forest.feature_importances_)
    scores = 1 - count_shared_leaves(np.array(leaves).T).mean(axis=1) / len(leaves)
    return scores, np.mean(importances, axis=0)


@pytest.mark.parametrize("divisor", DIVISORS)
def test_scores_match_pairwise_calculation(rows, divisor):
    growth = TreeParameters(snr_bins=3, chunks_per_bin=2, trees_per_chunk=20, chunk_rows=200)
    forest = fit_forest(rows, snr=np.arange(600.0), growth=growth, divisor=divisor)
    shared_counts = count_shared_leaves(forest.trees.find_leaves(rows))
    tree_counts = 3 * 2 * 20 if divisor == "all trees" else shared_counts.diagonal()[:, None]
    scores, _ = forest.score(rows)
    np.testing.assert_allclose(scores, (1 - shared_counts / tree_counts).mean(axis=1), rtol=1e-12)


def test_scores_and_importances_match_scikit_learn_within_seed_scatter(rows):
    forest = fit_forest(rows)
    scores, _ = forest.score(rows)
    reference_scores, reference_importances = run_reference_forest(rows, seed=1)
    reseeded_scores, reseeded_importances = run_reference_forest(rows, seed=2)
    score_scatter = 1 - spearmanr(reference_scores, reseeded_scores).statistic
    assert 1 - spearmanr(scores, reference_scores).statistic <= 1.5 * score_scatter
    importance_scatter = np.abs(reference_importances - reseeded_importances).sum()
    assert np.abs(forest.importances - reference_importances).sum() <= 1.5 * importance_scatter
    assert forest.importances.sum() == pytest.approx(1)


@given(arrays(np.uint8, (5, 40), elements=st.integers(0, 15), fill=st.nothing()), st.integers(1, 39))
def test_best_split_gain_matches_scikit_learn(codes, real_count):
    features, row_indices = (np.arange(length, dtype=np.uint32) for length in codes.shape)
    is_real = row_indices < real_count
    weights = np.where(is_real, 1, 1 << SYNTHETIC_SHIFT).astype(np.uint32)
    histograms = np.empty((16, len(features)), np.uint32)
    _, cut, gain = _find_best_split(codes, row_indices, weights, features, histograms)
    stump = DecisionTreeClassifier(max_depth=1).fit(codes.T, is_real).tree_
    root_impurity, *child_impurities = stump.impurity * stump.n_node_samples
    assert (cut != NO_CUT) == (stump.node_count == 3)
    expected_gain = 0 if cut == NO_CUT else root_impurity - sum(child_impurities)
    assert gain == pytest.approx(expected_gain, abs=1e-4)


@given(arrays(np.float32, (30, 3), elements=st.floats(-1e6, 1e6, width=32)), st.sampled_from([2, 64, 256]))
def test_codes_match_binary_search(values, bin_count):
    edges = compute_quantile_edges(values, bin_count)
    np.testing.assert_array_equal(encode_features(values, edges), list(map(np.searchsorted, edges, values.T)))


def test_leaves_match_python_traversal(rows):
    edges = compute_quantile_edges(rows, 64)
    codes = build_chunk(encode_features(rows, edges), np.arange(len(rows)), np.random.default_rng(0))
    nodes, is_real_leaf, _ = grow_tree(codes, edges, len(rows), 0)
    leaves = Trees.from_nodes([nodes, nodes], [is_real_leaf, is_real_leaf]).find_leaves(rows)
    for row, row_leaves in zip(rows, leaves.tolist(), strict=True):
        position = 0
        while nodes[position]["child"] != position:
            node = nodes[position]
            position = node["child"] + (row[node["feature"]] > node["threshold"])
        if is_real_leaf[position]:
            leaf_index = is_real_leaf[:position].sum()
            assert row_leaves == [leaf_index, leaf_index + is_real_leaf.sum()]
        else:
            assert row_leaves == [SYNTHETIC_LEAF, SYNTHETIC_LEAF]


def test_synthetic_rows_keep_marginals_and_lose_correlations():
    codes = np.tile(np.arange(5000) % 50, (4, 1)).astype(np.uint8)
    chunk = build_chunk(codes, np.arange(5000), np.random.default_rng(0))
    real_codes, synthetic_codes = np.hsplit(chunk, 2)
    np.testing.assert_array_equal(real_codes, codes)
    assert np.abs(np.corrcoef(synthetic_codes) - np.eye(4)).max() < 0.05
    assert np.abs(np.bincount(synthetic_codes.ravel()) - 400).max() < 80


def test_snr_bins_are_equal_and_ordered_and_overlap_only_in_small_samples():
    rng = np.random.default_rng(0)
    snr = rng.permutation(1000).astype(float)
    binned_snr = [snr[indices] for indices in split_by_snr(snr, 4, rng)]
    np.testing.assert_array_equal(binned_snr, np.arange(1000).reshape(4, -1))
    assert [len(indices) for indices in split_by_snr(snr[:150], 4, rng)] == [100, 100, 100, 100]


def test_results_depend_on_seed_but_not_on_thread_count(rows, monkeypatch):
    def compute_result_bytes(thread_count, seed):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", thread_count)
        return [array.tobytes() for array in fit_forest(rows, seed).score(rows)]

    expected = compute_result_bytes(thread_count=1, seed=7)
    assert compute_result_bytes(thread_count=5, seed=7) == expected
    assert compute_result_bytes(thread_count=5, seed=8) != expected


def test_rows_that_violate_correlations_rank_highest(rows):
    injected_rows = rows.copy()
    injected_rows[:5] = np.random.default_rng(1).permuted(rows, axis=0)[:5]
    scores, _ = fit_forest(injected_rows).score(injected_rows)
    assert set(range(5)) <= set(np.argsort(-scores)[:30])


@pytest.mark.parametrize("divisor", DIVISORS)
def test_identical_rows_get_equal_scores_and_finite_vectors(divisor):
    identical_rows = np.ones((30, 4), np.float32)
    scores, vectors = fit_forest(identical_rows, divisor=divisor).score(identical_rows)
    assert np.isfinite(vectors).all()
    assert np.ptp(scores) == 0


@pytest.mark.parametrize(("name", "value"), [("chunk_rows", 65_536), ("levels", 257), ("levels", 1)])
def test_tree_parameters_reject_unsupported_value(name, value):
    with pytest.raises(ValueError, match=f"{name} must be from 2 to .*, got {value}"):
        TreeParameters(**{name: value})


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"roots": np.array([1])}, "roots to increase from 0"),
        ({"roots": np.array([0, 3])}, "roots to increase from 0"),
        ({"roots": np.array([0, 2])}, r"nodes\[0\] has child=1"),
        ({"leaf_of_node": np.int32([-1, 0])}, "the shape of leaf_of_node"),
        ({"leaf_of_node": np.int32([-1, 0, -2])}, "leaf_of_node to be at least -1, got -2"),
    ],
)
def test_trees_reject_out_of_range_index(fields, message):
    stump = np.array([(0, 0.5, 1), (0, np.inf, 1), (0, np.inf, 2)], NODE_DTYPE)
    trees = Trees.from_nodes([stump], [np.array([False, True, False])])
    with pytest.raises(ValueError, match=message):
        replace(trees, **fields)
