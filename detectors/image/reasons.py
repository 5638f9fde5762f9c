"""The description of a stamp's residual, in astronomical terms."""

import cmath
import math

import numpy as np

from oddsky.detectors.parallel import compile_kernel
from oddsky.schema.records import Doubles, Floats

COMPASS_POINTS = ("north", "north-east", "east", "south-east", "south", "south-west", "west", "north-west")
MIN_FEATURE_SIGMAS = 4.0
# The bright region is above this fraction of the peak, and above this significance or half of the peak.
REGION_PEAK_FRACTION, REGION_MIN_SIGMAS = 0.4, 2.5
SECTOR_COUNT = 12
MIN_RING_SECTOR_FRACTION = 0.7
MAX_RING_THICKNESS = 0.35  # the radial extent, relative to the radius
MIN_ONE_SIDED_LENGTH = 0.55  # of the mean unit direction vector; with less, the region surrounds the galaxy
MIN_ARC_ELONGATION = 2  # the tangential extent, relative to the radial
MIN_TAIL_ELONGATION = 1.2  # the radial extent, relative to the tangential


def describe_residual(sigmas: Floats, to_sky: Doubles, *, is_ring: bool) -> str:
    """Return text such as "an arc 1.8 arcsec north-east, 12 sigma".

    Args:
        sigmas: The significance of one stamp's filtered residual.
        to_sky: The matrix that converts an (x, y) offset to (east, north) in arcseconds.
        is_ring: Whether the ring statistic is the most significant.
    """
    pixel_scale = math.sqrt(abs(to_sky[0, 0] * to_sky[1, 1] - to_sky[0, 1] * to_sky[1, 0]))
    peak, radius, radial_variance, direction, sector_count = _measure_bright_region(sigmas, to_sky)
    if peak < MIN_FEATURE_SIGMAS and not is_ring:
        return f"a faint, uneven residual, up to {peak:.1f} sigma"
    radial_extent = math.sqrt(radial_variance + pixel_scale**2 / 4)
    tangential_extent = radius * math.sqrt(2 * max(1 - abs(direction), 0))
    surrounds_galaxy = abs(direction) < MIN_ONE_SIDED_LENGTH
    is_thin_ring = (
        sector_count >= MIN_RING_SECTOR_FRACTION * SECTOR_COUNT
        and radial_extent < MAX_RING_THICKNESS * radius
    )
    location = f"{radius:.1f} arcsec {_get_compass_point(direction)}"
    if (is_ring and surrounds_galaxy) or is_thin_ring:
        description = f"a ring of radius {radius:.1f} arcsec"
    elif surrounds_galaxy:
        description = f"uneven light on several sides, about {radius:.1f} arcsec out"
    elif tangential_extent > MIN_ARC_ELONGATION * radial_extent:
        description = f"an arc {location}"
    elif radial_extent > MIN_TAIL_ELONGATION * tangential_extent:
        description = f"a tail {location}"
    else:
        description = f"extra light {location}"
    return f"{description}, {peak:.0f} sigma"


def _get_compass_point(direction: complex) -> str:
    """Return the nearest compass point to a direction whose phase is measured east of north."""
    point_count = len(COMPASS_POINTS)
    return COMPASS_POINTS[round(cmath.phase(direction) / (2 * math.pi) * point_count) % point_count]


@compile_kernel
def _measure_bright_region(sigmas: Floats, to_sky: Doubles) -> tuple[float, float, float, complex, int]:
    """Measure the brightest part of the residual within the stamp's inscribed circle.

    Returns:
        The peak significance; the region's mean radius in arcseconds; the variance of that radius; its mean
        unit direction, with the phase east of north; and the number of sectors that it occupies.
    """
    side, peak = len(sigmas), 0.0
    centre = (side - 1) / 2
    for row, column in np.ndindex(sigmas.shape):
        if (column - centre) ** 2 + (row - centre) ** 2 < side**2 / 4:
            peak = max(peak, float(sigmas[row, column]))
    threshold = max(REGION_PEAK_FRACTION * peak, min(REGION_MIN_SIGMAS, peak / 2))
    weight_sum, radius_sum, squared_radius_sum, direction_sum = 1e-30, 0.0, 0.0, 0j
    is_occupied = np.zeros(SECTOR_COUNT)
    for row, column in np.ndindex(sigmas.shape):
        x, y = column - centre, row - centre
        if sigmas[row, column] > threshold and x**2 + y**2 < side**2 / 4:
            east, north = to_sky[0, 0] * x + to_sky[0, 1] * y, to_sky[1, 0] * x + to_sky[1, 1] * y
            radius, angle = math.hypot(east, north), math.atan2(east, north)
            weight = float(sigmas[row, column]) ** 2
            weight_sum += weight
            direction_sum += weight * cmath.exp(1j * angle)
            radius_sum += weight * radius
            squared_radius_sum += weight * radius**2
            is_occupied[math.floor(angle / (2 * math.pi) * SECTOR_COUNT)] = 1
    mean_radius = radius_sum / weight_sum
    radial_variance = max(squared_radius_sum / weight_sum - mean_radius**2, 0)
    return peak, mean_radius, radial_variance, direction_sum / weight_sum, int(is_occupied.sum())
