"""Separations and position names on the sky. Importing this module does not load astropy."""

import math
from collections.abc import Mapping
from typing import Any

ARCSEC_PER_DEGREE = 3600
RA_MILLISECONDS_PER_DEGREE = 240_000
CENTIARCSEC_PER_DEGREE = 360_000


def compute_separation_arcsec(first: Mapping[str, Any], second: Mapping[str, Any]) -> float:
    """Return the angle between two rows' `ra` and `dec` (degrees), or 0 if either position is unknown."""
    first_position, second_position = (first["ra"], first["dec"]), (second["ra"], second["dec"])
    if first["ra"] is None or second["ra"] is None or first_position == second_position:
        return 0.0
    from astropy.coordinates import angular_separation  # slow to load, and seldom needed

    radians = angular_separation(*map(math.radians, (*first_position, *second_position)))
    return math.degrees(radians) * ARCSEC_PER_DEGREE


def format_position_name(ra: float | None, dec: float | None) -> str | None:
    """Return the IAU-style name JHHMMSS.sss+DDMMSS.ss for `ra` and `dec` in degrees, or None without them.

    The coordinates are truncated, not rounded, as the convention requires.
    """
    if ra is None or dec is None:
        return None
    # Rounding first keeps floating-point error from truncating to the previous digit.
    total_milliseconds = int(round(ra % 360 * RA_MILLISECONDS_PER_DEGREE, 3))
    total_centiarcsec = int(round(abs(dec) * CENTIARCSEC_PER_DEGREE, 3))
    total_minutes, milliseconds = divmod(total_milliseconds, 60 * 1000)
    total_arcminutes, centiarcsec = divmod(total_centiarcsec, 60 * 100)
    hours, minutes = divmod(total_minutes, 60)
    degrees, arcminutes = divmod(total_arcminutes, 60)
    sign = "-" if dec < 0 else "+"
    return (
        f"J{hours:02}{minutes:02}{milliseconds / 1000:06.3f}"
        f"{sign}{degrees:02}{arcminutes:02}{centiarcsec / 100:05.2f}"
    )
