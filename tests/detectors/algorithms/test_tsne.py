"""t-SNE maps, against scikit-learn's."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.manifold import TSNE, trustworthiness
from sklearn.neighbors import KNeighborsClassifier

from oddsky.detectors.algorithms.tsne import TsneMap
from tests.helpers import fetch_rows


def test_map_is_as_trustworthy_as_scikit_learn_and_classifies_new_points():
    vectors, labels = load_digits(return_X_y=True)
    landmarks, new_vectors = np.split(np.float32(vectors), [800])
    landmark_labels, new_labels = np.split(labels, [800])
    tsne_map = TsneMap.fit(landmarks)
    reference_trustworthiness = trustworthiness(landmarks, TSNE().fit_transform(landmarks))
    assert trustworthiness(landmarks, tsne_map.transform(landmarks)) > reference_trustworthiness - 0.005
    classifier = KNeighborsClassifier().fit(tsne_map.positions, landmark_labels)
    assert classifier.score(tsne_map.transform(new_vectors), new_labels) > 0.92


def test_identical_vectors_get_finite_positions():
    vectors = np.ones((30, 4), np.float32)
    assert np.isfinite(TsneMap.fit(vectors).transform(vectors)).all()


def test_every_latent_vector_has_map_coordinates(trained_catalogue):
    vector_counts = fetch_rows(
        trained_catalogue, "SELECT space, count(*) FROM latents GROUP BY space ORDER BY space"
    )
    position_counts = fetch_rows(
        trained_catalogue, "SELECT space, count(map_x + map_y) FROM maps GROUP BY space ORDER BY space"
    )
    assert vector_counts
    assert position_counts == vector_counts
