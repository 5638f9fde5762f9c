"""Scoring of new data with stored models."""

import pytest
from astropy.io import fits

from oddsky.api import OddskyError
from oddsky.schema.exceptions import NotFoundError
from tests.helpers import digest_views, fetch_rows, fetch_value, invoke_cli, list_gama_files, run_oddsky


@pytest.fixture
def new_spectra_directory(simulation, tmp_path):
    """A directory with copies of three ranked spectra, whose names have the prefix "new "."""
    for path in list_gama_files(simulation)[:3]:
        pixels, header = fits.getdata(path, header=True, memmap=False)
        header["SPECID"] = f"new {path.stem}"
        fits.writeto(tmp_path / path.name, pixels, header)
    return tmp_path


def test_copied_spectrum_gets_original_score_percentile_and_neighbours(
    trained_catalogue, new_spectra_directory
):
    digests_before = digest_views(trained_catalogue)
    results = trained_catalogue.score(new_spectra_directory, against="gama", k=3)
    assert digest_views(trained_catalogue) == digests_before
    run_count = fetch_value(
        trained_catalogue, "SELECT count(*) FROM runs WHERE is_current AND survey = 'gama'"
    )
    assert len(results) == 3 * run_count > 0
    for row in results:
        original_name = row["name"].removeprefix("new ")
        query = "SELECT score, percentile FROM scores WHERE (name, detector) = (%s, %s)"
        [(score, percentile)] = fetch_rows(trained_catalogue, query, original_name, row["detector"])
        assert row["score"] == pytest.approx(score, rel=1e-3, abs=1e-3)
        assert row["percentile"] == pytest.approx(percentile, abs=0.51)
        assert row["detector"] == "spectrum_lof" or row["neighbours"].startswith(f'["{original_name}"')


def test_newly_ingested_sources_are_ranked_by_stored_models(trained_catalogue, new_spectra_directory):
    select_models = "SELECT detector, model_checksum FROM runs WHERE is_current ORDER BY 1"
    models_before = fetch_rows(trained_catalogue, select_models)
    trained_catalogue.ingest_gama(new_spectra_directory)
    assert (
        fetch_value(trained_catalogue, "SELECT count(*) FROM excluded WHERE reason = 'not yet scored'") == 3
    )
    assert invoke_cli(trained_catalogue, "score", "--against", "gama").count("new SIM") >= 9
    assert fetch_value(trained_catalogue, "SELECT count(*) FROM outliers WHERE name LIKE 'new%'") == 3
    assert fetch_rows(trained_catalogue, select_models) == models_before
    assert "scored already" in run_oddsky("score", "--against", "gama", on=trained_catalogue).stderr


def test_rescoring_keeps_selected_headline(ranked_catalogue, new_spectra_directory):
    ranked_catalogue.detect("spectrum_urf", sample="snr5", headline=True)
    ranked_catalogue.ingest_gama(new_spectra_directory)
    assert len(ranked_catalogue.score(against="gama", sample="all")) == 3
    assert (
        fetch_value(ranked_catalogue, "SELECT sample FROM runs WHERE is_headline AND survey = 'gama'")
        == "snr5"
    )


def test_data_of_wrong_modality_is_rejected(ranked_catalogue, new_spectra_directory):
    with pytest.raises(OddskyError, match="holds spectrum data, and the survey's models are for photometry"):
        ranked_catalogue.score(new_spectra_directory, against="kids")


def test_missing_run_error_names_filters(ranked_catalogue):
    with pytest.raises(NotFoundError, match="no current run with survey gama, preset paper"):
        ranked_catalogue.score(against="gama", preset="paper")
