"""Evaluation of runs with the simulator's anomaly injectors."""

from collections.abc import Sequence
from functools import partial

from oddsky.api.progress import track_progress
from oddsky.api.services.queries import Query, require_survey
from oddsky.detectors.evaluation import InjectionPlan
from oddsky.detectors.repository.runs import StoredRun, create_missing_run_error, fetch_current_runs
from oddsky.detectors.runner.evaluation import evaluate_run
from oddsky.etl.simulation.injection import INJECTORS, estimate_snr
from oddsky.schema.db.connection import Connection
from oddsky.schema.enums import Modality
from oddsky.schema.exceptions import InvalidInputError

MAX_INJECTION_COUNT = 10_000
SELECT_EVALUATION_SUMMARY = b"""
    SELECT survey, detector, oddity, sum(planted) AS planted, sum(recovered)::float8 / sum(planted) AS share,
           string_agg(
               format('%%s-%%s: %%s', round(snr_from::numeric, 1), round(snr_to::numeric, 1),
                      round(recovered::numeric / planted, 2)),
               ', ' ORDER BY snr_from
           ) FILTER (WHERE snr_from IS NOT NULL) AS share_by_snr,
           seed_spearman, seed_overlap
    FROM evaluations WHERE run_id = ANY (%s)
    GROUP BY survey, run_id, detector, oddity, seed_spearman, seed_overlap ORDER BY survey, run_id, oddity
"""


def evaluate_runs(
    connection: Connection,
    detectors: Sequence[str],
    *,
    survey: str | None,
    sample: str | None,
    preset: str | None,
    top_percent: float,
    count: int,
    seed: int,
) -> Query:
    """Evaluate current runs, and store the metrics.

    Args:
        connection: A connection to the live catalogue.
        detectors: The detectors' names, or none for the headline of each survey and modality.
        survey: The runs' survey, or None for all.
        sample: The runs' sample, or None for any.
        preset: The runs' preset, or None for any.
        top_percent: The percentage of the ranking that an injected anomaly must reach.
        count: The number of injections of each anomaly type, from 1 to MAX_INJECTION_COUNT.
        seed: The random seed; not negative.

    Returns:
        The query for the metrics, with one row per run and anomaly type.

    Raises:
        InvalidInputError: If `top_percent`, `count` or `seed` is out of range.
        NotFoundError: If no run matches, or a named detector has none.
    """
    if not 0 < top_percent < 100:
        raise InvalidInputError(
            f"top must be a percentage between 0 and 100 (exclusive), got {top_percent:g}."
        )
    if not 0 < count <= MAX_INJECTION_COUNT:
        raise InvalidInputError(f"count must be from 1 to {MAX_INJECTION_COUNT:,}, got {count}.")
    if seed < 0:
        raise InvalidInputError(f"seed must not be negative, got {seed}.")
    require_survey(connection, survey)
    runs = fetch_current_runs(connection, survey, sample, preset)
    runs = [run for run in runs if run.detector in detectors] if detectors else _select_headline_runs(runs)
    missing_detectors = sorted(set(detectors) - {run.detector for run in runs})
    if missing_detectors or not runs:
        raise create_missing_run_error(missing_detectors, survey, sample, preset)
    for run in runs:
        evaluate_run(
            connection,
            run,
            _build_injection_plan(run.modality),
            top_percent=top_percent,
            host_count=count,
            seed=seed,
            track=partial(track_progress, prefix=f"{run.detector}: "),
        )
    return Query(SELECT_EVALUATION_SUMMARY, [[run.run_id for run in runs]])


def _select_headline_runs(runs: Sequence[StoredRun]) -> list[StoredRun]:
    """Return the first run of each survey and modality, preferring the headline's sample and preset."""
    first_runs: dict[tuple[str, Modality], StoredRun] = {}
    for run in sorted(runs, key=lambda run: not run.is_beside_headline):
        first_runs.setdefault((run.survey, run.modality), run)
    return list(first_runs.values())


def _build_injection_plan(modality: Modality) -> InjectionPlan:
    inject_anomaly, anomaly_types = INJECTORS[modality]
    return InjectionPlan({name: partial(inject_anomaly, name) for name in anomaly_types}, estimate_snr)
