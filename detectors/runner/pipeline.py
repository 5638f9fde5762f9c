"""The pipeline of one run: read the sources, screen them, fit a model, score them and store the results."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np

from oddsky.detectors.algorithms.tsne import LANDMARK_COUNT, TsneMap
from oddsky.detectors.base import Detector, Model, Scores
from oddsky.detectors.dataset import (
    Dataset,
    MapFunction,
    ProgressTracker,
    TooFewSourcesError,
    map_serially,
    no_progress,
)
from oddsky.detectors.flags import apply_flags
from oddsky.detectors.presets import build_preset_name, create_detector, parse_preset_name
from oddsky.detectors.registry import DETECTORS
from oddsky.detectors.repository import results
from oddsky.detectors.repository.headline import finish_run
from oddsky.detectors.repository.inputs import Inputs, read_inputs
from oddsky.detectors.repository.runs import StoredRun, fetch_matching_runs
from oddsky.detectors.repository.samples import Sample
from oddsky.detectors.repository.snapshots import hold_snapshot
from oddsky.detectors.runner.screening import SurveyScreener
from oddsky.detectors.settings import get_settings
from oddsky.schema.connect import connect
from oddsky.schema.db.binary_copy import register_numpy_adapters
from oddsky.schema.db.connection import Connection
from oddsky.schema.db.locks import Lock, hold_session_lock
from oddsky.schema.records import Doubles, Indices
from oddsky.schema.version import get_version


@dataclass(frozen=True)
class Job:
    """The specification of a run.

    Attributes:
        detector: The detector's name.
        survey: The survey's name.
        sample: The sources to fit and rank.
        preset: A preset name from `build_preset_name`.
        seed: The random seed.
        make_headline: Whether the run's sample and preset replace those behind the view `outliers`. With
            None, only the sample `all` with the preset `default` does.
        model_source_run: If set, nothing is fitted, and this run's model scores the present sample.
    """

    detector: str
    survey: str
    sample: Sample
    preset: str = "default"
    seed: int = 0
    make_headline: bool | None = None
    model_source_run: StoredRun | None = None


@dataclass(frozen=True)
class RunResult:
    """The summary of a finished run.

    Attributes:
        job: The run's specification.
        run_id: The run's id.
        ranked_count: The number of sources that have a score.
        excluded_count: The number of sources that are flagged, unusable or outside the sample.
        is_headline: Whether the headline has the run's sample and preset.
    """

    job: Job
    run_id: int
    ranked_count: int
    excluded_count: int
    is_headline: bool


def run_job(
    url: str, job: Job, track: ProgressTracker = no_progress, map_function: MapFunction = map_serially
) -> RunResult:
    """Fit, score and store a run, from one snapshot of the sources that concurrent ingests do not affect.

    Args:
        url: The database's address.
        job: The run's specification.
        track: Reports progress.
        map_function: Distributes the work over a cluster, unless it is `map_serially`.

    Raises:
        TooFewSourcesError: If too few sources are usable, or a dependency has not run.
        InvalidInputError: If the sample's predicate is not valid SQL.
    """
    started_at = datetime.now(UTC)
    detector = create_detector(job.detector, job.preset)
    with (
        connect(url) as reader,
        connect(url) as writer,
        hold_session_lock(reader, Lock.PRUNE, shared=True),
        hold_snapshot(reader),
    ):
        register_numpy_adapters(writer)
        inputs = read_inputs(reader, job.survey, detector.modality, job.sample, track, url)
        inputs = replace(inputs, all_sources=replace(inputs.all_sources, map_function=map_function))
        screener = SurveyScreener(reader, writer, job.survey, track, reuse_screen=bool(job.model_source_run))
        flags = screener.collect_flags(detector.modality, parse_preset_name(job.preset).base_preset, inputs)
        dataset = replace(inputs.get_dataset(detector), map_function=map_function)
        dataset, exclusion_reasons = apply_flags(dataset, flags)

        if job.model_source_run:
            model = job.model_source_run.load_model(reader)
        else:
            models = load_dependency_models(reader, job.detector, job.survey, job.sample.name, job.preset)
            training_set = replace(
                dataset, models=models, exclusion_reasons=tuple(exclusion_reasons.values())
            )
            model = detector.fit(training_set, seed=job.seed)

        record = _build_run_record(job, detector, inputs, started_at)
        run_id = results.create_run(writer, record)
        with writer.transaction():
            scores, reasons = _score_dataset(writer, run_id, model, dataset, job.seed)
            unscored_ids = np.setdiff1d(inputs.all_sources.keys, dataset.keys)
            source_ids = np.append(dataset.keys, unscored_ids)
            scores = np.append(scores, np.full(len(unscored_ids), np.nan))
            default_reason = f"outside the sample {job.sample.name}"
            reasons += [
                exclusion_reasons.get(source_id, default_reason) for source_id in unscored_ids.tolist()
            ]
            ranked_count = results.write_scores(writer, run_id, source_ids, scores, reasons)
            results.write_importances(writer, run_id, model.importances)
            make_headline = False if job.model_source_run else job.make_headline
            is_headline = finish_run(
                writer,
                run_id,
                record,
                job.sample,
                model,
                ranked_count=ranked_count,
                make_headline=make_headline,
            )
        results.update_planner_statistics(writer)
    return RunResult(job, run_id, ranked_count, len(source_ids) - ranked_count, is_headline)


def load_dependency_models(
    connection: Connection, detector: str, survey: str, sample: str, preset: str
) -> dict[str, Model]:
    """Load the current models of the detectors that a detector depends on.

    Args:
        connection: A connection to the live catalogue.
        detector: The dependent detector's name.
        survey: Its run's survey.
        sample: Its run's sample.
        preset: Its run's preset name.

    Returns:
        The models, by detector name.

    Raises:
        TooFewSourcesError: If a dependency has not run with the same survey, sample and settings.
    """
    models = {}
    for dependency in DETECTORS[detector].dependencies:
        dependency_preset = build_preset_name(dependency, *parse_preset_name(preset))
        runs = fetch_matching_runs(connection, survey, detector=dependency, sample=sample)
        run = next((run for run in runs if run.preset == dependency_preset), None)
        if run is None:
            raise TooFewSourcesError(f"it depends on {dependency}, which has not run")
        models[dependency] = run.load_model(connection)
    return models


def _build_run_record(
    job: Job, detector: Detector, inputs: Inputs, started_at: datetime
) -> results.RunRecord:
    return results.RunRecord(
        survey=job.survey,
        modality=detector.modality,
        detector=job.detector,
        preset=job.preset,
        settings=job.model_source_run.settings if job.model_source_run else get_settings(detector),
        seed=job.seed,
        code_version=get_version(),
        input_digest=inputs.sample_digest,
        survey_revision=inputs.survey_revision,
        started_at=started_at,
        training_digest=None if job.model_source_run else inputs.sample_digest,
    )


def _score_dataset(
    writer: Connection, run_id: int, model: Model, dataset: Dataset, seed: int
) -> tuple[Doubles, list[str]]:
    """Return each source's score and reason, and store the embeddings and measures batch by batch.

    Random landmark sources are scored first, because the t-SNE map is fitted to their embeddings.
    """

    def score_subset(indices: Indices, description: str) -> Iterator[tuple[Indices, Scores]]:
        for batch_index, batch_scores in enumerate(dataset.take(indices).map(model.score, description)):
            start = batch_index * dataset.batch_size
            yield indices[start : start + dataset.batch_size], batch_scores

    permutation = np.random.default_rng(seed).permutation(len(dataset))
    landmark_batches = list(score_subset(np.sort(permutation[:LANDMARK_COUNT]), "Scoring"))
    landmark_embeddings = [
        batch_scores.embedding[~np.isnan(batch_scores.score)]
        for _, batch_scores in landmark_batches
        if batch_scores.embedding is not None
    ]
    tsne_map = (
        TsneMap.fit(np.concatenate(landmark_embeddings), dataset.track) if landmark_embeddings else None
    )
    remaining_batches = score_subset(np.sort(permutation[LANDMARK_COUNT:]), "Scoring the rest")

    scores, reasons = np.empty(len(dataset)), np.empty(len(dataset), object)
    for indices, batch_scores in itertools.chain(landmark_batches, remaining_batches):
        scores[indices], reasons[indices] = batch_scores.score, batch_scores.reason
        is_ranked = ~np.isnan(batch_scores.score)
        source_ids = dataset.keys[indices[is_ranked]]
        if tsne_map and batch_scores.embedding is not None:
            embeddings = batch_scores.embedding[is_ranked]
            results.write_embeddings(writer, run_id, source_ids, embeddings, tsne_map.transform(embeddings))
        if batch_scores.measures:
            measures = {name: values[is_ranked] for name, values in batch_scores.measures.items()}
            results.write_measures(writer, run_id, source_ids, measures)
    if landmark_embeddings:
        # A loop of one step, to display the progress label.
        for dimension_count in dataset.track([landmark_embeddings[0].shape[1]], "Indexing vectors"):
            results.index_embeddings(writer, run_id, dimension_count)
    return scores, reasons.tolist()
