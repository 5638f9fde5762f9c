"""The sandbox for untrusted SQL: its allow-list, its resource limits and its database role."""

import re
import sys

import psycopg
import pytest
from hypothesis import given, strategies

from oddsky.api.web.sandbox.allow_list import AllowList, generate_sql, parse_sql
from oddsky.api.web.sandbox.executor import SandboxedQueryExecutor
from oddsky.api.web.sandbox.role import resolve_sandbox_url
from oddsky.schema.exceptions import ConfigurationError, DatabaseError
from tests.api.web.conftest import QUERY_TIMEOUT_SECONDS
from tests.helpers import digest_views

# Matches the messages of the parser and the allow-list, but not PostgreSQL's or the timeout's.
REJECTION_PATTERN = "allowed|Unknown table|one query|filter of neighbours|The query (must|has|cannot)"
REJECTED_QUERIES = [
    "DELETE FROM overrides",
    "WITH deleted AS (DELETE FROM overrides RETURNING name) SELECT * FROM deleted",
    "SELECT 1; DROP VIEW outliers",
    "SELECT * INTO new_table FROM sources",
    "SELECT * FROM overrides FOR UPDATE",
    "SET ROLE oddsky",
    "SELECT set_config('statement_timeout', '0', false)",
    "SELECT pg_catalog.set_config('role', 'oddsky', false)",
    "SELECT current_setting('data_directory')",
    "COPY sources TO '/dev/null'",
    "SELECT pg_read_file('PG_VERSION')",
    "SELECT * FROM pg_ls_dir('.')",
    "SELECT * FROM store.source",
    "SELECT * FROM dr1._spectra",
    "SELECT * FROM pg_authid",
    "SELECT * FROM (WITH pg_class AS (SELECT 1) SELECT 1) AS a, pg_class",
    "SELECT 'store.source'::regclass",
    "SELECT query_to_xml('TABLE store.source', true, true, '')",
    "SELECT pg_sleep(9)",
    "SELECT (9).pg_sleep",
    "SELECT x.pg_sleep FROM abs(9) AS x",
    "SELECT pg_advisory_lock(1)",
    "SELECT pg_terminate_backend(pg_backend_pid())",
    "SELECT * FROM neighbours('SIM_Y1_001_001', filter => 'pg_sleep(9) IS NULL')",
    "SELECT * FROM neighbours('SIM_Y1_001_001', 3, NULL, 'true)) AS s USING (name), pg_sleep(9) --')",
    "SELECT * FROM sources, LATERAL neighbours(name, 3, NULL, name)",
    "SELECT * FROM nearest(1, '[1]', 1, 'true', NULL)",
    "SELECT repeat('x', 1000000000)",
    "SELECT array_agg(a.flux) FROM spectra AS a, spectra AS b",
    "SELECT s::text FROM spectra AS s",
    "SELECT s.to_json FROM spectra AS s",
    "SELECT " + " || ".join(["name"] * 12) + " FROM sources",
    "WITH RECURSIVE n AS (SELECT 1 UNION ALL SELECT 1 FROM n) SELECT * FROM n",
    "SELECT " + "(" * 900 + "1" + ")" * 900,
]


@pytest.mark.parametrize("query", REJECTED_QUERIES)
def test_allow_list_rejects_query_before_execution(web_server, query):
    message = web_server.get("/api/live/sql", 400, query=query).json()["detail"]
    assert re.search(REJECTION_PATTERN, message)
    assert 'value="ERROR"' in web_server.get("/tap/sync", 400, LANG="ADQL", QUERY=query).text


@pytest.mark.parametrize(
    ("query", "expected_pattern"),
    [
        (
            "SELECT count(*) FROM sources a, sources b, sources c, sources d",
            f"the timeout is {QUERY_TIMEOUT_SECONDS} seconds",
        ),
        ("SELECT a.pixels FROM cutouts AS a, cutouts AS b", "over 100 MiB|the timeout is"),
    ],
)
def test_allowed_query_is_cancelled_at_resource_limit(web_server, query, expected_pattern):
    message = web_server.get("/api/live/sql", 400, query=query).json()["detail"]
    assert re.search(expected_pattern, message)
    assert web_server.get("/api/live/sql", query="SELECT count(*) FROM sources").json()["rows"] == [[1300]]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can limit another process's memory")
def test_role_and_memory_limit_apply_without_allow_list(web_server):
    catalogue = web_server.catalogue
    sandbox_url = resolve_sandbox_url(catalogue.connection, catalogue.url)
    expected_digests = digest_views(catalogue)
    executor = SandboxedQueryExecutor(sandbox_url, timeout_seconds=20)
    query = parse_sql("SELECT length(repeat(name, 60000000)) FROM sources WHERE fibre = 1")
    with pytest.raises(DatabaseError, match="out of memory"):
        executor.execute_query(query, "public", row_limit=1)
    with psycopg.connect(sandbox_url, autocommit=True) as connection:
        for statement in (
            "TABLE store.source",
            "DELETE FROM overrides",
            "SET ROLE oddsky",
            "SELECT pg_read_file('x')",
        ):
            with pytest.raises(psycopg.errors.InsufficientPrivilege, match="permission denied"):
                connection.execute(statement)
    assert digest_views(catalogue) == expected_digests


def test_role_with_write_privileges_is_rejected(web_server, monkeypatch):
    catalogue = web_server.catalogue
    monkeypatch.setenv("ODDSKY_VISITOR_URL", catalogue.url)
    with pytest.raises(ConfigurationError, match="can do more than read"):
        resolve_sandbox_url(catalogue.connection, catalogue.url)


@given(strategies.text("a'\"\\$-/*;%:\n é", max_size=12))
def test_generated_sql_preserves_literals_and_identifiers(web_server, text):
    literal, identifier = text.replace("'", "''"), text.replace('"', '""')
    allow_list = AllowList(relations={}, default_schema="public", row_functions=())
    query = allow_list.validate_query(parse_sql(f"SELECT '{literal}' AS \"x{identifier}\" /* ; */"))
    cursor = web_server.catalogue.connection.execute(generate_sql(query).encode())
    assert (cursor.fetchall(), cursor.description[0].name) == ([(text,)], f"x{text}")


@pytest.mark.parametrize(
    "query",
    [
        "SELECT log10(snr), z::numeric(5, 2)::float8 FROM sources ORDER BY name FETCH FIRST 5 ROWS ONLY",
        "SELECT extract(year FROM finished_at)::int, first_value(seed) OVER (ORDER BY run_id) FROM runs",
        """SELECT name, bands, embedding::text
           FROM photometry JOIN latents USING (survey, name) ORDER BY 1, 3 LIMIT 3""",
        "SELECT n.name FROM dr1.outliers AS o, dr1.neighbours(o.name, 2) AS n WHERE snr > 20 ORDER BY 1",
    ],
)
def test_sandboxed_result_matches_direct_execution(web_server, query):
    expected_rows = [list(row) for row in web_server.catalogue.connection.execute(query)]
    assert expected_rows
    assert web_server.get("/api/live/sql", query=query).json()["rows"] == expected_rows
