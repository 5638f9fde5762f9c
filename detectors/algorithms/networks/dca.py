"""Training and inference of a disentangled convolutional autoencoder (DCA) in Keras."""

import math
from collections.abc import Callable

import numpy as np

from oddsky.detectors.algorithms.gaussian_mixtures import PSF_GAUSSIAN_COUNT, interpolate_moffat_mixture
from oddsky.detectors.algorithms.networks.backend import Tensor, keras, tf
from oddsky.detectors.algorithms.networks.dca_model import (
    ASINH_SOFTENING,
    MODEL_ERROR,
    PARAMETER_COUNTS,
    STAMPS_PER_CALL,
    Dca,
    DcaSettings,
    TrainingExamples,
)
from oddsky.detectors.algorithms.networks.profiles import compute_profile_parameters, render_profiles
from oddsky.detectors.algorithms.networks.training import draw_layer_seed, train_network
from oddsky.detectors.dataset import ProgressTracker, no_progress
from oddsky.schema.records import Floats

PIXEL_AXES = (1, 2)
SQUARED_ERROR_FLOOR = 1e-3  # keeps the log of a perfect fit's error finite
MIN_TOTAL_WEIGHT = 1e-20  # prevents division by zero for a fully masked stamp
MIN_PIXEL_RANGE = 1e-6  # prevents division by zero for a constant stamp


def train_dca(
    examples: TrainingExamples,
    settings: DcaSettings,
    seed: int,
    track_progress: ProgressTracker = no_progress,
) -> Dca:
    """Train an encoder to predict the profile that best reconstructs each stamp. No labels are needed.

    Args:
        examples: Square stamps, all of one size.
        settings: The architecture, the profile and the schedule.
        seed: The seed for all random draws.
        track_progress: Displays the progress.
    """
    rng, side = np.random.default_rng(seed), examples.pixels.shape[1]
    network = DcaNetwork(settings, side, rng)

    def compute_loss(pixels: Tensor, weights: Tensor, psf: Tensor, *, seed: Tensor) -> dict[str, Tensor]:
        pixels, weights = _apply_random_symmetry([pixels, weights], seed)
        _, losses = network.decode_profiles(network.encode_stamps(pixels, psf), pixels, weights, psf)
        if settings.noise_weighted:
            # The log gives a faint galaxy as much influence as a bright one.
            losses = tf.math.log(losses + SQUARED_ERROR_FLOOR)
        return {"reconstruction": tf.reduce_mean(losses)}

    split = settings.schedule.split_examples(len(examples.pixels), rng)
    variables, arrays = network.encoder.trainable_variables, _prepare_inputs(examples)
    history = train_network(variables, compute_loss, arrays, split, settings.schedule, rng, track_progress)
    return Dca(settings, side, tuple(network.encoder.get_weights()), history)


