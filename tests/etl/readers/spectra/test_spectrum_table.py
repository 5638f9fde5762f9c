"""Generic tables of spectra, in text and binary formats."""

import gzip
import lzma
from pathlib import Path

import numpy as np
import pytest
from astropy import units
from astropy.table import Table

from oddsky.etl.readers.noise import estimate_error
from oddsky.etl.readers.options import ReadOptions
from oddsky.etl.readers.spectra.dispatch import read_spectra

LIGHT_SPEED_ANGSTROMS = 2.99792458e18  # per second
COMPRESSORS = {".gz": gzip.compress, ".xz": lzma.compress}

# A short spectrum, for text files.
WAVE = np.linspace(4000, 7000, 301)
FLUX = (10 + np.random.default_rng(0).normal(0, 0.5, WAVE.size)).round(4)
ERROR = np.full(WAVE.size, 0.5)
FLUX_UJY = (FLUX * units.Unit("1e-17 erg/(s cm2 AA)")).to_value(
    "uJy", units.spectral_density(WAVE * units.AA)
)
ERROR_UJY = ERROR * FLUX_UJY / FLUX

# A longer spectrum with unit noise, for tables with array cells.
LONG_WAVE = np.linspace(4000, 8000, 2000)
LONG_FLUX = 10 + np.random.default_rng(0).normal(size=LONG_WAVE.size)
LONG_ERROR = np.full(LONG_WAVE.size, 0.5)


def write_text_table(directory, header, *columns, separator=",", filename="one.txt"):
    rows = zip(*(np.asarray(column).tolist() for column in columns), strict=True)
    content = (header + "".join(separator.join(map(str, row)) + "\n" for row in rows)).encode()
    compress = COMPRESSORS.get(Path(filename).suffix, bytes)
    path = directory / filename
    path.write_bytes(compress(content))
    return path


def read_array_table(directory, columns, meta=None, suffix=".fits", **options):
    """Write a one-row table whose cells are the arrays in `columns`, and return its spectrum."""
    path = directory / f"spectra{suffix}"
    array_columns = {name: cells[None] for name, cells in columns.items()}
    table = Table({"SpecID": ["a"], "Z": [0.1]} | array_columns, meta=meta)
    table.write(path, overwrite=True, format="votable" if suffix == ".vot" else None)
    [source] = read_spectra(path, ReadOptions(**options))
    return source.spectrum


@pytest.mark.parametrize(
    ("header", "columns", "write_options", "read_options"),
    [
        ("wavelength,flux,error\n", (WAVE, FLUX, ERROR), {}, {}),
        ("Wavelength (nm);Flux;IVAR\n", (WAVE / 10, FLUX, ERROR**-2), {"separator": ";"}, {}),
        ("wave_um,flux,variance\n", (WAVE / 1e4, FLUX, ERROR**2), {"filename": "one.csv.gz"}, {}),
        ("wave,flux,err\nnm,,\n", (WAVE[::-1] / 10, FLUX[::-1], ERROR), {"filename": "one.csv.xz"}, {}),
        ("# loglam flux ivar\n", (np.log10(WAVE), FLUX, ERROR**-2), {"separator": " "}, {}),
        ("lambda [A],f_nu [uJy],err [mJy]\n", (WAVE, FLUX_UJY, ERROR_UJY / 1000), {}, {}),
        ("freq (Hz),flux,err\n", (LIGHT_SPEED_ANGSTROMS / WAVE, FLUX, ERROR), {}, {}),
        ("# Wavelength (nm)  Flux  err\n", (WAVE / 10, FLUX, ERROR), {"separator": " "}, {}),
        (
            "# loglam flux err\n",
            [[f"{value:.18e}" for value in column] for column in (np.log10(WAVE), FLUX, ERROR)],
            {"separator": " "},
            {},
        ),
        ("wave,fnu [Jy],err [Jy]\n", (WAVE, FLUX_UJY, ERROR_UJY), {}, {"units": {"flux": "microJy"}}),
        ("wave,flux,err,snr\n", (WAVE, FLUX, ERROR, WAVE), {}, {}),
        ("id,wave,flux,err\n", (range(WAVE.size), WAVE, FLUX, ERROR), {}, {}),
        ("", (WAVE, FLUX, ERROR), {"separator": "  "}, {}),
        ("# EXPTIME = 1200\n# my first spectrum\n", (WAVE, FLUX, ERROR), {"separator": "\t"}, {}),
        ("", (WAVE / 10, FLUX, ERROR**-2), {}, {"columns": {"ivar": "col3"}, "units": {"wavelength": "nm"}}),
        ("x,y,dy\n", (WAVE, FLUX, ERROR), {}, {"columns": {"wavelength": "x", "flux": "Y", "error": "dy"}}),
        ("RestWavelength(Angs),f$_\\lambda$,sigma\n", (WAVE / 1.25, FLUX, ERROR), {}, {}),
        ("wave,flux,err\n", (WAVE / 1.25, FLUX, ERROR), {}, {"rest_frame": True}),
    ],
)
def test_text_layouts_give_same_spectrum(tmp_path, header, columns, write_options, read_options):
    path = write_text_table(tmp_path, header, *columns, **write_options)
    [source] = read_spectra(path, ReadOptions(z=0.25, **read_options))
    assert (source.name, source.z) == ("one", 0.25)
    assert source.snr == pytest.approx(20, rel=0.02)
    spectrum = source.spectrum
    np.testing.assert_allclose(
        [spectrum.wavelength, spectrum.flux, spectrum.error], [WAVE, FLUX, ERROR], rtol=1e-6
    )


