"""Anomalies to inject into a spectrum."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from oddsky.etl.simulation import spectral_model
from oddsky.etl.simulation.population import Galaxy, draw_galaxy
from oddsky.etl.simulation.spectral_model import REFERENCE_ANGSTROMS
from oddsky.schema.records import Doubles
from oddsky.schema.spectral_lines import SPEED_OF_LIGHT_KM_S

# Takes ascending rest wavelengths in angstroms, a flux of about 1, the redshift and a random generator,
# and returns the anomalous flux. The result is linear in the input flux, which `injection` relies on.
SpectrumAnomaly = Callable[[Doubles, Doubles, float, Generator], Doubles]

# Relative strengths, by wavelength in angstroms.
CORONAL_LINE_RATIOS = {5302.9: 0.7, 5720.7: 0.5, 6087.0: 0.8, 6374.5: 1.0, 4685.7: 0.6}
TITANIUM_OXIDE_BAND_HEADS = {
    4954: 0.3, 5167: 0.35, 5448: 0.3, 5847: 0.45, 6159: 0.5, 6651: 0.45, 7054: 0.55, 7589: 0.45, 8432: 0.25,
}  # fmt: skip
BAND_DECAY_ANGSTROMS = 170
M_DWARF_KELVIN = 3100


def _add_broad_lines(rest_wavelength: Doubles, flux: Doubles, _z: float, rng: Generator) -> Doubles:
    """Add a type 1 AGN: Balmer lines thousands of km/s wide, on a blue continuum."""
    equivalent_width = rng.uniform(120, 400)
    line_fluxes = {centre: equivalent_width * ratio for centre, ratio in spectral_model.BALMER_RATIOS.items()}
    lines = spectral_model.render_lines(rest_wavelength, line_fluxes, sigma_km_s=rng.uniform(1200, 3000))
    power_law = rng.uniform(0.2, 1) * (rest_wavelength / REFERENCE_ANGSTROMS) ** -1.5
    return np.asarray(flux + lines + power_law)


def _add_extreme_emission(rest_wavelength: Doubles, flux: Doubles, _z: float, rng: Generator) -> Doubles:
    """Add a metal-poor starburst that outshines its host."""
    starburst = replace(
        _draw_star_forming_galaxy(rng, h_alpha_width=rng.uniform(400, 1200)),
        young=0.9,
        middle_aged=0.1,
        dust=0.05,
        metallicity=0.0,
    )
    return 0.2 * flux + 0.8 * spectral_model.compute_spectrum(starburst, rest_wavelength)


def _add_coronal_lines(rest_wavelength: Doubles, flux: Doubles, _z: float, rng: Generator) -> Doubles:
    """Add lines of highly ionised iron, as seen after a tidal disruption event."""
    equivalent_width = rng.uniform(10, 25)
    line_fluxes = {centre: equivalent_width * ratio for centre, ratio in CORONAL_LINE_RATIOS.items()}
    return flux + spectral_model.render_lines(rest_wavelength, line_fluxes, sigma_km_s=200)


def _add_double_peaks(rest_wavelength: Doubles, flux: Doubles, _z: float, rng: Generator) -> Doubles:
    """Add emission lines that are split into an approaching and a receding component."""
    galaxy = _draw_star_forming_galaxy(rng, h_alpha_width=rng.uniform(25, 60))
    line_fluxes = spectral_model.compute_emission_lines(galaxy)
    shift = rng.uniform(300, 500) / SPEED_OF_LIGHT_KM_S
    approaching = spectral_model.render_lines(rest_wavelength * (1 + shift), line_fluxes, sigma_km_s=80)
    receding = spectral_model.render_lines(rest_wavelength * (1 - shift), line_fluxes, sigma_km_s=80)
    return flux + approaching + receding


def _add_post_starburst(rest_wavelength: Doubles, flux: Doubles, _z: float, rng: Generator) -> Doubles:
    """Replace most of the flux by that of A stars, with deep Balmer absorption and no emission."""
    galaxy = replace(
        draw_galaxy(rng, is_in_gama=True), young=0.0, middle_aged=rng.uniform(0.75, 0.95), dust=0.1
    )
    return 0.05 * flux + 0.95 * spectral_model.compute_stellar_spectrum(galaxy, rest_wavelength)


def _add_m_dwarf(rest_wavelength: Doubles, flux: Doubles, z: float, rng: Generator) -> Doubles:
    """Add a Galactic M dwarf in the same fibre."""
    wavelength = rest_wavelength * (1 + z)
    band_depth = sum(
        strength * np.exp(-np.abs(wavelength - band_head) / BAND_DECAY_ANGSTROMS) * (wavelength > band_head)
        for band_head, strength in TITANIUM_OXIDE_BAND_HEADS.items()
    )
    blackbody = spectral_model.compute_blackbody(wavelength, M_DWARF_KELVIN)
    return np.asarray(flux + rng.uniform(0.4, 1) * blackbody * np.exp(-2 * band_depth))


def _add_background_galaxy(rest_wavelength: Doubles, flux: Doubles, z: float, rng: Generator) -> Doubles:
    """Add a star-forming galaxy at a higher redshift in the same fibre, as in a gravitational lens."""
    wavelength_ratio = (1 + z) / (1 + z + rng.uniform(0.05, 0.3))
    galaxy = _draw_star_forming_galaxy(rng, h_alpha_width=rng.uniform(100, 250))
    return flux + 0.4 * spectral_model.compute_spectrum(galaxy, rest_wavelength * wavelength_ratio)


def _add_heavy_dust(rest_wavelength: Doubles, flux: Doubles, _z: float, rng: Generator) -> Doubles:
    """Redden the spectrum far more than is typical."""
    optical_depth = rng.uniform(2, 3)
    return np.asarray(flux * np.exp(-optical_depth * (REFERENCE_ANGSTROMS / rest_wavelength - 1)))


def _draw_star_forming_galaxy(rng: Generator, h_alpha_width: float) -> Galaxy:
    return replace(
        draw_galaxy(rng, is_in_gama=True),
        young=0.4,
        middle_aged=0.3,
        h_alpha_width=h_alpha_width,
        active=0.0,
        dispersion=70,
        metallicity=rng.uniform(0.2, 0.8),
    )


# The keys are stored in the `oddity` column, and their order affects what a seed generates.
SPECTRUM_ANOMALIES: dict[str, SpectrumAnomaly] = {
    "broad_lines": _add_broad_lines,
    "extreme_emission": _add_extreme_emission,
    "coronal_lines": _add_coronal_lines,
    "double_peaked": _add_double_peaks,
    "post_starburst": _add_post_starburst,
    "m_dwarf_blend": _add_m_dwarf,
    "second_redshift": _add_background_galaxy,
    "heavy_dust": _add_heavy_dust,
}
