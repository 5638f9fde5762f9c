"""The true properties of simulated galaxies, drawn to resemble GAMA's and KiDS's populations."""

from dataclasses import dataclass

import numpy as np

# Limits in r-band AB magnitude.
BRIGHT_LIMIT = 16.0
GAMA_FAINT_LIMIT = 19.8
KIDS_FAINT_LIMIT = 22.0  # that of the KiDS paper
NUMBER_COUNT_SLOPE = 0.4  # dex per magnitude
PASSIVE_FRACTION = 0.35
AGN_FRACTION = 0.08


@dataclass(frozen=True)
class Galaxy:
    """A galaxy's true properties. The field names are columns of the truth table.

    Attributes:
        z: The redshift.
        mag_r: The total r-band AB magnitude.
        young: The fraction of the flux at 5500 A that young stars emit.
        middle_aged: The same for intermediate-age stars. Old stars emit the remainder.
        dust: The optical depth at 5500 A.
        metallicity: From 0 (metal-poor) to 1 (metal-rich).
        h_alpha_width: The equivalent width of H-alpha, in angstroms.
        active: The fraction of the line emission that an AGN excites.
        dispersion: The velocity dispersion, in km/s.
        radius: The half-light radius, in arcseconds.
        sersic_index: The index of the surface brightness profile.
        axis_ratio: The ratio of the minor to the major axis.
        position_angle: The direction of the major axis, in degrees east of north.
    """

    z: float
    mag_r: float
    young: float
    middle_aged: float
    dust: float
    metallicity: float
    h_alpha_width: float
    active: float
    dispersion: float
    radius: float
    sersic_index: float
    axis_ratio: float
    position_angle: float


def draw_galaxy(rng: np.random.Generator, *, is_in_gama: bool) -> Galaxy:
    """Draw a galaxy from `rng`: brighter than GAMA's limit if `is_in_gama`, else between that and KiDS's."""
    if is_in_gama:
        min_magnitude, max_magnitude = BRIGHT_LIMIT, GAMA_FAINT_LIMIT
    else:
        min_magnitude, max_magnitude = GAMA_FAINT_LIMIT, KIDS_FAINT_LIMIT
    cumulative_count = rng.uniform(
        10 ** (NUMBER_COUNT_SLOPE * min_magnitude), 10 ** (NUMBER_COUNT_SLOPE * max_magnitude)
    )
    mag_r = 1 / NUMBER_COUNT_SLOPE * np.log10(cumulative_count)
    z = 0.01 + rng.gamma(5) / 5 * 0.215 * 10 ** (0.12 * (mag_r - 19.3))
    is_passive = rng.random() < PASSIVE_FRACTION
    young = rng.uniform(0, 0.02) if is_passive else 0.03 + 0.55 * rng.beta(1.5, 4)
    return Galaxy(
        z=z,
        mag_r=mag_r,
        young=young,
        middle_aged=rng.uniform(0, 0.1) if is_passive else rng.uniform(0.1, 0.4),
        dust=rng.gamma(2, 0.05 if is_passive else 0.2),
        metallicity=float(np.clip(rng.normal(0.95 - 1.2 * young, 0.12), 0, 1)),
        h_alpha_width=110 * young * rng.lognormal(0, 0.35),
        active=rng.uniform(0.2, 0.9) if rng.random() < AGN_FRACTION else 0.0,
        dispersion=(190 if is_passive else 90) * rng.lognormal(0, 0.25),
        radius=1.5 * 10 ** (-0.13 * (mag_r - 19)) * rng.lognormal(-0.25 if is_passive else 0, 0.3),
        sersic_index=rng.uniform(2.5, 4.5) if is_passive else rng.uniform(0.7, 1.8),
        axis_ratio=rng.uniform(0.55 if is_passive else 0.25, 1),
        position_angle=rng.uniform(0, 180),
    )
