"""Reproducibility and realism of the simulated survey."""

import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.table import Table

from oddsky.etl.readers.noise import estimate_error
from oddsky.etl.simulation.anomalous_spectra import SPECTRUM_ANOMALIES
from oddsky.etl.simulation.injection import INJECTORS
from oddsky.etl.simulation.population import draw_galaxy
from oddsky.etl.simulation.spectral_model import compute_spectrum
from oddsky.etl.simulation.survey import Simulation
from oddsky.schema.exceptions import InvalidInputError
from tests.helpers import fetch_rows, run_oddsky


def simulate_files(directory, seed):
    """Run a small simulation, and return each file's content by relative path."""
    Simulation(directory, spectra=3, sources=10, seed=seed).write()
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_seed_determines_file_contents(tmp_path):
    expected_files = simulate_files(tmp_path / "first", seed=1)
    assert len(expected_files) == 6
    assert simulate_files(tmp_path / "same_seed", seed=1) == expected_files
    assert simulate_files(tmp_path / "other_seed", seed=2) != expected_files


def test_simulate_rejects_non_empty_directory(tmp_path):
    (tmp_path / "truth.csv").write_text("existing content")
    assert "not empty" in run_oddsky("simulate", tmp_path, status=1).stderr
    assert (tmp_path / "truth.csv").read_text() == "existing content"


def test_simulation_rejects_more_spectra_than_sources(tmp_path):
    with pytest.raises(InvalidInputError, match=r"no more spectra than sources\), got 10"):
        Simulation(tmp_path, spectra=10, sources=3)


def test_stored_anomaly_names_are_stable():
    assert {modality: " ".join(injector.anomalies) for modality, injector in INJECTORS.items()} == {
        "spectrum": "broad_lines extreme_emission coronal_lines double_peaked post_starburst m_dwarf_blend "
        "second_redshift heavy_dust",
        "photometry": "quasar line_in_one_band ultraviolet_flare",
        "image": "ring arc tail double_nucleus",
    }


def test_truth_table_lists_every_source_and_counterpart(ranked_catalogue, simulation):
    truth = Table.read(simulation.truth_path)
    query = "SELECT survey, name, modality FROM outliers UNION SELECT survey, name, modality FROM excluded"
    assert set(truth.iterrows("survey", "name", "modality")) == set(fetch_rows(ranked_catalogue, query))
    gama, kids = (
        ranked_catalogue.sql("SELECT * FROM sources WHERE survey = %s ORDER BY name", [survey])
        for survey in ("gama", "kids")
    )
    kids_indices, separation, _ = SkyCoord(gama["ra"], gama["dec"]).match_to_catalog_sky(
        SkyCoord(kids["ra"], kids["dec"])
    )
    assert separation.arcsec.max() < 0.1
    assert list(kids["name"][kids_indices]) == list(truth[truth["survey"] == "gama"]["counterpart"])


def test_spectra_match_gama_redshift_and_noise(ranked_catalogue):
    spectra = ranked_catalogue.sql(
        "SELECT z, snr, flux, error FROM sources JOIN spectra USING (survey, name)"
    )
    assert np.median(spectra["z"]) == pytest.approx(0.2, abs=0.03)
    assert np.median(spectra["snr"]) == pytest.approx(6, abs=1.5)
    error_ratios = [
        np.nanmedian(estimate_error(np.array(row["flux"], float)) / row["error"]) for row in spectra[:30]
    ]
    assert np.median(error_ratios) == pytest.approx(1, abs=0.07)


def test_cutouts_are_centred_on_galaxies(ranked_catalogue):
    cutouts = ranked_catalogue.sql("SELECT pixels FROM cutouts WHERE cardinality(pixels) = 32 * 32")
    mean_cutout = np.mean(cutouts["pixels"].value, axis=0)
    peak_y, peak_x = np.unravel_index(mean_cutout.argmax(), mean_cutout.shape)
    assert {peak_y, peak_x} <= {15, 16}


@pytest.mark.parametrize("anomaly", SPECTRUM_ANOMALIES)
def test_spectrum_anomaly_changes_flux(anomaly):
    rng = np.random.default_rng(3)
    rest_wavelength = np.arange(3500.0, 7500.0)
    normal_flux = compute_spectrum(draw_galaxy(rng, is_in_gama=True), rest_wavelength)
    anomalous_flux = SPECTRUM_ANOMALIES[anomaly](rest_wavelength, normal_flux.copy(), 0.1, rng)
    assert np.isfinite(anomalous_flux).all()
    assert np.abs(anomalous_flux - normal_flux).max() > 0.3
