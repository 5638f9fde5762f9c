"""Simulated ugri magnitudes, and anomalies to inject into them."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from oddsky.etl.simulation import spectral_model
from oddsky.etl.simulation.population import Galaxy
from oddsky.schema.records import Doubles

# Takes magnitudes in order of wavelength and a random generator, and returns the anomalous magnitudes.
PhotometryAnomaly = Callable[[Doubles, Generator], Doubles]

BANDS = "ugri"
R_BAND_INDEX = BANDS.index("r")
BLUE_EDGES_ANGSTROMS = np.array([3250.0, 4100.0, 5550.0, 6900.0])
RED_EDGES_ANGSTROMS = np.array([3850.0, 5450.0, 6950.0, 8400.0])
SAMPLE_WAVELENGTHS = np.linspace(BLUE_EDGES_ANGSTROMS, RED_EDGES_ANGSTROMS, 12).T  # [band, sample]
LIMITING_MAGNITUDES = np.array([24.2, 25.1, 25.0, 23.7])  # 5 sigma (Kuijken et al. 2019)
EXTINCTION_PER_REDDENING = np.array([4.239, 3.303, 2.285, 1.698])
NON_DETECTION_MAGNITUDE = 99.0
MAGNITUDES_PER_RELATIVE_FLUX = 1.0857  # 2.5 / ln 10
QUASAR_COLOURS = (0.25, 0.1, 0, -0.08)  # ugri magnitudes relative to r


def compute_true_magnitudes(galaxy: Galaxy) -> Doubles:
    """Return the total AB magnitudes of `galaxy` in BANDS, through top-hat filters."""
    flux = spectral_model.compute_continuum(galaxy, SAMPLE_WAVELENGTHS / (1 + galaxy.z)).mean(axis=1)
    rest_centres, line_fluxes = np.array(list(spectral_model.compute_emission_lines(galaxy).items())).T
    centres = rest_centres * (1 + galaxy.z)
    is_in_band = (BLUE_EDGES_ANGSTROMS[:, None] < centres) & (centres < RED_EDGES_ANGSTROMS[:, None])
    flux += is_in_band @ line_fluxes * (1 + galaxy.z) / (RED_EDGES_ANGSTROMS - BLUE_EDGES_ANGSTROMS)
    band_centres = (BLUE_EDGES_ANGSTROMS + RED_EDGES_ANGSTROMS) / 2
    magnitudes = -2.5 * np.log10(flux * band_centres**2)
    return np.asarray(magnitudes - magnitudes[R_BAND_INDEX] + galaxy.mag_r)


def simulate_gaap_columns(true_magnitudes: Doubles, radius: Doubles, rng: Generator) -> dict[str, Doubles]:
    """Return KiDS's GAaP magnitude, error and extinction columns, by column name.

    Args:
        true_magnitudes: `[galaxy, band]` total AB magnitudes.
        radius: Each galaxy's half-light radius, in arcseconds.
        rng: The random generator.
    """
    shape = true_magnitudes.shape
    extinction = np.broadcast_to(rng.uniform(0.02, 0.05) * EXTINCTION_PER_REDDENING, shape)
    common_noise = rng.standard_normal(shape)  # the two apertures have most of their pixels in common
    arrays_by_prefix = {"EXTINCTION_": extinction}
    for infix, aperture_arcsec, extinction_correction in (("", 0.7, extinction), ("1p0_", 1.0, 0)):
        aperture_loss = 2.5 * np.log10(1 + 0.25 * (radius / aperture_arcsec) ** 2)[:, None]
        true_flux = 10 ** (-0.4 * (true_magnitudes + aperture_loss + extinction))
        error = 10 ** (-0.4 * LIMITING_MAGNITUDES) / 5 * aperture_arcsec
        calibration_factor = rng.normal(1, 0.01, shape)
        noise = error * (0.9 * common_noise + 0.44 * rng.standard_normal(shape))
        flux = true_flux * calibration_factor + noise
        clipped_flux = np.maximum(flux, error)
        arrays_by_prefix[f"MAG_GAAP_{infix}"] = np.where(
            flux > error, -2.5 * np.log10(clipped_flux) - extinction_correction, NON_DETECTION_MAGNITUDE
        )
        arrays_by_prefix[f"MAGERR_GAAP_{infix}"] = MAGNITUDES_PER_RELATIVE_FLUX * error / clipped_flux
    return {
        prefix + band: array[:, band_index].astype(np.float32)
        for prefix, array in arrays_by_prefix.items()
        for band_index, band in enumerate(BANDS)
    }


def _apply_quasar_colours(magnitudes: Doubles, rng: Generator) -> Doubles:
    """Replace the colours by the nearly flat ones of an accretion disc."""
    band_count = len(magnitudes)
    band_positions = np.linspace(0, len(QUASAR_COLOURS) - 1, band_count)
    colours = np.interp(band_positions, range(len(QUASAR_COLOURS)), QUASAR_COLOURS)
    return np.asarray(magnitudes[band_count // 2] + colours + rng.normal(0, 0.08, band_count))


def _add_emission_line(magnitudes: Doubles, rng: Generator) -> Doubles:
    """Add an emission line that about doubles the flux in one band, as in a green pea galaxy."""
    brightening = rng.uniform(0.7, 1.3)
    anomalous_magnitudes = magnitudes.copy()
    anomalous_magnitudes[rng.integers(1, len(magnitudes))] -= brightening
    return anomalous_magnitudes


def _add_ultraviolet_flare(magnitudes: Doubles, rng: Generator) -> Doubles:
    """Make the bluest band brighter than the next, as if a transient occurred during its exposure."""
    return np.append(magnitudes[1] - rng.uniform(0.3, 1.2), magnitudes[1:])


# The keys are stored in the `oddity` column, and their order affects what a seed generates.
PHOTOMETRY_ANOMALIES: dict[str, PhotometryAnomaly] = {
    "quasar": _apply_quasar_colours,
    "line_in_one_band": _add_emission_line,
    "ultraviolet_flare": _add_ultraviolet_flare,
}
