"""Recall among 10,000 spectra simulated from real ones, of which 1% have an anomaly and 4% a fault."""

import time
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from benchmarks.baselines import compute_library_scores, compute_scores, compute_spearman, is_in_top
from benchmarks.harness import SEED, SHARED_DATA, Workspace, print_result
from benchmarks.mixed_spectra import (
    ANOMALIES,
    FAINT_ANOMALIES,
    FAULTS,
    HELD_OUT_ANOMALIES,
    SHARED_FAULTS,
    SpectrumMixer,
)
from benchmarks.real_spectra import SpectrumLibrary
from oddsky.detectors.dataset import Dataset
from oddsky.detectors.flags import Flags
from oddsky.detectors.preprocessing.spectra import RestFrameFlux
from oddsky.detectors.screening.spectrum import SpectrumScreen
from oddsky.schema.records import Source

SPECTRUM_COUNT = 10_000
TRIAL_COUNT = 4  # one trial has only seven anomalies of each type
ALL_ANOMALIES = ANOMALIES + HELD_OUT_ANOMALIES + FAINT_ANOMALIES
ALL_FAULTS = FAULTS + SHARED_FAULTS
PAPER_EPOCHS = 10  # the thesis's network would train for hours


class TrialResult(NamedTuple):
    """One method's ranking in one trial."""

    is_in_top: np.ndarray
    snr_correlation: float
    z_correlation: float
    top_fault_count: int


def compute_screened_scores(sources: list[Source]) -> tuple[np.ndarray, Flags]:
    """Screen `sources`, and return spectrum_residual's scores and the flags."""
    dataset = Dataset.from_sources(sources)
    flags = SpectrumScreen.train(dataset).inspect(dataset).flags
    return compute_scores("spectrum_residual", sources, flags), flags


def run_benchmark(workspace: Workspace) -> None:
    """Pool several trials. The slow `paper` presets run in the first only."""
    if not SHARED_DATA.is_dir():
        return
    library = SpectrumLibrary(SHARED_DATA)
    results: dict[str, list[TrialResult]] = defaultdict(list)
    all_labels, is_flagged, is_excluded = [], [], []
    for seed in range(SEED, SEED + TRIAL_COUNT):
        mixer = SpectrumMixer(library, np.random.default_rng(seed))
        sources, labels = mixer.create_sample(SPECTRUM_COUNT, ALL_ANOMALIES)
        snr, z = np.array([(source.snr, source.z) for source in sources]).T
        started_at = time.perf_counter()
        residual_scores, flags = compute_screened_scores(sources)
        elapsed_seconds = time.perf_counter() - started_at
        scores = {"spectrum_residual": residual_scores}
        scores |= compute_library_scores(RestFrameFlux().compute_features(sources))
        scores |= {"lowest S/N first": -snr, "highest redshift first": z}
        if seed == SEED:
            scores["spectrum_urf, paper"] = compute_scores("spectrum_urf", sources, preset="paper")
            scores["spectrum_vae, paper"] = compute_scores(
                "spectrum_vae", sources, preset="paper", epochs=PAPER_EPOCHS
            )
        for method, values in scores.items():
            fault_count = np.isin(labels[is_in_top(values, 0.01)], ALL_FAULTS).sum()
            correlations = compute_spearman(values, snr), compute_spearman(values, z)
            results[method].append(TrialResult(is_in_top(values, 0.02), *correlations, fault_count))
        all_labels.extend(labels)
        is_flagged += [
            any(flag.flag == label for flag in flags.get(index, ())) for index, label in enumerate(labels)
        ]
        is_excluded.extend(np.isnan(residual_scores))
    _print_recall(results, np.array(all_labels))
    _print_screening(np.array(all_labels), np.array(is_flagged), np.array(is_excluded))
    print_result("Screening, training and scoring", f"{elapsed_seconds:.0f} s")


def _print_recall(results: dict[str, list[TrialResult]], labels: np.ndarray) -> None:
    print_result(
        "Recall in the top 2%: all types; without the faint; rho with S/N, z; faults in the top 100", ""
    )
    for method, trials in results.items():
        hits = np.concatenate([trial.is_in_top for trial in trials])
        recalls = (
            hits[np.isin(labels[: len(hits)], types)].mean()
            for types in (ALL_ANOMALIES, ANOMALIES + HELD_OUT_ANOMALIES)
        )
        means = np.mean(
            [(trial.snr_correlation, trial.z_correlation, trial.top_fault_count) for trial in trials], axis=0
        )
        print_result(method, "{:.2f}; {:.2f}; {:+.2f}, {:+.2f}; {:.1f}".format(*recalls, *means))
    hits = np.concatenate([trial.is_in_top for trial in results["spectrum_residual"]])
    for anomaly in ALL_ANOMALIES:
        print_result(
            f"spectrum_residual, {anomaly}", f"{hits[labels == anomaly].sum()} of {(labels == anomaly).sum()}"
        )


def _print_screening(labels: np.ndarray, is_flagged: np.ndarray, is_excluded: np.ndarray) -> None:
    for fault in ALL_FAULTS:
        print_result(f"Flagged as {fault}", f"{is_flagged[labels == fault].mean():.2f}")
    print_result(
        "Fraction excluded: of clean spectra; of anomalies",
        f"{is_excluded[labels == ''].mean():.4f}; {is_excluded[np.isin(labels, ALL_ANOMALIES)].mean():.4f}",
    )
