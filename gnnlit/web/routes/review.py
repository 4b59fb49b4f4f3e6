"""The routes that record and list a reviewer's decisions."""

import pandas as pd
from fastapi import APIRouter, Response

from gnnlit.cleaning.decisions import DECISION_COLUMNS
from gnnlit.utils.escaping import format_csv
from gnnlit.web import requests, responses
from gnnlit.web.responses import JsonResponse
from gnnlit.web.service import RunService, ServiceDependency

router = APIRouter(tags=["review"])


@router.post("/decisions", name="decide", response_model=responses.DecisionReceipt)
def record_decisions(
    request: requests.DecisionsRequest, service: ServiceDependency
) -> JsonResponse:
    """Accept or reject triples. They are on disk before the response; the run is not modified."""
    decisions = [
        (
            decision.resolve_identifiers(service.run),
            None if decision.label is None else bool(decision.label),
        )
        for decision in request.decisions
    ]
    service.decision_log.append_decisions(decisions)
    return JsonResponse({"recorded": len(decisions)})


@router.get("/decisions", name="decisions", response_model=list[responses.SavedDecision])
def list_decisions(service: ServiceDependency) -> JsonResponse:
    """List the current decision on each reviewed triple, the most recent last."""
    return JsonResponse(_build_decision_table(service))


@router.get(
    "/decisions.csv",
    name="decisions_as_csv",
    response_class=Response,
    responses={200: {"content": {"text/csv": {}}}},
)
def download_decisions(service: ServiceDependency) -> Response:
    """Return the current decisions as CSV, for a spreadsheet or `gnnlit update --decisions`."""
    return Response(
        format_csv(_build_decision_table(service)).encode("utf-8-sig"),
        media_type="text/csv",
        headers={"Content-Disposition": 'attachment; filename="decisions.csv"'},
    )


def _build_decision_table(service: RunService) -> pd.DataFrame:
    """Read the decision log into a table of triples, labels and the entities' display names."""
    entities = service.run.entities

    def get_display_name(identifier: str) -> str:
        """Fall back to `identifier`: the log may predate the run, and name a removed entity."""
        entity_id = entities.ids.get(identifier)
        return identifier if entity_id is None else entities.names[entity_id]

    rows = [
        (head, relation, tail, int(is_accepted), get_display_name(head), get_display_name(tail))
        for (head, relation, tail), is_accepted in service.decision_log.read_decisions().items()
    ]
    return pd.DataFrame(rows, columns=[*DECISION_COLUMNS, "head_name", "tail_name"])
