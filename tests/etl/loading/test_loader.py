"""Loading files: fidelity, idempotence, atomicity and conflicts."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table

from oddsky.api import OddskyError, connect
from oddsky.etl.loading import loader
from oddsky.schema.records import Photometry, Source, Spectrum
from tests.helpers import digest_views, fetch_rows, fetch_value, insert_sources, list_gama_files, run_oddsky

PHOTOMETRY = Photometry(("g", "r"), np.float32([20, 19]))
SPECTRUM = Spectrum(np.float32([1, 2]), np.float32([1, 1]), "air", start=5000.0, step=1.0)
KIDS_NULL_MAGNITUDE = 99


def test_gama_spectra_round_trip_exactly(ranked_catalogue, simulation):
    paths = list_gama_files(simulation)[::80]
    assert len(paths) == 5
    for path in paths:
        pixels, header = fits.getdata(path, header=True)
        [row] = ranked_catalogue.sql("SELECT * FROM spectra WHERE name = %s", [header["SPECID"]])
        assert np.array([row["flux"], row["error"]], ">f4").tobytes() == pixels[:2].tobytes()
        offsets = np.arange(pixels.shape[1]) + 1 - header["CRPIX1"]
        expected_wavelength = header["CRVAL1"] + offsets * header["CD1_1"]
        np.testing.assert_allclose(row["wavelength"], expected_wavelength, rtol=1e-14)
        assert (row["medium"], row["origin"]) == ("air", str(path))


def test_kids_magnitudes_round_trip_exactly(ranked_catalogue, simulation):
    input_table = Table.read(next(simulation.directory.glob("kids/catalogues/*")))
    input_table.sort("ID")
    stored_table = ranked_catalogue.sql("SELECT * FROM photometry ORDER BY name")
    prefixes_by_column = {"mag": "MAG_GAAP_", "aperture_mag": "MAG_GAAP_1p0_", "extinction": "EXTINCTION_"}
    for column, prefix in prefixes_by_column.items():
        values = np.array([input_table[prefix + band] for band in "ugri"]).T
        expected = np.where(values == KIDS_NULL_MAGNITUDE, np.nan, values)
        np.testing.assert_array_equal(stored_table[column], expected)


def test_ingest_is_idempotent(ranked_catalogue, simulation):
    original_digests = digest_views(ranked_catalogue)
    reports = [
        ranked_catalogue.ingest_gama(simulation.directory / "gama"),
        ranked_catalogue.ingest_kids(simulation.directory / "kids"),
    ]
    assert [(report.added, report.unchanged) for report in reports] == [(0, 400), (0, 1800)]
    assert digest_views(ranked_catalogue) == original_digests


def test_bad_files_are_reported_and_valid_files_load(catalogue, simulation, tmp_path):
    paths = [Path(shutil.copy(path, tmp_path)) for path in list_gama_files(simulation)[:9]]
    paths[1].write_bytes(paths[1].read_bytes()[:40_320])
    paths[2].write_text("<html>502 Bad Gateway</html>")
    fits.delval(paths[3], "CD1_1")
    fits.setval(paths[4], "DEC", value=123.0)
    fits.setval(paths[6], "SPECID", value=paths[5].stem)
    fits.setval(paths[7], "FIBRE", value=2**40)
    (tmp_path / "._hidden.fit").write_text("resource fork")

    stderr = run_oddsky("ingest", "gama", tmp_path, tmp_path / "absent.fit", on=catalogue, status=1).stderr
    for path, cause in [
        (paths[1], "the file ends after 40,320 of 101,960 bytes"),
        (paths[2], "this is not a FITS file"),
        (paths[3], "the header has no CD1_1"),
        (paths[4], "RA"),
        (paths[6], f"the survey already has {paths[5].stem}, at a position"),
        (paths[7], "fibre"),
        (tmp_path / "absent.fit", "No such file"),
    ]:
        assert f"{path}: {cause}" in stderr
    assert "(3 others were loaded.)" in stderr
    expected_rows = [(paths[index].stem,) for index in (0, 5, 8)]
    assert fetch_rows(catalogue, "SELECT name FROM spectra ORDER BY name") == expected_rows
    assert fetch_value(catalogue, "SELECT count(*) FROM store.spectrum") == 3


def test_error_in_last_row_rolls_back_file(catalogue, tmp_path, monkeypatch):
    monkeypatch.setattr(loader, "SOURCES_PER_COPY", 10)
    lines = [f"s{index},{index},{index},20,19" for index in range(92)]
    (tmp_path / "a.csv").write_text("\n".join(["id,ra,dec,g,r", *lines]))
    with pytest.raises(OddskyError, match=r"a\.csv: line 93: RA 91"):
        catalogue.ingest_photometry(tmp_path, survey="s")
    assert fetch_rows(catalogue, "SELECT 1 FROM store.photometry UNION ALL SELECT 1 FROM surveys") == []


def test_concurrent_ingests_store_each_file_once(catalogue, simulation):
    def ingest_spectra():
        with connect(catalogue.url) as thread_catalogue:
            return thread_catalogue.ingest_gama(simulation.directory / "gama")

    with ThreadPoolExecutor(2) as executor:
        futures = [executor.submit(ingest_spectra) for _ in range(2)]
    assert sum(future.result().added for future in futures) == 400
    assert fetch_value(catalogue, "SELECT count(*) FROM spectra") == 400


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"z": 0.2}, "z 0.1 rather than 0.2"),
        ({"photometry": replace(PHOTOMETRY, mag=np.float32([20, 18]))}, "another set of magnitudes"),
        ({"ra": 2.0, "photometry": None, "spectrum": SPECTRUM}, "arcsec away"),
    ],
)
def test_same_name_with_different_content_is_conflict(catalogue, changes, message):
    source = Source("a", ra=1.0, dec=1.0, z=0.1, z_is_photometric=False, photometry=PHOTOMETRY)
    insert_sources(catalogue, "s", [source])
    original_digests = digest_views(catalogue)
    report = loader.Loader(catalogue.connection, "s").load_files(
        [Path("b.csv")], lambda _: [replace(source, **changes)]
    )
    [failure] = report.failures
    assert message in failure
    assert digest_views(catalogue) == original_digests


def test_sql_syntax_in_names_is_treated_as_text(catalogue):
    survey = "x'); DROP TABLE store.source; -- %s {0} \\"
    sources = [
        Source(f"{survey}{index}", photometry=replace(PHOTOMETRY, mag=np.float32([20, index])))
        for index in range(30)
    ]
    insert_sources(catalogue, survey, sources)
    catalogue.detect(survey=survey, sample=survey, where="name LIKE 'x%' -- a comment")
    [top_row] = catalogue.top(1, survey=survey, where="name LIKE '%'")
    assert set(catalogue.similar(top_row["name"], survey=survey)["survey"]) == {survey}
