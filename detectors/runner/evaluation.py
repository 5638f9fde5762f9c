"""Evaluation of a stored run. Injected sources exist only in memory; only the metrics are stored."""

from dataclasses import replace

import numpy as np

from oddsky.detectors.dataset import ProgressTracker
from oddsky.detectors.evaluation import InjectionPlan, measure_recovery, measure_stability
from oddsky.detectors.flags import apply_flags
from oddsky.detectors.registry import DETECTORS
from oddsky.detectors.repository.evaluations import fetch_ranked_scores, replace_evaluation
from oddsky.detectors.repository.flags import fetch_run_flags
from oddsky.detectors.repository.inputs import read_inputs
from oddsky.detectors.repository.runs import StoredRun
from oddsky.detectors.repository.samples import find_sample
from oddsky.detectors.repository.source_cache import clear_source_cache
from oddsky.detectors.runner.pipeline import load_dependency_models
from oddsky.detectors.settings import apply_settings, extract_user_settings
from oddsky.schema.db.binary_copy import register_numpy_adapters
from oddsky.schema.db.connection import Connection

MAX_STABILITY_SOURCES = 20_000


def evaluate_run(
    connection: Connection,
    run: StoredRun,
    plan: InjectionPlan,
    *,
    top_percent: float,
    host_count: int,
    seed: int,
    track: ProgressTracker,
) -> None:
    """Measure a run's recovery of injected anomalies and its stability, and replace its stored evaluation.

    Args:
        connection: A connection to the live catalogue.
        run: The run to evaluate.
        plan: The anomalies to inject.
        top_percent: The percentage of the ranking that an anomaly must reach to count as recovered.
        host_count: The maximum number of sources into which each anomaly type is injected.
        seed: The seed of the injections and of the choice of sources. The refit uses `run.seed + 1`.
        track: Reports progress.
    """
    register_numpy_adapters(connection)
    detector = DETECTORS[run.detector].from_preset(run.base_preset)
    sample = find_sample(connection, run.sample, None)
    dataset = read_inputs(connection, run.survey, run.modality, sample, track).get_dataset(detector)
    scores_by_id = fetch_ranked_scores(connection, run.run_id)
    ranked_indices = np.flatnonzero(np.isin(dataset.keys, list(scores_by_id)))
    ranked_sources, _ = apply_flags(dataset.take(ranked_indices), fetch_run_flags(connection, run))

    recoveries = list(
        measure_recovery(
            run.load_model(connection),
            run.load_screen(connection),
            ranked_sources,
            plan,
            score_threshold=float(np.percentile(list(scores_by_id.values()), 100 - top_percent)),
            host_count=host_count,
            seed=seed,
        )
    )

    detector = apply_settings(detector, extract_user_settings(run.settings, detector))
    models = load_dependency_models(connection, run.detector, run.survey, run.sample, run.preset)
    refit_model = detector.fit(replace(ranked_sources, models=models), seed=run.seed + 1)
    subset = ranked_sources.sample_randomly(MAX_STABILITY_SOURCES, np.random.default_rng(seed))
    [refit_scores] = subset.gather_arrays(
        lambda batch: [refit_model.score(batch).score], "Scoring with another seed"
    )
    stored_scores = np.array([scores_by_id[source_id] for source_id in subset.keys.tolist()])
    stability = measure_stability(stored_scores, refit_scores, top_percent / 100)
    clear_source_cache()

    replace_evaluation(connection, run.run_id, top_percent, stability, recoveries)
