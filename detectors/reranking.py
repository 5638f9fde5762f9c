"""Re-ranking by Gaussian-process regression on a user's verdicts.

The kernel is a weighted sum of the similarity of two sources' embeddings, the similarity of their reasons,
and the product of the two. It is solved with NumPy because importing scikit-learn's KernelRidge or
GaussianProcessRegressor takes 1.0 s, and all of `oddsky propose` takes 1.1 s on 130,000 sources.
"""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from oddsky.schema.records import Doubles, Floats, Indices

LENGTH_SCALE = 1.0  # of the embedding kernel, in standard deviations of the embeddings
MIN_STANDARD_DEVIATION = 1e-9
EMBEDDING_WEIGHT = 0.15
REASON_WEIGHT = 0.6
PRODUCT_WEIGHT = 0.25
NOISE_VARIANCE = 0.3
PRIOR_PROBABILITY = 0.05  # that a top-ranked source without a verdict is interesting
# Similarity to an uninteresting source is weak evidence, so it at most halves the probability.
MIN_PROBABILITY = PRIOR_PROBABILITY / 2
RANK_SCALE_FRACTION = 0.005  # the relevance is halved at this fraction of the ranking, and keeps falling
ROWS_PER_BLOCK = 10_000

WAVELENGTH_PATTERN = re.compile(r"\d{4}(?=(-\d+)? A)")
TOKEN_PATTERN = re.compile(r"at\d\.\d|[A-Za-z][\w-]+")
STOP_TOKENS = {"sigma"}


class _KernelInput(NamedTuple):
    """Standardised embeddings and unit-length token vectors, with one row per source."""

    embeddings: Floats
    tokens: csr_array

    def select_rows(self, rows: Indices | slice) -> "_KernelInput":
        return _KernelInput(self.embeddings[rows], self.tokens[rows])


def predict_relevance(
    vectors: Floats, ranks: Indices, reasons: Mapping[int, str], verdicts: Mapping[int, float]
) -> Doubles:
    """Predict how likely the user is to find each source interesting.

    Args:
        vectors: `[source, dimension]` embeddings.
        ranks: Each source's rank, starting from 1.
        reasons: The detector's reasons by row index, for any subset of the rows.
        verdicts: 1 for interesting and 0 otherwise, by row index, for any subset of the rows.

    Returns:
        Each source's relevance, on an arbitrary scale. Without verdicts it decreases with the rank.
    """
    probabilities = np.full(len(ranks), PRIOR_PROBABILITY)
    if verdicts:
        scales = LENGTH_SCALE * vectors.std(axis=0).clip(MIN_STANDARD_DEVIATION)
        embeddings = (vectors - vectors.mean(axis=0)) / scales
        embeddings /= np.float32(np.sqrt(vectors.shape[1]))
        sources = _KernelInput(embeddings, _vectorize_reasons(reasons, len(ranks)))
        labelled = sources.select_rows(np.fromiter(verdicts, int))
        covariance = _compute_kernel(labelled, labelled) + NOISE_VARIANCE * np.eye(len(verdicts))
        targets = np.fromiter(verdicts.values(), float) - PRIOR_PROBABILITY
        weights = np.linalg.solve(covariance, targets).astype(np.float32)
        for start in range(0, len(ranks), ROWS_PER_BLOCK):
            block = slice(start, start + ROWS_PER_BLOCK)
            probabilities[block] += _compute_kernel(sources.select_rows(block), labelled) @ weights
    return np.asarray(probabilities.clip(MIN_PROBABILITY) / (1 + ranks / (RANK_SCALE_FRACTION * len(ranks))))


def _compute_kernel(left: _KernelInput, right: _KernelInput) -> Floats:
    squared_distances = (
        (left.embeddings**2).sum(axis=1)[:, None]
        + (right.embeddings**2).sum(axis=1)
        - 2 * left.embeddings @ right.embeddings.T
    )
    embedding_similarity = np.exp(-squared_distances / 2)
    reason_similarity = (left.tokens @ right.tokens.T).toarray() ** 2
    return np.asarray(
        EMBEDDING_WEIGHT * embedding_similarity
        + reason_similarity * (REASON_WEIGHT + PRODUCT_WEIGHT * embedding_similarity)
    )


def _vectorize_reasons(reasons: Mapping[int, str], row_count: int) -> csr_array:
    """Return a unit-length bag-of-tokens row for each reason. Rows without a reason are zero."""
    vocabulary: dict[str, int] = {}
    values, rows, columns = [], [], []
    for row, reason in reasons.items():
        tokens = (
            set(TOKEN_PATTERN.findall(WAVELENGTH_PATTERN.sub(_tokenize_wavelength, reason))) - STOP_TOKENS
        )
        for token in sorted(tokens):
            values.append(len(tokens) ** -0.5)
            rows.append(row)
            columns.append(vocabulary.setdefault(token, len(vocabulary)))
    return csr_array((values, (rows, columns)), (row_count, len(vocabulary) + 1), np.float32)


def _tokenize_wavelength(match: re.Match[str]) -> str:
    """Return a token that is the same for all wavelengths in a bin about 10% wide."""
    return f"at{math.log(max(int(match[0]), 1)):.1f}"
