"""ADQL conditions that cover the sky around a list of positions."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

from oddsky.etl.coordinates import ARCSEC_PER_DEGREE

Position = tuple[float, float]
"""RA and Dec in degrees."""

CIRCLES_PER_QUERY = 50
MAX_ABS_DEC_DEGREES = 89.9999  # keeps a box's RA margin finite at the poles


def build_footprint_conditions(
    ra_column: str, dec_column: str, positions: Iterable[Position], margin_arcsec: float, cell_degrees: float
) -> Iterator[str]:
    """Yield conditions that together cover `positions`, each small enough for one query.

    A grid cell with more than CIRCLES_PER_QUERY positions gets a bounding box. Other positions get circles.

    Args:
        ra_column: The remote table's RA column.
        dec_column: Its Dec column.
        positions: The positions to cover.
        margin_arcsec: The radius to cover around each position.
        cell_degrees: The side of a grid cell.
    """
    cells: dict[tuple[float, float], list[Position]] = defaultdict(list)
    for ra, dec in sorted(set(positions)):
        cells[ra // cell_degrees, dec // cell_degrees].append((ra, dec))
    sparse_positions = []
    for cell_positions in cells.values():
        if len(cell_positions) > CIRCLES_PER_QUERY:
            yield _build_box_condition(
                ra_column, dec_column, cell_positions, margin_arcsec / ARCSEC_PER_DEGREE
            )
        else:
            sparse_positions += cell_positions
    for start in range(0, len(sparse_positions), CIRCLES_PER_QUERY):
        centres = sparse_positions[start : start + CIRCLES_PER_QUERY]
        yield build_circles_condition(ra_column, dec_column, centres, margin_arcsec)


def build_circles_condition(
    ra_column: str, dec_column: str, centres: Iterable[Position], radius_arcsec: float, frame: str = ""
) -> str:
    """Return the condition that a row lies in at least one circle.

    Args:
        ra_column: The remote table's RA column.
        dec_column: Its Dec column.
        centres: The circles' centres.
        radius_arcsec: Their radius.
        frame: The ADQL coordinate system, or "" for the service's default.
    """
    point = f"POINT('{frame}', {ra_column}, {dec_column})"
    radius_degrees = radius_arcsec / ARCSEC_PER_DEGREE
    circles = (f"CIRCLE('{frame}', {ra:.7f}, {dec:.7f}, {radius_degrees:.7f})" for ra, dec in centres)
    return " OR ".join(f"CONTAINS({point}, {circle}) = 1" for circle in circles)


def _build_box_condition(
    ra_column: str, dec_column: str, positions: list[Position], margin_degrees: float
) -> str:
    ra_values, dec_values = zip(*positions, strict=True)
    south, north = min(dec_values) - margin_degrees, max(dec_values) + margin_degrees
    max_abs_dec = min(max(-south, north), MAX_ABS_DEC_DEGREES)
    ra_margin = margin_degrees / math.cos(math.radians(max_abs_dec))
    west, east = min(ra_values) - ra_margin, max(ra_values) + ra_margin
    # A box that crosses RA 0 needs a second range.
    offsets = (offset for offset in (-360, 0, 360) if east + offset >= 0 and west + offset <= 360)
    ra_ranges = " OR ".join(
        f"{ra_column} BETWEEN {west + offset:.7f} AND {east + offset:.7f}" for offset in offsets
    )
    return f"{dec_column} BETWEEN {south:.7f} AND {north:.7f} AND ({ra_ranges})"
