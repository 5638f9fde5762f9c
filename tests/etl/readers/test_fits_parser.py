"""The minimal FITS parser, with astropy as the reference."""

import gzip
import io

import numpy as np
import pytest
from astropy.io import fits
from hypothesis import given
from hypothesis import strategies as st

from oddsky.etl.readers.fits_parser import BLOCK_BYTES, CARD_BYTES, Hdu
from oddsky.etl.readers.options import ReadOptions
from oddsky.etl.readers.spectra.dispatch import read_spectra
from oddsky.etl.readers.spectra.gama import read_gama
from tests.helpers import list_gama_files

PRINTABLE_ASCII = st.characters(min_codepoint=32, max_codepoint=126)
CARD_STRINGS = st.text(PRINTABLE_ASCII, min_size=1, max_size=25).filter(str.strip)


@given(st.one_of(CARD_STRINGS, st.booleans(), st.integers(-(2**50), 2**63), st.floats(-1e300, 1e300)))
def test_card_values_match_astropy(card_value):
    file = io.BytesIO()
    fits.PrimaryHDU(header=fits.Header([("KEY", card_value, "a / b")])).writeto(file)
    expected = fits.Header.fromstring(file.getvalue())["KEY"]
    actual = Hdu(file.getvalue(), 0).get_value("KEY", type(card_value))
    assert actual == (expected.strip() if isinstance(expected, str) else expected)


def test_real_gama_files_match_astropy(shared_data):
    paths = sorted((shared_data / "gama" / "spectra").iterdir())
    assert paths
    for path in paths:
        [source] = read_gama(path)
        (flux, error, *_), header = fits.getdata(path, header=True)
        assert source.spectrum.flux.tobytes() == flux.astype("=f4").tobytes()
        assert source.spectrum.error.tobytes() == error.astype("=f4").tobytes()
        np.testing.assert_allclose(
            source.spectrum.wavelength[[0, -1]], [header["WMIN"], header["WMAX"]], atol=0.01
        )
        assert (source.name, source.ra, source.z, source.snr, source.is_best) == tuple(
            header[keyword] for keyword in ("SPECID", "RA", "Z", "SN", "IS_SBEST")
        )
        assert source.z_is_reliable == (header["NQ"] > 2)


def test_real_sdss_files_match_astropy(shared_data):
    paths = sorted((shared_data / "sdss" / "spectra").iterdir())
    assert paths
    for path in paths[::15] + paths[-6:]:
        [source] = read_spectra(path, ReadOptions())
        with fits.open(path) as hdu_list:
            pixels, metadata = hdu_list[1].data, hdu_list[2].data[0]
            assert f"spec-{source.name}.fits" == path.name
            assert (source.z, source.dec, source.snr) == tuple(
                metadata[column] for column in ("Z", "PLUG_DEC", "SN_MEDIAN_ALL")
            )
            np.testing.assert_array_equal(source.spectrum.flux, pixels["flux"])
            np.testing.assert_array_equal(source.spectrum.good, pixels["ivar"] > 0)
            np.testing.assert_allclose(np.nan_to_num(source.spectrum.error**-2), pixels["ivar"], rtol=1e-6)
            np.testing.assert_allclose(np.log10(source.spectrum.wavelength), pixels["loglam"])
        assert source.spectrum.medium == "vacuum"


def test_compressed_file_gives_same_flux(simulation, tmp_path):
    path = list_gama_files(simulation)[0]
    compressed_path = tmp_path / "a.fit.gz"
    compressed_path.write_bytes(gzip.compress(path.read_bytes()))
    [actual], [expected] = read_gama(compressed_path), read_gama(path)
    np.testing.assert_array_equal(actual.spectrum.flux, expected.spectrum.flux)


def test_truncated_file_is_rejected(simulation, tmp_path):
    content = list_gama_files(simulation)[0].read_bytes()
    truncated_path = tmp_path / "truncated.fit"
    for byte_count in [0, CARD_BYTES, 1000, BLOCK_BYTES, 40_320, len(content) - BLOCK_BYTES]:
        truncated_path.write_bytes(content[:byte_count])
        with pytest.raises(ValueError, match="Download it again"):
            read_gama(truncated_path)
