"""How many of one anomaly type the next 100 proposals hold, after 100 simulated verdicts in its favour."""

import csv
import time
from pathlib import Path

import numpy as np
from coniferest.label import Label
from coniferest.pineforest import PineForest

from benchmarks.harness import Workspace, measure_command_seconds, print_result
from benchmarks.scale import open_released_catalogue
from oddsky.api import Catalogue
from oddsky.detectors.repository.vectors import fetch_ranked_vectors

VERDICT_COUNT, MIN_POSITIVE_COUNT = 100, 5


def run_benchmark(workspace: Workspace) -> None:
    """Measure on the full-size catalogue of 130,000 spectra."""
    with open_released_catalogue(workspace) as catalogue:
        compare_with_pineforest(catalogue, workspace.directory / "full" / "truth.csv")


def compare_with_pineforest(catalogue: Catalogue, truth_path: Path) -> None:
    """Give both methods verdicts on a type's first five sources and on the top of the ranking.

    Args:
        catalogue: A ranked simulated catalogue.
        truth_path: The simulation's truth.csv.
    """
    with truth_path.open() as file:
        anomaly_by_name = {
            row["name"]: row["oddity"] for row in csv.DictReader(file) if row["modality"] == "spectrum"
        }
    ranking = catalogue.sql("SELECT name, run_id FROM outliers WHERE survey = 'gama' ORDER BY rank")
    anomaly_types = np.array([anomaly_by_name[name] for name in ranking["name"].tolist()])
    _, vectors = fetch_ranked_vectors(catalogue.connection, int(ranking["run_id"][0]), "gama")
    vectors = vectors.astype(float)
    for anomaly_type in sorted(set(anomaly_types) - {""}):
        is_target = anomaly_types == anomaly_type
        seed_indices = np.flatnonzero(is_target)[:MIN_POSITIVE_COUNT]
        judged_indices = np.array([*dict.fromkeys([*seed_indices, *range(VERDICT_COUNT)])][:VERDICT_COUNT])
        unjudged_indices = np.setdiff1d(np.arange(len(anomaly_types)), judged_indices)
        with catalogue.connection.transaction(force_rollback=True):
            for name, is_interesting in zip(
                ranking["name"][judged_indices].tolist(), is_target[judged_indices], strict=True
            ):
                catalogue.verdict(name, "interesting" if is_interesting else "ordinary")
            started_at = time.perf_counter()
            proposed = catalogue.propose(VERDICT_COUNT, survey="gama")["name"].tolist()
            elapsed_seconds = time.perf_counter() - started_at
        labels = np.where(is_target[judged_indices], Label.ANOMALY, Label.REGULAR)
        forest = PineForest(random_seed=0).fit_known(vectors, vectors[judged_indices], labels)
        pineforest_count = is_target[
            unjudged_indices[np.argsort(forest.score_samples(vectors[unjudged_indices]))[:VERDICT_COUNT]]
        ].sum()
        oddsky_count = sum(anomaly_by_name[name] == anomaly_type for name in proposed)
        unchanged_count = is_target[unjudged_indices[:VERDICT_COUNT]].sum()
        print_result(
            f"{anomaly_type}: {is_target[judged_indices].sum()} interesting, "
            f"{is_target[unjudged_indices].sum()} remain",
            f"oddsky {oddsky_count}, unchanged {unchanged_count}, "
            f"PineForest {pineforest_count}; {elapsed_seconds:.2f} s",
        )
    print_result(
        "oddsky propose, from start to exit",
        f"{measure_command_seconds(catalogue, 'propose', '--survey', 'gama'):.2f} s",
    )
