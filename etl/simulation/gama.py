"""Simulated AAOmega spectra, in GAMA's file format."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from astropy.io import fits
from numpy.random import Generator

from oddsky.etl.simulation import spectral_model
from oddsky.etl.simulation.anomalous_spectra import SPECTRUM_ANOMALIES
from oddsky.etl.simulation.population import Galaxy
from oddsky.schema.records import Doubles, Floats

PIXEL_COUNT = 4954
REFERENCE_PIXEL = 2477.0  # 1-based, as CRPIX1 is
STEP_ANGSTROMS = 1.03595
MEAN_CENTRAL_ANGSTROMS = 6292.3
FIBRES_PER_FIELD = 392
R_BAND_ANGSTROMS, R_BAND_HALF_WIDTH_ANGSTROMS = 6200, 600
UNIT_FLUX_MAGNITUDE = 21.13  # the AB magnitude of 1e-17 erg/s/cm2/A at R_BAND_ANGSTROMS
SNR_BAND_ANGSTROMS, SNR_BAND_HALF_WIDTH_ANGSTROMS = 5500, 1000
# Line fluxes relative to the sky's continuum, by wavelength in angstroms.
SKY_LINES = {5577.3: 300.0, 5892.9: 60.0, 6300.3: 90.0, 6363.8: 30.0}
# The rest of the red sky: the start and stop wavelength of each band, and the flux of its lines.
HYDROXYL_BANDS = ((6830, 6980, 15), (7240, 7530, 30), (7710, 8060, 45), (8280, 8550, 60), (8620, 8860, 70))
HYDROXYL_SPACING_ANGSTROMS = 27


@dataclass(frozen=True)
class Target:
    """A galaxy that is observed with a fibre.

    Attributes:
        galaxy: Its true properties.
        index: Its 0-based index among all of the simulation's spectra.
        ra: Right ascension, in degrees.
        dec: Declination, in degrees.
        anomaly: A key of SPECTRUM_ANOMALIES, or None.
    """

    galaxy: Galaxy
    index: int
    ra: float
    dec: float
    anomaly: str | None

    @property
    def field(self) -> str:
        """The field's name, whose prefix marks it as simulated."""
        return f"SIM_Y1_{self.index // FIBRES_PER_FIELD + 1:03}"

    @property
    def fibre(self) -> int:
        """The fibre's 1-based number in its field."""
        return self.index % FIBRES_PER_FIELD + 1

    @property
    def specid(self) -> str:
        """The spectrum's name: field, then fibre."""
        return f"{self.field}_{self.fibre:03}"


def write_spectrum(output_directory: Path, target: Target, rng: Generator) -> None:
    """Simulate an observation, with a median S/N near GAMA's 6, and write it.

    Args:
        output_directory: The file is written to FIELD/SPECID.fit under this directory.
        target: The galaxy to observe.
        rng: The random generator.
    """
    central_wavelength = rng.normal(MEAN_CENTRAL_ANGSTROMS, 0.5)
    wavelength = central_wavelength + (np.arange(PIXEL_COUNT) + 1 - REFERENCE_PIXEL) * STEP_ANGSTROMS
    flux = _simulate_fibre_flux(target, wavelength, rng)
    sky, throughput = _compute_sky(wavelength), _compute_throughput(wavelength)
    error = 0.8 * rng.lognormal(0, 0.35) * np.sqrt((sky + 0.02 * flux) / throughput)
    flux += error * rng.standard_normal(PIXEL_COUNT)
    target_rows = np.array([flux, error, flux * throughput, error * throughput], np.float32)
    sky_row = (50 * sky * throughput).astype(np.float32)
    _mask_bad_pixels(target_rows, rng)

    stored_flux, stored_error, *_ = target_rows
    is_in_snr_band = np.abs(wavelength - SNR_BAND_ANGSTROMS) < SNR_BAND_HALF_WIDTH_ANGSTROMS
    snr = float(np.nanmedian((stored_flux / stored_error)[is_in_snr_band]))
    hdu = fits.PrimaryHDU(np.vstack([target_rows, sky_row]), _build_header(target, central_wavelength, snr))
    field_directory = output_directory / target.field
    field_directory.mkdir(parents=True, exist_ok=True)
    hdu.writeto(field_directory / f"{target.specid}.fit", output_verify="ignore")


