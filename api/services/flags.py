"""Users' overrides of flags and redshifts. They are stored apart from automatic flags and take precedence."""

import logging
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from oddsky.api.services.queries import Query, require_survey, resolve_survey
from oddsky.schema.db.connection import Connection
from oddsky.schema.db.locks import Lock, acquire_transaction_lock
from oddsky.schema.db.revisions import increment_survey_revision
from oddsky.schema.enums import FLAGS
from oddsky.schema.exceptions import InvalidInputError, NotFoundError

DEFAULT_EXCLUSION_FLAG = "excluded"
ALL_FLAGS = "all"
REDSHIFT_FLAG = "corrected_z"  # the row of `overrides` that holds the note on a corrected redshift
MAX_FLAG_LENGTH = 200
MIN_REDSHIFT = -0.01
MAX_REDSHIFT = 20

SOURCE_CONDITION = "survey = %(survey)s AND name = ANY (%(names)s::text[])"
FLAGS_QUERY = f"""
    SELECT name, flag, value, modality, excludes, reason, note
    FROM flags LEFT JOIN overrides USING (survey, name, flag)
    WHERE {SOURCE_CONDITION}
    UNION ALL
    SELECT name, flag, z, NULL, false, 'redshift corrected by a user', note
    FROM overrides JOIN sources USING (survey, name)
    WHERE {SOURCE_CONDITION} AND flag = %(redshift_flag)s
    ORDER BY name, flag
"""
# The catalogue's only survey, or else those that have any of the names.
CANDIDATE_SURVEYS_QUERY = """
    SELECT survey FROM surveys WHERE (SELECT count(*) FROM surveys) = 1
    UNION SELECT survey FROM sources WHERE name = ANY (%s::text[])
"""
# A new note is appended to the stored one, so that none is lost.
UPSERT_OVERRIDES = """
    INSERT INTO store.override (survey, name, flag, is_raised, note)
    SELECT %(survey)s, name, flag, %(is_raised)s, string_agg(DISTINCT note, '; ')
    FROM unnest(%(names)s::text[], %(flags)s::text[], %(notes)s::text[]) AS listed (name, flag, note)
    GROUP BY name, flag
    ON CONFLICT (survey, name, flag) DO UPDATE
    SET is_raised = excluded.is_raised, noted_at = now(),
        note = CASE WHEN excluded.note IS NULL
                      OR strpos('; ' || override.note || '; ', '; ' || excluded.note || '; ') > 0
                    THEN override.note ELSE concat_ws('; ', override.note, excluded.note) END
"""
DELETE_EXCLUSIONS = f"""
    DELETE FROM store.override WHERE {SOURCE_CONDITION} AND flag = %(flag)s AND is_raised
    RETURNING name, concat_ws('; ', flag, note)
"""
# The last row counts the sources that are not in the list.
RECALL_QUERY = b"""
    WITH automatic AS (
        SELECT name, bool_or(excludes) AS excludes, min(flag) AS flag
        FROM flags WHERE survey = %(survey)s AND NOT is_users GROUP BY name
    )
    SELECT coalesce(type, 'not listed') AS type, count(listed.name) AS listed,
           count(source.name) AS in_survey, count(flag) AS flagged,
           count(*) FILTER (WHERE excludes) AS excluded,
           count(flag)::float8 / nullif(count(source.name), 0) AS share,
           mode() WITHIN GROUP (ORDER BY flag) AS usual_flag
    FROM unnest(%(names)s::text[], %(types)s::text[]) AS listed (name, type)
    FULL JOIN (SELECT name FROM sources WHERE survey = %(survey)s) AS source ON source.name = listed.name
    LEFT JOIN automatic ON automatic.name = source.name
    GROUP BY listed.type ORDER BY listed.type IS NULL, listed DESC, type
"""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SourceList:
    """Sources of one survey. A list may repeat a name, and may name sources that are not ingested yet.

    Attributes:
        survey: The survey.
        names: The sources' names.
        types: For each name, the type of fault that the list gives, or None.
        notes: For each name, the list's comment, or None.
        default_note: The note for a name that has no other.
        skipped_row_count: The number of the file's rows that were not marked as selected.
    """

    survey: str
    names: Sequence[str]
    types: Sequence[str | None]
    notes: Sequence[str | None]
    default_note: str | None = None
    skipped_row_count: int = 0

    @classmethod
    def from_names(cls, connection: Connection, names: Sequence[str], survey: str | None) -> Self:
        """Create a list of existing sources.

        Args:
            connection: The connection to use.
            names: One or more names.
            survey: Their survey, or None to look it up.

        Raises:
            InvalidInputError: If `names` is empty or spans several surveys.
            NotFoundError: If a source does not exist.
        """
        if not names:
            raise InvalidInputError("No source was named. Give one or more names, or a list.")
        surveys = {resolve_survey(connection, name, survey) for name in names}
        if len(surveys) > 1:
            raise InvalidInputError(
                f"The names belong to several surveys: {', '.join(sorted(surveys))}. Flag each separately."
            )
        unique_names = list(dict.fromkeys(names))
        missing_values = [None] * len(unique_names)
        return cls(surveys.pop(), unique_names, types=missing_values, notes=missing_values)

    @classmethod
    def from_file(
        cls, connection: Connection, path: Path, survey: str | None, columns: Mapping[str, str]
    ) -> Self:
        """Read the selected rows of a list.

        Args:
            connection: The connection to use.
            path: The list.
            survey: Its survey, or None for the only survey, or the only one that has any of its names.
            columns: The list's column name for each role.

        Raises:
            InvalidInputError: If `survey` is None and cannot be inferred.
        """
        from oddsky.etl.loading.loader import wrap_file_errors
        from oddsky.etl.readers.tables.flag_lists import read_flag_list

        require_survey(connection, survey)
        with wrap_file_errors(path):
            entries = read_flag_list(path, columns)
        survey = survey or _infer_survey(connection, [entry.name for entry in entries], path)
        selected_entries = [entry for entry in entries if entry.is_selected]
        skipped_names = [entry.name for entry in entries if not entry.is_selected]
        if skipped_names:
            log.info(f"{path}: skipped {len(skipped_names):,} unmarked rows, such as {skipped_names[0]!r}.")
        return cls(
            survey,
            names=[entry.name for entry in selected_entries],
            types=[entry.type for entry in selected_entries],
            notes=[entry.note for entry in selected_entries],
            default_note=f"listed in {path.name}",
            skipped_row_count=len(skipped_names),
        )

    @property
    def unique_names(self) -> list[str]:
        """The names, sorted and without repeats."""
        return sorted(set(self.names))


