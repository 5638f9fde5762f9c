"""Plain-text tables for a terminal, with one line for each row and no text truncated or wrapped."""

from collections.abc import Sequence
from decimal import Decimal
from typing import TextIO

from oddsky.etl.writers.text import Rows, as_text

DECIMALS_BY_COLUMN = {
    "ra": 5,
    "dec": 5,
    "z": 4,
    "score": 4,
    "separation": 4,
    "percentile": 2,
    "snr": 1,
    "share": 2,
    "seed_spearman": 3,
    "seed_overlap": 2,
    "median_percentile": 1,
}
DEFAULT_SIGNIFICANT_DIGITS = 7
MAX_ARRAY_ELEMENTS = 6
NUMERIC_TYPES = (int, float, Decimal)
COLUMN_SEPARATOR = "  "


def print_table(file: TextIO, column_names: Sequence[str], rows: Rows) -> None:
    """Print aligned columns, with numbers right-aligned and control characters escaped.

    tabulate is not used: `oddsky sql` with 100,000 rows takes 3.8 s of CPU time with it, and 1.2 s without.

    Args:
        file: The stream to write to.
        column_names: The header.
        rows: The values, which are formatted by `format_cell`.
    """
    rows = list(rows)
    columns = []
    for index, column_name in enumerate(column_names):
        header = _escape_control_characters(column_name)
        cells = [_escape_control_characters(format_cell(row[index], column_name)) for row in rows]
        width = max(map(len, [header, *cells]))
        is_numeric = any(type(row[index]) in NUMERIC_TYPES for row in rows)  # isinstance would accept bool
        align = str.rjust if is_numeric else str.ljust
        columns.append([align(cell, width) for cell in (header, "-" * width, *cells)])
    file.writelines(COLUMN_SEPARATOR.join(line).rstrip() + "\n" for line in zip(*columns, strict=True))


def format_cell(value: object, column_name: str = "") -> str:
    """Format a value for display, rounding floats and abbreviating long numeric arrays.

    Args:
        value: A value from the database.
        column_name: Its column, which selects the number of decimals from DECIMALS_BY_COLUMN.
    """
    if isinstance(value, float):
        if column_name in DECIMALS_BY_COLUMN:
            return f"{value:.{DECIMALS_BY_COLUMN[column_name]}f}"
        return f"{value:.{DEFAULT_SIGNIFICANT_DIGITS}g}"
    if not isinstance(value, list):
        return as_text(value)
    if value and isinstance(value[0], list) and len(value) * len(value[0]) > MAX_ARRAY_ELEMENTS:
        return f"[{len(value)} x {len(value[0])} values]"
    if len(value) > MAX_ARRAY_ELEMENTS and not isinstance(value[0], str):
        return f"[{format_cell(value[0])}, {format_cell(value[1])}, ... {len(value):,} values]"
    return f"[{', '.join(map(format_cell, value))}]"


def _escape_control_characters(text: str) -> str:
    """Replace non-printable characters by backslash escapes, so that the terminal does not interpret them."""
    if text.isprintable():
        return text
    return "".join(
        character if character.isprintable() else character.encode("unicode_escape").decode()
        for character in text
    )
