"""Decides whether a request comes from the owner: the user who started the server."""

import os
import re
import secrets

from fastapi import Request
from starlette.concurrency import run_in_threadpool

from oddsky.api.web.peer import find_peer_uid

# For TOPCAT and pyvo, which accept only a URL and cannot add a header.
TOKEN_PATH_PREFIX = re.compile(r"/token/([^/]+)(?=/)")
TOKEN_REQUIRED_MESSAGE = "This request needs the access token. Open the link that `oddsky serve` printed."
PROXY_HEADERS = ("Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Real-IP")


def get_cookie_name(request: Request) -> str:
    """Return the name of the token's cookie. It includes the port, since a host's ports share cookies."""
    _, port = request.scope["server"]
    return f"oddsky_token_{port}"


def has_token(request: Request, token: str) -> bool:
    """Return whether `request` has `token` as a Bearer token, in its cookie or at the start of its path."""
    prefix_match = TOKEN_PATH_PREFIX.match(request.scope["path"])
    candidates = (
        request.headers.get("Authorization", "").removeprefix("Bearer "),
        request.cookies.get(get_cookie_name(request), ""),
        prefix_match[1] if prefix_match else "",
    )
    return any(secrets.compare_digest(candidate.encode(), token.encode()) for candidate in candidates)


async def is_from_server_account(request: Request) -> bool:
    """Return whether `request` comes from a process of the server's account that is not a proxy."""
    if request.client is None or any(header in request.headers for header in PROXY_HEADERS):
        return False
    return await run_in_threadpool(find_peer_uid, request.client, request.scope["server"]) == os.geteuid()
