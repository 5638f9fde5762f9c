"""Recall of arcs, tails, rings and interacting companions, injected at S/N 20 into real KiDS stamps."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter

from benchmarks.baselines import compute_library_scores, compute_scores, compute_spearman, is_in_top
from benchmarks.harness import SEED, SHARED_DATA, Workspace, print_result
from oddsky.api import Catalogue
from oddsky.detectors.dataset import Dataset
from oddsky.detectors.preprocessing.cutouts import StampConfig
from oddsky.detectors.repository.sources import read_sources
from oddsky.detectors.screening.image import ImageScreen
from oddsky.schema.gaussian import FWHM_PER_SIGMA
from oddsky.schema.records import Source

ANOMALIES = ("arc", "tail", "ring", "interacting companion")
CONTAMINANTS = ("chance neighbour", "uncatalogued neighbour", "trail", "hot_column", "cosmic_ray")
FEATURE_SNR, COUNT_PER_TYPE = 20, 10  # the anomalies make 2% of the field
TRIAL_COUNT, TOP_FRACTION = 5, 0.05


class TrialResult(NamedTuple):
    """One method's ranking in one trial."""

    is_in_top: np.ndarray
    magnitude_correlation: float
    area_correlation: float


def load_real_field(catalogue: Catalogue, data_directory: Path) -> tuple[list[Source], np.ndarray]:
    """Ingest the real field into `catalogue`, and return its sources, with neighbours, and r magnitudes."""
    field_directory = data_directory / "kids" / "field"
    catalogue.ingest_kids(field_directory / "catalogue.fits", images=field_directory / "r.fits")
    table = catalogue.sql(
        "SELECT name, coalesce(mag_r, 25) AS r FROM sources WHERE survey = 'kids' ORDER BY name"
    )
    return read_sources(catalogue.connection, "kids", "image", table["name"].tolist()), np.array(table["r"])


def inject_feature(source: Source, feature_type: str, rng: np.random.Generator) -> Source:
    """Return `source` with a feature of matched-filter S/N 20. A companion joins its neighbours."""
    cutout, uniform, angle = source.image, rng.uniform, rng.uniform(0, 2 * np.pi)
    y, x = np.indices(cutout.pixels.shape) - np.reshape([cutout.y, cutout.x], (2, 1, 1))
    along = np.cos(angle) * x + np.sin(angle) * y
    across = np.cos(angle) * y - np.sin(angle) * x
    radius, separation, neighbours = np.hypot(x, y), uniform(5, 10), source.neighbours
    noise = StampConfig(32, zoom_out=False).prepare_stamps([source]).noise[0]

    def compute_gaussian(offset: np.ndarray, sigma: float) -> np.ndarray:
        return np.exp(-0.5 * (offset / sigma) ** 2)

    def observe(shape: np.ndarray, snr: float = FEATURE_SNR) -> np.ndarray:
        blurred = gaussian_filter(shape, cutout.psf_fwhm / cutout.pixel_scale / FWHM_PER_SIGMA)
        return blurred * snr * noise / np.linalg.norm(blurred)

    match feature_type:
        case "arc":
            feature_flux = observe(
                compute_gaussian(radius - separation, 0.6)
                * compute_gaussian(np.arctan2(across, along), uniform(0.4, 0.9))
            )
        case "ring":
            feature_flux = observe(
                compute_gaussian(np.hypot(along, across / uniform(0.7, 1)) - separation, 0.7)
            )
        case "tail":
            feature_flux = observe(
                compute_gaussian(across - uniform(0.02, 0.08) * along**2, 0.9)
                * compute_gaussian(along - 7, 3.5)
                * (along > 0)
            )
        case "interacting companion":  # a bridge to it, and a tail on its far side
            bridge = compute_gaussian(across - 0.08 * along * (separation - along), 1) * compute_gaussian(
                along - 0.7 * separation, 0.6 * separation
            )
            feature_flux = observe(
                compute_gaussian(np.hypot(along - separation, across), 1), uniform(20, 60)
            ) + observe(bridge)
        case "chance neighbour" | "uncatalogued neighbour":
            separation = 15 * np.sqrt(uniform(0.1, 1))
            feature_flux = observe(
                compute_gaussian(np.hypot(along - separation, across / uniform(0.5, 1)), uniform(0.5, 2)),
                20 * 10 ** uniform(0, 1),
            )
        case "trail":
            feature_flux = observe(compute_gaussian(across - uniform(0, 8), 0.6))
        case "hot_column":
            feature_flux = (np.round(x) == rng.integers(-12, 13)) * FEATURE_SNR * noise / np.sqrt(32)
        case _:
            feature_flux = (np.hypot(along - separation, across) < 0.75) * FEATURE_SNR * noise
    if feature_type in ("interacting companion", "chance neighbour"):
        neighbours = np.vstack(
            [neighbours, cutout.cd_arcsec @ [separation * np.cos(angle), separation * np.sin(angle)]]
        )
        neighbours = neighbours[np.argsort(np.hypot(*neighbours.T))]
    return replace(
        source, image=replace(cutout, pixels=np.float32(cutout.pixels + feature_flux)), neighbours=neighbours
    )


