"""The parameter parsing and XML responses that TAP and the cone search have in common."""

from http import HTTPStatus
from typing import Annotated, Any

import jinja2
from fastapi import Depends, Request, Response

from oddsky.api.web.downloads import VOTABLE_MEDIA_TYPE
from oddsky.etl.writers.votable import VOTABLE_HEADER, escape_xml

XML_MEDIA_TYPE = "text/xml"
TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("oddsky.api.web.vo"),
    finalize=lambda value: "" if value is None else escape_xml(str(value)),  # replaces autoescape
    trim_blocks=True,
    lstrip_blocks=True,
)


async def _parse_request_parameters(request: Request) -> dict[str, str]:
    async with request.form() as form_data:
        pairs = [*request.query_params.multi_items(), *form_data.multi_items()]
    return {name.upper(): value if isinstance(value, str) else "a file" for name, value in pairs}


VoParameters = Annotated[dict[str, str], Depends(_parse_request_parameters)]
"""The FastAPI dependency that supplies the query and form parameters, with their names in upper case."""


def render_xml(template_name: str, media_type: str = XML_MEDIA_TYPE, **variables: Any) -> Response:
    """Return a response of `media_type` that holds the template `template_name`, filled with `variables`."""
    return Response(TEMPLATES.get_template(template_name).render(variables), media_type=media_type)


def format_info_element(name: str, value: str, text: str = "") -> str:
    """Return a VOTable INFO element with the attributes `name` and `value`, and the content `text`."""
    return f'<INFO name="{name}" value="{escape_xml(value)}">{escape_xml(text)}</INFO>\n'


def format_query_status(status: str, message: str = "") -> str:
    """Return the INFO element that reports a query's `status` (OK, OVERFLOW or ERROR) with a `message`."""
    return format_info_element("QUERY_STATUS", status, message)


def create_error_votable(message: str, status_code: int = HTTPStatus.BAD_REQUEST) -> Response:
    """Return a response with `status_code` that reports the error `message` as TAP clients expect."""
    status_element = format_query_status("ERROR", message)
    body = f'{VOTABLE_HEADER}<RESOURCE type="results">{status_element}</RESOURCE></VOTABLE>'
    return Response(body, status_code, media_type=VOTABLE_MEDIA_TYPE)
