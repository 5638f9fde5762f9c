"""Calibration of statistics against covariates (S/N, redshift or brightness) by quantile regression."""

from typing import Annotated, Self

import numpy as np

from oddsky.detectors.serialization.model_file import storable
from oddsky.detectors.serialization.validation import Shape, require_equal
from oddsky.schema.records import Doubles

ROWS_PER_KNOT = 200
KNOT_COUNT_RANGE = (2, 8)
# Rows beyond each outer knot, so that a single extreme source cannot determine its own calibration.
TAIL_ROW_COUNT = 15
TAIL_FRACTION_RANGE = (0.01, 0.25)
MIN_KNOT_SPACING = 1e-9  # keeps the knots of a constant covariate distinct
MIN_EXCESS = 1e-6  # a statistic that exceeds its median by less counts as equal to it
EXCESS_QUANTILE = 0.9  # of the upper half of a sample, which is the 95th percentile of all of it
UPPER_SIGMA = 1.645  # the 95th percentile of a unit Gaussian
# Statistics are logarithms. One with little scatter must still be well above its median to be significant.
MIN_SCALE = 0.2
REGRESSION_ITERATIONS = 30
RESIDUAL_SOFTENING = 0.01  # as a fraction of the mean absolute deviation; it bounds the weights


@storable("quantile_calibration", upper_sigma=UPPER_SIGMA)
class Calibration:
    """The median and the upper scale of each statistic, as functions of the covariates.

    The scale is the distance from the median to the 95th percentile. The median and the log of the scale
    are piecewise linear in each covariate, and constant beyond the outer knots.

    Attributes:
        knots: `[covariate, knot]` positions.
        median: `[term, statistic]` coefficients of the median.
        log_spread: `[term, statistic]` coefficients of the natural log of the scale.
    """

    knots: Annotated[Doubles, Shape("covariate", range(2, 100))]
    median: Annotated[Doubles, Shape("term", "statistic")]
    log_spread: Annotated[Doubles, Shape("term", "statistic")]

    def validate(self) -> None:
        """Raise ValueError unless the knots increase, and there is a coefficient for each term."""
        spacings = np.diff(self.knots)
        if not (spacings > 0).all():
            raise ValueError(f"expected knots to increase, got a spacing of {spacings.min():g}")
        # A ramp for each interval, the intercept and the interaction.
        require_equal("the length of median", len(self.median), spacings.size + 2)

    @property
    def input_counts(self) -> tuple[int, int]:
        """The number of statistics, and the number of covariates."""
        return self.median.shape[1], len(self.knots)

    @classmethod
    def fit(cls, statistics: Doubles, covariates: Doubles) -> Self:
        """Fit the calibration to a sample.

        Args:
            statistics: `[source, statistic]` values, high for anomalous sources.
            covariates: `[source, covariate]` values.
        """
        knots = _compute_knots(covariates)
        design = _build_design_matrix(covariates, knots)
        median = np.column_stack([_fit_quantile(design, values, 0.5) for values in statistics.T])
        log_scale = np.zeros_like(median)
        for column, excess in enumerate((statistics - design @ median).T):
            is_above = excess > MIN_EXCESS
            if is_above.any():
                log_excess = np.log(excess[is_above])
                log_scale[:, column] = _fit_quantile(design[is_above], log_excess, EXCESS_QUANTILE)
        return cls(knots, median, log_scale)

    def to_sigmas(self, statistics: Doubles, covariates: Doubles, min_scale: float = 0) -> Doubles:
        """Convert statistics to significances, relative to sources with the same covariates.

        Args:
            statistics: `[source, statistic]` values.
            covariates: `[source, covariate]` values.
            min_scale: Added in quadrature to the fitted scale, in the statistics' unit.

        Returns:
            `[source, statistic]` sigmas: 0 at the median and, if `min_scale` is 0, UPPER_SIGMA at the
            95th percentile.
        """
        design = _build_design_matrix(covariates, self.knots)
        scales = np.hypot(np.exp(design @ self.log_spread), min_scale)
        return np.asarray(UPPER_SIGMA * (statistics - design @ self.median) / scales)


