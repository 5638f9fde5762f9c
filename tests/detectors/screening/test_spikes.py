"""The distinction between spikes and emission lines."""

from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from oddsky.detectors.screening.faults.spikes import flag_bad_pixels
from oddsky.schema.enums import FlagType
from tests.factories.emission_line_spectra import simulate_galaxy


@given(st.floats(4000, 8000), st.floats(1, 5), st.floats(60, 400), st.floats(0.005, 0.4))
def test_line_of_any_strength_is_not_masked(centre, log_equivalent_width, sigma_km_s, noise):
    source = simulate_galaxy({centre: 10**log_equivalent_width}, z=0, sigma_km_s=sigma_km_s, noise=noise)
    assert flag_bad_pixels(source.spectrum, z=0.1) == []


def test_single_pixel_spike_is_masked_with_its_neighbours():
    spectrum = simulate_galaxy({}).spectrum
    flux = spectrum.flux.copy()
    flux[2000] += 10
    [flag] = flag_bad_pixels(replace(spectrum, flux=flux), z=0.1)
    assert (flag.flag, flag.excludes, flag.masked) == (FlagType.COSMIC_RAY, False, [1999, 2002])
