"""Line measurements, and the views that classify spectra by them."""

import numpy as np
import pytest

from benchmarks.real_anomalies import measure_line_errors
from oddsky.detectors.dataset import Dataset
from oddsky.detectors.screening.spectrum import SpectrumScreen
from tests.factories.emission_line_spectra import STAR_FORMING_LINES, BroadLine, simulate_galaxy
from tests.helpers import fetch_rows, fetch_value, insert_sources


def measure_sources(*sources):
    screen = SpectrumScreen.train(Dataset.from_sources(sources[:1]))
    return screen.inspect(Dataset.from_sources(sources)).measures


@pytest.mark.parametrize("sigma_km_s", [70, 150, 300])
def test_fluxes_and_widths_match_astropy_gaussians(sigma_km_s):
    continuum = 7e-17
    measures = measure_sources(
        simulate_galaxy(STAR_FORMING_LINES, sigma_km_s=sigma_km_s, continuum=continuum)
    )
    for name, equivalent_width in {"oii": 28, "oiii": 12, "h_alpha": 50, "nii": 18.3}.items():
        # The fit corrects for stellar absorption, which the simulation lacks.
        assert measures[f"{name}_ew"][0] == pytest.approx(equivalent_width, rel=0.06, abs=1)
        assert measures[f"{name}_flux"][0] / continuum == pytest.approx(
            1.1 * equivalent_width, rel=0.06, abs=1.1
        )
    assert measures["line_fwhm"][0] == pytest.approx(2.355 * sigma_km_s, rel=0.08)
    assert measures["d4000"][0] == pytest.approx((4050 / 3900) ** 2, rel=0.01)


def test_errors_match_scatter_and_uncovered_lines_are_nan():
    lines = STAR_FORMING_LINES | {4101.7: BroadLine(-6, 500)}
    measures = measure_sources(*(simulate_galaxy(lines, z=0.4, noise=0.2, seed=seed) for seed in range(200)))
    for value_column, error_column in (
        ("oiii_flux", "oiii_error"),
        ("h_delta_a", "h_delta_a_error"),
        ("d4000", "d4000_error"),
    ):
        assert measures[value_column].std() == pytest.approx(measures[error_column].mean(), rel=0.2)
    assert measures["h_delta_a"].mean() == pytest.approx(6, rel=0.05)
    assert np.isnan(measures["h_alpha_flux"]).sum() == 200


def test_views_assign_bpt_classes_and_groups(catalogue):
    lines_by_name = {
        "star-forming": STAR_FORMING_LINES,
        "composite": STAR_FORMING_LINES | {6583.4: 30, 6548: 10},
        "seyfert": STAR_FORMING_LINES | {5006.8: 120, 4958.9: 40, 6583.4: 55, 6548: 18},
        "broad": STAR_FORMING_LINES | {6563: BroadLine(150, 1700), 4861: BroadLine(40, 1700)},
        "extreme": {centre: 20 * width for centre, width in STAR_FORMING_LINES.items()},
        "metal-poor": STAR_FORMING_LINES | {6583.4: 1.2, 6548: 0.4, 5006.8: 60, 4958.9: 20},
        "quenched": {4101.7: BroadLine(-7, 500)},
        "split": {
            centre * (1 + sign / 1000): width
            for centre, width in STAR_FORMING_LINES.items()
            for sign in (-1, 1)
        },
    }
    sources = [simulate_galaxy(STAR_FORMING_LINES, name=f"typical {i}", seed=i, noise=0.1) for i in range(20)]
    sources += [simulate_galaxy(lines, name=name) for name, lines in lines_by_name.items()]
    sources.append(simulate_galaxy({1549: BroadLine(80, 2000)}, z=2.2, name="distant"))
    insert_sources(catalogue, "simulated", sources)
    catalogue.detect("spectrum_urf")
    classes = dict(fetch_rows(catalogue, "SELECT name, bpt_class FROM bpt"))
    expected_classes = {"star-forming": "star-forming", "composite": "composite", "seyfert": "AGN"}
    assert {name: classes[name] for name in expected_classes} == expected_classes
    assert "quenched" not in classes
    assert sorted(fetch_rows(catalogue, "SELECT name, group_name FROM groups")) == [
        ("broad", "broad-line"),
        ("distant", "quasar"),
        ("extreme", "extreme emission"),
        ("metal-poor", "BPT outlier"),
        ("quenched", "post-starburst"),
        ("split", "double-peaked"),
    ]
    assert fetch_value(catalogue, "SELECT reason FROM excluded").startswith("low_coverage: at z = 2.20")


def test_real_sdss_spectra_are_ranked_and_fluxes_match_sdss_pipeline(catalogue, shared_data):
    spectrum_directory = shared_data / "sdss" / "spectra"
    catalogue.ingest_spectra(spectrum_directory, survey="sdss")
    assert catalogue.detect("spectrum_residual")["ranked"][0] >= 0.95 * 341
    relative_errors = measure_line_errors(catalogue, sorted(spectrum_directory.iterdir()))
    assert np.median(np.concatenate(list(relative_errors.values()))) <= 0.15
