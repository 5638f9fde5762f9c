"""Training of a forest that separates real rows from synthetic ones, on chunks of each S/N bin."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from oddsky.detectors.algorithms.forest.binning import (
    MAX_BIN_COUNT,
    Codes,
    compute_quantile_edges,
    encode_features,
)
from oddsky.detectors.algorithms.forest.growing import MAX_ROW_COUNT, Nodes, grow_tree
from oddsky.detectors.algorithms.forest.trees import Trees
from oddsky.detectors.dataset import MapFunction, ProgressTracker, map_serially, no_progress
from oddsky.detectors.parallel import compile_kernel, map_blocks, map_in_threads
from oddsky.detectors.serialization.model_file import storable
from oddsky.schema.records import Doubles, Floats, Indices, Mask

RowReader = Callable[[Indices], Iterable[Floats]]
"""Yields the `[row, feature]` values of the rows at the indices, in that order, in blocks."""

EDGE_SAMPLE_SIZE = 2_000  # rows from which a feature's quantile edges are computed
MIN_SNR_BIN_SIZE = 100
FEATURES_PER_BLOCK = 256
CHUNK_RANDOM_STREAM = 2  # independent of the embedding's stream in `model`
# Knuth's 64-bit linear congruential generator, which is fast enough for a chunk's 40 million draws.
LCG_MULTIPLIER = np.uint64(6364136223846793005)
LCG_INCREMENT = np.uint64(1442695040888963407)


@storable("tree_parameters")
class TreeParameters:
    """The number of trees in a forest, and their training data.

    Attributes:
        snr_bins: The number of S/N bins. Each tree is trained within one bin.
        chunks_per_bin: The number of training sets (chunks) that are drawn from each bin.
        trees_per_chunk: The number of trees that are grown on each chunk.
        chunk_rows: The maximum number of rows in a chunk, of which half are real and half synthetic.
        levels: The number of quantile bins of each feature.

    Raises:
        ValueError: If `chunk_rows` or `levels` is outside the range that the kernel supports.
    """

    snr_bins: int = 1
    chunks_per_bin: int = 7
    trees_per_chunk: int = 100
    chunk_rows: int = 10_000
    levels: int = 64

    def __post_init__(self) -> None:
        if not 2 <= self.chunk_rows <= MAX_ROW_COUNT:
            raise ValueError(f"chunk_rows must be from 2 to {MAX_ROW_COUNT}, got {self.chunk_rows}")
        if not 2 <= self.levels <= MAX_BIN_COUNT:
            raise ValueError(f"levels must be from 2 to {MAX_BIN_COUNT}, got {self.levels}")

    @property
    def real_rows_per_chunk(self) -> int:
        """The maximum number of real rows in a chunk."""
        return self.chunk_rows // 2


class _ChunkId(NamedTuple):
    bin_index: int
    chunk_index: int


class _ChunkResult(NamedTuple):
    """Each tree's nodes and real leaves, and the sum over the trees of each feature's importance."""

    nodes: tuple[Nodes, ...]
    is_real_leaf: tuple[Mask, ...]
    importances: Doubles


class _EncodedBin(NamedTuple):
    bin_index: int
    codes: Codes
    edges: Floats


def grow_forest(
    read_rows: RowReader,
    snr: Doubles,
    parameters: TreeParameters,
    seed: int,
    track_progress: ProgressTracker = no_progress,
    map_function: MapFunction = map_serially,
) -> tuple[Trees, Doubles]:
    """Grow all trees of a forest.

    Args:
        read_rows: Reads the features of the sample's rows.
        snr: The signal-to-noise ratio of each row of the sample.
        parameters: The number of trees, and their training data.
        seed: The seed for all random draws.
        track_progress: Displays the progress.
        map_function: Runs a task for each chunk, locally or on a cluster.

    Returns:
        The trees, and each feature's importance: its mean fraction of a tree's Gini gain.
    """
    rng = np.random.default_rng(seed)
    max_bin_size = parameters.chunks_per_bin * parameters.real_rows_per_chunk
    bins = [rng.permutation(rows)[:max_bin_size] for rows in split_by_snr(snr, parameters.snr_bins, rng)]
    chunk_ids = [
        _ChunkId(bin_index, chunk_index)
        for bin_index in range(parameters.snr_bins)
        for chunk_index in range(parameters.chunks_per_bin)
    ]
    results = map_function(_ChunkTrainer(read_rows, bins, parameters, seed), chunk_ids)
    nodes: list[Nodes] = []
    is_real_leaf: list[Mask] = []
    importances = np.zeros(1)  # broadcasts to the feature count
    for _, result in zip(track_progress(chunk_ids, "Growing trees"), results, strict=True):
        nodes += result.nodes
        is_real_leaf += result.is_real_leaf
        importances = importances + result.importances
    return Trees.from_nodes(nodes, is_real_leaf), _normalise_gains(importances)


@dataclass
class _ChunkTrainer:
    """Grows one chunk's trees, with the same result in any process. It caches the last bin that it read."""

    read_rows: RowReader
    bins: list[Indices]
    parameters: TreeParameters
    seed: int
    _cached_bin: _EncodedBin | None = None

    def __call__(self, chunk_id: _ChunkId) -> _ChunkResult:
        encoded_bin = self._load_bin(chunk_id.bin_index)
        rng = np.random.default_rng([self.seed, CHUNK_RANDOM_STREAM, *chunk_id])
        bin_size = len(self.bins[chunk_id.bin_index])
        real_rows = np.sort(rng.permutation(bin_size)[: self.parameters.real_rows_per_chunk])
        codes = build_chunk(encoded_bin.codes, real_rows, rng)
        tree_seeds = rng.integers(2**32, size=self.parameters.trees_per_chunk)
        trees = map_in_threads(partial(grow_tree, codes, encoded_bin.edges, len(real_rows)), tree_seeds)
        nodes, is_real_leaf, gains = zip(*trees, strict=True)
        return _ChunkResult(nodes, is_real_leaf, np.sum(list(map(_normalise_gains, gains)), axis=0))

    def _load_bin(self, bin_index: int) -> _EncodedBin:
        encoded_bin = self._cached_bin  # read once, because a worker's threads may share this instance
        if encoded_bin is None or encoded_bin.bin_index != bin_index:
            self._cached_bin = encoded_bin = None  # frees its memory before the next bin is read
            self._cached_bin = encoded_bin = self._encode_bin(bin_index)
        return encoded_bin

    def _encode_bin(self, bin_index: int) -> _EncodedBin:
        indices = self.bins[bin_index]
        edge_sample = np.concatenate(list(self.read_rows(indices[:EDGE_SAMPLE_SIZE])))
        edges = compute_quantile_edges(edge_sample, self.parameters.levels)
        blocks = [encode_features(edge_sample, edges)]
        blocks += [encode_features(rows, edges) for rows in self.read_rows(indices[EDGE_SAMPLE_SIZE:])]
        return _EncodedBin(bin_index, np.hstack(blocks), edges)


