"""Ingesting photometry and cutouts from a mock of the KiDS archives."""

import itertools
import signal
import subprocess

import numpy as np
import pytest
from astropy.coordinates import SkyCoord

from oddsky.api import OddskyError, connect
from oddsky.api.services.archives import kids_cutouts
from oddsky.detectors.repository.sources import read_sources
from oddsky.etl.archives import kids
from oddsky.etl.archives.downloads import create_download_directory
from oddsky.etl.archives.footprint import build_footprint_conditions
from oddsky.etl.archives.http import ArchiveUnavailableError, RetryingSession
from tests.etl.archives.conftest import TILE_NAME
from tests.etl.archives.server import FAST_FAILURES, SLOW_FAILURES
from tests.helpers import (
    PROGRAM,
    build_environment,
    digest_ingested_data,
    fetch_rows,
    fetch_value,
    run_oddsky,
    wait_until,
)


def compute_cuts_mask(table):
    u, g, r, i = (table[f"MAG_GAAP_{band}"] for band in "ugri")
    return (u < 90) & (g < 90) & (r > 16) & (r < 22) & (i > 16) & (i < 22)


def fetch_names(catalogue, view):
    return {name for (name,) in fetch_rows(catalogue, f"SELECT name FROM {view} WHERE survey = 'kids'")}


def to_sky_coord(table):
    return SkyCoord(table["RAJ2000"], table["DECJ2000"], unit="deg")


def fetch_pixel_digests(catalogue):
    return set(fetch_rows(catalogue, "SELECT name, md5(pixels::text) FROM cutouts"))


def list_downloaded_files():
    """Return the FITS files in any download directory. Creating one also removes the abandoned ones."""
    with create_download_directory() as directory:
        return list(directory.parent.glob("*/*.fits"))


@pytest.fixture
def cone(kids_rows):
    """RA and Dec in degrees, and a radius in arcseconds."""
    return float(np.median(kids_rows["RAJ2000"])), float(np.median(kids_rows["DECJ2000"])), 45


def test_tile_ingest_stores_sample_cutouts_and_bystanders(
    archive, catalogue, kids_rows, ranked_catalogue, monkeypatch
):
    monkeypatch.setattr(kids_cutouts, "MAX_SODA_CUTOUTS_PER_TILE", 100)
    catalogue.ingest_kids(tiles="185.0_-0.5")
    sample = kids_rows[compute_cuts_mask(kids_rows)]
    assert fetch_names(catalogue, "cutouts") == set(sample["ID"])
    assert fetch_names(catalogue, "bystanders") == set(kids_rows["ID"]) - set(sample["ID"])
    assert fetch_pixel_digests(catalogue) <= fetch_pixel_digests(ranked_catalogue)
    [row] = catalogue.sql("SELECT mag, origin FROM photometry WHERE name = %s", [sample["ID"][0]])
    assert row["mag"][[2, 8]].tolist() == [sample["MAG_GAAP_r"][0], sample["MAG_GAAP_Ks"][0]]
    assert TILE_NAME in fetch_value(
        catalogue, "SELECT request FROM requests WHERE origin = %s", row["origin"]
    )
    assert len(archive.find_requested_paths("/tiles/")) == 1
    assert not archive.find_requested_paths("/soda")
    assert not list_downloaded_files()

    # With its bystanders, each cutout has the same neighbours as in the catalogue without cuts.
    names = sample["ID"][:150].tolist()
    actual_sources = read_sources(catalogue.connection, "kids", "image", names)
    expected_sources = read_sources(ranked_catalogue.connection, "kids", "image", names)
    assert sum(len(source.neighbours) for source in expected_sources) > 20
    for actual, expected in zip(actual_sources, expected_sources, strict=True):
        np.testing.assert_allclose(actual.neighbours, expected.neighbours, atol=1e-6)

    archive.reset_state()
    assert catalogue.ingest_kids(tiles=TILE_NAME).added == 0
    assert not archive.request_log


def test_cone_ingest_uses_soda_and_records_image_release(
    archive, catalogue, kids_rows, cone, ranked_catalogue
):
    ra, dec, _ = cone
    run_oddsky("ingest", "kids", "--cone", ra, dec, "0.75arcmin", "--no-cuts", on=catalogue)
    separations = to_sky_coord(kids_rows).separation(SkyCoord(ra, dec, unit="deg")).arcsec
    assert fetch_names(catalogue, "cutouts") == set(kids_rows["ID"][separations < 45])
    assert fetch_names(catalogue, "bystanders") == set(
        kids_rows["ID"][(separations > 45) & (separations < 87)]
    )
    assert fetch_pixel_digests(catalogue) <= fetch_pixel_digests(ranked_catalogue)
    assert fetch_value(catalogue, "SELECT bool_and(origin LIKE '%%KiDS_DR5.0_185.0%%') FROM cutouts")
    assert not archive.find_requested_paths("/tiles/")


def test_tile_without_soda_is_downloaded_once(archive, catalogue, cone):
    archive.has_soda = False
    catalogue.ingest_kids(cone=cone)
    assert fetch_names(catalogue, "cutouts") == fetch_names(catalogue, "sources") != set()
    assert len(archive.find_requested_paths("/tiles/")) == 1


