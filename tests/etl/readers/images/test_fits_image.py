"""Reading FITS images: mosaics, error maps, PSFs and ready-made cutouts."""

import numpy as np
import pytest
from astropy.coordinates import SkyCoord, jparser
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS

from oddsky.api import OddskyError
from oddsky.schema.records import Photometry, Source
from tests.etl.imaging.test_cutouts import (
    build_centred_header,
    build_wcs,
    draw_noise,
    insert_central_source,
    render_star,
)
from tests.helpers import fetch_rows, fetch_value, insert_sources


def test_psf_precedence_is_option_then_header_then_stars(catalogue, tmp_path):
    insert_central_source(catalogue)
    rng, image_path, psf_path = np.random.default_rng(1), tmp_path / "a.fits", tmp_path / "psf.fits"
    stars = sum(render_star(*rng.uniform(20, 380, 2), rng.uniform(100, 900)) for _ in range(12))
    fits.writeto(image_path, np.float32(stars + draw_noise()), build_centred_header())
    fits.writeto(psf_path, render_star(12, 12)[:25, :25])

    def ingest_psf(**options):
        catalogue.ingest_images(image_path, survey="test", replace=True, **options)
        [psf] = fetch_rows(catalogue, "SELECT psf_origin, psf_fwhm, psf_beta FROM cutouts")
        return psf

    assert ingest_psf() == ("stars", pytest.approx(0.8, rel=0.03), pytest.approx(3, rel=0.15))
    fits.setval(image_path, "SEEING", value=0.65)
    assert ingest_psf() == ("header", 0.65, None)
    assert ingest_psf(psf=1.1) == ("given", 1.1, None)
    assert ingest_psf(psf=psf_path) == ("given", pytest.approx(0.8, rel=1e-3), pytest.approx(3, rel=1e-2))


@pytest.mark.parametrize("error_origin", ["extension", "adjacent_file", "weights", "errors"])
def test_errors_are_read_from_extension_adjacent_file_or_option(catalogue, tmp_path, error_origin):
    insert_central_source(catalogue)
    pixels = draw_noise()
    hdu_list = fits.HDUList([fits.PrimaryHDU(pixels, build_centred_header())])
    options = {}
    if error_origin == "extension":
        hdu_list.append(fits.ImageHDU(np.full(pixels.shape, 4.0), name="VAR"))
    elif error_origin == "adjacent_file":
        fits.writeto(tmp_path / "a.weight.fits", np.full(pixels.shape, 0.25))
    else:
        fits.writeto(tmp_path / "map.fits", np.full(pixels.shape, 2.0 if error_origin == "errors" else 0.25))
        options[error_origin] = tmp_path / "map.fits"
    hdu_list.writeto(tmp_path / "a.fits")
    catalogue.ingest_images(tmp_path, survey="test", **options)
    assert fetch_value(catalogue, "SELECT 2 = ALL (error) FROM cutouts")


@pytest.mark.parametrize("hdu_order", [(0, 1, 2, 3, 4, 5), (0, 3, 1, 4, 2, 5)])
def test_mosaic_chips_use_matching_errors_and_ignore_masks(catalogue, tmp_path, hdu_order):
    ra_values, dec_values = build_wcs((1, 1)).pixel_to_world_values([30, 95, 150], [50] * 3)
    photometry = Photometry(("r",), np.float32([20]))
    sources = [
        Source(name, ra=ra, dec=dec, photometry=photometry)
        for name, ra, dec in zip("abc", ra_values, dec_values, strict=True)
    ]
    insert_sources(catalogue, "test", sources)
    hdus = [
        fits.ImageHDU(np.full((100, 100), chip + offset, "f4"), build_wcs((1 - left, 1)).to_header(), name)
        for chip, left in ((1, 0), (2, 75))
        for name, offset in (("SCI", 0), ("ERR", 10), ("DQ", 20))
    ]
    fits.HDUList([fits.PrimaryHDU(), *(hdus[index] for index in hdu_order)]).writeto(tmp_path / "mosaic.fits")
    assert [catalogue.ingest_images(tmp_path, survey="test").added for _ in range(2)] == [3, 0]
    query = "SELECT name, pixels[16][16], error[16][16] FROM cutouts ORDER BY name"
    assert fetch_rows(catalogue, query) == [("a", 1, 11), ("b", 2, 12), ("c", 2, 12)]


def test_kids_ingest_extracts_from_r_band_science_image(catalogue, tmp_path):
    insert_sources(catalogue, "kids", [Source("a", ra=0.0, dec=-30.0)])
    for fill_value, product in enumerate(["g_sci", "r_wei", "r_sci"], start=1):
        path = tmp_path / f"KiDS_DR4.0_0.0_-30.0_{product}.fits"
        fits.writeto(path, np.full((200, 200), fill_value, "f4"), build_wcs().to_header())
    catalogue.ingest_kids(images=tmp_path)
    assert fetch_value(catalogue, "SELECT pixels[1][1] FROM cutouts") == 3


