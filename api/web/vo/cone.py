"""Simple Cone Search 1.03, on the live catalogue or a release."""

from typing import NamedTuple

import pyarrow as pa
from fastapi import APIRouter, Response
from sqlglot import exp

from oddsky.api.web.context import RequestContext, get_schema_name
from oddsky.api.web.sandbox.allow_list import parse_sql
from oddsky.api.web.sandbox.executor import MAX_ROWS
from oddsky.api.web.vo.responses import XML_MEDIA_TYPE, VoParameters, format_info_element, format_query_status
from oddsky.etl.writers.votable import VOTABLE_HEADER, serialize_votable
from oddsky.schema.exceptions import (
    MAX_QUOTED_LENGTH,
    DatabaseUnavailableError,
    InvalidInputError,
    OddskyError,
)
from oddsky.schema.releases.names import LIVE

ARCSEC_PER_DEGREE = 3600
# The valid range of each request parameter, in degrees.
PARAMETER_RANGES = {"RA": (0, 360), "DEC": (-90, 90), "SR": (0, 180)}
# Each source in the cone, with the headline ranking in which its percentile is highest.
CONE_QUERY = """
    SELECT name, matched.ra, matched.dec, survey, separation_arcsec, matched.z,
           modality, rank, percentile, reason
    FROM cone(:ra, :dec, :radius_arcsec) AS matched
    LEFT JOIN LATERAL (
        SELECT modality, rank, percentile, reason FROM outliers
        WHERE (survey, name) = (matched.survey, matched.name) ORDER BY percentile DESC LIMIT 1
    ) AS best ON true
"""
# The standard requires these UCDs, which predate the current vocabulary.
REQUIRED_METADATA = {
    "name": {b"ucd": "ID_MAIN", b"datatype": "char"},
    "ra": {b"ucd": "POS_EQ_RA_MAIN"},
    "dec": {b"ucd": "POS_EQ_DEC_MAIN"},
}

router = APIRouter(include_in_schema=False)


class Cone(NamedTuple):
    """A circle on the sky."""

    ra_deg: float
    dec_deg: float
    radius_deg: float


@router.get("/scs")
@router.get("/scs/{release}")
def _search_cone(context: RequestContext, parameters: VoParameters, release: str = LIVE) -> Response:
    try:
        cone = Cone(*(_parse_angle(parameters, name) for name in PARAMETER_RANGES))
        context.require_readable_release(release)
        row_limit = MAX_ROWS if cone.radius_deg else 0  # SR=0 requests only the columns' metadata
        table, is_truncated = context.executor.execute_query(
            _build_cone_query(cone), get_schema_name(release), row_limit
        )
    except DatabaseUnavailableError:
        raise
    except OddskyError as error:  # the standard reports errors in the document, with HTTP status 200
        error_element = format_info_element("Error", str(error))
        return Response(f"{VOTABLE_HEADER}{error_element}<RESOURCE/></VOTABLE>", media_type=XML_MEDIA_TYPE)
    arrow_schema = pa.schema(
        field.with_metadata(field.metadata | REQUIRED_METADATA.get(field.name, {})) for field in table.schema
    )
    trailer = format_query_status("OVERFLOW") if is_truncated and row_limit else ""
    chunks = serialize_votable("sources", "", arrow_schema, [table], after=trailer)
    return Response(b"".join(chunks), media_type=XML_MEDIA_TYPE)


def _parse_angle(parameters: dict[str, str], name: str) -> float:
    text = parameters.get(name, "")
    try:
        angle_deg = float(text)
    except ValueError as error:
        raise InvalidInputError(
            f"{name} must be a number of degrees, got {text[:MAX_QUOTED_LENGTH]!r}."
        ) from error
    minimum, maximum = PARAMETER_RANGES[name]
    if not minimum <= angle_deg <= maximum:
        raise InvalidInputError(f"{name} must be between {minimum} and {maximum} degrees, got {angle_deg:g}.")
    return angle_deg


def _build_cone_query(cone: Cone) -> exp.Expr:
    arguments = {"ra": cone.ra_deg, "dec": cone.dec_deg, "radius_arcsec": ARCSEC_PER_DEGREE * cone.radius_deg}
    return parse_sql(CONE_QUERY).transform(
        lambda node: exp.convert(arguments[node.name]) if isinstance(node, exp.Placeholder) else node
    )
