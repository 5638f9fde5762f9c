"""Compiled kernels, and the thread pool that runs them."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, ParamSpec, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

Arguments = ParamSpec("Arguments")
Item = TypeVar("Item")
Result = TypeVar("Result")


def compile_kernel(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Compile `function` with Numba to machine code that releases the GIL and is cached on disk."""
    jit = numba.njit(cache=True, nogil=True, error_model="numpy")
    return cast(Callable[Arguments, Result], jit(function))


def map_in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Map a function over items in NUMBA_NUM_THREADS threads (by default, one for each core).

    Args:
        function: A thread-safe function. It runs in parallel only where it releases the GIL.
        items: Its arguments.

    Returns:
        The results, in the order of `items`.
    """
    items = list(items)
    if len(items) < 2:
        return list(map(function, items))
    # BLAS's threads would compete with the pool's for the cores.
    with (
        _get_threadpool_controller().limit(limits=1, user_api="blas"),
        ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS) as pool,
    ):
        return list(pool.map(function, items))


def map_blocks(function: Callable[[slice], Result], count: int, *, size: int) -> list[Result]:
    """Map a function over consecutive slices of `range(count)`, in threads.

    The slices do not depend on the thread count, so neither do the results.

    Args:
        function: Processes one slice.
        count: The total number of items.
        size: The maximum length of a slice.

    Returns:
        The result for each slice, in order.
    """
    return map_in_threads(
        function, [slice(start, min(start + size, count)) for start in range(0, count, size)]
    )


def map_and_concatenate(
    function: Callable[[slice], Sequence[NDArray[Any]]], count: int, *, size: int
) -> list[NDArray[Any]]:
    """Call `map_blocks` with a function that returns several arrays, and concatenate each across blocks.

    Args:
        function: Returns the arrays for one slice.
        count: The total number of items.
        size: The maximum length of a slice.
    """
    block_results = map_blocks(function, count, size=size)
    return [np.concatenate(arrays) for arrays in zip(*block_results, strict=True)]


@cache
def _get_threadpool_controller() -> Any:
    return ThreadpoolController()
