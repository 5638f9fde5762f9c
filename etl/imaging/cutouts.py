"""Extraction of cutouts from images of any size, which are read one strip of rows at a time."""

from collections.abc import Iterator, Sequence

import numpy as np
from astropy.coordinates import SkyCoord

from oddsky.etl.imaging.image import Image
from oddsky.schema.records import MAX_CUTOUT_SIDE, Cutout, Doubles, Floats, Indices, extract_square

CUTOUT_SIDES = (32, 64, 128, 256)  # in pixels; the first is that of D'Addona et al. 2020
STRIP_BYTES = 32 * 2**20
BYTES_PER_PIXEL = 4


def extract_cutouts(
    image: Image, ra: Sequence[float], dec: Sequence[float], size: int | None
) -> Iterator[tuple[int, Cutout]]:
    """Extract a cutout at each position that lies on an image. The pixels equal astropy's Cutout2D's.

    Args:
        image: An open image.
        ra: Right ascensions, in degrees.
        dec: Declinations, in degrees.
        size: The side of every cutout, in pixels. If None, it is the smallest of SIDES that holds the galaxy.

    Yields:
        The index of a position and its cutout, not in index order.
    """
    height, width = image.hdu.shape
    coordinates = SkyCoord(np.array(ra), np.array(dec), unit="deg")
    x, y = image.wcs.world_to_pixel(coordinates)
    pending_indices = np.flatnonzero((x >= -0.5) & (x < width - 0.5) & (y >= -0.5) & (y < height - 0.5))
    pending_indices = pending_indices[np.argsort(y[pending_indices], kind="stable")]
    cd_matrices = image.compute_cd_matrices(coordinates)
    for side in [size] if size else CUTOUT_SIDES:
        can_grow = not size and side < CUTOUT_SIDES[-1]
        # `has_flux_outside` needs a cutout twice as wide as the window that it tests.
        read_side = 2 * side if can_grow else side
        cutouts = _iter_cutouts(
            image, x[pending_indices], y[pending_indices], cd_matrices[pending_indices], read_side
        )
        oversized_indices = []
        for index, cutout in zip(pending_indices.tolist(), cutouts, strict=True):
            if can_grow and cutout.has_flux_outside(side):
                oversized_indices.append(index)
            else:
                yield index, cutout.extract_window(side)
        pending_indices = np.array(oversized_indices, int)


def convert_to_cutout(image: Image) -> Cutout:
    """Return the entire `image` as a cutout, with its source at the centre.

    Raises:
        ValueError: If a side of the image exceeds MAX_CUTOUT_SIDE.
    """
    height, width = image.hdu.shape
    if max(height, width) > MAX_CUTOUT_SIDE:
        raise ValueError(
            f"at {width} x {height} pixels the image is over the limit of {MAX_CUTOUT_SIDE} for a ready-made "
            "cutout, and the survey has no sources to extract from it. Ingest its catalogue first"
        )
    x, y = (width - 1) / 2, (height - 1) / 2
    [cd_matrix] = image.compute_cd_matrices(image.wcs.pixel_to_world([x], [y]).icrs)
    planes = [plane.astype(np.float32) for plane in image.read_rows(slice(None))]
    return _build_cutout(image, planes, x, y, cd_matrix)


def _iter_cutouts(image: Image, x: Doubles, y: Doubles, cd_matrices: Doubles, side: int) -> Iterator[Cutout]:
    left, bottom = np.ceil([x - side / 2, y - side / 2]).astype(int)
    squares = _iter_squares(image, left, bottom, side)
    for planes, local_x, local_y, cd_matrix in zip(
        squares, (x - left).tolist(), (y - bottom).tolist(), cd_matrices, strict=True
    ):
        yield _build_cutout(image, planes, local_x, local_y, cd_matrix)


def _build_cutout(image: Image, planes: list[Floats], x: float, y: float, cd_matrix: Doubles) -> Cutout:
    pixels, *error_planes = planes
    return Cutout(
        pixels,
        x,
        y,
        cd_matrix,
        band=image.band,
        flux_unit=image.flux_unit,
        error=image.convert_to_errors(error_planes[0]) if error_planes else None,
        psf_fwhm=image.psf.fwhm,
        psf_beta=image.psf.beta,
        psf_origin=image.psf.origin,
    )


def _iter_squares(image: Image, left: Indices, bottom: Indices, side: int) -> Iterator[list[Floats]]:
    """Yield each square's planes, reading only the necessary rows. `bottom` must be ascending."""
    if not len(left):
        return
    height, width = image.hdu.shape
    rows_per_strip = max(STRIP_BYTES // (BYTES_PER_PIXEL * width), side)
    # A strip ends when it is full, or at a gap between squares.
    is_strip_end = (np.diff(bottom // rows_per_strip) > 0) | (np.diff(bottom) > side)
    for indices in np.split(np.arange(len(left)), np.flatnonzero(is_strip_end) + 1):
        start_row = max(bottom[indices[0]], 0)
        stop_row = min(bottom[indices[-1]] + side, height)
        strips = image.read_rows(slice(start_row, stop_row))
        for row, column in zip((bottom[indices] - start_row).tolist(), left[indices].tolist(), strict=True):
            yield [extract_square(strip, column, row, side) for strip in strips]
        del strips  # frees the memory before the next strip is read
