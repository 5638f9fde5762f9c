"""Published lists of sources: names, each with an optional score and type."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from oddsky.etl.readers.discovery import TEXT_SUFFIXES, get_format_suffix
from oddsky.etl.readers.tables.column import Column
from oddsky.etl.readers.tables.delimited import iter_text_lines
from oddsky.etl.readers.tables.formats import read_table
from oddsky.etl.readers.tables.source_columns import SPECTRUM_NAME_COLUMNS, read_numbers
from oddsky.etl.readers.tables.user_table import UserTable

# A score has a decimal point or an exponent, which distinguishes it from the number in "NGC 4001".
NAME_AND_SCORE_PATTERN = re.compile(
    r"(?P<name>[^,;\t]*?)(?:[\s,;]+(?P<score>[-+]?\d*\.\d+(?:e[-+]?\d+)?|\de[-+]\d+))?", re.IGNORECASE
)
# The cells of an indicator column, which marks the rows that have the type that the column is named after.
CHECKED_PATTERN = re.compile(r"1([.,]0*)?(e\+?0+)?|true|yes|x", re.IGNORECASE)
UNCHECKED_PATTERN = re.compile(r"0?([.,]0*)?|nan|false|no", re.IGNORECASE)
MAX_INVALID_INDICATOR_FRACTION = 0.001  # tolerates typing errors; one invalid cell is always allowed
VIZIER_ID_PATTERN = re.compile(r"(J|B|[IVX]+)/[\w+.-]+(/[\w+.-]+){0,4}")
SCORE_COLUMNS = ("score", "weirdness", "outlier_score", "anomaly_score")
TYPE_COLUMNS = ("label", "type", "class", "group", "category", "classification", "grade", "spectype", "otype")
NOTE_COLUMNS = ("comment", "comments", "note", "notes", "reason", "remark", "remarks")


class ListEntry(NamedTuple):
    """A source in a list. A higher score is more anomalous."""

    name: str
    score: float | None
    type: str | None


def read_list_table(path: Path) -> UserTable:
    """Read the list at `path`. A text file needs no header if each line is a name, or a name and a score."""
    if get_format_suffix(path) in TEXT_SUFFIXES and (table := _read_headerless_list(path)):
        return table
    return read_table(path, allow_short_rows=True)


def read_list(path: Path, columns: Mapping[str, str]) -> list[ListEntry]:
    """Read a list, with one entry for each distinct name.

    Without a score column, the score is the negated rank. Without types, notes serve as types, for
    display only.

    Args:
        path: A table, or a text file with one name on each line.
        columns: The column to use for each role, such as `{"score": "W"}`.

    Raises:
        ValueError: If a name is missing, or occurs with two different scores.
    """
    table = read_list_table(path).assign_roles(columns)
    name_column = table.require_column(*SPECTRUM_NAME_COLUMNS)
    score_column, rank_column = table.find_column(*SCORE_COLUMNS), table.find_column("rank")
    if score_column:
        scores = read_numbers(score_column, len(table))
    else:
        scores = [None if rank is None else -rank for rank in read_numbers(rank_column, len(table))]
    types = read_types(table)
    if not any(types):
        types = read_notes(table)
    table.require_roles_used()
    entries: dict[str, ListEntry] = {}
    for row, (name, score, source_type) in enumerate(
        zip(read_names(name_column), scores, types, strict=True)
    ):
        first_entry = entries.setdefault(name, ListEntry(name, score, source_type))
        if first_entry.score != score:
            raise ValueError(
                f"{name_column.format_location(row)} gives {name} a second, different score: "
                f"{score} after {first_entry.score}. Remove one of the rows"
            )
    return list(entries.values())


def read_names(column: Column) -> list[str]:
    """Return the names in `column`; raise ValueError if any is missing or unprintable."""
    names = [name or "" for name in column.to_strings()]
    for row, name in enumerate(names):
        if not name or not name.isprintable():
            raise ValueError(f"{column.format_location(row)} has no printable {column.name}")
    return names


def read_notes(table: UserTable) -> list[str | None]:
    """Return each row's free text, joined from all of the NOTE_COLUMNS that `table` has."""
    note_columns = [column.to_strings() for name in NOTE_COLUMNS if (column := table.find_column(name))]
    return [
        "; ".join(filter(None, (cells[row] for cells in note_columns))) or None for row in range(len(table))
    ]


def read_types(table: UserTable) -> list[str | None]:
    """Return each row's value in the type column of `table`, or else the names of its checked indicators."""
    if type_column := table.find_column(*TYPE_COLUMNS):
        return type_column.to_strings()
    indicator_columns = find_indicator_columns(table)
    return [
        " + ".join(name for name, cells in indicator_columns.items() if CHECKED_PATTERN.fullmatch(cells[row]))
        or None
        for row in range(len(table))
    ]


def find_indicator_columns(table: UserTable) -> dict[str, list[str]]:
    """Return the cells, by name, of each column of `table` that holds check marks among zeros or blanks."""
    indicator_columns = {}
    note_columns = filter(None, map(table.find_column, NOTE_COLUMNS))
    for column in table.drop_columns(*note_columns).columns:
        if column.cells.ndim != 1:
            continue
        cells = read_cells(column)
        invalid_count = sum(
            not (UNCHECKED_PATTERN.fullmatch(cell) or CHECKED_PATTERN.fullmatch(cell)) for cell in cells
        )
        max_invalid_count = max(1, MAX_INVALID_INDICATOR_FRACTION * len(cells))
        if invalid_count <= max_invalid_count and any(map(CHECKED_PATTERN.fullmatch, cells)):
            indicator_columns[column.name] = cells
    return indicator_columns


def read_cells(column: Column) -> list[str]:
    """Return the cells of `column` as stripped strings, with an empty string for a missing value."""
    return list(np.char.strip(np.ma.filled(column.cells.astype(np.dtypes.StringDType()), "")).tolist())


def _read_headerless_list(path: Path) -> UserTable | None:
    """Read lines of `name [score] [# comment]`; return None if the file has another layout."""
    line_numbers: list[int] = []
    cells_by_column: dict[str, list[str]] = {"name": [], "score": [], "comment": []}
    for line_number, line in enumerate(iter_text_lines(path), start=1):
        content, _, comment = line.replace("\t#", " #").partition(" #")
        content = content.strip().strip(",;").replace('"', "")
        is_single_column_header = not line_numbers and content.lower() in SPECTRUM_NAME_COLUMNS
        if not content or content.startswith("#") or is_single_column_header:
            continue
        match = NAME_AND_SCORE_PATTERN.fullmatch(content)
        if not match or content.split()[0].lower() in SPECTRUM_NAME_COLUMNS:
            return None
        line_numbers.append(line_number)
        cells_by_column["name"].append(match["name"])
        cells_by_column["score"].append(match["score"] or "")
        cells_by_column["comment"].append(comment.strip())
    has_partial_scores = any(cells_by_column["score"]) and not all(cells_by_column["score"])
    if not line_numbers or has_partial_scores:
        return None
    return UserTable(
        tuple(
            Column(name, np.array(cells), line_numbers=np.array(line_numbers))
            for name, cells in cells_by_column.items()
        )
    )
