"""The selection of the rest-frame range, from the survey or from the user's settings."""

import numpy as np
import pytest

from oddsky.api import OddskyError
from oddsky.schema.records import Source, Spectrum
from tests.helpers import fetch_rows, fetch_value, insert_sources

GRID_RANGE_QUERY = "SELECT min(feature::float), max(feature::float) FROM importances"


@pytest.fixture
def quasar_catalogue(catalogue):
    """Return a catalogue of simulated quasars at z = 2 to 3, of which q0 has a broad trough at 1700 A."""
    rng, wavelength, sources = np.random.default_rng(3), np.arange(3700.0, 9000, 2), []
    for index in range(150):
        z = rng.uniform(2, 3)
        rest_wavelength = wavelength / (1 + z)
        flux = (rest_wavelength / 1500) ** rng.normal(-1.5, 0.2)
        for centre, height in ((1216, 2), (1549, 1), (1909, 0.5)):
            flux += rng.normal(height, 0.15 * height) * np.exp(-0.5 * ((rest_wavelength - centre) / 12) ** 2)
        if index == 0:
            flux *= 1 - 0.7 * np.exp(-0.5 * ((rest_wavelength - 1700) / 8) ** 2)
        noisy_flux = np.float32(flux + rng.normal(0, 0.08, len(flux)))
        spectrum = Spectrum(noisy_flux, np.full(len(flux), 0.08, np.float32), "air", start=3700.0, step=2.0)
        sources.append(Source(f"q{index}", z=z, z_is_photometric=False, snr=10.0, spectrum=spectrum))
    insert_sources(catalogue, "quasars", sources)
    return catalogue


def test_grid_adapts_to_high_redshift_survey(quasar_catalogue):
    quasar_catalogue.detect("spectrum_residual", "spectrum_urf")
    assert fetch_rows(quasar_catalogue, GRID_RANGE_QUERY) == [
        (pytest.approx(3700 / 3.5, rel=0.03), pytest.approx(9000 / 3.5, rel=0.03))
    ]
    assert fetch_value(quasar_catalogue, "SELECT min(ranked) FROM runs") >= 145
    assert fetch_value(quasar_catalogue, "SELECT name FROM outliers WHERE rank = 1") == "q0"


def test_settings_override_grid_range(quasar_catalogue):
    quasar_catalogue.detect(
        "spectrum_residual", "spectrum_urf", settings={"rest_from": 1800, "rest_to": 2200}
    )
    assert fetch_rows(quasar_catalogue, GRID_RANGE_QUERY) == [(1800, 2200)]
    assert fetch_value(quasar_catalogue, "SELECT rank FROM outliers WHERE name = 'q0'") > 3
    with pytest.raises(OddskyError, match="from 5000 to 2200"):
        quasar_catalogue.detect("spectrum_urf", settings={"rest_from": 5000, "rest_to": 2200})
