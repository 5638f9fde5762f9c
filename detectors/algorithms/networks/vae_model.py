"""A variational autoencoder's settings and weights. Inference needs only NumPy."""

from itertools import pairwise
from typing import Annotated

import numpy as np

from oddsky.detectors.algorithms.networks.schedule import TrainingHistory, TrainingSchedule
from oddsky.detectors.algorithms.weighted_pca import PrincipalComponents
from oddsky.detectors.serialization.model_file import storable
from oddsky.detectors.serialization.validation import Shape, require_equal
from oddsky.schema.records import Floats

LAYER_WIDTH_RANGE = range(1, 20_001)
Kernel = Annotated[Floats, Shape(LAYER_WIDTH_RANGE, LAYER_WIDTH_RANGE)]
Bias = Annotated[Floats, Shape(LAYER_WIDTH_RANGE)]


@storable("vae_settings")
class VaeSettings:
    """The settings of an InfoVAE (Zhao, Song & Ermon 2017), with the loss of Formsma (2020), equation 5.

    Attributes:
        schedule: The training schedule.
        hidden: The widths of the encoder's ReLU layers. The decoder has them in reverse order.
        latents: The length of a latent vector.
        alpha: The KL term has the weight `1 - alpha`.
        mmd_lambda: The MMD term has the weight `alpha + mmd_lambda - 1`, relative to one row's sum of
            squared errors.
        components: If not zero, the network's inputs and outputs are this many weighted PCA coefficients
            instead of a row's values, which lets the encoder allow for errors and missing values. Linear
            shortcuts then connect the leading coefficients to the latents.
    """

    schedule: TrainingSchedule
    hidden: tuple[int, ...]
    latents: int = 6
    alpha: float = 0.0
    mmd_lambda: float = 10.0
    components: int = 0


@storable("multilayer_perceptron")
class MultilayerPerceptron:
    """Dense layers with ReLU activations between them.

    Attributes:
        kernels: Each layer's `[input, output]` weights.
        biases: Each layer's biases.
        shortcut: The `[input, output]` weights of a linear path that bypasses all layers, or None.
    """

    kernels: Annotated[tuple[Kernel, ...], Shape("layer")]
    biases: Annotated[tuple[Bias, ...], Shape("layer")]
    shortcut: Kernel | None

    def validate(self) -> None:
        """Raise ValueError unless each layer takes the outputs of the previous one."""
        widths = [self.input_width, *map(len, self.biases)]
        shapes = [kernel.shape for kernel in self.kernels]
        require_equal("the shapes of kernels", shapes, list(pairwise(widths)))
        if self.shortcut is not None:
            require_equal("the shape of shortcut", self.shortcut.shape, (self.input_width, self.output_width))

    @property
    def input_width(self) -> int:
        """The number of inputs."""
        return len(self.kernels[0])

    @property
    def output_width(self) -> int:
        """The number of outputs."""
        return len(self.biases[-1])

    def __call__(self, rows: Floats) -> Floats:
        """Return the `[row, output]` values for `[row, input]` values."""
        outputs = rows @ self.kernels[0] + self.biases[0]
        for kernel, bias in zip(self.kernels[1:], self.biases[1:], strict=True):
            outputs = np.maximum(outputs, 0) @ kernel + bias
        return outputs if self.shortcut is None else outputs + rows @ self.shortcut


@storable("vae_network")
class Vae:
    """A trained variational autoencoder.

    Attributes:
        components: The PCA whose coefficients the network encodes, or None if it encodes the values.
        encoder: Outputs the latent means, followed by their log variances.
        decoder: Maps latent vectors back to the encoder's inputs.
        history: The losses during training.
    """

    components: PrincipalComponents | None
    encoder: MultilayerPerceptron
    decoder: MultilayerPerceptron
    history: TrainingHistory

    def validate(self) -> None:
        """Raise ValueError unless the widths of the encoder, the decoder and the components agree."""
        width = self.decoder.output_width
        require_equal("encoder.input_width", self.encoder.input_width, width)
        require_equal("encoder.output_width", self.encoder.output_width, 2 * self.latent_count)
        if self.components:
            require_equal("the length of components.axes", len(self.components.axes), width)

    @property
    def row_length(self) -> int:
        """The length of the rows that it encodes and decodes."""
        return len(self.components.mean) if self.components else self.decoder.output_width

    @property
    def latent_count(self) -> int:
        """The length of a latent vector."""
        return self.decoder.input_width

    def encode(self, values: Floats, weights: Floats) -> Floats:
        """Return the `[row, latent]` means, without sampling.

        Args:
            values: `[row, column]` finite values.
            weights: Their inverse variances, which are ignored if there are no `components`.
        """
        inputs = self.components.transform(values, weights) if self.components else values
        return self.encoder(inputs)[:, : self.latent_count]

    def decode(self, latents: Floats) -> Floats:
        """Return the `[row, column]` values that `[row, latent]` vectors represent."""
        outputs = self.decoder(latents)
        return self.components.reconstruct(outputs) if self.components else outputs
