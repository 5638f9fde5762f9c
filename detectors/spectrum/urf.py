"""spectrum_urf: the Unsupervised Random Forest on rest-frame fluxes (Formsma 2020, section 3.1)."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import ClassVar, Self

from oddsky.detectors.algorithms.forest.model import ForestSettings
from oddsky.detectors.algorithms.forest.training import TreeParameters
from oddsky.detectors.base import Choices, Detector, Preset
from oddsky.detectors.dataset import Dataset, name_settings_in_errors
from oddsky.detectors.forest_model import ForestModel
from oddsky.detectors.preprocessing.spectra import REST_CHOICES, THESIS_PREPROCESSING, RestFrameFlux
from oddsky.schema.enums import Modality


@dataclass(frozen=True)
class SpectrumForest(Detector):
    """Finds spectra that seldom reach the same leaves as the others.

    Attributes:
        features: The conversion of spectra to feature rows.
        forest: The forest's settings.
    """

    name: ClassVar[str] = "spectrum_urf"
    modality: ClassVar[Modality] = "spectrum"
    choices: ClassVar[Mapping[str, Choices]] = REST_CHOICES

    features: RestFrameFlux
    forest: ForestSettings

    @classmethod
    def from_preset(cls, preset: Preset) -> Self:
        """Return the published 4 x 7 x 100 trees for `preset` "paper", or a quarter on smoother spectra."""
        is_paper = preset == "paper"
        trees = TreeParameters(snr_bins=4, chunks_per_bin=7, trees_per_chunk=100 if is_paper else 25)
        forest = ForestSettings(trees, divisor="own real trees", most_sources=None if is_paper else 40_000)
        return cls(THESIS_PREPROCESSING if is_paper else RestFrameFlux(), forest)

    def fit(self, dataset: Dataset, *, seed: int) -> ForestModel:
        """Train the forest on `dataset`, with the random `seed`.

        Raises:
            TooFewSourcesError: If too few spectra are usable in the rest range.
        """
        with name_settings_in_errors(**asdict(self.features.limits)):
            return ForestModel.fit(dataset, self.features.adapt_to_dataset(dataset), self.forest, seed)
