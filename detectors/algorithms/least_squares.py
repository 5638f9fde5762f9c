"""A batched solver for many small weighted linear least-squares problems."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from oddsky.detectors.parallel import compile_kernel
from oddsky.schema.records import Doubles, Floats


class LeastSquaresSolution(NamedTuple):
    """The fit of each row with each design matrix.

    Attributes:
        coefficients: `[row, design, term]` best-fitting values.
        variances: `[row, design, term]` variances of the coefficients.
        chi_square_gains: `[row, design]` reductions in chi-square, relative to coefficients of zero.
    """

    coefficients: Floats
    variances: Floats
    chi_square_gains: Floats


class DesignMatrices:
    """Linear models with a ridge penalty, prepared for fitting to many rows.

    Args:
        designs: `[design, term, column]` basis functions.
        penalty: The prior precision of all terms, or of each term.
    """

    def __init__(self, designs: Floats, penalty: ArrayLike) -> None:
        self._design_count, self._term_count, column_count = designs.shape
        # Normal equations square the condition number, so single precision is insufficient.
        bases = designs.astype(float)
        first_terms, second_terms = np.tril_indices(self._term_count)
        self._basis_products = (bases[:, first_terms] * bases[:, second_terms]).reshape(-1, column_count).T
        self._bases = bases.reshape(-1, column_count).T
        self._penalty = np.full(self._term_count, penalty, float)

    def solve(self, targets: Floats, weights: Floats) -> LeastSquaresSolution:
        """Fit each row with each design matrix.

        Args:
            targets: `[row, column]` values.
            weights: Their inverse variances.
        """
        row_count = len(targets)
        problem_count = row_count * self._design_count
        coefficients, variances = np.empty((2, row_count, self._design_count, self._term_count), np.float32)
        gains = _solve_normal_equations(
            (weights.astype(float) @ self._basis_products).reshape(problem_count, -1),
            ((weights * targets).astype(float) @ self._bases).reshape(problem_count, -1),
            self._penalty,
            coefficients.reshape(problem_count, -1),
            variances.reshape(problem_count, -1),
        )
        return LeastSquaresSolution(coefficients, variances, gains.reshape(row_count, self._design_count))


@compile_kernel
def _solve_normal_equations(
    normal_matrices: Doubles, projections: Doubles, penalty: Doubles, coefficients: Floats, variances: Floats
) -> Floats:
    """Fill `coefficients` and `variances` by Cholesky factorisation, and return the chi-square gains.

    Each row of `normal_matrices` is a lower triangle, packed row by row.
    """
    term_count = len(penalty)
    factor = np.zeros((term_count, term_count))  # L, where L L^T is the penalised normal matrix
    inverse = np.zeros((term_count, term_count))  # L^-1
    whitened = np.empty(term_count)  # L^-1 times the projections
    gains = np.empty(len(normal_matrices), np.float32)
    for problem in range(len(normal_matrices)):
        for i in range(term_count):
            for j in range(i + 1):
                remainder = normal_matrices[problem, i * (i + 1) // 2 + j]
                for k in range(j):
                    remainder -= factor[i, k] * factor[j, k]
                if j < i:
                    factor[i, j] = remainder * inverse[j, j]
                else:
                    factor[i, j] = np.sqrt(max(remainder, 0.0) + penalty[i])
            inverse[i, i] = 1 / factor[i, i]
            whitened[i] = inverse[i, i] * projections[problem, i]
            for j in range(i):
                total = 0.0
                for k in range(j, i):
                    total += factor[i, k] * inverse[k, j]
                inverse[i, j] = -total * inverse[i, i]
                whitened[i] += inverse[i, j] * projections[problem, j]
        gain = 0.0
        for j in range(term_count):
            coefficient = variance = 0.0
            for i in range(j, term_count):
                coefficient += inverse[i, j] * whitened[i]
                variance += inverse[i, j] ** 2
            coefficients[problem, j], variances[problem, j] = coefficient, variance
            gain += whitened[j] ** 2
        gains[problem] = gain
    return gains
