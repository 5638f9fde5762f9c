"""The training loop of all networks.

Keras's `fit` reaches the same weights, but takes 24 CPU-seconds against 13 for the default VAE when batches
are streamed to it. It matches this loop's speed only with a second copy of the examples in the graph.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import numpy as np

from oddsky.detectors.algorithms.networks.backend import Tensor, keras, tf
from oddsky.detectors.algorithms.networks.schedule import ExampleSplit, TrainingHistory, TrainingSchedule
from oddsky.detectors.dataset import ProgressTracker
from oddsky.schema.records import Floats, Indices

LossFunction = Callable[..., dict[str, Tensor]]
"""Takes a batch of each array, and a `seed` for stateless random draws. Returns the loss's terms by name."""

WARMUP_FRACTION = 0.05  # of all steps
MAX_VALIDATION_BATCH_SIZE = 512
SEED_LIMIT = 2**31


def train_network(
    variables: Sequence[Any],
    compute_loss: LossFunction,
    arrays: Sequence[Floats],
    split: ExampleSplit,
    schedule: TrainingSchedule,
    rng: np.random.Generator,
    track_progress: ProgressTracker,
) -> TrainingHistory:
    """Minimise a loss, and leave the variables at their values in the epoch of lowest validation loss.

    Args:
        variables: The Keras variables to optimise in place.
        compute_loss: Returns the terms whose sum is minimised.
        arrays: The arguments of `compute_loss`, each with a row for every example.
        split: The training and validation examples.
        schedule: The batch size, the learning rate and the stopping rule.
        rng: The source of the batches and of the seeds for `compute_loss`.
        track_progress: Displays the progress.
    """
    batch_size = min(schedule.batch_size, len(split.training))
    steps_per_epoch = schedule.steps_per_epoch or math.ceil(len(split.training) / batch_size)
    optimiser = _create_optimiser(schedule, steps_per_epoch * schedule.epochs)
    run_training_step = _compile_training_step(variables, compute_loss, optimiser)
    run_validation_step = tf.function(compute_loss, autograph=False)
    training_batches = _iter_batches(split.training, batch_size, rng)
    validation_batch_count = math.ceil(len(split.validation) / MAX_VALIDATION_BATCH_SIZE)
    validation_batches = np.array_split(split.validation, validation_batch_count)
    validation_seeds = _draw_step_seeds(validation_batch_count, rng)

    def run_batches(run_step: LossFunction, batches: Sequence[Indices], seeds: Indices) -> dict[str, float]:
        """Return the mean of each term of the loss over the batches."""
        losses = [
            run_step(*(array[batch] for array in arrays), seed=seed)
            for batch, seed in zip(batches, seeds, strict=True)
        ]
        return {term: float(np.mean([loss[term] for loss in losses])) for term in losses[0]}

    training_losses, validation_losses = [], []
    best_epoch, best_loss, best_values = 0, math.inf, []
    for epoch in track_progress(range(schedule.epochs), "Training"):
        batches = list(itertools.islice(training_batches, steps_per_epoch))
        training_losses.append(run_batches(run_training_step, batches, _draw_step_seeds(len(batches), rng)))
        validation_losses.append(run_batches(run_validation_step, validation_batches, validation_seeds))
        total_loss = sum(validation_losses[epoch].values())
        if epoch == 0 or total_loss < best_loss:
            best_epoch, best_loss = epoch, total_loss
            best_values = [variable.numpy() for variable in variables]
        elif epoch - best_epoch >= schedule.patience:
            break
    for variable, value in zip(variables, best_values, strict=True):
        variable.assign(value)
    terms = tuple(training_losses[0])
    return TrainingHistory(
        terms,
        training=np.array([[loss[term] for term in terms] for loss in training_losses]),
        validation=np.array([[loss[term] for term in terms] for loss in validation_losses]),
        best_epoch=best_epoch,
    )


def draw_layer_seed(rng: np.random.Generator) -> int:
    """Draw an initialiser's seed from `rng`, so that Keras's global random state is not used or changed."""
    return int(rng.integers(SEED_LIMIT))


def _draw_step_seeds(step_count: int, rng: np.random.Generator) -> Indices:
    """Return `[step, 2]` seeds for TensorFlow's stateless generators."""
    return rng.integers(SEED_LIMIT, size=(step_count, 2))


def _create_optimiser(schedule: TrainingSchedule, step_count: int) -> Any:
    if not schedule.anneal:
        return keras.optimizers.Adam(schedule.learning_rate)
    warmup_steps = max(1, round(WARMUP_FRACTION * step_count))
    learning_rate = keras.optimizers.schedules.CosineDecay(
        initial_learning_rate=schedule.learning_rate / warmup_steps,
        decay_steps=step_count,
        warmup_target=schedule.learning_rate,
        warmup_steps=warmup_steps,
    )
    return keras.optimizers.Adam(learning_rate)


def _compile_training_step(
    variables: Sequence[Any], compute_loss: LossFunction, optimiser: Any
) -> LossFunction:
    """Return a version of `compute_loss` that also updates the variables, compiled with XLA."""
    optimiser.build(variables)

    def run_step(*batch: Tensor, seed: Tensor) -> dict[str, Tensor]:
        with tf.GradientTape() as tape:
            terms = compute_loss(*batch, seed=seed)
            total_loss = sum(terms.values())
        optimiser.apply(tape.gradient(total_loss, variables), variables)
        return terms

    return cast(LossFunction, tf.function(run_step, autograph=False, jit_compile=True))


def _iter_batches(examples: Indices, batch_size: int, rng: np.random.Generator) -> Iterator[Indices]:
    """Yield batches from endless shuffled passes. All have one size, so that the step is compiled once."""
    pending = examples[:0]
    while True:
        if len(pending) < batch_size:
            pending = np.append(pending, rng.permutation(examples))
        batch, pending = np.split(pending, [batch_size])
        yield batch
