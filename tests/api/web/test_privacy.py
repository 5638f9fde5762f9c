"""Access control: which clients of `oddsky serve` can read notes and paths, and which can write."""

import gc
import os
import shutil
import subprocess
import sys

import pytest
import pyvo

from oddsky.api import connect
from tests.api.web.conftest import start_web_server
from tests.helpers import fetch_rows, write_text

NOBODY_UID = 65534
VERDICT_WITHDRAWAL = {"survey": "s", "name": "1", "verdict": None, "author": "owner"}
# Each returns text that contains SECRET, unless it is redacted.
PRIVATE_QUERIES = [
    "SELECT * FROM verdicts",
    "SELECT * FROM verdict_history",
    "SELECT live.overrides.note FROM live.overrides",
    "SELECT * FROM dr1.verdicts",
    "SELECT p.origin FROM sources JOIN photometry AS p USING (name)",
    "SELECT * FROM requests",
    "SELECT name FROM overrides",
    "WITH overrides AS (SELECT * FROM overrides) SELECT note FROM overrides",
    "SELECT note FROM (WITH verdicts AS (SELECT 1) SELECT 1) AS a, verdicts",
    "SELECT 'SECRET' FROM verdicts WHERE note LIKE 'S%'",
]
pytestmark = pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)


@pytest.fixture(autouse=True)
def _collect_leaked_sockets():
    """Collect the sockets that pyvo leaves open, while their warnings are still ignored."""
    yield
    gc.collect()


@pytest.fixture(scope="module")
def annotated_catalogue(create_database, tmp_path_factory):
    """Yield a catalogue in which every note and directory path contains SECRET."""
    directory = tmp_path_factory.mktemp("SECRET")
    with connect(create_database()) as catalogue:
        catalogue.ingest_photometry(
            write_text(directory / "a.csv", "name,ra,dec,g,r\n1,1,1,19,18"), survey="s"
        )
        catalogue.ingest_labels(write_text(directory / "l.csv", "name,label\n1,lens"), survey="s")
        catalogue.flag("1", exclude=True, note="SECRET reason")
        catalogue.flag(listed=write_text(directory / "bare.txt", "2 SECRET remark"), exclude=True)
        catalogue.verdict("1", "interesting", note="SECRET lens", author="owner")
        catalogue.create_release("dr1", with_verdicts=True)
        yield catalogue


@pytest.fixture(scope="module")
def private_server(annotated_catalogue):
    with start_web_server(annotated_catalogue) as running_server:
        yield running_server


@pytest.fixture(scope="module")
def shared_server(annotated_catalogue):
    with start_web_server(annotated_catalogue, "--allow-host=proxy.example") as running_server:
        yield running_server


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux identifies a connection's account")
def test_owner_needs_no_token_on_private_server(private_server):
    assert private_server.token == ""
    assert "SECRET lens" in private_server.get("/r/live/source", name="1").text
    service = pyvo.dal.TAPService(f"{private_server.address}/tap")
    assert service.run_async("SELECT note FROM live.verdicts")["note"][0] == "SECRET lens"


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("curl"), reason="needs root, and curl")
@pytest.mark.parametrize(
    "arguments",
    [
        ["/api/live/source?name=1"],
        ["/r/live/source?name=1"],
        ["/tap/sync?LANG=ADQL&QUERY=SELECT+*+FROM+verdicts"],
        ["/scs/live?RA=1&DEC=1&SR=1"],
        ["/token/wrong/tap/tables"],
        ["/api/live/verdicts", "--json", '{"survey": "s", "name": "1", "verdict": null, "author": "owner"}'],
    ],
)
def test_private_server_rejects_other_accounts(private_server, arguments):
    path, *options = arguments
    command = ["curl", "--silent", "--noproxy", "*", "--write-out", "%{http_code}", *options]
    output = subprocess.check_output([*command, private_server.address + path], user=NOBODY_UID, text=True)
    assert output.endswith("401")
    assert "SECRET" not in output
    assert fetch_rows(private_server.catalogue, "SELECT verdict FROM verdicts") == [("interesting",)]


def test_proxied_request_from_owner_account_needs_token(private_server):
    private_server.get("/api/live/source", 401, {"X-Forwarded-For": "127.0.0.1"}, name="1")


@pytest.mark.parametrize("query", PRIVATE_QUERIES)
def test_query_without_token_cannot_read_notes_or_paths(shared_server, query):
    for path, parameters in (
        ("/api/live/sql", {"query": query}),
        ("/tap/sync", {"LANG": "ADQL", "QUERY": query}),
    ):
        assert "SECRET" not in shared_server.get(path, **parameters).text
        headers = {"Authorization": f"Bearer {shared_server.token}"}
        assert "SECRET" in shared_server.get(path, headers=headers, **parameters).text


@pytest.mark.parametrize("path", ["/api/live/source", "/r/live/source", "/r/dr1/source"])
def test_source_page_without_token_has_verdict_but_no_note(shared_server, path):
    body = shared_server.get(path, name="1").text
    assert "owner" in body
    assert "SECRET" not in body


def test_tap_accepts_token_in_url(shared_server):
    query = "SELECT note, verdict FROM live.verdicts"
    for prefix, expected_note in (("", ""), (f"/token/{shared_server.token}", "SECRET lens")):
        service = pyvo.dal.TAPService(f"{shared_server.address}{prefix}/tap")
        for result in (service.run_sync(query), service.run_async(query)):
            assert (result["note"][0], result["verdict"][0]) == (expected_note, "interesting")


def test_shared_server_rejects_verdict_without_token(shared_server):
    shared_server.post("/api/live/verdicts", 401, json=VERDICT_WITHDRAWAL)
