"""A queue of background jobs that scan the whole graph, with a cache of their results."""

import asyncio
import queue
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field

import pandas as pd
from starlette.exceptions import HTTPException

from gnnlit.utils.progress import ProgressListener, report_progress, use_progress

MAX_JOBS = 32  # queued, running and cached
IDLE_TIMEOUT_SECONDS = 2.0  # a job that no client polls for so long yields to a queued one
POLL_INTERVAL_SECONDS = 0.05


class _JobCancelledError(Exception):
    """Stops a running job at its next progress report."""


@dataclass(eq=False)
class Job:
    """A background computation and its progress.

    Attributes:
        compute_table: The computation.
        future: Its result or exception.
        fraction_done: Its latest reported progress, from 0 to 1.
        elapsed_seconds: Its running time up to that report, or in total once it has finished.
        last_poll_time: The `time.monotonic()` at which a client last requested it.
    """

    compute_table: Callable[[], pd.DataFrame]
    future: Future[pd.DataFrame] = field(default_factory=Future)
    fraction_done: float = 0.0
    elapsed_seconds: float = 0.0
    last_poll_time: float = field(default_factory=time.monotonic)

    @property
    def is_polled(self) -> bool:
        """Whether a client has requested the job within the last `IDLE_TIMEOUT_SECONDS`."""
        return time.monotonic() - self.last_poll_time < IDLE_TIMEOUT_SECONDS


class _JobListener(ProgressListener):
    """Records progress in a job, and cancels the job once `should_cancel(job)` is true."""

    def __init__(self, job: Job, should_cancel: Callable[[Job], bool]) -> None:
        self._job = job
        self._should_cancel = should_cancel
        self.start_time = time.monotonic()

    def on_progress(self, fraction: float, description: str) -> None:
        self._job.fraction_done = fraction
        self._job.elapsed_seconds = time.monotonic() - self.start_time
        if self._should_cancel(self._job):
            raise _JobCancelledError


class JobQueue:
    """Runs jobs one at a time on a worker thread, and caches their results by key.

    It is not thread-safe: only the event loop may call it.
    """

    def __init__(self) -> None:
        self._jobs: dict[Hashable, Job] = {}
        self._pending_jobs: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self._is_closed = False
        self._thread = threading.Thread(target=self._run_worker_loop, name="jobs", daemon=True)
        self._thread.start()

    async def wait_for_job(
        self,
        cache_key: Hashable,
        compute_table: Callable[[], pd.DataFrame],
        timeout_seconds: float | None,
    ) -> Job:
        """Return the job for `cache_key` once it has finished or `timeout_seconds` have passed.

        If there is no such job, or it was cancelled, `compute_table` is submitted. The exception
        of a failed job is raised here.
        """
        start_time = time.monotonic()
        while True:
            job = self._get_or_submit_job(cache_key, compute_table)
            if job.future.done():
                error = job.future.exception()
                if error is None:
                    return job
                del self._jobs[cache_key]  # a failure is not cached
                if not isinstance(error, _JobCancelledError):
                    raise error
            elif timeout_seconds is not None and time.monotonic() - start_time >= timeout_seconds:
                return job
            await asyncio.sleep(POLL_INTERVAL_SECONDS)

    def close(self) -> None:
        """Cancel all jobs, the running one at its next progress report, and join the thread."""
        self._is_closed = True
        self._pending_jobs.put(None)
        self._thread.join()

    def _get_or_submit_job(
        self, cache_key: Hashable, compute_table: Callable[[], pd.DataFrame]
    ) -> Job:
        """Return the job for `cache_key`, enqueued now if it is new, and mark it as polled."""
        if cache_key not in self._jobs:
            if len(self._jobs) >= MAX_JOBS:
                self._evict_finished_job()
            self._jobs[cache_key] = Job(compute_table)
            self._pending_jobs.put(self._jobs[cache_key])
        job = self._jobs[cache_key]
        job.last_poll_time = time.monotonic()
        return job

    def _evict_finished_job(self) -> None:
        """Drop the cached result that is cheapest to recompute, preferably one that is not polled.

        Raises:
            HTTPException: Status 429, if no job has finished.
        """
        finished = {key: job for key, job in self._jobs.items() if job.future.done()}
        if not finished:
            raise HTTPException(429, f"{MAX_JOBS} jobs are in progress. Retry later.")
        evicted_key = min(
            finished, key=lambda key: (finished[key].is_polled, finished[key].elapsed_seconds)
        )
        del self._jobs[evicted_key]

    def _run_worker_loop(self) -> None:
        """Execute pending jobs in order and resolve their futures, until the sentinel None."""
        while job := self._pending_jobs.get():
            try:
                job.future.set_result(self._execute_job(job))
            except Exception as error:  # `wait_for_job` raises it again in the request
                job.future.set_exception(error)

    def _execute_job(self, job: Job) -> pd.DataFrame:
        """Compute the result of `job` under a listener that records progress and can cancel it."""
        listener = _JobListener(job, self._should_cancel)
        with use_progress(listener):
            report_progress(0.0)  # cancels a job that was abandoned while it was queued
            table = job.compute_table()
        job.elapsed_seconds = time.monotonic() - listener.start_time
        return table

    def _should_cancel(self, job: Job) -> bool:
        """Return whether the queue is closed, or no client polls `job` while another is pending."""
        return self._is_closed or not (job.is_polled or self._pending_jobs.empty())
