"""A signal's explanation of a triple, and the formatting of triples as plain sentences."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gnnlit.utils.names import get_local_name

MAX_CITATIONS = 12  # examples that one reason cites
SUPPORTING = 1
OPPOSING = -1
# Relation names such as "borders", "lives in" and "has part" match; "country" does not.
_VERB_PATTERN = re.compile(
    r"^(has|is|was|\w*[^\Wsu]s|\w+ed)\b|\b(in|of|to|by|at|on|with|from|for)$"
)

Triple = tuple[int, int, int]  # (head, relation, tail); the relation may be a reciprocal one


class Reason(NamedTuple):
    """A sentence that explains a signal's value for a triple, and the triples that it cites."""

    text: str
    facts: Sequence[Triple] = ()
    polarity: int = 0  # SUPPORTING or OPPOSING, if `text` reads as evidence for or against


@dataclass(frozen=True)
class TripleFormatter:
    """A formatter of entities, relations, triples and paths, from their display names by ID."""

    entity_names: Sequence[str]
    relation_names: Sequence[str]

    def format_entity(self, entity: int) -> str:
        """Return the entity's display name, with an IRI shortened to its last segment."""
        name = self.entity_names[entity]
        return get_local_name(name) if "://" in name else name

    def format_relation(self, relation: int) -> str:
        """Return the relation's name in quotes. A reciprocal has its forward relation's name."""
        return f'"{self.relation_names[relation % len(self.relation_names)]}"'

    def to_forward_triple(self, triple: Triple) -> Triple:
        """Convert (h, r + R, t) to (t, r, h), as the data states it; keep a forward triple."""
        head, relation, tail = map(int, triple)
        relation_count = len(self.relation_names)
        if relation < relation_count:
            return head, relation, tail
        return tail, relation - relation_count, head

    def having(self, relation: int, other: int, plural: bool = True) -> str:
        """Format (?, relation, other) as a verb phrase, for a plural or singular subject.

        For example, 'have "country: France"', or for a reciprocal 'are the "country" of Paris'.
        """
        entity_name = self.format_entity(other)
        relation_name = self.relation_names[relation % len(self.relation_names)]
        if relation < len(self.relation_names):
            return f'{"have" if plural else "has"} "{relation_name}: {entity_name}"'
        copula = "are" if plural else "is"
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", relation_name).strip().lower()
        if _VERB_PATTERN.search(words):
            return f'{copula} what {entity_name} "{relation_name}"'
        return f'{copula} the "{relation_name}" of {entity_name}'

    def fact(self, fact: Triple) -> str:
        """Format a triple as a clause, such as 'Paris has "country: France"'."""
        head, relation, tail = self.to_forward_triple(fact)
        return f"{self.format_entity(head)} {self.having(relation, tail, plural=False)}"

    def format_path(self, path: Sequence[Triple]) -> str:
        """Format consecutive triples as one clause, merging a hop with its reciprocal.

        For example, 'Lyon has the same "region" (Rhône) as Bron, which has "country: France"'.
        """
        if len(path) == 1:
            return self.fact(path[0])
        clauses = []
        remaining = list(path)
        while remaining:
            _, relation, tail = remaining.pop(0)
            if remaining and remaining[0][1] == relation + len(self.relation_names):
                _, _, sibling = remaining.pop(0)
                shared_value = f"{self.format_relation(relation)} ({self.format_entity(tail)})"
                clauses.append(f"has the same {shared_value} as {self.format_entity(sibling)}")
            else:
                clauses.append(self.having(relation, tail, plural=False))
        return f"{self.format_entity(path[0][0])} {', which '.join(clauses)}"


def format_percent(fraction: float) -> str:
    """Format `fraction` as a whole percentage, without rounding it to 0% or to 100%."""
    if 0 < fraction < 0.005:
        return "under 1%"
    if 0.995 <= fraction < 1:
        return "over 99%"
    return f"{max(fraction, 0):.0%}"


def format_list(items: Iterable[str]) -> str:
    """Join one or more `items` as "a, b and c"."""
    *leading_items, last_item = items
    return f"{', '.join(leading_items)} and {last_item}" if leading_items else last_item


def format_number(value: float) -> str:
    """Format `value` for display, with thousands separators only from 10,000, to spare years."""
    return f"{value:,.0f}" if abs(value) >= 10_000 else f"{value:.4g}"
