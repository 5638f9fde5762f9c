"""spectrum_vae: the reconstruction error of an InfoVAE (Formsma 2020, section 3.2)."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np
from scipy.ndimage import uniform_filter1d

from oddsky.detectors.algorithms.networks.schedule import EPOCH_RANGE, TrainingSchedule
from oddsky.detectors.algorithms.networks.vae_model import Vae, VaeSettings
from oddsky.detectors.base import Choices, Detector, Model, Preset, Scores
from oddsky.detectors.dataset import Batch, Dataset, name_settings_in_errors
from oddsky.detectors.preprocessing.spectra import (
    REST_CHOICES,
    THESIS_PREPROCESSING,
    RestFrameFlux,
    get_spectrum_and_z,
)
from oddsky.detectors.serialization.model_file import storable
from oddsky.detectors.serialization.validation import require_equal
from oddsky.schema.enums import Modality
from oddsky.schema.records import Doubles, Floats, Source

MIN_TRAINING_SPECTRA = 100
CALIBRATION_ERROR = 0.03  # of the flux: added to each pixel's error, so that bright spectra do not dominate
REASON_WIDTH_ANGSTROM = 12.0  # the residual is smoothed over this width to locate its largest feature

PAPER_NETWORK = VaeSettings(
    TrainingSchedule(batch_size=2_048, learning_rate=1e-4, epochs=1_000), hidden=(1_000, 500, 100)
)
DEFAULT_NETWORK = VaeSettings(
    TrainingSchedule(
        batch_size=64,
        learning_rate=1e-3,
        epochs=40,
        steps_per_epoch=50,
        patience=15,
        anneal=True,
        most_examples=20_000,
    ),
    hidden=(128, 64),
    mmd_lambda=1_000,
    components=16,
)


class WeightedSpectra(NamedTuple):
    """The network's inputs.

    Attributes:
        flux: `[spectrum, pixel]` flux in units of `scale`.
        weights: The weight of each pixel's squared reconstruction error.
        scale: Each spectrum's median flux, in its original unit.
    """

    flux: Floats
    weights: Floats
    scale: Doubles


@storable("vae_input", calibration_error=CALIBRATION_ERROR)
class VaeInput:
    """The preprocessing of spectra for the network.

    Attributes:
        features: The grid, and the selection of pixels.
        weighted: Whether spectra are binned and weighted by their errors, or smoothed and unweighted.
    """

    features: RestFrameFlux
    weighted: bool

    def prepare_spectra(self, batch: Batch) -> WeightedSpectra:
        """Return the network's inputs for `batch`, whose sources must have no rejection reason."""
        if not self.weighted:
            return WeightedSpectra(*self.features.smooth_spectra(batch))
        flux, ivar, scale = self.features.resample(batch)
        return WeightedSpectra(flux, ivar / (1 + ivar * (CALIBRATION_ERROR * flux) ** 2), scale)


