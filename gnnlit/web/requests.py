"""The schemas and size limits of API requests. No field is ever interpreted as a file path."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

import pandas as pd
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, FiniteFloat, model_validator

from gnnlit.errors import GnnlitError
from gnnlit.inference.run import Run
from gnnlit.inference.validation import validate_top

MAX_BODY_BYTES = 2_000_000
MAX_TEXT_LENGTH = 10_000  # of a name or a value
MAX_TOP = 1000
MAX_BATCH_SIZE = 1000
MAX_EXPLAIN_BATCH_SIZE = 100
MAX_ANSWER_COUNT = 100_000  # batch size times top


def _validate_request_top(top: int) -> int:
    """Return the requested number of results, `top`, or raise unless it is in [1, MAX_TOP]."""
    validate_top(top)
    if top > MAX_TOP:
        raise GnnlitError(f"top may be at most {MAX_TOP:,} over HTTP, not {top:,}.")
    return top


def _validate_answer_count(batch_size: int, top: int) -> None:
    """Raise if `top` answers for each of `batch_size` rows exceed `MAX_ANSWER_COUNT` in total."""
    if batch_size * top > MAX_ANSWER_COUNT:
        raise GnnlitError(
            f"{batch_size:,} rows with top {top:,} request over {MAX_ANSWER_COUNT:,} answers. "
            "Lower top, or send the rows in several requests."
        )


Text = Annotated[str, Field(max_length=MAX_TEXT_LENGTH)]
Name = Annotated[Text, Field(description="An identifier or a display name.")]
Names = Annotated[list[Name], Field(max_length=MAX_BATCH_SIZE)]
Top = Annotated[
    int,
    AfterValidator(_validate_request_top),
    Field(json_schema_extra={"minimum": 1, "maximum": MAX_TOP}),
]
Space = Annotated[Text, Field(description="model or literals")]
BATCH_SIZE_LIMITS = Field(min_length=1, max_length=MAX_BATCH_SIZE)


class RequestModel(BaseModel):
    # A misspelt field must not fall back to its default. An identifier may be sent as a number.
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


def to_data_frame(rows: Sequence[RequestModel]) -> pd.DataFrame:
    """Convert the rows of a request to a data frame with one untyped column per field."""
    return pd.DataFrame([row.model_dump() for row in rows], dtype=object)


class Triple(RequestModel):
    """A head, a relation and a tail."""

    head: Name
    relation: Name
    tail: Name

    def resolve_identifiers(self, run: Run) -> tuple[str, str, str]:
        """Return the identifiers of head, relation and tail, or raise if `run` lacks one."""
        return (
            run.entities.resolve_identifier(self.head),
            run.relations.resolve_identifier(self.relation),
            run.entities.resolve_identifier(self.tail),
        )


class PartialTriple(RequestModel):
    """Two of the three slots of a triple. The third is predicted."""

    head: Name | None = None
    relation: Name | None = None
    tail: Name | None = None


class LiteralRow(RequestModel):
    """One attribute value of an entity."""

    entity: Text
    attribute: Text
    value: Text


class UnseenEntities(RequestModel):
    """Entities that the run was not trained on. They exist for this request only."""

    literals: list[LiteralRow] = Field([], max_length=MAX_BATCH_SIZE)
    triples: list[Triple] = Field([], max_length=MAX_BATCH_SIZE)
    vectors: list[list[FiniteFloat]] | None = Field(
        None,
        max_length=MAX_BATCH_SIZE,
        description="A row for each, in the order of first mention.",
    )


class PredictRequest(PartialTriple):
    top: Top = 10
    include_known: bool = False
    candidate: Names = Field([], description="A possible answer. Repeatable.")


class BatchRequest(RequestModel):
    new: UnseenEntities | None = None


class BatchPredictRequest(BatchRequest):
    queries: Annotated[list[PartialTriple], BATCH_SIZE_LIMITS]
    top: Top = 10
    include_known: bool = False
    candidates: Names | None = None

    @model_validator(mode="after")
    def _validate_response_size(self) -> Self:
        _validate_answer_count(len(self.queries), self.top)
        return self


class BatchScoreRequest(BatchRequest):
    triples: Annotated[list[Triple], BATCH_SIZE_LIMITS]


class BatchExplainRequest(BatchRequest):
    triples: list[Triple] = Field(min_length=1, max_length=MAX_EXPLAIN_BATCH_SIZE)


class EntityRequest(RequestModel):
    name: Name


class NeighborsRequest(EntityRequest):
    top: Top = 10
    space: Space = "model"


class BatchNeighborsRequest(BatchRequest):
    names: Annotated[list[Name], BATCH_SIZE_LIMITS]
    top: Top = 10
    space: Space = "model"

    @model_validator(mode="after")
    def _validate_response_size(self) -> Self:
        _validate_answer_count(len(self.names), self.top)
        return self


class SearchRequest(RequestModel):
    text: Text = Field("", description="Part of a name. If empty, the highest-degree entities.")
    top: Top = 10


class MissingLinksRequest(EntityRequest):
    top: Top = 10


class AdjacentEntitiesRequest(EntityRequest):
    relation: Name
    end: Literal["head", "tail"] = Field(description="The slot of the named entity.")
    skip: int = Field(0, ge=0, le=2**31)
    top: Top = 100


class JobRequest(RequestModel):
    wait: float | None = Field(
        None,
        ge=0,
        le=3600,
        description="A timeout in seconds, after which the response is 202 with the fraction "
        "done. Repeat the request for the result. By default there is no timeout.",
    )


class LinksRequest(JobRequest):
    relation: Names = Field([], description="Only this relation. Repeatable.")
    top: Top = MAX_TOP
    min_probability: float = Field(0, ge=0, le=1)


class AuditRequest(JobRequest):
    relation: Names = Field([], description="Only this relation. Repeatable.")
    top: Top = 20
    values: bool = Field(False, description="List suspect literals instead of triples.")

    @model_validator(mode="after")
    def _validate_exclusive_fields(self) -> Self:
        if self.values and self.relation:
            raise GnnlitError("Values have no relation. Give either values or relation.")
        return self


class FillRequest(JobRequest):
    attribute: Names = Field([], description="Only this attribute. Repeatable.")
    entity: Names = Field([], description="Only this entity. Repeatable.")


class Decision(Triple):
    """A reviewer's label for a triple."""

    label: Literal[0, 1] | None = Field(description="1 accepts, 0 rejects, and null clears.")


class DecisionsRequest(RequestModel):
    decisions: Annotated[list[Decision], BATCH_SIZE_LIMITS]
