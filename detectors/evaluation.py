"""Quality metrics of a model: the recovery of injected anomalies, and the stability between seeds."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from oddsky.detectors.base import Model
from oddsky.detectors.dataset import Dataset
from oddsky.detectors.flags import Screen, create_screened_scorer
from oddsky.schema.records import Doubles, Indices, Source

Injector = Callable[[Source, np.random.Generator], Source]
"""Returns a copy of a source with an anomaly added."""

SNR_BIN_COUNT = 3


@dataclass(frozen=True)
class InjectionPlan:
    """The anomalies to inject into the sources of one modality.

    Attributes:
        injectors: The injector of each anomaly type.
        estimate_snr: Returns a source's signal-to-noise ratio, or NaN if it is unknown.
    """

    injectors: Mapping[str, Injector]
    estimate_snr: Callable[[Source], float]


class Recovery(NamedTuple):
    """The result for one anomaly type in one S/N bin. The fields are columns of `store.recovery`.

    Attributes:
        oddity: The anomaly type.
        position: The bin's index, in order of increasing S/N.
        snr_from: The bin's minimum S/N, or None if any host's S/N is unknown.
        snr_to: The bin's maximum S/N, or None likewise.
        planted: The number of injected anomalies.
        recovered: The number that passed the screen and reached the score threshold.
    """

    oddity: str
    position: int
    snr_from: float | None
    snr_to: float | None
    planted: int
    recovered: int


class SeedStability(NamedTuple):
    """The agreement between the scores of two models that differ only in their seeds.

    Attributes:
        spearman: Spearman's rank correlation, or None if either model's scores are constant.
        top_overlap: The fraction of one model's top-ranked sources that are also in the other's.
    """

    spearman: float | None
    top_overlap: float


class _SnrBin(NamedTuple):
    host_indices: Indices
    min_snr: float | None
    max_snr: float | None


def measure_recovery(
    model: Model,
    screen: Screen | None,
    dataset: Dataset,
    plan: InjectionPlan,
    *,
    score_threshold: float,
    host_count: int,
    seed: int,
) -> Iterator[Recovery]:
    """Inject each anomaly type into copies of random sources, and count the recovered ones by S/N.

    Args:
        model: The model to evaluate.
        screen: The screen that an injected source must pass, if any.
        dataset: The ranked sources, from which the hosts are drawn.
        plan: The anomalies to inject.
        score_threshold: The minimum score of a recovered anomaly.
        host_count: The maximum number of hosts. All anomaly types use the same hosts.
        seed: The seed of the choice of hosts and of the injections.
    """
    rng = np.random.default_rng(seed)
    hosts = [source for batch in dataset.sample_randomly(host_count, rng).iter_batches() for source in batch]
    snr_bins = _bin_by_snr(np.array([plan.estimate_snr(host) for host in hosts]))
    for anomaly_type, inject_anomaly in dataset.track(list(plan.injectors.items()), "Injecting"):
        score_with_model = create_screened_scorer(screen, [inject_anomaly(host, rng) for host in hosts])
        scores = score_with_model(model).score
        for bin_index, (host_indices, min_snr, max_snr) in enumerate(snr_bins):
            recovered_count = int(np.count_nonzero(scores[host_indices] >= score_threshold))
            yield Recovery(anomaly_type, bin_index, min_snr, max_snr, len(host_indices), recovered_count)


def measure_stability(scores: Doubles, refit_scores: Doubles, top_fraction: float) -> SeedStability:
    """Compare two models' scores of the same sources, ignoring sources that either leaves unranked.

    Args:
        scores: The first model's scores.
        refit_scores: The second model's scores.
        top_fraction: The fraction of the sources that counts as the top of a ranking.
    """
    from scipy.stats import spearmanr  # slow to import

    is_ranked_by_both = np.isfinite(scores + refit_scores)
    scores, refit_scores = scores[is_ranked_by_both], refit_scores[is_ranked_by_both]
    top_count = max(round(top_fraction * is_ranked_by_both.sum()), 1)
    top_indices = np.argsort(-scores, kind="stable")[:top_count]
    refit_top_indices = np.argsort(-refit_scores, kind="stable")[:top_count]
    is_constant = np.ptp(scores) == 0 or np.ptp(refit_scores) == 0
    spearman = None if is_constant else float(spearmanr(scores, refit_scores).statistic)
    return SeedStability(spearman, len(np.intersect1d(top_indices, refit_top_indices)) / top_count)


def _bin_by_snr(snr: Doubles) -> list[_SnrBin]:
    """Split the hosts into equally populated bins, or into one bin if any S/N is unknown."""
    order = np.argsort(snr)
    if np.isnan(snr).any():
        return [_SnrBin(order, None, None)]
    return [
        _SnrBin(indices, float(snr[indices[0]]), float(snr[indices[-1]]))
        for indices in np.array_split(order, SNR_BIN_COUNT)
        if len(indices)
    ]
