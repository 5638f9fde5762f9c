"""Scores from oddsky's detectors and from other libraries, and metrics of a ranking."""

import numpy as np
from scipy.stats import spearmanr
from sklearn.decomposition import PCA
from sklearn.ensemble import IsolationForest
from sklearn.neighbors import LocalOutlierFactor
from sklearn.preprocessing import scale

from oddsky.detectors.dataset import Dataset
from oddsky.detectors.flags import Flags, apply_flags
from oddsky.detectors.registry import DETECTORS
from oddsky.detectors.settings import apply_settings
from oddsky.schema.records import Source

PCA_COMPONENT_COUNT = 30


def compute_scores(
    detector_name: str, sources: list[Source], flags: Flags | None = None, preset="default", **changes
) -> np.ndarray:
    """Fit a detector, and return its score for each source: NaN where the source is excluded.

    Args:
        detector_name: A registered detector.
        sources: The sources to fit and score.
        flags: Flags to apply first, by index into `sources`.
        preset: `default` or `paper`.
        **changes: Settings, as for `oddsky detect --set`.
    """
    dataset, _ = apply_flags(Dataset.from_sources(sources), flags or {})
    detector = apply_settings(DETECTORS[detector_name].from_preset(preset), changes)
    model, scores = detector.fit(dataset, seed=0), np.full(len(sources), np.nan)
    scores[dataset.keys] = np.concatenate([model.score(batch).score for batch in dataset.iter_batches()])
    return scores


def compute_library_scores(features: np.ndarray) -> dict[str, np.ndarray]:
    """Return each library detector's scores at its default settings.

    The `[source, feature]` array `features` is standardised or, if it is wide, reduced by PCA.
    """
    from pyod.models.ecod import ECOD
    from pyod.models.knn import KNN

    features = (
        PCA(PCA_COMPONENT_COUNT, random_state=0).fit_transform(features)
        if features.shape[1] > PCA_COMPONENT_COUNT
        else scale(np.float64(features))
    )
    return {
        "scikit-learn IsolationForest": -IsolationForest(random_state=0)
        .fit(features)
        .score_samples(features),
        "scikit-learn LOF": -LocalOutlierFactor().fit(features).negative_outlier_factor_,
        "PyOD ECOD": ECOD().fit(features).decision_scores_,
        "PyOD kNN": KNN().fit(features).decision_scores_,
    }


def is_in_top(scores: np.ndarray, top_fraction: float) -> np.ndarray:
    """Return a mask of the highest `top_fraction` of `scores`. Excluded sources count towards the total."""
    top_indices = np.argsort(-scores, kind="stable")[: round(top_fraction * len(scores))]
    return np.isin(np.arange(len(scores)), top_indices) & ~np.isnan(scores)


def compute_top_recall(scores: np.ndarray, is_anomaly: np.ndarray, top_fraction: float) -> float:
    """Return the fraction of the sources in the mask `is_anomaly` that rank in the `top_fraction`."""
    return float(is_in_top(scores, top_fraction)[is_anomaly].mean())


def compute_spearman(scores: np.ndarray, values: object) -> float:
    """Return Spearman's correlation of `scores` with `values`, among the ranked sources."""
    return float(spearmanr(scores, values, nan_policy="omit").statistic)
