"""Delimited text tables, with detection of the separator, the header and unit rows."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from astropy.utils.data import get_readable_fileobj

from oddsky.etl.readers.tables.column import NULL_STRINGS, Column
from oddsky.etl.readers.units import is_unit_row

MAX_TABLE_BYTES = 8 * 2**30
MAX_LINE_LENGTH = 2**20
# In order of preference: a comma may be a decimal separator, and a space may be part of a name.
SEPARATORS = "\t;|, "
TOTAL_ROW_LABELS = ("total", "totals", "total:", "grand total")
SAMPLE_LINE_COUNT = 500  # the layout is detected from this many lines at the start of the file
ROWS_PER_CHUNK = 5_000
NUMBER_PATTERN = re.compile(r"[-+]?[.,]?\d[\d.,:]*([eE][-+]?\d+)?")

# A 1-based line number and that line's cells. A plain tuple, because one is created for every row.
Row = tuple[int, list[str]]


class _Header(NamedTuple):
    """The column names, and their line number (0 if the names are generated)."""

    line_number: int
    column_names: list[str]


def iter_text_lines(path: Path) -> Iterator[str]:
    """Yield the lines of the text file at `path`, which may be compressed.

    Raises:
        ValueError: If the file is not UTF-8, or exceeds MAX_LINE_LENGTH or MAX_TABLE_BYTES.
    """
    try:
        with get_readable_fileobj(path, encoding="utf-8-sig") as file:
            total_length = 0
            while line := file.readline(MAX_LINE_LENGTH):
                total_length += len(line)
                if len(line) == MAX_LINE_LENGTH or total_length > MAX_TABLE_BYTES:
                    raise ValueError(
                        f"the file is over the limit of {MAX_LINE_LENGTH // 2**20} MiB for a line "
                        f"or {MAX_TABLE_BYTES // 2**30} GiB for a table"
                    )
                yield "\n" if line.startswith("```") else line  # a Markdown fence around a pasted table
    except UnicodeDecodeError as error:
        raise ValueError("the file is not UTF-8 text. Save it as CSV in UTF-8") from error


def read_delimited(
    path: Path, *, allow_short_rows: bool = False, is_headerless: bool = False
) -> tuple[Column, ...]:
    """Read the named columns of a text table.

    Args:
        path: The table's file.
        allow_short_rows: Whether to pad a row that has too few cells. By default it is an error, because
            the file may be truncated.
        is_headerless: Whether to expect only numbers and comments. The columns are named col1, col2, etc.

    Raises:
        ValueError: If the file is not such a table, or has no rows.
    """
    line_numbers: list[int] = []
    chunks = []
    try:
        remaining_lines = iter_text_lines(path)
        sample_lines = list(itertools.islice(remaining_lines, SAMPLE_LINE_COUNT))
        units: dict[int, str] = {}
        if is_headerless:
            separator, header = _detect_headerless_layout(sample_lines)
            last_header_line = 0
        else:
            separator, header = _detect_layout(sample_lines)
            units, last_header_line = _parse_unit_rows(list(_split_lines(sample_lines, separator)), header)
        rows = _split_lines(itertools.chain(sample_lines, remaining_lines), separator)
        data_rows = _filter_data_rows(rows, header, last_header_line, allow_short_rows=allow_short_rows)
        while chunk := list(itertools.islice(data_rows, ROWS_PER_CHUNK)):
            line_numbers.extend(line_number for line_number, _ in chunk)
            chunks.append(np.array([cells for _, cells in chunk], np.dtypes.StringDType()))
    except csv.Error as error:
        raise ValueError(f"the file is not a text table ({error})") from error
    if not chunks:
        raise ValueError("the table has no rows")
    line_number_array = np.array(line_numbers)
    return tuple(
        Column(
            name,
            np.concatenate([chunk[:, index] for chunk in chunks]),
            declared_unit=units.get(index),
            line_numbers=line_number_array,
            has_decimal_comma=separator != ",",
        )
        for index, name in enumerate(header.column_names)
        if name
    )


def _split_lines(lines: Iterable[str], separator: str) -> Iterator[Row]:
    """Yield the non-empty rows."""
    if separator == " ":
        lines = (line.expandtabs().strip() for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for raw_cells in reader:
        cells = [cell.strip() for cell in raw_cells]
        if separator == " ":
            cells = _join_bracketed_units(cells)
        if any(cells):
            yield reader.line_num, cells


def _join_bracketed_units(cells: list[str]) -> list[str]:
    """Append each cell such as `(nm)` to the name that precedes it."""
    joined_cells: list[str] = []
    for cell in cells:
        is_bracketed = cell.startswith(("(", "[")) and cell.endswith((")", "]"))
        if is_bracketed and joined_cells and joined_cells[-1][-1:].isalnum():
            joined_cells[-1] += f" {cell}"
        else:
            joined_cells.append(cell)
    return joined_cells


def _detect_layout(lines: list[str]) -> tuple[str, _Header]:
    """Return the first separator that yields a header of several columns, and that header."""
    for separator in SEPARATORS:
        if header := _find_header(list(_split_lines(lines, separator))):
            return separator, header
    raise ValueError("there is no row of column names above the values. Add a header line")


def _detect_headerless_layout(lines: list[str]) -> tuple[str, _Header]:
    """Return the first separator that yields several columns of numbers, and a generated header."""
    data_lines = [line for line in lines if not line.lstrip().startswith("#")]
    for separator in (" ", *SEPARATORS):
        rows = [cells for _, cells in _split_lines(data_lines, separator)]
        distinct_cells = {cell for cells in rows for cell in cells if cell.lower() not in NULL_STRINGS}
        column_count = len(rows[0]) if rows else 0
        if column_count > 1 and all(
            NUMBER_PATTERN.fullmatch(cell) and not cell.endswith(",") for cell in distinct_cells
        ):
            return separator, _Header(0, [f"col{number}" for number in range(1, column_count + 1)])
    raise ValueError("a table without a header must hold only numbers, in two or more columns")


def _parse_unit_rows(rows: list[Row], header: _Header) -> tuple[dict[int, str], int]:
    """Return the units below the header by column index, and the last line number before the data."""
    units: dict[int, str] = {}
    last_header_line = header.line_number
    for line_number, cells in rows[:-1]:  # the last row is data, even if it resembles units
        if line_number <= header.line_number:
            continue
        if not is_unit_row(cells):
            break
        unit_cells = _strip_comment_marker(cells)
        row_units = {index: cell.strip("()") for index, cell in enumerate(unit_cells) if cell.strip("-=()[]")}
        if row_units:
            # Data such as "G1, A" also parses as units.
            if units or any(re.fullmatch(r"\w*\d\w*", cell) for cell in cells):
                break
            if len(unit_cells) != len(header.column_names):
                raise ValueError(
                    f"line {line_number} has {len(unit_cells)} units for {len(header.column_names)} columns. "
                    "Write - for a column without a unit"
                )
            units = row_units
        last_header_line = line_number
    return units, last_header_line


def _find_header(rows: list[Row]) -> _Header | None:
    """Return the non-numeric row above the data that has the data's width and the most names."""
    data_widths = {line_number: len(cells) for line_number, cells in rows if _is_data_row(cells)}
    if not data_widths:
        # Rows without any number form a table only if they all have the same width.
        candidates = _list_header_candidates(rows, SAMPLE_LINE_COUNT, data_width=None)
        has_uniform_width = len({len(cells) for _, cells in rows}) == 1
        return candidates[0] if candidates and has_uniform_width else None
    trailing_widths = list(data_widths.values())[-SAMPLE_LINE_COUNT // 2 :]
    [(data_width, _)] = Counter(trailing_widths).most_common(1)
    first_data_line = next(line_number for line_number, width in data_widths.items() if width == data_width)
    return max(_list_header_candidates(rows, first_data_line, data_width), key=_rank_header, default=None)


def _list_header_candidates(rows: list[Row], first_data_line: int, data_width: int | None) -> list[_Header]:
    candidates: list[_Header] = []
    for line_number, cells in rows:
        if line_number >= first_data_line or any(map(NUMBER_PATTERN.fullmatch, cells)):
            continue
        column_names = _strip_comment_marker(cells)
        has_data_width = data_width is None or abs(len(column_names) - data_width) <= 1
        # The first candidate is kept even if its names, such as g and h, also parse as units.
        if (
            _count_names(column_names) > 1
            and has_data_width
            and not (candidates and is_unit_row(column_names))
        ):
            candidates.append(_Header(line_number, column_names))
    return candidates


def _rank_header(header: _Header) -> tuple[int, bool, int]:
    """Return a sort key that is highest for the most probable header."""
    # A data row whose only number is missing is non-numeric too, but its source name contains digits.
    starts_with_source_name = bool(re.search(r"\d\d", header.column_names[0]))
    return _count_names(header.column_names), not starts_with_source_name, header.line_number


def _count_names(column_names: list[str]) -> int:
    return sum(1 for name in column_names if name)


def _is_data_row(cells: list[str]) -> bool:
    return len(cells) > 1 and not cells[0].startswith("#") and any(map(NUMBER_PATTERN.fullmatch, cells))


def _strip_comment_marker(cells: list[str]) -> list[str]:
    return cells[1:] if cells[0] == "#" else [cells[0].lstrip("# "), *cells[1:]]


def _filter_data_rows(
    rows: Iterator[Row], header: _Header, last_header_line: int, *, allow_short_rows: bool
) -> Iterator[Row]:
    """Yield the data rows at the header's width, without comments, totals and repeated headers."""
    column_names = header.column_names
    is_headerless = header.line_number == 0
    width = max(index for index, name in enumerate(column_names) if name) + 1
    for line_number, cells in rows:
        # In a table with a header, a row such as "#12, 19.5" is data.
        is_comment = cells[0].startswith("#") and (
            is_headerless or not any(map(NUMBER_PATTERN.fullmatch, cells[1:]))
        )
        if line_number <= last_header_line or is_comment:
            continue
        if cells == column_names or cells[0].lower() in TOTAL_ROW_LABELS:
            continue
        if (len(cells) < width and not allow_short_rows) or any(cells[len(column_names) :]):
            reference = "the first row has" if is_headerless else f"line {header.line_number} names"
            raise ValueError(f"line {line_number} has {len(cells)} values, but {reference} {width} columns")
        yield line_number, cells[:width] + [""] * (width - len(cells))
