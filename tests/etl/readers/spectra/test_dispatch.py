"""Identification and reading of instrument formats, and user-supplied redshifts."""

import gzip
from pathlib import Path

import numpy as np
import pytest
import specutils
from astropy import units
from astropy.io import fits
from astropy.nddata import InverseVariance
from astropy.table import Table
from astropy.wcs import WCS

from oddsky.api import OddskyError
from oddsky.etl.readers.options import ReadOptions
from oddsky.etl.readers.spectra import dispatch
from oddsky.etl.readers.spectra.base import SpectrumFormat
from oddsky.etl.readers.spectra.dispatch import find_spectrum_files, read_spectra
from oddsky.schema.records import Source
from tests.etl.readers.spectra.test_spectrum_table import (
    ERROR,
    ERROR_UJY,
    FLUX,
    FLUX_UJY,
    WAVE,
    write_text_table,
)
from tests.helpers import fetch_rows, run_oddsky

DESI_COADD_PATH = (
    Path(specutils.__file__).parent / "io/default_loaders/tests/desi_test_data/coadd-sv3-dark-26065.fits"
)


def test_registered_format_is_discovered_and_read(tmp_path, monkeypatch):
    new_format = SpectrumFormat(
        matches=lambda file: file.path.read_text().startswith("NEW"),
        read=lambda file, _options: [Source(file.path.stem)],
        suffixes=(".new",),
        is_auxiliary_file=lambda path: path.stem == "calibration",
    )
    monkeypatch.setattr(dispatch, "SPECTRUM_FORMATS", (*dispatch.SPECTRUM_FORMATS, new_format))
    for filename in ("target.new", "calibration.new", "redrock-1.fits"):
        (tmp_path / filename).write_text("NEW")
    assert find_spectrum_files([tmp_path]) == [tmp_path / "target.new"]
    [source] = read_spectra(tmp_path / "target.new", ReadOptions(z=0.1))
    assert (source.name, source.z) == ("target", 0.1)


def test_redshift_table_is_matched_by_file_name(catalogue, tmp_path):
    for name in "abc":
        write_text_table(tmp_path, "", WAVE, FLUX + ord(name), filename=f"{name}.dat")
    redshift_path = tmp_path / "list.csv"
    redshift_path.write_text("File;RA;Dec;ZH\nraw/a.dat;01:00:00;-00:30:00;0,1\nb;02 00 00;+10 15 00;0,2\n")
    options = ("--survey", "test", "--redshifts", redshift_path, "--column", "redshift=ZH")
    result = run_oddsky("ingest", "spectra", tmp_path, *options, on=catalogue)
    assert "1 of its spectra have no redshift" in result.stderr
    catalogue.ingest_spectra(tmp_path / "c.dat", survey="test", z=0.3)
    assert fetch_rows(catalogue, "SELECT name, ra, dec, z FROM sources ORDER BY name") == [
        ("a", 15, -0.5, 0.1),
        ("b", 30, 10.25, 0.2),
        ("c", None, None, 0.3),
    ]


@pytest.mark.parametrize("specutils_format", ["tabular-fits", "wcs1d-fits"])
@pytest.mark.filterwarnings("ignore")
def test_specutils_output_is_read(tmp_path, specutils_format):
    path = tmp_path / "one.fits"
    wcs = WCS({"CTYPE1": "WAVE", "CUNIT1": "nm", "CRVAL1": 400, "CDELT1": 1, "CRPIX1": 1})
    uncertainty = InverseVariance((ERROR_UJY / 1000) ** -2)
    input_spectrum = specutils.Spectrum(FLUX_UJY / 1000 * units.mJy, wcs=wcs, uncertainty=uncertainty)
    input_spectrum.write(path, format=specutils_format)
    fits.setval(path, "REDSHIFT", value=0.1)
    [source] = read_spectra(path, ReadOptions())
    spectrum = source.spectrum
    np.testing.assert_allclose(
        [spectrum.wavelength, spectrum.flux, spectrum.error], [WAVE, FLUX, ERROR], rtol=1e-6
    )
    assert (source.name, source.z) == ("one", 0.1)


def read_desi_pixels(extension, row, wavelength):
    """Return the values at `wavelength` in the B and R arms' `extension`: two where the arms overlap."""
    arm_values = []
    for arm in "BR":
        is_at_wavelength = np.abs(fits.getdata(DESI_COADD_PATH, f"{arm}_WAVELENGTH") - wavelength) < 0.01
        arm_values.append(fits.getdata(DESI_COADD_PATH, f"{arm}_{extension}")[row][is_at_wavelength])
    return np.concatenate(arm_values)


