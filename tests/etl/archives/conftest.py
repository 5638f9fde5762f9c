"""Serves the simulated surveys from a mock archive."""

import threading
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table

from oddsky.etl.archives import gama, kids
from tests.etl.archives.server import MockArchive
from tests.helpers import list_gama_files

TILE_NAME = "KIDS_185.0_-0.5"
SPECTRUM_COUNT = 80
PATHS_BY_SERVICE = {
    "GAMA": "",
    "KIDS_TAP": "/tap_cat",
    "KIDS_OBSCORE": "/tap_obs",
    "KIDS_TILES": "/tiles",
    "VIZIER_TAP": "/vizier",
    "SIMBAD_TAP": "/simbad",
}


@pytest.fixture(scope="session")
def kids_rows(simulation):
    """The KiDS catalogue with infrared bands. Every third source is too faint for the magnitude cuts."""
    table = Table.read(next(simulation.directory.glob("kids/catalogues/*")), character_as_bytes=False)
    table["KIDS_TILE"] = TILE_NAME
    for column in kids.PHOTOMETRY_COLUMNS:
        if column not in table.colnames:
            prefix, _ = column.rsplit("_", 1)
            table[column] = table[f"{prefix}_i"] - np.float32(0.25)
    table["MAG_GAAP_r"][::3] = 23.5
    return table


@pytest.fixture(scope="session")
def gama_rows(simulation):
    """GAMA's table of spectra. Two of every eight fail the default cuts."""
    rows = []
    for index, path in enumerate(list_gama_files(simulation)[:SPECTRUM_COUNT]):
        header = fits.getheader(path)
        row = {keyword: header[keyword] for keyword in ("SPECID", "RA", "DEC", "Z")}
        row["NQ"] = 2 if index % 8 == 7 else header["NQ"]
        row["IS_SBEST"] = 0 if index % 8 == 6 else 1
        rows.append(row | {"SURVEY_CODE": 5, "path": str(path)})
    return Table(rows)


def add_gama_data(server, gama_rows):
    spectra = gama_rows.copy()
    names = spectra["SPECID"]
    spectra["URL"] = [f"{server.url}/data/{name}.fit" for name in names]
    server.files |= {f"/data/{row['SPECID']}.fit": Path(row["path"]) for row in spectra}
    comments = Table({"SPECID": names, "COMMENTS_FLAG": np.zeros(SPECTRUM_COUNT, int)})
    comments["COMMENTS_FLAG"][:2] = [64 | 16, 1]  # fringing and AGN; an undocumented bit
    lines = Table({"SPECID": names})
    for index, column in enumerate(gama.LINE_COLUMNS):
        lines[column] = np.arange(SPECTRUM_COUNT, dtype=float) + index
    lines["HB_FLUX"][0] = -99999
    for table_names in gama.TABLES_BY_VERSION.values():
        for key, table in {"spectra": spectra, "comments": comments, "lines": lines}.items():
            server.add_table(table_names[key], table)


def add_kids_data(server, kids_rows, image_path):
    dataset_id = "ivo://eso.org/ID?ADP.1"
    server.add_table(kids.CATALOGUE_TABLE, kids_rows)
    server.files |= {"/tiles/KiDS_DR4.0_185.0_-0.5_r_sci.fits": image_path, dataset_id: image_path}
    obscore_row = {
        "obs_collection": "KIDS",
        "dataproduct_type": "image",
        "filter": "r_SDSS",
        "target_name": TILE_NAME,
        "obs_publisher_did": dataset_id,
        "access_url": f"{server.url}/links?ID=1",
        "obs_creator_did": "ivo://eso.org/origfile?KiDS_DR5.0_185.0_-0.5_r_sci.fits",
    }
    server.add_table("ivoa.ObsCore", Table([obscore_row]))


@pytest.fixture(scope="session")
def archive_server(simulation, gama_rows, kids_rows):
    with MockArchive() as server:
        add_gama_data(server, gama_rows)
        add_kids_data(server, kids_rows, next(simulation.directory.glob("kids/images/*")))
        thread = threading.Thread(target=server.serve_forever)
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.fixture
def archive(archive_server, monkeypatch):
    """The mock archive, with no injected failures, configured as the URL of every service."""
    archive_server.reset_state()
    for service, path in PATHS_BY_SERVICE.items():
        monkeypatch.setenv(f"ODDSKY_{service}_URL", archive_server.url + path)
    monkeypatch.setenv("ODDSKY_ARCHIVE_BACKOFF", "0.005")
    monkeypatch.setenv("ODDSKY_ARCHIVE_TIMEOUT", "60")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return archive_server
