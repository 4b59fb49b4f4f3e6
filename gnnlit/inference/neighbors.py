"""Nearest-neighbour search over entities, by embedding or by literal features."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from gnnlit.errors import GnnlitError
from gnnlit.inference.state import InferenceState
from gnnlit.inference.validation import validate_top
from gnnlit.utils.choices import validate_choices


def find_nearest_entities(state: InferenceState, name: str, top: int, space: str) -> pd.DataFrame:
    """Tabulate the `top` entities most similar to `name` in the space "model" or "literals"."""
    validate_top(top)
    validate_choices("space", space, _SIMILARITY_FUNCTIONS)
    entity = state.entities.find(str(name))
    similarities = _SIMILARITY_FUNCTIONS[space](state, entity).cpu()
    similarities[entity] = -torch.inf
    ids = similarities.argsort(descending=True, stable=True)[:top]
    ids = ids[similarities[ids].isfinite()]
    columns = state.entities.build_columns(ids.numpy(), "entity")
    return pd.DataFrame({**columns, "score": similarities[ids].double().numpy()})


def _compute_embedding_similarities(state: InferenceState, entity: int) -> Tensor:
    """Compute the cosine similarity of each entity's encoded vector to that of `entity`."""
    state.require_embeddings()
    embeddings = functional.normalize(state.scorer.entities)
    return embeddings @ embeddings[entity]


def _compute_literal_similarities(state: InferenceState, entity: int) -> Tensor:
    """Compute 1 / (1 + Euclidean distance) from the literal features of `entity` to all others.

    An entity without literals gets -inf.
    """
    blocks = [state.components.training_inputs.encoded]
    if state.new_entity_features is not None:
        blocks.append(state.new_entity_features)
    features = torch.from_numpy(np.block([[block.literals, block.vectors] for block in blocks]))
    has_literals = torch.from_numpy(np.concatenate([block.has_literals for block in blocks]))
    if not has_literals[entity]:
        raise GnnlitError(
            f"{state.entities.identifiers[entity]!r} has no literals that this run uses, so it has "
            "no neighbours in the space 'literals'. Use the space 'model'."
        )
    distances = (features - features[entity]).norm(dim=1)
    return torch.where(has_literals, 1 / (1 + distances), -torch.inf)


_SIMILARITY_FUNCTIONS = {
    "model": _compute_embedding_similarities,
    "literals": _compute_literal_similarities,
}
