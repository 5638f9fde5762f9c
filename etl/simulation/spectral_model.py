"""A toy model of a galaxy's rest-frame spectrum: three stellar populations, dust and lines.

Wavelengths are in air, in angstroms, and ascending. Fluxes are per unit wavelength, and about 1 at 5500 A.
"""

from collections.abc import Mapping

import numpy as np

from oddsky.etl.simulation.population import Galaxy
from oddsky.schema.gaussian import ROUNDED_FWHM_PER_SIGMA
from oddsky.schema.records import Doubles
from oddsky.schema.spectral_lines import SPEED_OF_LIGHT_KM_S

RESOLVING_POWER = 1300  # AAOmega's
INSTRUMENT_SIGMA_KM_S = SPEED_OF_LIGHT_KM_S / RESOLVING_POWER / ROUNDED_FWHM_PER_SIGMA
REFERENCE_ANGSTROMS = 5500
SECOND_RADIATION_CONSTANT = 1.4388e8  # hc/k, in angstrom kelvin
PROFILE_HALF_WIDTH_SIGMAS = 5

H_ALPHA, H_BETA, H_GAMMA, H_DELTA, H_EPSILON = 6562.8, 4861.3, 4340.5, 4101.7, 3970.1
# Emission line fluxes relative to H-alpha.
BALMER_RATIOS = {H_ALPHA: 1.0, H_BETA: 0.35, H_GAMMA: 0.164, H_DELTA: 0.09, H_EPSILON: 0.056}
# Absorption lines: the equivalent width and the intrinsic sigma in angstroms, by wavelength.
OLD_STAR_LINES = {
    3833.0: (9, 12), 3933.7: (12, 6), 3968.5: (10, 6), 4226.7: (1.5, 2), 4304.4: (6, 7),
    4383.5: (3.5, 4), 4531.0: (2, 6), 4668.0: (2.5, 9), H_BETA: (1.8, 4), 5130.0: (14, 70),
    5175.4: (4.5, 8), 5269.5: (2.5, 4), 5328.0: (2, 4), 5892.9: (3.8, 4), 6230.0: (7, 60),
    6495.0: (1.2, 4), H_ALPHA: (1.5, 4), 7150.0: (8, 60),
}  # fmt: skip
A_STAR_LINES = dict.fromkeys((*BALMER_RATIOS, 3889.1, 3835.4, 3797.9), (10, 8))


def compute_spectrum(galaxy: Galaxy, rest_wavelength: Doubles) -> Doubles:
    """Return the flux of the stars and the gas of `galaxy` at each `rest_wavelength`."""
    emission = render_lines(rest_wavelength, compute_emission_lines(galaxy), 0.7 * galaxy.dispersion)
    return compute_stellar_spectrum(galaxy, rest_wavelength) + emission


def compute_continuum(galaxy: Galaxy, rest_wavelength: Doubles) -> Doubles:
    """Return the stellar flux of `galaxy` at each `rest_wavelength`, without absorption lines."""
    unattenuated_flux = sum(_compute_populations(galaxy, rest_wavelength))
    return np.asarray(unattenuated_flux * _compute_attenuation(galaxy, rest_wavelength))


def compute_stellar_spectrum(galaxy: Galaxy, rest_wavelength: Doubles) -> Doubles:
    """Return the stellar flux of `galaxy` at each `rest_wavelength`, with absorption lines."""
    old, middle_aged, young = _compute_populations(galaxy, rest_wavelength)
    metal_line_strength = 0.6 + 0.5 * galaxy.metallicity
    old *= np.exp(-metal_line_strength * _compute_absorption(OLD_STAR_LINES, galaxy, rest_wavelength))
    middle_aged *= np.exp(-1.3 * _compute_absorption(A_STAR_LINES, galaxy, rest_wavelength))
    return (old + middle_aged + young) * _compute_attenuation(galaxy, rest_wavelength)


def compute_emission_lines(galaxy: Galaxy) -> dict[float, float]:
    """Return the line fluxes of `galaxy` by wavelength. Ratios follow the two branches of the BPT diagram."""
    log_nii = -1.3 + 0.9 * galaxy.metallicity
    starburst_oiii = 0.35 * 10 ** (0.61 / (log_nii + 0.08) + 1.1)
    # [N II], [O III], [O II], [S II] and [O I], relative to H-alpha.
    starburst_ratios = np.array([10**log_nii, starburst_oiii, 0.25 + 0.7 * starburst_oiii**0.5, 0.19, 0.03])
    agn_ratios = np.array([1.1, 2.8, 0.9, 0.35, 0.15])
    nii, oiii, oii, sii, oi = (1 - galaxy.active) * starburst_ratios + galaxy.active * agn_ratios
    ratios = BALMER_RATIOS | {
        3726.0: 0.42 * oii, 3728.8: 0.58 * oii, 3868.8: 0.07 * oiii, 4958.9: oiii / 3, 5006.8: oiii,
        5875.6: 0.04, 6300.3: oi, 6548.0: nii / 3, 6583.4: nii, 6716.4: sii, 6730.8: 0.73 * sii,
    }  # fmt: skip
    centres = np.array(list(ratios))
    attenuation = _compute_attenuation(galaxy, centres) ** 2  # gas has twice the optical depth of stars
    h_alpha_attenuation = attenuation[list(ratios).index(H_ALPHA)]
    [h_alpha_continuum] = compute_continuum(galaxy, np.array([H_ALPHA]))
    h_alpha_flux = (galaxy.h_alpha_width + 15 * galaxy.active) * h_alpha_continuum
    line_fluxes = h_alpha_flux * np.array(list(ratios.values())) * attenuation / h_alpha_attenuation
    return dict(zip(ratios, line_fluxes, strict=True))