def test_invalid_images_are_rejected_with_cause(catalogue, tmp_path):
    insert_sources(catalogue, "test", [Source("a", ra=0.0, dec=-30.0)])
    fits.writeto(tmp_path / "no_wcs.fits", np.ones((200, 200), "f4"))
    truncated_path = tmp_path / "truncated.fits"
    fits.writeto(truncated_path, np.ones((200, 200), "f4"), build_wcs().to_header())
    truncated_path.write_bytes(truncated_path.read_bytes()[:100_000])
    expected_message = r"no_wcs.fits: .*no celestial WCS.*\n.*truncated.fits: the file ends after"
    with pytest.raises(OddskyError, match=expected_message):
        catalogue.ingest_images(tmp_path, survey="test")


def test_oversized_image_is_rejected(catalogue, tmp_path):
    fits.writeto(tmp_path / "wide.fits", np.zeros((1, 200_001), "u1"))
    with pytest.raises(OddskyError, match="over an image's limit"):
        catalogue.ingest_images(tmp_path / "wide.fits", survey="test")


def test_ready_made_cutout_becomes_source_and_duplicate_name_is_rejected(catalogue, tmp_path):
    for directory_name, fill_value in (("first", 1), ("second", 2)):
        (tmp_path / directory_name).mkdir()
        pixels = np.full((51, 51), fill_value, "f4")
        fits.writeto(tmp_path / directory_name / "J1.fits", pixels, build_wcs((26, 26)).to_header())
    with pytest.raises(OddskyError, match="already has J1"):
        catalogue.ingest_images(tmp_path, survey="cutouts")
    query = "SELECT name, dec, x, pixels[1][1] FROM sources NATURAL JOIN cutouts"
    assert fetch_rows(catalogue, query) == [("J1", pytest.approx(-30), 25, 1)]


def test_cutout_without_wcs_is_matched_by_name(catalogue, tmp_path):
    insert_sources(catalogue, "test", [Source("a", ra=1.0, dec=2.0)])
    for name in "ab":
        fits.writeto(tmp_path / f"{name}.fits.gz", np.ones((40, 40), "f4"))
    with pytest.raises(OddskyError, match="no source called b"):
        catalogue.ingest_images(tmp_path, survey="test", pixel_scale=0.3)
    assert fetch_rows(catalogue, "SELECT name, pixel_scale FROM cutouts") == [("a", pytest.approx(0.3))]


def test_real_lens_cutouts_keep_pixels_positions_and_grades(catalogue, shared_data):
    directory = shared_data / "kids" / "lens_cutouts"
    assert catalogue.ingest_images(directory, survey="lenses").added == 150
    catalogue.ingest_labels(directory / "KiDS_SGL_candidates.csv", survey="lenses")
    stored = catalogue.sql("SELECT * FROM cutouts JOIN sources USING (survey, name)")
    candidates = Table.read(directory / "KiDS_SGL_candidates.csv")
    nearest_indices, separation, _ = SkyCoord(stored["ra"], stored["dec"]).match_to_catalog_sky(
        SkyCoord(candidates["RA"], candidates["DEC"], unit="deg")
    )
    is_matched = separation.arcsec < 1
    expected_grades = dict(
        zip(stored["name"][is_matched], candidates["Grade"][nearest_indices[is_matched]], strict=True)
    )
    assert expected_grades
    assert dict(fetch_rows(catalogue, "SELECT name, label FROM labels")) == expected_grades
    for row in stored[::15]:
        np.testing.assert_array_equal(row["pixels"], fits.getdata(directory / f"{row['name']}.fits"))
        name_position = jparser.to_skycoord(row["name"])
        assert name_position.separation(SkyCoord(row["ra"], row["dec"], unit="deg")).arcsec < 0.3


@pytest.mark.filterwarnings("ignore::astropy.wcs.FITSFixedWarning")
def test_real_coadd_is_loaded_in_full_or_extracted_by_wcs(catalogue, shared_data):
    path = shared_data / "kids" / "VST_r.fits"
    pixels, header = fits.getdata(path, header=True)
    ra, dec = map(float, WCS(header).pixel_to_world_values(100.2, 400.2))
    insert_sources(catalogue, "extracted", [Source("a", ra=ra, dec=dec)])
    catalogue.ingest_images(path, survey="extracted", size=32)
    catalogue.ingest_images(path, survey="full")
    extracted_row, full_row = catalogue.sql("SELECT pixels, pixel_scale FROM cutouts ORDER BY survey")
    np.testing.assert_array_equal(extracted_row["pixels"], pixels[385:417, 85:117])
    np.testing.assert_array_equal(full_row["pixels"], pixels)
    assert extracted_row["pixel_scale"] == pytest.approx(0.2, rel=0.01)
