"""The active flags, as the view `flags` lists them: without those that users have cleared."""

from oddsky.detectors.flags import Flag, Flags
from oddsky.detectors.repository.runs import StoredRun
from oddsky.schema.db.connection import Connection
from oddsky.schema.enums import Modality


def fetch_screen_flags(connection: Connection, survey: str, modality: Modality) -> Flags:
    """Return the flags that screening has raised on the `modality` data of `survey`."""
    return _fetch_flags(connection, survey, modality)


def fetch_user_flags(connection: Connection, survey: str) -> Flags:
    """Return the flags that users have raised on the sources of `survey`."""
    return _fetch_flags(connection, survey, None)


def merge_flags(*flag_sets: Flags) -> Flags:
    """Concatenate each source's flags, in the order of `flag_sets`."""
    keys = {key for flags in flag_sets for key in flags}
    return {key: [flag for flags in flag_sets for flag in flags.get(key, ())] for key in keys}


def fetch_run_flags(connection: Connection, run: StoredRun) -> Flags:
    """Return the stored flags that apply to `run`, without screening again."""
    user_flags = fetch_user_flags(connection, run.survey)
    if run.base_preset == "paper":
        return user_flags
    return merge_flags(fetch_screen_flags(connection, run.survey, run.modality), user_flags)


def fetch_masking_flags(connection: Connection, run: StoredRun, source_name: str) -> list[Flag]:
    """Return the flags whose masks `run` applies to the source `source_name`. This works in a release."""
    if run.base_preset == "paper":
        return []
    query = """SELECT flag, value, reason, excludes, masked FROM flags
               WHERE (survey, name, modality) = (%s, %s, %s)"""
    return [Flag(*row) for row in connection.execute(query, [run.survey, source_name, run.modality])]


def _fetch_flags(connection: Connection, survey: str, modality: Modality | None) -> Flags:
    query = """SELECT id, flag, coalesce(value, 'NaN'), reason, excludes, masked
               FROM flags JOIN store.source USING (survey, name)
               WHERE survey = %s AND modality IS NOT DISTINCT FROM %s"""
    flags: dict[int, list[Flag]] = {}
    for source_id, *flag_fields in connection.execute(query, [survey, modality], prepare=False):
        flags.setdefault(source_id, []).append(Flag(*flag_fields))
    return flags
