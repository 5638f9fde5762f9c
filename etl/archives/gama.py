"""A client for the GAMA archive: SQL through astroquery, and one download per spectrum."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import requests
import sqlglot
from astropy.table import Table
from astroquery.gama import GAMAClass
from sqlglot import exp

from oddsky.etl.archives.downloads import create_download_directory
from oddsky.etl.archives.http import (
    ArchiveError,
    BadResponseError,
    RetryingSession,
    format_excerpt,
    format_http_error,
)
from oddsky.etl.archives.pagination import ALL_ROWS_CONDITION, PaginatedQuery, join_conditions, quote_literal
from oddsky.etl.archives.urls import get_service_url
from oddsky.etl.readers.catalogue_values import build_redshift_fields
from oddsky.etl.readers.fits import open_fits
from oddsky.etl.readers.options import ReadOptions
from oddsky.etl.readers.spectra.dispatch import read_spectra
from oddsky.etl.readers.tables.formats import from_astropy
from oddsky.etl.readers.tables.source_columns import read_integers, read_numbers
from oddsky.schema.exceptions import InvalidInputError, require_known
from oddsky.schema.records import Source
from oddsky.schema.spectral_lines import SURVEY_LINE_COLUMNS

# Formsma (2020), appendix A.
THESIS_CUTS = "SpecAll.NQ >= 3 AND SpecAll.SURVEY_CODE = 5 AND SpecAll.IS_SBEST = 1"
TABLES_BY_VERSION = {
    "DR3": {"spectra": "SpecAll", "comments": "AATSpecAll", "lines": "GaussFitSimple"},
    "DR4": {"spectra": "SpecAllv27", "comments": "AATSpecAllv27", "lines": "GaussFitSimplev05"},
}
COMMENT_LABELS_BY_BIT = {
    4: "two redshifts",
    8: "star plus galaxy",
    16: "AGN",
    64: "fringing",
    256: "bad sky",
    512: "bad splice",
    1024: "bad blue arm",
    2048: "bad red arm",
}
# In the order of SURVEY_LINE_COLUMNS.
LINE_COLUMNS = (
    *(f"{line}_FLUX{suffix}" for line in ("HB", "OIIIR", "HA", "NIIR") for suffix in ("", "_ERR")),
    "D4000N",
)
MAX_NULL_SENTINEL = -9_999  # this value and lower ones mean "not measured"
MAX_FLOAT32 = float(np.finfo(np.float32).max)
BYTES_PER_SPECTRUM = 107_000
# The query form reports an SQL error only as text on an HTTP 200 page.
SQL_ERROR_PATTERN = r"(?i)\b(my)?sql\b.*\b(error|syntax)|unknown column|doesn't exist|error in your"


class SpectrumEntry(NamedTuple):
    """A row of the archive's table of spectra.

    Attributes:
        name: The SPECID.
        url: The URL of the FITS file, or "" if there is none.
        redshift_fields: Fields of `Source` for the redshift and its quality. They override the file's.
    """

    name: str
    url: str
    redshift_fields: dict[str, Any]


class _QueryForm(GAMAClass):  # type: ignore[misc]
    """astroquery's client, without its cache (which stores error pages), exposing the response's HTML."""

    def __init__(self, session: RetryingSession, url: str) -> None:
        super().__init__()
        self.retrying_session = session
        self.request_url = url
        self.response_html = ""

    def _request(self, method: str, url: str, *, data: dict[str, str], **_: Any) -> requests.Response:
        response = self.retrying_session.request(method, url, data=data)
        if not response.ok:
            raise ArchiveError(format_http_error(response))
        self.response_html = response.text.rpartition("<!-- START -->")[2]
        return response


class _SpecIdQuery(PaginatedQuery):
    def format_key(self, key: object) -> str:
        """Return a MySQL string literal. A SPECID is text, even if a page returns it as an integer."""
        return quote_literal(str(key).replace("\\", "\\\\"))


@dataclass(frozen=True)
class GamaClient:
    """Queries one GAMA data release, and downloads its spectra.

    Attributes:
        session: Sends the requests.
        version: A key of TABLES_BY_VERSION.
    """

    session: RetryingSession
    version: str = "DR3"

    def __post_init__(self) -> None:
        require_known("GAMA release", self.version, TABLES_BY_VERSION)

    @property
    def url(self) -> str:
        """The URL of the release's query form."""
        return f"{get_service_url('GAMA')}/{self.version.lower()}/query/"

    def build_spectra_query(self, where: str | None, query: str | None, limit: int | None) -> PaginatedQuery:
        """Return a query whose pages `parse_spectrum_entries` reads.

        Args:
            where: An additional SQL condition.
            query: A SELECT with the columns SPECID and URL, or None for the spectra that pass THESIS_CUTS.
            limit: The maximum number of spectra.

        Raises:
            InvalidInputError: If `where` is not one condition, or `query` is not one query.
        """
        conditions = [_rewrite_sql("archive_where", where, exp.Condition)] if where else []
        columns: tuple[str, ...]
        if query is None:
            table = f"{TABLES_BY_VERSION[self.version]['spectra']} AS SpecAll"
            columns = ("URL", "Z", "NQ")
            conditions.insert(0, THESIS_CUTS)
        else:
            table = f"({_rewrite_sql('query', query, exp.Query)}) AS SpecAll"
            columns = ("URL",)
        return _SpecIdQuery(
            self.session, self._run_query, table, "SPECID", columns, join_conditions(*conditions), limit
        )

    def build_comments_query(self, first_name: str, last_name: str) -> PaginatedQuery:
        """Return a query for the GAMA team's comment flags in an inclusive range of SPECIDs."""
        return self._build_range_query(
            "comments", ("COMMENTS_FLAG",), first_name, last_name, "COMMENTS_FLAG > 0"
        )

    def build_lines_query(self, first_name: str, last_name: str) -> PaginatedQuery:
        """Return a query for the GAMA team's line fluxes in an inclusive range of SPECIDs."""
        return self._build_range_query("lines", LINE_COLUMNS, first_name, last_name, ALL_ROWS_CONDITION)

    def fetch_spectrum(self, entry: SpectrumEntry, path: Path) -> list[Source]:
        """Download the file of `entry` to `path`, and return its one source.

        Raises:
            ArchiveError: If the download fails, or the file contains another spectrum.
        """

        def read_spectrum(file_path: Path) -> list[Source]:
            source, *_ = read_spectra(file_path, ReadOptions())
            if source.name not in (entry.name, file_path.stem):
                raise ValueError(f"the file contains spectrum {source.name}, expected {entry.name}")
            return [replace(source, name=entry.name, **entry.redshift_fields)]

        return self.session.download_file(entry.url, path, read_spectrum)

    def _build_range_query(
        self, table_key: str, columns: tuple[str, ...], first_name: str, last_name: str, condition: str
    ) -> PaginatedQuery:
        table = TABLES_BY_VERSION[self.version][table_key]
        where = f"SPECID BETWEEN {quote_literal(first_name)} AND {quote_literal(last_name)} AND {condition}"
        return _SpecIdQuery(self.session, self._run_query, table, "SPECID", columns, where)

    def _run_query(self, query: str, max_rows: int) -> Table:
        client = _QueryForm(self.session, self.url)
        try:
            result_url = client.query_sql_async(f"{query} LIMIT {max_rows}")
        except ArchiveError:
            raise
        except ValueError:  # the page has no link to a result file
            message = format_excerpt(re.sub(r"(?s)Your query:.*?</span>", "", client.response_html))
            if re.search(SQL_ERROR_PATTERN, message):
                raise ArchiveError(f"the archive refused the query: {message}") from None
            raise BadResponseError(f"a page without a result: {message or '(empty)'}") from None
        with create_download_directory() as directory:
            table: Table = self.session.download_file(result_url, directory / "result.fits", _read_result)
        count_match = re.search(r"resulted in ([\d,]+) record", client.response_html)
        if count_match and int(count_match[1].replace(",", "")) != len(table):
            raise BadResponseError(f"a file of {len(table):,} rows, but its page reports {count_match[1]}")
        return table


