"""Inductive extension of a run with unseen entities, from their literals and their edges."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from gnnlit.calibration.calibrated_scorer import CalibratedScorer
from gnnlit.data import read_literals
from gnnlit.data.readers.format import TableSource
from gnnlit.data.vectors import VectorSource, load_vectors
from gnnlit.errors import GnnlitError
from gnnlit.evaluation import Scorer
from gnnlit.evidence.fitting import build_graph_index
from gnnlit.features.controls import reduce_to_presence
from gnnlit.features.inputs import Inputs, tokenize_entities
from gnnlit.features.literals import CategoricalAttribute, Literals
from gnnlit.features.space import EncodedLiterals
from gnnlit.features.tokens import EntityTokens, get_readable_names
from gnnlit.inference.components import RunComponents
from gnnlit.inference.state import InferenceState
from gnnlit.inference.triple_tables import (
    TRIPLE_COLUMNS,
    format_row_location,
    read_triple_table,
    resolve_triple_ids,
)
from gnnlit.inference.vocabulary import Vocabulary
from gnnlit.nn import Decoder, Model
from gnnlit.settings import Settings
from gnnlit.utils.formatting import format_count, format_examples

NEW_SPLIT = "new"  # the split that holds the new entities' triples
MAX_SPELL_CHECKED_NAMES = 50  # each check scans all entity names


@dataclass(frozen=True, eq=False)
class ExtendedComponents:
    """The `RunComponents` of a saved run, `base`, with new entities appended to its own."""

    base: RunComponents
    inputs: Inputs
    calibrated_scorer: CalibratedScorer
    new_literals: Literals

    @property
    def training_inputs(self) -> Inputs:
        return self.base.training_inputs

    @property
    def model(self) -> Model:
        return self.base.model

    @cached_property
    def literals(self) -> Literals:
        return _concatenate_literals(self.base.literals, self.new_literals)

    @property
    def false_triples(self) -> Tensor:
        return self.base.false_triples


def extend_state(
    state: InferenceState,
    literals: TableSource | Iterable[TableSource],
    triples: TableSource | None,
    vectors: VectorSource,
    read_options: dict[str, Any],
) -> InferenceState:
    """Build a state that also has the unseen entities of `literals` and `triples`.

    Nothing is trained, and the embeddings of the existing entities do not change.

    Args:
        state: The state of a saved run.
        literals: Tables of the new entities' attribute values.
        triples: A table of triples, each with at least one new entity.
        vectors: The new entities' pretrained feature vectors.
        read_options: The encoding, decimal and date_order of those sources.
    """
    state.require_embeddings()
    if state.new_entity_features is not None:
        raise GnnlitError("This run has new entities already. Add them all in one call.")
    attribute_types = state.relations.attributes
    records = read_literals(literals, None, attribute_types, **read_options)
    _require_unseen(state.entities, records.entities)
    if triples is None:
        rows = pd.DataFrame(columns=TRIPLE_COLUMNS, dtype=str)
    else:
        rows = read_triple_table(triples, read_options["encoding"])
    linked_names = _find_linked_new_names(state.entities, rows, records.entities)
    identifiers = list(dict.fromkeys([*records.entities, *linked_names]))
    if len(identifiers) > len(records.entities):
        records = read_literals(literals, identifiers, attribute_types, **read_options)
    entities = Vocabulary(
        "entity", state.entities.identifiers + identifiers, state.entities.names + records.names
    )
    first_new_id = len(state.entities.identifiers)
    new_triples = _resolve_new_triples(replace(state, entities=entities), rows, first_new_id)
    if not identifiers:
        raise GnnlitError("No new entity is given. Give its literals, its triples or both.")

    notes = list(records.notes)
    new_vectors = load_vectors(vectors, identifiers, read_options["encoding"], notes)
    if new_vectors is not None and not state.components.inputs.space.vector_dim:
        notes.append("The run was trained without vectors, so the given ones have no effect.")
    encoded, tokens, has_features = _encode_new_entities(
        state, identifiers, records.names, records.literals, new_vectors
    )
    notes += _validate_usable_inputs(state, identifiers, has_features, new_triples)

    inputs = state.components.inputs.with_entities(encoded, tokens, new_triples)
    scorer = _extend_scorer(state, inputs)
    calibrated_scorer = _extend_calibrated_scorer(state, inputs, scorer)
    summary = (
        f"Added {format_count(len(identifiers), 'new entity')} ({format_examples(identifiers)})."
    )
    return replace(
        state,
        entities=entities,
        splits=state.splits | {NEW_SPLIT: torch.from_numpy(new_triples)},
        observed_splits=(*state.observed_splits, NEW_SPLIT),
        scorer=scorer,
        components=ExtendedComponents(
            state.components, inputs, calibrated_scorer, records.literals
        ),
        new_entity_features=encoded,
        notes=(summary, *notes),
    )


def _require_unseen(entities: Vocabulary, identifiers: list[str]) -> None:
    """Raise GnnlitError if any of the `identifiers` that have new literals is in `entities`."""
    if existing := [identifier for identifier in identifiers if identifier in entities.ids]:
        raise GnnlitError(
            f"The run already has {format_examples(existing)}, and a known entity's literals "
            "cannot change. Remove those rows, or give the new entities other identifiers."
        )


def _find_linked_new_names(
    entities: Vocabulary, rows: pd.DataFrame, names_with_literals: list[str]
) -> list[str]:
    """Find the unknown names in the triples `rows` that should become new entities.

    A breadth-first search starts from the existing `entities` and the `names_with_literals`. A name
    that it does not reach is probably a misspelling, and is omitted. So is one that has no existing
    neighbour and closely resembles an existing name.
    """
    neighbours: dict[str, list[str]] = {}
    for head, tail in zip(rows["head"], rows["tail"], strict=True):
        neighbours.setdefault(head, []).append(tail)
        neighbours.setdefault(tail, []).append(head)
    has_literals = set(names_with_literals)
    queue = [name for name in neighbours if name in has_literals or entities.find_matches(name)]
    source_count = len(queue)
    visited = set(queue)
    for name in queue:  # the queue grows during the loop
        queue.extend(other for other in dict.fromkeys(neighbours[name]) if other not in visited)
        visited.update(neighbours[name])

    new_names = queue[source_count:]
    distant_names = [
        name for name in new_names if not any(map(entities.find_matches, neighbours[name]))
    ]
    misspellings = set(filter(entities.has_close_match, distant_names[:MAX_SPELL_CHECKED_NAMES]))
    return [name for name in new_names if name not in misspellings]


def _resolve_new_triples(
    state: InferenceState, rows: pd.DataFrame, first_new_id: int
) -> np.ndarray:
    """Resolve the named triples `rows` to distinct ID triples, [triple_count, 3].

    Raises:
        GnnlitError: A row has an unknown name, or no entity with an ID of `first_new_id` or more.
    """
    ids, problems = resolve_triple_ids(state, rows)
    lacks_new_entity = (ids[:, ::2] < first_new_id).all(1)
    problems[lacks_new_entity & (problems == "")] = (
        "Both entities are known. Each of these triples needs a new one; remove the row."
    )
    invalid_rows = np.flatnonzero(problems != "")
    if len(invalid_rows):
        row_index = invalid_rows[0]
        raise GnnlitError(f"{format_row_location(rows, row_index)}: {problems[row_index]}")
    return np.unique(ids, axis=0)


def _encode_new_entities(
    state: InferenceState,
    identifiers: list[str],
    display_names: list[str],
    literals: Literals,
    vectors: np.ndarray | None,
) -> tuple[EncodedLiterals, EntityTokens, np.ndarray]:
    """Encode new entities with the feature space and tokens that were fitted in training.

    Returns:
        Their dense features; the tokens of all entities, existing and new; and whether each new
        entity has any feature that the run recognises.
    """
    inputs = state.components.inputs
    names = get_readable_names(identifiers, display_names)
    if state.settings.presence_only:
        literals, vectors = reduce_to_presence(literals, vectors)
        names = [""] * len(identifiers)
    encoded = inputs.space.encode(
        literals, vectors, names, device=state.scorer.entities.device.type
    )
    tokens = tokenize_entities(literals, names, state.settings, inputs.tokens)
    new_tokens = tokens.slice_from(len(state.entities.identifiers))
    # The words of a bare identifier are too weak to count as a feature.
    has_display_name = np.array(display_names) != np.array(identifiers)
    has_name_tokens = has_display_name & new_tokens.names.has_tokens
    return encoded, tokens, encoded.has_literals | new_tokens.has_literals | has_name_tokens


def _validate_usable_inputs(
    state: InferenceState, identifiers: list[str], has_features: np.ndarray, triples: np.ndarray
) -> list[str]:
    """Check that each new entity has features or `triples` of a type that the model reads.

    Returns:
        A note if the model ignores the triples.

    Raises:
        GnnlitError: The model would have no information about one of the `identifiers`.
    """
    terms = state.scorer.terms
    uses_edges = (
        state.components.model.encoder.passes_messages
        or state.uses_reranker
        or any(term.reads_edges for term in terms)
    )
    uses_literals = state.settings.fusion != "none" or any(term.reads_literals for term in terms)
    has_input = has_features & uses_literals
    if uses_edges:
        new_ids = len(state.entities.identifiers) + np.arange(len(identifiers))
        has_input |= np.isin(new_ids, triples[:, ::2])
    if not has_input.all():
        without_input = [identifiers[index] for index in np.flatnonzero(~has_input)]
        attributes = state.components.inputs.space.get_column_slices() if uses_literals else []
        raise GnnlitError(
            f"Nothing that this model uses is given for {format_examples(without_input)}. It uses "
            f"{'edges' if uses_edges else 'no edges'}, and these attributes: "
            f"{format_examples(attributes, 8) or 'none'}."
        )
    if len(triples) and not uses_edges:
        encoder_name = state.settings.encoder
        return [f"The {encoder_name} encoder passes no messages, so edges have no effect."]
    return []


def _extend_scorer(state: InferenceState, inputs: Inputs) -> Scorer:
    """Build a first-stage scorer that also covers the unseen entities of `inputs`."""
    new_embeddings = _embed_new_entities(state.components.model, inputs)
    embeddings = torch.cat([state.scorer.entities, new_embeddings])
    terms = tuple(term.on(inputs) for term in state.scorer.terms)
    decoder = _resize_decoder(state.scorer.decoder, len(embeddings), state.settings)
    return Scorer(decoder.to(embeddings.device).eval(), embeddings, terms)


def _extend_calibrated_scorer(
    state: InferenceState, inputs: Inputs, scorer: Scorer
) -> CalibratedScorer:
    """Rebind the run's reranker and calibrator, without refitting them, to the extended graph."""
    calibrated_scorer = state.components.calibrated_scorer
    reranker = calibrated_scorer.reranker
    extractor = reranker.extractor.with_graph(build_graph_index(inputs, scorer, state.settings))
    decoder_scorer = None if reranker.decoder_scorer is None else scorer
    return calibrated_scorer.with_reranker(reranker.with_extractor(extractor, decoder_scorer))


