"""Builds the FastAPI application and serves it with uvicorn."""

import socket
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, closing
from functools import partial
from importlib.resources import files

import uvicorn
from fastapi import FastAPI, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from oddsky.api.web.context import AppContext
from oddsky.api.web.errors import create_error_response
from oddsky.api.web.middleware import SecurityMiddleware
from oddsky.api.web.routes import json_api, pages
from oddsky.api.web.sandbox.executor import SandboxedQueryExecutor
from oddsky.api.web.sandbox.role import resolve_sandbox_url
from oddsky.api.web.vo import cone, tap
from oddsky.api.web.vo.jobs import JobManager
from oddsky.schema.connect import connect
from oddsky.schema.db.binary_copy import register_numpy_adapters
from oddsky.schema.db.connection import Connection, open_connection
from oddsky.schema.db.reconnect import ConnectionPool
from oddsky.schema.exceptions import ConfigurationError, OddskyError
from oddsky.schema.version import get_version

POOL_SIZE = 6
SHUTDOWN_TIMEOUT_SECONDS = 3
PLOTLY_CACHE_SECONDS = 24 * 3600
WILDCARD_ADDRESSES = ("0.0.0.0", "::")


def create_app(database_url: str, security: SecurityMiddleware, timeout_seconds: float) -> FastAPI:
    """Create the application that serves one catalogue's pages, JSON API, TAP and cone search.

    Args:
        database_url: The catalogue's URL, with its owner's credentials.
        security: The middleware that every request passes through.
        timeout_seconds: The time limit of a synchronous sandboxed query.

    Raises:
        ConfigurationError: If there is no suitable role for sandboxed queries.
    """
    with connect(database_url) as connection:
        executor = SandboxedQueryExecutor(resolve_sandbox_url(connection, database_url), timeout_seconds)

    @asynccontextmanager
    async def manage_lifespan(app: FastAPI) -> AsyncIterator[None]:
        with closing(ConnectionPool(partial(_open_pooled_connection, database_url), POOL_SIZE)) as pool:
            app.state.context = AppContext(pool, executor)
            app.state.job_manager = JobManager(app.state.context)
            app.state.security = security
            yield
            app.state.job_manager.close()

    # FastAPI's documentation pages are disabled because they load scripts from another host.
    app = FastAPI(
        title="oddsky", version=get_version(), lifespan=manage_lifespan, docs_url=None, redoc_url=None
    )
    app.middleware("http")(security)
    for router in (pages.router, json_api.router, tap.router, cone.router):
        app.include_router(router)
    app.add_api_route("/static/plotly.min.js", _get_plotly_script, include_in_schema=False)
    app.mount("/static", StaticFiles(packages=[("oddsky.api.web", "static")]))
    for error_type in (OddskyError, HTTPException, RequestValidationError):
        app.add_exception_handler(error_type, create_error_response)
    return app


def run_server(
    database_url: str,
    host: str,
    port: int,
    allowed_hosts: Sequence[str],
    token: str | None,
    timeout_seconds: float,
    on_listening: Callable[[str, str | None], None],
) -> None:
    """Serve a catalogue until the process is interrupted.

    Args:
        database_url: The catalogue's URL, with its owner's credentials.
        host: The address to listen on.
        port: The port to listen on, or 0 for any free port.
        allowed_hosts: Further host names to accept, such as a reverse proxy's.
        token: The secret that identifies the owner, or None to generate one.
        timeout_seconds: The time limit of a synchronous sandboxed query.
        on_listening: Called with the server's URL and the token, which is None if the owner needs none.

    Raises:
        ConfigurationError: If the port is unavailable, or there is no suitable role for sandboxed queries.
    """
    security = SecurityMiddleware.from_host(host, allowed_hosts, token)
    app = create_app(database_url, security, timeout_seconds)
    listener = _create_listener(host, port)
    server_url = _format_server_url(host, listener.getsockname()[1])
    on_listening(server_url, security.token if security.needs_token else None)
    # With proxy_headers, a client could forge the address by which its account is looked up.
    config = uvicorn.Config(
        app, log_level="warning", timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS, proxy_headers=False
    )
    uvicorn.Server(config).run([listener])


def _create_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise ConfigurationError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Try another --port."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _format_server_url(host: str, port: int) -> str:
    if host in WILDCARD_ADDRESSES:
        return f"http://{socket.gethostname()}:{port}"
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _open_pooled_connection(database_url: str) -> Connection:
    connection = open_connection(database_url)
    connection.prepare_threshold = None  # the search path changes from one request to the next
    register_numpy_adapters(connection)
    return connection


def _get_plotly_script() -> Response:
    path = files("plotly") / "package_data" / "plotly.min.js"
    return FileResponse(str(path), headers={"Cache-Control": f"max-age={PLOTLY_CACHE_SECONDS}"})