def parse_spectrum_entries(page: Table) -> list[SpectrumEntry]:
    """Return an entry for each row in a `page` of the spectra query."""
    table = from_astropy(page)
    # Converting through text makes the float32 0.18984 equal to the FITS header's 0.18984.
    redshifts = [float(str(z)) for z in page["Z"]] if "Z" in page.colnames else [None] * len(page)
    rows = zip(
        table.require_column("SPECID").to_strings(),
        table.require_column("URL").to_strings(),
        redshifts,
        read_integers(table.find_column("NQ"), len(page)),
        strict=True,
    )
    return [
        SpectrumEntry(str(name), url or "", build_redshift_fields(z, nq=quality))
        for name, url, z, quality in rows
    ]


def parse_comment_labels(page: Table) -> Iterator[tuple[str, str]]:
    """Yield `(SPECID, label)` for each documented bit in `page`, or "other comment" if a row has none."""
    names = from_astropy(page).require_column("SPECID").to_strings()
    for name, bits in zip(names, page["COMMENTS_FLAG"].tolist(), strict=True):
        labels = [label for bit, label in COMMENT_LABELS_BY_BIT.items() if int(bits) & bit]
        for label in labels or ["other comment"]:
            yield str(name), label


def parse_line_fluxes(page: Table) -> Iterator[tuple[object, ...]]:
    """Yield each row of `page` as its SPECID and SURVEY_LINE_COLUMNS, with None for a missing value."""
    table = from_astropy(page)
    columns = [
        read_numbers(table.require_column(name), len(page))
        for name, _ in zip(LINE_COLUMNS, SURVEY_LINE_COLUMNS, strict=True)
    ]
    for name, *values in zip(table.require_column("SPECID").to_strings(), *columns, strict=True):
        yield (name, *(value if _is_measured(value) else None for value in values))


