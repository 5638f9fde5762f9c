"""Source records and their data, as readers produce them and detectors receive them.

Each record's fields are the columns of its table, under the same names. This module does not use the
database. Constructing an invalid record raises ValueError.
"""

import math
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from oddsky.schema.enums import Modality
from oddsky.schema.exceptions import MAX_QUOTED_LENGTH
from oddsky.schema.spectral_lines import Medium, vacuum_to_air

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]
PsfOrigin = Literal["given", "header", "stars"]

MAX_NAME_LENGTH = 200
MAX_SPECTRUM_PIXELS = 1_000_000
MAX_CUTOUT_SIDE = 1_024  # pixels
INT32_LIMIT = 2**31

# A window whose rim has this fraction of the mean flux inside it excludes about a tenth of a disc's flux.
MIN_RIM_FLUX_FRACTION = 0.07
# `Cutout.has_flux_outside` bins a square of twice the window's side into a grid of blocks.
GRID_BLOCKS = 16
WINDOW_BLOCKS = np.s_[4:12, 4:12]
CORE_BLOCKS = np.s_[7:9, 7:9]
RIM_RADIUS_BLOCKS = 4
BACKGROUND_RADIUS_BLOCKS = 7
DIAGONAL_OFFSET_FRACTION = 0.8  # of the radius, on each axis


@dataclass(frozen=True, slots=True, eq=False)
class Spectrum:
    """A spectrum in the observed frame. Its wavelength grid is either linear or tabulated.

    Attributes:
        flux: The flux per unit wavelength of each pixel. A bad pixel has a NaN flux or error.
        error: The 1-sigma error of `flux`.
        medium: The medium of the wavelengths, or None if it is unknown.
        start: The first wavelength of a linear grid, in angstroms.
        step: The spacing of a linear grid, in angstroms.
        tabulated: Each pixel's wavelength in angstroms, if the grid is not linear.
        flux_unit: The unit of `flux`, or None if it is unknown.
        error_is_estimated: Whether `error` was estimated from the scatter of `flux`.
    """

    flux: Floats
    error: Floats
    medium: Medium | None
    start: float | None = None
    step: float | None = None
    tabulated: Doubles | None = None
    flux_unit: str | None = None
    error_is_estimated: bool = False

    def __post_init__(self) -> None:
        if self.flux.ndim != 1 or not 2 <= len(self.flux) <= MAX_SPECTRUM_PIXELS:
            raise ValueError(
                f"a spectrum needs 2 to {MAX_SPECTRUM_PIXELS:,} pixels in one row, "
                f"and this has {' x '.join(map(str, self.flux.shape))}"
            )
        wavelength = self.wavelength
        if not wavelength.shape == self.flux.shape == self.error.shape:
            raise ValueError(
                f"there are {wavelength.size:,} wavelengths, {self.flux.size:,} fluxes "
                f"and {self.error.size:,} errors"
            )
        is_increasing = (wavelength[1:] > wavelength[:-1]).all()
        if not (is_increasing and wavelength[0] > 0 and np.isfinite(wavelength[-1])):
            raise ValueError("wavelengths must be positive and in order, with none repeated")

    @property
    def wavelength(self) -> Doubles:
        """Each pixel's wavelength in `medium`, in angstroms."""
        if self.tabulated is not None:
            return self.tabulated
        if self.start is None or self.step is None:
            raise ValueError("a spectrum needs wavelengths: either tabulated, or start and step")
        return self.start + self.step * np.arange(len(self.flux), dtype=np.float64)

    @property
    def air_wavelength(self) -> Doubles:
        """Each pixel's wavelength in air, in angstroms. An unknown medium is assumed to be air."""
        return vacuum_to_air(self.wavelength) if self.medium == "vacuum" else self.wavelength

    @property
    def good(self) -> Mask:
        """The mask of pixels with a finite flux and a finite, positive error."""
        return np.isfinite(self.flux) & np.isfinite(self.error) & (self.error > 0)


