"""Simulated spectra of Gaussian lines on a flat continuum."""

from typing import NamedTuple

import numpy as np
from astropy.modeling.models import Gaussian1D

from oddsky.schema.records import Source, Spectrum

LIGHT_SPEED_KM_S = 299_792
START_ANGSTROM, STEP_ANGSTROM = 3750, 1.04
WAVELENGTH = np.arange(START_ANGSTROM, 8850, STEP_ANGSTROM)
# Equivalent widths by rest wavelength, both in angstroms.
STAR_FORMING_LINES = {
    3726: 12, 3728.8: 16, 4861.3: 15, 4958.9: 4, 5006.8: 12, 6548: 6, 6562.8: 50, 6583.4: 18.3,
}  # fmt: skip


class BroadLine(NamedTuple):
    """A line whose velocity width differs from that of the others."""

    equivalent_width: float
    sigma_km_s: float


def simulate_galaxy(lines, z=0.1, sigma_km_s=110, noise=0.02, name="a", continuum=1.0, seed=0):
    """Return a source with a noisy spectrum.

    Args:
        lines: A rest equivalent width in angstroms, or a BroadLine, for each rest wavelength.
        z: The redshift.
        sigma_km_s: The width of every line that is not a BroadLine.
        noise: The error per pixel, relative to the continuum.
        name: The source's name.
        continuum: The continuum's flux.
        seed: The seed of the noise.
    """
    flux = np.ones_like(WAVELENGTH)
    for centre, line in lines.items():
        equivalent_width, line_sigma_km_s = line if isinstance(line, BroadLine) else (line, sigma_km_s)
        sigma = centre * line_sigma_km_s / LIGHT_SPEED_KM_S
        flux += Gaussian1D(equivalent_width / (np.sqrt(2 * np.pi) * sigma), centre, sigma)(
            WAVELENGTH / (1 + z)
        )
    error = noise * np.sqrt(flux)
    flux += error * np.random.default_rng(seed).standard_normal(len(WAVELENGTH))
    spectrum = Spectrum(
        np.float32(continuum * flux),
        np.float32(continuum * error),
        "air",
        start=START_ANGSTROM,
        step=STEP_ANGSTROM,
    )
    return Source(name, z=z, z_is_photometric=False, snr=1 / noise, spectrum=spectrum)