class DcaNetwork:
    """The convolutional encoder and the analytic decoder, as operations on tensors.

    Args:
        settings: The architecture and the profile.
        side: The stamps' side, in pixels.
        rng: Seeds the initial weights.

    Attributes:
        encoder: The Keras model, which has all the trainable variables.
    """

    def __init__(self, settings: DcaSettings, side: int, rng: np.random.Generator) -> None:
        self._settings, self._side = settings, side
        image, seeing = keras.Input([side, side, 1]), keras.Input([1])
        features = image
        for channel_count in settings.get_block_channels(side):
            for stride in settings.block_strides:
                features = keras.layers.Conv2D(
                    channel_count,
                    settings.kernel,
                    strides=stride,
                    padding="same",
                    activation="relu",
                    kernel_initializer=keras.initializers.HeUniform(draw_layer_seed(rng)),
                )(features)
            if settings.pooling:
                features = keras.layers.MaxPooling2D(2)(features)
        features = keras.layers.Flatten()(features)
        for width in settings.hidden:
            initialiser = keras.initializers.HeUniform(draw_layer_seed(rng))
            features = keras.layers.Concatenate()([features, seeing])
            features = keras.layers.Dense(width, "relu", kernel_initializer=initialiser)(features)
        outputs = keras.layers.Dense(PARAMETER_COUNTS[settings.profile], kernel_initializer="zeros")(features)
        self.encoder = keras.Model([image, seeing], outputs)

    def encode_stamps(self, pixels: Tensor, psf: Tensor) -> dict[str, Tensor]:
        """Return each stamp's profile parameters, as `compute_profile_parameters` names them.

        Args:
            pixels: `[stamp, y, x]` fluxes, in units of the noise.
            psf: `[stamp, 2, Gaussian]` mixtures: flux fractions, and variances in square pixels.
        """
        if self._settings.noise_weighted:
            margin = self._side // 4
            peak = tf.reduce_max(pixels[:, margin:-margin, margin:-margin], PIXEL_AXES, keepdims=True)
            image = tf.asinh(pixels / tf.maximum(ASINH_SOFTENING * peak, 1.0))
        else:
            image = (pixels - tf.reduce_min(pixels, PIXEL_AXES, keepdims=True)) / _compute_range(pixels)
        psf_fractions, psf_variances = psf[:, 0], psf[:, 1]
        # The log of the PSF's variance, shifted so that typical values are near zero.
        seeing = tf.math.log(tf.reduce_sum(psf_fractions * psf_variances, axis=1, keepdims=True)) - 1
        outputs = self.encoder([image[..., None], seeing])
        return compute_profile_parameters(outputs, self._settings.profile, self._side)

    def decode_profiles(
        self, parameters: dict[str, Tensor], pixels: Tensor, weights: Tensor, psf: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Render the profiles, and solve for each stamp's non-negative flux and its sky by least squares.

        Args:
            parameters: The result of `encode_stamps`.
            pixels: `[stamp, y, x]` fluxes, in units of the noise.
            weights: Their inverse variances; zero for masked pixels.
            psf: As for `encode_stamps`.

        Returns:
            The `[stamp, y, x]` models, and each stamp's mean weighted squared error.
        """
        if self._settings.noise_weighted:
            weights /= 1 + weights * (MODEL_ERROR * pixels) ** 2
        else:
            weights = tf.sign(weights) / _compute_range(pixels) ** 2
        psf_fractions, psf_variances = psf[:, 0], psf[:, 1]
        template = render_profiles(
            parameters, self._settings.profile, psf_fractions, psf_variances, self._side
        )
        template = tf.reshape(template, tf.shape(pixels))
        total_weight = _sum_pixels(weights) + MIN_TOTAL_WEIGHT
        template -= _sum_pixels(weights * template) / total_weight  # now orthogonal to the sky
        flux = tf.nn.relu(
            _sum_pixels(weights * template * pixels) / (_sum_pixels(weights * template**2) + MIN_TOTAL_WEIGHT)
        )
        model = flux * template + _sum_pixels(weights * pixels) / total_weight
        return model, tf.reduce_mean(weights * (pixels - model) ** 2, PIXEL_AXES)


class DcaPredictor:
    """A trained network, compiled once for any number of stamps.

    Args:
        dca: The network's settings and weights.
    """

    def __init__(self, dca: Dca) -> None:
        network = DcaNetwork(dca.settings, dca.side, np.random.default_rng(0))
        network.encoder.set_weights(dca.weights)

        def predict_batch(pixels: Tensor, weights: Tensor, psf: Tensor) -> dict[str, Tensor]:
            parameters = network.encode_stamps(pixels, psf)
            model, _ = network.decode_profiles(parameters, pixels, weights, psf)
            return parameters | {"model": model}

        stamp_spec = tf.TensorSpec([STAMPS_PER_CALL, dca.side, dca.side])
        psf_spec = tf.TensorSpec([STAMPS_PER_CALL, 2, PSF_GAUSSIAN_COUNT])
        self._predict_batch: Callable[..., dict[str, Tensor]] = tf.function(
            predict_batch,
            input_signature=[stamp_spec, stamp_spec, psf_spec],
            autograph=False,
            jit_compile=True,
        )

    def __call__(self, examples: TrainingExamples) -> dict[str, Floats]:
        """Fit a profile to each stamp of `examples`.

        Returns:
            The parameters that `compute_profile_parameters` names, and the `[stamp, y, x]` "model".
        """
        arrays, stamp_count = _prepare_inputs(examples), len(examples.pixels)
        # Padding with the last stamp keeps the batch size fixed. The graph is then compiled once, and a
        # stamp's result does not depend on its batch.
        padded_count = math.ceil(stamp_count / STAMPS_PER_CALL) * STAMPS_PER_CALL
        batches = np.minimum(np.arange(padded_count), stamp_count - 1).reshape(-1, STAMPS_PER_CALL)
        results = [self._predict_batch(*(array[batch] for array in arrays)) for batch in batches]
        return {
            name: np.concatenate([result[name].numpy() for result in results])[:stamp_count]
            for name in results[0]
        }


def _prepare_inputs(examples: TrainingExamples) -> list[Floats]:
    """Return the pixels, the weights, and the PSFs as `[stamp, 2, Gaussian]` fractions and variances."""
    fwhm_pixels, betas = examples.psf.T
    fractions, unit_variances = interpolate_moffat_mixture(betas)
    psf = np.stack([fractions, unit_variances * fwhm_pixels[:, None] ** 2], axis=1)
    return [examples.pixels, examples.weights, psf.astype(np.float32)]


def _sum_pixels(images: Tensor) -> Tensor:
    return tf.reduce_sum(images, PIXEL_AXES, keepdims=True)


def _compute_range(images: Tensor) -> Tensor:
    maxima = tf.reduce_max(images, PIXEL_AXES, keepdims=True)
    return maxima - tf.reduce_min(images, PIXEL_AXES, keepdims=True) + MIN_PIXEL_RANGE


def _apply_random_symmetry(stacks: list[Tensor], seed: Tensor) -> list[Tensor]:
    """Apply the same random one of a square's eight symmetries to all stamps, to augment a small sample."""
    flip_x, flip_y, transpose = tf.unstack(tf.random.stateless_uniform([3], seed) < 0.5)
    stacks = [tf.where(flip_x, stack[:, :, ::-1], stack) for stack in stacks]
    stacks = [tf.where(flip_y, stack[:, ::-1], stack) for stack in stacks]
    return [tf.where(transpose, tf.transpose(stack, [0, 2, 1]), stack) for stack in stacks]