def test_real_desi_coadd_combines_arms_and_reads_redrock_redshifts(catalogue, tmp_path):
    (tmp_path / f"{DESI_COADD_PATH.name}.gz").write_bytes(gzip.compress(DESI_COADD_PATH.read_bytes()))
    target_ids = fits.getdata(DESI_COADD_PATH, "FIBERMAP")["TARGETID"]
    redshifts = Table(
        {
            "TARGETID": target_ids[::-1],
            "Z": [0.5, 0, 0.7, 0, 0],
            "ZWARN": [4, 0, 0, 0, 0],
            "SPECTYPE": ["QSO"] * 5,
        }
    )
    redrock_path = tmp_path / DESI_COADD_PATH.name.replace("coadd", "redrock")
    fits.BinTableHDU(redshifts, name="REDSHIFTS").writeto(redrock_path)
    catalogue.ingest_spectra(tmp_path, survey="desi")
    stored = catalogue.sql("SELECT * FROM spectra JOIN sources USING (survey, name) ORDER BY name")
    assert [tuple(row) for row in stored["name", "z", "z_is_reliable", "medium"]] == [
        (str(target_ids[2]), 0.7, True, "vacuum"),
        (str(target_ids[4]), 0.5, False, "vacuum"),
    ]
    for wavelength in (4400.0, 5780.0, 7000.0):
        flux, ivar = read_desi_pixels("FLUX", 2, wavelength), read_desi_pixels("IVAR", 2, wavelength)
        pixel_index = np.abs(stored["wavelength"][0] - wavelength).argmin()
        assert stored["flux"][0][pixel_index] == pytest.approx(np.average(flux, weights=ivar), rel=1e-5)
        assert stored["error"][0][pixel_index] == pytest.approx(ivar.sum() ** -0.5, rel=1e-5)


def test_real_instrument_files_load_or_report_required_option(catalogue, shared_data):
    directory = shared_data / "other_spectra"
    with pytest.raises(OddskyError, match="Pass --z") as exception_info:
        catalogue.ingest_spectra(directory, survey="instruments")
    failures = exception_info.value.report.failures
    assert [".csv: " in failure and "Pass --z" in failure for failure in failures] == [True] * 3
    catalogue.ingest_spectra(sorted(directory.glob("*.csv")), survey="instruments", z=0.0615)
    stored = catalogue.sql("SELECT * FROM spectra JOIN sources USING (survey, name)")
    assert set(stored["origin"]) == set(map(str, directory.iterdir()))

    def get_first_row(filename):
        return np.sort(stored[stored["origin"] == str(directory / filename)].as_array(), order="name")[0]

    for filename, noise_extension, error_exponent in (
        ("299869.fit", None, 0.5),
        ("MGC23320.fit", None, 1),
        ("OzDES-DR2_04720.fits", "VARIANCE", 0.5),
    ):
        row = get_first_row(filename)
        pixels, header = fits.getdata(directory / filename, header=True)
        if noise_extension:
            flux, noise = pixels, fits.getdata(directory / filename, noise_extension)
        else:
            flux, noise, *_ = pixels
        is_valid = np.isfinite(row["flux"] + row["error"])
        assert is_valid.mean() > 0.95
        np.testing.assert_allclose(row["flux"][is_valid], flux[is_valid], rtol=1e-6)
        np.testing.assert_allclose(row["error"][is_valid], noise[is_valid] ** error_exponent, rtol=1e-6)
        assert row["wavelength"][int(header["CRPIX1"]) - 1] == pytest.approx(header["CRVAL1"])
        assert (row["ra"], row["dec"]) == (header["RA"], header["DEC"])
    assert get_first_row("299869.fit")["z"] == 0.02829

    aat_filename = "alldata_combined_runz_x12_b02.fits"
    aat_row = get_first_row(aat_filename)
    np.testing.assert_array_equal(aat_row["flux"], fits.getdata(directory / aat_filename)[0])
    assert (aat_row["name"], aat_row["ra"]) == ("SVA1_COADD-2938984610", pytest.approx(36.0066667))

    rest_frame_row = get_first_row("SDSS_J0748_MMT_2011_Processed_Spectrum.csv")
    assert rest_frame_row["wavelength"][0] == pytest.approx(3500.553475 * 1.0615)


def test_sdss_legacy_format_is_not_identified_as_gama(shared_data):
    [source] = read_spectra(shared_data / "templates" / "sdss_spdr2" / "spDR2-008.fit", ReadOptions())
    assert (source.spectrum.wavelength[0], source.ra) == (pytest.approx(10**3.5824, rel=3e-4), 156.856)
