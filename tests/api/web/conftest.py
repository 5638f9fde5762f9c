"""Runs `oddsky serve` in a subprocess, for any test that needs a web server."""

import subprocess
from contextlib import contextmanager
from dataclasses import dataclass

import pytest
import requests

from oddsky.api import Catalogue, connect
from tests.helpers import PROGRAM, build_environment

# It sets window.hacked if a page interprets it as HTML. It also has quotes and a path.
UNSAFE_NAME = "<img src=x onerror=window.hacked=1>'\"&/../"
REQUEST_TIMEOUT_SECONDS = 60
QUERY_TIMEOUT_SECONDS = 4


@dataclass
class Served:
    """A running web server.

    Attributes:
        catalogue: The catalogue that it serves.
        address: Its base URL, without a trailing slash.
        token: The owner's token, or "" if the owner needs none.
    """

    catalogue: Catalogue
    address: str
    token: str

    def get(self, path, status=200, headers=None, **query):
        """Request `path` with the parameters `query`, assert the `status` code and return the response."""
        response = requests.get(self.address + path, query, headers=headers, timeout=REQUEST_TIMEOUT_SECONDS)
        assert response.status_code == status, response.text
        return response

    def post(self, path, status, **options):
        """Post to `path` with the `options` of requests, assert the `status` code and return the response."""
        response = requests.post(self.address + path, timeout=REQUEST_TIMEOUT_SECONDS, **options)
        assert response.status_code == status, response.text
        return response


@contextmanager
def start_web_server(catalogue, *options):
    """Serve `catalogue` on a free port with the command-line `options`, and yield its `Served`."""
    command = [PROGRAM, "serve", "--port=0", *options]
    with subprocess.Popen(
        command, env=build_environment(catalogue), stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            url, _, token = process.stdout.readline().strip().partition("#token=")
            yield Served(catalogue, url.rstrip("/"), token)
        finally:
            process.terminate()


@pytest.fixture(scope="session")
def web_server(create_database, _trained_template):
    """Serve every detector's results, live and as dr1. The spectrum at rank 3 is named UNSAFE_NAME."""
    with connect(create_database(_trained_template)) as catalogue:
        catalogue.sql(
            """UPDATE store.source SET name = %s
               WHERE name = (SELECT name FROM outliers WHERE survey = 'gama' AND rank = 3)""",
            [UNSAFE_NAME],
        )
        catalogue.create_release("dr1", title=UNSAFE_NAME)
        with start_web_server(catalogue, f"--timeout={QUERY_TIMEOUT_SECONDS}") as running_server:
            yield running_server


@pytest.fixture(scope="session", autouse=True)
def _disable_proxy_for_localhost():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1,localhost")
        yield