def _simulate_fibre_flux(target: Target, wavelength: Doubles, rng: Generator) -> Doubles:
    """Return the noiseless flux in the fibre, in 1e-17 erg/s/cm2/A."""
    galaxy = target.galaxy
    rest_wavelength = wavelength / (1 + galaxy.z)
    flux = spectral_model.compute_spectrum(galaxy, rest_wavelength)
    if target.anomaly:
        flux = SPECTRUM_ANOMALIES[target.anomaly](rest_wavelength, flux, galaxy.z, rng)
    flux *= (wavelength / R_BAND_ANGSTROMS) ** rng.normal(0, 0.12)  # flux calibration error
    # A fibre collects a smaller fraction of the flux of a brighter, larger galaxy.
    fibre_magnitude = 19.3 + 0.6 * (galaxy.mag_r - 19.3)
    is_in_r_band = np.abs(wavelength - R_BAND_ANGSTROMS) < R_BAND_HALF_WIDTH_ANGSTROMS
    flux *= 10 ** (-0.4 * (fibre_magnitude - UNIT_FLUX_MAGNITUDE)) / np.median(flux[is_in_r_band])
    return flux


def _mask_bad_pixels(rows: Floats, rng: Generator) -> None:
    """Set both ends of the spectrum and one short gap to NaN, in place."""
    gap_start = rng.integers(PIXEL_COUNT)
    rows[:, : rng.integers(5, 25)] = np.nan
    rows[:, -rng.integers(5, 25) :] = np.nan
    rows[:, gap_start : gap_start + rng.integers(8)] = np.nan


def _compute_sky(wavelength: Doubles) -> Doubles:
    hydroxyl_lines = {
        float(centre): line_flux * (0.6 + 0.4 * np.sin(centre))
        for start, stop, line_flux in HYDROXYL_BANDS
        for centre in range(start, stop, HYDROXYL_SPACING_ANGSTROMS)
    }
    return 1 + spectral_model.render_lines(wavelength, SKY_LINES | hydroxyl_lines, sigma_km_s=0)


def _compute_throughput(wavelength: Doubles) -> Doubles:
    """Return the relative throughput, which is low in the far blue and where the two arms are spliced."""
    blue_cutoff = 0.03 + 0.97 / (1 + np.exp((4350 - wavelength) / 220))
    splice_dip = 1 - 0.5 * np.exp(-0.5 * ((wavelength - 5700) / 70) ** 2)
    return np.asarray(blue_cutoff * splice_dip)


def _build_header(target: Target, central_wavelength: float, snr: float) -> fits.Header:
    return fits.Header(
        [
            ("ORIGIN", "oddsky", "Source of the data"),
            ("SIMULATE", True, "This spectrum is simulated"),
            ("CTYPE1", "Wavelength"),
            ("CUNIT1", "Angstrom"),
            ("CRPIX1", REFERENCE_PIXEL),
            ("CRVAL1", central_wavelength),
            ("CD1_1", STEP_ANGSTROMS),
            ("ROW1", "Spectrum", "10^-17 erg/s/cm^2/A"),
            ("ROW2", "Error"),
            ("ROW3", "Spectrum_nocalib"),
            ("ROW4", "Error_nocalib"),
            ("ROW5", "Sky"),
            ("FIELDID", target.field),
            ("FIBRE", target.fibre),
            ("SPECID", target.specid),
            ("CATAID", target.index + 1),
            ("RA", round(target.ra, 5)),
            ("DEC", round(target.dec, 5)),
            ("Z", round(target.galaxy.z, 5)),
            ("NQ", 4 if snr > 3 else 3),
            ("PROB", 0.99),
            ("SN", round(snr, 2)),
            ("IS_SBEST", True),
        ]
    )