def render_lines(wavelength: Doubles, line_fluxes: dict[float, float], sigma_km_s: float) -> Doubles:
    """Return the flux of Gaussian emission lines at the spectrograph's resolution.

    Args:
        wavelength: Where to evaluate the flux.
        line_fluxes: The integrated flux of each line, by central wavelength.
        sigma_km_s: The intrinsic velocity dispersion of the lines.
    """
    centres, fluxes = np.array(list(line_fluxes.items())).T
    return _sum_gaussians(wavelength, centres, fluxes, _compute_line_sigmas(centres, sigma_km_s))


def compute_blackbody(wavelength: Doubles, temperature_kelvin: float) -> Doubles:
    """Return Planck's law for `temperature_kelvin` at each `wavelength`, scaled to 1 at 5500 A."""
    thermal_wavelength = SECOND_RADIATION_CONSTANT / temperature_kelvin
    return np.asarray(
        (REFERENCE_ANGSTROMS / wavelength) ** 5
        * np.expm1(thermal_wavelength / REFERENCE_ANGSTROMS)
        / np.expm1(thermal_wavelength / wavelength)
    )


def _compute_populations(galaxy: Galaxy, rest_wavelength: Doubles) -> tuple[Doubles, Doubles, Doubles]:
    """Return the unattenuated continua of the old, intermediate-age and young stars."""
    break_4000 = _compute_break(rest_wavelength, centre=3990, width=25, blue_level=0.62)
    balmer_break = _compute_break(rest_wavelength, centre=3760, width=60, blue_level=0.4)
    old = compute_blackbody(rest_wavelength, temperature_kelvin=5100 - 500 * galaxy.metallicity) * break_4000
    middle_aged = compute_blackbody(rest_wavelength, temperature_kelvin=9000) * balmer_break
    young = (rest_wavelength / REFERENCE_ANGSTROMS) ** -2.2
    old_fraction = 1 - galaxy.young - galaxy.middle_aged
    return old_fraction * old, galaxy.middle_aged * middle_aged, galaxy.young * young


def _compute_break(rest_wavelength: Doubles, *, centre: float, width: float, blue_level: float) -> Doubles:
    """Return a smooth step from `blue_level` to 1."""
    return np.asarray(blue_level + (1 - blue_level) * (1 + np.tanh((rest_wavelength - centre) / width)) / 2)


def _compute_attenuation(galaxy: Galaxy, rest_wavelength: Doubles) -> Doubles:
    """Return the dust transmission of Charlot & Fall (2000), relative to that at 5500 A."""
    return np.asarray(np.exp(-galaxy.dust * ((rest_wavelength / REFERENCE_ANGSTROMS) ** -0.7 - 1)))


def _compute_absorption(
    lines: Mapping[float, tuple[float, float]], galaxy: Galaxy, rest_wavelength: Doubles
) -> Doubles:
    """Return the optical depth of absorption `lines`."""
    centres = np.array(list(lines))
    equivalent_widths, intrinsic_sigmas = np.array(list(lines.values())).T
    sigmas = np.hypot(intrinsic_sigmas, _compute_line_sigmas(centres, galaxy.dispersion))
    return _sum_gaussians(rest_wavelength, centres, equivalent_widths, sigmas)


def _compute_line_sigmas(centres: Doubles, sigma_km_s: float) -> Doubles:
    """Return the broadening, in angstroms, by a velocity dispersion and the spectrograph."""
    return np.asarray(centres * np.hypot(sigma_km_s, INSTRUMENT_SIGMA_KM_S) / SPEED_OF_LIGHT_KM_S)


def _sum_gaussians(wavelength: Doubles, centres: Doubles, areas: Doubles, sigmas: Doubles) -> Doubles:
    """Return a sum of Gaussians, each evaluated only within PROFILE_HALF_WIDTH_SIGMAS of its centre."""
    half_widths = PROFILE_HALF_WIDTH_SIGMAS * sigmas
    starts, stops = np.searchsorted(wavelength, [centres - half_widths, centres + half_widths])
    # One entry for each pair of a line and a pixel in its window.
    line_indices = np.repeat(np.arange(len(centres)), stops - starts)
    pixel_indices = np.arange(len(line_indices)) - (np.cumsum(stops - starts) - stops)[line_indices]
    amplitudes = (areas / sigmas / np.sqrt(2 * np.pi))[line_indices]
    offsets = (wavelength[pixel_indices] - centres[line_indices]) / sigmas[line_indices]
    return np.bincount(pixel_indices, amplitudes * np.exp(-0.5 * offsets**2), len(wavelength)).astype(
        np.float64
    )
