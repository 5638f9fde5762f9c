"""Queries on finished runs."""

from collections.abc import Iterable
from dataclasses import dataclass, fields

from psycopg import sql
from psycopg.rows import class_row

from oddsky.detectors.base import Model, Preset, get_model_class
from oddsky.detectors.flags import Screen
from oddsky.detectors.presets import parse_preset_name
from oddsky.detectors.registry import DETECTORS, SCREENS
from oddsky.detectors.repository.models import load_model
from oddsky.schema.db.connection import Connection, join_identifiers
from oddsky.schema.enums import Modality
from oddsky.schema.exceptions import ConfigurationError, NotFoundError, VerificationError
from oddsky.schema.run_selection import RUN_CONDITION, RUN_PREFERENCE

DETECTOR_POSITION = "array_position(%(detector_order)s::text[], detector)"
SELECT_PREFERRED_RUNS = f"""
    SELECT DISTINCT ON (survey, {DETECTOR_POSITION}) {{columns}} FROM runs WHERE {RUN_CONDITION}
    ORDER BY survey, {DETECTOR_POSITION}, {RUN_PREFERENCE}
"""
SELECT_MATCHING_RUNS = f"""
    SELECT {{columns}} FROM runs WHERE {RUN_CONDITION} ORDER BY sample, preset, {DETECTOR_POSITION}
"""


@dataclass(frozen=True)
class StoredRun:
    """A current run. The fields are columns of the view `runs`, which documents them."""

    run_id: int
    survey: str
    modality: Modality
    detector: str
    sample: str
    preset: str
    seed: int
    settings: dict[str, object]
    model_checksum: str
    screen_checksum: str | None
    ranked: int
    is_beside_headline: bool
    is_stale: bool

    @property
    def base_preset(self) -> Preset:
        """The preset without any changed settings."""
        return parse_preset_name(self.preset).base_preset

    def load_model(self, connection: Connection) -> Model:
        """Load the run's model through `connection`.

        Raises:
            ConfigurationError: If this version of oddsky lacks the run's detector.
            VerificationError: If the model is missing or damaged, or belongs to another detector.
        """
        detector = DETECTORS.get(self.detector)
        if detector is None or detector.modality != self.modality:
            raise ConfigurationError(
                f"This version of oddsky has no {self.modality} detector {self.detector!r}. "
                f"Install the version that made run {self.run_id}; see runs.code_version."
            )
        model: Model = load_model(connection, self.model_checksum, get_model_class(detector))
        if not model.accepts_modality(self.modality):
            raise VerificationError(
                f"The model {self.model_checksum} cannot be used: expected a model of {self.modality} data. "
                "Run `oddsky detect` to fit it again."
            )
        return model

    def load_screen(self, connection: Connection) -> Screen | None:
        """Load the screen that new sources must pass, or return None if the run uses none.

        Raises:
            VerificationError: If the screen is missing or damaged.
        """
        if not self.screen_checksum:
            return None
        screen: Screen = load_model(connection, self.screen_checksum, SCREENS[self.modality])
        return screen


def fetch_current_runs(
    connection: Connection, survey: str | None, sample: str | None = None, preset: str | None = None
) -> list[StoredRun]:
    """Return the preferred current run of each survey and detector, as `schema.run_selection` defines it.

    Args:
        connection: A connection to the live catalogue or to a release.
        survey: The survey, or None for all.
        sample: The sample, or None for any.
        preset: The preset, or None for any. An exact match is preferred to a run with changed settings.

    Returns:
        The runs, ordered by survey and then as the detectors are in the registry.
    """
    return _fetch_runs(
        connection, SELECT_PREFERRED_RUNS, survey=survey, detector=None, sample=sample, preset=preset
    )


def fetch_matching_runs(
    connection: Connection,
    survey: str,
    *,
    detector: str | None = None,
    sample: str | None = None,
    preset: str | None = None,
) -> list[StoredRun]:
    """Return every current run that matches, as `schema.run_selection` defines it.

    Args:
        connection: A connection to the live catalogue or to a release.
        survey: The survey.
        detector: The detector, or None for all.
        sample: The sample, or None for all.
        preset: The preset, or None for all. A base preset also matches runs with changed settings.

    Returns:
        The runs, ordered by sample, by preset, and then as the detectors are in the registry.
    """
    return _fetch_runs(
        connection, SELECT_MATCHING_RUNS, survey=survey, detector=detector, sample=sample, preset=preset
    )


def create_missing_run_error(
    detectors: Iterable[str], survey: str | None, sample: str | None, preset: str | None
) -> NotFoundError:
    """Return the error for a search that matched no run.

    Args:
        detectors: The requested detectors; empty for any.
        survey: The requested survey, or None.
        sample: The requested sample, or None.
        preset: The requested preset, or None.
    """
    filters = {"detector": " or ".join(detectors), "survey": survey, "sample": sample, "preset": preset}
    description = ", ".join(f"{name} {value}" for name, value in filters.items() if value)
    problem = f"There is no current run with {description}" if description else "There is no current run"
    return NotFoundError(f"{problem}. Run `oddsky detect` first; `oddsky sql 'TABLE runs'` lists the runs.")


def has_up_to_date_run(
    connection: Connection,
    survey: str,
    detector: str,
    sample: str,
    preset: str,
    *,
    trained_with_seed: int | None = None,
) -> bool:
    """Return whether a current run exists and is not stale.

    Args:
        connection: A connection to the live catalogue.
        survey: The run's survey.
        detector: The run's detector.
        sample: The run's sample.
        preset: The run's exact preset name.
        trained_with_seed: If set, the model must also have been trained on the present data with this seed.
    """
    query = """SELECT FROM runs
               JOIN (SELECT id AS run_id, training_digest FROM store.run) AS run USING (run_id)
               WHERE (survey, detector, sample, preset) = (%s, %s, %s, %s) AND is_current AND NOT is_stale
                 AND (%s OR seed = %s AND training_digest IS NOT NULL)"""
    parameters = [survey, detector, sample, preset, trained_with_seed is None, trained_with_seed]
    return bool(connection.execute(query, parameters).rowcount)


def _fetch_runs(connection: Connection, query_template: str, **filters: str | None) -> list[StoredRun]:
    columns = join_identifiers(field.name for field in fields(StoredRun))
    query = sql.SQL(query_template).format(columns=columns)
    with connection.cursor(row_factory=class_row(StoredRun)) as cursor:
        return cursor.execute(query, {**filters, "detector_order": list(DETECTORS)}).fetchall()
