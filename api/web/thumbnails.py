"""Thumbnails. They are drawn without matplotlib's figures, because a gallery needs dozens at once."""

import io
from typing import Any, Literal

import numpy as np
from astropy.table import Table
from matplotlib import colormaps
from numpy.typing import NDArray
from PIL import Image

from oddsky.api.plotting.scaling import (
    RESIDUAL_COLORMAP,
    RESIDUAL_LIMIT_SIGMA,
    STAMP_COLORMAP,
    bin_spectrum,
    create_stamp_norm,
    normalize_cutout,
    normalize_reconstruction,
    select_low_noise_bins,
)
from oddsky.api.plotting.style import DATA_COLOUR
from oddsky.schema.records import Cutout, Photometry, Spectrum

StampPart = Literal["pixels", "model", "residual"]

SVG_WIDTH = 300
SVG_HEIGHT = 110
SVG_MARGIN = 4  # above and below, so that the line's width is not clipped
SPECTRUM_LINE_WIDTH = 0.7
PHOTOMETRY_LINE_WIDTH = 2
STAMP_SIDE_PIXELS = 192


def render_spectrum_svg(spectrum: Spectrum) -> str:
    """Return an SVG of the flux of `spectrum`, without its noisy ends."""
    binned = bin_spectrum(spectrum, spectrum.flux, SVG_WIDTH)
    has_error = np.isfinite(binned.error)
    is_drawn = select_low_noise_bins(binned.error, has_error) if has_error.any() else np.isfinite(binned.mean)
    return _render_line_svg(binned.wavelength[is_drawn], binned.mean[is_drawn], SPECTRUM_LINE_WIDTH)


def render_photometry_svg(photometry: Photometry) -> str:
    """Return an SVG of the magnitudes in `photometry` from blue to red, with the brightest at the top."""
    band_indices = np.flatnonzero(np.isfinite(photometry.mag))
    return _render_line_svg(band_indices, -photometry.mag[band_indices], PHOTOMETRY_LINE_WIDTH)


def render_cutout_png(cutout: Cutout) -> bytes:
    """Return a PNG of the stored pixels of `cutout`, with north up."""
    pixels = normalize_cutout(cutout.pixels)
    return _render_north_up_png(_apply_stamp_colormap(pixels, pixels), cutout.cd_arcsec)


def render_reconstruction_png(reconstruction: Table, part: StampPart) -> bytes:
    """Return a PNG of one part of a stamp's reconstruction, with north up.

    Args:
        reconstruction: The table that `find_reconstruction` returns for an image.
        part: The column to draw. `pixels` and `model` have the same stretch.
    """
    stamps = normalize_reconstruction(reconstruction)
    if part == "residual":
        rgba = colormaps[RESIDUAL_COLORMAP](stamps.residual / (2 * RESIDUAL_LIMIT_SIGMA) + 0.5, bytes=True)
    else:
        rgba = _apply_stamp_colormap(stamps.model if part == "model" else stamps.pixels, stamps.pixels)
    return _render_north_up_png(rgba, stamps.cd_arcsec)


def _apply_stamp_colormap(pixels: NDArray[Any], reference_pixels: NDArray[Any]) -> NDArray[np.uint8]:
    """Return `pixels` as RGBA bytes, with the stretch of `reference_pixels`."""
    stretch = create_stamp_norm(reference_pixels)
    return np.asarray(colormaps[STAMP_COLORMAP](stretch(pixels), bytes=True))


def _render_north_up_png(rgba: NDArray[np.uint8], cd_arcsec: NDArray[Any]) -> bytes:
    """Resample an image to STAMP_SIDE_PIXELS square, using its CD matrix, and encode it."""
    height, width, _ = rgba.shape
    input_size = np.array([width, height])
    extent_arcsec = (np.abs(cd_arcsec) @ input_size).max()
    # From output to input pixels. The sign is negative because east is left and a PNG's rows run down.
    matrix = np.linalg.inv(cd_arcsec) * -extent_arcsec / STAMP_SIDE_PIXELS
    offset = input_size / 2 - matrix @ [STAMP_SIDE_PIXELS / 2, STAMP_SIDE_PIXELS / 2]
    image = Image.fromarray(rgba).transform(
        (STAMP_SIDE_PIXELS, STAMP_SIDE_PIXELS),
        Image.Transform.AFFINE,
        np.column_stack([matrix, offset]).ravel().tolist(),
    )
    buffer = io.BytesIO()
    image.save(buffer, "png")
    return buffer.getvalue()


def _render_line_svg(x: NDArray[Any], y: NDArray[Any], line_width: float) -> str:
    """Return an SVG of a line through the points, scaled to fill the image."""
    path_data = ""
    if len(x):
        svg_x = SVG_WIDTH * (x - x.min()) / (np.ptp(x) or 1)
        svg_y = SVG_HEIGHT * (y.max() - y) / (np.ptp(y) or 1)
        points = zip(svg_x.tolist(), svg_y.tolist(), strict=True)
        path_data = "M" + " ".join(f"{left:.1f},{top:.1f}" for left, top in points)
    view_box = f"0 {-SVG_MARGIN} {SVG_WIDTH} {SVG_HEIGHT + 2 * SVG_MARGIN}"
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="{view_box}">'
        f'<path d="{path_data}" fill="none" stroke="{DATA_COLOUR}" stroke-width="{line_width}" '
        'stroke-linejoin="round"/></svg>'
    )
