"""Admits requests by host name, by origin and, unless the server is shared, by user."""

import ipaddress
import secrets
import socket
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import Self
from urllib.parse import urlsplit

from fastapi import HTTPException, Request, Response
from fastapi.responses import PlainTextResponse

from oddsky.api.web.authentication import (
    TOKEN_PATH_PREFIX,
    TOKEN_REQUIRED_MESSAGE,
    has_token,
    is_from_server_account,
)
from oddsky.api.web.errors import create_error_response
from oddsky.api.web.peer import can_identify_peers
from oddsky.schema.exceptions import MAX_QUOTED_LENGTH

STATIC_PATH_PREFIX = "/static/"  # public, because the page that asks for the token needs these files
MAX_BODY_BYTES = 200_000
TOKEN_BYTES = 24
SECURITY_HEADERS = {
    # Plotly needs inline styles.
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data: blob:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


@dataclass(frozen=True)
class SecurityMiddleware:
    """Rejects unauthorised requests, and sets `request.state.is_owner` for the routes.

    Attributes:
        allowed_hosts: The accepted host names, in lower case. Any IP address is accepted too.
        token: The secret that identifies the owner: the user who started the server.
        is_shared: Whether anyone may read what is not private. If so, only the token identifies the owner,
            since a proxy under the owner's account may be relaying anyone's requests.
    """

    allowed_hosts: frozenset[str]
    token: str
    is_shared: bool

    @classmethod
    def from_host(cls, host: str, extra_hosts: Sequence[str], token: str | None) -> Self:
        """Create the middleware for a server.

        Args:
            host: The address that it listens on. Any but a loopback address makes the server shared.
            extra_hosts: Further host names to accept. They imply a proxy, so also make the server shared.
            token: The owner's token, or None to generate one.
        """
        is_loopback = host == "localhost" or (_is_ip_address(host) and ipaddress.ip_address(host).is_loopback)
        local_hosts = ["localhost"] if is_loopback else ["localhost", host, socket.gethostname()]
        return cls(
            allowed_hosts=frozenset(name.lower() for name in (*local_hosts, *extra_hosts)),
            token=token or secrets.token_urlsafe(TOKEN_BYTES),
            is_shared=not is_loopback or bool(extra_hosts),
        )

    @property
    def needs_token(self) -> bool:
        """Whether the owner can be identified only by the token."""
        return self.is_shared or not can_identify_peers()

    async def __call__(
        self, request: Request, call_next: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        """Reject `request` or pass it to `call_next`, and add SECURITY_HEADERS to the response."""
        request.state.is_owner = has_token(request, self.token) or (
            not self.is_shared and await is_from_server_account(request)
        )
        path = request.scope["path"]
        token_prefix = TOKEN_PATH_PREFIX.match(path)
        if token_prefix:
            request.scope["root_path"] = token_prefix[0]
        # A wrong token in the path is an error even on a shared server.
        is_public = (self.is_shared and not token_prefix) or path.startswith(STATIC_PATH_PREFIX)
        response = self._check_headers(request)
        if response is None:
            if request.state.is_owner or is_public:
                response = await call_next(request)
            else:
                error = HTTPException(HTTPStatus.UNAUTHORIZED, TOKEN_REQUIRED_MESSAGE)
                response = create_error_response(request, error)
        response.headers.update(SECURITY_HEADERS)
        return response

    def _check_headers(self, request: Request) -> Response | None:
        """Return an error response if the host, origin or length is unacceptable, and otherwise None."""
        headers = request.headers
        try:
            host_name = urlsplit(f"//{headers.get('Host', '')}").hostname or ""
            origin = urlsplit(headers["Origin"]).netloc if "Origin" in headers else headers.get("Host")
        except ValueError:
            return PlainTextResponse("The Host or Origin header is malformed.", HTTPStatus.BAD_REQUEST)

        # DNS rebinding: another site can point its name at this machine, but cannot use an IP address.
        if host_name not in self.allowed_hosts and not _is_ip_address(host_name):
            return PlainTextResponse(
                f"The host {host_name[:MAX_QUOTED_LENGTH]!r} is not allowed. "
                "Add it with `oddsky serve --allow-host`.",
                HTTPStatus.BAD_REQUEST,
            )

        is_cross_site = headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
        is_navigation = request.method == "GET" and headers.get("Sec-Fetch-Dest") == "document"
        if origin != headers.get("Host") or (is_cross_site and not is_navigation):
            return PlainTextResponse("Cross-origin requests are not allowed.", HTTPStatus.FORBIDDEN)

        length = headers.get("Content-Length", "0")
        if "Transfer-Encoding" in headers or not length.isdecimal() or int(length) > MAX_BODY_BYTES:
            return PlainTextResponse(
                f"A request body must have a Content-Length of at most {MAX_BODY_BYTES:,} bytes.",
                HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
            )
        return None


def _is_ip_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
