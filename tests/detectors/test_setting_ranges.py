"""Any value of a setting gives finite, meaningful scores, or an error that names the setting and value."""

import re
from dataclasses import replace

import numpy as np
import pytest

from oddsky.detectors.algorithms.calibration import MaxScoreCalibrator
from oddsky.detectors.dataset import Dataset, TooFewSourcesError
from oddsky.detectors.registry import DETECTORS
from oddsky.detectors.serialization.model_file import from_bytes, to_bytes
from oddsky.detectors.settings import apply_settings
from oddsky.etl.readers.options import ReadOptions
from oddsky.etl.readers.spectra.dispatch import read_spectra
from oddsky.schema.records import Cutout, Source
from tests.factories.emission_line_spectra import STAR_FORMING_LINES, simulate_galaxy
from tests.helpers import fetch_value

SPECTRUM_DETECTORS = ["spectrum_residual", "spectrum_urf", "spectrum_vae"]
# A reason that matches a pattern is valid only if one of these rest wavelengths is in range.
REQUIRED_WAVELENGTHS = {
    "broad Balmer": [4861, 6563],
    "double-peaked|its lines are|second galaxy": [3727, 4861, 5007, 6300, 6563, 6583, 6716, 6731],
    "D4000": [4000],
    "H-delta absorption": [4102],
}


def simulate_spectra(redshifts, noise_levels):
    return [
        simulate_galaxy(STAR_FORMING_LINES, z, noise=noise, name=str(index), seed=index)
        for index, (z, noise) in enumerate(zip(redshifts, noise_levels, strict=True))
    ]


@pytest.fixture(scope="module")
def simulated_spectra():
    return simulate_spectra(np.linspace(0.02, 0.3, 120), np.random.default_rng(0).uniform(0.05, 0.3, 120))


@pytest.fixture(scope="module")
def gama_spectra(shared_data):
    return list(read_spectra(shared_data / "gama" / "binned_spectra.fits", ReadOptions()))


@pytest.fixture(scope="module")
def sdss_spectra(shared_data):
    paths = sorted(shared_data.glob("sdss/spectra/*"))[:120]
    return [source for path in paths for source in read_spectra(path, ReadOptions())]


def fit_model(name, sources, preset="default", **settings):
    """Fit a detector, and return its model as it loads from storage."""
    model = apply_settings(DETECTORS[name].from_preset(preset), settings).fit(
        Dataset.from_sources(sources), seed=0
    )
    return from_bytes(to_bytes(model))


def format_settings(settings):
    return " and ".join(f"{name}={value}" for name, value in settings.items())


def assert_reason_in_range(reason, rest_from=0, rest_to=np.inf):
    assert not re.search(r"\b(nan|inf)\b", reason)
    for wavelength in re.findall(r"\d{4}(?=(?:-\d{4})? A rest| has an equivalent)", reason):
        assert rest_from <= int(wavelength) <= rest_to, reason
    for pattern, wavelengths in REQUIRED_WAVELENGTHS.items():
        if re.search(pattern, reason):
            assert any(rest_from < wavelength < rest_to for wavelength in wavelengths), reason


@pytest.mark.parametrize("fixture_name", ["simulated_spectra", "gama_spectra", "sdss_spectra"])
@pytest.mark.parametrize(
    "limits",
    [
        {"rest_to": 4000},
        {"rest_to": 5000},
        {"rest_from": 7000},
        {"rest_from": 5000, "rest_to": 5200},
        {"rest_from": 5300, "rest_to": 6100},
        {"rest_from": 6450, "rest_to": 6650},
    ],
    ids=format_settings,
)
def test_residual_scores_are_calibrated_and_reasons_are_in_range(request, fixture_name, limits):
    sources = request.getfixturevalue(fixture_name)
    result = fit_model("spectrum_residual", sources, **limits).score(sources)
    is_ranked = ~np.isnan(result.score)
    scores = result.score[is_ranked]
    assert is_ranked.mean() > 0.5
    assert np.isfinite(result.embedding[is_ranked]).all()
    assert np.quantile(scores, [0.5, 0.95]) == pytest.approx([0, 1.645], abs=0.35)
    assert np.abs(scores).max() < 20
    assert len(np.unique(scores)) > 0.95 * len(scores)
    for reason in np.array(result.reason)[is_ranked]:
        assert_reason_in_range(reason, **limits)


def test_narrow_range_detects_only_lines_inside_it(simulated_spectra):
    inside, outside = (
        simulate_galaxy(STAR_FORMING_LINES | {centre: 15}, noise=0.1, seed=500) for centre in (5400, 5800)
    )
    model = fit_model("spectrum_residual", simulated_spectra, rest_from=5300, rest_to=5500)
    result = model.score([inside, outside])
    assert result.score[0] > 5 > result.score[1]
    assert re.search(r"emission at (539\d|540\d) A rest", result.reason[0])
    rest_wavelength = inside.spectrum.air_wavelength / (1 + inside.z)
    is_inside = (rest_wavelength >= 5300) & (rest_wavelength <= 5500)
    np.testing.assert_array_equal(np.isfinite(model.reconstruct(inside)), is_inside)


