"""Executes one TAP query, from its parameters to its result document."""

import threading
from collections.abc import Mapping
from typing import NamedTuple

import pyarrow as pa

from oddsky.api.web.context import AppContext
from oddsky.api.web.downloads import MEDIA_TYPES, VOTABLE_MEDIA_TYPE, serialize_table
from oddsky.api.web.vo.adql import translate_adql
from oddsky.api.web.vo.responses import format_query_status
from oddsky.api.web.vo.tables import (
    ASCII_METADATA,
    VIRTUAL_TABLES,
    expand_virtual_tables,
    has_tap_schema_table,
)
from oddsky.etl.writers.votable import serialize_votable
from oddsky.schema.exceptions import MAX_QUOTED_LENGTH, InvalidInputError
from oddsky.schema.views import LIVE_SCHEMA

DEFAULT_ROW_LIMIT = 100_000
MAX_MAXREC_DIGITS = 19
VOTABLE_BATCH_ROWS = 10_000
SUPPORTED_LANGUAGES = ("ADQL", "ADQL-2.0", "ADQL-2.1")
# The file suffix for each accepted value of RESPONSEFORMAT.
FORMAT_SUFFIXES = {
    **dict.fromkeys(("votable", "votable/td", "votable_plain", "votable_gzip", "text/xml"), "vot"),
    **{suffix: suffix for suffix in MEDIA_TYPES},
    **{media_type: suffix for suffix, media_type in MEDIA_TYPES.items()},
}


class TapRequest(NamedTuple):
    """A TAP query's validated parameters.

    Attributes:
        adql: The query's text.
        suffix: The output format: a key of MEDIA_TYPES.
        row_limit: The value of MAXREC, or its default.
    """

    adql: str
    suffix: str
    row_limit: int


class TapResult(NamedTuple):
    """A result document and its media type."""

    content: bytes
    media_type: str


def execute_tap_query(
    context: AppContext,
    parameters: Mapping[str, str],
    timeout_seconds: float | None = None,
    cancel_event: threading.Event | None = None,
) -> TapResult:
    """Validate and execute a TAP query, and serialize its result.

    Args:
        context: The server's resources, with the client's permissions.
        parameters: The TAP parameters, with upper-case names.
        timeout_seconds: The time limit, if not that of a synchronous query.
        cancel_event: An event that cancels the query when set.

    Raises:
        InvalidInputError: If a parameter or the query is invalid, or the result exceeds a limit.
        DatabaseError: If the query failed, timed out or was cancelled.
    """
    request = _parse_tap_parameters(parameters)
    with context.open_read_transaction() as connection:
        query = context.executor.validate_query(
            connection,
            translate_adql(request.adql),
            LIVE_SCHEMA,
            is_owner=context.is_owner,
            extra_tables=VIRTUAL_TABLES,
        )
        is_metadata_query = has_tap_schema_table(query)
        query = expand_virtual_tables(query, connection)
    table, is_truncated = context.executor.execute_query(
        query, LIVE_SCHEMA, request.row_limit, timeout_seconds, cancel_event
    )
    arrow_schema = table.schema
    if is_metadata_query:
        arrow_schema = pa.schema(field.with_metadata(ASCII_METADATA) for field in arrow_schema)

    if request.suffix == "vot":
        has_overflow = is_truncated or request.row_limit == 0
        return TapResult(_serialize_result_votable(table, arrow_schema, has_overflow), VOTABLE_MEDIA_TYPE)
    is_client_limit = "MAXREC" in parameters and request.row_limit == len(table)
    if is_truncated and not is_client_limit:
        raise InvalidInputError(
            f"The result is truncated at {len(table):,} rows, which the format {request.suffix} cannot "
            "report. Set MAXREC, or request a VOTable."
        )
    return TapResult(serialize_table(table, arrow_schema, request.suffix), MEDIA_TYPES[request.suffix])


def _serialize_result_votable(table: pa.Table, arrow_schema: pa.Schema, has_overflow: bool) -> bytes:
    batches = (
        table[start : start + VOTABLE_BATCH_ROWS] for start in range(0, len(table), VOTABLE_BATCH_ROWS)
    )
    trailer = format_query_status("OVERFLOW") if has_overflow else ""
    return b"".join(
        serialize_votable("result", "", arrow_schema, batches, format_query_status("OK"), trailer)
    )


def _parse_tap_parameters(parameters: Mapping[str, str]) -> TapRequest:
    request_type = parameters.get("REQUEST", "doQuery")
    if request_type.lower() != "doquery":
        raise InvalidInputError(f"REQUEST must be doQuery, got {request_type[:MAX_QUOTED_LENGTH]!r}.")

    language = parameters.get("LANG", "")
    if language.upper() not in SUPPORTED_LANGUAGES:
        raise InvalidInputError(f"LANG must be ADQL, got {language[:MAX_QUOTED_LENGTH]!r}.")

    if not parameters.get("QUERY"):
        raise InvalidInputError("QUERY is missing or empty. Set it to an ADQL query.")
    if "UPLOAD" in parameters:
        raise InvalidInputError("UPLOAD is not supported. Remove it from the request.")

    response_format = parameters.get("RESPONSEFORMAT") or parameters.get("FORMAT") or "votable"
    format_name, _, _ = response_format.lower().partition(";")
    if format_name not in FORMAT_SUFFIXES:
        raise InvalidInputError(
            f"Unknown format {format_name[:MAX_QUOTED_LENGTH]!r}. Choose from: votable, csv, fits, parquet."
        )

    maxrec = parameters.get("MAXREC", str(DEFAULT_ROW_LIMIT))
    if not (maxrec.isascii() and maxrec.isdigit() and len(maxrec) <= MAX_MAXREC_DIGITS):
        raise InvalidInputError(
            f"MAXREC must be a non-negative integer of at most {MAX_MAXREC_DIGITS} digits, "
            f"got {maxrec[:MAX_QUOTED_LENGTH]!r}."
        )
    return TapRequest(parameters["QUERY"], FORMAT_SUFFIXES[format_name], int(maxrec))
