"""Scoring of new data with a survey's stored models, without retraining."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from oddsky.api.progress import track_progress
from oddsky.api.services.ingest import prepare_spectrum_inputs
from oddsky.api.services.queries import Query, require_survey
from oddsky.api.services.rescoring import rescore_stale_runs
from oddsky.api.services.session import Session
from oddsky.detectors.base import Model, Scores
from oddsky.detectors.flags import create_screened_scorer
from oddsky.detectors.repository.inputs import BATCH_SIZES
from oddsky.detectors.repository.runs import (
    StoredRun,
    create_missing_run_error,
    fetch_current_runs,
    fetch_matching_runs,
)
from oddsky.etl.loading.loader import wrap_file_errors
from oddsky.etl.readers.any_modality import read_sources_of_any_modality
from oddsky.etl.readers.discovery import Paths
from oddsky.etl.readers.options import ImageOptions, PathLike, ReadOptions
from oddsky.schema.db.connection import Connection
from oddsky.schema.enums import Modality
from oddsky.schema.records import Source

BATCH_SIZE = min(BATCH_SIZES.values())
# width_bucket counts, by bisection, the run's scores that are at least as high as the new one.
SELECT_PERCENTILES_AND_NEIGHBOURS = b"""
    WITH rankings AS MATERIALIZED (
        SELECT run_id, detector, ranked,
               ARRAY(SELECT -score FROM scores WHERE run_id = runs.run_id ORDER BY rank) AS negated_scores
        FROM runs WHERE run_id = ANY (%(run_ids)s)
    )
    SELECT name, detector, score,
           CASE WHEN score IS NOT NULL
                THEN least(100, 100::float8 * (ranked - width_bucket(-score, negated_scores)) / (ranked - 1))
           END AS percentile,
           reason,
           CASE WHEN embedding IS NOT NULL THEN ARRAY(
               SELECT name FROM nearest(run_id, embedding::vector, %(k)s, NULL, new.name)
           ) END AS neighbours
    FROM unnest(%(source_index)s::int[], %(name)s::text[], %(run_id)s::int[], %(score)s::float8[],
                %(reason)s::text[], %(embedding)s::text[])
         WITH ORDINALITY AS new (source_index, name, run_id, score, reason, embedding, row_index)
    JOIN rankings USING (run_id)
    ORDER BY source_index, row_index
"""


class _ScoreRow(NamedTuple):
    """One source's result under one run. `embedding` is in pgvector's text format."""

    source_index: int
    name: str
    run_id: int
    score: float | None
    reason: str
    embedding: str | None


def score_sources(
    session: Session,
    paths: Paths,
    survey: str,
    sample: str | None,
    preset: str | None,
    k: int,
    options: ReadOptions,
    redshifts: PathLike | None,
    image_options: ImageOptions,
) -> Query:
    """Score files without storing anything or, if there are no files, rescore a survey's stale runs.

    Args:
        session: The open catalogue. Rescoring needs the live one.
        paths: The files or directories to score.
        survey: The survey whose models are used.
        sample: The runs' sample. With neither `sample` nor `preset`, files are scored by the runs beside the
            headlines, and all stale runs are rescored.
        preset: The runs' preset.
        k: The number of neighbours to list for each source in the files.
        options: How to read the files.
        redshifts: A table of the spectra's redshifts, if they are not in the files.
        image_options: How to read images.

    Returns:
        The query for the results, with one row per new source and run.

    Raises:
        NotFoundError: If no run matches.
    """
    connection = session.connection
    require_survey(connection, survey)
    matching_runs = fetch_matching_runs(connection, survey, sample=sample, preset=preset)
    if not matching_runs:
        raise create_missing_run_error([], survey, sample, preset)
    paths = list(paths)
    if not paths:
        return rescore_stale_runs(session.live_connection, session.url, matching_runs)

    runs = fetch_current_runs(connection, survey, sample, preset)
    if not (sample or preset):
        runs = [run for run in runs if run.is_beside_headline]
    files, options = prepare_spectrum_inputs(paths, options, redshifts)
    modalities = {run.modality for run in runs}
    sources = enumerate(_read_files(track_progress(files, "Scoring"), modalities, options, image_options))
    rows: list[_ScoreRow] = []
    while batch := dict(itertools.islice(sources, BATCH_SIZE)):
        rows.extend(_score_batch(connection, batch, runs))
    columns = {name: [getattr(row, name) for row in rows] for name in _ScoreRow._fields}
    return Query(
        SELECT_PERCENTILES_AND_NEIGHBOURS, columns | {"run_ids": [run.run_id for run in runs], "k": k}
    )


def _read_files(
    files: Iterable[Path], modalities: set[Modality], options: ReadOptions, image_options: ImageOptions
) -> Iterator[Source]:
    for path in files:
        with wrap_file_errors(path):
            for source in read_sources_of_any_modality(path, modalities, options, image_options):
                yield source.drop_photometric_z() if source.spectrum else source


def _score_batch(
    connection: Connection, sources_by_index: dict[int, Source], runs: Sequence[StoredRun]
) -> Iterator[_ScoreRow]:
    """Score the sources with each run of their modality. Runs that have the same screen share its result."""
    scorers: dict[tuple[Modality, str | None], Callable[[Model], Scores]] = {}
    for run in runs:
        sources = {
            index: source for index, source in sources_by_index.items() if getattr(source, run.modality)
        }
        if not sources:
            continue
        screen_key = (run.modality, run.screen_checksum)
        if screen_key not in scorers:
            scorers[screen_key] = create_screened_scorer(run.load_screen(connection), list(sources.values()))
        scores = scorers[screen_key](run.load_model(connection))
        for row, (source_index, source) in enumerate(sources.items()):
            source_score = embedding = None
            if not np.isnan(scores.score[row]):
                source_score = float(scores.score[row])
                embedding = None if scores.embedding is None else str(scores.embedding[row].tolist())
            yield _ScoreRow(
                source_index, source.name, run.run_id, source_score, scores.reason[row], embedding
            )
