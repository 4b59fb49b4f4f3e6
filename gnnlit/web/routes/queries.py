"""The routes predict, score, explain and neighbors: GET for one query, POST for a batch.

Only a batch can add unseen entities.
"""

from typing import Annotated

from fastapi import APIRouter, Query

from gnnlit.web import requests, responses
from gnnlit.web.requests import to_data_frame
from gnnlit.web.responses import JsonResponse
from gnnlit.web.service import ServiceDependency

router = APIRouter(tags=["questions"])


@router.get("/predict", name="predict", response_model=list[responses.Answer])
async def predict_answers(
    request: Annotated[requests.PredictRequest, Query()], service: ServiceDependency
) -> JsonResponse:
    """Predict the best answers for the third slot, given two of head, relation and tail."""
    arguments = request.model_dump(exclude={"candidate"})
    return await service.execute_inference(
        lambda run: run.predict(**arguments, candidates=request.candidate or None)
    )


@router.post("/predict", name="predict_many", response_model=list[responses.BatchAnswer])
async def predict_batch(
    request: requests.BatchPredictRequest, service: ServiceDependency
) -> JsonResponse:
    """Predict one row per query and answer. A query that fails has its error in `problem`."""
    options = request.model_dump(exclude={"queries", "new"})
    return await service.execute_inference(
        lambda run: run.predict_many(to_data_frame(request.queries), **options), request.new
    )


@router.get("/score", name="score", response_model=list[responses.ScoredTriple])
async def score_triple(
    triple: Annotated[requests.Triple, Query()], service: ServiceDependency
) -> JsonResponse:
    """Return the score and probability of a triple, as a tail and as a head prediction."""
    return await service.execute_inference(lambda run: run.score(to_data_frame([triple])))


@router.post("/score", name="score_many", response_model=list[responses.ScoredTriple])
async def score_batch(
    request: requests.BatchScoreRequest, service: ServiceDependency
) -> JsonResponse:
    """Score each triple. One that cannot be scored has its error in `problem`."""
    return await service.execute_inference(
        lambda run: run.score(to_data_frame(request.triples)), request.new
    )


@router.get("/explain", name="explain", response_model=list[responses.Reason])
async def explain_triple(
    triple: Annotated[requests.Triple, Query()], service: ServiceDependency
) -> JsonResponse:
    """List the reasons for and against a triple, the strongest first."""
    return await service.execute_inference(lambda run: run.explain(**triple.model_dump()))


@router.post("/explain", name="explain_many", response_model=list[list[responses.Reason]])
async def explain_batch(
    request: requests.BatchExplainRequest, service: ServiceDependency
) -> JsonResponse:
    """Return a list of reasons for each triple."""
    return await service.execute_inference(
        lambda run: [run.explain(**triple.model_dump()) for triple in request.triples], request.new
    )


@router.get("/neighbors", name="neighbors", response_model=list[responses.Neighbor])
async def find_neighbors(
    request: Annotated[requests.NeighborsRequest, Query()], service: ServiceDependency
) -> JsonResponse:
    """List an entity's nearest neighbours, by embedding or by literals."""
    return await service.execute_inference(lambda run: run.neighbors(**request.model_dump()))


@router.post("/neighbors", name="neighbors_many", response_model=list[list[responses.Neighbor]])
async def find_neighbors_batch(
    request: requests.BatchNeighborsRequest, service: ServiceDependency
) -> JsonResponse:
    """Return a list of nearest neighbours for each name."""
    return await service.execute_inference(
        lambda run: [
            run.neighbors(name, top=request.top, space=request.space) for name in request.names
        ],
        request.new,
    )
