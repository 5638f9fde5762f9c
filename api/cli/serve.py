"""The command that runs the web server."""

import os
from typing import Annotated
from urllib.parse import quote

import typer

from oddsky.api.cli.context import open_catalogue, print_message

TOKEN_VARIABLE = "ODDSKY_TOKEN"
MAX_PORT = 65535

app = typer.Typer()


@app.command("serve")
def serve_catalogue(
    context: typer.Context,
    host: Annotated[
        str,
        typer.Option(
            help="Address to listen on. Unless it is a loopback address, other machines can read "
            "everything except notes and file paths."
        ),
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(min=0, max=MAX_PORT, help="Port to listen on. 0 selects a free port.")
    ] = 8000,
    allowed_hosts: Annotated[
        list[str] | None,
        typer.Option("--allow-host", metavar="NAME", help="Additional host name to accept. Repeatable."),
    ] = None,
    timeout_seconds: Annotated[
        float, typer.Option("--timeout", min=0.1, help="Time limit for a client's query, in seconds.")
    ] = 15,
) -> None:
    """Serve the catalogue and its releases to web browsers and to TAP clients such as TOPCAT."""
    from oddsky.api.web.app import run_server

    database_url = open_catalogue(context).url
    token = os.environ.get(TOKEN_VARIABLE)
    run_server(database_url, host, port, allowed_hosts or (), token, timeout_seconds, _print_server_urls)


def _print_server_urls(base_url: str, token: str | None) -> None:
    if token:
        quoted_token = quote(token, safe="")
        tap_url = f"{base_url}/token/{quoted_token}/tap"
        browser_url = f"{base_url}/#token={quoted_token}"
    else:
        tap_url = f"{base_url}/tap"
        browser_url = f"{base_url}/"
    print_message(f"The server is running. Press Ctrl-C to stop it. Your TAP URL is {tap_url}")
    typer.echo(browser_url)
