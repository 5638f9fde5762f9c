"""Injection of the simulator's anomalies into copies of real sources."""

import copy
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.ndimage import gaussian_filter

from oddsky.etl.simulation.anomalous_spectra import SPECTRUM_ANOMALIES
from oddsky.etl.simulation.images import IMAGE_ANOMALIES, PIXEL_SCALE_ARCSEC, SEEING_ARCSEC, rotate_offsets
from oddsky.etl.simulation.photometry import MAGNITUDES_PER_RELATIVE_FLUX, PHOTOMETRY_ANOMALIES
from oddsky.schema.enums import Modality
from oddsky.schema.gaussian import MAD_PER_SIGMA, ROUNDED_FWHM_PER_SIGMA
from oddsky.schema.records import Cutout, Source

IMAGE_ANOMALY_SNR = 20.0  # through a matched filter
DEFAULT_FWHM_PIXELS = SEEING_ARCSEC / PIXEL_SCALE_ARCSEC
PEAK_WINDOW_PIXELS = 4


class Injector(NamedTuple):
    """The anomalies of one modality.

    Attributes:
        inject: Takes an anomaly's name, a source and a random generator, and returns a modified copy.
        anomalies: The names that `inject` accepts.
    """

    inject: Callable[[str, Source, Generator], Source]
    anomalies: Collection[str]


def estimate_snr(source: Source) -> float:
    """Return the S/N of the centre of a `source`'s cutout, or of its median band, or of its spectrum.

    The result is NaN if the S/N is unknown.
    """
    if cutout := source.image:
        central_pixels = cutout.extract_window(PEAK_WINDOW_PIXELS).pixels - np.nanmedian(cutout.pixels)
        return float(np.fmax.reduce(central_pixels, axis=None) / _estimate_pixel_noise(cutout))
    if source.photometry:
        errors = source.photometry.mag_error
        if errors is None or not (errors > 0).any():
            return np.nan
        return float(MAGNITUDES_PER_RELATIVE_FLUX / np.median(errors[errors > 0]))
    return np.nan if source.snr is None else source.snr


def _inject_into_spectrum(anomaly: str, source: Source, rng: Generator) -> Source:
    """Inject a spectral anomaly. Where it attenuates the original flux, new noise replaces the lost noise."""
    spectrum, z = source.spectrum, source.z
    assert spectrum
    assert z is not None
    rest_wavelength = spectrum.air_wavelength / (1 + z)
    median_flux = abs(np.median(spectrum.flux[spectrum.good]))
    # An anomaly computes `scale * flux + offset`, so two calls with the same random draws give both terms.
    add_anomaly = SPECTRUM_ANOMALIES[anomaly]
    scale_plus_offset = add_anomaly(rest_wavelength, np.ones_like(rest_wavelength), z, copy.deepcopy(rng))
    offset = add_anomaly(rest_wavelength, np.zeros_like(rest_wavelength), z, rng)
    scale = scale_plus_offset - offset
    noise = spectrum.error * np.sqrt(np.maximum(1 - scale**2, 0)) * rng.standard_normal(len(rest_wavelength))
    flux = (scale * spectrum.flux + median_flux * offset + noise).astype(np.float32)
    error = (spectrum.error * np.maximum(scale, 1)).astype(np.float32)
    return replace(source, spectrum=replace(spectrum, flux=flux, error=error))


def _inject_into_photometry(anomaly: str, source: Source, rng: Generator) -> Source:
    """Inject a colour anomaly equally into both apertures. A missing band stays missing."""
    photometry = source.photometry
    assert photometry
    valid_bands = np.flatnonzero(np.isfinite(photometry.mag))
    interpolated_mag = np.interp(np.arange(len(photometry.mag)), valid_bands, photometry.mag[valid_bands])
    offset = (PHOTOMETRY_ANOMALIES[anomaly](interpolated_mag, rng) - interpolated_mag).astype(np.float32)
    aperture_mag = None if photometry.aperture_mag is None else photometry.aperture_mag + offset
    return replace(
        source, photometry=replace(photometry, mag=photometry.mag + offset, aperture_mag=aperture_mag)
    )


def _inject_into_image(anomaly: str, source: Source, rng: Generator) -> Source:
    """Inject an image anomaly, scaled to span as many PSF widths as it does in the simulation."""
    cutout = source.image
    assert cutout
    fwhm_pixels = cutout.psf_fwhm / cutout.pixel_scale if cutout.psf_fwhm else DEFAULT_FWHM_PIXELS
    rows, columns = np.meshgrid(*map(np.arange, cutout.pixels.shape), indexing="ij")
    north = (rows - cutout.y) * SEEING_ARCSEC / fwhm_pixels
    east = (columns - cutout.x) * SEEING_ARCSEC / fwhm_pixels
    along, across = rotate_offsets(east, north, rng.uniform(0, 360))
    profile = gaussian_filter(
        IMAGE_ANOMALIES[anomaly](along, across, rng), fwhm_pixels / ROUNDED_FWHM_PER_SIGMA
    )
    anomaly_flux = profile * IMAGE_ANOMALY_SNR * _estimate_pixel_noise(cutout) / np.linalg.norm(profile)
    return replace(source, image=replace(cutout, pixels=(cutout.pixels + anomaly_flux).astype(np.float32)))


def _estimate_pixel_noise(cutout: Cutout) -> float:
    """Return the 1-sigma noise, from the differences between pixels that are two rows apart."""
    differences = np.abs(cutout.pixels[2:] - cutout.pixels[:-2]).astype(float)
    return float(np.median(differences[differences > 0]) / (MAD_PER_SIGMA * np.sqrt(2)))


INJECTORS: dict[Modality, Injector] = {
    "spectrum": Injector(_inject_into_spectrum, SPECTRUM_ANOMALIES),
    "photometry": Injector(_inject_into_photometry, PHOTOMETRY_ANOMALIES),
    "image": Injector(_inject_into_image, IMAGE_ANOMALIES),
}
