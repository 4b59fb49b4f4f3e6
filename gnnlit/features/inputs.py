"""A model's inputs: the training edges, the literal edges, and the literals as node features."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from torch import Tensor

from gnnlit.errors import GnnlitError
from gnnlit.features import controls
from gnnlit.features.discovery import discover_neighbourhoods
from gnnlit.features.literals import Literals
from gnnlit.features.neighbourhoods import Neighbourhoods
from gnnlit.features.space import EncodedLiterals, FeatureSpace
from gnnlit.features.tokens import EntityTokens
from gnnlit.kernels import add_reciprocal_triples
from gnnlit.settings import Settings

if TYPE_CHECKING:
    from dgl import DGLGraph


@dataclass(frozen=True)
class Inputs:
    """Everything that a model reads apart from its weights. It holds no held-out triple."""

    train: np.ndarray
    relation_count: int
    space: FeatureSpace
    encoded: EncodedLiterals
    neighbourhoods: Neighbourhoods
    tokens: EntityTokens
    unseen_entity_count: int = 0  # the entities added after training, which have the last IDs
    # The training triples that the data labels as false.
    false_triples: np.ndarray = field(default_factory=lambda: np.empty((0, 3), np.int64))

    @classmethod
    def from_graph_data(
        cls,
        train: np.ndarray,
        relation_count: int,
        literals: Literals,
        names: list[str],
        vectors: np.ndarray | None,
        settings: Settings,
    ) -> Self:
        """Fit the literal encoders, encode every entity and select the literal neighbourhoods."""
        if vectors is not None and len(vectors) != len(names):
            raise GnnlitError(
                f"There are {len(vectors)} vectors for {len(names)} entities; expected one each."
            )
        literals, names, vectors = _apply_controls(literals, names, vectors, settings)
        space = FeatureSpace.fit(literals, vectors, settings)
        encoded = space.encode(literals, vectors, names, device=settings.device)
        tokens = tokenize_entities(literals, names, settings)
        selected = discover_neighbourhoods(
            add_reciprocal_triples(train, relation_count),
            encoded.positions,
            settings.neighbourhoods,
            settings.seed,
        )
        neighbourhoods = Neighbourhoods(list(space.get_column_slices()), selected)
        return cls(train, relation_count, space, encoded, neighbourhoods, tokens)

    def with_entities(
        self, encoded: EncodedLiterals, tokens: EntityTokens, triples: np.ndarray
    ) -> Self:
        """Return a copy with unseen entities appended. They send no messages to the others.

        Args:
            encoded: The encoded literals of the unseen entities only.
            tokens: The tokens of all entities, including the unseen ones.
            triples: The triples to add, of shape [T, 3].
        """
        return replace(
            self,
            train=np.concatenate([self.train, triples]),
            encoded=EncodedLiterals(*map(np.concatenate, zip(self.encoded, encoded, strict=True))),
            tokens=tokens,
            unseen_entity_count=len(encoded.literals),
        )

    def encode_other_graph(
        self,
        train: np.ndarray,
        literals: Literals,
        names: list[str],
        vectors: np.ndarray | None,
        settings: Settings,
    ) -> Self:
        """Build the inputs of a graph of other entities, reusing the fitted encoders."""
        literals, names, vectors = _apply_controls(literals, names, vectors, settings)
        tokens = tokenize_entities(literals, names, settings, self.tokens)
        return replace(
            self,
            train=train,
            encoded=self.space.encode(literals, vectors, names),
            tokens=tokens.slice_from(self.entity_count),
            unseen_entity_count=0,
            false_triples=train[:0],
        )

    @property
    def entity_count(self) -> int:
        return len(self.encoded.literals)

    @property
    def notes(self) -> list[str]:
        """One sentence for the user about each selected neighbourhood."""
        notes = []
        for record in self.neighbourhoods.describe():
            attributes = " and ".join(record["attributes"])
            if record["matched_with"]:
                attributes += f", matched with the other's {record['matched_with']}"
            notes.append(
                f"Linked entities that are close in {attributes}: they share "
                f"{record['explained']:.0%} of their facts beyond chance."
            )
        return notes

    @cached_property
    def graph(self) -> "DGLGraph":
        """The message-passing graph, without edges from unseen entities to trained ones.

        `edata["relation"]` numbers the relations, their reciprocals, then the literal edge types.
        """
        from gnnlit.dgl_import import dgl  # slow to load

        trained_count = self.entity_count - self.unseen_entity_count
        triples = add_reciprocal_triples(self.train, self.relation_count)
        triples = triples[(triples[:, 0] < trained_count) | (triples[:, 2] >= trained_count)]
        sources, destinations, edge_types = self.neighbourhoods.build_edges(
            self.encoded.positions, trained_count
        )
        literal_edges = np.stack([sources, edge_types + 2 * self.relation_count, destinations])
        edges = torch.from_numpy(np.hstack([triples.T, literal_edges]))
        heads, relations, tails = edges.contiguous()
        graph = dgl.graph((heads, tails), num_nodes=self.entity_count)
        graph.edata["relation"] = relations
        graph.ndata.update(self.build_node_data())
        return graph

    def build_node_data(self) -> dict[str, Tensor]:
        """Build the graph's `ndata`: tensors with a row per entity, by key."""
        positions = self.encoded.positions
        explained_fractions = self.neighbourhoods.compute_explained_fractions(positions)
        is_cross_matched = self.neighbourhoods.has_cross_attribute_neighbours(positions)
        return {
            "numbers": torch.from_numpy(self.encoded.numbers),
            "literals": torch.from_numpy(self.encoded.literals),
            "vectors": torch.from_numpy(self.encoded.vectors),
            "explained": torch.from_numpy(explained_fractions).float()[:, None],
            "bridged": torch.from_numpy(is_cross_matched).float()[:, None],
        }


def tokenize_entities(
    literals: Literals, names: list[str], settings: Settings, previous: EntityTokens | None = None
) -> EntityTokens:
    """Tokenize the active modalities, appending the rows to `previous`. Names count as text.

    Only signals read tokens, so the tables have no entries if the run has no signals.
    """
    modalities = settings.active_modalities if settings.signals else ()
    return EntityTokens.from_literals(literals, names, modalities, previous)


def _apply_controls(
    literals: Literals, names: list[str], vectors: np.ndarray | None, settings: Settings
) -> tuple[Literals, list[str], np.ndarray | None]:
    """Apply the ablations that `settings` requests: shuffling values, or keeping only presence."""
    if settings.shuffle_literals:
        literals, vectors = controls.shuffle_literals(literals, vectors, settings.seed)
        names = controls.shuffle_names(names, settings.seed)
    if settings.presence_only:
        literals, vectors = controls.reduce_to_presence(literals, vectors)
        names = [""] * len(names)
    return literals, names, vectors
