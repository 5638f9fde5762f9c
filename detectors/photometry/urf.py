"""photometry_urf: the Unsupervised Random Forest on magnitudes and colours (D'Addona et al. 2020)."""

from dataclasses import dataclass
from typing import ClassVar, Self

from oddsky.detectors.algorithms.forest.model import ForestSettings
from oddsky.detectors.algorithms.forest.training import TreeParameters
from oddsky.detectors.base import Detector, Preset
from oddsky.detectors.dataset import Dataset
from oddsky.detectors.forest_model import ForestModel
from oddsky.detectors.preprocessing.photometry import KIDS_PAPER, BandSelection
from oddsky.schema.enums import Modality

# Narrow colour loci need fine bins, which are affordable with only a few dozen features.
DEFAULT_FOREST = ForestSettings(TreeParameters(levels=256), dimensions=32, rarity=0.25)


@dataclass(frozen=True)
class PhotometryForest(Detector):
    """Finds sources whose magnitudes and colours seldom reach the same leaves as the others'.

    Attributes:
        bands: The selection of bands, and the magnitude cuts.
        forest: The forest's settings.
    """

    name: ClassVar[str] = "photometry_urf"
    modality: ClassVar[Modality] = "photometry"

    bands: BandSelection
    forest: ForestSettings = DEFAULT_FOREST

    @classmethod
    def from_preset(cls, preset: Preset) -> Self:
        """Return the paper's ugri and cuts for `preset` "paper", or every well-measured band and no cuts."""
        return cls(KIDS_PAPER if preset == "paper" else BandSelection())

    def fit(self, dataset: Dataset, *, seed: int) -> ForestModel:
        """Train the forest on `dataset`, with the random `seed`.

        Raises:
            TooFewSourcesError: If too few bands or sources are usable.
        """
        return ForestModel.fit(dataset, self.bands.select_features(dataset, seed), self.forest, seed)
