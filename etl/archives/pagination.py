"""Keyset pagination of a remote query, checked against the row count that the server reports."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from astropy.table import Table, vstack

from oddsky.etl.archives.http import ArchiveError, BadResponseError, RetryingSession

ROWS_PER_PAGE = 50_000
ALL_ROWS_CONDITION = "1 = 1"


def quote_literal(value: object) -> str:
    """Return `value` as an SQL or ADQL literal."""
    return "'" + value.replace("'", "''") + "'" if isinstance(value, str) else str(value)


def join_conditions(*conditions: str) -> str:
    """Return the conjunction of `conditions`, each in parentheses."""
    return " AND ".join(f"({condition})" for condition in conditions) or ALL_ROWS_CONDITION


@dataclass(frozen=True)
class PaginatedQuery:
    """The rows of a remote table that satisfy a condition, ordered by a unique key.

    Each page starts after the last key of the previous page, so no row is lost when the server truncates
    a page at an undisclosed limit. `str()` gives the first page's SQL, which is stored and hashed.

    Attributes:
        session: Retries failed requests.
        run_query: Executes SQL, and returns at most the requested number of rows.
        table: The FROM clause.
        key_column: A unique column. It is the first column of every page.
        columns: The other columns to select.
        where: The WHERE clause.
        limit: The maximum number of rows, or None for all.
    """

    session: RetryingSession
    run_query: Callable[[str, int], Table]
    table: str
    key_column: str
    columns: tuple[str, ...]
    where: str = ALL_ROWS_CONDITION
    limit: int | None = None

    def __str__(self) -> str:
        return self._build_sql(self.where)

    @cached_property
    def row_count(self) -> int:
        """The number of rows that the server reports, capped at `limit`."""
        total = self.session.call_with_retry(self._fetch_row_count)
        return min(total, self.limit or total)

    def iter_pages(self) -> Iterator[Table]:
        """Yield pages that add up to exactly `row_count` rows.

        Raises:
            ArchiveError: If a request fails, the pages do not add up, or a key is repeated.
        """
        fetched_count, where = 0, self.where
        while fetched_count < self.row_count:
            page = self.session.call_with_retry(partial(self._fetch_page, where, fetched_count))
            keys = page.columns[0].tolist()
            if len(set(keys)) < len(keys):
                raise ArchiveError(f"the result has duplicate values of {self.key_column}")
            fetched_count += len(page)
            last_key = keys[-1].decode() if isinstance(keys[-1], bytes) else keys[-1]
            where = f"({self.where}) AND {self.key_column} > {self.format_key(last_key)}"
            yield page

    def fetch_all(self) -> Table:
        """Return all pages as one table, which has no columns if there are no rows."""
        pages = list(self.iter_pages())
        return vstack(pages, metadata_conflicts="silent") if pages else Table()

    def format_key(self, key: object) -> str:
        """Return `key` as a literal in the server's SQL dialect."""
        return quote_literal(key)

    def _fetch_row_count(self) -> int:
        result = self.run_query(f"SELECT COUNT(*) AS total FROM {self.table} WHERE ({self.where})", 1)
        if len(result) != 1:
            raise BadResponseError(f"{len(result)} rows for a count query, expected 1")
        return int(result[0][0])

    def _fetch_page(self, where: str, fetched_count: int) -> Table:
        max_rows = min(ROWS_PER_PAGE, self.row_count - fetched_count)
        page = self.run_query(self._build_sql(where), max_rows)
        if not 0 < len(page) <= max_rows or np.ma.is_masked(page.columns[0]):
            raise BadResponseError(
                f"{fetched_count + len(page):,} rows, but the archive reports {self.row_count:,}"
            )
        return page

    def _build_sql(self, where: str) -> str:
        columns = ", ".join((self.key_column, *self.columns))
        return f"SELECT {columns} FROM {self.table} WHERE ({where}) ORDER BY {self.key_column}"