@pytest.mark.parametrize("spectrum_count", [12, 80])
def test_default_ingest_fetches_counterparts_of_spectra(
    archive, catalogue, gama_rows, kids_rows, spectrum_count
):
    spectra = gama_rows[:spectrum_count]
    catalogue.ingest_gama(spectra["path"].tolist())
    catalogue.ingest_kids(stamps=False)
    spectrum_positions = SkyCoord(spectra["RA"], spectra["DEC"], unit="deg")
    _, separations, _ = to_sky_coord(kids_rows).match_to_catalog_sky(spectrum_positions)
    expected_names = set(kids_rows["ID"][(separations.arcsec < 1.5) & compute_cuts_mask(kids_rows)])
    assert len(expected_names) > 5
    assert fetch_names(catalogue, "photometry") == expected_names
    assert (
        fetch_names(catalogue, "bystanders") == set(kids_rows["ID"][separations.arcsec < 42]) - expected_names
    )
    match_count = fetch_value(catalogue, "SELECT count(*) FROM counterparts WHERE status = 'matched'")
    assert match_count == len(expected_names)


@pytest.mark.parametrize("max_soda_cutouts", [100, 0], ids=["SODA", "full tile"])
def test_transient_failures_do_not_change_result(
    archive, create_database, cone, max_soda_cutouts, monkeypatch
):
    monkeypatch.setattr(kids_cutouts, "MAX_SODA_CUTOUTS_PER_TILE", max_soda_cutouts)
    monkeypatch.setenv("ODDSKY_ARCHIVE_TIMEOUT", "1")
    with connect(create_database()) as reference_catalogue, connect(create_database()) as catalogue:
        reference_catalogue.ingest_kids(cone=cone)
        archive.reset_state()
        archive.row_limit = 40
        # A job takes up to ten requests, so failing every 13th request affects each step in rotation.
        failures = itertools.chain(SLOW_FAILURES, itertools.cycle(FAST_FAILURES))
        schedule = itertools.chain.from_iterable([failure, *[None] * 12] for failure in failures)
        archive.choose_failure = lambda *_: next(schedule)
        catalogue.ingest_kids(cone=cone)
        assert digest_ingested_data(catalogue) == digest_ingested_data(reference_catalogue)


@pytest.mark.parametrize("failure", ["truncate", "interrupt", "html", "empty"])
def test_incomplete_result_is_never_stored(archive, catalogue, cone, failure):
    archive.choose_failure = lambda path, _: failure if path.endswith("/result") else None
    with pytest.raises(ArchiveUnavailableError, match="6 attempts failed"):
        catalogue.ingest_kids(cone=cone)
    assert not fetch_names(catalogue, "sources")


def test_interrupted_tile_download_resumes_at_offset(archive, catalogue, cone):
    archive.has_soda = False
    archive.choose_failure = lambda path, repeat_count: (
        "interrupt" if "/tiles/" in path and repeat_count == 0 else None
    )
    catalogue.ingest_kids(cone=cone)
    assert archive.range_offsets[0] > 1e6
    assert fetch_names(catalogue, "cutouts") == fetch_names(catalogue, "sources") != set()


def test_killed_ingest_resumes_and_leaves_no_files(archive, catalogue, create_database, cone):
    ra, dec, _ = cone
    wide_cone = (ra, dec, 70)
    with connect(create_database()) as reference_catalogue:
        reference_catalogue.ingest_kids(cone=wide_cone)
        expected_names = fetch_names(reference_catalogue, "cutouts")
        expected_digests = digest_ingested_data(reference_catalogue)

    archive.reset_state()
    archive.choose_failure = lambda *_: "timeout" if len(archive.find_requested_paths("/soda")) > 30 else None
    command = [PROGRAM, "ingest", "kids", "--cone", *map(str, wide_cone)]
    with subprocess.Popen(command, env=build_environment(catalogue), stderr=subprocess.DEVNULL) as process:
        wait_until(lambda: fetch_names(catalogue, "cutouts"))
        process.kill()
    assert process.returncode == -signal.SIGKILL
    missing_names = expected_names - fetch_names(catalogue, "cutouts")

    archive.reset_state()
    catalogue.ingest_kids(cone=wide_cone)
    assert digest_ingested_data(catalogue) == expected_digests
    assert len(archive.find_requested_paths("/soda")) == len(missing_names) > 0
    assert not archive.find_requested_paths("/tap_cat")
    assert not list_downloaded_files()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tiles": "1.0_-30.2"}, "No KiDS DR4 source matches the selection and passes the magnitude cuts"),
        ({"tiles": "x' OR 1=1"}, 'tile must be a KiDS tile name.*got "x\' OR 1=1"'),
        ({"tiles": TILE_NAME, "archive_where": "NOPE > 1"}, "refused the query.*no such column: NOPE"),
        ({"cone": (400, 0, 5)}, "RA of 0 to 360.*got 400 and 0"),
        ({"cone": (4, 0, 0)}, "radius above 0.*got 0 arcseconds"),
        ({"cone": (4, 0, "5kg")}, "such as 90.*got 4 0 5kg"),
        ({}, "--tile or --cone"),
    ],
)
def test_invalid_selection_is_rejected(archive, catalogue, options, message):
    with pytest.raises(OddskyError, match=message):
        catalogue.ingest_kids(**options)


def test_footprint_box_wraps_at_ra_zero():
    positions = [(0.001 + index / 1e4, -30.0) for index in range(60)]
    [condition] = build_footprint_conditions("ra", "dec", positions, margin_arcsec=42, cell_degrees=1)
    assert "ra BETWEEN -0.01" in condition
    assert "ra BETWEEN 359.98" in condition


def test_columns_and_datalink_match_recorded_responses(archive, shared_data, monkeypatch):
    directory = shared_data / "kids" / "archive"
    header, *_ = (directory / "kids_dr4_sample.csv").read_text().splitlines()
    assert set(kids.PHOTOMETRY_COLUMNS) <= set(header.split(","))
    monkeypatch.setattr(archive, "datalink_body", (directory / "eso-links.xml").read_bytes())
    with RetryingSession() as session:
        service = kids.KidsClient(session).find_soda_service(TILE_NAME)
    assert service.url == "https://dataportal.eso.org/dataPortal/soda/sync"
