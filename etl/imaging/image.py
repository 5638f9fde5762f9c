"""An open image, with its WCS, its error map and its PSF."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from astropy import units
from astropy.coordinates import SkyCoord
from astropy.wcs import WCS
from astropy.wcs.utils import proj_plane_pixel_area
from numpy.typing import NDArray

from oddsky.etl.imaging.psf import Psf, estimate_psf_from_stars, fit_psf_image, read_header_psf
from oddsky.schema.records import Doubles, Floats

ARCSEC_PER_DEGREE = 3600
STAR_SEARCH_SIDE_PIXELS = 2_500
CONE_MARGIN_FACTOR = 1.01


class Cone(NamedTuple):
    """A circle on the sky. `ra` and `dec` are in degrees."""

    ra: float
    dec: float
    radius_arcsec: float


@dataclass(frozen=True)
class Image:
    """An image in an open FITS file. Its pixels are read on demand.

    Attributes:
        hdu: The astropy HDU of the science image.
        wcs: The celestial WCS or, if the file has none, a nominal WCS that defines only the pixel scale.
        error_hdu: The HDU of the error, variance or weight map, or None.
        error_exponent: The exponent that converts the values of `error_hdu` to 1-sigma errors.
        input_psf: A FWHM in arcseconds or a PSF image, from the user or from a PSF extension; or None.
        has_celestial_wcs: Whether `wcs` comes from the file, and so gives real coordinates.
    """

    hdu: Any
    wcs: WCS
    error_hdu: Any
    error_exponent: float
    input_psf: float | Floats | None
    has_celestial_wcs: bool

    @cached_property
    def band(self) -> str | None:
        """The header's FILTER."""
        return str(self.hdu.header.get("FILTER") or "") or None

    @cached_property
    def flux_unit(self) -> str | None:
        """The header's BUNIT."""
        return str(self.hdu.header.get("BUNIT") or "") or None

    @cached_property
    def psf(self) -> Psf:
        """The input PSF, or else the header's, or else the PSF of the stars near the centre."""
        pixel_scale = ARCSEC_PER_DEGREE * float(np.sqrt(proj_plane_pixel_area(self.wcs)))
        if isinstance(self.input_psf, np.ndarray):
            return fit_psf_image(self.input_psf, pixel_scale)
        if self.input_psf:
            return Psf(float(self.input_psf), None, "given")
        return (
            read_header_psf(self.hdu.header, pixel_scale)
            or estimate_psf_from_stars(self._read_central_region(), pixel_scale)
            or Psf()
        )

    def compute_enclosing_cone(self) -> Cone:
        """Return a cone that is centred on the image and contains all of it."""
        height, width = self.hdu.shape
        x, y = np.meshgrid(np.linspace(-1, width, 3), np.linspace(-1, height, 3))
        grid_points = self.wcs.pixel_to_world(x, y).icrs
        centre = grid_points[1, 1]
        radius_arcsec = CONE_MARGIN_FACTOR * centre.separation(grid_points).arcsec.max()
        return Cone(float(centre.ra.deg), float(centre.dec.deg), radius_arcsec)

    def read_rows(self, rows: slice) -> list[NDArray[Any]]:
        """Return `rows` of the image, then of any error map, in the file's dtype to avoid a conversion."""
        return [hdu.section[rows] for hdu in (self.hdu, self.error_hdu) if hdu is not None]

    def convert_to_errors(self, map_values: Floats) -> Floats:
        """Convert `map_values` from the error map to 1-sigma errors, with NaN where they are not positive."""
        return np.asarray(np.where(map_values > 0, map_values, np.nan) ** np.float32(self.error_exponent))

    def compute_cd_matrices(self, coordinates: SkyCoord) -> Doubles:
        """Return the matrix that maps (x, y) pixels to (east, north) arcseconds at each of `coordinates`."""
        origin = np.array(self.wcs.world_to_pixel(coordinates))

        def compute_pixel_step(position_angle: float) -> Any:
            offset_coordinates = coordinates.directional_offset_by(
                position_angle * units.deg, 1 * units.arcsec
            )
            return (np.array(self.wcs.world_to_pixel(offset_coordinates)) - origin).T

        east_step, north_step = compute_pixel_step(90), compute_pixel_step(0)
        return np.linalg.inv(np.stack([east_step, north_step], axis=-1)).astype(np.float64)

    def _read_central_region(self) -> Floats:
        starts = (max(side - STAR_SEARCH_SIDE_PIXELS, 0) // 2 for side in self.hdu.shape)
        region = tuple(slice(start, start + STAR_SEARCH_SIDE_PIXELS) for start in starts)
        return np.asarray(self.hdu.section[region], np.float32)
