"""1-N training: each query is scored against every entity."""

from collections.abc import Iterator
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from gnnlit import kernels
from gnnlit.features.inputs import Inputs
from gnnlit.kernels import SparseRows, TripleIndex
from gnnlit.nn import Model
from gnnlit.settings import Settings
from gnnlit.training.objectives.batches import Batch, QueryBatchSampler
from gnnlit.training.objectives.blocks import CandidateBlocks
from gnnlit.training.objectives.cached_encoder import CachedEncoder
from gnnlit.training.objectives.false_negatives import FalseNegativeMask, LogitOffsets
from gnnlit.training.objectives.objective import Objective
from gnnlit.training.objectives.regularisers import compute_penalties


class OneToNObjective(Objective[Batch]):
    """Softmax or binary cross-entropy over all entities, or its block-sparse approximation."""

    def __init__(self, queries: TripleIndex[Tensor], inputs: Inputs, settings: Settings) -> None:
        self.inputs = inputs
        self.settings = settings
        device = torch.device(settings.device)
        blocks = None
        if settings.sparse:
            blocks = CandidateBlocks.from_queries(queries, inputs.entity_count, settings.candidates)
        self.batches = QueryBatchSampler(queries, settings, device, blocks)
        self.encoder = CachedEncoder(settings.encode_every)
        # Label smoothing gives every entity a positive target, so none can be masked.
        max_masked_relations = 0 if settings.label_smoothing else settings.gap_relations
        self.false_negative_mask = FalseNegativeMask.from_queries(
            queries, inputs.entity_count, max_masked_relations, device
        )

    def __len__(self) -> int:
        """Return the number of batches in an epoch."""
        return len(self.batches)

    def __iter__(self) -> Iterator[Batch]:
        """Start an epoch: clear the encoder's cache, and iterate over newly sampled batches."""
        self.encoder.clear_cache()
        return iter(self.batches)

    def compute_loss(self, model: Model, batch: Batch) -> Tensor:
        """Encode all entities, possibly from the cache, and return the 1-N loss of `batch`."""
        entities = self.encoder.encode_entities(model, self.inputs.graph)
        return compute_batch_loss(model, entities, batch, self.false_negative_mask, self.settings)


def compute_batch_loss(
    model: Model,
    entities: Tensor,
    batch: Batch,
    false_negative_mask: FalseNegativeMask | None,
    settings: Settings,
) -> Tensor:
    """Return the training loss of `batch`, with all encoded `entities` [N, H] as candidates."""
    # One gather, with a sparse gradient where that is fast, avoids a dense [N, H] gradient.
    entity_ids = torch.stack([batch.heads, batch.tails])
    heads, tails = functional.embedding(entity_ids, entities, sparse=entities.is_cpu)
    candidates = model.decoder.candidates(entities)
    logit_offsets = None
    if false_negative_mask is not None:
        logit_offsets = false_negative_mask.compute_logit_offsets(batch.relations)
    return compute_query_loss(model, heads, tails, candidates, batch, logit_offsets, settings)


def compute_query_loss(
    model: Model,
    heads: Tensor,
    tails: Tensor,
    candidates: Tensor,
    batch: Batch,
    logit_offsets: LogitOffsets | None,
    settings: Settings,
) -> Tensor:
    """Return the weighted sum of the entity prediction loss, the relation loss and the regulariser.

    Args:
        model: Its decoder and pair terms compute the scores.
        heads: The encoded `batch.heads`, of shape [B, H].
        tails: The encoded `batch.tails`, of shape [B, H].
        candidates: The candidate vectors, whose rows `batch.answers` indexes.
        batch: The queries' relations, labels and weights.
        logit_offsets: Constants to add to the candidates' scores.
        settings: The loss function and the weights of the other terms.
    """
    decoder = model.decoder
    relations = decoder.relation_vectors(batch.relations)
    queries = decoder.noisy_query(heads, relations)
    loss = _compute_entity_loss(model, queries, candidates, batch, logit_offsets, settings)
    relation_queries = decoder.relation_query(heads, tails) if settings.relation_loss else None
    if relation_queries is not None:
        relation_ids = torch.arange(decoder.sizes.relations, device=relation_queries.device)
        loss = loss + kernels.compute_one_to_n_loss(
            relation_queries,
            decoder.relation_vectors(relation_ids),
            SparseRows.from_single_columns(batch.relations),
            settings.relation_loss * batch.weights,
            dtype=decoder.dtype,
        )
    if settings.penalty:
        penalties = compute_penalties(
            settings.regulariser, decoder, heads, relations, tails, queries
        )
        loss = loss + settings.penalty * (batch.weights * penalties).sum()
    return loss


def _compute_entity_loss(
    model: Model,
    queries: Tensor,
    candidates: Tensor,
    batch: Batch,
    logit_offsets: LogitOffsets | None,
    settings: Settings,
) -> Tensor:
    """Return the weighted cross-entropy of the `queries` over the `candidates`.

    Dot-product scores use a fused kernel. Other decoders and pair terms are scored in row tiles.
    """
    decoder = model.decoder
    loss_name: Literal["bce", "softmax"] = "bce" if settings.loss == "bce" else "softmax"
    if decoder.scores_by_product and not model.terms:
        if logit_offsets is not None:  # as extra columns, the dot product adds them
            queries = torch.cat([queries, logit_offsets.query_factors], dim=1)
            candidates = torch.cat([candidates, logit_offsets.candidate_factors], dim=1)
        if batch.layout is not None:
            return kernels.compute_block_sparse_loss(
                queries, candidates, batch.answers, batch.weights, batch.layout, dtype=decoder.dtype
            )
        return kernels.compute_one_to_n_loss(
            queries,
            candidates,
            batch.answers,
            batch.weights,
            loss=loss_name,
            smoothing=settings.label_smoothing,
            dtype=decoder.dtype,
        )

    def score_tile(
        rows: slice, queries: Tensor, candidates: Tensor, *term_parameters: Tensor
    ) -> Tensor:
        """Score the batch's `rows` with the decoder, the pair terms and the logit offsets.

        The pair terms' parameters are explicit inputs, so that each tile is differentiated in them.
        """
        scores = decoder.compare(queries[rows], candidates)
        remaining_parameters = iter(term_parameters)
        for term in model.pair_terms:
            parameters = {name: next(remaining_parameters) for name, _ in term.named_parameters()}
            scores = torch.func.functional_call(
                term, parameters, (scores, batch.heads[rows], batch.relations[rows])
            )
        if logit_offsets is None:
            return scores
        return scores.addmm(logit_offsets.query_factors[rows], logit_offsets.candidate_factors.T)

    return kernels.compute_tiled_loss(
        score_tile,
        (queries, candidates, *model.terms.parameters()),
        len(candidates),
        batch.answers,
        batch.weights,
        loss=loss_name,
        smoothing=settings.label_smoothing,
    )
