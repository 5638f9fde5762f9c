"""Runs of detectors on the catalogue: their stored results, their errors and their concurrency."""

import logging
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from astropy.table import Table

from oddsky.api import connect
from oddsky.api.services import detection
from oddsky.detectors.dataset import Dataset
from oddsky.detectors.flags import Flag, ScreeningResult, format_exclusion_reason
from oddsky.detectors.registry import DETECTORS, SCREENS
from oddsky.detectors.repository.inputs import BATCH_SIZES
from oddsky.detectors.repository.source_cache import PROCESS_CACHE
from oddsky.detectors.runner import process_executor
from oddsky.etl.readers.spectra.gama import read_gama
from oddsky.etl.simulation.survey import Simulation
from oddsky.schema.enums import FlagType
from oddsky.schema.exceptions import CatalogueStateError, InvalidInputError, NotFoundError, OddskyError
from oddsky.schema.records import Photometry, Source
from tests.helpers import digest_views, fetch_rows, fetch_value, insert_sources, list_gama_files

SELECT_KIDS_HEADLINE = "SELECT sample, preset FROM runs WHERE is_headline AND survey = 'kids'"
SELECT_GAMA_SCORES = "SELECT name, score FROM outliers WHERE survey = 'gama' ORDER BY name"


def make_photometry_sources(source_count, first_index=0):
    magnitudes = np.float32(20 + np.random.default_rng(first_index).normal(size=(source_count, 3)))
    return [
        Source(f"s{index}", photometry=Photometry(("g", "r", "i"), row))
        for index, row in enumerate(magnitudes, start=first_index)
    ]


def test_stored_scores_equal_scores_computed_from_files(ranked_catalogue, simulation):
    sources = [read_gama(path)[0] for path in list_gama_files(simulation)]
    model = DETECTORS["spectrum_urf"].from_preset("default").fit(Dataset.from_sources(sources), seed=0)
    pairs = zip(sources, model.score(sources).score, strict=True)
    expected = [(source.name, score) for source, score in pairs if score >= 0]
    assert expected
    assert fetch_rows(ranked_catalogue, SELECT_GAMA_SCORES) == expected


def test_scores_are_independent_of_ingest_order_and_batch_size(
    ranked_catalogue, catalogue, simulation, monkeypatch
):
    monkeypatch.setitem(BATCH_SIZES, "spectrum", 77)
    monkeypatch.setattr(PROCESS_CACHE, "max_bytes", 5_000_000)
    catalogue.ingest_gama(list_gama_files(simulation)[::-1])
    [run] = catalogue.detect("spectrum_urf")
    expected = fetch_rows(ranked_catalogue, SELECT_GAMA_SCORES)
    assert expected
    assert fetch_rows(catalogue, SELECT_GAMA_SCORES) == expected
    assert run["input_digest"] == fetch_value(
        ranked_catalogue, "SELECT input_digest FROM runs WHERE survey = 'gama'"
    )


def test_rerun_supersedes_current_run(ranked_catalogue):
    [run] = ranked_catalogue.detect("photometry_urf", seed=3)
    history = fetch_rows(
        ranked_catalogue, "SELECT seed, is_current FROM runs WHERE survey = 'kids' ORDER BY run_id"
    )
    assert history == [(0, False), (3, True)]
    for view in ("scores", "latents", "importances"):
        run_id = fetch_value(ranked_catalogue, f"SELECT DISTINCT run_id FROM {view} WHERE survey = 'kids'")
        assert run_id == run["run_id"]
    query = "SELECT count(*), round(sum(importance)) FROM importances WHERE survey = 'kids'"
    assert fetch_rows(ranked_catalogue, query) == [(36, 1)]


def test_headline_is_first_run_then_default_run_then_user_selection(catalogue, simulation):
    catalogue.ingest_kids(simulation.directory / "kids" / "catalogues")
    for options, expected in [
        ({"preset": "paper"}, ("all", "paper")),
        ({"sample": "bright", "where": "mag_r < 21"}, ("all", "paper")),
        ({}, ("all", "default")),
        ({"preset": "paper"}, ("all", "default")),
        ({"sample": "bright", "headline": True}, ("bright", "default")),
        ({"sample": "bright", "seed": 1}, ("bright", "default")),
    ]:
        catalogue.detect("photometry_urf", **options)
        assert fetch_rows(catalogue, SELECT_KIDS_HEADLINE) == [expected]
    assert fetch_value(catalogue, "SELECT seed FROM runs WHERE is_headline") == 1


