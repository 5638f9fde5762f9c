"""The Virtual Observatory services, through the clients that astronomers use."""

import gc
import io
import re

import numpy as np
import pytest
import pyvo
from astropy.coordinates import SkyCoord
from astropy.table import Table
from astroquery.utils.tap.core import TapPlus

from tests.api.web.conftest import UNSAFE_NAME
from tests.helpers import fetch_value

ESCAPED_NAME = UNSAFE_NAME.replace("'", "''")
# Each ADQL query, and SQL that must give the same result.
EQUIVALENT_QUERIES = [
    (
        """SELECT COUNT(*) AS n FROM live.sources WHERE NOT EXISTS (
           SELECT 1 FROM dr1.sources WHERE dr1.sources.fibre = live.sources.fibre + 390)""",
        "SELECT count(*) FROM sources WHERE coalesce(fibre > 2, true)",
    ),
    (
        """SELECT MIN(z), MIN(ra), COORD1(POINT('', 1 + 1, 0)) * 2 AS x, COUNT(DISTANCE(mag_u, 0, 1, 1)) AS n
           FROM sources""",
        "SELECT min(z), min(ra), 4, count(mag_u) FROM sources",
    ),
    (
        "SELECT TOP 7 name, Rank, score FROM outliers WHERE survey = 'gama' ORDER BY 2",
        "SELECT name, rank, score FROM outliers WHERE survey = 'gama' ORDER BY rank LIMIT 7",
    ),
    (
        "SELECT name, mag_u, fibre, is_best FROM live.sources ORDER BY mag_u DESC, name",
        "SELECT name, mag_u, fibre, is_best FROM sources ORDER BY mag_u DESC, name",
    ),
    (
        f"""SELECT neighbour, separation FROM dr1.neighbours
            WHERE name = '{ESCAPED_NAME}' AND space = 'spectrum_vae' AND rank <= 9 ORDER BY rank""",
        f"SELECT name, separation FROM dr1.neighbours('{ESCAPED_NAME}', 9, 'spectrum_vae')",
    ),
    (
        "SELECT LOG(100) AS a, LOG10(100) AS b, ROUND(z, 2) AS c, TRUNCATE(z, 1) AS d, "
        "MOD(ra, 0.1) AS e, CEILING(z) AS f, 1e-300 * z AS g, 7 / 2 AS h FROM sources ORDER BY name",
        "SELECT ln(100) a, 2.0 b, round(z::numeric, 2) c, trunc(z::numeric, 1) d, "
        "ra::numeric % 0.1 e, ceil(z) f, 1e-300 * z g, 3 h FROM sources ORDER BY name",
    ),
    (
        """SELECT s.survey, COUNT(*) AS n, MAX(live.outliers.score) AS top_score
           FROM live.outliers JOIN sources s USING (survey, name)
           GROUP BY s.survey HAVING COUNT(*) > 1 ORDER BY n""",
        "SELECT survey, count(*), max(score) FROM outliers GROUP BY 1 ORDER BY 2",
    ),
    (
        "SELECT TOP 2 pixels[3][4] AS pixel, 'a--b' || band AS label FROM cutouts ORDER BY name",
        "SELECT pixels[3][4], 'a--b' || band FROM cutouts ORDER BY name LIMIT 2",
    ),
]
pytestmark = pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)


@pytest.fixture
def tap_service(web_server):
    yield pyvo.dal.TAPService(f"{web_server.address}/tap")
    gc.collect()  # the clients leave their sockets open


def to_column_lists(table):
    return [column.tolist() for column in table.itercols()]


def test_taplint_reports_no_errors(web_server, stilts):
    report = stilts("taplint", f"tapurl={web_server.address}/tap", "report=EW", "maxtable=12")
    assert re.search(r"Totals: Errors: 0;", report), report


