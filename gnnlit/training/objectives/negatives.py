"""Negative sampling: each triple is scored against a few corruptions of its head or tail."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from gnnlit import kernels
from gnnlit.features.inputs import Inputs
from gnnlit.kernels import add_reciprocal_triples, pack_pairs, unpack_pairs
from gnnlit.nn import Model
from gnnlit.settings import Settings
from gnnlit.training.objectives.objective import Objective
from gnnlit.training.objectives.regularisers import compute_penalties
from gnnlit.utils.hardware import copy_to_device

_TILE_ELEMENTS = 1 << 22  # of the gathered candidate vectors that are held at one time


class CorruptedBatch(NamedTuple):
    """B triples with corrupted tails. Corrupting a head is corrupting the reciprocal's tail."""

    heads: Tensor
    relations: Tensor
    candidates: Tensor  # [B, 1 + negatives]: the true tail, then the negatives


class NegativeSamplingObjective(Objective[CorruptedBatch]):
    """Visits each triple once per epoch. Negatives are uniform and unfiltered: they may be true."""

    def __init__(self, inputs: Inputs, settings: Settings) -> None:
        self.inputs = inputs
        self.settings = settings
        train = torch.tensor(inputs.train)
        self.directed_triples = add_reciprocal_triples(train, inputs.relation_count)
        if settings.corruption == "bernoulli":
            self.head_probabilities = compute_head_corruption_probabilities(train)
        else:
            self.head_probabilities = torch.full((len(train),), 0.5)

    def __len__(self) -> int:
        """Return the number of batches in an epoch."""
        return math.ceil(len(self.head_probabilities) / self.settings.batch_size)

    def __iter__(self) -> Iterator[CorruptedBatch]:
        """Choose each triple's side to corrupt, shuffle, and yield batches with fresh negatives."""
        triple_count = len(self.head_probabilities)
        entity_count = self.inputs.entity_count
        corrupts_head = torch.rand(triple_count) < self.head_probabilities
        rows = torch.arange(triple_count) + torch.where(corrupts_head, triple_count, 0)
        shuffled_triples = self.directed_triples[rows[torch.randperm(triple_count)]]
        for triples in shuffled_triples.tensor_split(len(self)):
            heads, relations, tails = triples.T
            # A nonzero offset modulo entity_count gives any entity but the true tail.
            shape = (len(triples), 1 + self.settings.negatives)
            id_offsets = torch.randint(1, max(2, entity_count), shape)
            id_offsets[:, 0] = 0
            candidates = (tails[:, None] + id_offsets) % entity_count
            yield CorruptedBatch(
                copy_to_device(heads, self.settings.device),
                copy_to_device(relations, self.settings.device),
                copy_to_device(candidates, self.settings.device),
            )

    def compute_loss(self, model: Model, batch: CorruptedBatch) -> Tensor:
        """Return the batch's mean negative sampling loss and regulariser, computed in row tiles."""
        settings = self.settings
        decoder = model.decoder
        entities = model(self.inputs.graph)
        heads = entities.index_select(0, batch.heads)
        relations = decoder.relation_vectors(batch.relations)
        queries = decoder.noisy_query(heads, relations)

        def compute_tile_loss(rows: slice, queries: Tensor, table: Tensor) -> Tensor:
            """Sum the losses of the batch's `rows`, gathering their candidates from `table`."""
            candidates = functional.embedding(batch.candidates[rows], table)
            scores = decoder.compare_rows(queries[rows, None], candidates)
            return compute_triple_losses(scores, settings).sum()

        table = decoder.candidates(entities)
        # Each tile makes a gradient as large as the table, so a smaller tile would save nothing.
        elements_per_row = table.shape[1] * (1 + settings.negatives)
        tile_rows = max(1, max(_TILE_ELEMENTS, table.numel()) // elements_per_row)
        loss = kernels.sum_over_tiles(compute_tile_loss, (queries, table), len(queries), tile_rows)
        if settings.penalty:
            tails = entities.index_select(0, batch.candidates[:, 0])
            penalties = compute_penalties(
                settings.regulariser, decoder, heads, relations, tails, queries
            )
            loss = loss + settings.penalty * penalties.sum()
        return loss / len(queries)


def compute_head_corruption_probabilities(triples: Tensor) -> Tensor:
    """Return the probability [T] of corrupting the head of each of `triples` [T, 3].

    Bernoulli sampling (Wang et al. 2014) favours the head in proportion to the relation's tails per
    head, since on that side a corruption is less often a false negative.
    """
    heads, relations, tails = triples.T
    head_counts = _count_distinct_entities(relations, heads)
    tail_counts = _count_distinct_entities(relations, tails)
    return (tail_counts / (head_counts + tail_counts))[relations]


def _count_distinct_entities(relations: Tensor, entities: Tensor) -> Tensor:
    """Return the number of distinct `entities` that occur with each relation ID."""
    pair_relations, _ = unpack_pairs(torch.unique(pack_pairs(relations, entities)))
    return torch.bincount(pair_relations)


def compute_triple_losses(scores: Tensor, settings: Settings) -> Tensor:
    """Return `settings.loss` per triple, from `scores` [B, 1 + negatives], positive first."""
    positives = scores[:, 0]
    negatives = scores[:, 1:]
    if settings.loss == "margin":
        return (settings.margin - positives[:, None] + negatives).relu().mean(1)
    if settings.loss == "softmax":
        return scores.logsumexp(1) - positives
    if settings.loss == "adversarial":
        weights = (settings.adversarial_temperature * negatives.detach()).softmax(1)
        negative_losses = (weights * functional.softplus(settings.margin + negatives)).sum(1)
        return (functional.softplus(-settings.margin - positives) + negative_losses) / 2
    # On targets of 0 and 1, the softplus loss and binary cross-entropy are the same function.
    return (functional.softplus(-positives) + functional.softplus(negatives).mean(1)) / 2