@dataclass(frozen=True)
class FlagUpdate:
    """The changes that a user requests. At most one of `exclude`, `clear` and `undo` may be set.

    Attributes:
        exclude: Whether to exclude the sources from every ranking.
        clear: An automatic flag to overrule, or ALL_FLAGS.
        z: The corrected redshift of a single source.
        undo: Whether to delete the sources' overrides and corrected redshifts.
        note: A note to store with the change.
    """

    exclude: bool = False
    clear: str | None = None
    z: float | None = None
    undo: bool = False
    note: str | None = None

    @property
    def has_changes(self) -> bool:
        """Whether the update modifies anything."""
        return bool(self.exclude or self.clear or self.undo or self.z is not None)


def apply_flag_update(connection: Connection, sources: SourceList, update: FlagUpdate) -> None:
    """Apply `update` to `sources` in one transaction, and mark the survey's runs as stale.

    Raises:
        InvalidInputError: If the options conflict or are out of range. Nothing is changed.
        NotFoundError: If a redshift is corrected for a source that does not exist.
    """
    _validate_update(sources, update)
    if not update.has_changes:
        return
    parameters = {"survey": sources.survey, "names": sources.unique_names}
    with connection.transaction():
        acquire_transaction_lock(connection, Lock.INGEST)
        increment_survey_revision(connection, sources.survey)
        if update.undo:
            connection.execute(f"DELETE FROM store.override WHERE {SOURCE_CONDITION}", parameters)
        if update.undo or update.z is not None:
            _set_corrected_redshift(connection, sources, update.z, update.note)
        if update.clear:
            _rename_exclusions(connection, sources, update.clear)
        if update.exclude or update.clear:
            flags = [update.clear or _get_exclusion_flag(fault_type) for fault_type in sources.types]
            _store_overrides(connection, sources, flags, update.note, is_raised=update.exclude)
    [(stored_count,)] = connection.execute(
        f"SELECT count(*) FROM sources WHERE {SOURCE_CONDITION}", parameters
    )
    log.info(
        f"Recorded the change for {len(set(sources.names)):,} names, of which {stored_count:,} are in "
        f"{sources.survey}. Run `oddsky score --against {shlex.quote(sources.survey)}` to update the ranks."
    )


def build_flags_query(sources: SourceList) -> Query:
    """Build the query for the flags and corrected redshifts of `sources`."""
    parameters = {"survey": sources.survey, "names": sources.unique_names, "redshift_flag": REDSHIFT_FLAG}
    return Query(FLAGS_QUERY.encode(), parameters)