@torch.no_grad()
def _embed_new_entities(model: Model, inputs: Inputs) -> Tensor:
    """Run the encoder on the extended graph, and return the rows of the unseen entities.

    Their input embeddings are zero, so their output depends only on literals and messages.
    """
    input_embeddings = functional.pad(model.entities, (0, 0, 0, inputs.unseen_entity_count))
    return model.encoder(inputs.graph, input_embeddings)[len(model.entities) :]


def _resize_decoder(decoder: Decoder, entity_count: int, settings: Settings) -> Decoder:
    """Copy `decoder` for a larger `entity_count`.

    Per-entity parameters, such as ConvE's biases, are padded with their median.
    """
    with torch.random.fork_rng(devices=[]):
        resized = type(decoder)(replace(decoder.sizes, entities=entity_count), settings)
    state_dict = decoder.state_dict()
    for name, template in resized.state_dict().items():
        weights = state_dict[name]
        if template.shape != weights.shape:
            padding_shape = len(template) - len(weights), *weights.shape[1:]
            state_dict[name] = torch.cat([weights, weights.median(0).values.expand(padding_shape)])
    resized.load_state_dict(state_dict)
    return resized


def _concatenate_literals(existing: Literals, new: Literals) -> Literals:
    """Append the numbers and categories of the `new` entities to those of the `existing` ones."""
    new_numbers = new.numbers[:, [new.attributes.index(name) for name in existing.attributes]]
    categories = {
        name: _concatenate_categories(category, new.categories[name], len(existing.numbers))
        for name, category in existing.categories.items()
    }
    numbers = np.vstack([existing.numbers, new_numbers])
    return replace(existing, numbers=numbers, categories=categories)


def _concatenate_categories(
    existing: CategoricalAttribute, new: CategoricalAttribute, first_new_id: int
) -> CategoricalAttribute:
    """Merge two tables of one categorical attribute, re-encoding both over all their values.

    The entity IDs of `new` are shifted by `first_new_id`. A shared value keeps its spelling.
    """
    values, codes = np.unique(np.array(existing.values + new.values, object), return_inverse=True)
    existing_codes, new_codes = np.split(codes, [len(existing.values)])
    spellings = np.array(values)
    spellings[new_codes] = new.display_values
    spellings[existing_codes] = existing.display_values
    return CategoricalAttribute(
        values.tolist(),
        np.concatenate([existing.entities, new.entities + first_new_id]),
        np.concatenate([existing_codes[existing.codes], new_codes[new.codes]]),
        spellings.tolist(),
    )
