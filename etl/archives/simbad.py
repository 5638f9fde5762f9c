"""A client for SIMBAD, built on astroquery."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

from astropy.table import Table
from astroquery.simbad import SimbadClass
from pyvo.dal import TAPService

from oddsky.etl.archives.footprint import Position, build_circles_condition
from oddsky.etl.archives.http import RetryingSession
from oddsky.etl.archives.pagination import PaginatedQuery
from oddsky.etl.archives.urls import get_service_url


class SimbadObject(NamedTuple):
    """A row of SIMBAD's table `basic`. The field names are its column names.

    Attributes:
        main_id: The main identifier.
        otype: The object type.
        nbref: The number of papers that mention the object.
        ra: Right ascension in degrees.
        dec: Declination in degrees.
    """

    main_id: str
    otype: str | None
    nbref: int | None
    ra: float
    dec: float


class SimbadClient(SimbadClass):  # type: ignore[misc]
    """astroquery's client, with retries and a configurable URL."""

    def __init__(self, session: RetryingSession) -> None:
        super().__init__()
        self.retrying_session = session

    @property
    def tap(self) -> TAPService:
        """A new service object on each access, because astroquery caches results by that object."""
        return TAPService(get_service_url("SIMBAD_TAP"), session=self.retrying_session)

    def fetch_objects(self, positions: Sequence[Position], radius_arcsec: float) -> list[SimbadObject]:
        """Return the objects within `radius_arcsec` of any of `positions` (at most CIRCLES_PER_QUERY)."""
        columns = SimbadObject._fields
        where = build_circles_condition("ra", "dec", positions, radius_arcsec, "ICRS")
        query = PaginatedQuery(self.retrying_session, self._run_query, "basic", "oid", columns, where)
        return [
            SimbadObject(*row)
            for page in query.iter_pages()
            for row in zip(*(page[column].tolist() for column in columns), strict=True)
        ]

    def _run_query(self, query: str, max_rows: int) -> Table:
        with warnings.catch_warnings(action="ignore"):
            return self.query_tap(query, maxrec=min(max_rows, self.hardlimit))
