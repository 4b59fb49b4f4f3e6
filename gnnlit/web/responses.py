"""The JSON encoding of API responses, and their schemas for the OpenAPI description.

The schemas only document the responses. The routes return data frames and dictionaries.
"""

from typing import Any, Literal

import pydantic_core
from pydantic import BaseModel, Field
from starlette.responses import Response

from gnnlit.utils.escaping import to_json_records


class JsonResponse(Response):
    """A JSON response that encodes a data frame as the records that `--json` prints."""

    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        """Encode `content` as JSON, with null for NaN and infinity."""
        return pydantic_core.to_json(content, inf_nan_mode="null", fallback=to_json_records)


class ErrorDetail(BaseModel):
    detail: str = Field(description="The cause of the error, and its remedy.")


class JobProgress(BaseModel):
    done: float = Field(description="The completed fraction, from 0 to 1.")
    seconds: float = Field(description="The time that it has taken.")


class NamedEntity(BaseModel):
    entity: str
    name: str


class SearchResult(NamedEntity):
    facts: int = Field(description="The entity's degree.")


class Neighbor(NamedEntity):
    score: float | None


class AnswerScores(BaseModel):
    score: float | None
    probability: float | None = Field(description="The probability that the triple is true.")
    share: float | None = Field(description="The softmax probability among the query's answers.")


class Answer(AnswerScores):
    """A prediction. It has `entity` or `relation`, whichever slot the query left empty."""

    entity: str | None = None
    relation: str | None = None
    name: str
    known: bool | None = Field(None, description="With include_known.")


class IdentifierTriple(BaseModel):
    head: str
    relation: str
    tail: str


class BatchRow(IdentifierTriple, AnswerScores):
    row: int = Field(description="The position in the batch, from 1.")
    problem: str = Field(description="Why the row has no result, or empty.")


class BatchAnswer(BatchRow):
    rank: int | None
    answer: str | None
    name: str | None
    known: bool | None = Field(None, description="With include_known.")


class ScoredTriple(BatchRow):
    head_score: float | None
    head_probability: float | None
    head_share: float | None
    known: bool | None


class Reason(BaseModel):
    signal: str
    weight: float | None = Field(description="Negative for evidence against the triple.")
    text: str
    facts: list[tuple[str, str, str]]


class NamedTriple(IdentifierTriple):
    head_name: str
    tail_name: str


class ProposedLink(NamedTriple, AnswerScores):
    """A predicted triple that is not in the data."""


class SuspectTriple(NamedTriple):
    probability: float = Field(description="The probability that the triple is true.")
    instead: str | None = Field(description="The most probable other tail.")
    instead_name: str | None


class SuspectLiteral(NamedEntity):
    attribute: str
    value: float | str
    instead: float | str = Field(description="The expected value.")
    low: float | str | None
    high: float | str | None
    surprise: float
    swapped_with: str | None


class ImputedLiteral(NamedEntity):
    attribute: str
    value: float | str
    low: float | str | None = Field(description="Of a 90% interval, for a number or a date.")
    high: float | str | None
    probability: float | None = Field(description="Of a category; or that an end date exists.")


class Explanation(NamedTriple):
    probability: float | None
    known: bool
    reasons: list[Reason]
    names: dict[str, str] = Field(description="Of the entities that the reasons cite.")


class SavedDecision(NamedTriple):
    label: Literal[0, 1]


class DecisionReceipt(BaseModel):
    recorded: int


class NeighborGroup(BaseModel):
    """An entity's neighbours under one relation and direction: their count, and the first page."""

    relation: str
    end: Literal["head", "tail"]
    count: int
    first: list[NamedEntity]


class StoredLiteral(BaseModel):
    attribute: str
    kind: str
    value: float | str


class EntityProfile(SearchResult):
    values: list[StoredLiteral]
    groups: list[NeighborGroup]


class RelationSummary(BaseModel):
    relation: str
    name: str
    facts: int


class RunSummary(BaseModel):
    name: str
    entities: int
    facts: int
    relations: list[RelationSummary]
    attributes: dict[str, str] = Field(description="The type of each.")
