"""Selection of the triple whose predictions `gnnlit train` prints as a demonstration."""

from typing import NamedTuple

import torch

from gnnlit.inference.run import Run
from gnnlit.kernels import TripleIndex
from gnnlit.utils.names import get_local_name

_SAMPLE_SIZE = 200


class SampleTriple(NamedTuple):
    """A triple as names that `Run.predict` accepts, and the name of its split."""

    head: str
    relation: str
    tail: str
    split: str


def select_sample_triple(run: Run) -> SampleTriple:
    """Select a triple, held out if possible, whose query has few answers and readable names.

    The model's scores are not consulted, so the demonstration is not cherry-picked.
    """
    split = next(name for name in ("test", "valid", "train") if len(run.triples[name]))
    triples = run.triples[split]
    entities = run.entities
    order = torch.randperm(len(triples), generator=torch.Generator().manual_seed(0))
    sample = triples[order[:_SAMPLE_SIZE]]
    index = TripleIndex.from_triples(sample)
    query_indices = index.find_queries(sample[:, 0], sample[:, 1])
    answer_counts = index.collect_answers(run.facts).row_lengths[query_indices].tolist()

    def compute_sort_key(row: int) -> tuple[int, int, bool]:
        """Prefer few answers, then unambiguous display names, then names without digits."""
        entity_ids = sample[row, ::2].tolist()
        ambiguous_count = sum(
            entities.get_shortest_name(entity) != get_local_name(entities.names[entity])
            for entity in entity_ids
        )
        has_digit = any(char.isdigit() for entity in entity_ids for char in entities.names[entity])
        return answer_counts[row], ambiguous_count, has_digit

    head, relation, tail = sample[min(range(len(sample)), key=compute_sort_key)].tolist()
    return SampleTriple(
        entities.get_shortest_name(head),
        run.relations.get_shortest_name(relation),
        entities.get_shortest_name(tail),
        split,
    )
