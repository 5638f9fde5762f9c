"""The web application: its middleware, its error responses and concurrent requests."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from fastapi import Request

from oddsky.api.web.errors import create_error_response
from oddsky.api.web.middleware import SecurityMiddleware
from oddsky.schema.exceptions import InvalidInputError, NotFoundError
from tests.api.web.conftest import UNSAFE_NAME
from tests.helpers import fetch_value

CLIENT_COUNT = 20


def test_middleware_rejects_unknown_host_cross_origin_and_large_body(web_server):
    web_server.get("/", 400, {"Host": "evil.example"})
    web_server.get("/api/releases", 403, {"Origin": "http://evil.example"})
    web_server.get("/api/releases", 403, {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"})
    web_server.get("/r/live/outliers", 200, {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"})
    verdict = {"survey": "gama", "name": "SIM_Y1_001_001", "verdict": "artefact", "author": "forged"}
    web_server.post("/api/live/verdicts", 403, json=verdict, headers={"Origin": "null"})
    web_server.post("/api/live/verdicts", 413, data="x" * 300_000)
    assert fetch_value(web_server.catalogue, "SELECT count(*) FROM verdicts WHERE author = 'forged'") == 0


@pytest.mark.parametrize(
    ("host", "is_shared"), [("127.0.0.1", False), ("::1", False), ("0.0.0.0", True), ("10.1.1.1", True)]
)
def test_server_is_shared_unless_host_is_loopback(host, is_shared):
    assert SecurityMiddleware.from_host(host, extra_hosts=(), token=None).is_shared == is_shared


@pytest.mark.parametrize(
    ("error", "expected_status"),
    [(NotFoundError("Any text."), 404), (InvalidInputError("Unknown name"), 400)],
)
def test_status_code_depends_on_exception_class_not_message(error, expected_status):
    request = Request({"type": "http", "path": "/api/live/source", "state": {"is_owner": True}})
    assert create_error_response(request, error).status_code == expected_status


@pytest.mark.parametrize(
    ("path", "parameters", "expected_status"),
    [
        ("/r/store/outliers", {}, 404),
        ("/r/live/source", {"name": UNSAFE_NAME * 2}, 404),
        ("/r/live/source", {"name": "a\0"}, 400),
        ("/r/live/outliers", {"z_min": UNSAFE_NAME}, 422),
        ("/r/live/outliers", {"survey": UNSAFE_NAME}, 400),
        ("/r/live/outliers", {"group": UNSAFE_NAME, "flag": UNSAFE_NAME}, 200),
        ("/api/live/points/map", {"colour": "1; SELECT 1"}, 400),
        ("/api/live/thumbnail", {"survey": "gama", "name": UNSAFE_NAME, "modality": "image"}, 404),
    ],
)
def test_invalid_request_gets_expected_status_and_escaped_text(web_server, path, parameters, expected_status):
    response = web_server.get(path, expected_status, **parameters)
    assert "json" in response.headers["Content-Type"] or "<img src=x" not in response.text


def test_concurrent_clients_get_identical_responses(web_server):
    source_key = {"survey": "gama", "name": UNSAFE_NAME}
    parameters_by_path = {
        "/r/live/outliers": {"flag": "cosmic_ray"},
        "/r/dr1/source": source_key,
        "/api/live/spectrum": source_key,
        "/api/dr1/points/map": {},
        "/tap/sync": {"LANG": "ADQL", "QUERY": "SELECT * FROM outliers"},
        "/openapi.json": {},
    }

    def fetch_body(path):
        return web_server.get(path, **parameters_by_path[path]).text

    with ThreadPoolExecutor(CLIENT_COUNT) as pool:
        distinct_bodies = set(pool.map(fetch_body, list(parameters_by_path) * CLIENT_COUNT))
    assert len(distinct_bodies) == len(parameters_by_path)
