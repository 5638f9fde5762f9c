"""Simulated r-band images of galaxies, and anomalies to inject into them."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from scipy.ndimage import gaussian_filter

from oddsky.etl.simulation.population import Galaxy
from oddsky.schema.gaussian import ROUNDED_FWHM_PER_SIGMA
from oddsky.schema.records import Doubles, Floats

# Takes offsets from the galaxy in arcseconds, along and across an axis, and a random generator. Returns
# the surface brightness of the anomaly, in arbitrary units.
ImageAnomaly = Callable[[Doubles, Doubles, Generator], Doubles]

PIXEL_SCALE_ARCSEC = 0.2
SEEING_ARCSEC = 0.7
GAUSSIAN_BETA = 50.0  # a Moffat profile with this index approximates the simulated Gaussian PSF
PIXEL_NOISE = 2.3e-12  # 5 sigma in a 2-arcsecond aperture is r = 25, at KiDS's zero point of 0
RENDER_RADIUS_PIXELS = 40
TAPER_WIDTH_PIXELS = 10


def add_galaxy(
    image: Floats, x: float, y: float, galaxy: Galaxy, anomaly: str | None, rng: Generator
) -> None:
    """Add a galaxy's flux to an image, in place.

    Args:
        image: Pixels with north up and east left.
        x: The galaxy's 0-based column, at least RENDER_RADIUS_PIXELS from the edges.
        y: The galaxy's 0-based row, with the same margin.
        galaxy: Its true properties.
        anomaly: A key of IMAGE_ANOMALIES, or None.
        rng: The random generator.
    """
    offsets = np.arange(-RENDER_RADIUS_PIXELS, RENDER_RADIUS_PIXELS + 1)
    east = -PIXEL_SCALE_ARCSEC * (offsets + round(x) - x)[None, :]
    north = PIXEL_SCALE_ARCSEC * (offsets + round(y) - y)[:, None]
    profile = _normalize_flux(
        _render_sersic(
            east, north, galaxy.radius, galaxy.sersic_index, galaxy.axis_ratio, galaxy.position_angle
        )
    )
    if anomaly:
        along, across = rotate_offsets(east, north, rng.uniform(0, 360))
        flux_fraction = rng.uniform(0.15, 0.35)
        profile += flux_fraction * _normalize_flux(IMAGE_ANOMALIES[anomaly](along, across, rng))
    # The profile is tapered to zero, so that the edge of the rendered square is invisible.
    radius_pixels = np.hypot(east, north) / PIXEL_SCALE_ARCSEC
    taper = np.clip((RENDER_RADIUS_PIXELS - radius_pixels) / TAPER_WIDTH_PIXELS, 0, 1)
    rows = slice(round(y) - RENDER_RADIUS_PIXELS, round(y) + RENDER_RADIUS_PIXELS + 1)
    columns = slice(round(x) - RENDER_RADIUS_PIXELS, round(x) + RENDER_RADIUS_PIXELS + 1)
    image[rows, columns] += 10 ** (-0.4 * galaxy.mag_r) * profile * taper


def add_seeing_and_noise(image: Floats, rng: Generator) -> Floats:
    """Return `image` convolved with the PSF, plus sky noise drawn from `rng`."""
    blurred_image = gaussian_filter(image, SEEING_ARCSEC / ROUNDED_FWHM_PER_SIGMA / PIXEL_SCALE_ARCSEC)
    return np.asarray(blurred_image + np.float32(PIXEL_NOISE) * rng.standard_normal(image.shape, np.float32))


def rotate_offsets(east: Doubles, north: Doubles, position_angle: float) -> tuple[Doubles, Doubles]:
    """Convert `east` and `north` to offsets along and across `position_angle` (degrees east of north)."""
    sine, cosine = np.sin(np.radians(position_angle)), np.cos(np.radians(position_angle))
    return east * sine + north * cosine, east * cosine - north * sine


def _render_sersic(
    east: Doubles,
    north: Doubles,
    radius: float,
    sersic_index: float,
    axis_ratio: float,
    position_angle: float,
) -> Doubles:
    """Return a Sersic profile whose cusp is softened over a third of a pixel. Lengths are in arcseconds."""
    major, minor = rotate_offsets(east, north, position_angle)
    distance = np.sqrt(major**2 + (minor / axis_ratio) ** 2 + (PIXEL_SCALE_ARCSEC / 3) ** 2)
    return np.asarray(np.exp(-(2 * sersic_index - 1 / 3) * (distance / radius) ** (1 / sersic_index)))


def _render_ring(along: Doubles, across: Doubles, rng: Generator) -> Doubles:
    """Return a ring of star formation, as after a head-on collision."""
    axis_ratio, radius = rng.uniform(0.7, 1), rng.uniform(1.6, 2.6)
    return _evaluate_gaussian(np.hypot(along, across / axis_ratio) - radius, sigma=0.15)


def _render_arc(along: Doubles, across: Doubles, rng: Generator) -> Doubles:
    """Return the lensed image of a background galaxy."""
    radius, sigma_radians = rng.uniform(1.2, 2.4), rng.uniform(0.4, 0.8)
    radial_profile = _evaluate_gaussian(np.hypot(along, across) - radius, sigma=0.1)
    return radial_profile * _evaluate_gaussian(np.arctan2(across, along), sigma_radians)


def _render_tail(along: Doubles, across: Doubles, rng: Generator) -> Doubles:
    """Return a curved tidal tail."""
    curvature = rng.uniform(0.1, 0.25)
    transverse_profile = _evaluate_gaussian(across - curvature * along**2, sigma=0.25)
    return transverse_profile * _evaluate_gaussian(along - 2, sigma=0.9)


def _render_second_nucleus(along: Doubles, across: Doubles, rng: Generator) -> Doubles:
    """Return the second nucleus of a late-stage merger."""
    separation = rng.uniform(0.9, 1.6)
    return _render_sersic(
        along - separation, across, radius=0.3, sersic_index=2, axis_ratio=1, position_angle=0
    )


def _evaluate_gaussian(offset: Doubles, sigma: float) -> Doubles:
    return np.exp(-0.5 * (offset / sigma) ** 2)


def _normalize_flux(profile: Doubles) -> Doubles:
    return np.asarray(profile / profile.sum())


# The keys are stored in the `oddity` column, and their order affects what a seed generates.
IMAGE_ANOMALIES: dict[str, ImageAnomaly] = {
    "ring": _render_ring,
    "arc": _render_arc,
    "tail": _render_tail,
    "double_nucleus": _render_second_nucleus,
}
