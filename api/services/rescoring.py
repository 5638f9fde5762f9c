"""Rescoring of stale runs with their stored models."""

import logging
from collections.abc import Sequence

from oddsky.api.services.detection import run_jobs
from oddsky.api.services.queries import Query
from oddsky.detectors.repository.runs import StoredRun
from oddsky.detectors.repository.samples import find_sample
from oddsky.detectors.runner.pipeline import Job
from oddsky.schema.db.connection import Connection

SELECT_UNSCORED_NAMES = """
    SELECT name FROM sources
    WHERE survey = %(survey)s
      AND CASE %(modality)s WHEN 'spectrum' THEN has_spectrum WHEN 'image' THEN has_cutout
                            ELSE has_photometry END
    EXCEPT SELECT name FROM scores WHERE run_id = %(run_id)s
    EXCEPT SELECT name FROM unranked WHERE run_id = %(run_id)s
"""
SELECT_NEW_SCORES = b"""
    SELECT name, detector, score, rank, percentile, reason
    FROM (SELECT run_id, name, detector, score, rank, percentile, reason FROM scores
          UNION ALL SELECT run_id, name, detector, NULL, NULL, NULL, reason FROM unranked) AS results
    WHERE run_id = ANY (%s::int[]) AND name = ANY (%s::text[]) ORDER BY name, run_id
"""

logger = logging.getLogger(__name__)


def rescore_stale_runs(connection: Connection, url: str, runs: Sequence[StoredRun]) -> Query:
    """Replace each run whose sources or flag overrides have changed by a new run with the same model.

    Args:
        connection: A connection to the live catalogue.
        url: The database's address.
        runs: One or more current runs of one survey. Those that are not stale are skipped.

    Returns:
        The query for the results of the sources that the stale runs had not scored.
    """
    survey = runs[0].survey
    jobs = []
    unscored_names: set[str] = set()
    for run in runs:
        if not run.is_stale:
            continue
        parameters = {"survey": survey, "modality": run.modality, "run_id": run.run_id}
        unscored_names.update(name for (name,) in connection.execute(SELECT_UNSCORED_NAMES, parameters))
        sample = find_sample(connection, run.sample, None)
        jobs.append(Job(run.detector, survey, sample, run.preset, run.seed, model_source_run=run))
    if jobs:
        new_run_ids = [result.run_id for result in run_jobs(url, jobs)]
    else:
        new_run_ids = []
        logger.info("Every source of %s has been scored already.", survey)
    return Query(SELECT_NEW_SCORES, [new_run_ids, list(unscored_names)])
