"""Accuracy and speed of image_dca on the KiDS paper's three synthetic sets, compared with least squares."""

import time

import numpy as np

from benchmarks.galaxies import StampSet
from benchmarks.harness import SEED, Workspace, measure_seconds, print_result
from benchmarks.least_squares import fit_sersic
from oddsky.detectors.dataset import Dataset
from oddsky.detectors.image.dca import DcaModel, ImageAutoencoder, build_examples
from oddsky.detectors.settings import apply_settings

TRAINING_COUNT, HELD_OUT_COUNT, SCIPY_COUNT = 18_000, 2_000, 150  # the paper has 20,000 of each set


def run_benchmark(workspace: Workspace) -> None:
    """Train on each set, and measure on held-out stamps."""
    for profile in ("exponential", "sersic", "bulge_disk"):
        training = StampSet.from_profile(profile, TRAINING_COUNT, SEED)
        held_out = StampSet.from_profile(profile, HELD_OUT_COUNT, SEED + 1)
        detector = apply_settings(ImageAutoencoder.from_preset("default"), {"profile": profile})
        started_at = time.perf_counter()
        model = detector.fit(Dataset.from_sources(training.sources), seed=0)
        label = f"{profile}, trained in {time.perf_counter() - started_at:.0f} s"
        _print_errors(label, held_out.compute_errors(model.score(held_out.sources).measures))
        if profile == "sersic":
            _compare_with_scipy(model, held_out)


def _compare_with_scipy(model: DcaModel, stamps: StampSet) -> None:
    subset, fits = StampSet(stamps.sources[:SCIPY_COUNT], stamps.truth[:SCIPY_COUNT]), []
    scipy_rate = SCIPY_COUNT / measure_seconds(
        lambda: fits.extend(fit_sersic(source.image) for source in subset.sources)
    )
    _print_errors(
        "scipy", subset.compute_errors({name: np.array([fit[name] for fit in fits]) for name in fits[0]})
    )
    print_result("scipy, which uses one core", f"{scipy_rate:.1f} stamps/s")
    examples = build_examples(model.fit.framing.prepare_stamps(stamps.sources), model.fit.dca.settings)
    for label, function in (
        ("oddsky: the fit alone", lambda: model.fit.predictor(examples)),
        ("oddsky: from cutouts to structures, scores and reasons", lambda: model.score(stamps.sources)),
    ):
        rate = HELD_OUT_COUNT / np.median([measure_seconds(function) for _ in range(5)])
        print_result(label, f"{rate:.0f} stamps/s ({rate / scipy_rate:.0f}x)")


def _print_errors(label: str, errors: dict[str, float]) -> None:
    print_result(
        f"{label}: median errors", ", ".join(f"{name} {error:.3f}" for name, error in errors.items())
    )
