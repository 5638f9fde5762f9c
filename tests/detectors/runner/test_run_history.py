"""A run depends only on its inputs and settings, and an experiment (changed settings) replaces no run."""

import pytest

from oddsky.detectors.presets import build_preset_name
from oddsky.etl.readers.spectra.gama import read_gama
from tests.helpers import (
    digest_views,
    fetch_rows,
    fetch_value,
    insert_random_photometry,
    insert_sources,
    list_gama_files,
)

RESULT_VIEWS = (
    "(SELECT name, detector, rank, score, reason FROM scores)",
    "(SELECT name, flag, value, masked FROM flags)",
    "lines",
)


@pytest.fixture(scope="module")
def spectra(simulation):
    return [read_gama(path)[0] for path in list_gama_files(simulation)[:150]]


@pytest.mark.parametrize(("detector", "initial_count"), [("spectrum_residual", 60), ("spectrum_lof", 110)])
def test_detect_after_rescoring_equals_detect_on_new_catalogue(
    open_database_copy, spectra, detector, initial_count
):
    settings = {"epochs": 1} if detector == "spectrum_lof" else {}
    detectors = ["spectrum_vae", detector] if settings else [detector]
    incremental, fresh = open_database_copy("blank"), open_database_copy("blank")
    insert_sources(incremental, "s", spectra[-initial_count:])
    incremental.detect(*detectors, settings=settings)
    insert_sources(incremental, "s", spectra[:-initial_count])
    incremental.score(against="s")
    insert_sources(fresh, "s", spectra)
    for catalogue in (incremental, fresh):
        catalogue.detect(detector, settings=settings)
    assert fetch_value(fresh, "SELECT count(*) FROM scores") > 0
    assert digest_views(incremental, RESULT_VIEWS) == digest_views(fresh, RESULT_VIEWS)
    query = "SELECT DISTINCT screen_checksum FROM runs"
    assert fetch_rows(incremental, query) == fetch_rows(fresh, query)


def test_experiment_gets_separate_preset_and_keeps_headline(ranked_catalogue):
    views = ("outliers", "excluded", "(SELECT * FROM neighbours('SIM_Y1_001_001'))")
    digests_before = digest_views(ranked_catalogue, views)
    [run] = ranked_catalogue.detect("spectrum_urf", settings={"rest_to": 6000})
    assert run["preset"] == "default+rest_to=6000"
    assert not run["is_headline"]
    assert not run["is_beside_headline"]
    assert digest_views(ranked_catalogue, views) == digests_before
    assert (
        fetch_value(ranked_catalogue, "SELECT count(DISTINCT preset) FROM scores WHERE survey = 'gama'") == 2
    )

    [rerun] = ranked_catalogue.detect("spectrum_urf", preset=run["preset"], headline=True)
    assert rerun["settings"] == run["settings"]
    assert (
        fetch_value(ranked_catalogue, "SELECT DISTINCT run_id FROM outliers WHERE survey = 'gama'")
        == rerun["run_id"]
    )


def test_changed_paper_preset_is_not_screened(catalogue, spectra):
    insert_sources(catalogue, "s", spectra[:25])
    [run] = catalogue.detect("spectrum_urf", preset="paper", settings={"rest_to": 6000})
    assert run["preset"] == "paper+rest_to=6000"
    assert fetch_rows(catalogue, "SELECT screen_checksum FROM runs") == [(None,)]


def test_preset_name_includes_only_effective_changes():
    changes = {"latents": "6", "epochs": "03", "side": 24}
    detectors = ("spectrum_urf", "spectrum_vae", "spectrum_lof", "image_dca")
    assert [build_preset_name(detector, "default", changes) for detector in detectors] == [
        "default",
        "default+epochs=3",
        "default+epochs=3",
        "default+epochs=3+side=24",
    ]


def test_experiment_represents_detector_without_default_run(trained_catalogue):
    query = "SELECT preset FROM runs WHERE is_beside_headline AND detector = 'image_dca'"
    assert fetch_value(trained_catalogue, query) == "default+epochs=6"
    assert len(trained_catalogue.similar("SIM_Y1_001_001", space="spectrum_vae")) == 10
    assert fetch_value(trained_catalogue, "SELECT count(by_both) FROM two_sigma") > 0
    assert len(trained_catalogue.decode([0] * 6, preset="default"))


def test_stale_experiment_is_rescored_or_superseded(catalogue, spectra):
    insert_sources(catalogue, "s", spectra[:30])
    catalogue.detect("spectrum_urf")
    catalogue.detect("spectrum_urf", settings={"rest_to": 6000})
    query = "SELECT preset, ranked > 30, is_headline FROM runs WHERE is_current AND NOT is_stale ORDER BY 1"
    insert_sources(catalogue, "s", spectra[30:40])
    catalogue.score(against="s")
    assert fetch_rows(catalogue, query) == [("default", True, True), ("default+rest_to=6000", True, False)]
    insert_sources(catalogue, "s", spectra[40:45])
    catalogue.detect("spectrum_urf")
    assert len(catalogue.create_release("dr1")["runs"]) == 1


def test_experiment_skips_unaffected_detectors_and_keeps_headline(catalogue, spectra):
    insert_random_photometry(catalogue, "p", 40)
    insert_sources(catalogue, "s", spectra[:25])
    catalogue.detect(survey="p")
    catalogue.detect("photometry_isolation", where="ra < 40", headline=True)
    query = "SELECT run_id, is_current, is_headline FROM runs WHERE survey = 'p' ORDER BY run_id"
    runs_before = fetch_rows(catalogue, query)
    assert runs_before
    assert catalogue.detect(seed=3, settings={"rest_to": 6000})["preset"].tolist() == ["default+rest_to=6000"]
    assert fetch_rows(catalogue, query) == runs_before
    catalogue.detect("photometry_isolation", "spectrum_urf", settings={"rest_to": 6000})
    assert fetch_value(catalogue, "SELECT count(*) FROM outliers WHERE survey = 'p'") == 30