def split_by_snr(snr: Doubles, bin_count: int, rng: np.random.Generator) -> list[Indices]:
    """Return the row indices in equally populated bins of increasing S/N.

    In a small sample the bins overlap, so that each has MIN_SNR_BIN_SIZE rows.

    Args:
        snr: The signal-to-noise ratio of each row.
        bin_count: The number of bins.
        rng: Breaks ties.
    """
    order = np.lexsort((rng.random(len(snr)), snr))
    bin_size = max(math.ceil(len(snr) / bin_count), min(len(snr), MIN_SNR_BIN_SIZE))
    starts = np.linspace(0, len(snr) - bin_size, bin_count).round().astype(int)
    return [order[start : start + bin_size] for start in starts]


def build_chunk(codes: Codes, real_rows: Indices, rng: np.random.Generator) -> Codes:
    """Return the codes of the real rows, followed by those of as many synthetic rows.

    Each feature of a synthetic row is drawn independently from all rows of `codes`.

    Args:
        codes: The binned features of an S/N bin.
        real_rows: The indices of the chunk's real rows in `codes`.
        rng: Seeds the draws.
    """
    chunk = np.empty((len(codes), 2 * len(real_rows)), np.uint8)
    seeds = rng.integers(2**64, size=len(codes), dtype=np.uint64)
    map_blocks(
        lambda block: _fill_chunk(codes[block], real_rows, seeds[block], chunk[block]),
        len(codes),
        size=FEATURES_PER_BLOCK,
    )
    return chunk


@compile_kernel
def _fill_chunk(codes: Codes, real_rows: Indices, seeds: NDArray[np.uint64], chunk: Codes) -> None:
    real_count, bin_size, shift = len(real_rows), np.uint64(codes.shape[1]), np.uint64(32)
    for feature in range(len(codes)):
        feature_codes, state = codes[feature], seeds[feature]
        for i in range(real_count):
            chunk[feature, i] = feature_codes[real_rows[i]]
            state = state * LCG_MULTIPLIER + LCG_INCREMENT
            # The state's high 32 bits are a fixed-point fraction of the bin's size.
            chunk[feature, real_count + i] = feature_codes[((state >> shift) * bin_size) >> shift]


def _normalise_gains(gains: Doubles) -> Doubles:
    """Scale gains to a sum of 1, unless all are zero."""
    gains = np.maximum(gains, 0)  # rounding can make the gain of a useless split slightly negative
    return gains / (gains.sum() or 1)
