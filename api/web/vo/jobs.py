"""TAP's asynchronous jobs. They are kept in memory for an hour, or until the server stops."""

import logging
import secrets
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from enum import StrEnum

from oddsky.api.web.context import AppContext
from oddsky.api.web.vo.query import TapResult, execute_tap_query
from oddsky.schema.exceptions import DatabaseUnavailableError, OddskyError

MAX_CONCURRENT_JOBS = 2
MAX_STORED_JOBS = 1_000
MAX_STORED_BYTES = 512 << 20
RETENTION_PERIOD = timedelta(hours=1)
ASYNC_TIMEOUT_FACTOR = 10  # a job's timeout, in units of a synchronous query's
JOB_ID_BYTES = 12

logger = logging.getLogger(__name__)


class Phase(StrEnum):
    """A job's execution phase, as the Universal Worker Service (UWS) standard names it."""

    PENDING = "PENDING"
    QUEUED = "QUEUED"
    EXECUTING = "EXECUTING"
    COMPLETED = "COMPLETED"
    ERROR = "ERROR"
    ABORTED = "ABORTED"


def _get_current_time() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


@dataclass
class Job:
    """An asynchronous query.

    Attributes:
        parameters: Its TAP parameters, with upper-case names.
        timeout_seconds: Its time limit.
        is_owner: Whether the server's owner created it. If so it reads notes and paths, and is private.
        id: A random identifier. Knowing it is the only authorisation for an anonymous client's job.
        phase: Its progress.
        created_at: When it was created.
        started_at: When it began to execute, if it has.
        ended_at: When it completed, failed or was aborted, if it has.
        result: The result document, if the query succeeded.
        error: The error message, if the query failed.
        cancel_event: Cancels the running query when set.
    """

    parameters: dict[str, str]
    timeout_seconds: int
    is_owner: bool
    id: str = field(default_factory=lambda: secrets.token_hex(JOB_ID_BYTES))
    phase: Phase = Phase.PENDING
    created_at: datetime = field(default_factory=_get_current_time)
    started_at: datetime | None = None
    ended_at: datetime | None = None
    result: TapResult | None = None
    error: str | None = None
    cancel_event: threading.Event = field(default_factory=threading.Event)

    @property
    def expires_at(self) -> datetime:
        """When the job may be deleted: its destruction time in UWS."""
        return self.created_at + RETENTION_PERIOD

    @property
    def is_active(self) -> bool:
        """Whether the job has not yet ended."""
        return self.phase in (Phase.PENDING, Phase.QUEUED, Phase.EXECUTING)

    @property
    def size_bytes(self) -> int:
        """The approximate memory that its result and parameters occupy."""
        result_bytes = len(self.result.content) if self.result else 0
        return result_bytes + sum(map(len, self.parameters.values()))

    def abort(self) -> None:
        """Cancel the job, unless it has ended."""
        if self.is_active:
            self.phase, self.ended_at = Phase.ABORTED, _get_current_time()
            self.cancel_event.set()


@dataclass
class JobManager:
    """Stores and runs a server's jobs.

    Attributes:
        context: The server's resources.
        jobs_by_id: The stored jobs, oldest first.
    """

    context: AppContext
    jobs_by_id: dict[str, Job] = field(default_factory=dict)
    _thread_pool: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(MAX_CONCURRENT_JOBS))

    @property
    def timeout_seconds(self) -> int:
        """The time limit of a job."""
        return int(ASYNC_TIMEOUT_FACTOR * self.context.executor.timeout_seconds)

    def create_job(self, parameters: dict[str, str], *, is_owner: bool) -> Job:
        """Store and return a pending job, after evicting old jobs to make room.

        Args:
            parameters: Its TAP parameters, with upper-case names.
            is_owner: Whether it may read notes and paths.
        """
        self._evict_jobs()
        job = Job(parameters, self.timeout_seconds, is_owner)
        self.jobs_by_id[job.id] = job
        return job

    def start_job(self, job: Job) -> None:
        """Queue `job`, if it is pending."""
        if job.phase == Phase.PENDING:
            job.phase = Phase.QUEUED
            self._thread_pool.submit(self._execute_job, job)

    def delete_job(self, job: Job) -> None:
        """Abort `job` and remove it."""
        job.abort()
        self.jobs_by_id.pop(job.id, None)

    def close(self) -> None:
        """Delete every job and stop the worker threads."""
        for job in list(self.jobs_by_id.values()):
            self.delete_job(job)
        self._thread_pool.shutdown(cancel_futures=True)

    def _execute_job(self, job: Job) -> None:
        if job.phase != Phase.QUEUED:
            return
        job.phase, job.started_at = Phase.EXECUTING, _get_current_time()
        context = replace(self.context, is_owner=job.is_owner)
        try:
            job.result = execute_tap_query(context, job.parameters, job.timeout_seconds, job.cancel_event)
        except DatabaseUnavailableError as error:
            job.error = error.get_message(with_details=job.is_owner)
        except OddskyError as error:
            job.error = str(error)
        except Exception:
            logger.exception("A TAP job failed.")
            job.error = "Internal server error. The server's log has the details."
        if job.phase == Phase.EXECUTING:  # not aborted in the meantime
            job.ended_at = _get_current_time()
            job.phase = Phase.ERROR if job.error else Phase.COMPLETED
        self._evict_jobs()

    def _evict_jobs(self) -> None:
        """Delete expired jobs, and the oldest beyond the storage limits. The newest may have any size."""
        total_bytes = 0
        for newer_job_count, job in enumerate(reversed(list(self.jobs_by_id.values()))):
            total_bytes += job.size_bytes
            if (
                job.expires_at < _get_current_time()
                or newer_job_count >= MAX_STORED_JOBS
                or (newer_job_count > 0 and total_bytes > MAX_STORED_BYTES)
            ):
                self.delete_job(job)
