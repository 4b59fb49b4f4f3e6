import asyncio
import functools
import threading
import time

import pytest

from gnnlit import GnnlitError
from gnnlit.utils.progress import report_progress
from gnnlit.web import jobs
from gnnlit.web.routes import lists


@pytest.fixture
def wait_for_job():
    """A synchronous version of `wait_for_job` on a new `JobQueue`."""
    job_queue = jobs.JobQueue()

    def wait_for_job(cache_key, compute_result, timeout_seconds=None):
        return asyncio.run(job_queue.wait_for_job(cache_key, compute_result, timeout_seconds))

    yield wait_for_job
    job_queue.close()


def report_progress_forever():
    while True:
        report_progress(0.5)
        time.sleep(0.001)


def test_job_reports_progress_and_does_not_block_inference(client, get_json, monkeypatch):
    has_reported = threading.Event()
    may_finish = threading.Event()
    new_links = lists.new_links

    def compute_links_after_event(run, **options):
        report_progress(0.25)
        has_reported.set()
        may_finish.wait(60)
        return new_links(run, **options)

    monkeypatch.setattr(lists, "new_links", compute_links_after_event)
    assert client.get("/api/links?wait=0").status_code == 202
    has_reported.wait(60)
    assert len(get_json("predict", head="Ida", relation="knows")) == 10
    assert client.get("/api/links?wait=0").json()["done"] == 0.25
    may_finish.set()
    assert len(get_json("links", top=3)) == 3


def test_cache_evicts_fastest_job(wait_for_job, monkeypatch):
    monkeypatch.setattr(jobs, "MAX_JOBS", 2)
    monkeypatch.setattr(jobs.Job, "is_polled", True)
    computed_keys = []

    def record_computation(key):
        computed_keys.append(key)
        if key == "slow":
            time.sleep(0.2)

    for key in ("slow", "a", "a", "b", "slow", "a"):
        wait_for_job(key, functools.partial(record_computation, key))
    assert computed_keys == ["slow", "a", "b", "a"]


def test_abandoned_job_is_cancelled_and_can_be_resubmitted(wait_for_job, monkeypatch):
    monkeypatch.setattr(jobs, "IDLE_TIMEOUT_SECONDS", 0.2)
    assert not wait_for_job("abandoned", report_progress_forever, timeout_seconds=0.1).future.done()
    assert wait_for_job("polled", lambda: 1).future.result() == 1
    assert wait_for_job("abandoned", lambda: 2).future.result() == 2


def test_job_error_is_raised_and_not_cached(wait_for_job):
    def raise_error():
        raise GnnlitError("The job failed.")

    with pytest.raises(GnnlitError, match="The job failed"):
        wait_for_job("key", raise_error)
    assert wait_for_job("key", lambda: 1).future.result() == 1
