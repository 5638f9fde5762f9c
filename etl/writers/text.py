"""Writes rows as CSV and JSON. It imports no heavy library, so that short commands start quickly."""

import csv
import json
import math
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import TextIO

FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")

Rows = Iterable[Sequence[object]]


def as_text(value: object) -> str:
    """Format `value`: JSON for lists and dicts, hexadecimal for bytes, ISO 8601 for times, "" for None."""
    if value is None:
        return ""
    if isinstance(value, list | dict):
        return json.dumps(_to_json_value(value), ensure_ascii=False)
    if isinstance(value, bytes):
        return value.hex()
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def write_csv(file: TextIO, column_names: Sequence[str], rows: Rows) -> None:
    """Write a header and rows. Text that a spreadsheet would run as a formula gets a leading apostrophe.

    Args:
        file: The destination.
        column_names: The header.
        rows: The values, in the order of `column_names`.
    """
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(_format_csv_cell, column_names))
    writer.writerows(map(_format_csv_cell, row) for row in rows)


def write_json(file: TextIO, column_names: Sequence[str], rows: Rows) -> None:
    """Write an array with an object for each row. NaN and infinity, which JSON lacks, become null.

    Args:
        file: The destination.
        column_names: The objects' keys. Duplicates get a numeric suffix.
        rows: The values, in the order of `column_names`.
    """
    keys = deduplicate_names(column_names)
    objects = (as_text(dict(zip(keys, row, strict=True))) for row in rows)
    file.write("[" + ",\n ".join(objects) + "]\n")


def deduplicate_names(column_names: Sequence[str]) -> list[str]:
    """Return `column_names` with the suffixes _1, _2 and so on added to repeated names."""
    unique_names = []
    for index, name in enumerate(column_names):
        repeat_count = column_names[:index].count(name)
        unique_names.append(f"{name}_{repeat_count}" if repeat_count else name)
    return unique_names


def _format_csv_cell(value: object) -> str:
    return f"'{value}" if isinstance(value, str) and value.startswith(FORMULA_PREFIXES) else as_text(value)


def _to_json_value(value: object) -> object:
    if isinstance(value, dict):
        return {key: _to_json_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_to_json_value, value))
    if isinstance(value, Decimal):
        value = int(value) if value.is_finite() and value == int(value) else float(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else as_text(value)
