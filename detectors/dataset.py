"""A sample of sources that is read in batches, locally or on a cluster, with progress reporting."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from oddsky.detectors.parallel import Item, Result, map_in_threads
from oddsky.schema.concurrency import prefetch
from oddsky.schema.records import Doubles, Indices, Source

Batch = Sequence[Source]
"""Sources with their data of one modality, including errors and masks."""
RejectionCheck = Callable[[Source], str | None]
"""Returns why a source is unusable, or None if it is usable."""


class TooFewSourcesError(Exception):
    """A detector has too little data to fit. The message is a clause that follows "did not run: "."""


@contextmanager
def name_settings_in_errors(**settings: object) -> Iterator[None]:
    """Prefix a TooFewSourcesError with the settings that decide which sources are usable.

    Args:
        **settings: Each setting's value, or None if the user did not set it.
    """
    try:
        yield
    except TooFewSourcesError as error:
        if assignments := [f"{name}={value}" for name, value in settings.items() if value is not None]:
            raise TooFewSourcesError(f"with {' and '.join(assignments)}, {error}") from error
        raise


class ProgressTracker(Protocol):
    """Reports the progress of an iteration."""

    def __call__(self, items: Sequence[Item], description: str, /) -> Iterable[Item]:
        """Yield `items`, and report progress under the label `description`."""


def no_progress(items: Sequence[Item], _description: str, /) -> Iterable[Item]:
    """Return `items` without reporting progress. This is the default ProgressTracker."""
    return items


class MapFunction(Protocol):
    """A lazy `Executor.map`, which runs in this process or on a cluster."""

    def __call__(self, function: Callable[[Item], Result], items: Sequence[Item], /) -> Iterable[Result]:
        """Yield `function(item)` for each of `items`, in order."""


def map_serially(function: Callable[[Item], Result], items: Sequence[Item], /) -> Iterable[Result]:
    """Yield `function(item)` for each of `items`, in this thread. This is the default MapFunction."""
    return map(function, items)


def map_with_prefetch(
    submit: Callable[..., Future[Result]],
    function: Callable[..., Result],
    *iterables: Iterable[Any],
    prefetch_count: int,
) -> Iterator[Result]:
    """Yield results in order as `Executor.map` does, but without submitting every task at once.

    Args:
        submit: The `submit` method of an Executor or of a Dask client.
        function: Called with one item of each iterable.
        *iterables: The arguments. The shortest one ends the iteration.
        prefetch_count: How many tasks are submitted beyond the awaited one. This bounds the memory use.
    """
    futures = (submit(function, *arguments) for arguments in zip(*iterables, strict=False))
    for future in prefetch(futures, prefetch_count):
        yield future.result()


@dataclass(frozen=True)
class Dataset:
    """A sample that can be read repeatedly in batches, so that it need not fit in memory.

    Attributes:
        fetch_batch: Returns the sources that have the given keys, in that order.
        keys: Each source's key. In a run it is `store.source.id`.
        snr: Each source's signal-to-noise ratio; NaN if unknown.
        batch_size: The number of sources in a batch.
        track: Reports progress.
        map_function: Distributes batches over a cluster, unless it is `map_serially`.
        models: The models of the detector's dependencies, fitted to the same sample, by detector name.
        exclusion_reasons: The reason for each source that flags have removed from the sample.
    """

    fetch_batch: Callable[[Indices], Batch]
    keys: Indices
    snr: Doubles
    batch_size: int = 500
    track: ProgressTracker = no_progress
    map_function: MapFunction = map_serially
    models: Mapping[str, object] = field(default_factory=dict)
    exclusion_reasons: Sequence[str] = ()

    @classmethod
    def from_sources(cls, sources: Sequence[Source]) -> Self:
        """Return a dataset of in-memory `sources`, whose keys are their indices."""
        snr = np.array([source.snr for source in sources], float)
        return cls(lambda keys: [sources[key] for key in keys], np.arange(len(sources)), snr)

    def __len__(self) -> int:
        return len(self.keys)

    def __getstate__(self) -> dict[str, Any]:
        """Omit all that a cluster's worker does not need in order to read batches."""
        omitted = {"track": no_progress, "map_function": map_serially, "models": {}, "exclusion_reasons": ()}
        return vars(self) | omitted

    def iter_batches(self, description: str | None = None) -> Iterator[Batch]:
        """Yield the batches in order, while a thread reads the next one.

        Args:
            description: The progress label, or None to report no progress.
        """
        key_batches = self._split_keys()
        steps = self.track(key_batches, description) if description else key_batches
        with ThreadPoolExecutor(1) as executor:
            batches = map_with_prefetch(executor.submit, self.fetch_batch, key_batches, prefetch_count=1)
            for _, batch in zip(steps, batches, strict=True):
                yield batch

    def map(self, function: Callable[[Batch], Result], description: str) -> Iterator[Result]:
        """Yield a function's result for each batch, in order. On a cluster, each worker reads its batch.

        Args:
            function: Called with each batch.
            description: The progress label.
        """
        if self.map_function is map_serially:
            return map(function, self.iter_batches(description))
        fetch_batch, key_batches = self.fetch_batch, self._split_keys()
        results = self.map_function(lambda keys: function(fetch_batch(keys)), key_batches)
        return (result for _, result in zip(self.track(key_batches, description), results, strict=True))

    def gather_arrays(
        self, compute_arrays: Callable[[Batch], Sequence[NDArray[Any]]], description: str
    ) -> list[NDArray[Any]]:
        """Compute arrays for each batch, and concatenate each of them across the batches.

        Args:
            compute_arrays: Returns arrays that have one row per source of a batch.
            description: The progress label.
        """
        outputs: list[NDArray[Any]] = []
        for batch_index, arrays in enumerate(self.map(compute_arrays, description)):
            if batch_index == 0:
                outputs = [np.empty((len(self), *array.shape[1:]), array.dtype) for array in arrays]
            start = batch_index * self.batch_size
            for output, array in zip(outputs, arrays, strict=True):
                output[start : start + self.batch_size] = array
        return outputs

    def map_blocks(
        self, function: Callable[[Batch], Result], block_size: int, description: str
    ) -> list[Result]:
        """Return a function's result for each block of each batch, computed in parallel threads.

        Args:
            function: Called with each block.
            block_size: The maximum number of sources in a block.
            description: The progress label.
        """

        def map_batch(batch: Batch) -> list[Result]:
            starts = range(0, len(batch), block_size)
            return map_in_threads(function, [batch[start : start + block_size] for start in starts])

        return list(itertools.chain.from_iterable(self.map(map_batch, description)))

    def take(self, indices: Indices) -> Self:
        """Return the subset at `indices`, which are positions in this dataset and not keys."""
        return replace(self, keys=self.keys[indices], snr=self.snr[indices])

    def sample_randomly(self, max_count: int, rng: np.random.Generator) -> Self:
        """Return at most `max_count` sources, drawn with `rng`, in their original order."""
        return self.take(np.sort(rng.permutation(len(self))[:max_count]))

    def filter_usable(self, get_rejection_reason: RejectionCheck, *, at_least: int) -> Self:
        """Return the sources that are not rejected.

        Args:
            get_rejection_reason: Returns why a source is unusable, or None.
            at_least: The minimum number of usable sources.

        Raises:
            TooFewSourcesError: If fewer than `at_least` sources are usable.
        """
        reason_batches = self.map(lambda batch: list(map(get_rejection_reason, batch)), "Checking")
        reasons = list(itertools.chain.from_iterable(reason_batches))
        usable = self.take(np.flatnonzero([reason is None for reason in reasons]))
        if len(usable) < at_least:
            total_count = len(self) + len(self.exclusion_reasons)
            message = (
                f"it needs at least {at_least} usable sources, and has {len(usable):,} of {total_count:,}"
            )
            if example_reason := next(filter(None, [*reasons, *self.exclusion_reasons]), None):
                message += f" (first reason for exclusion: {example_reason})"
            raise TooFewSourcesError(message)
        return usable

    def _split_keys(self) -> list[Indices]:
        return [self.keys[start : start + self.batch_size] for start in range(0, len(self), self.batch_size)]
