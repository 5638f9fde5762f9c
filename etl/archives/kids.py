"""A client for KiDS DR4 at ESO and Astro-WISE: photometry by ADQL, r-band pixels by SODA or as tiles."""

import re
import warnings
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pyvo.dal import DALServiceError
from pyvo.dal.adhoc import DatalinkResults

from oddsky.etl.archives.http import RetryingSession
from oddsky.etl.archives.pagination import PaginatedQuery, join_conditions, quote_literal
from oddsky.etl.archives.tap import TapClient
from oddsky.etl.archives.urls import get_service_url
from oddsky.etl.coordinates import ARCSEC_PER_DEGREE
from oddsky.etl.readers.images.fits_image import open_image
from oddsky.etl.readers.options import ImageOptions
from oddsky.etl.readers.photometry.kids import BANDS, COLUMN_PREFIXES
from oddsky.schema.exceptions import InvalidInputError

ARCHIVE_VERSION = "KiDS DR4"
CATALOGUE_TABLE = "safcat.KiDS_DR4_1_ugriZYJHKs_cat_fits"
RA_COLUMN, DEC_COLUMN = "RAJ2000", "DECJ2000"
ARCHIVE_BANDS = tuple(band if band in "ugri" else band.capitalize() for band in BANDS)
PHOTOMETRY_COLUMNS = (
    RA_COLUMN,
    DEC_COLUMN,
    "KIDS_TILE",
    "MASK",
    "Z_B",
    *(prefix + band for prefix in COLUMN_PREFIXES for band in ARCHIVE_BANDS),
)
# D'Addona et al. (2020), section 2. A missing magnitude is NULL, 99 or -99.
PAPER_CUTS = " AND ".join(
    f"MAG_GAAP_{band} > {bright_limit} AND MAG_GAAP_{band} < {faint_limit}"
    for band, bright_limit, faint_limit in (("u", 0, 90), ("g", 0, 90), ("r", 16, 22), ("i", 16, 22))
)
PIXEL_SCALE_ARCSEC = 0.2
BYTES_PER_TILE = 1.5e9
SODA_STANDARD_ID = "ivo://ivoa.net/std/SODA#sync"
# SODA returns the bounding box of a circle, which must be slightly larger than the cutout.
SODA_MARGIN_PIXELS = 2
SODA_RADIUS_FACTOR = 1.1


class SodaService(NamedTuple):
    """The cutout service of one tile's image.

    Attributes:
        url: The service's URL.
        dataset_id: The image's publisher identifier.
        file_name: The image's file name. It includes the data release, which may be later than DR4.
    """

    url: str
    dataset_id: str
    file_name: str


class _TileImage(NamedTuple):
    file_name: str
    dataset_id: str
    datalink_url: str


def parse_tile_name(text: str) -> str:
    """Return a name such as "KIDS_185.0_-0.5", from that name, "185.0_-0.5", or a file name of the tile.

    Raises:
        InvalidInputError: If `text` contains no tile name.
    """
    match = re.search(r"(?:^|_)(\d{1,3}\.\d_-?\d{1,2}\.\d)(?:_|$)", text.strip())
    if not match:
        raise InvalidInputError(f"tile must be a KiDS tile name such as KIDS_185.0_-0.5, got {text!r}.")
    return f"KIDS_{match[1]}"


def get_tile_url(tile_name: str) -> str:
    """Return the URL of the full r-band image of `tile_name`."""
    coordinates = parse_tile_name(tile_name).removeprefix("KIDS_")
    return f"{get_service_url('KIDS_TILES')}/KiDS_DR4.0_{coordinates}_r_sci.fits"


@dataclass(frozen=True)
class KidsClient:
    """Queries the KiDS catalogue, and downloads images, through `session`."""

    session: RetryingSession

    @property
    def catalogue_service(self) -> TapClient:
        """The TAP service that has the photometry."""
        return TapClient(self.session, get_service_url("KIDS_TAP"), use_async=True)

    def build_photometry_query(self, *conditions: str) -> PaginatedQuery:
        """Return a query for the ID and PHOTOMETRY_COLUMNS of sources that satisfy all ADQL `conditions`."""
        where = join_conditions(*conditions)
        return self.catalogue_service.build_query(CATALOGUE_TABLE, "ID", PHOTOMETRY_COLUMNS, where)

    def build_positions_query(self, condition: str) -> PaginatedQuery:
        """Return a query for the ID, RA and Dec of all objects that satisfy `condition`, however faint."""
        return self.catalogue_service.build_query(CATALOGUE_TABLE, "ID", (RA_COLUMN, DEC_COLUMN), condition)

    def find_soda_service(self, tile_name: str) -> SodaService | None:
        """Return the SODA service of a tile's r-band image, preferring DR4 to later releases, or None."""
        where = (
            "obs_collection = 'KIDS' AND dataproduct_type = 'image' AND filter = 'r_SDSS' "
            f"AND target_name = {quote_literal(tile_name)}"
        )
        query = TapClient(self.session, get_service_url("KIDS_OBSCORE")).build_query(
            "ivoa.ObsCore", "obs_publisher_did", ("access_url", "obs_creator_did"), where
        )
        images = [
            _TileImage(str(creator_id).rpartition("?")[2], str(publisher_id), str(access_url))
            for publisher_id, access_url, creator_id in query.fetch_all()
        ]
        for image in sorted(images, key=lambda image: ("DR4" not in image.file_name, image.file_name)):
            if url := self.session.call_with_retry(partial(self._fetch_soda_url, image.datalink_url)):
                return SodaService(url, image.dataset_id, image.file_name)
        return None

    def _fetch_soda_url(self, datalink_url: str) -> str | None:
        # pyvo's `processed()` is not used, because it downloads the full tile if there is no SODA service.
        with warnings.catch_warnings(action="ignore"):
            links = DatalinkResults.from_result_url(datalink_url, session=self.session)
        try:
            service = links.get_adhocservice_by_ivoid(SODA_STANDARD_ID)
        except DALServiceError:
            return None
        return next((str(param.value) for param in service.params if param.name == "accessURL"), None)

    def download_cutout(
        self, service: SodaService, ra: float, dec: float, side_pixels: int, path: Path
    ) -> None:
        """Download a FITS image that contains a square cutout.

        Args:
            service: The tile's SODA service.
            ra: Right ascension of the centre, in degrees.
            dec: Declination of the centre, in degrees.
            side_pixels: The side of the square.
            path: The destination.
        """
        radius_arcsec = (side_pixels / 2 + SODA_MARGIN_PIXELS) * PIXEL_SCALE_ARCSEC * SODA_RADIUS_FACTOR
        circle = f"{ra:.7f} {dec:.7f} {radius_arcsec / ARCSEC_PER_DEGREE:.7f}"
        self.session.download_file(service.url, path, _validate_image, ID=service.dataset_id, CIRCLE=circle)

    def download_tile(self, tile_name: str, path: Path) -> None:
        """Download the full r-band image of `tile_name` to `path`."""
        self.session.download_file(get_tile_url(tile_name), path, _validate_image)


def _validate_image(path: Path) -> None:
    with open_image(path, ImageOptions()):
        pass
