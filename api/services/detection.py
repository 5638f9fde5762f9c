"""Planning and execution of `oddsky detect`."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import as_completed
from functools import partial

from oddsky.api.progress import track_progress
from oddsky.api.services.queries import require_survey
from oddsky.detectors.base import Preset
from oddsky.detectors.dataset import MapFunction, TooFewSourcesError
from oddsky.detectors.presets import build_preset_name, parse_preset_name
from oddsky.detectors.registry import DETECTORS
from oddsky.detectors.repository.inputs import list_surveys_with_modality
from oddsky.detectors.repository.runs import has_up_to_date_run
from oddsky.detectors.repository.samples import find_sample
from oddsky.detectors.repository.source_cache import clear_source_cache
from oddsky.detectors.runner.dask_executor import open_map_function
from oddsky.detectors.runner.pipeline import Job, RunResult, run_job
from oddsky.detectors.runner.process_executor import assign_workers, run_in_processes
from oddsky.detectors.settings import apply_settings
from oddsky.schema.db.connection import Connection
from oddsky.schema.exceptions import CatalogueStateError, InvalidInputError, require_known

MAX_SEED = 2**32 - 1

logger = logging.getLogger(__name__)


def plan_jobs(
    connection: Connection,
    detectors: Sequence[str],
    *,
    survey: str | None,
    sample: str | None,
    where: str | None,
    preset: str,
    seed: int,
    headline: bool,
    settings: Mapping[str, object],
) -> list[Job]:
    """Create a job for each detector on each survey that has data of its modality.

    Args:
        connection: A connection to the live catalogue.
        detectors: The detectors' names, or none for all of the preset's. Their dependencies are added,
            unless those are already trained on the same data with the same seed.
        survey: The survey, or None for all.
        sample: The sample's name; see `find_sample`.
        where: The SQL condition that defines the sample, or None for a stored sample.
        preset: The preset name, which may include changed settings.
        seed: The random seed, from 0 to MAX_SEED.
        headline: Whether the sample and preset replace those behind the view `outliers`.
        settings: Further changes to the preset's settings.

    Returns:
        The jobs, in the order in which they must run.

    Raises:
        InvalidInputError: If an argument is invalid, or the settings affect no applicable detector.
        NotFoundError: If the sample does not exist.
        CatalogueStateError: If there is no data for a named detector, or for any.
    """
    for name in detectors:
        require_known("detector", name, DETECTORS)
    base_preset, preset_changes = parse_preset_name(preset)
    changes = preset_changes | dict(settings)
    if not 0 <= seed <= MAX_SEED:
        raise InvalidInputError(f"seed must be from 0 to {MAX_SEED}, got {seed}.")
    require_survey(connection, survey)
    selected_sample = find_sample(connection, sample, where)
    requested = detectors or _list_preset_detectors(base_preset)
    dependencies = {dependency for name in requested for dependency in DETECTORS[name].dependencies}
    _validate_settings([*requested, *sorted(dependencies)], base_preset, changes)

    jobs = []
    first_presets: dict[tuple[str, str], str] = {}
    has_unaffected_runs = False
    for name, detector in DETECTORS.items():
        if name not in requested and name not in dependencies:
            continue
        surveys = list_surveys_with_modality(connection, detector.modality)
        if survey is not None:
            surveys = [survey] if survey in surveys else []
        if name in detectors and not surveys:
            scope = f"survey {survey}" if survey else "the catalogue"
            raise CatalogueStateError(
                f"{name} needs {detector.modality} data, and {scope} has none. Add it with `oddsky ingest`."
            )
        preset_name = build_preset_name(name, base_preset, changes)
        is_unaffected = bool(changes) and preset_name == base_preset
        for survey_name in surveys:
            run_key = (survey_name, name, selected_sample.name, preset_name)
            # An experiment does not repeat the up-to-date runs that its changes do not affect.
            if is_unaffected and name not in detectors and not headline:
                if has_up_to_date_run(connection, *run_key):
                    has_unaffected_runs = True
                    continue
            elif name not in requested and has_up_to_date_run(connection, *run_key, trained_with_seed=seed):
                continue
            # The changes may give detectors different presets. The first detector's becomes the headline.
            first_preset = first_presets.setdefault((survey_name, detector.modality), preset_name)
            make_headline: bool | None = None
            if headline or changes:
                make_headline = headline and preset_name == first_preset
            jobs.append(Job(name, survey_name, selected_sample, preset_name, seed, make_headline))

    if has_unaffected_runs and not jobs:
        raise InvalidInputError(
            f"The settings {', '.join(changes)} change no detector that applies to this data."
        )
    if not jobs:
        raise CatalogueStateError(
            "There is nothing to rank yet. Run `oddsky ingest` first, or try `oddsky demo`."
        )
    return jobs


def run_jobs(url: str, jobs: Sequence[Job], scheduler: str | None = None) -> list[RunResult]:
    """Run jobs and log their results. A job that has too few sources is skipped with a warning.

    Args:
        url: The database's address.
        jobs: The jobs, with each dependency before its dependants.
        scheduler: A Dask scheduler's address, or None to run on this machine.

    Returns:
        The results, in order of completion.

    Raises:
        CatalogueStateError: If every job is skipped.
        ConfigurationError: If the scheduler cannot be used.
    """
    if scheduler is None and (worker_indices := assign_workers(url, jobs)):
        with run_in_processes(url, jobs, worker_indices) as jobs_by_future:
            steps = zip(track_progress(jobs, "Detecting"), as_completed(jobs_by_future), strict=True)
            return _collect_results((jobs_by_future[future], future.result) for _, future in steps)
    try:
        with open_map_function(scheduler) as map_function:
            return _collect_results(
                (job, partial(_run_with_progress, url, job, map_function)) for job in jobs
            )
    finally:
        clear_source_cache()


def _list_preset_detectors(base_preset: Preset) -> list[str]:
    return [
        name for name, detector in DETECTORS.items() if detector.is_in_paper_preset or base_preset != "paper"
    ]


def _validate_settings(detector_names: Sequence[str], preset: Preset, changes: Mapping[str, object]) -> None:
    detectors = [DETECTORS[name] for name in detector_names]
    valid_names = dict.fromkeys(name for detector in detectors for name in detector.choices)
    for name in changes:
        require_known("setting", name, valid_names, "The selected detectors have no settings")
    try:
        for detector in detectors:
            apply_settings(detector.from_preset(preset), changes)
    except ValueError as error:
        raise InvalidInputError(str(error)) from error


def _run_with_progress(url: str, job: Job, map_function: MapFunction) -> RunResult:
    return run_job(url, job, partial(track_progress, prefix=f"{job.detector}: "), map_function)


def _collect_results(pending_jobs: Iterable[tuple[Job, Callable[[], RunResult]]]) -> list[RunResult]:
    """Call each job's function, which returns its result or raises its error, and log the outcome."""
    results, skip_messages = [], []
    for job, get_result in pending_jobs:
        label = f"{job.detector} on {job.survey} (sample {job.sample.name}, preset {job.preset})"
        try:
            result = get_result()
        except TooFewSourcesError as error:
            skip_messages.append(f"{label} did not run: {error}.")
            continue
        results.append(result)
        message = f"{label}: {result.ranked_count:,} ranked, {result.excluded_count:,} excluded."
        if not result.is_headline:
            message += " The results are in the view scores; add --headline to use them in outliers."
        logger.info("%s", message)
    if not results:
        raise CatalogueStateError("\n".join(skip_messages))
    for message in skip_messages:
        logger.warning("%s", message)
    return results
