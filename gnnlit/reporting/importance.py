"""The permutation importance (Breiman 2001) of each literal feature of a trained model."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnnlit.evaluation import QueryScorer, RankEvaluator, Scorer
from gnnlit.evaluation.uncertainty import MrrDifference
from gnnlit.evidence.fitting import build_graph_index
from gnnlit.features.inputs import Inputs
from gnnlit.inference.run import Run

MAX_TRIPLES = 1000
MIN_FEATURES = 3
MAX_FEATURES = 20
EDGE_BUDGET = 20_000_000  # features times edges: each permutation encodes the whole graph once


class InputFeature(NamedTuple):
    """An input that is permuted as a whole: one attribute, all text, or the supplied vectors.

    Attributes:
        name: The attribute's name, or a title.
        feature_type: The attribute's type, "text" or "vectors".
        column_slices: Maps fields of `EncodedLiterals` to the feature's columns in them.
        entity_ids: The entities that have a value for the feature.
    """

    name: str
    feature_type: str
    column_slices: dict[str, slice]
    entity_ids: np.ndarray


class FeatureImportance(NamedTuple):
    """The effect of permuting one feature among the entities that have it.

    Attributes:
        feature: The permuted feature.
        mrr_drop: The loss of validation MRR, or None with fewer than two validation triples.
        embedding_shift: The norm of the change of the entity embeddings, relative to their norm.
    """

    feature: InputFeature
    mrr_drop: MrrDifference | None
    embedding_shift: float


def list_input_features(run: Run) -> list[InputFeature]:
    """List the literal features of the model of `run`, by descending expected importance.

    Text and vectors come first, then the attributes that define neighbourhoods, then the other
    attributes by coverage. A feature that no entity has is omitted.
    """
    space = run.inputs.space
    encoded = run.inputs.encoded
    attributes = [
        InputFeature(
            name,
            run.relations.attributes[name],
            {
                "literals": columns,
                "positions": slice(index, index + 1),
                "numbers": slice(index, index + 1),
            },
            np.flatnonzero(~np.isnan(encoded.positions[:, index])),
        )
        for index, (name, columns) in enumerate(space.get_column_slices().items())
    ]
    neighbourhood_attributes = {
        name
        for neighbourhood in run.metrics["neighbourhoods"]
        for name in (*neighbourhood["attributes"], neighbourhood["matched_with"])
    }
    attributes.sort(
        key=lambda feature: (feature.name not in neighbourhood_attributes, -len(feature.entity_ids))
    )
    text_dim = encoded.vectors.shape[1] - space.vector_dim
    dense_features = [
        InputFeature(
            name,
            feature_type,
            {"vectors": columns},
            np.flatnonzero(encoded.vectors[:, columns].any(1)),
        )
        for name, feature_type, columns in (
            ("All text", "text", slice(text_dim)),
            ("Given vectors", "vectors", slice(text_dim, None)),
        )
    ]
    return [feature for feature in dense_features + attributes if len(feature.entity_ids)]


@torch.no_grad()
def compute_permutation_importance(
    run: Run, features: list[InputFeature]
) -> list[FeatureImportance]:
    """Permute each feature among its entities, and measure the drop in validation MRR.

    Only as many of the first `features` as `EDGE_BUDGET` allows are measured, on a sample of at
    most `MAX_TRIPLES` validation triples.

    Returns:
        The importances, the largest first.
    """
    if not features:
        return []
    feature_count = np.clip(EDGE_BUDGET // run.inputs.graph.num_edges(), MIN_FEATURES, MAX_FEATURES)
    rng = np.random.default_rng(0)
    valid_triples = run.triples["valid"]
    sample = valid_triples[rng.permutation(len(valid_triples))[:MAX_TRIPLES]]
    evaluator = RankEvaluator(sample, run.facts, run.scorer.reciprocal_offset)

    def compute_reciprocal_ranks(inputs: Inputs, embeddings: Tensor) -> np.ndarray:
        """Return each sampled triple's reciprocal rank, averaged over head and tail prediction."""
        scorer = _rebuild_scorer(run, inputs, embeddings)
        return evaluator.compute_tiled_ranks(scorer).reciprocal().mean(1).numpy()

    original_embeddings = run.model(run.inputs.graph)
    original_reciprocal_ranks = compute_reciprocal_ranks(run.inputs, original_embeddings)
    importances = []
    for feature in features[:feature_count]:
        permutation = np.arange(len(original_embeddings))
        permutation[feature.entity_ids] = rng.permutation(feature.entity_ids)
        inputs = _permute_feature(run.inputs, feature, permutation)
        embeddings = run.model(inputs.graph)
        drops = original_reciprocal_ranks - compute_reciprocal_ranks(inputs, embeddings)
        mrr_drop = MrrDifference.from_paired_differences(drops[None]) if len(sample) > 1 else None
        shift = (embeddings - original_embeddings).norm() / original_embeddings.norm()
        importances.append(FeatureImportance(feature, mrr_drop, float(shift)))
    return sorted(importances, key=_get_sort_key, reverse=True)


def _get_sort_key(importance: FeatureImportance) -> tuple[float, float, float]:
    """Order importances by the drop in MRR, and then by its margin and the embedding shift."""
    drop = importance.mrr_drop or MrrDifference(0.0, 0.0)
    return drop.mean, drop.margin, importance.embedding_shift


def _rebuild_scorer(run: Run, inputs: Inputs, embeddings: Tensor) -> QueryScorer:
    """Apply the fitted decoder and reranker of `run` to other `inputs` and `embeddings` [N, D]."""
    pair_terms = tuple(term.on(inputs) for term in run.scorer.terms)
    decoder_scorer = Scorer(run.scorer.decoder, embeddings, pair_terms)
    if not run.is_ranked:
        return decoder_scorer
    reranker = run.stages.reranker
    graph_index = build_graph_index(inputs, decoder_scorer, run.settings)
    return reranker.with_extractor(reranker.extractor.with_graph(graph_index), decoder_scorer)


def _permute_feature(inputs: Inputs, feature: InputFeature, permutation: np.ndarray) -> Inputs:
    """Return a copy of `inputs` in which entity i has the `feature` of entity `permutation[i]`."""
    arrays = {}
    for field, columns in feature.column_slices.items():
        array = getattr(inputs.encoded, field).copy()
        array[:, columns] = array[permutation, columns]
        arrays[field] = array
    tokens = inputs.tokens
    if feature.feature_type == "category":
        tokens = tokens.permute(permutation, feature.name)
    elif feature.feature_type == "text":
        tokens = tokens.permute(permutation, None)
    return replace(inputs, encoded=inputs.encoded._replace(**arrays), tokens=tokens)
