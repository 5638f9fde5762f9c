"""The conversion of spectra to rest-frame features."""

import numpy as np
import pytest
from astropy.convolution import Gaussian1DKernel, convolve

from oddsky.detectors.preprocessing.spectra import THESIS_PREPROCESSING, RestFrameFlux
from oddsky.schema.records import Source, Spectrum

STEP_ANGSTROM = 1.036
WAVELENGTH = 3730 + STEP_ANGSTROM * np.arange(4954)
CONTINUUM = 5.0


def create_source(flux=None, z=0.1, medium="air", **fields):
    flux = np.full(len(WAVELENGTH), CONTINUUM) if flux is None else flux
    spectrum = Spectrum(np.float32(flux), np.ones(len(WAVELENGTH), np.float32), medium, tabulated=WAVELENGTH)
    return Source("a", z=z, spectrum=spectrum, **fields)


def simulate_line(centre, height):
    return CONTINUUM + height * np.exp(-0.5 * ((WAVELENGTH - centre) / 2.5) ** 2)


def test_thesis_preset_matches_astropy_implementation():
    flux = simulate_line(7220, 60) + WAVELENGTH / 2000 + np.random.default_rng(0).normal(size=len(WAVELENGTH))
    flux[2000:2004], flux[3000] = np.nan, 1e4
    is_in_range = (WAVELENGTH > 4050) & (WAVELENGTH < 8780)
    is_usable = is_in_range & ~((WAVELENGTH > 5570) & (WAVELENGTH < 5585))
    is_usable[1999:2005] = is_usable[2999:3002] = False
    wavelength = WAVELENGTH[is_in_range]
    filled = np.interp(wavelength, WAVELENGTH[is_usable], flux[is_usable])
    smoothed = convolve(filled, Gaussian1DKernel(3), boundary="extend")
    grid = np.linspace(3500, 7500, 8000)
    expected = np.interp(
        grid, wavelength / 1.1, smoothed, left=smoothed[:48].mean(), right=smoothed[-48:].mean()
    )
    [actual] = THESIS_PREPROCESSING.compute_features([create_source(flux)])
    np.testing.assert_allclose(actual, expected / np.median(expected), rtol=3e-3)


@pytest.mark.parametrize(("medium", "h_alpha"), [("air", 6562.8), ("vacuum", 6564.6)])
@pytest.mark.parametrize("z", [0.02, 0.3])
def test_line_is_resampled_to_its_rest_wavelength_in_air(medium, h_alpha, z):
    [row] = THESIS_PREPROCESSING.compute_features(
        [create_source(simulate_line(h_alpha * (1 + z), 50), z, medium)]
    )
    assert np.average(THESIS_PREPROCESSING.grid, weights=row - 1) == pytest.approx(6562.8, abs=0.1)


def test_default_preset_conserves_extreme_line_in_any_flux_unit():
    flux, features = simulate_line(5507, 5000), RestFrameFlux()
    row, rescaled_row = features.compute_features([create_source(flux), create_source(flux * 1e-17)])
    expected_equivalent_width = (flux / CONTINUUM - 1).sum() * STEP_ANGSTROM / 1.1
    assert (row - 1).sum() * np.diff(features.grid)[0] == pytest.approx(expected_equivalent_width, rel=0.01)
    np.testing.assert_allclose(row, rescaled_row, rtol=1e-5)


@pytest.mark.parametrize(
    ("source", "expected_reason"),
    [
        (create_source(z=None), "no redshift"),
        (create_source(np.full(len(WAVELENGTH), np.nan)), "only 0 usable pixels"),
        (create_source(np.zeros(len(WAVELENGTH))), "not above zero"),
    ],
)
@pytest.mark.parametrize("features", [THESIS_PREPROCESSING, RestFrameFlux()])
def test_unusable_spectrum_is_rejected(features, source, expected_reason):
    assert expected_reason in features.get_rejection_reason(source)


@pytest.mark.parametrize(
    ("source", "expected_reason"),
    [
        (create_source(z_quality=1, z_is_reliable=False), "doubts its redshift"),
        (create_source(z=0.0001), "as for a star"),
    ],
)
def test_only_thesis_preset_rejects_stars_and_unreliable_redshifts(source, expected_reason):
    assert expected_reason in THESIS_PREPROCESSING.get_rejection_reason(source)
    assert RestFrameFlux().get_rejection_reason(source) is None


def test_distant_quasar_is_constant_in_thesis_preset_and_rejected_by_default():
    quasar = create_source(simulate_line(5000, 50), z=2.5)
    assert THESIS_PREPROCESSING.get_rejection_reason(quasar) is None
    np.testing.assert_array_equal(
        THESIS_PREPROCESSING.compute_features([quasar]), np.ones((1, THESIS_PREPROCESSING.pixels))
    )
    assert "covers only 0%" in RestFrameFlux().get_rejection_reason(quasar)
