"""A network's training schedule, and the history of its losses. Neither needs TensorFlow."""

from typing import Annotated, NamedTuple

import numpy as np

from oddsky.detectors.serialization.model_file import storable
from oddsky.detectors.serialization.validation import UNBOUNDED, Shape, require_equal, require_within
from oddsky.schema.records import Doubles, Indices

EPOCH_RANGE = range(1, 100_001)
MIN_VALIDATION_SIZE = 16


class ExampleSplit(NamedTuple):
    """The indices of the training examples, and those of the validation examples."""

    training: Indices
    validation: Indices


@storable("training_schedule")
class TrainingSchedule:
    """The settings for training with Adam, a validation set and early stopping.

    Attributes:
        batch_size: The number of examples in a step.
        learning_rate: The peak learning rate.
        epochs: The maximum number of epochs.
        steps_per_epoch: None for one pass over the examples. A number fixes the cost at any sample size.
        patience: Training stops after this many epochs without a lower validation loss.
        anneal: Whether the learning rate has a linear warm-up and a cosine decay.
        validation_share: The fraction of the examples that is used for validation.
        most_examples: The maximum number of examples. A larger sample is subsampled at random.
    """

    batch_size: int
    learning_rate: float
    epochs: int
    steps_per_epoch: int | None = None
    patience: int = 30
    anneal: bool = False
    validation_share: float = 0.05
    most_examples: int = 64_000

    def split_examples(self, example_count: int, rng: np.random.Generator) -> ExampleSplit:
        """Divide examples at random into a training set and a validation set.

        Args:
            example_count: The number of examples, which must exceed MIN_VALIDATION_SIZE.
            rng: Shuffles the examples.
        """
        order = rng.permutation(example_count)
        validation_size = max(MIN_VALIDATION_SIZE, round(self.validation_share * example_count))
        return ExampleSplit(training=order[validation_size:], validation=order[:validation_size])


@storable("training_history")
class TrainingHistory:
    """The losses in each epoch of training.

    Attributes:
        terms: The names of the terms of the loss.
        training: `[epoch, term]` mean losses on the training batches.
        validation: `[epoch, term]` losses on the validation set.
        best_epoch: The zero-based epoch with the lowest validation loss, whose weights the model has.
    """

    terms: Annotated[tuple[str, ...], Shape(range(1, 10))]
    training: Annotated[Doubles, Shape("epoch", "term"), UNBOUNDED]
    validation: Annotated[Doubles, Shape("epoch", "term"), UNBOUNDED]
    best_epoch: int

    def validate(self) -> None:
        """Raise ValueError unless each term has a name, and `best_epoch` is one of the epochs."""
        require_equal("the length of terms", len(self.terms), self.training.shape[1])
        require_within("best_epoch", self.best_epoch, 0, len(self.training) - 1)
