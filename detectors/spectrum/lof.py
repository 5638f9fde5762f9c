"""spectrum_lof: the local outlier factor among the autoencoder's latent means (Formsma 2020, 3.2.4)."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from oddsky.detectors.algorithms.density import LocalOutlierFactor
from oddsky.detectors.base import Detector, Model, Preset, Scores
from oddsky.detectors.dataset import Batch, Dataset
from oddsky.detectors.serialization.model_file import storable
from oddsky.detectors.serialization.validation import require_equal
from oddsky.detectors.spectrum.vae import MIN_TRAINING_SPECTRA, SpectrumAutoencoder, VaeModel
from oddsky.schema.enums import Modality


@storable("spectrum_lof_model")
class LofModel(Model):
    """The fitted model of spectrum_lof.

    Attributes:
        autoencoder: The model of spectrum_vae, which encodes spectra.
        lof: The latent means of the reference sample, and their local densities.
    """

    autoencoder: VaeModel
    lof: LocalOutlierFactor

    def validate(self) -> None:
        """Raise ValueError unless the reference points are in the autoencoder's latent space."""
        column_count = self.lof.index.points.shape[1]
        require_equal("the column count of lof.index.points", column_count, self.autoencoder.vae.latent_count)

    def score(self, batch: Batch) -> Scores:
        """Score `batch` by the natural log of the local outlier factor: about 0 for a typical spectrum."""
        return Scores.score_usable_sources(batch, self.autoencoder.get_rejection_reason, self._score_batch)

    def _score_batch(self, batch: Batch) -> Scores:
        factors = self.lof.compute_factor(self.autoencoder.encode(batch))
        reasons = [f"{factor:.1f} x as isolated as its neighbours in the latent space" for factor in factors]
        return Scores(np.log(factors), reasons)


@dataclass(frozen=True)
class SpectrumLof(Detector):
    """Finds spectra in sparse regions of the autoencoder's latent space.

    Attributes:
        neighbours: The neighbour count of the density estimate.
        most_examples: The maximum size of the reference sample.
    """

    name: ClassVar[str] = "spectrum_lof"
    modality: ClassVar[Modality] = "spectrum"
    dependencies: ClassVar[tuple[str, ...]] = (SpectrumAutoencoder.name,)

    neighbours: int = 20  # scikit-learn's default; the thesis specifies no other
    most_examples: int = 200_000

    @classmethod
    def from_preset(cls, preset: Preset) -> Self:
        """Return the detector for `preset`, which sets the size of the reference sample."""
        return cls() if preset == "paper" else cls(most_examples=40_000)

    def fit(self, dataset: Dataset, *, seed: int) -> LofModel:
        """Encode a reference sample of `dataset`, drawn with `seed`, and estimate its local densities.

        Raises:
            TooFewSourcesError: If fewer than MIN_TRAINING_SPECTRA are usable.
        """
        autoencoder = dataset.models[SpectrumAutoencoder.name]
        assert isinstance(autoencoder, VaeModel)
        sample = dataset.sample_randomly(self.most_examples, np.random.default_rng(seed))
        sample = sample.filter_usable(autoencoder.get_rejection_reason, at_least=MIN_TRAINING_SPECTRA)
        [latents] = sample.gather_arrays(lambda batch: [autoencoder.encode(batch)], "Encoding")
        return LofModel(autoencoder, LocalOutlierFactor.fit(latents, self.neighbours))