@pytest.mark.parametrize(
    ("options", "predicate"), [({"sample": "snr10"}, "snr >= 10"), ({"where": "z < 0.15"}, "z < 0.15")]
)
def test_run_ranks_sample_members_and_excludes_non_members(ranked_catalogue, options, predicate):
    [run] = ranked_catalogue.detect("spectrum_urf", headline=True, **options)
    assert (
        fetch_value(ranked_catalogue, "SELECT predicate FROM samples WHERE sample = %s", run["sample"])
        == predicate
    )
    query = f"SELECT name FROM sources WHERE survey = 'gama' AND {predicate} ORDER BY name"
    members = fetch_rows(ranked_catalogue, query)
    assert members
    assert [(name,) for name, _ in fetch_rows(ranked_catalogue, SELECT_GAMA_SCORES)] == members
    reasons = fetch_rows(
        ranked_catalogue, "SELECT reason, count(*) FROM excluded WHERE survey = 'gama' GROUP BY 1"
    )
    assert reasons == [(f"outside the sample {run['sample']}", 400 - len(members))]


def test_equal_scores_are_ranked_by_name(catalogue):
    photometry = Photometry(("g", "r", "i"), np.float32([25, 15, 25]))
    duplicates = [Source(name, photometry=photometry) for name in ("b", "Z", "a")]
    insert_sources(catalogue, "test", [*make_photometry_sources(40), *duplicates])
    catalogue.detect("photometry_urf")
    ties = catalogue.sql("SELECT name, percentile FROM outliers WHERE length(name) = 1 ORDER BY rank")
    assert list(ties["name"]) == ["Z", "a", "b"]
    assert len(set(ties["percentile"])) == 1


def test_flag_type_is_stored_and_formatted_as_its_value(catalogue, monkeypatch):
    flag = Flag(FlagType.MASK_BITS, 1, "bit 0 is set")
    monkeypatch.setattr(
        SCREENS["photometry"], "inspect", lambda _, dataset: ScreeningResult({int(dataset.keys[0]): [flag]})
    )
    insert_sources(catalogue, "test", make_photometry_sources(40))
    catalogue.detect("photometry_urf")
    assert fetch_rows(catalogue, "SELECT name, flag FROM flags") == [("s0", "mask_bits")]
    assert fetch_rows(catalogue, "SELECT name, reason FROM excluded") == [("s0", "mask_bits: bit 0 is set")]
    assert format_exclusion_reason([flag]) == "mask_bits: bit 0 is set"


@pytest.mark.parametrize(
    ("detectors", "options", "error_type", "message"),
    [
        (["forest"], {}, InvalidInputError, "Unknown detector 'forest'. Choose from: .*spectrum_urf"),
        ([], {"preset": "fast"}, InvalidInputError, "Unknown preset"),
        ([], {"seed": -1}, InvalidInputError, "seed must be from 0 to 4294967295, got -1"),
        ([], {"settings": {"profile": "disc"}}, InvalidInputError, "Choose from: exponential"),
        ([], {"settings": {"depth": 3}}, InvalidInputError, "Unknown setting 'depth'"),
        ([], {"survey": "sdss"}, OddskyError, "Unknown survey 'sdss'. Choose from: gama, kids"),
        (
            ["spectrum_urf"],
            {"survey": "kids"},
            CatalogueStateError,
            "needs spectrum data, and survey kids has none",
        ),
        ([], {"sample": "snr7"}, NotFoundError, "no sample snr7"),
        ([], {"sample": "snr5", "where": "snr > 6"}, CatalogueStateError, "already means 'snr >= 5'"),
        ([], {"where": "redshift > 1"}, InvalidInputError, 'column "redshift" does not exist'),
        ([], {"where": "true)) AS s ON true; DELETE FROM store.headline; --"}, InvalidInputError, "fails"),
        ([], {"where": "z > 9"}, CatalogueStateError, "at least 20 usable sources, and has 0"),
    ],
)
def test_invalid_request_raises_error_and_changes_nothing(
    ranked_catalogue, detectors, options, error_type, message
):
    views = ("runs", "samples", "outliers")
    digests_before = digest_views(ranked_catalogue, views)
    with pytest.raises(error_type, match=message):
        ranked_catalogue.detect(*detectors, **options)
    assert digest_views(ranked_catalogue, views) == digests_before
    assert fetch_value(ranked_catalogue, "SELECT count(*) FROM runs") == 2


