"""Draws one source's spectrum, magnitudes or stamp on existing axes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from astropy.table import Table
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.transforms import Affine2D
from numpy.typing import NDArray

from oddsky.api.plotting import scaling
from oddsky.api.plotting.style import DATA_COLOUR, MODEL_COLOUR, MUTED_COLOUR
from oddsky.schema.records import Cutout, Photometry, Spectrum
from oddsky.schema.spectral_lines import LINES

STAMP_PANEL_COUNT = 3  # data, model and residual
FLUX_FLOOR_PERCENTILE = 0.5
LABEL_HEADROOM_FRACTION = 0.18  # of the flux range
MIN_LABEL_GAP_FRACTION = 0.012  # of the wavelength range
RESIDUAL_BAND_SIGMA = 3
LABEL_STYLE: dict[str, Any] = {"rotation": 90, "ha": "right", "va": "top", "fontsize": 7, "color": "0.35"}


def draw_spectrum(axes: Axes, spectrum: Spectrum, z: float | None, reconstruction: Table | None) -> None:
    """Draw a spectrum's binned flux and error against observed wavelength.

    Args:
        axes: The axes to draw on.
        spectrum: The spectrum.
        z: The redshift at which to mark the common lines, or None to mark none.
        reconstruction: A table whose column `model` is drawn over the flux, or None.
    """
    wavelength, flux, error = scaling.bin_spectrum(spectrum, spectrum.flux)
    axes.fill_between(wavelength, error, color=MUTED_COLOUR, alpha=0.35, linewidth=0, label="error")
    axes.plot(wavelength, flux, color=DATA_COLOUR, linewidth=0.6, label="data")
    if reconstruction:
        model = scaling.bin_spectrum(spectrum, reconstruction["model"].data)
        axes.plot(model.wavelength, model.mean, color=MODEL_COLOUR, linewidth=0.8, label="model")
    has_flux = np.isfinite(flux)
    if has_flux.any():
        low_noise_flux = flux[scaling.select_low_noise_bins(error, has_flux)]
        min_flux = min(np.percentile(low_noise_flux, FLUX_FLOOR_PERCENTILE), 0)
        max_flux = low_noise_flux.max()
        axes.set_ylim(min_flux, max_flux + LABEL_HEADROOM_FRACTION * ((max_flux - min_flux) or 1))
    axes.set_xlim(*spectrum.air_wavelength[[0, -1]])
    if z is not None:
        _mark_spectral_lines(axes, z)


def draw_residual(axes: Axes, spectrum: Spectrum, residual: NDArray[Any]) -> None:
    """Draw a spectrum's binned residual in units of its error.

    Args:
        axes: The axes to draw on.
        spectrum: The spectrum.
        residual: The flux less the model, for each pixel.
    """
    binned = scaling.bin_spectrum(spectrum, residual)
    axes.axhspan(-RESIDUAL_BAND_SIGMA, RESIDUAL_BAND_SIGMA, color=MUTED_COLOUR, alpha=0.25, linewidth=0)
    axes.plot(binned.wavelength, binned.mean / binned.error, color=DATA_COLOUR, linewidth=0.6)
    axes.set_ylabel("residual / error")


def draw_magnitudes(axes: Axes, photometry: Photometry) -> None:
    """Draw each band's magnitude in `photometry` on `axes`, with the brightest at the top."""
    band_count = len(photometry.bands)
    error = None if photometry.mag_error is None else np.abs(photometry.mag_error)
    axes.errorbar(range(band_count), photometry.mag, error, fmt="o-", color=DATA_COLOUR, linewidth=0.8)
    axes.set_xticks(range(band_count), photometry.bands)
    axes.set(title="magnitudes", xlim=(-0.5, band_count - 0.5))
    axes.invert_yaxis()


def draw_stamp(panels: Sequence[Axes], cutout: Cutout, reconstruction: Table | None) -> None:
    """Draw a stamp and its model on one stretch, and the residual.

    Args:
        panels: STAMP_PANEL_COUNT axes: for the data, the model and the residual.
        cutout: The stored cutout. It is drawn, on the first panel only, if there is no reconstruction.
        reconstruction: The table that `find_reconstruction` returns for an image, or None.
    """
    data_axes, model_axes, residual_axes = panels
    if not reconstruction:
        pixels = scaling.normalize_cutout(cutout.pixels)
        _draw_north_up(data_axes, pixels, cutout.cd_arcsec, "stamp", scaling.create_stamp_norm(pixels))
        return
    stamps = scaling.normalize_reconstruction(reconstruction)
    stamp_norm = scaling.create_stamp_norm(stamps.pixels)
    _draw_north_up(data_axes, stamps.pixels, stamps.cd_arcsec, "stamp", stamp_norm)
    _draw_north_up(model_axes, stamps.model, stamps.cd_arcsec, "model", stamp_norm)
    limit = scaling.RESIDUAL_LIMIT_SIGMA
    _draw_north_up(
        residual_axes,
        stamps.residual,
        stamps.cd_arcsec,
        f"residual, ±{limit} x noise",
        Normalize(-limit, limit),
        scaling.RESIDUAL_COLORMAP,
    )


def _draw_north_up(
    axes: Axes,
    pixels: NDArray[Any],
    cd_arcsec: NDArray[Any],
    title: str,
    norm: Normalize,
    colormap: str = scaling.STAMP_COLORMAP,
) -> None:
    """Draw an image with north up and east left, on axes in arcseconds from its centre."""
    height, width = pixels.shape
    (east_per_x, east_per_y), (north_per_x, north_per_y) = cd_arcsec
    to_centre = Affine2D().translate(-(width - 1) / 2, -(height - 1) / 2)
    to_sky = Affine2D.from_values(east_per_x, north_per_x, east_per_y, north_per_y, 0, 0)
    transform = to_centre + to_sky + axes.transData
    axes.imshow(
        pixels, cmap=colormap, norm=norm, origin="lower", interpolation="nearest", transform=transform
    )
    radius_arcsec = (np.abs(cd_arcsec) @ [width, height]).max() / 2
    axes.set(xlim=(radius_arcsec, -radius_arcsec), ylim=(-radius_arcsec, radius_arcsec), title=title)


def _mark_spectral_lines(axes: Axes, z: float) -> None:
    """Mark the lines in range, and label those whose labels would not overlap another or the axis."""
    min_wavelength, max_wavelength = axes.get_xlim()
    min_gap = MIN_LABEL_GAP_FRACTION * (max_wavelength - min_wavelength)
    occupied_wavelengths = [min_wavelength]
    for line in LINES:
        wavelength = line.wavelength * (1 + z)
        if not min_wavelength < wavelength < max_wavelength:
            continue
        axes.axvline(wavelength, color=MUTED_COLOUR, linewidth=0.5, linestyle=":", zorder=0)
        if all(abs(wavelength - occupied) > min_gap for occupied in occupied_wavelengths):
            occupied_wavelengths.append(wavelength)
            axes.text(wavelength, 0.99, line.label, transform=axes.get_xaxis_transform(), **LABEL_STYLE)