@pytest.mark.parametrize(("adql", "sql"), EQUIVALENT_QUERIES)
def test_pyvo_and_astroquery_results_match_sql(web_server, tap_service, adql, sql):
    expected_table = web_server.catalogue.sql(sql)
    assert len(expected_table) > 0
    astroquery_client = TapPlus(url=tap_service.baseurl)
    result_tables = [tap_service.run_sync(adql).to_table(), tap_service.run_async(adql).to_table()]
    result_tables += [
        astroquery_client.launch_job(adql).get_results(),
        astroquery_client.launch_job_async(adql).get_results(),
    ]
    for table in result_tables:
        assert to_column_lists(table) == to_column_lists(expected_table)


def test_adql_geometry_and_cone_search_match_astropy(web_server, tap_service):
    sources = web_server.catalogue.sql("SELECT name, ra, dec FROM sources")
    ra, dec = float(sources["ra"][0]), float(sources["dec"][0])
    separations_deg = SkyCoord(sources["ra"], sources["dec"]).separation(SkyCoord(ra, dec, unit="deg")).deg
    is_inside = separations_deg < 0.01
    expected_separations = dict(zip(sources["name"][is_inside], separations_deg[is_inside], strict=True))
    assert len(expected_separations) > 10
    for condition in (
        f"1 = CONTAINS(POINT('ICRS', ra, dec), CIRCLE('ICRS', {ra}, {dec}, 0.01))",
        f"INTERSECTS(CIRCLE(POINT({ra}, {dec}), 0.01), POINT(ra, dec)) <> 0",
        f"DISTANCE(ra, dec, {ra}, {dec}) < 0.01",
    ):
        result = tap_service.run_sync(
            f"""SELECT name, DISTANCE(POINT('', ra, dec), POINT('', {ra}, {dec})) AS d FROM sources
                WHERE {condition}"""
        )
        actual_separations = dict(zip(result["name"], result["d"], strict=True))
        assert actual_separations == pytest.approx(expected_separations, abs=1e-9)
    records = pyvo.conesearch(f"{web_server.address}/scs/dr1", (ra, dec), 0.01)
    assert {record.id for record in records} == set(expected_separations)


def test_cone_search_reports_invalid_declination(web_server):
    assert 'name="Error"' in web_server.get("/scs", RA=1, DEC=99, SR=1).text


def test_table_metadata_has_units_and_ucds(tap_service):
    column = next(column for column in tap_service.tables["dr1.outliers"].columns if column.name == "ra")
    assert (column.unit, column.ucd) == ("deg", "pos.eq.ra;meta.main")


def test_query_status_reports_overflow_only_if_truncated(tap_service):
    assert tap_service.run_sync("SELECT name FROM sources", maxrec=3).query_status == "OVERFLOW"
    assert tap_service.run_sync("SELECT TOP 3 name FROM sources", maxrec=3).query_status == "OK"


def test_fits_result_preserves_arrays(web_server):
    query = "SELECT TOP 2 flux FROM spectra ORDER BY name"
    response = web_server.get("/tap/sync", lang="ADQL", query=query, format="fits")
    table = Table.read(io.BytesIO(response.content))
    expected_flux = fetch_value(
        web_server.catalogue, "SELECT flux FROM spectra ORDER BY name OFFSET 1 LIMIT 1"
    )
    np.testing.assert_array_equal(table["flux"][1], np.float32(expected_flux))


def test_query_errors_reach_the_client(tap_service):
    for run_query in (tap_service.run_sync, tap_service.run_async):
        with pytest.raises(pyvo.dal.DALQueryError, match='column "missing" does not exist'):
            run_query("SELECT missing FROM sources")
    with pytest.raises(pyvo.dal.DALQueryError, match="must be ICRS, got 'GALACTIC'"):
        tap_service.run_sync("SELECT DISTANCE(POINT('GALACTIC', 1, 2), POINT('', 3, 4)) FROM surveys")


def test_every_example_returns_rows(tap_service):
    assert [len(example.execute()) > 0 for example in tap_service.examples] == [True] * 3


def test_running_job_can_be_aborted(tap_service):
    job = tap_service.submit_job("SELECT COUNT(*) FROM sources a, sources b, sources c, sources d").run()
    assert job.abort().phase == "ABORTED"
    job.delete()