def test_undersized_survey_is_skipped_with_warning(catalogue, caplog):
    insert_sources(catalogue, "small", make_photometry_sources(5))
    insert_sources(catalogue, "large", make_photometry_sources(50))
    assert list(catalogue.detect("photometry_urf")["survey"]) == ["large"]
    assert "photometry_urf on small" in caplog.text


def test_networks_are_skipped_on_small_sample_while_forests_run(catalogue, tmp_path, caplog):
    Simulation(tmp_path, spectra=60, sources=60).write()
    catalogue.ingest_gama(tmp_path / "gama")
    catalogue.ingest_kids(tmp_path / "kids")
    with caplog.at_level(logging.WARNING):
        assert {"spectrum_urf", "photometry_urf"} <= set(catalogue.detect()["detector"])
    for detector in ("spectrum_vae", "image_dca"):
        assert any(
            message.startswith(detector) and "at least 100 usable sources" in message
            for message in caplog.messages
        )
    assert "it depends on spectrum_vae" in caplog.text


def test_worker_processes_give_same_scores_and_errors(ranked_catalogue, monkeypatch, caplog):
    monkeypatch.setattr(process_executor, "MIN_SOURCES_PER_WORKER", 400)
    monkeypatch.setattr(detection, "run_job", None)  # so that a job in this process would fail
    insert_sources(ranked_catalogue, "small", make_photometry_sources(5))
    views = ["(SELECT name, detector, score, reason FROM scores)"]
    expected_digests = digest_views(ranked_catalogue, views)
    runs = ranked_catalogue.detect("spectrum_urf", "photometry_urf")
    assert sorted(runs["run_id"]) == [3, 4]
    assert digest_views(ranked_catalogue, views) == expected_digests
    assert "photometry_urf on small" in caplog.text
    with pytest.raises(InvalidInputError, match='column "redshift" does not exist'):
        ranked_catalogue.detect("spectrum_urf", "photometry_urf", where="redshift > 1")


def test_reader_sees_one_complete_ranking_during_concurrent_runs_and_ingests(catalogue):
    insert_sources(catalogue, "test", make_photometry_sources(100))
    catalogue.detect("photometry_urf")

    def ingest_and_detect(worker_number):
        with connect(catalogue.url) as worker_catalogue:
            for iteration in range(3):
                sources = make_photometry_sources(10, first_index=1000 * worker_number + 100 * iteration)
                insert_sources(worker_catalogue, "test", sources)
                worker_catalogue.detect("photometry_urf", seed=iteration)

    observed_run_ids = set()
    with ThreadPoolExecutor(2) as executor:
        futures = [executor.submit(ingest_and_detect, worker_number) for worker_number in (1, 2)]
        while not all(future.done() for future in futures):
            [(row_count, max_rank, run_ids)] = fetch_rows(
                catalogue, "SELECT count(*), max(rank), array_agg(DISTINCT run_id) FROM outliers"
            )
            assert row_count == max_rank >= 100
            assert len(run_ids) == 1
            observed_run_ids.update(run_ids)
        for future in futures:
            future.result()
    assert len(observed_run_ids) > 2


def test_injected_colour_anomalies_rank_highly(ranked_catalogue, simulation):
    truth = Table.read(simulation.truth_path)
    injected_names = truth[(truth["modality"] == "photometry") & ~truth["oddity"].mask]["name"].tolist()
    query = "SELECT avg(percentile) FROM outliers WHERE modality = 'photometry' AND name = ANY(%s)"
    assert fetch_value(ranked_catalogue, query, injected_names) > 85