@storable("spectrum_vae_model")
class VaeModel(Model):
    """The fitted model of spectrum_vae.

    Attributes:
        input: The preprocessing of spectra.
        vae: The trained network.
    """

    input: VaeInput
    vae: Vae

    def validate(self) -> None:
        """Raise ValueError unless the network takes the rows and the weights that `input` prepares."""
        require_equal("vae.row_length", self.vae.row_length, self.input.features.pixels)
        if self.vae.components:
            require_equal("input.weighted", self.input.weighted, True)

    @property
    def rest_wavelength(self) -> Doubles:
        """The rest wavelength of each decoded flux, in air, in angstroms."""
        return self.input.features.grid

    def get_rejection_reason(self, source: Source) -> str | None:
        """Return why `source` cannot be encoded, or None if it can."""
        return self.input.features.get_rejection_reason(source)

    def encode(self, batch: Batch) -> Floats:
        """Return the `[spectrum, latent]` means for `batch`."""
        flux, weights, _ = self.input.prepare_spectra(batch)
        return self.vae.encode(flux, weights)

    def reconstruct(self, source: Source) -> Doubles:
        """Return the model at each pixel of `source`, in its flux unit; NaN outside the grid."""
        spectrum, z = get_spectrum_and_z(source)
        flux, weights, scale = self.input.prepare_spectra([source])
        model = self.vae.decode(self.vae.encode(flux, weights))[0] * scale[0]
        rest_wavelength = spectrum.air_wavelength / (1 + z)
        return np.asarray(np.interp(rest_wavelength, self.rest_wavelength, model, left=np.nan, right=np.nan))

    def score(self, batch: Batch) -> Scores:
        """Score `batch` by chi-square per covered pixel or, if unweighted, by the thesis's equation 6.

        The embedding is the latent mean.
        """
        return Scores.score_usable_sources(batch, self.get_rejection_reason, self._score_batch)

    def _score_batch(self, batch: Batch) -> Scores:
        flux, weights, _ = self.input.prepare_spectra(batch)
        latents = self.vae.encode(flux, weights)
        residuals = (flux - self.vae.decode(latents)) * np.sqrt(weights, dtype=float)
        if self.input.weighted:
            scores = (residuals**2).sum(axis=1) / np.count_nonzero(weights, axis=1)
        else:  # noise can make a flux negative, which the equation's square root does not allow for
            scores = np.median(residuals**2 / np.maximum(np.abs(flux), 1e-6), axis=1)
        return Scores(scores, self._describe_residuals(residuals), latents)

    def _describe_residuals(self, residuals: Doubles) -> list[str]:
        grid = self.rest_wavelength
        odd_width = round(REASON_WIDTH_ANGSTROM / (grid[1] - grid[0])) // 2 * 2 + 1
        smoothed = uniform_filter1d(residuals, odd_width)
        if self.input.weighted:
            smoothed *= np.sqrt(odd_width)
        unit = "sigma" if self.input.weighted else "x its median"
        return [
            f"flux at {grid[peak]:.0f} A rest is {abs(row[peak]):.1f} {unit} "
            f"{'above' if row[peak] > 0 else 'below'} the model"
            for row, peak in zip(smoothed, np.abs(smoothed).argmax(axis=1), strict=True)
        ]


@dataclass(frozen=True)
class SpectrumAutoencoder(Detector):
    """Finds spectra that a few latent variables cannot describe.

    Attributes:
        input: The preprocessing of spectra.
        network: The network's architecture and training schedule.
    """

    name: ClassVar[str] = "spectrum_vae"
    modality: ClassVar[Modality] = "spectrum"
    choices: ClassVar[Mapping[str, Choices]] = {
        "pixels": (1_000, 8_000),
        "latents": range(1, DEFAULT_NETWORK.components + 1),
        "mmd_lambda": range(1, 1_000_001),
        "epochs": EPOCH_RANGE,
        **REST_CHOICES,
    }

    input: VaeInput
    network: VaeSettings

    @classmethod
    def from_preset(cls, preset: Preset) -> Self:
        """Return the thesis's 8,000-input network for `preset` "paper", or a small one of 1,000, weighted."""
        if preset == "paper":
            return cls(VaeInput(THESIS_PREPROCESSING, weighted=False), PAPER_NETWORK)
        return cls(VaeInput(RestFrameFlux(), weighted=True), DEFAULT_NETWORK)

    def fit(self, dataset: Dataset, *, seed: int) -> VaeModel:
        """Train the network on a sample of `dataset`, with the random `seed`.

        Raises:
            TooFewSourcesError: If fewer than MIN_TRAINING_SPECTRA are usable in the rest range.
        """
        sample = dataset.sample_randomly(self.network.schedule.most_examples, np.random.default_rng(seed))
        with name_settings_in_errors(**asdict(self.input.features.limits)):
            features = self.input.features.adapt_to_dataset(dataset)
            sample = sample.filter_usable(features.get_rejection_reason, at_least=MIN_TRAINING_SPECTRA)
        vae_input = replace(self.input, features=features)
        flux, weights, _ = sample.gather_arrays(vae_input.prepare_spectra, "Preparing")
        # With 1,000 inputs the thesis omits its first layer, which is as wide as the input.
        hidden_widths = tuple(width for width in self.network.hidden if width < features.pixels)
        network = replace(self.network, hidden=hidden_widths)

        from oddsky.detectors.algorithms.networks.vae import train_vae  # loads TensorFlow

        return VaeModel(vae_input, train_vae(flux, weights, network, seed, dataset.track))
