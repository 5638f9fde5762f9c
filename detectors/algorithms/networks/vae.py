"""Training of an InfoVAE in Keras."""

from collections.abc import Sequence

import numpy as np

from oddsky.detectors.algorithms.networks.backend import Tensor, keras, tf
from oddsky.detectors.algorithms.networks.training import draw_layer_seed, train_network
from oddsky.detectors.algorithms.networks.vae_model import MultilayerPerceptron, Vae, VaeSettings
from oddsky.detectors.algorithms.weighted_pca import PrincipalComponents
from oddsky.detectors.dataset import ProgressTracker, no_progress
from oddsky.schema.records import Floats

PCA_SAMPLE_SIZE = 8_000
INITIAL_LOG_VARIANCE = -4.0
LOG_VARIANCE_RANGE = (-20, 4)


def train_vae(
    values: Floats,
    weights: Floats,
    settings: VaeSettings,
    seed: int,
    track_progress: ProgressTracker = no_progress,
) -> Vae:
    """Train a network to reconstruct rows.

    Args:
        values: `[row, column]` finite values.
        weights: The weights of their squared errors; zero for missing values.
        settings: The architecture, the loss and the schedule.
        seed: The seed for all random draws.
        track_progress: Displays the progress.
    """
    rng = np.random.default_rng(seed)
    split = settings.schedule.split_examples(len(values), rng)
    arrays = [values, weights]
    components = encoder_shortcut = decoder_shortcut = None
    if settings.components:
        pca_rows = split.training[:PCA_SAMPLE_SIZE]
        components = PrincipalComponents.fit(values[pca_rows], weights[pca_rows], settings.components)
        arrays.append(components.transform(values, weights))
        # Initially, the latent means are the leading coefficients.
        selection = np.eye(settings.components, settings.latents, dtype=np.float32)
        encoder_shortcut, decoder_shortcut = np.hstack([selection, np.zeros_like(selection)]), selection.T
    input_width = settings.components or values.shape[1]
    encoder_widths = [input_width, *settings.hidden, 2 * settings.latents]
    decoder_widths = [settings.latents, *reversed(settings.hidden), input_width]
    encoder = _TrainablePerceptron(encoder_widths, encoder_shortcut, rng)
    decoder = _TrainablePerceptron(decoder_widths, decoder_shortcut, rng)
    encoder.model.layers[-1].bias.assign(np.repeat([0, INITIAL_LOG_VARIANCE], settings.latents))

    def compute_loss(
        values: Tensor, weights: Tensor, coefficients: Tensor = None, *, seed: Tensor
    ) -> dict[str, Tensor]:
        mean, log_variance = tf.split(encoder(coefficients if components else values), 2, axis=1)
        log_variance = tf.clip_by_value(log_variance, *LOG_VARIANCE_RANGE)
        latents = mean + tf.exp(log_variance / 2) * tf.random.stateless_normal(tf.shape(mean), seed)
        outputs = decoder(latents)
        reconstruction = components.reconstruct(outputs) if components else outputs
        return {
            "reconstruction": tf.reduce_mean(tf.reduce_sum(weights * (values - reconstruction) ** 2, axis=1)),
            "KL": (1 - settings.alpha) * compute_kl_divergence(mean, log_variance),
            "MMD": (settings.alpha + settings.mmd_lambda - 1) * compute_prior_mmd(latents),
        }

    variables = encoder.variables + decoder.variables
    history = train_network(variables, compute_loss, arrays, split, settings.schedule, rng, track_progress)
    return Vae(components, encoder.export_weights(), decoder.export_weights(), history)


def compute_kl_divergence(mean: Tensor, log_variance: Tensor) -> Tensor:
    """Return the mean KL divergence of Gaussians from the unit Gaussian (Formsma 2020, equation 7).

    Args:
        mean: `[row, latent]` means.
        log_variance: `[row, latent]` natural logs of the variances.
    """
    return tf.reduce_mean(tf.reduce_sum(mean**2 + tf.exp(log_variance) - 1 - log_variance, axis=1)) / 2


def compute_prior_mmd(latents: Tensor) -> Tensor:
    """Return a batch's maximum mean discrepancy from the unit Gaussian (Formsma 2020, equations 8 and 9).

    The kernel's variance is half the number of latents, so that its value for a typical pair is near
    neither 0 nor 1. The two terms that involve the prior are exact integrals, and no row is paired with
    itself, so the estimate is unbiased at any batch size.

    Args:
        latents: `[row, latent]` vectors; at least two.
    """
    row_count, latent_count = tf.cast(tf.shape(latents)[0], tf.float32), latents.shape[1]
    variance = latent_count / 2
    squared_norms = tf.reduce_sum(latents**2, axis=1)
    squared_distances = (
        squared_norms[:, None] + squared_norms[None, :] - 2 * tf.matmul(latents, latents, transpose_b=True)
    )
    kernel_sum = tf.reduce_sum(tf.exp(-squared_distances / (2 * variance)))
    batch_term = (kernel_sum - row_count) / (row_count * (row_count - 1))
    prior_term = (variance / (variance + 2)) ** (latent_count / 2)
    cross_factor = (variance / (variance + 1)) ** (latent_count / 2)
    cross_terms = cross_factor * tf.exp(-squared_norms / (2 * variance + 2))
    return batch_term + prior_term - 2 * tf.reduce_mean(cross_terms)


class _TrainablePerceptron:
    """A `MultilayerPerceptron` in Keras. If it has a shortcut, the output of its layers is initially zero."""

    def __init__(self, widths: Sequence[int], shortcut: Floats | None, rng: np.random.Generator) -> None:
        input_width, *hidden_widths, output_width = widths
        self.model = keras.Sequential([keras.Input([input_width])])
        for width in hidden_widths:
            initialiser = keras.initializers.HeUniform(draw_layer_seed(rng))
            self.model.add(keras.layers.Dense(width, "relu", kernel_initializer=initialiser))
        initialiser = keras.initializers.GlorotUniform(draw_layer_seed(rng)) if shortcut is None else "zeros"
        self.model.add(keras.layers.Dense(output_width, kernel_initializer=initialiser))
        self.shortcut = None if shortcut is None else keras.Variable(shortcut, dtype="float32")
        self.variables = self.model.trainable_variables + ([] if shortcut is None else [self.shortcut])

    def __call__(self, rows: Tensor) -> Tensor:
        return self.model(rows) + (0 if self.shortcut is None else tf.matmul(rows, self.shortcut))

    def export_weights(self) -> MultilayerPerceptron:
        """Copy the current weights to NumPy arrays."""
        weights = self.model.get_weights()
        shortcut = None if self.shortcut is None else self.shortcut.numpy()
        return MultilayerPerceptron(
            kernels=tuple(weights[::2]), biases=tuple(weights[1::2]), shortcut=shortcut
        )
