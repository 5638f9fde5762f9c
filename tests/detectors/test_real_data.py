"""The forests on real spectra and photometry, compared with published scores and exact proximities."""

import pytest

from benchmarks.fidelity import measure_neighbour_quality, measure_thesis_agreement
from oddsky.api import connect
from tests.helpers import fetch_rows, fetch_value, run_oddsky


@pytest.fixture(scope="module")
def real_catalogue(create_database, shared_data):
    with connect(create_database()) as catalogue:
        catalogue.ingest_spectra(shared_data / "gama" / "binned_spectra.fits", survey="gama")
        catalogue.detect("spectrum_urf", preset="paper")
        catalogue.ingest_spectra(shared_data / "sdss" / "spectra", survey="sdss")
        catalogue.ingest_spectra(shared_data / "sdss" / "binned_spectra.fits", survey="atlas")
        field_directory = shared_data / "kids" / "field"
        table_path, image_path = field_directory / "catalogue.fits", field_directory / "r.fits"
        run_oddsky("ingest", "kids", table_path, "--images", image_path, on=catalogue)
        for survey in ("sdss", "atlas"):
            catalogue.detect("spectrum_urf", survey=survey)
        catalogue.detect("photometry_urf", preset="paper")
        yield catalogue


def test_paper_preset_reproduces_thesis_ranking(real_catalogue, shared_data):
    correlation, partial_correlation = measure_thesis_agreement(real_catalogue, shared_data)
    assert correlation >= 0.90
    assert partial_correlation >= 0.4
    trees = fetch_value(
        real_catalogue, "SELECT settings -> 'forest' -> 'growth' FROM runs WHERE survey = 'gama'"
    )
    assert trees["snr_bins"] * trees["chunks_per_bin"] * trees["trees_per_chunk"] == 2800


@pytest.mark.parametrize("survey", ["gama", "sdss", "atlas", "kids"])
def test_pgvector_neighbours_approximate_exact_forest_neighbours(real_catalogue, survey):
    assert measure_neighbour_quality(real_catalogue, survey).mean() >= 0.90


def test_real_surveys_are_ingested_and_ranked(real_catalogue):
    ranked_counts = dict(fetch_rows(real_catalogue, "SELECT survey, count(*) FROM outliers GROUP BY 1"))
    assert (ranked_counts["gama"], ranked_counts["kids"]) == (400, 384)
    assert ranked_counts["sdss"] >= 0.95 * 341
    assert ranked_counts["atlas"] >= 0.99 * 718
    assert fetch_value(real_catalogue, "SELECT count(*) FROM cutouts") == 2042
    query = "SELECT DISTINCT survey, medium, error_is_estimated FROM spectra ORDER BY survey"
    assert fetch_rows(real_catalogue, query) == [
        ("atlas", "vacuum", True),
        ("gama", "air", True),
        ("sdss", "vacuum", False),
    ]


def test_original_gama_files_are_ranked_with_binned_spectra(catalogue, shared_data):
    catalogue.ingest_gama(shared_data / "gama" / "spectra")
    catalogue.ingest_spectra(shared_data / "gama" / "binned_spectra.fits", survey="gama")
    catalogue.detect("spectrum_urf")
    assert fetch_value(catalogue, "SELECT count(*) FROM outliers WHERE name = 'G12_Y2_009_044'") == 1
    reason = fetch_value(catalogue, "SELECT reason FROM excluded WHERE name = 'G02_Y3_001_004'")
    assert reason == "bad_redshift: the survey doubts its redshift (quality 1)"
    query = "SELECT value FROM flags WHERE (name, flag) = ('G12_Y2_009_044', 'cosmic_ray')"
    assert fetch_value(catalogue, query) > 100
