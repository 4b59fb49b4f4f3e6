"""Synthetic corrupted triples, of the types of error that people and programs produce."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from gnnlit.evidence.graph_index import GraphIndex
from gnnlit.kernels import pack_pairs, unpack_pairs

HEAD_SLOT, RELATION_SLOT, TAIL_SLOT = range(3)


@dataclass(frozen=True, eq=False)
class CorruptionSampler:
    """Samples wrong triples, to be scored on `graph` without the triples in `is_masked`.

    A corruption of a masked triple simulates an error that replaced the true triple. A corruption
    of any other simulates an error that was added beside it.

    Attributes:
        graph: Contains all observed triples, including the masked ones.
        is_masked: A mask over `graph.triples`.
        rng: The source of randomness.
    """

    graph: GraphIndex
    is_masked: np.ndarray
    rng: np.random.Generator

    def sample_all_types(self, count_per_type: int) -> tuple[np.ndarray, np.ndarray]:
        """Sample `count_per_type` corruptions of every type, and drop those that are in the graph.

        Returns:
            The triples, of shape [C, 3], and each one's index in `CORRUPTION_TYPES`.
        """
        triples = np.concatenate(
            [sample(self, count_per_type) for sample in CORRUPTION_TYPES.values()]
        )
        type_indices = np.repeat(np.arange(len(CORRUPTION_TYPES)), count_per_type)
        is_unobserved = ~self.graph.holds(*triples.T)
        return triples[is_unobserved], type_indices[is_unobserved]

    def sample_uniform_triples(self, count: int) -> np.ndarray:
        """Sample `count` triples whose head, relation and tail are all uniformly random."""
        return self.rng.integers(self._slot_sizes, size=(count, 3))

    def sample_slot_corruptions(self, count: int) -> np.ndarray:
        """Sample `count` observed triples, and set one random slot of each to a random id."""
        triples = self._sample_observed_triples(count)
        slots = self.rng.integers(3, size=count)
        triples[np.arange(count), slots] = self.rng.integers(self._slot_sizes[slots])
        return triples

    def sample_substitutions(self, count: int, slot: int, uniform: bool) -> np.ndarray:
        """Sample `count` masked triples, and replace the entity in `slot` by one of its type.

        The new entity is drawn `uniform`ly from the relation's, or else by its frequency.
        """
        triples = self._sample_observed_triples(count, masked_only=True)
        return self._replace_entities(triples, slot, uniform)

    def sample_extra_answers(self, count: int) -> np.ndarray:
        """Sample `count` observed triples; replace half's heads and half's tails by frequency."""
        head_half, tail_half = np.array_split(self._sample_observed_triples(count), 2)
        return np.concatenate(
            [
                self._replace_entities(head_half, HEAD_SLOT, uniform=False),
                self._replace_entities(tail_half, TAIL_SLOT, uniform=False),
            ]
        )

    def _sample_observed_triples(self, count: int, masked_only: bool = False) -> np.ndarray:
        """Return a copy of `count` triples of the graph, drawn with replacement."""
        population = np.flatnonzero(self.is_masked) if masked_only else len(self.is_masked)
        return self.graph.triples[self.rng.choice(population, count)]

    def _replace_entities(self, triples: np.ndarray, slot: int, uniform: bool) -> np.ndarray:
        """Overwrite column `slot` of `triples` with entities that fill it for the same relation.

        They are drawn uniformly from the distinct ones if `uniform`, and otherwise in proportion
        to their frequency. `triples` is modified in place and returned.
        """
        keys = pack_pairs(self.graph.triples[:, RELATION_SLOT], self.graph.triples[:, slot])
        pool_relations, pool_entities = unpack_pairs(np.unique(keys) if uniform else np.sort(keys))
        relations = triples[:, RELATION_SLOT]
        starts, stops = np.searchsorted(pool_relations, [relations, relations + 1])
        triples[:, slot] = pool_entities[self.rng.integers(starts, stops)]
        return triples

    @cached_property
    def _slot_sizes(self) -> np.ndarray:
        """The number of possible heads, relations and tails."""
        graph = self.graph
        return np.array([graph.entity_count, graph.relation_count, graph.entity_count])


CORRUPTION_TYPES: dict[str, Callable[[CorruptionSampler, int], np.ndarray]] = {
    "uniform triple": CorruptionSampler.sample_uniform_triples,
    "uniform slot": CorruptionSampler.sample_slot_corruptions,
    "tail substitution by frequency": partial(
        CorruptionSampler.sample_substitutions, slot=TAIL_SLOT, uniform=False
    ),
    "uniform tail substitution": partial(
        CorruptionSampler.sample_substitutions, slot=TAIL_SLOT, uniform=True
    ),
    "uniform head substitution": partial(
        CorruptionSampler.sample_substitutions, slot=HEAD_SLOT, uniform=True
    ),
    "extra answer": CorruptionSampler.sample_extra_answers,
}
