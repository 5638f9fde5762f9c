"""Query results as rows, for templates and JSON."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

Row = dict[str, Any]
"""A row's values, by column name."""


def iter_table_rows(table: pa.Table) -> Iterator[tuple[Any, ...]]:
    """Return an iterator over the rows of `table`, as tuples of Python values."""
    return zip(*(column.to_pylist() for column in table), strict=True)
