"""Tables of labels, which identify each source by name or by position."""

from typing import NamedTuple

from oddsky.etl.readers.tables.column import Column
from oddsky.etl.readers.tables.lists import TYPE_COLUMNS, read_types
from oddsky.etl.readers.tables.source_columns import (
    DEC_COLUMNS,
    RA_COLUMNS,
    SPECTRUM_NAME_COLUMNS,
    find_name_column,
    read_positions,
    read_strings,
    wrap_ra,
)
from oddsky.etl.readers.tables.user_table import UserTable
from oddsky.schema.exceptions import MAX_QUOTED_LENGTH
from oddsky.schema.records import MAX_NAME_LENGTH, require_position


class LabelRow(NamedTuple):
    """A label, and the name or the position (in degrees) of its source."""

    name: str | None
    ra: float | None
    dec: float | None
    label: str


def find_label_columns(table: UserTable) -> dict[str, Column]:
    """Return the columns of `table` for the roles label and, where present, name, ra and dec.

    Raises:
        ValueError: If the table has no label column.
    """
    optional_columns = {
        "name": table.find_column(*SPECTRUM_NAME_COLUMNS),
        "ra": table.find_column(*RA_COLUMNS),
        "dec": table.find_column(*DEC_COLUMNS),
    }
    present_columns = {role: column for role, column in optional_columns.items() if column}
    return present_columns | {"label": table.require_column(*TYPE_COLUMNS)}


def read_labels(table: UserTable, label: str | None) -> list[LabelRow]:
    """Return the rows that have a label.

    Args:
        table: A table with names or positions.
        label: The label of every row. By default, labels come from a type column or from indicator columns.

    Raises:
        ValueError: If no row has a label, or a row has an invalid position or label.
    """
    name_column = find_name_column(table, SPECTRUM_NAME_COLUMNS)
    ra_values, dec_values = read_positions(table, is_required=name_column is None)
    labels = [label] * len(table) if label else read_types(table)
    if not any(labels):
        raise ValueError(
            "no column holds labels. Assign one with --column label=NAME, or label all rows with --label"
        )
    table.require_roles_used()
    key_column = name_column or table.require_column(*RA_COLUMNS)
    rows = zip(read_strings(name_column, len(table)), ra_values, dec_values, labels, strict=True)
    label_rows = []
    for row, (name, ra, dec, row_label) in enumerate(rows):
        if row_label is None:
            continue
        label_row = LabelRow(name, wrap_ra(ra), dec, row_label)
        try:
            _validate_label_row(label_row)
        except ValueError as error:
            raise ValueError(f"{key_column.format_location(row)}: {error}") from error
        label_rows.append(label_row)
    return label_rows


def _validate_label_row(row: LabelRow) -> None:
    require_position(row.ra, row.dec)
    if len(row.label) > MAX_NAME_LENGTH or not row.label.isprintable():
        raise ValueError(
            f"a label needs 1 to {MAX_NAME_LENGTH} printable characters, "
            f"got {row.label[:MAX_QUOTED_LENGTH]!r}"
        )
    if row.name and not row.name.isprintable():
        raise ValueError(f"a name must have only printable characters, got {row.name[:MAX_QUOTED_LENGTH]!r}")
