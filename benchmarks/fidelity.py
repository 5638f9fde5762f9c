"""Agreement of the forests with the published ranking, and of `neighbours()` with forest proximity."""

from pathlib import Path

import numpy as np
from scipy.stats import rankdata, spearmanr

from benchmarks.harness import SHARED_DATA, Workspace, print_result
from oddsky.api import Catalogue
from oddsky.detectors.algorithms.forest.trees import SYNTHETIC_LEAF
from oddsky.detectors.dataset import no_progress
from oddsky.detectors.preprocessing.spectra import THESIS_PREPROCESSING
from oddsky.detectors.repository.inputs import read_inputs
from oddsky.detectors.repository.runs import fetch_current_runs
from oddsky.detectors.repository.samples import find_sample
from oddsky.schema.db.binary_copy import register_numpy_adapters
from oddsky.schema.enums import Modality
from oddsky.schema.records import Doubles, Source

QUERY_COUNT = 200


def measure_thesis_agreement(catalogue: Catalogue, data_directory: Path) -> tuple[float, float]:
    """Return Spearman's rho with the published SNR5 scores: plain, and with a baseline regressed out.

    The baseline is a preprocessed spectrum's mean distance from the median spectrum.

    Args:
        catalogue: A catalogue whose survey `gama` is ranked by spectrum_urf.
        data_directory: The directory of real data.
    """
    published = dict(np.loadtxt(data_directory / "gama" / "formsma2020" / "SNR5_SCORES.txt", str).tolist())
    scores = dict(
        catalogue.connection.execute("SELECT name, score FROM outliers WHERE survey = 'gama'").fetchall()
    )
    sources = _read_all_sources(catalogue, "gama", "spectrum")
    flux = THESIS_PREPROCESSING.compute_features(sources)
    distances = np.abs(flux - np.median(flux, axis=0)).mean(axis=1)
    matched_rows = [
        (scores[source.name], float(published[source.name]), distance)
        for source, distance in zip(sources, distances, strict=True)
        if source.name in published
    ]
    ranks = rankdata(matched_rows, axis=0)
    baseline = np.vander(ranks[:, 2], 2)
    residuals = ranks[:, :2] - baseline @ np.linalg.lstsq(baseline, ranks[:, :2])[0]
    return spearmanr(ranks[:, :2]).statistic, np.corrcoef(residuals.T)[0, 1]


def measure_neighbour_quality(catalogue: Catalogue, survey: str, *, top_ranked: bool = False) -> Doubles:
    """Return, for QUERY_COUNT sources, the proximity of `neighbours()`' ten over that of the true ten.

    Args:
        catalogue: A catalogue in which a forest is the headline of `survey`.
        survey: The survey's name.
        top_ranked: Whether to query the highest-ranked sources instead of random ones.
    """
    [run] = catalogue.sql(
        "SELECT * FROM runs WHERE survey = %s AND detector LIKE '%%_urf' AND is_headline", [survey]
    )
    sources = _read_all_sources(catalogue, survey, run["modality"])
    [model] = [
        stored_run.load_model(catalogue.connection)
        for stored_run in fetch_current_runs(catalogue.connection, survey)
        if stored_run.run_id == run["run_id"]
    ]
    ranked_names = set(
        catalogue.sql("SELECT name FROM scores WHERE run_id = %s", [int(run["run_id"])])["name"]
    )
    sources = [source for source in sources if source.name in ranked_names]
    leaves = model.forest.trees.find_leaves(model.features.compute_features(sources))
    index_by_name = {source.name: index for index, source in enumerate(sources)}
    order = "rank" if top_ranked else "md5(name)"
    names = catalogue.sql(
        f"SELECT name FROM scores WHERE run_id = {run['run_id']} ORDER BY {order} LIMIT {QUERY_COUNT}"
    )
    ratios = []
    for name in names["name"]:
        source_leaves = leaves[index_by_name[name]]
        shared_leaf_counts = ((leaves == source_leaves) & (source_leaves != SYNTHETIC_LEAF)).sum(axis=1)
        shared_leaf_counts[index_by_name[name]] = 0
        neighbour_indices = [
            index_by_name[neighbour_name]
            for neighbour_name in catalogue.similar(name, space=run["detector"], survey=survey)["name"]
        ]
        ratios.append(shared_leaf_counts[neighbour_indices].sum() / np.sort(shared_leaf_counts)[-10:].sum())
    return np.array(ratios)


def _read_all_sources(catalogue: Catalogue, survey: str, modality: Modality) -> list[Source]:
    register_numpy_adapters(catalogue.connection)
    sample = find_sample(catalogue.connection, None, None)
    inputs = read_inputs(catalogue.connection, survey, modality, sample, no_progress)
    return [source for batch in inputs.sample_sources.iter_batches() for source in batch]


def run_benchmark(workspace: Workspace) -> None:
    """Measure on the simulation, and on real data if it is available."""
    with workspace.create_catalogue("fidelity") as catalogue:
        catalogue.ingest_gama(workspace.simulation.directory / "gama", survey="simulated GAMA")
        catalogue.ingest_kids(workspace.simulation.directory / "kids" / "catalogues", survey="simulated KiDS")
        if SHARED_DATA.is_dir():
            catalogue.ingest_spectra(SHARED_DATA / "gama" / "binned_spectra.fits", survey="gama")
            for seed in range(3):
                catalogue.detect("spectrum_urf", survey="gama", preset="paper", seed=seed)
                correlation, partial_correlation = measure_thesis_agreement(catalogue, SHARED_DATA)
                print_result(
                    f"Spearman with the thesis, seed {seed}: plain; without the baseline",
                    f"{correlation:.3f}; {partial_correlation:.3f}",
                )
            catalogue.ingest_spectra(SHARED_DATA / "sdss" / "spectra", survey="sdss")
            catalogue.ingest_kids(SHARED_DATA / "kids" / "field" / "catalogue.fits")
        catalogue.detect("spectrum_urf", "photometry_urf")
        for survey, count in catalogue.sql("SELECT survey, ranked FROM runs WHERE is_headline ORDER BY 1"):
            random_quality, top_quality = (
                measure_neighbour_quality(catalogue, survey, top_ranked=is_top).mean()
                for is_top in (False, True)
            )
            print_result(
                f"Neighbours, {survey} ({count:,}): at random; the top {QUERY_COUNT}",
                f"{random_quality:.3f}; {top_quality:.3f}",
            )
