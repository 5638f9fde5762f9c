"""The disentangled convolutional autoencoder and its detector, on GalSim's galaxies and on real cutouts."""

from dataclasses import replace

import galsim
import numpy as np
import pytest

from benchmarks.galaxies import StampSet
from oddsky.detectors.algorithms.gaussian_mixtures import interpolate_moffat_mixture
from oddsky.detectors.algorithms.networks.profiles import render_profiles
from oddsky.detectors.dataset import Dataset
from oddsky.detectors.image.dca import ImageAutoencoder
from oddsky.detectors.settings import apply_settings
from oddsky.schema.records import Source
from tests.helpers import fetch_rows, fetch_value

KIDS_FIELD_SOURCE_COUNT = 2_042
LENS_COUNT = 150


@pytest.fixture(scope="module")
def validation_set():
    return StampSet.from_profile("sersic", 400, seed=32)


@pytest.fixture(scope="module")
def model():
    """The default preset, trained for fewer epochs."""
    detector = apply_settings(ImageAutoencoder.from_preset("default"), {"epochs": 16})
    return detector.fit(Dataset.from_sources(StampSet.from_profile("sersic", 3_000, seed=31).sources), seed=0)


def replace_cutout(source, **fields):
    return Source(source.name, image=replace(source.image, **fields))


def transpose_cutout(source):
    cutout = source.image
    return replace_cutout(
        source, pixels=cutout.pixels.T, x=cutout.y, y=cutout.x, cd_arcsec=cutout.cd_arcsec[:, ::-1]
    )


@pytest.mark.parametrize("sersic_index", [0.6, 1, 2.5, 4])
def test_rendered_profile_matches_galsim(sersic_index):
    shear, psf = galsim.Shear(q=0.5, beta=30 * galsim.degrees), galsim.Moffat(3, fwhm=3.5)
    galaxy = galsim.Sersic(sersic_index, half_light_radius=5 * 0.5**0.5).shear(shear).shift(0.3, -0.7)
    expected = galsim.Convolve(galaxy, psf).drawImage(nx=32, ny=32, scale=1, method="no_pixel").array
    parameters = {"x": 0.3, "y": -0.7, "radius": 5, "e1": shear.g1, "e2": shear.g2, "index": sersic_index}
    tensors = {name: np.float32([value]) for name, value in parameters.items()}
    fractions, unit_variances = map(np.float32, interpolate_moffat_mixture(np.array([3.0])))
    image = render_profiles(tensors, "sersic", fractions, unit_variances * 3.5**2, side=32)
    np.testing.assert_allclose(image.numpy().reshape(32, 32), expected, atol=0.03 * expected.max())


def test_model_recovers_galsim_parameters(model, validation_set):
    errors = validation_set.compute_errors(model.score(validation_set.sources).measures)
    assert errors["radius"] <= 0.08
    assert errors["axis_ratio"] <= 0.03
    assert errors["position_angle"] <= 2.5
    assert errors["sersic_index"] <= 0.15


def test_position_angle_is_east_of_north_in_transposed_cutouts(model, validation_set):
    transposed_sources = [transpose_cutout(source) for source in validation_set.sources]
    assert validation_set.compute_errors(model.score(transposed_sources).measures)["position_angle"] <= 2.5


@pytest.mark.parametrize(("flux_scale", "sky_level"), [(1e-12, 0), (3e7, 0), (1, 10)])
def test_results_are_independent_of_flux_unit_and_sky_level(model, validation_set, flux_scale, sky_level):
    sources = validation_set.sources[:100]
    rescaled_sources = [
        replace_cutout(source, pixels=np.float32(flux_scale) * source.image.pixels + sky_level)
        for source in sources
    ]
    expected, actual = model.score(sources), model.score(rescaled_sources)
    assert np.isfinite(expected.score).all()
    np.testing.assert_allclose(actual.embedding, expected.embedding, atol=2e-3)
    np.testing.assert_allclose(actual.score, expected.score, atol=0.02)


