"""Concurrent runs on large surveys, in worker processes.

A run leaves cores idle while it waits for the GIL or for an index build, and another survey's can use them.
"""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future
from contextlib import ExitStack, contextmanager

from oddsky.detectors.repository.inputs import count_sources
from oddsky.detectors.repository.source_cache import PROCESS_CACHE
from oddsky.detectors.runner.pipeline import Job, RunResult, run_job
from oddsky.schema.db.connection import open_connection

WORKER_COUNT = 2  # each loads TensorFlow, so more would not fit in a laptop's memory
MIN_SOURCES_PER_WORKER = 10_000  # with fewer, starting a process costs as much time as it saves
WORKER_CACHE_BYTES = 800 * 1024**2
IDLE_TIMEOUT_SECONDS = 10
# Idle OpenMP and OpenBLAS threads must sleep. By default they would spin on the other worker's core.
WORKER_ENVIRONMENT = {"OMP_WAIT_POLICY": "passive", "OPENBLAS_THREAD_TIMEOUT": "4"}


def assign_workers(url: str, jobs: Sequence[Job]) -> dict[str, int]:
    """Distribute the jobs' surveys among the worker processes.

    Args:
        url: The database's address.
        jobs: The jobs to run.

    Returns:
        Each survey's worker index. It is empty unless there is a large survey for each worker.
    """
    surveys = {job.survey for job in jobs}
    if len(surveys) < WORKER_COUNT:
        return {}
    with open_connection(url) as connection:
        source_counts = count_sources(connection, surveys)
    if sum(count >= MIN_SOURCES_PER_WORKER for count in source_counts.values()) < WORKER_COUNT:
        return {}
    return {survey: index % WORKER_COUNT for index, survey in enumerate(source_counts)}


@contextmanager
def run_in_processes(
    url: str, jobs: Sequence[Job], worker_indices: Mapping[str, int]
) -> Iterator[dict[Future[RunResult], Job]]:
    """Submit jobs to worker processes. Jobs that are unfinished when the block ends are killed.

    Args:
        url: The database's address.
        jobs: The jobs. Each worker runs its jobs in this order, so dependencies finish first.
        worker_indices: The result of `assign_workers`.

    Yields:
        The job of each future.
    """
    from loky import ProcessPoolExecutor  # unlike multiprocessing, it does not run the user's script again

    with warnings.catch_warnings(), ExitStack() as stack:
        # With psutil, loky replaces a process that has grown between jobs, and wrongly warns of a leak.
        warnings.filterwarnings("ignore", category=UserWarning, module="loky")
        executors: list[Executor] = []
        for _ in range(WORKER_COUNT):
            executor = ProcessPoolExecutor(
                1, timeout=IDLE_TIMEOUT_SECONDS, initializer=_limit_source_cache, env=WORKER_ENVIRONMENT
            )
            stack.callback(executor.shutdown, kill_workers=True)
            executors.append(executor)
        yield {executors[worker_indices[job.survey]].submit(run_job, url, job): job for job in jobs}


def _limit_source_cache() -> None:
    PROCESS_CACHE.max_bytes = WORKER_CACHE_BYTES
