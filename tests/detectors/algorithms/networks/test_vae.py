"""The variational autoencoder, and the two detectors that use it."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import norm
from sklearn.neighbors import LocalOutlierFactor

from benchmarks.autoencoder import (
    DEFAULT_DETECTOR,
    compute_prior_distance,
    compute_weighted_errors,
    create_sdss_folds,
)
from oddsky.detectors.algorithms.networks.vae import compute_kl_divergence, compute_prior_mmd
from oddsky.detectors.dataset import Dataset
from oddsky.detectors.settings import apply_settings
from oddsky.detectors.spectrum.lof import SpectrumLof
from oddsky.detectors.spectrum.vae import SpectrumAutoencoder
from oddsky.etl.readers.spectra.gama import read_gama
from tests.helpers import list_gama_files


@pytest.fixture(scope="module")
def sources(simulation):
    return [read_gama(path)[0] for path in list_gama_files(simulation)]


@pytest.fixture(scope="module")
def model(sources):
    return DEFAULT_DETECTOR.fit(Dataset.from_sources(sources), seed=0)


def replace_spectrum(source, **fields):
    return replace(source, spectrum=replace(source.spectrum, **fields))


def test_kl_divergence_matches_numerical_integral():
    x = np.linspace(-20, 20, 40_001)
    posterior, prior = norm(0.7, 0.4), norm()
    expected = np.trapezoid(posterior.pdf(x) * (posterior.logpdf(x) - prior.logpdf(x)), x)
    mean, log_variance = np.float32([[0.7, 0]]), np.float32([[np.log(0.4**2), 0]])
    assert float(compute_kl_divergence(mean, log_variance)) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (0.8, 1), (0, 0.3), (0, 2)])
def test_mmd_matches_brute_force_at_any_batch_size(shift, scale):
    latents = np.float32(np.random.default_rng(1).normal(shift, scale, (3_200, 6)))
    expected = pytest.approx(compute_prior_distance(latents), rel=0.08, abs=2e-3)
    assert float(compute_prior_mmd(latents)) == expected
    assert np.mean([compute_prior_mmd(batch) for batch in latents.reshape(-1, 32, 6)]) == expected


def test_sdss_model_outperforms_pca_uses_every_latent_and_benefits_from_mmd(shared_data):
    fold = create_sdss_folds(shared_data)[0]
    training_sources, validation_sources = fold
    model = DEFAULT_DETECTOR.fit(Dataset.from_sources(training_sources), seed=0)
    errors = compute_weighted_errors(model, fold)
    assert errors["spectrum_vae"].mean() < errors["scikit-learn's PCA"].mean()
    assert model.encode(validation_sources).std(axis=0).min() > 0.3
    detector_without_mmd = apply_settings(DEFAULT_DETECTOR, {"mmd_lambda": 1})
    model_without_mmd = detector_without_mmd.fit(Dataset.from_sources(training_sources), seed=0)
    distance_without_mmd = compute_prior_distance(model_without_mmd.encode(training_sources))
    assert compute_prior_distance(model.encode(training_sources)) < distance_without_mmd


def test_score_is_repeatable_and_independent_of_batch_and_flux_unit(model, sources):
    expected = model.score(sources[:50])
    np.testing.assert_array_equal(model.score(sources[:50]).score, expected.score)
    index, flux_scale = 7, np.float32(1e-17)
    spectrum = sources[index].spectrum
    rescaled_source = replace_spectrum(
        sources[index], flux=spectrum.flux * flux_scale, error=spectrum.error * flux_scale
    )
    for source in (sources[index], rescaled_source):
        actual = model.score([source])
        assert actual.score[0] == pytest.approx(expected.score[index], rel=1e-4)
        np.testing.assert_allclose(actual.embedding[0], expected.embedding[index], atol=1e-3)


def test_score_weights_pixels_by_error_and_ignores_missing_pixels(model, sources):
    source = sources[0]
    flux, error = source.spectrum.flux, source.spectrum.error
    pixels = np.arange(len(flux))
    is_spike = np.abs(pixels - 2600) < 10
    spiked_flux = np.where(is_spike, flux + 30 * error, flux)
    original_score, spiked_score, downweighted_score, truncated_score = model.score(
        [
            source,
            replace_spectrum(source, flux=spiked_flux),
            replace_spectrum(source, flux=spiked_flux, error=np.where(is_spike, 1_000 * error, error)),
            replace_spectrum(source, flux=np.where(pixels > 3500, np.float32("nan"), flux)),
        ]
    ).score
    assert spiked_score > 3 * original_score
    assert downweighted_score == pytest.approx(original_score, rel=0.03)
    assert truncated_score == pytest.approx(original_score, rel=0.15)


def test_training_stops_early_and_records_best_epoch(sources):
    schedule = replace(
        DEFAULT_DETECTOR.network.schedule, epochs=500, patience=3, anneal=False, steps_per_epoch=20
    )
    detector = replace(DEFAULT_DETECTOR, network=replace(DEFAULT_DETECTOR.network, schedule=schedule))
    history = detector.fit(Dataset.from_sources(sources[:120]), seed=0).vae.history
    assert history.terms == ("reconstruction", "KL", "MMD")
    assert history.best_epoch == history.validation.sum(axis=1).argmin()
    assert len(history.validation) == history.best_epoch + 1 + schedule.patience


@pytest.mark.parametrize(("pixel_count", "hidden_widths"), [(8_000, [1_000, 500, 100]), (1_000, [500, 100])])
def test_paper_preset_has_published_layers_and_scores_by_equation_6(sources, pixel_count, hidden_widths):
    detector = apply_settings(SpectrumAutoencoder.from_preset("paper"), {"pixels": pixel_count, "epochs": 2})
    model = detector.fit(Dataset.from_sources(sources[:120]), seed=0)
    assert [len(kernel) for kernel in model.vae.encoder.kernels] == [pixel_count, *hidden_widths]
    assert [len(kernel) for kernel in model.vae.decoder.kernels] == [6, *reversed(hidden_widths)]
    result, flux = model.score(sources[:5]), detector.input.features.compute_features(sources[:5])
    residuals = (flux - model.vae.decode(result.embedding)) / np.sqrt(np.abs(flux))
    np.testing.assert_allclose(result.score, np.median(residuals**2, axis=1), rtol=1e-4, equal_nan=False)


def test_lof_matches_scikit_learn_for_training_and_new_sources(model, sources):
    training_sources, new_sources = sources[:300], sources[300:]
    dataset = replace(Dataset.from_sources(training_sources), models={"spectrum_vae": model})
    lof_model = SpectrumLof().fit(dataset, seed=0)
    reference = LocalOutlierFactor(novelty=True).fit(model.encode(training_sources).astype(float))
    expected = np.log(-reference.negative_outlier_factor_)
    np.testing.assert_allclose(lof_model.score(training_sources).score, expected, atol=1e-4)
    expected = np.log(-reference.score_samples(model.encode(new_sources).astype(float)))
    np.testing.assert_allclose(lof_model.score(new_sources).score, expected, atol=1e-4)
