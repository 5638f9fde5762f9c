"""Execution on a Dask cluster, whose workers read their batches directly from PostgreSQL."""

import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from oddsky.detectors.dataset import MapFunction, map_serially, map_with_prefetch
from oddsky.detectors.parallel import Item, Result
from oddsky.schema.exceptions import ConfigurationError

PENDING_TASKS_PER_THREAD = 2
CONNECT_TIMEOUT_SECONDS = 30


@contextmanager
def open_map_function(scheduler: str | None) -> Iterator[MapFunction]:
    """Yield a MapFunction that runs on a Dask cluster.

    Args:
        scheduler: The scheduler's address, or None to run in this process.

    Raises:
        ConfigurationError: If Dask is not installed, or the scheduler is unreachable or has no workers.
    """
    if scheduler is None:
        yield map_serially
        return
    with _connect_client(scheduler) as client:
        if not client.nthreads():
            raise ConfigurationError(
                f"The scheduler at {scheduler} has no workers. Start one with `dask worker {scheduler}`."
            )
        # Not client.get_executor(): its futures never complete if a result cannot be deserialised.
        submit = partial(client.submit, pure=False)

        def map_on_cluster(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
            # As a task's result, the function is sent to each worker once, and survives the loss of any.
            with warnings.catch_warnings(action="ignore"):  # Dask warns that the task is large
                remote_function = submit(_return_argument, _Opaque(function))
            thread_count = max(sum(client.nthreads().values()), 1)
            yield from map_with_prefetch(
                submit,
                _call_function,
                itertools.repeat(remote_function),
                map(_Opaque, items),
                prefetch_count=PENDING_TASKS_PER_THREAD * thread_count,
            )

        yield map_on_cluster


def _connect_client(scheduler: str) -> Any:
    try:
        from distributed import Client
    except ImportError as error:
        raise ConfigurationError("--scheduler needs Dask. Install oddsky with its extra `dask`.") from error
    try:
        return Client(scheduler, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ConfigurationError(f"Cannot reach the scheduler at {scheduler}: {error}") from error


class _Opaque:
    """Wraps a value so that Dask does not search it for nested tasks."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _return_argument(argument: _Opaque) -> _Opaque:
    return argument


def _call_function(function: _Opaque, item: _Opaque) -> Any:
    return function.value(item.value)
