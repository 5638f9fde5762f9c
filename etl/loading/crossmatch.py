"""Matches external positions to a survey's sources, with the SQL function `cone`."""

from collections.abc import Sequence
from typing import NamedTuple

from oddsky.schema.db.connection import Connection
from oddsky.schema.exceptions import InvalidInputError

MAX_RADIUS_ARCSEC = 60
MATCH_QUERY = """
    SELECT row_number - 1, name, separation_arcsec
    FROM unnest(%b::float8[], %b::float8[]) WITH ORDINALITY AS input (ra, dec, row_number),
         cone(input.ra, input.dec, %s)
    WHERE survey = %s ORDER BY separation_arcsec, row_number, name
"""


class Match(NamedTuple):
    """An input position and a source near it.

    Attributes:
        position_index: The zero-based index of the position in the input.
        name: The source's name.
        separation_arcsec: The angle between them.
    """

    position_index: int
    name: str
    separation_arcsec: float


def require_radius(radius_arcsec: float) -> None:
    """Raise InvalidInputError unless `radius_arcsec` is positive and at most MAX_RADIUS_ARCSEC."""
    if not 0 < radius_arcsec <= MAX_RADIUS_ARCSEC:
        raise InvalidInputError(
            f"radius must be above 0 and at most {MAX_RADIUS_ARCSEC} arcseconds, got {radius_arcsec:g}."
        )


def match_positions(
    connection: Connection,
    survey: str,
    ra: Sequence[float | None],
    dec: Sequence[float | None],
    radius_arcsec: float,
) -> list[Match]:
    """Return every pair of an input position and a source within a radius, nearest first.

    Args:
        connection: An open connection.
        survey: The survey to search.
        ra: Right ascensions in degrees. None matches nothing.
        dec: Declinations in degrees.
        radius_arcsec: The maximum separation.
    """
    rows = connection.execute(MATCH_QUERY, [list(ra), list(dec), float(radius_arcsec), survey], prepare=False)
    return [Match(*row) for row in rows]


def fetch_positions(connection: Connection, survey: str) -> list[tuple[float, float]]:
    """Return the RA and Dec, in degrees, of each source of `survey` that has a position."""
    return connection.execute(
        "SELECT ra, dec FROM sources WHERE survey = %s AND ra IS NOT NULL", [survey]
    ).fetchall()
