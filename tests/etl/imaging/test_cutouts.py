"""Cutout extraction: pixels, memory use, adaptive sizes and overlapping images."""

import math
import tracemalloc

import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.modeling.models import Moffat2D, Sersic2D
from astropy.nddata import Cutout2D
from astropy.wcs import WCS

from oddsky.etl.imaging import cutouts
from oddsky.etl.readers.fits_parser import BLOCK_BYTES
from oddsky.etl.readers.images.fits_image import open_image
from oddsky.etl.readers.options import ImageOptions
from oddsky.schema.records import Photometry, Source
from tests.helpers import fetch_rows, fetch_value, insert_sources

Y, X = np.indices((400, 400))


def build_wcs(reference_pixel=(100, 100), angle_radians=0.0):
    """Return a WCS with 0.2-arcsecond pixels, whose reference pixel is at RA 0, Dec -30."""
    wcs = WCS(naxis=2)
    wcs.wcs.ctype = ["RA---TAN", "DEC--TAN"]
    wcs.wcs.crval = [0, -30]
    wcs.wcs.crpix = reference_pixel
    sine, cosine = np.sin(angle_radians), np.cos(angle_radians)
    wcs.wcs.cd = np.array([[-cosine, sine], [sine, cosine]]) * 0.2 / 3600
    return wcs


def build_centred_header():
    """Return a header that puts RA 0, Dec -30 at the centre of the (Y, X) grid."""
    return build_wcs((201, 201)).to_header()


def render_star(x, y, amplitude=1.0):
    """Return a Moffat profile with a FWHM of 4 pixels and a beta of 3."""
    return Moffat2D(amplitude, x, y, gamma=4 / (2 * np.sqrt(2 ** (1 / 3) - 1)), alpha=3)(X, Y)


def draw_noise():
    return np.random.default_rng(0).normal(size=X.shape).astype("f4")


def insert_central_source(catalogue):
    photometry = Photometry(("r",), np.float32([20]))
    insert_sources(catalogue, "test", [Source("a", ra=0.0, dec=-30.0, photometry=photometry)])


@pytest.mark.parametrize("filename", ["uncompressed.fits", "gzipped.fits.gz", "tiled.fits.fz"])
def test_cutouts_equal_cutout2d_including_edges(tmp_path, monkeypatch, filename):
    monkeypatch.setattr(cutouts, "STRIP_BYTES", 40_000)
    rng, wcs = np.random.default_rng(0), build_wcs(angle_radians=0.4)
    is_tile_compressed = filename.endswith(".fz")
    pixels = rng.integers(1, 10_000, (300, 200)).astype(np.int16 if is_tile_compressed else np.float32)
    hdu_type = fits.CompImageHDU if is_tile_compressed else fits.PrimaryHDU
    hdu_type(pixels, wcs.to_header()).writeto(tmp_path / filename)
    x, y = rng.uniform(-20, 220, 300), rng.uniform(-20, 320, 300)
    ra, dec = wcs.pixel_to_world_values(x, y)
    with open_image(tmp_path / filename, ImageOptions()) as image:
        cutouts_by_index = dict(cutouts.extract_cutouts(image, ra, dec, 32))
    is_on_image = (np.abs(x - 99.5) < 100) & (np.abs(y - 149.5) < 150)
    assert 0 < len(cutouts_by_index) < len(x)
    assert set(cutouts_by_index) == set(np.flatnonzero(is_on_image))
    for index, cutout in cutouts_by_index.items():
        position = SkyCoord(ra[index], dec[index], unit="deg")
        expected = Cutout2D(pixels.astype(np.float32), position, 32, wcs, "partial")
        np.testing.assert_array_equal(cutout.pixels, expected.data)
        np.testing.assert_allclose((cutout.x, cutout.y), expected.input_position_cutout, atol=1e-4)
        np.testing.assert_allclose(cutout.cd_arcsec, wcs.wcs.cd * 3600, atol=1e-4)


def test_full_size_tile_is_not_loaded_into_memory(tmp_path):
    width, height = 18_700, 20_000
    header = fits.PrimaryHDU(np.zeros((1, 1), np.float32), build_wcs().to_header()).header
    header.update(NAXIS1=width, NAXIS2=height)
    data_bytes = math.ceil(4 * width * height / BLOCK_BYTES) * BLOCK_BYTES
    with (tmp_path / "tile.fits").open("wb") as file:
        file.write(header.tostring().encode())
        file.truncate(file.tell() + data_bytes)  # a sparse file uses no disk space
    ra, dec = build_wcs().pixel_to_world_values(*np.random.default_rng(0).uniform(0, 18_000, (2, 1500)))
    tracemalloc.start()
    with open_image(tmp_path / "tile.fits", ImageOptions()) as image:
        cutout_count = sum(1 for _ in cutouts.extract_cutouts(image, ra, dec, None))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert cutout_count == 1500
    assert peak_bytes < 200e6


@pytest.mark.parametrize(("radius", "expected_sides"), [(3, [32]), (12, [64, 128]), (25, [128, 256])])
def test_cutout_size_adapts_to_galaxy(catalogue, tmp_path, radius, expected_sides):
    insert_central_source(catalogue)
    galaxy = Sersic2D(20, radius, 1, 200, 200, 0.3)(X, Y)
    pixels = np.float32(galaxy + render_star(216, 200, 500) + draw_noise())
    fits.writeto(tmp_path / "a.fits", pixels, build_centred_header())
    catalogue.ingest_images(tmp_path, survey="test")
    side = fetch_value(catalogue, "SELECT array_length(pixels, 1) FROM cutouts")
    assert side in expected_sides
    assert galaxy[(abs(X - 200) < side / 2) & (abs(Y - 200) < side / 2)].sum() > 0.85 * galaxy.sum()
    catalogue.ingest_images(tmp_path, survey="test", size=48, replace=True)
    assert fetch_value(catalogue, "SELECT array_length(pixels, 1) FROM cutouts") == 48


@pytest.mark.parametrize("ingest_order", [(1, 2), (2, 1)])
def test_overlapping_images_keep_most_complete_cutout(catalogue, tmp_path, ingest_order):
    insert_sources(catalogue, "test", [Source("a", ra=0.0, dec=-30.0), Source("distant", ra=5.0, dec=5.0)])
    for fill_value, reference_pixel in ((1, (5, 50)), (2, (50, 50))):
        pixels = np.full((100, 100), fill_value, "f4")
        fits.writeto(tmp_path / f"{fill_value}.fits", pixels, build_wcs(reference_pixel).to_header())
    catalogue.ingest_images([tmp_path / f"{fill_value}.fits" for fill_value in ingest_order], survey="test")
    assert fetch_rows(catalogue, "SELECT name, 2 = ALL (pixels) FROM cutouts") == [("a", True)]
    assert fetch_value(catalogue, "SELECT pixel_scale FROM cutouts") == pytest.approx(0.2)
