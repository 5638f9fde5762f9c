"""Storage of each survey's latest screening: its screen, flags and line measurements."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from psycopg import sql

from oddsky.detectors.flags import Flag, Flags, Screen, ScreeningResult
from oddsky.detectors.registry import SCREENS
from oddsky.detectors.repository.models import load_model, save_model
from oddsky.schema.db.binary_copy import copy_rows
from oddsky.schema.db.connection import Connection
from oddsky.schema.db.locks import Lock, acquire_transaction_lock
from oddsky.schema.enums import Modality
from oddsky.schema.records import Doubles, Indices

UPSERT_SCREENING = """
    INSERT INTO store.screening
    VALUES (%(survey)s, %(modality)s, %(input_digest)s, %(code_digest)s, %(checksum)s, %(training_digest)s)
    ON CONFLICT (survey, modality) DO UPDATE
    SET (input_digest, code_version, model_checksum, training_digest)
        = (%(input_digest)s, %(code_digest)s, %(checksum)s, %(training_digest)s)
"""
SURVEY_CONDITION = "source_id IN (SELECT id FROM store.source WHERE survey = %(survey)s)"


@dataclass(frozen=True)
class ScreeningKey:
    """The inputs that determine a screening's result.

    Attributes:
        survey: The survey's name.
        modality: The type of data that is screened.
        input_digest: The digest of all of the survey's sources of that modality.
        code_digest: The digest of the screening code.
    """

    survey: str
    modality: Modality
    input_digest: bytes
    code_digest: str


def has_screening(connection: Connection, key: ScreeningKey, *, allow_reused_screen: bool) -> bool:
    """Return whether the stored screening is up to date.

    Args:
        connection: A connection to the live catalogue.
        key: The present data and code.
        allow_reused_screen: Whether the screen may have been trained on earlier data.
    """
    query = """SELECT FROM store.screening
               WHERE (survey, modality, input_digest, code_version) = (%s, %s, %s, %s)
                 AND (%s OR training_digest = input_digest)"""
    parameters = [key.survey, key.modality, key.input_digest, key.code_digest, allow_reused_screen]
    return bool(connection.execute(query, parameters).rowcount)


def load_latest_screen(connection: Connection, survey: str, modality: Modality) -> Screen | None:
    """Return the stored screen of `survey` and `modality`, or None if they have never been screened."""
    query = "SELECT encode(model_checksum, 'hex') FROM store.screening WHERE (survey, modality) = (%s, %s)"
    row = connection.execute(query, [survey, modality]).fetchone()
    return load_model(connection, row[0], SCREENS[modality]) if row else None


def replace_screening(
    connection: Connection,
    key: ScreeningKey,
    screen: Screen,
    result: ScreeningResult,
    source_ids: Indices,
    *,
    is_retrained: bool,
) -> None:
    """Replace the stored screening of a survey and modality.

    Args:
        connection: A connection in a transaction.
        key: The data and code that were used.
        screen: The screen that was used.
        result: Its flags and measurements.
        source_ids: The id of each screened source, in the order of `result.measures`.
        is_retrained: Whether `screen` was trained on this data.
    """
    acquire_transaction_lock(connection, Lock.FINISH_RUN)
    training_digest = key.input_digest if is_retrained else None
    connection.execute(
        UPSERT_SCREENING,
        vars(key) | {"checksum": save_model(connection, screen), "training_digest": training_digest},
    )
    _replace_flags(connection, key, result.flags)
    if result.measures:
        _replace_lines(connection, key.survey, source_ids, result.measures)
    connection.execute("ANALYZE (SKIP_LOCKED) store.flag (source_id, modality, flag), store.line (source_id)")


def _replace_flags(connection: Connection, key: ScreeningKey, flags: Flags) -> None:
    connection.execute(
        f"DELETE FROM store.flag WHERE modality = %(modality)s AND {SURVEY_CONDITION}", vars(key)
    )
    # str() converts a FlagType to its value, so that psycopg's adaptation of enums does not apply.
    rows = (
        (source_id, key.modality, index, str(flag_type), float(value), reason, excludes, list(masked))
        for source_id, source_flags in flags.items()
        for index, (flag_type, value, reason, excludes, masked) in enumerate(source_flags)
    )
    columns = ("source_id", "modality", "position", *Flag._fields)
    copy_rows(connection, sql.Identifier("store", "flag"), columns, rows)


def _replace_lines(
    connection: Connection, survey: str, source_ids: Indices, measures: Mapping[str, Doubles]
) -> None:
    connection.execute(f"DELETE FROM store.line WHERE {SURVEY_CONDITION}", {"survey": survey})
    value_rows = zip(*(column.tolist() for column in measures.values()), strict=True)
    rows = (
        (source_id, *(value if math.isfinite(value) else None for value in values))
        for source_id, values in zip(source_ids.tolist(), value_rows, strict=True)
        if any(map(math.isfinite, values))
    )
    copy_rows(connection, sql.Identifier("store", "line"), ("source_id", *measures), rows)
