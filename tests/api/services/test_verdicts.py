"""Verdicts, and the proposals that follow from them."""

import numpy as np
import pytest

from oddsky.api import InvalidInputError, NotFoundError
from oddsky.detectors.reranking import predict_relevance
from tests.helpers import digest_views, fetch_rows, invoke_cli, run_oddsky

SOURCE_NAME = "SIM_Y1_001_001"


def compute_mean_shift(names, old_order, new_order):
    return np.mean([new_order.index(name) - old_order.index(name) for name in names])


def test_latest_verdict_of_each_author_is_current_and_history_is_kept(ranked_catalogue):
    run_oddsky(
        "verdict",
        SOURCE_NAME,
        "Interesting",
        "--tag",
        "lens",
        "--note",
        "=1+1",
        on=ranked_catalogue,
        ODDSKY_AUTHOR="a",
    )
    ranked_catalogue.verdict(SOURCE_NAME, "ordinary", author="b")
    ranked_catalogue.verdict(SOURCE_NAME, "artifact", author="b")
    assert fetch_rows(ranked_catalogue, "SELECT author, verdict, note FROM verdicts") == [
        ("a", "interesting", "=1+1"),
        ("b", "artefact", None),
    ]
    history = ranked_catalogue.verdict(SOURCE_NAME, undo=True, author="a")
    assert history["author"].tolist() == ["a", "b", "b", "a"]
    assert fetch_rows(ranked_catalogue, "SELECT author FROM verdicts") == [("b",)]


@pytest.mark.parametrize(
    ("name", "options", "error_type", "message"),
    [
        ("nobody", {"verdict": "ordinary"}, NotFoundError, "Unknown name"),
        (SOURCE_NAME, {"verdict": "odd"}, InvalidInputError, "Unknown verdict"),
        (SOURCE_NAME, {"verdict": "ordinary", "undo": True}, InvalidInputError, "combined with --undo"),
        (SOURCE_NAME, {"tag": "lens"}, InvalidInputError, "need a verdict"),
        (SOURCE_NAME, {"verdict": "ordinary", "tag": "x" * 201}, InvalidInputError, "tag .* got 201"),
    ],
)
def test_invalid_verdict_is_rejected(ranked_catalogue, name, options, error_type, message):
    with pytest.raises(error_type, match=message):
        ranked_catalogue.verdict(name, **options)


def test_proposals_follow_verdicts_and_change_no_score(ranked_catalogue):
    original_digests = digest_views(ranked_catalogue)
    ranking = ranked_catalogue.top(400, survey="gama")["name"].tolist()
    assert ranked_catalogue.propose(50, survey="gama")["name"].tolist() == ranking[:50]

    neighbours = ranked_catalogue.similar(ranking[150], 20)["name"].tolist()
    interesting_names, held_out_names = neighbours[::2], neighbours[1::2]
    for name in interesting_names:
        ranked_catalogue.verdict(name, "interesting", tag="mine")
    ordinary_names = [name for name in ranking[::20] if name not in neighbours]
    for name in ordinary_names:
        ranked_catalogue.verdict(name, "ordinary")

    proposals = ranked_catalogue.propose(400, survey="gama")["name"].tolist()
    assert set(ranking) - set(proposals) == {*interesting_names, *ordinary_names}
    unjudged_ranking = [name for name in ranking if name in proposals]
    assert compute_mean_shift(held_out_names, unjudged_ranking, proposals) < -20
    other_tag_proposals = ranked_catalogue.propose(400, survey="gama", tag="another")["name"].tolist()
    assert compute_mean_shift(held_out_names, unjudged_ranking, other_tag_proposals) >= 0
    assert digest_views(ranked_catalogue) == original_digests
    assert proposals[0] in invoke_cli(ranked_catalogue, "propose", "--survey", "gama")


@pytest.mark.parametrize("informative_input", ["vectors", "reasons"])
def test_100_verdicts_double_precision_for_one_anomaly_class(informative_input):
    anomaly_count, class_count, target_class, verdict_count = 800, 8, 3, 100
    rng = np.random.default_rng(0)
    ranks = np.arange(1, 20_001)
    is_anomaly = ranks <= anomaly_count
    classes = np.where(is_anomaly, rng.integers(class_count, size=len(ranks)), -1)
    vectors = rng.normal(size=(len(ranks), class_count))
    line_wavelengths = np.full(anomaly_count, 4000.0)
    if informative_input == "vectors":
        vectors[is_anomaly, classes[is_anomaly]] += 4
    else:
        line_wavelengths *= 1.12 ** classes[is_anomaly]
    reasons = {
        index: f"a line at {wavelength:.0f} A rest" for index, wavelength in enumerate(line_wavelengths)
    }
    is_target = classes == target_class
    verdicts = {index: float(is_target[index]) for index in range(verdict_count)}

    relevance = predict_relevance(np.float32(vectors), ranks, reasons, verdicts)
    proposed_indices = verdict_count + np.argsort(-relevance[verdict_count:])[:100]
    baseline_count = np.count_nonzero(is_target[verdict_count : verdict_count + 100])
    assert np.count_nonzero(is_target[proposed_indices]) >= 2 * baseline_count > 0