def create_sample(
    sources: list[Source], feature_types: tuple[str, ...], seed: int
) -> tuple[list[Source], np.ndarray]:
    """Return `sources` with COUNT_PER_TYPE of each of `feature_types` injected, and their labels."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(
        np.pad(
            np.repeat(feature_types, COUNT_PER_TYPE),
            (0, len(sources) - COUNT_PER_TYPE * len(feature_types)),
            constant_values="",
        )
    )
    return [
        inject_feature(source, feature_type, rng) if feature_type else source
        for source, feature_type in zip(sources, labels, strict=True)
    ], labels


def compute_screened_scores(sources: list[Source]) -> tuple[np.ndarray, dict]:
    """Screen `sources`, and return image_residual's scores and the flags."""
    flags = ImageScreen.train(Dataset.from_sources(sources)).inspect(Dataset.from_sources(sources)).flags
    return compute_scores("image_residual", sources, flags), flags


def run_benchmark(workspace: Workspace) -> None:
    """Report each feature type's recall in the top 5% of all stamps, over five trials."""
    if not SHARED_DATA.is_dir():
        return
    with workspace.create_catalogue("images") as catalogue:
        real_sources, magnitudes = load_real_field(catalogue, SHARED_DATA)
    stamp_config, results, trial_labels = StampConfig(32, zoom_out=False), {}, []
    for seed in range(SEED, SEED + TRIAL_COUNT):
        sources, labels = create_sample(real_sources, ANOMALIES, seed)
        pixels = np.arcsinh(stamp_config.prepare_stamps(sources).pixels)
        areas = np.count_nonzero(gaussian_filter(pixels, (0, 1, 1))[:, 8:24, 8:24] > 1, axis=(1, 2))
        scores = {
            "image_residual": compute_screened_scores(sources)[0],
            "image_dca": compute_scores("image_dca", sources),
        }
        if seed == SEED:
            scores["image_dca, paper, 20 epochs"] = compute_scores(
                "image_dca", sources, preset="paper", epochs=20
            )
        scores |= compute_library_scores(pixels.reshape(len(pixels), -1)) | {"brightest first": -magnitudes}
        for method, values in scores.items():
            results.setdefault(method, []).append(
                TrialResult(
                    is_in_top(values, TOP_FRACTION),
                    compute_spearman(values, magnitudes),
                    compute_spearman(values, areas),
                )
            )
        trial_labels.append(labels)
    print_result(f"All; {', '.join(ANOMALIES)}; rho with magnitude, size", "")
    for method, trials in results.items():
        hits = np.concatenate([trial.is_in_top for trial in trials])
        labels = np.concatenate(trial_labels[: len(trials)])
        recall_by_type = ", ".join(f"{hits[labels == feature_type].mean():.2f}" for feature_type in ANOMALIES)
        print_result(
            method,
            f"{hits[labels != ''].mean():.2f}; {recall_by_type}; "
            + "{:+.2f}, {:+.2f}".format(
                *np.mean([(trial.magnitude_correlation, trial.area_correlation) for trial in trials], axis=0)
            ),
        )

    for feature_type in CONTAMINANTS:
        outcomes = []
        for seed in range(SEED, SEED + TRIAL_COUNT):
            sources, labels = create_sample(real_sources, (feature_type,), seed)
            scores, flags = compute_screened_scores(sources)
            outcomes += [
                (
                    is_in_top(scores, TOP_FRACTION)[index],
                    any(flag.flag == feature_type for flag in flags.get(index, ())),
                )
                for index in np.flatnonzero(labels == feature_type)
            ]
        print_result(
            f"{feature_type}: in the top 5%; flagged as that",
            "{:.2f}; {:.2f}".format(*np.mean(outcomes, axis=0)),
        )
