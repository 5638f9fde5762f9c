"""Tables of labels from VizieR's TAP service."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from oddsky.etl.archives.footprint import Position, build_footprint_conditions
from oddsky.etl.archives.http import ArchiveError, BadResponseError, RetryingSession
from oddsky.etl.archives.pagination import ALL_ROWS_CONDITION, quote_literal
from oddsky.etl.archives.tap import TapClient
from oddsky.etl.archives.urls import get_service_url
from oddsky.etl.readers.tables.formats import from_astropy
from oddsky.etl.readers.tables.labels import find_label_columns
from oddsky.etl.readers.tables.user_table import UserTable

FOOTPRINT_CELL_DEGREES = 10


def fetch_label_tables(
    session: RetryingSession,
    identifier: str,
    columns: Mapping[str, str],
    positions: Sequence[Position],
    radius_arcsec: float,
) -> Iterator[UserTable]:
    """Yield pages of a catalogue's name, position and label columns.

    Args:
        session: Sends the requests.
        identifier: A VizieR table, or a catalogue that has one table, such as "J/A+A/624/A13".
        columns: The column name for each role that the user has assigned.
        positions: Limits the rows to this footprint, unless it is empty or the table has no coordinates.
        radius_arcsec: The radius of the footprint around each position.

    Raises:
        ArchiveError: If `identifier` is unknown or ambiguous, or a request fails.
    """
    client = TapClient(session, get_service_url("VIZIER_TAP"))
    table = _quote_identifier(_resolve_table_name(client, identifier))

    def fetch_first_row() -> UserTable:
        result = client.run_query(f"SELECT TOP 1 * FROM {table}", 1)
        if not len(result):
            raise BadResponseError("an empty table")
        return from_astropy(result)

    label_columns = find_label_columns(session.call_with_retry(fetch_first_row).assign_roles(columns))
    names_by_role = {role: _quote_identifier(column.name) for role, column in label_columns.items()}
    conditions: Iterable[str] = [ALL_ROWS_CONDITION]
    if positions and "ra" in names_by_role:
        conditions = build_footprint_conditions(
            names_by_role["ra"], names_by_role["dec"], positions, radius_arcsec, FOOTPRINT_CELL_DEGREES
        )
    for condition in conditions:
        for page in client.build_query(table, "recno", tuple(names_by_role.values()), condition).iter_pages():
            _, *column_names = page.colnames
            yield from_astropy(page).assign_roles(dict(zip(names_by_role, column_names, strict=True)))


def _resolve_table_name(client: TapClient, identifier: str) -> str:
    where = f"table_name LIKE {quote_literal(f'%{identifier}%')}"
    rows = client.build_query("TAP_SCHEMA.tables", "table_name", (), where).fetch_all()
    candidates = [str(table_name).strip('"') for (table_name,) in rows]
    table_names = [name for name in candidates if f"{name}/".startswith(f"{identifier}/")]
    if not table_names:
        raise ArchiveError("VizieR has no such catalogue")
    if len(table_names) > 1:
        raise ArchiveError(f"the catalogue has several tables. Choose from: {', '.join(table_names)}")
    return table_names[0]


def _quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