@pytest.mark.parametrize(
    ("header", "columns", "read_options", "expected_message"),
    [
        ("wave,flux\n", (WAVE / 10, FLUX), {}, "--unit wavelength=nm"),
        ("", (WAVE, FLUX, FLUX * 3), {}, "--column error=col3"),
        ("# x,sky,flux\n", (WAVE, FLUX, ERROR), {}, "--column wavelength=NAME"),
        ("x,y\n", (WAVE, FLUX), {}, "--column wavelength=NAME"),
        ("rest_wave,flux\n", (WAVE, FLUX), {}, "Pass --z"),
        ("wave,flux (mag)\n", (WAVE, FLUX), {}, "Convert it"),
        (
            "wave,flux,q\n",
            (WAVE, FLUX, ERROR),
            {"columns": {"eror": "q"}},
            "eror, which is not a column role",
        ),
    ],
)
def test_ambiguous_text_is_rejected_with_remedy(tmp_path, header, columns, read_options, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        list(read_spectra(write_text_table(tmp_path, header, *columns), ReadOptions(**read_options)))


def test_pixel_rows_are_grouped_by_exact_long_id(tmp_path):
    target_ids = np.repeat([39627866878511337, 39627866878511338], WAVE.size)
    redshifts = np.repeat([0.1, 0.2], WAVE.size)
    columns = (target_ids, redshifts, np.tile(WAVE, 2), np.concatenate([FLUX, 2 * FLUX]))
    path = write_text_table(tmp_path, "TARGETID,z,wave,flux\n", *columns)
    first_source, second_source = read_spectra(path, ReadOptions())
    assert (first_source.name, first_source.z) == ("39627866878511337", 0.1)
    assert (second_source.name, second_source.z) == ("39627866878511338", 0.2)
    np.testing.assert_array_equal(second_source.spectrum.flux, np.float32(2 * FLUX))


@pytest.mark.parametrize(
    "columns",
    [
        {"wave": LONG_WAVE, "flux": LONG_FLUX, "err": LONG_ERROR},
        {"WAVELENGTH": LONG_WAVE / 10 * units.nm, "FLUX": LONG_FLUX, "IVAR": LONG_ERROR**-2},
        {"flux": LONG_FLUX, "loglam": np.log10(LONG_WAVE), "ivar": LONG_ERROR**-2},
        {"wave": LONG_WAVE[::-1], "flux": LONG_FLUX[::-1], "error": LONG_ERROR},
        {"wave": np.r_[LONG_WAVE, 0, np.nan], "flux": np.r_[LONG_FLUX, 0, 0], "error": np.full(2002, 0.5)},
    ],
)
@pytest.mark.parametrize("suffix", [".fits", ".ecsv", ".vot"])
def test_array_layouts_give_same_spectrum(tmp_path, columns, suffix):
    spectrum = read_array_table(tmp_path, columns, suffix=suffix)
    np.testing.assert_allclose(spectrum.wavelength, LONG_WAVE)
    np.testing.assert_allclose(spectrum.flux, LONG_FLUX, rtol=1e-6)
    np.testing.assert_allclose(spectrum.error, 0.5)
    assert not spectrum.error_is_estimated


def test_fnu_is_converted_to_flambda(tmp_path):
    spectrum = read_array_table(tmp_path, {"wave": LONG_WAVE, "flux": np.ones(LONG_WAVE.size) * units.uJy})
    np.testing.assert_allclose(spectrum.flux, 1e-29 * LIGHT_SPEED_ANGSTROMS / LONG_WAVE**2 / 1e-17, rtol=1e-6)


@pytest.mark.parametrize(
    ("meta", "medium_option", "expected_medium"),
    [
        ({"VACUUM": True}, None, "vacuum"),
        ({"VACUUM": False}, None, "air"),
        ({}, "air", "air"),
        ({}, None, None),
    ],
)
def test_medium_comes_only_from_header_or_option(tmp_path, meta, medium_option, expected_medium):
    spectrum = read_array_table(tmp_path, {"wave": LONG_WAVE, "flux": LONG_FLUX}, meta, medium=medium_option)
    assert spectrum.medium == expected_medium


def test_missing_errors_are_estimated_and_marked(tmp_path):
    spectrum = read_array_table(tmp_path, {"wave": LONG_WAVE, "flux": LONG_FLUX})
    assert spectrum.error_is_estimated
    assert np.median(spectrum.error) == pytest.approx(1, rel=0.1)


def test_estimate_error_tracks_noise_and_ignores_lines():
    sigma = np.linspace(0.5, 3, 6000)
    emission_line = 500 * np.exp(-0.5 * ((np.arange(6000) - 3000) / 3) ** 2)
    error_ratio = estimate_error(emission_line + sigma * np.random.default_rng(1).normal(size=6000)) / sigma
    assert np.median(error_ratio) == pytest.approx(1, abs=0.05)
    assert 0.5 < error_ratio.min() < error_ratio.max() < 1.7


@pytest.mark.parametrize(
    ("columns", "expected_message"),
    [
        ({"wave": LONG_WAVE, "flux": LONG_FLUX[1:]}, "row 1: there are 2,000 wavelengths, 1,999 fluxes"),
        ({"wave": LONG_WAVE.round(-2), "flux": LONG_FLUX}, "in order"),
        ({"wave": LONG_WAVE * units.kg, "flux": LONG_FLUX}, "wave is in kg"),
        ({"wave": LONG_WAVE, "counts": LONG_FLUX}, "--column flux=NAME"),
        ({"wave": np.array(4000.0), "flux": np.array(1.0)}, "a spectrum needs 2 to"),
    ],
)
def test_invalid_array_table_is_rejected_with_cause(tmp_path, columns, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        read_array_table(tmp_path, columns)
