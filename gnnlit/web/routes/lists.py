"""The routes that scan the whole graph in a background job: links, audit and imputation."""

from typing import Annotated

import pandas as pd
from fastapi import APIRouter, Query

from gnnlit.inference.export import new_links
from gnnlit.inference.run import Run
from gnnlit.web import requests, responses
from gnnlit.web.responses import JsonResponse
from gnnlit.web.service import ServiceDependency

router = APIRouter(
    tags=["lists"],
    responses={202: {"model": responses.JobProgress, "description": "Not ready after `wait`."}},
)


@router.get("/links", name="links", response_model=list[responses.ProposedLink])
async def list_new_links(
    request: Annotated[requests.LinksRequest, Query()], service: ServiceDependency
) -> JsonResponse:
    """Predict the most probable triples that are not in the data."""
    relations = frozenset(map(service.run.relations.resolve_identifier, request.relation))

    def select_rows(links: pd.DataFrame) -> pd.DataFrame:
        # The negation keeps links whose probability is NaN, as in an uncalibrated run.
        return links[~(links["probability"] < request.min_probability)].head(request.top)

    # The job computes the longest list allowed, so that any top and min_probability reuse it.
    return await service.execute_job(
        ("links", relations),
        lambda run: new_links(run, relations=relations, top=requests.MAX_TOP),
        request.wait,
        select_rows,
    )


@router.get(
    "/audit",
    name="audit",
    response_model=list[responses.SuspectTriple] | list[responses.SuspectLiteral],
)
async def list_suspects(
    request: Annotated[requests.AuditRequest, Query()], service: ServiceDependency
) -> JsonResponse:
    """List the stored triples, or literals, that are most probably wrong, in that order."""
    relations = frozenset(map(service.run.relations.resolve_identifier, request.relation))

    def find_suspects(run: Run) -> pd.DataFrame:
        if request.values:
            return run.audit(top=request.top, values=True)
        return run.triple_auditor.list_suspects(request.top, relations)

    cache_key = ("audit", relations, request.top, request.values)
    return await service.execute_job(cache_key, find_suspects, request.wait)


@router.get("/fill", name="fill", response_model=list[responses.ImputedLiteral])
async def impute_literals(
    request: Annotated[requests.FillRequest, Query()], service: ServiceDependency
) -> JsonResponse:
    """Impute missing numbers, dates and categories."""
    entities = frozenset(map(service.run.entities.resolve_identifier, request.entity))
    return await service.execute_job(
        ("fill", tuple(request.attribute), entities),
        lambda run: run.fill(request.attribute or None, entities=entities or None),
        request.wait,
    )
