"""Column origins: a result's units and UCDs are those of the published columns that it selects."""

import io

import pyarrow.parquet
import pytest
from astropy.table import Table

from oddsky.api import connect
from tests.api.web.conftest import start_web_server
from tests.helpers import insert_random_photometry, invoke_cli

UNITS_BY_QUERY = {
    "SELECT radians(ra) AS ra, ra + 1 AS x, ra AS alpha FROM sources": [None, None, "deg"],
    "SELECT mag_r AS ra, dec AS mag_r FROM dr1.sources": ["mag", "deg"],
    "WITH q (x, y) AS (SELECT ra, ra * 2 FROM sources) SELECT y AS ra, x FROM q": [None, "deg"],
    "SELECT ra, separation_arcsec / 60 AS separation_arcsec, dec AS d FROM cone(10, 0, 9)": [
        "deg",
        None,
        "deg",
    ],
    "SELECT * FROM dr1.cone(10, 0, 9)": [None, None, "arcsec", "deg", "deg", None],
    "SELECT c.dec AS x, s.mag_g FROM sources AS s, LATERAL cone(s.ra, s.dec, 1) AS c": ["deg", "mag"],
    "SELECT ra AS a, ra AS b FROM sources UNION ALL SELECT ra, mag_r FROM sources": ["deg", None],
    "SELECT ra AS a FROM sources FULL JOIN (SELECT ra FROM cone(10, 0, 9)) AS c USING (ra)": ["deg"],
    "SELECT max(mag_r) AS faintest, count(*) AS ra, min(ra)::real AS x FROM sources": ["mag", None, "deg"],
    "SELECT ra FROM (SELECT 1.5 AS ra) AS sources": [None],
}


@pytest.fixture(scope="module")
def catalogue(create_database):
    with connect(create_database()) as catalogue:
        insert_random_photometry(catalogue, "s", 3)
        catalogue.create_release("dr1")
        yield catalogue


@pytest.fixture(scope="module")
def web_server(catalogue):
    with start_web_server(catalogue) as web_server:
        yield web_server


def list_units(table):
    return [None if column.unit is None else str(column.unit) for column in table.itercols()]


@pytest.mark.parametrize(("query", "expected_units"), UNITS_BY_QUERY.items())
def test_every_interface_takes_units_from_selected_column(
    catalogue, web_server, tmp_path, query, expected_units
):
    assert list_units(catalogue.sql(query)) == expected_units
    invoke_cli(catalogue, "sql", query, "-o", tmp_path / "result.fits")
    assert list_units(Table.read(tmp_path / "result.fits")) == expected_units
    response = web_server.get("/tap/sync", LANG="ADQL", QUERY=query)
    assert list_units(Table.read(io.BytesIO(response.content), format="votable")) == expected_units
    response = web_server.get("/api/live/sql", query=query, format="parquet")
    schema = pyarrow.parquet.read_schema(io.BytesIO(response.content))
    assert [(field.metadata or {}).get(b"unit", b"").decode() or None for field in schema] == expected_units


def test_ucd_and_description_follow_selected_column(catalogue):
    table = catalogue.sql("SELECT ra AS alpha, dec + %(offset)s AS dec FROM sources", {"offset": 1})
    assert table["alpha"].meta["ucd"] == "pos.eq.ra;meta.main"
    assert table["alpha"].description == "Right ascension, ICRS"
    assert (table["dec"].meta, table["dec"].description) == ({}, None)


def test_user_view_is_traced_and_user_table_has_no_units(catalogue):
    catalogue.sql("CREATE VIEW user_view AS SELECT ra AS x, radians(dec) AS dec FROM cone(10, 0, 9)")
    catalogue.sql("CREATE TABLE user_table AS SELECT 1.5::float8 AS ra")
    assert list_units(catalogue.sql("SELECT * FROM user_view, user_table")) == ["deg", None, None]


def test_flux_unit_follows_selected_column(ranked_catalogue):
    table = ranked_catalogue.sql(
        """SELECT pixel.w, pixel.f, pixel.f * 2 AS flux, flux_unit AS unit
           FROM spectra, unnest(wavelength, flux) AS pixel (w, f) LIMIT 3"""
    )
    assert (table["w"].unit, table["flux"].unit) == ("Angstrom", None)
    assert table["f"].unit.is_equivalent("W / m3")


def test_untraceable_query_has_no_units(catalogue):
    table = catalogue.sql(
        "SELECT * FROM ROWS FROM (generate_series(1, 2), generate_series(1, 3)) AS t (ra, x)"
    )
    assert list_units(table) == [None, None]
