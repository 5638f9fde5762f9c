"""Surveys' conventions for catalogue values: sentinels for missing data, and redshift quality."""

import math
from typing import Any

FLUX_UNIT = "1e-17 erg / (Angstrom s cm2)"  # used by GAMA, SDSS and DESI
# A redshift outside these exclusive bounds is a sentinel for a missing value, such as -9.99 or 99.
MIN_REDSHIFT, MAX_REDSHIFT = -1, 20
# Sentinel magnitudes such as 99, -99 and -9999 exceed this in absolute value; real ones never do.
MAX_ABS_MAGNITUDE = 90
MIN_RELIABLE_NQ = 3  # Hopkins et al. 2013
# Bright spectra set this ZWARNING bit although their redshift is correct.
ZWARNING_MANY_OUTLIERS = 16


def build_redshift_fields(
    z: float | None, *, is_photometric: bool = False, nq: int | None = None, zwarning: int | None = None
) -> dict[str, Any]:
    """Return the redshift keywords for a `Source`, or no keywords if `z` is missing.

    Args:
        z: The catalogued redshift, which may be a sentinel.
        is_photometric: Whether `z` is a photometric estimate.
        nq: GAMA's quality grade. It takes precedence over `zwarning`.
        zwarning: The SDSS or DESI bit mask of warnings.
    """
    if z is None or not MIN_REDSHIFT < z < MAX_REDSHIFT:
        return {}
    fields = {"z": z, "z_is_photometric": is_photometric}
    if nq is not None:
        return fields | {"z_quality": nq, "z_is_reliable": nq >= MIN_RELIABLE_NQ}
    if zwarning is not None:
        return fields | {"z_quality": zwarning, "z_is_reliable": not zwarning & ~ZWARNING_MANY_OUTLIERS}
    return fields


def to_finite_or_none(value: float | None) -> float | None:
    """Return `value` as a float, or None if it is None, NaN or infinite."""
    return float(value) if value is not None and math.isfinite(value) else None