def build_recall_query(faulty_sources: SourceList) -> Query:
    """Build the query that counts, for each type in `faulty_sources`, those with an automatic flag."""
    fault_types = faulty_sources.types if any(faulty_sources.types) else faulty_sources.notes
    type_by_name: dict[str, str] = {}
    for name, fault_type in zip(faulty_sources.names, fault_types, strict=True):
        type_by_name.setdefault(name, fault_type or "listed")
    return Query(
        RECALL_QUERY,
        {"survey": faulty_sources.survey, "names": list(type_by_name), "types": list(type_by_name.values())},
    )


def _infer_survey(connection: Connection, names: list[str], path: Path) -> str:
    surveys: list[str] = [survey for (survey,) in connection.execute(CANDIDATE_SURVEYS_QUERY, [names])]
    if len(surveys) != 1:
        raise InvalidInputError(
            f"{path}: its names, such as {names[0]!r}, match {len(surveys)} surveys. Specify --survey."
        )
    return surveys[0]


def _validate_update(sources: SourceList, update: FlagUpdate) -> None:
    actions = {"--exclude": update.exclude, "--clear": update.clear, "--undo": update.undo}
    requested_actions = [option for option, value in actions.items() if value]
    if len(requested_actions) > 1:
        raise InvalidInputError(f"{' and '.join(requested_actions)} cannot be combined. Use one at a time.")
    if update.clear and update.clear not in (*FLAGS, ALL_FLAGS):
        raise InvalidInputError(
            f"Unknown flag {update.clear!r}. Choose from: {ALL_FLAGS}, {', '.join(FLAGS)}. "
            "To remove an exclusion, use --undo."
        )
    if update.z is not None:
        if not MIN_REDSHIFT < update.z < MAX_REDSHIFT:
            raise InvalidInputError(
                f"z must be between {MIN_REDSHIFT} and {MAX_REDSHIFT} (exclusive), got {update.z}."
            )
        if len(sources.unique_names) != 1:
            raise InvalidInputError(
                f"z applies to one source at a time, got {len(sources.unique_names):,} names."
            )
    if update.clear and sources.skipped_row_count:
        raise InvalidInputError(
            f"The list leaves {sources.skipped_row_count:,} rows unmarked, so it is unclear which to clear. "
            "Use --clear with a list of only the sources to clear."
        )
    if update.note and not (update.exclude or update.clear or update.z is not None):
        raise InvalidInputError(
            "--note needs --exclude, --clear or --z. To record only a note, use `oddsky verdict`."
        )


def _set_corrected_redshift(
    connection: Connection, sources: SourceList, z: float | None, note: str | None
) -> None:
    """Set the corrected redshift of `sources` and store any note. If `z` is None, remove the correction."""
    cursor = connection.execute(
        f"UPDATE store.source SET corrected_z = %(z)s WHERE {SOURCE_CONDITION}",
        {"survey": sources.survey, "names": sources.unique_names, "z": z},
    )
    if z is None:
        return
    if not cursor.rowcount:
        raise NotFoundError(
            f"Survey {sources.survey} has no source {sources.names[0]!r}. Ingest it before correcting z."
        )
    if note or any(sources.notes):
        _store_overrides(connection, sources, [REDSHIFT_FLAG] * len(sources.names), note, is_raised=False)


def _get_exclusion_flag(fault_type: str | None) -> str:
    """Return the flag under which to store an exclusion: the list's type, unless that name is reserved."""
    if fault_type is None or fault_type in (ALL_FLAGS, REDSHIFT_FLAG):
        return DEFAULT_EXCLUSION_FLAG
    return fault_type[:MAX_FLAG_LENGTH]


def _rename_exclusions(connection: Connection, sources: SourceList, flag: str) -> None:
    """Rename users' exclusions called `flag` to DEFAULT_EXCLUSION_FLAG, so that overruling it keeps them."""
    parameters = {"survey": sources.survey, "names": sources.unique_names, "flag": flag}
    rows = connection.execute(DELETE_EXCLUSIONS, parameters).fetchall()
    exclusions = SourceList(
        sources.survey,
        names=[name for name, _ in rows],
        types=[None] * len(rows),
        notes=[note for _, note in rows],
    )
    _store_overrides(connection, exclusions, [DEFAULT_EXCLUSION_FLAG] * len(rows), None, is_raised=True)


def _store_overrides(
    connection: Connection, sources: SourceList, flags: Sequence[str], note: str | None, *, is_raised: bool
) -> None:
    """Upsert an override for each source, with its element of `flags`, its list's comment and `note`."""
    notes = ["; ".join(filter(None, (row_note, note))) or sources.default_note for row_note in sources.notes]
    parameters = {
        "survey": sources.survey,
        "names": list(sources.names),
        "flags": flags,
        "notes": notes,
        "is_raised": is_raised,
    }
    connection.execute(UPSERT_OVERRIDES, parameters)
    connection.execute("ANALYZE (SKIP_LOCKED) store.override")