def test_damaged_stamps_get_finite_results(model, validation_set):
    source = validation_set.sources[0]
    pixels = source.image.pixels
    y, x = np.indices(pixels.shape)
    damaged_stamps = {
        "saturated": np.minimum(pixels, 0.4),
        "edge": np.where(x < 30, np.nan, pixels),
        "zeros": np.where(x < 30, 0, pixels),
        "hole": np.where(np.hypot(x - 32, y - 32) < 6, np.nan, pixels),
        "infinite": np.where(x == 32, np.inf, pixels),
        "hot pixel": np.where((x == 3) & (y == 3), 1e30, pixels),
        "only noise": np.random.default_rng(0).normal(size=pixels.shape),
        "no noise": np.exp(-np.hypot(x - 32, y - 32) / 4),
        "negative": -pixels,
    }
    result = model.score(
        [replace_cutout(source, pixels=np.float32(stamp)) for stamp in damaged_stamps.values()]
    )
    assert np.isfinite([result.score, *result.embedding.T, *result.measures.values()]).all()


def test_constant_stamps_get_rejection_reasons(model, validation_set):
    sources = [
        replace_cutout(validation_set.sources[0], pixels=np.full((64, 64), level, np.float32))
        for level in (0, np.nan, 7)
    ]
    assert model.score(sources).reason == [
        "only 0% of its stamp was observed",
        "only 0% of its stamp was observed",
        "its stamp is blank",
    ]


def test_injected_ring_scores_highest(model, validation_set):
    source = validation_set.sources[0]
    y, x = np.indices(source.image.pixels.shape)
    ring = np.float32(0.4 * np.exp(-0.5 * (np.hypot(x - 31.5, y - 31.5) - 18) ** 2))
    ringed_source = replace_cutout(source, pixels=source.image.pixels + ring)
    scores = model.score([ringed_source, *validation_set.sources]).score
    assert np.isfinite(scores).all()  # argmax would select a NaN
    assert scores.argmax() == 0


def test_paper_preset_has_published_encoder_and_fits_bulge_fraction():
    sources = StampSet.from_profile("bulge_disk", 120, seed=33, side=32).sources
    detector = ImageAutoencoder.from_preset("paper")
    schedule = replace(detector.network.schedule, epochs=1, steps_per_epoch=3)
    detector = replace(detector, network=replace(detector.network, schedule=schedule))
    model = detector.fit(Dataset.from_sources(sources), seed=0)
    kernel_shapes = [array.shape for array in model.fit.dca.weights if array.ndim == 4]
    channel_counts = [(1, 32), (32, 32), (32, 64), (64, 64), (64, 128), (128, 128)]
    assert kernel_shapes == [
        (4, 4, input_count, output_count) for input_count, output_count in channel_counts
    ]
    bulge_fractions = model.score(sources).measures["bulge_fraction"]
    assert ((bulge_fractions > 0) & (bulge_fractions < 1)).all()


def test_detect_measures_real_field_and_lens_cutouts(catalogue, shared_data):
    field_directory = shared_data / "kids" / "field"
    catalogue.ingest_kids(field_directory / "catalogue.fits", images=field_directory / "r.fits")
    catalogue.ingest_images(shared_data / "kids" / "lens_cutouts", survey="lenses")
    catalogue.detect("image_dca", settings={"epochs": 3})
    excluded_count = fetch_value(catalogue, "SELECT count(DISTINCT name) FROM flags WHERE excludes")
    assert excluded_count < 0.05 * KIDS_FIELD_SOURCE_COUNT
    measured_counts = fetch_rows(
        catalogue,
        "SELECT survey, count(radius + axis_ratio + position_angle) FROM structures GROUP BY 1 ORDER BY 1",
    )
    assert measured_counts == [("kids", KIDS_FIELD_SOURCE_COUNT - excluded_count), ("lenses", LENS_COUNT)]
    median_query = (
        "SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY residual_mad) FROM structures WHERE survey = %s"
    )
    assert fetch_value(catalogue, median_query, "kids") == pytest.approx(1, abs=0.15)
    assert fetch_value(catalogue, median_query, "lenses") == pytest.approx(1, abs=0.15)
