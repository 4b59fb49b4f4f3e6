"""Inductive transfer of a run to another graph, with the same relations and other entities."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from gnnlit.calibration.calibrated_scorer import CalibratedScorer
from gnnlit.data import KnowledgeGraph
from gnnlit.errors import GnnlitError
from gnnlit.evaluation import Scorer
from gnnlit.evidence.graph_index import GraphIndex
from gnnlit.features.inputs import Inputs
from gnnlit.features.literals import Literals
from gnnlit.features.tokens import get_readable_names
from gnnlit.inference.state import NO_EMBEDDINGS_MESSAGE, InferenceState
from gnnlit.inference.vocabulary import Vocabulary
from gnnlit.nn import Model
from gnnlit.utils.formatting import format_count, format_examples


@dataclass(frozen=True, eq=False)
class TransferredComponents:
    """The `RunComponents` of a run on another graph, whose entities have no embeddings."""

    inputs: Inputs
    calibrated_scorer: CalibratedScorer
    literals: Literals
    false_triples: Tensor

    @property
    def training_inputs(self) -> Inputs:
        return self.inputs

    @property
    def model(self) -> Model:
        raise GnnlitError(NO_EMBEDDINGS_MESSAGE)


def transfer_state(
    state: InferenceState, graph: KnowledgeGraph, vectors: np.ndarray | None
) -> InferenceState:
    """Build a state that answers queries on `graph` from its training triples and its literals.

    Only the inductive ranker is used, as it reads no embeddings. Triples of relations that the run
    lacks are dropped, with a note.

    Args:
        state: The trained run.
        graph: The other graph.
        vectors: The pretrained feature vectors of its entities, [entity_count, dim].
    """
    if not state.uses_reranker:
        raise GnnlitError(
            f"{state.directory.path} has no second stage, and its vectors are those of its own "
            "entities. To apply a run to another graph, train it again without --no-evidence."
        )
    relation_ids, notes = _match_relations(state.relations, graph)
    splits = {
        "train": _remap_relations(graph.train, relation_ids),
        "valid": _remap_relations(graph.valid, relation_ids),
        "test": _remap_relations(graph.test, relation_ids),
    }
    false_splits = {name: _remap_relations(graph.false_in(name), relation_ids) for name in splits}
    names = get_readable_names(graph.entities, graph.names)
    inputs = state.components.training_inputs.encode_other_graph(
        splits["train"].numpy(), graph.literals, names, vectors, state.settings
    )
    inputs = replace(inputs, false_triples=false_splits["train"].numpy())
    return replace(
        state,
        entities=Vocabulary("entity", graph.entities, graph.names),
        splits=splits,
        observed_splits=("train",),
        scorer=Scorer(state.scorer.decoder, torch.empty(len(graph.entities), 0)),
        components=TransferredComponents(
            inputs=inputs,
            calibrated_scorer=_transfer_scorer(state.components.calibrated_scorer, inputs),
            literals=graph.literals,
            false_triples=torch.cat(list(false_splits.values())),
        ),
        has_embeddings=False,
        new_entity_features=None,
        notes=(*graph.notes, *notes),
    )


def _match_relations(relations: Vocabulary, graph: KnowledgeGraph) -> tuple[np.ndarray, list[str]]:
    """Return the ID in `relations` of each relation of `graph`, or -1, and a note on the unmatched.

    Raises:
        GnnlitError: No relation matches.
    """
    relation_ids = np.array([relations.ids.get(name, -1) for name in graph.relations])
    unmatched = [name for name in graph.relations if name not in relations.ids]
    if not unmatched:
        return relation_ids, []
    examples = format_examples(unmatched)
    if len(unmatched) == len(relation_ids):
        raise GnnlitError(
            f"{graph.source} has none of the run's relations: it has {examples}, and the run has "
            f"{format_examples(relations.identifiers)}. Spell them as the run does."
        )
    note = f"Left out {format_count(len(unmatched), 'relation')} that the run lacks: {examples}."
    return relation_ids, [note]


def _remap_relations(triples: np.ndarray, relation_ids: np.ndarray) -> Tensor:
    """Replace each relation r in `triples` by `relation_ids[r]`, dropping rows where that is -1."""
    heads, relations, tails = triples.T
    remapped = np.column_stack([heads, relation_ids[relations], tails])
    return torch.from_numpy(remapped[remapped[:, 1] >= 0])


def _transfer_scorer(calibrated_scorer: CalibratedScorer, inputs: Inputs) -> CalibratedScorer:
    """Rebind the inductive ranker to another graph, refitting the signals with per-entity state."""
    reranker = calibrated_scorer.reranker
    extractor = reranker.extractor.select_inductive_signals()
    transferable_state = {
        name: signal.learned
        for name, signal in extractor.signals.items()
        if not signal.learns_entities
    }
    extractor = extractor.with_graph(GraphIndex.from_inputs(inputs), transferable_state)
    return calibrated_scorer.with_reranker(reranker.with_extractor(extractor, None))
