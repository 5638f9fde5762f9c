"""Reconstruction error of spectrum_vae on held-out SDSS spectra, against PCA and the paper preset."""

import time
from pathlib import Path

import numpy as np
from sklearn.decomposition import PCA
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GroupKFold

from benchmarks.harness import SEED, SHARED_DATA, Workspace, print_result
from oddsky.detectors.algorithms.weighted_pca import PrincipalComponents
from oddsky.detectors.dataset import Dataset
from oddsky.detectors.settings import apply_settings
from oddsky.detectors.spectrum.vae import SpectrumAutoencoder, VaeModel
from oddsky.etl.readers.options import ReadOptions
from oddsky.etl.readers.spectra.dispatch import read_spectra
from oddsky.schema.records import Source

DEFAULT_DETECTOR = SpectrumAutoencoder.from_preset("default")
MIN_WAVELENGTH, MAX_WAVELENGTH = 4050, 8780  # angstroms: the range that the paper preset uses
Fold = tuple[list[Source], list[Source]]


def create_sdss_folds(data_directory: Path) -> list[Fold]:
    """Return five (training, held-out) splits of the SDSS spectra. Repeats of a galaxy stay together."""
    paths = sorted((data_directory / "sdss" / "spectra").glob("*.fits*"))
    sources = [source for path in paths for source in read_spectra(path, ReadOptions())]
    sources = np.array(
        [source for source in sources if not DEFAULT_DETECTOR.input.features.get_rejection_reason(source)]
    )
    object_keys = [f"{source.ra:.2f} {source.dec:.2f}" for source in sources]
    splits = GroupKFold(5, shuffle=True, random_state=SEED).split(sources, groups=object_keys)
    return [(list(sources[training]), list(sources[held_out])) for training, held_out in splits]


def compute_weighted_errors(model: VaeModel, fold: Fold) -> dict[str, np.ndarray]:
    """Return each held-out spectrum's chi-square per pixel, under `model` and under two PCAs.

    The PCAs are trained on the `fold`'s training spectra, and get each spectrum's best-fitting coefficients.
    """
    (training_flux, training_weights, _), (flux, weights, _) = map(
        DEFAULT_DETECTOR.input.prepare_spectra, fold
    )
    mean = np.ma.masked_where(training_weights == 0, training_flux).mean(axis=0).filled(1)
    plain_pca = PCA(model.vae.latent_count).fit(np.where(training_weights > 0, training_flux, mean))
    weighted_pca = PrincipalComponents.fit(training_flux, training_weights, model.vae.latent_count)

    def fit_coefficients(centre: np.ndarray, axes: np.ndarray) -> np.ndarray:
        pairs = zip(flux - centre, np.sqrt(weights), strict=True)
        return (
            centre
            + [np.linalg.lstsq((axes * root_weights).T, row * root_weights)[0] for row, root_weights in pairs]
            @ axes
        )

    models = {
        "spectrum_vae": model.vae.decode(model.encode(fold[1])),
        "scikit-learn's PCA": fit_coefficients(plain_pca.mean_, plain_pca.components_),
        "error-weighted PCA": fit_coefficients(weighted_pca.mean, weighted_pca.axes),
    }
    pixel_counts = np.count_nonzero(weights, axis=1)
    return {name: (weights * (flux - rows) ** 2).sum(axis=1) / pixel_counts for name, rows in models.items()}


def compute_prior_distance(latents: np.ndarray) -> float:
    """Return the MMD between `latents` and a large sample of the unit Gaussian, by brute force."""
    prior = np.random.default_rng(0).standard_normal((3_000, latents.shape[1]))
    latent_kernel, prior_kernel = (
        rbf_kernel(points)[np.triu_indices(len(points), 1)].mean() for points in (latents, prior)
    )
    return latent_kernel + prior_kernel - 2 * rbf_kernel(latents, prior).mean()


def run_benchmark(workspace: Workspace) -> None:
    """Cross-validate the default preset, then compare the two presets on one fold."""
    if not SHARED_DATA.is_dir():
        return
    folds, errors, min_deviations, prior_distances = create_sdss_folds(SHARED_DATA), [], [], []
    for seed, fold in enumerate(folds):
        model = DEFAULT_DETECTOR.fit(Dataset.from_sources(fold[0]), seed=seed)
        model_without_mmd = apply_settings(DEFAULT_DETECTOR, {"mmd_lambda": 1}).fit(
            Dataset.from_sources(fold[0]), seed=seed
        )
        errors.append(compute_weighted_errors(model, fold))
        min_deviations.append(model.encode(fold[1]).std(axis=0).min())
        prior_distances.append(
            [
                compute_prior_distance(trained_model.encode(fold[0] + fold[1]))
                for trained_model in (model, model_without_mmd)
            ]
        )
    for name in errors[0]:
        values = np.concatenate([fold[name] for fold in errors])
        print_result(
            f"Chi-square per pixel, {name}: median; mean", f"{np.median(values):.3f}; {values.mean():.3f}"
        )
    print_result("Minimum standard deviation of any latent mean in any split", f"{min(min_deviations):.2f}")
    print_result(
        "MMD from the prior: default; without the term", "{:.4f}; {:.4f}".format(*np.mean(prior_distances, 0))
    )

    compare_presets(folds[0])


def compare_presets(fold: Fold) -> None:
    """Time both presets on `fold`, and the default preset stopped after one epoch."""
    models, durations = [], []
    for detector in (
        apply_settings(DEFAULT_DETECTOR, {"epochs": 1}),
        DEFAULT_DETECTOR,
        SpectrumAutoencoder.from_preset("paper"),
    ):
        started_at = time.perf_counter()
        models.append(detector.fit(Dataset.from_sources(fold[0]), seed=0))
        durations.append(time.perf_counter() - started_at)
    errors = np.array([_compute_observed_chi_square(models, source) for source in fold[1]])
    for preset, model, elapsed_seconds, error in zip(
        ("default", "default", "paper"), models, durations, errors.T, strict=True
    ):
        print_result(
            f"{preset}, {len(model.vae.history.training)} epochs: time; median and mean chi-square, unbinned",
            f"{elapsed_seconds:.1f} s; {np.median(error):.2f}, {error.mean():.2f}",
        )


def _compute_observed_chi_square(models: list[VaeModel], source: Source) -> np.ndarray:
    """Compare on the file's own pixels, because the presets preprocess spectra differently."""
    spectrum = source.spectrum
    residuals = np.array([(spectrum.flux - model.reconstruct(source)) / spectrum.error for model in models])
    is_compared = (
        np.isfinite(residuals).all(axis=0)
        & (spectrum.wavelength > MIN_WAVELENGTH)
        & (spectrum.wavelength < MAX_WAVELENGTH)
    )
    return (residuals[:, is_compared] ** 2).mean(axis=1)