@storable("max_score_calibrator", min_spread=MIN_SCALE)
class MaxScoreCalibrator:
    """Combines several statistics into one score: the maximum of their sigmas, calibrated again.

    Ranks would flatten the tail, and a sum would dilute a source that is anomalous in only one statistic.

    Attributes:
        per_statistic: The calibration of the individual statistics.
        maximum: The calibration of their maximum.
    """

    per_statistic: Calibration
    maximum: Calibration

    def validate(self) -> None:
        """Raise ValueError unless `maximum` takes one statistic, and the covariates of `per_statistic`."""
        require_equal("maximum.input_counts", self.maximum.input_counts, (1, len(self.per_statistic.knots)))

    @classmethod
    def fit(cls, statistics: Doubles, covariates: Doubles) -> Self:
        """Fit both calibrations to a sample.

        Args:
            statistics: `[source, statistic]` values, high for anomalous sources.
            covariates: `[source, covariate]` values.
        """
        calibration = Calibration.fit(statistics, covariates)
        max_sigmas = calibration.to_sigmas(statistics, covariates, MIN_SCALE).max(axis=1, keepdims=True)
        return cls(calibration, Calibration.fit(max_sigmas, covariates))

    def score(self, statistics: Doubles, covariates: Doubles) -> tuple[Doubles, Doubles]:
        """Score sources.

        Args:
            statistics: `[source, statistic]` values.
            covariates: `[source, covariate]` values.

        Returns:
            Each source's score in sigmas, and the `[source, statistic]` sigmas of its statistics.
        """
        sigmas = self.per_statistic.to_sigmas(statistics, covariates, MIN_SCALE)
        scores = self.maximum.to_sigmas(sigmas.max(axis=1, keepdims=True), covariates)
        return scores[:, 0], sigmas


def _compute_knots(covariates: Doubles) -> Doubles:
    """Return `[covariate, knot]` positions at evenly spaced quantiles."""
    knot_count = int(np.clip(len(covariates) // ROWS_PER_KNOT, *KNOT_COUNT_RANGE))
    tail_fraction = np.clip(TAIL_ROW_COUNT / len(covariates), *TAIL_FRACTION_RANGE)
    knots = np.quantile(covariates, np.linspace(tail_fraction, 1 - tail_fraction, knot_count), axis=0).T
    return knots + MIN_KNOT_SPACING * np.arange(knot_count)


def _build_design_matrix(covariates: Doubles, knots: Doubles) -> Doubles:
    """Return `[source, term]`: an intercept, a ramp between each pair of knots, and an interaction.

    The interaction is the product of the covariates' mean ramps, or zero for a single covariate.
    """
    source_count = len(covariates)
    ramps = np.clip((covariates[:, :, None] - knots[:, :-1]) / np.diff(knots), 0, 1) - 0.5
    interaction = ramps.mean(axis=2).prod(axis=1) if len(knots) > 1 else np.zeros(source_count)
    return np.column_stack([np.ones(source_count), ramps.reshape(source_count, -1), interaction])


def _fit_quantile(design: Doubles, values: Doubles, quantile: float) -> Doubles:
    """Return the coefficients that minimise the pinball loss, by majorisation (Hunter & Lange 2000).

    All but the intercept have a weak ridge penalty. On 2,000 spectra this takes 0.2 s of spectrum_residual's
    16 s of CPU time; statsmodels' QuantReg takes 3.5 s, and scikit-learn's QuantileRegressor 13 s.
    """
    term_count = design.shape[1]
    coefficients = np.zeros(term_count)
    coefficients[0] = np.quantile(values, quantile)
    scale = np.abs(values - coefficients[0]).mean() + 1e-12
    penalty = np.eye(term_count) / scale
    penalty[0, 0] = 0
    for _ in range(REGRESSION_ITERATIONS):
        weights = 1 / (np.abs(values - design @ coefficients) + RESIDUAL_SOFTENING * scale)
        coefficients = np.linalg.solve(
            (design.T * weights) @ design + penalty, design.T @ (weights * values + 2 * quantile - 1)
        )
    return coefficients
