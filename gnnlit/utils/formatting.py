"""Formatting of counts, durations and examples for status and error messages."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

MAX_EXAMPLE_COUNT = 3
MAX_EXAMPLE_LENGTH = 70


def format_count(count: int, noun: str) -> str:
    """Format a count with its singular or plural noun: '1 entity', '2,000 entities'."""
    plural = noun[:-1] + "ies" if noun.endswith("y") else noun + "s"
    return f"{count:,} {noun if count == 1 else plural}"


def format_examples(values: Iterable[str], max_count: int = MAX_EXAMPLE_COUNT) -> str:
    """Join the first `max_count` values, quoted and truncated, with '...' if there are more."""
    first_values = list(islice(values, max_count + 1))
    examples = [
        repr(value if len(value) <= MAX_EXAMPLE_LENGTH else value[: MAX_EXAMPLE_LENGTH - 3] + "...")
        for value in first_values[:max_count]
    ]
    if len(first_values) > max_count:
        examples.append("...")
    return ", ".join(examples)


def format_duration(seconds: float) -> str:
    """Format a duration in seconds, minutes or hours, with about two significant digits."""
    if seconds < 100:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def format_sample_triples(summary: dict[str, Any]) -> str:
    """List the sample triples of `KnowledgeGraph.summary()`, which reveal misread columns."""
    rows = [f"  {format_examples(triple)}" for triple in summary["sample"]]
    return "\n".join(["The first triples, as head, relation and tail:", *rows])


def format_graph_summary(summary: dict[str, Any]) -> str:
    """Format the counts of `KnowledgeGraph.summary()` as one line."""
    triple_counts = summary["triples"]
    return (
        f"{summary['source']}: {format_count(summary['entities'], 'entity')}, "
        f"{format_count(summary['relations'], 'relation')}, "
        f"{format_count(len(summary['coverage']), 'attribute')}; {triple_counts['train']:,} train, "
        f"{triple_counts['valid']:,} valid and {triple_counts['test']:,} test triples"
    )