@dataclass(frozen=True, slots=True, eq=False)
class Photometry:
    """A source's magnitudes. Each array has one element for each band, which is NaN if it is missing.

    Attributes:
        bands: The band names.
        mag: The magnitudes, which are used without any correction.
        mag_error: The 1-sigma errors of `mag`.
        aperture_mag: The magnitudes in a fixed aperture, not corrected for `extinction`.
        aperture_mag_error: The 1-sigma errors of `aperture_mag`.
        extinction: The Galactic extinction, in magnitudes.
    """

    bands: tuple[str, ...]
    mag: Floats
    mag_error: Floats | None = None
    aperture_mag: Floats | None = None
    aperture_mag_error: Floats | None = None
    extinction: Floats | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Cutout:
    """The part of an image around a source.

    Attributes:
        pixels: `[y, x]` pixel values, with NaN beyond the image's edge.
        x: The source's column, from 0.
        y: The source's row, from 0.
        cd_arcsec: The matrix that converts an (x, y) offset in pixels to (east, north) in arcseconds.
        band: The band, or None if it is unknown.
        flux_unit: The unit of `pixels`, or None if it is unknown.
        error: The 1-sigma error of `pixels`, if the image has one.
        psf_fwhm: The FWHM of the Moffat PSF, in arcseconds.
        psf_beta: The Moffat index of the PSF.
        psf_origin: Whether the PSF was given by the user, read from the header, or fitted to stars.
    """

    pixels: Floats
    x: float
    y: float
    cd_arcsec: Doubles
    band: str | None = None
    flux_unit: str | None = None
    error: Floats | None = None
    psf_fwhm: float | None = None
    psf_beta: float | None = None
    psf_origin: PsfOrigin | None = None

    @property
    def covered_pixel_count(self) -> int:
        """The number of observed pixels. Mosaics fill the others with NaN or zero."""
        return int(np.count_nonzero(np.isfinite(self.pixels) & (self.pixels != 0)))

    @property
    def pixel_scale(self) -> float:
        """The side of a pixel, in arcseconds."""
        (east_per_x, east_per_y), (north_per_x, north_per_y) = self.cd_arcsec.tolist()
        return math.sqrt(abs(east_per_x * north_per_y - east_per_y * north_per_x))

    def extract_window(self, side: int) -> Self:
        """Return the square of `side` pixels around the source, positioned as by astropy's Cutout2D."""
        left, bottom = math.ceil(self.x - side / 2), math.ceil(self.y - side / 2)
        if left == bottom == 0 and self.pixels.shape == (side, side):
            return self
        error = None if self.error is None else extract_square(self.error, left, bottom, side)
        return replace(
            self,
            pixels=extract_square(self.pixels, left, bottom, side),
            error=error,
            x=self.x - left,
            y=self.y - bottom,
        )

    def has_flux_outside(self, side: int) -> bool:
        """Return whether a significant part of the source's flux lies outside a window of `side` pixels.

        The flux on the window's rim is compared with that at twice the radius, in eight directions, so the
        cutout must be twice as wide as the window. Only the lesser excess of two opposite directions counts,
        because a neighbouring source is on one side only.
        """
        block_side = max(2 * side // GRID_BLOCKS, 1)
        pixels = self.extract_window(GRID_BLOCKS * block_side).pixels
        block_rows = pixels.reshape(GRID_BLOCKS, block_side, GRID_BLOCKS * block_side).sum(axis=1)
        blocks = block_rows.reshape(GRID_BLOCKS, GRID_BLOCKS, block_side).sum(axis=2)
        rim, background = blocks[_RIM_INDICES].mean(axis=-1), blocks[_BACKGROUND_INDICES].mean(axis=-1)
        symmetric_excess = np.fmin(*(rim - background))
        if np.isnan(symmetric_excess).any():
            return False
        rim_excess = symmetric_excess.mean()
        if rim_excess <= 0:
            return False
        sorted_background = np.sort(background[np.isfinite(background)])
        sky = sorted_background[len(sorted_background) // 2]
        sky_scatter = sky - sorted_background[0]
        window_flux, core_flux = (blocks[WINDOW_BLOCKS] - sky).mean(), blocks[CORE_BLOCKS].mean() - sky
        is_significant = rim_excess > sky_scatter / 2 and rim_excess > MIN_RIM_FLUX_FRACTION * window_flux
        return bool(is_significant and core_flux > 2 * rim_excess)


def extract_square(image: NDArray[Any], left: int, bottom: int, side: int) -> Floats:
    """Return a float32 copy of a square region of an image, with NaN beyond the image's edges.

    Args:
        image: `[y, x]` pixel values.
        left: The region's first column, which may be outside the image.
        bottom: The region's first row, which may be outside the image.
        side: The region's side, in pixels.
    """
    overlap = image[max(bottom, 0) : max(bottom + side, 0), max(left, 0) : max(left + side, 0)]
    if overlap.shape == (side, side):
        return overlap.astype(np.float32)
    square = np.full((side, side), np.nan, np.float32)
    height, width = overlap.shape
    first_row, first_column = max(-bottom, 0), max(-left, 0)
    square[first_row : first_row + height, first_column : first_column + width] = overlap
    return square


def _compute_ring_indices(radius: int) -> tuple[Indices, ...]:
    """Return the grid indices of two blocks in each of eight directions: `[opposite, direction, block]`."""
    diagonal = round(DIAGONAL_OFFSET_FRACTION * radius)
    offsets = np.array(
        [
            [(radius, 0), (radius, -1)],
            [(0, radius), (-1, radius)],
            [(diagonal, diagonal - 1), (diagonal - 1, diagonal)],
            [(diagonal, -diagonal), (diagonal - 1, -diagonal - 1)],
        ]
    )
    centre = GRID_BLOCKS // 2
    return tuple(np.moveaxis(np.stack([centre + offsets, centre - 1 - offsets]), -1, 0))


_RIM_INDICES = _compute_ring_indices(RIM_RADIUS_BLOCKS)
_BACKGROUND_INDICES = _compute_ring_indices(BACKGROUND_RADIUS_BLOCKS)


@dataclass(frozen=True, slots=True)
class Source:
    """One catalogued observation and its data. An unknown value is None.

    Attributes:
        name: The name, which is unique within a survey.
        object_id: The observed object, which repeat observations have in common.
        ra: The ICRS right ascension, in degrees.
        dec: The ICRS declination, in degrees.
        z: The redshift.
        z_is_photometric: Whether `z` is a photometric estimate.
        z_quality: The survey's quality code for `z`.
        z_is_reliable: Whether that code marks `z` as reliable.
        snr: The spectrum's signal-to-noise ratio.
        is_best: Whether this is the survey's best spectrum of the object.
        classification: The class in the input file.
        field: The field, plate or tile.
        fibre: The fibre number.
        mask_bits: The survey's image mask at the source's position.
        spectrum: The spectrum.
        photometry: The magnitudes.
        image: The cutout.
        neighbours: The (east, north) offsets in arcseconds of the survey's other sources around the cutout,
            nearest first. It is not a column, and is set only for detectors that use it.
    """

    name: str
    object_id: str | None = None
    ra: float | None = None
    dec: float | None = None
    z: float | None = None
    z_is_photometric: bool | None = None
    z_quality: int | None = None
    z_is_reliable: bool | None = None
    snr: float | None = None
    is_best: bool | None = None
    classification: str | None = None
    field: str | None = None
    fibre: int | None = None
    mask_bits: int | None = None

    spectrum: Spectrum | None = None
    photometry: Photometry | None = None
    image: Cutout | None = None
    neighbours: Doubles | None = None

    def __post_init__(self) -> None:
        if not 0 < len(self.name) <= MAX_NAME_LENGTH or not self.name.isprintable():
            raise ValueError(
                f"a name needs 1 to {MAX_NAME_LENGTH} printable characters, "
                f"got {self.name[:MAX_QUOTED_LENGTH]!r}"
            )
        integer_fields = {"z_quality": self.z_quality, "fibre": self.fibre, "mask_bits": self.mask_bits}
        for field_name, value in integer_fields.items():
            if value and not abs(value) < INT32_LIMIT:
                raise ValueError(f"{field_name} {value} is too large for a 32-bit integer")
        require_position(self.ra, self.dec)

    def drop_photometric_z(self) -> Self:
        """Return the source without its redshift if that is photometric: too coarse for a rest frame."""
        return replace(self, z=None, z_is_photometric=None) if self.z_is_photometric else self


def require_position(ra: float | None, dec: float | None) -> None:
    """Check that `ra` and `dec` are a position in degrees, or are both None.

    Raises:
        ValueError: If only one is None, or either is out of range.
    """
    if ra is None and dec is None:
        return
    if ra is None or dec is None:
        raise ValueError(f"a position needs both RA and Dec, got RA {ra} and Dec {dec}")
    if not (0 <= ra < 360 and -90 <= dec <= 90):
        raise ValueError(f"RA {ra}, Dec {dec} is not a position in degrees")


Data = Spectrum | Photometry | Cutout


def list_field_names(record_type: type[Data | Source]) -> tuple[str, ...]:
    """Return the field names of `record_type`, in declaration order."""
    return tuple(field.name for field in fields(record_type))


DATA_TYPES: dict[Modality, type[Data]] = {"spectrum": Spectrum, "photometry": Photometry, "image": Cutout}
CATALOGUE_FIELDS = tuple(name for name in list_field_names(Source) if name not in (*DATA_TYPES, "neighbours"))
REDSHIFT_FIELDS = ("z", "z_is_photometric", "z_quality", "z_is_reliable")
