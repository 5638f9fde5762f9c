"""Lists of sources to flag: which rows are selected, with their types and notes."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from oddsky.etl.readers.tables.column import Column
from oddsky.etl.readers.tables.lists import (
    CHECKED_PATTERN,
    TYPE_COLUMNS,
    UNCHECKED_PATTERN,
    find_indicator_columns,
    read_cells,
    read_list_table,
    read_names,
    read_notes,
    read_types,
)
from oddsky.etl.readers.tables.source_columns import SPECTRUM_NAME_COLUMNS
from oddsky.etl.readers.tables.user_table import UserTable
from oddsky.schema.exceptions import MAX_QUOTED_LENGTH

EXCLUDE_COLUMNS = (
    "exclude", "excluded", "is_excluded", "excl", "to_exclude", "reject", "rejected", "remove", "drop",
    "discard",
)  # fmt: skip
# These select rows only if the table has no other indicator column; otherwise they are one more type.
BAD_COLUMNS = ("bad", "is_bad")
KEEP_COLUMNS = ("keep", "include", "use", "good", "is_good", "ok")
TRUE_PATTERN = re.compile(rf"{CHECKED_PATTERN.pattern}|t|y", re.IGNORECASE)
FALSE_PATTERN = re.compile(r"0([.,]0*)?(e\+?0+)?|false|f|no|n", re.IGNORECASE)


class FlagEntry(NamedTuple):
    """A row of a flag list.

    Attributes:
        name: The source's name.
        type: A category, which releases publish.
        note: Private free text.
        is_selected: Whether the source is to be flagged.
    """

    name: str
    type: str | None
    note: str | None
    is_selected: bool


def read_flag_list(path: Path, columns: Mapping[str, str]) -> list[FlagEntry]:
    """Read every row of a flag list.

    A row is selected if it is true in a column such as `exclude`, or false in a column such as `keep`. With
    neither column, it is selected unless its indicator columns hold an explicit 0 and no 1.

    Args:
        path: A table, or a text file with one name on each line.
        columns: The column to use for each role, such as `{"exclude": "IS_JUNK"}`.

    Raises:
        ValueError: If a name is missing, or a selecting column holds something other than true or false.
    """
    table = read_list_table(path).assign_roles(columns)
    name_column = table.require_column(*SPECTRUM_NAME_COLUMNS)
    exclude_column, keep_column = table.find_column(*EXCLUDE_COLUMNS), table.find_column(*KEEP_COLUMNS)
    if not exclude_column:
        bad_column = table.find_column(*BAD_COLUMNS)
        if bad_column and not find_indicator_columns(table.drop_columns(name_column, bad_column)):
            exclude_column = bad_column
    table = replace(
        table.drop_columns(*filter(None, (name_column, exclude_column, keep_column))),
        assigned_columns={"name": name_column} | dict(table.assigned_columns),
    )
    if exclude_column:
        selection = [value is True for value in _parse_booleans(exclude_column)]
    elif keep_column:
        selection = [value is False for value in _parse_booleans(keep_column)]
    else:
        selection = _select_by_indicators(table)
    rows = zip(read_names(name_column), read_types(table), read_notes(table), selection, strict=True)
    table.require_roles_used()
    return [FlagEntry(*row) for row in rows]


def _parse_booleans(column: Column) -> list[bool | None]:
    booleans: list[bool | None] = []
    for row, cell in enumerate(read_cells(column)):
        if TRUE_PATTERN.fullmatch(cell):
            booleans.append(True)
        elif FALSE_PATTERN.fullmatch(cell):
            booleans.append(False)
        elif UNCHECKED_PATTERN.fullmatch(cell):
            booleans.append(None)
        else:
            raise ValueError(
                f"{column.format_location(row)} has {cell[:MAX_QUOTED_LENGTH]!r} in column {column.name}, "
                "which selects the rows to flag. Use 1 or 0, true or false, or yes or no"
            )
    return booleans


def _select_by_indicators(table: UserTable) -> list[bool]:
    if table.find_column(*TYPE_COLUMNS):
        return [True] * len(table)
    indicator_columns = find_indicator_columns(table)
    if not indicator_columns:
        _reject_all_false_columns(table)
        return [True] * len(table)
    return [
        any(map(CHECKED_PATTERN.fullmatch, cells)) or not any(map(FALSE_PATTERN.fullmatch, cells))
        for cells in zip(*indicator_columns.values(), strict=True)
    ]


def _reject_all_false_columns(table: UserTable) -> None:
    for column in table.columns:
        if column.cells.ndim == 1 and all(map(FALSE_PATTERN.fullmatch, read_cells(column))):
            raise ValueError(
                f"every row is 0 or false in column {column.name}, so it is unclear whether any is to be "
                f"flagged. Remove that column, or pass --column exclude={column.name}"
            )
