"""The last step of a run, in which it becomes current and possibly the headline."""

from oddsky.detectors.base import Model
from oddsky.detectors.registry import DETECTORS
from oddsky.detectors.repository.models import save_model
from oddsky.detectors.repository.results import RunRecord
from oddsky.detectors.repository.samples import ALL_SOURCES, Sample, save_sample
from oddsky.schema.db.connection import Connection
from oddsky.schema.db.locks import Lock, acquire_transaction_lock

SUPERSEDE_PREVIOUS_RUN = """
    UPDATE store.run SET is_current = false
    WHERE is_current
      AND (survey, detector, sample, preset) = (%(survey)s, %(detector)s, %(sample)s, %(preset)s)
"""
MAKE_RUN_CURRENT = """
    UPDATE store.run
    SET is_current = true, sample = %(sample)s, ranked = %(ranked_count)s,
        model_checksum = %(model_checksum)s, finished_at = clock_timestamp()
    WHERE id = %(run_id)s
"""
SELECT_HEADLINE = """
    SELECT sample, preset FROM runs WHERE is_headline AND (survey, modality) = (%(survey)s, %(modality)s)
"""
SET_HEADLINE = """
    INSERT INTO store.headline
    SELECT survey, modality, id FROM store.run
    WHERE is_current
      AND (survey, modality, sample, preset) = (%(survey)s, %(modality)s, %(sample)s, %(preset)s)
    ORDER BY array_position(%(detector_order)s::text[], detector) LIMIT 1
    ON CONFLICT (survey, modality) DO UPDATE SET run_id = excluded.run_id
"""
# Training a preset on newer data supersedes the stale experiments with it, which would block a release.
SUPERSEDE_STALE_EXPERIMENTS = """
    UPDATE store.run SET is_current = false
    WHERE is_current AND (survey, detector, sample) = (%(survey)s, %(detector)s, %(sample)s)
      AND split_part(preset, '+', 1) = %(preset)s AND preset <> %(preset)s
      AND survey_revision < %(survey_revision)s AND %(training_digest)s::bytea IS NOT NULL
      AND id NOT IN (SELECT run_id FROM store.headline)
"""


def finish_run(
    connection: Connection,
    run_id: int,
    record: RunRecord,
    sample: Sample,
    model: Model,
    *,
    ranked_count: int,
    make_headline: bool | None,
) -> bool:
    """Store a run's model and sample, and make the run current.

    Args:
        connection: A connection in the transaction that wrote the run's results.
        run_id: The id from `create_run`.
        record: The run's metadata.
        sample: The run's sample.
        model: The run's model.
        ranked_count: The number of sources that have a score.
        make_headline: Whether the run's sample and preset replace those of an existing headline. With None,
            only the sample `all` with the preset `default` does.

    Returns:
        Whether the headline now has the run's sample and preset.
    """
    acquire_transaction_lock(connection, Lock.FINISH_RUN)
    save_sample(connection, sample)
    parameters = vars(record) | {
        "run_id": run_id,
        "sample": sample.name,
        "ranked_count": ranked_count,
        "detector_order": list(DETECTORS),
        "model_checksum": save_model(connection, model),
    }
    connection.execute(SUPERSEDE_PREVIOUS_RUN, parameters)
    connection.execute(MAKE_RUN_CURRENT, parameters)
    current_headline = connection.execute(SELECT_HEADLINE, parameters).fetchone()
    sample_and_preset = (sample.name, record.preset)
    if make_headline is None:
        make_headline = sample_and_preset == (ALL_SOURCES.name, "default")
    is_headline = make_headline or current_headline in (None, sample_and_preset)
    if is_headline:
        connection.execute(SET_HEADLINE, parameters)
    connection.execute(SUPERSEDE_STALE_EXPERIMENTS, parameters)
    return is_headline
