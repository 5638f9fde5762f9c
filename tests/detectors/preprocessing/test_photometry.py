"""The conversion of magnitudes to features."""

from dataclasses import replace

import numpy as np
import pytest

from oddsky.detectors.dataset import Dataset
from oddsky.detectors.preprocessing.photometry import KIDS_PAPER, BandSelection
from oddsky.schema.records import Photometry, Source

KIDS_SOURCE = Source(
    "k",
    photometry=Photometry(
        ("u", "g", "r", "i", "z"),
        mag=np.float32([23, 21.5, 20, 19.75, 19]),
        aperture_mag=np.float32([23, 21.5, 20, 19, 18]),
        extinction=np.float32([0.5, 0.25, 0.125, 0, 0]),
    ),
)


def create_source(*magnitudes):
    return replace(KIDS_SOURCE, photometry=replace(KIDS_SOURCE.photometry, mag=np.float32(magnitudes)))


@pytest.fixture
def paper_features():
    return KIDS_PAPER.select_features(Dataset.from_sources([KIDS_SOURCE]), seed=0)


def test_paper_preset_has_36_features(paper_features):
    [row] = paper_features.compute_features([KIDS_SOURCE])
    values = dict(zip(paper_features.names, row, strict=True))
    assert len(values) == 36
    assert (values["g"], values["u-r"], values["u/r"]) == (21.5, 3, pytest.approx(23 / 20))
    assert (values["u (aperture)"], values["u-g (aperture)"], values["i (aperture)-i"]) == (22.5, 1.25, -0.75)


@pytest.mark.parametrize(
    ("magnitudes", "expected_reason"),
    [
        ((23, 22, 21.9, 16.1, np.nan), None),
        ((23, 22, 22, 21, 20), "r = 22.00 is outside the cut 16 < r < 22"),
        ((23, 22, 21, 15, 20), "i = 15.00 is outside the cut 16 < i < 22"),
        ((np.nan, 22, 21, 20, 20), "no magnitude in u"),
    ],
)
def test_paper_preset_rejects_faint_bright_and_incomplete_sources(
    paper_features, magnitudes, expected_reason
):
    assert paper_features.get_rejection_reason(create_source(*magnitudes)) == expected_reason


def test_default_selection_drops_band_that_most_sources_lack():
    dataset = Dataset.from_sources([create_source(np.nan, 22, 21, 20, 20)] * 3 + [KIDS_SOURCE])
    assert BandSelection().select_features(dataset, seed=0).bands == ("g", "r", "i", "z")
