"""The default detectors and the screens, on real data with injected anomalies and faults."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest

from benchmarks import image_anomalies, quasars, spectrum_anomalies
from benchmarks.baselines import compute_scores, compute_spearman, compute_top_recall, is_in_top
from benchmarks.mixed_spectra import ANOMALIES, FAULTS, SHARED_FAULTS, SpectrumMixer
from benchmarks.real_anomalies import create_agn_samples
from benchmarks.real_spectra import SpectrumLibrary
from oddsky.api import connect
from oddsky.detectors.dataset import Dataset
from oddsky.detectors.flags import Flags, apply_flags, create_screened_scorer
from oddsky.detectors.screening.image import ImageScreen
from oddsky.detectors.screening.spectrum import SpectrumScreen
from oddsky.detectors.spectrum.residual import ResidualModel, SpectrumResidual
from oddsky.schema.enums import FlagType
from oddsky.schema.records import Source


class ScoredSurvey(NamedTuple):
    """A screened and scored survey. `labels` names what was injected in each spectrum, or is empty."""

    sources: list[Source]
    labels: np.ndarray
    flags: Flags
    scores: np.ndarray
    screen: SpectrumScreen
    model: ResidualModel


@pytest.fixture(scope="module")
def library(shared_data):
    return SpectrumLibrary(shared_data)


@pytest.fixture(scope="module")
def survey(library):
    sources, labels = SpectrumMixer(library, np.random.default_rng(41)).create_sample(4_000, ANOMALIES)
    dataset = Dataset.from_sources(sources)
    screen = SpectrumScreen.train(dataset)
    flags = screen.inspect(dataset).flags
    screened, _ = apply_flags(dataset, flags)
    model = SpectrumResidual().fit(screened, seed=0)
    scores = np.full(len(sources), np.nan)
    scores[screened.keys] = model.score(screened.fetch_batch(screened.keys)).score
    return ScoredSurvey(sources, labels, flags, scores, screen, model)


@pytest.fixture(scope="module")
def kids_field(create_database, shared_data):
    with connect(create_database()) as catalogue:
        return image_anomalies.load_real_field(catalogue, shared_data)


def test_anomalies_but_not_faults_rank_highest_at_any_snr_and_redshift(survey):
    scores, labels = survey.scores, survey.labels
    assert compute_top_recall(scores, np.isin(labels, ANOMALIES), 0.02) >= 0.7
    assert abs(compute_spearman(scores, [source.snr for source in survey.sources])) <= 0.1
    assert abs(compute_spearman(scores, [source.z for source in survey.sources])) <= 0.1
    assert np.isin(labels[is_in_top(scores, 0.01)], FAULTS + SHARED_FAULTS).sum() <= 2
    assert np.isnan(scores[labels == ""]).mean() <= 0.01


@pytest.mark.parametrize("fault", FAULTS)
def test_injected_fault_raises_matching_flag(survey, library, fault):
    mixer = SpectrumMixer(library, np.random.default_rng(42))
    sources = [replace(mixer.create_source(i, fault), field=None, fibre=None) for i in range(100)]
    flag_lists = survey.screen.inspect(Dataset.from_sources(sources)).flags.values()
    matching_flags = [flag for flags in flag_lists for flag in flags if flag.flag == fault]
    assert len(matching_flags) >= 85
    # A cosmic ray is only ever masked.
    assert any(flag.excludes for flag in matching_flags) == (fault != FlagType.COSMIC_RAY)


@pytest.mark.parametrize("fault", SHARED_FAULTS)
def test_field_or_fibre_fault_flags_only_affected_spectra(survey, fault):
    is_flagged = np.array(
        [any(flag.flag == fault for flag in survey.flags.get(i, ())) for i in range(len(survey.sources))]
    )
    assert is_flagged[survey.labels == fault].mean() >= 0.9
    assert is_flagged[survey.labels != fault].mean() <= 0.005


@pytest.mark.parametrize(
    ("anomaly", "expected_phrase"),
    [
        ("strong coronal lines", "near [Fe X"),
        ("broad lines", "broad Balmer lines"),
        ("M dwarf blend", "M dwarf"),
        ("second redshift", "a second galaxy's lines"),
        ("double peaks", "double-peaked"),
        ("heavy dust", "the continuum at"),
    ],
)
def test_reason_describes_injected_anomaly(survey, library, anomaly, expected_phrase):
    mixer = SpectrumMixer(library, np.random.default_rng(43))
    sources = [mixer.create_source(i, anomaly) for i in range(40)]
    scores = create_screened_scorer(survey.screen, sources)(survey.model)
    assert np.mean([expected_phrase in reason for reason in np.array(scores.reason)[scores.score > 3]]) > 0.6


def test_real_broad_line_agn_rank_highest_in_small_sample(library):
    sources = create_agn_samples(library, seed=44)[0]  # its first ten are the AGN
    scores = spectrum_anomalies.compute_screened_scores(sources)[0]
    assert is_in_top(scores, 0.05)[:10].mean() >= 0.8


def test_real_quasars_rank_highest_by_colour(shared_data):
    recalls = []
    for seed in range(45, 49):
        sources, is_quasar = quasars.create_sample(shared_data, seed)
        recalls.append(compute_top_recall(compute_scores("photometry_isolation", sources), is_quasar, 0.02))
    assert np.mean(recalls) >= 0.8


def test_disturbed_galaxies_but_not_chance_neighbours_rank_highest(kids_field):
    real_sources, magnitudes = kids_field
    injections = (*image_anomalies.ANOMALIES, *["chance neighbour"] * 4)
    sources, labels = image_anomalies.create_sample(real_sources, injections, seed=50)
    scores, _ = image_anomalies.compute_screened_scores(sources)
    assert compute_top_recall(scores, np.isin(labels, image_anomalies.ANOMALIES), 0.05) >= 0.6
    assert compute_top_recall(scores, labels == "chance neighbour", 0.05) <= 0.2
    assert abs(compute_spearman(scores, magnitudes)) <= 0.15


def test_real_saturated_stars_and_injected_artefacts_are_flagged(kids_field):
    sources, _ = kids_field
    rng = np.random.default_rng(51)
    screen = ImageScreen.train(Dataset.from_sources(sources))
    real_flags = screen.inspect(Dataset.from_sources(sources)).flags
    saturated_names = {
        sources[i].name for i, flags in real_flags.items() if flags[-1].flag == FlagType.SATURATION
    }
    assert saturated_names >= {"FIELD 00055", "FIELD 00625"}
    clean_sources = [source for i, source in enumerate(sources) if i not in real_flags][::20]
    assert clean_sources
    for artefact, min_recall in (
        (FlagType.TRAIL, 0.6),
        (FlagType.HOT_COLUMN, 0.8),
        (FlagType.COSMIC_RAY, 0.8),
    ):
        injected = [image_anomalies.inject_feature(source, artefact, rng) for source in clean_sources]
        flag_lists = screen.inspect(Dataset.from_sources(injected)).flags.values()
        assert sum(flags[-1].flag == artefact for flags in flag_lists) >= min_recall * len(clean_sources)
