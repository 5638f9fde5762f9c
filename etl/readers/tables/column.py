"""One column of a user-supplied table, with conversions to strings, floats, angles and arrays."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from oddsky.etl.readers.units import parse_unit, split_unit
from oddsky.schema.records import Doubles, Indices

NULL_STRINGS = ("", "-", "--", "nan", "null", "none", "na", "n/a", "#n/a", "\\n")
NUMERIC_DTYPE_KINDS = "biuf"
DEGREES_PER_HOUR = 15
# A long integer that a spreadsheet has formatted, with thousands separators or a trailing ".0".
FORMATTED_ID_PATTERN = re.compile(r"\d{1,3}([ ,.])\d{3}(\1\d{3}){2,}|\d{6,}[.,]0")
SEXAGESIMAL_PATTERN = re.compile(
    r"(?P<sign>[-+]?)\s*(?P<leading>\d{1,3})(?P<marker>[:hd°\s])\s*"
    r"(?P<minutes>[0-5]?\d)[:m'\s]\s*(?P<seconds>(?:[0-5]?\d|60)(?:[.,]\d*)?)[s\"]?"
)


@dataclass(frozen=True)
class Column:
    """A column whose cells are converted on demand.

    Attributes:
        name: The name as the file spells it.
        cells: A NumPy array, possibly masked, with one entry per row.
        declared_unit: The unit from the file's metadata or from the user.
        line_numbers: The 1-based line of each row if the file is text, and otherwise None.
        has_decimal_comma: Whether a comma in a number is a decimal separator.
    """

    name: str
    cells: Any
    declared_unit: str | None = None
    line_numbers: Indices | None = None
    has_decimal_comma: bool = False

    @cached_property
    def unit(self) -> str | None:
        """The declared unit, or else the unit in the column's name."""
        return self.declared_unit or split_unit(self.name).unit

    @cached_property
    def full_key(self) -> str:
        """The normalized name, including any unit in it."""
        return normalize_name(self.name)

    @cached_property
    def base_key(self) -> str:
        """The normalized name without any unit."""
        return normalize_name(split_unit(self.name).base_name)

    def has_name(self, *names: str) -> bool:
        """Return whether one of `names` matches the column's name, with or without its unit."""
        return any(normalize_name(name) in (self.full_key, self.base_key) for name in names)

    def select_rows(self, row_indices: Indices) -> Self:
        """Return a column with only the rows at `row_indices`."""
        line_numbers = None if self.line_numbers is None else self.line_numbers[row_indices]
        return replace(self, cells=self.cells[row_indices], line_numbers=line_numbers)

    def format_location(self, row: int) -> str:
        """Return "line N" or "row N" for the 0-based index `row`, for use in error messages."""
        return f"row {row + 1}" if self.line_numbers is None else f"line {self.line_numbers[row]}"

    def to_strings(self) -> list[str | None]:
        """Return the cells as strings, with None for empty cells. Long integers stay exact.

        Raises:
            ValueError: If the cells are floats that are too large to represent integer ids exactly.
        """
        cells = np.ma.asanyarray(self.cells) if self.line_numbers is None else self.cells
        if cells.dtype.kind == "f":
            exact_integer_limit = 2.0 ** (np.finfo(cells.dtype).nmant + 1)
            if (np.abs(cells) >= exact_integer_limit).any():
                raise ValueError(
                    f"column {self.name} holds ids as floats, which has rounded them. "
                    "Save them as integers or strings"
                )
            cells = np.ma.masked_invalid(cells)
        return [_format_cell(cell) for cell in cells.tolist()]

    def to_floats(self, unit: str | None = None) -> Doubles:
        """Return the cells as floats, with NaN for empty cells.

        Args:
            unit: The unit to convert to. A column without a unit is not converted.

        Raises:
            ValueError: If a cell is not a single number, or the column's unit is not convertible to `unit`.
        """
        if self.cells.ndim != 1:
            raise ValueError(f"column {self.name} must hold one number per row, but holds arrays")
        is_numeric = self.cells.dtype.kind in NUMERIC_DTYPE_KINDS
        floats = _to_float_array(self.cells) if is_numeric else self._parse_floats()
        return floats * self.get_conversion_factor(unit) if unit else floats

    def to_degrees(self, *, is_ra: bool) -> Doubles:
        """Return decimal or sexagesimal angles in degrees.

        Args:
            is_ra: Whether sexagesimal values are in hours, unless they are marked with `d` or `°`.

        Raises:
            ValueError: If a cell is not an angle.
        """
        if self.cells.dtype.kind in NUMERIC_DTYPE_KINDS:
            return self.to_floats("deg")
        matches = [
            SEXAGESIMAL_PATTERN.fullmatch((text or "").replace("\N{MINUS SIGN}", "-"))
            for text in self.to_strings()
        ]
        if not any(matches):
            return self.to_floats("deg")
        angles = np.empty(len(matches))
        # Decimal cells in a sexagesimal column are in degrees, whatever the column's unit.
        decimal_rows = np.flatnonzero([match is None for match in matches])
        base_name = split_unit(self.name).base_name
        decimal_column = replace(self.select_rows(decimal_rows), name=base_name, declared_unit=None)
        angles[decimal_rows] = decimal_column.to_floats()
        for row, match in enumerate(matches):
            if match:
                angles[row] = _convert_sexagesimal(match, is_ra=is_ra)
        return angles

    def get_array(self, row: int) -> Doubles:
        """Return the array in `row`, with NaN where it is masked; raise ValueError if it is a scalar."""
        if np.ndim(self.cells[row]) == 0:
            raise ValueError(f"column {self.name} must hold an array in each row, as the flux column does")
        return _to_float_array(self.cells[row])

    def get_conversion_factor(self, unit: str) -> float:
        """Return the factor that converts the cells to `unit`, or 1 if the column has no unit.

        Raises:
            ValueError: If the column's unit is not convertible to `unit`.
        """
        if not self.unit or self.unit.lower() == unit.lower():
            return 1.0
        column_unit = parse_unit("hourangle" if (self.unit, unit) == ("h", "deg") else self.unit)
        if column_unit is None or not column_unit.is_equivalent(parse_unit(unit) or ""):
            raise ValueError(
                f"column {self.name} is in {self.unit}, which is not convertible to {unit}. "
                "Correct it with --unit"
            )
        return float(column_unit.to(parse_unit(unit)))

    def _parse_floats(self) -> Doubles:
        raw_strings = (
            self.cells if self.line_numbers is not None else [text or "" for text in self.to_strings()]
        )
        strings = np.strings.lower(np.asarray(raw_strings, np.dtypes.StringDType()))
        strings = np.strings.replace(strings, "\N{MINUS SIGN}", "-")
        if self.has_decimal_comma:
            strings = np.strings.replace(strings, ",", ".")
        for null_string in NULL_STRINGS:
            strings[strings == null_string] = "nan"
        try:
            return strings.astype(np.float64)
        except ValueError:
            row = next(row for row, text in enumerate(strings.tolist()) if not _is_number(text))
            raise ValueError(
                f"{self.format_location(row)} has {str(raw_strings[row])!r} in column {self.name}, "
                "which is not a number"
            ) from None


def normalize_name(name: str) -> str:
    """Return a column `name` in lower case, without spaces, underscores or TeX markup."""
    return re.sub(r"[\s_$\\{}]", "", name.lower()) or name


def _convert_sexagesimal(match: re.Match[str], *, is_ra: bool) -> float:
    seconds = float(match["seconds"].replace(",", "."))
    angle = int(match["leading"]) + int(match["minutes"]) / 60 + seconds / 3600
    if is_ra and match["marker"] not in "d°":
        angle *= DEGREES_PER_HOUR
    return -angle if match["sign"] == "-" else angle


def _to_float_array(cells: Any) -> Doubles:
    if isinstance(cells, np.ma.MaskedArray):
        return np.asarray(np.ma.filled(cells.astype(np.float64), np.nan))
    return np.array(cells, np.float64)


def _format_cell(cell: object) -> str | None:
    if cell is None:
        return None
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    text = cell.decode() if isinstance(cell, bytes) else str(cell)
    text = text.replace("\N{NO-BREAK SPACE}", " ").strip()
    if FORMATTED_ID_PATTERN.fullmatch(text):
        text = re.sub(r"[.,]0$|\D", "", text)
    return text or None


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
