"""Converts exceptions to HTTP error responses."""

from http import HTTPStatus

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from oddsky.api.web.routes.pages import render_error_page
from oddsky.api.web.vo.responses import create_error_votable
from oddsky.schema.exceptions import DatabaseUnavailableError, NotFoundError


def create_error_response(request: Request, error: Exception) -> Response:
    """Return an error response in the format that the client expects.

    Args:
        request: The failed request. Its path selects a VOTable, JSON or an HTML page.
        error: The exception. Its class selects the status code.
    """
    status_code, message = _describe_error(error, is_owner=request.state.is_owner)
    path = request.scope["path"].removeprefix(request.scope.get("root_path", ""))
    if path.startswith(("/tap", "/scs")):
        return create_error_votable(message, status_code)
    if path.startswith("/api"):
        return JSONResponse({"detail": message}, status_code)
    return render_error_page(request, message, status_code)


def _describe_error(error: Exception, *, is_owner: bool) -> tuple[int, str]:
    """Return the status code and the message for `error`."""
    if isinstance(error, RequestValidationError):
        message = " ".join(f"{detail['loc'][-1]}: {detail['msg']}." for detail in error.errors())
        return HTTPStatus.UNPROCESSABLE_ENTITY, message
    if isinstance(error, HTTPException):
        return error.status_code, error.detail
    if isinstance(error, DatabaseUnavailableError):
        return HTTPStatus.SERVICE_UNAVAILABLE, error.get_message(with_details=is_owner)
    if isinstance(error, NotFoundError):
        return HTTPStatus.NOT_FOUND, str(error)
    return HTTPStatus.BAD_REQUEST, str(error)
