"""The routes that the page uses to find and display entities and triples."""

from typing import Annotated, Any

import numpy as np
import pandas as pd
from fastapi import APIRouter, Query

from gnnlit.features.literals import Literals
from gnnlit.inference.run import Run
from gnnlit.web import requests, responses
from gnnlit.web.browsing.entity import list_entity_literals, list_incident_triples
from gnnlit.web.responses import JsonResponse
from gnnlit.web.service import ServiceDependency

FIRST_PAGE_SIZE = 12  # neighbours per relation and direction in an entity's profile

router = APIRouter(tags=["browsing"])


@router.get("/run", name="overview", response_model=responses.RunSummary)
async def get_run_summary(service: ServiceDependency) -> JsonResponse:
    """Return the run's size, relations and attributes."""
    return await service.execute_lookup(_build_run_summary)


@router.get("/search", name="search", response_model=list[responses.SearchResult])
async def search_entities(
    request: Annotated[requests.SearchRequest, Query()], service: ServiceDependency
) -> JsonResponse:
    """Find entities by a part of their name, ignoring case and accents."""
    return await service.execute_lookup(
        lambda _: service.search_index.find_entities(request.text, request.top)
    )


@router.get("/entity", name="entity", response_model=responses.EntityProfile)
async def get_entity_profile(
    request: Annotated[requests.EntityRequest, Query()], service: ServiceDependency
) -> JsonResponse:
    """Return an entity's literals, and its first neighbours under each relation."""
    return await service.execute_lookup(
        lambda run: _build_entity_profile(run, service.literals, request.name)
    )


@router.get("/facts", name="facts", response_model=list[responses.NamedEntity])
async def list_adjacent_entities(
    request: Annotated[requests.AdjacentEntitiesRequest, Query()], service: ServiceDependency
) -> JsonResponse:
    """Return one page of an entity's neighbours under one relation, sorted by name."""
    return await service.execute_lookup(lambda run: _select_neighbour_page(run, request))


@router.get("/missing", name="missing", response_model=list[responses.ProposedLink])
async def list_missing_links(
    request: Annotated[requests.MissingLinksRequest, Query()], service: ServiceDependency
) -> JsonResponse:
    """Predict the most probable new links that have an entity as their head or tail."""
    return await service.execute_inference(
        lambda _: service.missing_link_finder.find_links(request.name, request.top)
    )


@router.get("/fact", name="fact", response_model=responses.Explanation)
async def get_explanation(
    triple: Annotated[requests.Triple, Query()], service: ServiceDependency
) -> JsonResponse:
    """Return the reasons of `explain`, the triple's probability, and the cited entities' names."""
    return await service.execute_inference(lambda run: _build_explanation(run, triple))


def _build_run_summary(run: Run) -> dict[str, Any]:
    """Count the run's entities and triples, in total and per relation, as a `RunSummary`."""
    relations = run.relations
    triple_counts = np.bincount(run.facts[:, 1], minlength=len(relations.names)).tolist()
    relation_rows = zip(relations.identifiers, relations.names, triple_counts, strict=True)
    return {
        "name": run.path.resolve().name,
        "entities": len(run.entities.names),
        "facts": len(run.facts),
        "relations": [
            {"relation": identifier, "name": name, "facts": triple_count}
            for identifier, name, triple_count in relation_rows
        ],
        "attributes": relations.attributes,
    }


def _build_entity_profile(run: Run, literals: Literals | None, name: str) -> dict[str, Any]:
    """Collect the literals and the grouped neighbours of the entity `name`: an `EntityProfile`."""
    entity_id = run.entities.find(name)
    triples = list_incident_triples(run, entity_id)
    groups = [
        {
            "relation": relation,
            "end": slot,
            "count": len(rows),
            "first": rows[["entity", "name"]].head(FIRST_PAGE_SIZE),
        }
        for (slot, relation), rows in triples.groupby(["end", "relation"])
    ]
    return {
        "entity": run.entities.identifiers[entity_id],
        "name": run.entities.names[entity_id],
        "facts": len(triples),
        "values": [] if literals is None else list_entity_literals(literals, entity_id),
        "groups": groups,
    }


def _select_neighbour_page(run: Run, request: requests.AdjacentEntitiesRequest) -> pd.DataFrame:
    """Return `request.top` neighbours of an entity under a relation, from offset `request.skip`."""
    triples = list_incident_triples(run, run.entities.find(request.name))
    relation = run.relations.resolve_identifier(request.relation)
    matches = triples[(triples["relation"] == relation) & (triples["end"] == request.end)]
    return matches[["entity", "name"]].iloc[request.skip :].head(request.top)


def _build_explanation(run: Run, triple: requests.Triple) -> dict[str, Any]:
    """Explain `triple`, and add the display name of every entity that the reasons cite."""
    reasons = run.explain(**triple.model_dump())
    head, relation, tail = triple.resolve_identifiers(run)
    identifiers = {head, tail}
    for cited_triples in reasons["facts"]:
        for cited_head, _, cited_tail in cited_triples:
            identifiers |= {cited_head, cited_tail}
    names = {
        identifier: run.entities.names[run.entities.ids[identifier]]
        for identifier in sorted(identifiers)
    }
    return {
        "head": head,
        "relation": relation,
        "tail": tail,
        "head_name": names[head],
        "tail_name": names[tail],
        "probability": reasons.attrs["probability"],
        "known": reasons.attrs["known"],
        "reasons": reasons,
        "names": names,
    }
