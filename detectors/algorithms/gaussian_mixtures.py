"""Sersic and Moffat profiles as mixtures of Gaussians (after Hogg & Lang 2013).

The convolution of two mixtures has a closed form, so a galaxy's cusp needs no oversampling and its PSF no
numerical convolution. Mixtures are fitted at a few values (nodes) of the Sersic index or the Moffat beta,
and interpolated between them.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import gammainc, gammaincinv

from oddsky.schema.records import Doubles

SERSIC_INDEX_RANGE = (0.5, 8.0)
MOFFAT_BETA_RANGE = (1.5, 50.0)
NODE_COUNT = 13
PSF_GAUSSIAN_COUNT = 3
ANNULUS_RADII = np.append(0, np.geomspace(0.03, 10, 50))  # in half-light radii, or in FWHM
# Each table starts at the node whose profile is nearly one Gaussian, which has this variance.
SERSIC_INITIAL_VARIANCE = 0.72  # in squared half-light radii
MOFFAT_INITIAL_VARIANCE = 0.18  # in squared FWHM
INITIAL_LOG_VARIANCE_OFFSETS = (-0.2, 0.1)  # identical Gaussians would not separate
ANNULUS_FLUX_FLOOR = 1e-4  # limits the weight of faint annuli
SMOOTHNESS_WEIGHT = 1e-3  # of the difference from the previous node's parameters


class MixtureTable(NamedTuple):
    """The mixture at each node.

    Attributes:
        log_fractions: `[node, Gaussian]` natural logs of the fractions of the total flux.
        log_variances: `[node, Gaussian]` natural logs of the variances.
    """

    log_fractions: Doubles
    log_variances: Doubles


@cache
def fit_sersic_table(gaussian_count: int) -> MixtureTable:
    """Fit Sersic profiles with a half-light radius of 1, at log-spaced indices over SERSIC_INDEX_RANGE.

    Args:
        gaussian_count: The number of Gaussians in each mixture.
    """

    def compute_enclosed_flux(index: float) -> Doubles:
        return np.asarray(gammainc(2 * index, gammaincinv(2 * index, 0.5) * ANNULUS_RADII ** (1 / index)))

    indices = np.geomspace(*SERSIC_INDEX_RANGE, NODE_COUNT)
    return _fit_table(compute_enclosed_flux, indices, gaussian_count, SERSIC_INITIAL_VARIANCE)


def interpolate_moffat_mixture(betas: Doubles) -> tuple[Doubles, Doubles]:
    """Return the mixtures of Moffat profiles with a FWHM of 1.

    Args:
        betas: Each profile's beta. Values are clipped to MOFFAT_BETA_RANGE.

    Returns:
        `[profile, Gaussian]` flux fractions, and variances.
    """
    log_nodes = np.log(np.geomspace(*MOFFAT_BETA_RANGE, NODE_COUNT))

    def interpolate_logs(logs: Doubles) -> Doubles:
        return np.exp([np.interp(np.log(betas), log_nodes, column) for column in logs.T]).T

    table = _fit_moffat_table()
    return interpolate_logs(table.log_fractions), interpolate_logs(table.log_variances)


@cache
def _fit_moffat_table() -> MixtureTable:
    """Fit Moffat profiles with a FWHM of 1, at log-spaced betas over MOFFAT_BETA_RANGE."""

    def compute_enclosed_flux(beta: float) -> Doubles:
        return np.asarray(1 - (1 + 4 * (2 ** (1 / beta) - 1) * ANNULUS_RADII**2) ** (1 - beta))

    decreasing_betas = np.geomspace(*MOFFAT_BETA_RANGE, NODE_COUNT)[::-1]
    table = _fit_table(compute_enclosed_flux, decreasing_betas, PSF_GAUSSIAN_COUNT, MOFFAT_INITIAL_VARIANCE)
    return MixtureTable(table.log_fractions[::-1], table.log_variances[::-1])


def _fit_table(
    compute_enclosed_flux: Callable[[float], Doubles],
    nodes: Doubles,
    gaussian_count: int,
    initial_variance: float,
) -> MixtureTable:
    """Fit the flux in annuli at each node, starting from the previous node so that the table is smooth."""
    from scipy.optimize import least_squares  # slow to import

    def compute_residuals(parameters: Doubles, target_flux: Doubles, previous_parameters: Doubles) -> Doubles:
        fractions, variances = np.exp(parameters).reshape(2, -1, 1)
        model_flux = np.diff((fractions * -np.expm1(-(ANNULUS_RADII**2) / (2 * variances))).sum(axis=0))
        return np.append(
            (model_flux - target_flux) / np.sqrt(target_flux + ANNULUS_FLUX_FLOOR),
            SMOOTHNESS_WEIGHT * (parameters - previous_parameters),
        )

    log_fractions = np.full(gaussian_count, -np.log(gaussian_count))
    log_variances = np.log(initial_variance) + np.linspace(*INITIAL_LOG_VARIANCE_OFFSETS, gaussian_count)
    parameters = np.append(log_fractions, log_variances)
    solutions = []
    for node in nodes:
        annulus_flux = np.diff(compute_enclosed_flux(node))
        parameters = least_squares(
            compute_residuals, parameters, args=(annulus_flux, parameters), method="lm"
        ).x
        solutions.append(parameters)
    return MixtureTable(*np.split(np.array(solutions), 2, axis=1))