def _is_measured(value: Any) -> bool:
    return value is not None and MAX_NULL_SENTINEL < value < MAX_FLOAT32


def _read_result(path: Path) -> Table:
    with open_fits(path) as hdus:
        if len(hdus) < 2:
            raise ValueError("the result file has no table")
        return Table.read(hdus[1], unit_parse_strict="silent", mask_invalid=False)


def _rewrite_sql(parameter: str, text: str, expected_type: type[exp.Expr]) -> str:
    """Return equivalent SQL without comments or "<", at which DR4's form reportedly truncates a query."""
    try:
        tree = sqlglot.parse_one(text, read="mysql")
    except sqlglot.errors.SqlglotError as error:
        cause = str(error).splitlines()[0]
        raise InvalidInputError(f"{parameter} must be valid SQL, got {text.strip()!r}: {cause}") from error
    if not isinstance(tree, expected_type):
        raise InvalidInputError(
            f"{parameter} must be one SQL {expected_type.__name__.lower()}, got {text.strip()!r}."
        )
    # `transform` does not descend into a node that it has replaced, so nested comparisons need more passes.
    tree = tree.transform(_rewrite_node)
    while tree.find(exp.LT, exp.LTE, exp.NEQ):
        tree = tree.transform(_rewrite_node)
    return tree.transform(_rewrite_node).sql("mysql", comments=False)


def _rewrite_node(node: exp.Expr) -> exp.Expr:
    if isinstance(node, exp.LT):
        return exp.GT(this=node.right, expression=node.left)
    if isinstance(node, exp.LTE):
        return exp.GTE(this=node.right, expression=node.left)
    if isinstance(node, exp.NEQ):
        return exp.not_(exp.paren(exp.EQ(this=node.left, expression=node.right)))
    if isinstance(node, exp.Identifier) and node.name.upper() == "DEC":  # a reserved word in MySQL
        return exp.to_identifier(node.name, quoted=True)
    return node