@pytest.mark.parametrize(
    ("name", "preset"),
    [("spectrum_residual", "default"), ("spectrum_urf", "default"), ("spectrum_urf", "paper")],
)
def test_spectrum_outside_range_is_not_ranked(simulated_spectra, name, preset):
    result = fit_model(name, simulated_spectra, preset, rest_from=7000, rest_to=7400).score(
        [simulated_spectra[0], simulated_spectra[-1]]
    )
    assert np.isnan(result.score).tolist() == [False, True]
    assert result.reason[1] == "covers only 0% of 7000-7400 A rest"


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("name", SPECTRUM_DETECTORS)
@pytest.mark.parametrize(
    "limits",
    [
        {"rest_to": 900},
        {"rest_to": 2500},
        {"rest_from": 9000},
        {"rest_from": 30_000},
        {"rest_from": 900, "rest_to": 1100},
        {"rest_from": 12_000, "rest_to": 20_000},
    ],
    ids=format_settings,
)
def test_error_names_range_that_no_spectrum_covers(simulated_spectra, name, preset, limits):
    with pytest.raises(TooFewSourcesError, match=format_settings(limits)):
        fit_model(name, simulated_spectra, preset, **limits)


@pytest.mark.parametrize("name", SPECTRUM_DETECTORS)
@pytest.mark.parametrize("rest_to", [4000, 5000, 5199])
def test_reversed_or_narrow_range_is_rejected_before_fitting(name, rest_to):
    with pytest.raises(ValueError, match=f"rest_from=5000 and rest_to={rest_to}.*at least 200 A"):
        apply_settings(DETECTORS[name].from_preset("default"), {"rest_from": 5000, "rest_to": rest_to})


def test_error_reports_pixel_count_of_undersampled_range(simulated_spectra):
    def downsample_spectrum(spectrum):
        flux, error = spectrum.flux[::10].copy(), spectrum.error[::10].copy()
        return replace(spectrum, flux=flux, error=error, step=10 * spectrum.step)

    sources = [replace(source, spectrum=downsample_spectrum(source.spectrum)) for source in simulated_spectra]
    with pytest.raises(TooFewSourcesError, match=r"has \d\d usable pixels in 5000-5200 A rest, and needs 50"):
        fit_model("spectrum_residual", sources, rest_from=5000, rest_to=5200)


@pytest.mark.parametrize("name", ["image_residual", "image_dca"])
def test_error_names_side_that_exceeds_cutouts(name):
    stamps = np.random.default_rng(0).standard_normal((100, 24, 24), np.float32)
    sources = [Source("a", image=Cutout(pixels, 11.5, 11.5, np.diag([-0.2, 0.2]))) for pixels in stamps]
    with pytest.raises(TooFewSourcesError, match="with side=64"):
        fit_model(name, sources, side=64)


@pytest.mark.parametrize(
    ("preset", "settings"),
    [
        ("default", {"latents": 16, "mmd_lambda": 1_000_000, "rest_from": 5000, "rest_to": 5200}),
        ("paper", {"latents": 1, "mmd_lambda": 1, "pixels": 1000, "rest_to": 5000}),
    ],
)
def test_autoencoder_scores_are_finite_at_extreme_settings(simulated_spectra, preset, settings):
    result = fit_model("spectrum_vae", simulated_spectra, preset, epochs=1, **settings).score(
        simulated_spectra
    )
    assert np.isfinite(result.score).all()
    assert result.embedding.shape == (len(simulated_spectra), settings["latents"])


@pytest.mark.parametrize("sample", ["one redshift", "one S/N", "identical", "one off the grid"])
def test_residual_scores_are_finite_for_degenerate_sample(simulated_spectra, sample):
    sources = {
        "one redshift": lambda: simulate_spectra([0.1] * 60, np.linspace(0.05, 0.3, 60)),
        "one S/N": lambda: simulate_spectra(np.linspace(0.02, 0.3, 60), [0.1] * 60),
        "identical": lambda: simulated_spectra[:1] * 80,
        "one off the grid": lambda: [*simulated_spectra[:60], replace(simulated_spectra[0], z=6.0)],
    }[sample]()
    result = fit_model("spectrum_residual", sources).score([*sources, simulated_spectra[-1]])
    assert np.isfinite(result.score).all()
    assert np.isfinite(result.embedding).all()
    assert abs(np.median(result.score)) < 0.2


def test_calibration_accepts_constant_covariates_and_statistic():
    statistics = np.column_stack([np.random.default_rng(0).normal(size=1_000), np.zeros(1_000)])
    covariates = np.full((1_000, 2), 0.1)
    calibrator = MaxScoreCalibrator.fit(statistics, covariates)
    scores, sigmas = calibrator.score(statistics, covariates)
    assert np.quantile(sigmas, 0.95, axis=0) == pytest.approx([1.645, 0], abs=0.1)
    np.testing.assert_allclose(calibrator.score(statistics, covariates + 1)[1], sigmas, atol=0.05)
    assert np.isfinite(scores).all()


def test_detect_ranks_real_spectra_with_partial_range_coverage(catalogue, shared_data):
    catalogue.ingest_spectra(shared_data / "gama" / "binned_spectra.fits", survey="g")
    [run] = catalogue.detect("spectrum_residual", settings={"rest_to": 5000})
    assert run["ranked"] >= 350
    assert run["ranked"] + fetch_value(catalogue, "SELECT count(*) FROM excluded") == 400
    assert fetch_value(catalogue, "SELECT max(abs(score)) FROM scores") < 20
