"""The server's state: the run, its indexes, and the worker threads that execute requests."""

import asyncio
import os
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any

import pandas as pd
from fastapi import Depends, Request

from gnnlit.cleaning.decisions import DecisionLog
from gnnlit.inference.run import Run
from gnnlit.web.browsing.missing_links import MissingLinkFinder
from gnnlit.web.browsing.search import EntitySearchIndex
from gnnlit.web.jobs import JobQueue
from gnnlit.web.requests import UnseenEntities, to_data_frame
from gnnlit.web.responses import JsonResponse


class RunService:
    """Executes requests on a run, on one thread each for inference, lookups and background jobs.

    A run's caches are not thread-safe, so the job thread works on a copy with separate caches.
    """

    def __init__(self, run: Run, decisions_path: str | os.PathLike[str] | None = None) -> None:
        self.run = run
        if decisions_path is None:
            self.decision_log = DecisionLog.from_run_directory(run.path)
        else:
            self.decision_log = DecisionLog(decisions_path)
        self.decision_log.read_decisions()  # report a corrupt file now, not during a review
        self.search_index = EntitySearchIndex(run)
        self.missing_link_finder = MissingLinkFinder(run.state)
        # The model of an ablation control never saw the true literals, so they are not shown.
        is_control = run.settings.shuffle_literals or run.settings.presence_only
        self.literals = None if is_control else run.state.components.literals
        self._inference_executor = ThreadPoolExecutor(1, "inference")
        self._lookup_executor = ThreadPoolExecutor(1, "lookup")  # each thread retains its own heap
        self._job_queue = JobQueue()
        self._job_run = Run(run.state.copy_without_caches())

    def warm_up(self) -> None:
        """Predict and explain one triple, so that the first request need not load or compile."""
        head, relation, tail = self.run.facts[0].tolist()
        entities = self.run.entities.identifiers
        query = {"head": entities[head], "relation": self.run.relations.identifiers[relation]}
        self._inference_executor.submit(self.run.predict, **query).result()
        self._inference_executor.submit(self.run.explain, **query, tail=entities[tail]).result()

    async def execute_inference(
        self, function: Callable[[Run], Any], unseen_entities: UnseenEntities | None = None
    ) -> JsonResponse:
        """Call `function` on the inference thread, with the run extended by `unseen_entities`."""

        def build_response() -> JsonResponse:
            if unseen_entities is None:
                return JsonResponse(function(self.run))
            return JsonResponse(function(_add_unseen_entities(self.run, unseen_entities)))

        return await asyncio.wrap_future(self._inference_executor.submit(build_response))

    async def execute_lookup(self, function: Callable[[Run], Any]) -> JsonResponse:
        """Call `function`, which must not use the model, without queueing behind inference."""
        future = self._lookup_executor.submit(lambda: JsonResponse(function(self.run)))
        return await asyncio.wrap_future(future)

    async def execute_job(
        self,
        cache_key: Hashable,
        compute_table: Callable[[Run], pd.DataFrame],
        timeout_seconds: float | None,
        select_rows: Callable[[pd.DataFrame], pd.DataFrame] = lambda table: table,
    ) -> JsonResponse:
        """Respond with the result of a background job, or with status 202 and its progress.

        Args:
            cache_key: Identifies the job. Requests with the same key share its result.
            compute_table: The job.
            timeout_seconds: How long to wait for the result; None waits indefinitely.
            select_rows: Filters the cached result for this request.
        """
        job = await self._job_queue.wait_for_job(
            cache_key, lambda: compute_table(self._job_run), timeout_seconds
        )
        if job.future.done():
            return await self.execute_lookup(lambda _: select_rows(job.future.result()))
        return JsonResponse({"done": job.fraction_done, "seconds": job.elapsed_seconds}, 202)

    def close(self) -> None:
        """Cancel the pending requests and jobs, and join the worker threads."""
        self._inference_executor.shutdown(cancel_futures=True)
        self._lookup_executor.shutdown(cancel_futures=True)
        self._job_queue.close()


def _add_unseen_entities(run: Run, entities: UnseenEntities) -> Run:
    """Return a copy of `run` that also has the literals, triples and vectors of `entities`."""
    sources: dict[str, Any] = {"vectors": entities.vectors}
    if entities.literals:
        sources["literals"] = to_data_frame(entities.literals)
    if entities.triples:
        sources["triples"] = to_data_frame(entities.triples)
    return run.with_entities(**sources)


async def _get_service(request: Request) -> RunService:
    return request.app.state.service


ServiceDependency = Annotated[RunService, Depends(_get_service)]
