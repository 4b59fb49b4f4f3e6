"""The `KnowledgeGraph`: triples of ids, the names of those ids, and the entities' literals."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from gnnlit.data.leakage import compute_inverse_leakage
from gnnlit.data.source_tables import SPLITS
from gnnlit.data.splitting import group_inverse_triples, hold_out_triples
from gnnlit.features.literals import Literals
from gnnlit.settings import Settings

if TYPE_CHECKING:
    from dgl import DGLGraph

    from gnnlit.features.inputs import Inputs

SAMPLE_SIZE = 5


@dataclass(frozen=True, eq=False, repr=False)
class KnowledgeGraph:
    """Triples of ids, the names of those ids, and the entities' literals.

    Each split is an int64 array [triple_count, 3] of distinct (head, relation, tail) rows in
    ascending order, and the splits are disjoint.

    Attributes:
        entities: The sorted entity identifiers. An entity's id is its index here.
        names: The display name of each entity.
        relations: The sorted relation names. A relation's id is its index here.
        train: The training triples.
        valid: The validation triples.
        test: The test triples.
        literals: The attribute values of the entities.
        notes: Messages on what was inferred, merged or skipped while reading.
        source: The name of the source in messages.
        own_split: Whether gnnlit generated `valid` and `test`, because the source has no split.
        own_valid: Whether gnnlit generated `valid`, which `with_valid` also does.
        false_triples: The triples labelled as false, by split; under "train" if there is none.
        sample: The first triples as names, in source order.
        table_keys: For each related table whose rows are entities, the names of its primary key
            columns, or () if its rows are identified by their number. Empty for other sources.
    """

    entities: list[str]
    names: list[str]
    relations: list[str]
    train: np.ndarray
    valid: np.ndarray
    test: np.ndarray
    literals: Literals
    notes: list[str] = field(default_factory=list)
    source: str = ""
    own_split: bool = False
    own_valid: bool = False
    false_triples: dict[str, np.ndarray] = field(default_factory=dict)
    sample: list[list[str]] = field(default_factory=list)
    table_keys: dict[str, tuple[str, ...]] = field(default_factory=dict)

    @classmethod
    def from_splits(
        cls,
        entities: list[str],
        names: list[str],
        relations: list[str],
        splits: dict[str, np.ndarray],
        literals: Literals,
    ) -> "KnowledgeGraph":
        """Build a graph from triples keyed by split name. A split that is absent is empty."""
        train, valid, test = (splits.get(split, np.empty((0, 3), np.int64)) for split in SPLITS)
        return cls(entities, names, relations, train, valid, test, literals)

    def with_valid(self, holdout: float = 0.1, seed: int = 0) -> "KnowledgeGraph":
        """Return this graph if it has `valid` triples, or else a copy with some taken from `train`.

        `holdout` is the fraction to move. Every entity and relation keeps a training triple, so
        `valid` may stay empty.
        """
        if len(self.valid):
            return self
        group_ids = group_inverse_triples(self.train)
        train, valid = hold_out_triples(self.train, group_ids, holdout, seed, split_count=1)
        return replace(self, train=train, valid=valid, own_valid=len(valid) > 0)

    @cached_property
    def dgl(self) -> "DGLGraph":
        """The message-passing graph, with the default literal encodings and no literal edges.

        It has the training triples from head to tail, and then the same edges reversed.
        """
        return self.inputs(Settings(neighbourhoods=0, evidence=False)).graph

    def inputs(self, settings: Settings, vectors: np.ndarray | None = None) -> "Inputs":
        """Build the model's inputs for `settings`, from the literals and the training split only.

        `vectors` are optional pretrained entity vectors, of shape [entity_count, vector_dim].
        """
        from gnnlit.features.inputs import Inputs  # loads PyTorch, which reading does not need
        from gnnlit.features.tokens import get_readable_names

        names = get_readable_names(self.entities, self.names)
        inputs = Inputs.from_graph_data(
            self.train, len(self.relations), self.literals, names, vectors, settings
        )
        return replace(inputs, false_triples=self.false_in("train"))

    def false_in(self, split: str) -> np.ndarray:
        """Return the triples of `split` that are labelled as false: int64 [triple_count, 3]."""
        return self.false_triples.get(split, self.train[:0])

    def summary(self) -> dict[str, Any]:
        """Return JSON-serialisable statistics: counts, attribute coverage and inverse leakage."""
        coverage = self.literals.count_coverage()
        return {
            "source": self.source,
            "entities": len(self.entities),
            "relations": len(self.relations),
            "triples": {"train": len(self.train), "valid": len(self.valid), "test": len(self.test)},
            "false_triples": sum(map(len, self.false_triples.values())),
            "sample": self.sample or self._decode_triples(self.train[:SAMPLE_SIZE]),
            "relation_names": list(self.relations),
            "attribute_names": list(self.literals.kinds),
            "attributes": len(self.literals.attributes),
            "literals": int(np.isfinite(self.literals.numbers).sum()),
            "named": sum(map(str.__ne__, self.names, self.entities)),
            "coverage": [
                {
                    "attribute": attribute,
                    "kind": attribute_type,
                    "entities": coverage[attribute],
                    "share": coverage[attribute] / len(self.entities),
                }
                for attribute, attribute_type in self.literals.kinds.items()
            ],
            "leakage": {
                "valid": compute_inverse_leakage(self.valid, self.train, self.relations),
                "test": compute_inverse_leakage(self.test, self.train, self.relations),
            },
            "notes": list(self.notes),
        }

    def _decode_triples(self, triples: np.ndarray) -> list[list[str]]:
        """Convert triples of ids to lists of head, relation and tail identifiers."""
        return [
            [self.entities[head], self.relations[relation], self.entities[tail]]
            for head, relation, tail in triples.tolist()
        ]

    def __repr__(self) -> str:
        return (
            f"<KnowledgeGraph {self.source}: {len(self.entities):,} entities, "
            f"{len(self.relations):,} relations, {len(self.literals.kinds):,} attributes, "
            f"{len(self.train):,} / {len(self.valid):,} / {len(self.test):,} triples>"
        )
