"""Batches of training queries, with their answers as sparse labels."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from gnnlit.kernels import BlockSparseLayout, SparseRows, TripleIndex
from gnnlit.settings import Settings
from gnnlit.training.objectives.blocks import CandidateBlocks
from gnnlit.utils.hardware import copy_to_device


@dataclass(frozen=True)
class Batch:
    """B queries (head, relation, ?) for 1-N training."""

    heads: Tensor
    relations: Tensor
    tails: Tensor  # one random answer per query, for the loss terms that need a triple
    answers: SparseRows
    weights: Tensor  # loss weights, whose sum has expectation 1
    layout: BlockSparseLayout | None = None  # the candidates to score; None means all


class QueryBatchSampler:
    """Samples as many queries per epoch as there are distinct ones, in batches of equal size.

    A query with n answers has the loss weight n ** answer_weight. It is sampled in proportion to
    n ** answer_sampling, and its weight is divided by the same. This importance sampling leaves the
    objective unchanged, and spends the computation on the queries with the largest weights.
    """

    def __init__(
        self,
        queries: TripleIndex[Tensor],
        settings: Settings,
        device: torch.device,
        blocks: CandidateBlocks | None = None,
    ) -> None:
        self.queries = queries
        self.device = device
        self.blocks = blocks
        answer_counts = queries.answer_counts.double()
        sampling_weights = answer_counts**settings.answer_sampling
        loss_weights = answer_counts**settings.answer_weight
        self.expected_counts = sampling_weights / sampling_weights.mean()  # per query and epoch
        step_count = math.ceil(len(queries) / settings.batch_size)
        weights = loss_weights / self.expected_counts * step_count / loss_weights.sum()
        self.weights = weights.float()
        self.batch_offsets = [len(queries) * step // step_count for step in range(step_count + 1)]

    def __len__(self) -> int:
        """Return the number of batches in an epoch."""
        return len(self.batch_offsets) - 1

    def __iter__(self) -> Iterator[Batch]:
        """Sample an epoch's queries, and yield them in batches."""
        query_indices = self._sample_query_indices()
        for start, stop in pairwise(self.batch_offsets):
            yield self._build_batch(query_indices[start:stop])

    def _sample_query_indices(self) -> Tensor:
        """Return an epoch's shuffled query indices, by systematic sampling.

        Each query occurs its expected number of times, rounded up or down at random.
        """
        query_count = len(self.queries)
        order = torch.randperm(query_count)
        offset = torch.rand((), dtype=torch.float64)
        thresholds = torch.arange(query_count, dtype=torch.float64) + offset
        indices = torch.searchsorted(self.expected_counts[order].cumsum(0), thresholds, right=True)
        return order[indices.clamp(max=query_count - 1)][torch.randperm(query_count)]

    def _build_batch(self, query_indices: Tensor) -> Batch:
        """Gather the queries and their labels onto the device, with one random answer of each."""
        answers = self.queries.answer_rows.select_rows(query_indices)
        answer_indices = torch.randint(1 << 62, query_indices.shape) % answers.row_lengths
        tails = answers.columns[answers.offsets[:-1] + answer_indices]
        relations = self.queries.relations[query_indices]
        layout = None
        if self.blocks is not None:
            layout = self.blocks.sample_layout(relations, answers).to(self.device)
        return Batch(
            heads=copy_to_device(self.queries.entities[query_indices], self.device),
            relations=copy_to_device(relations, self.device),
            tails=copy_to_device(tails, self.device),
            answers=SparseRows(
                copy_to_device(answers.offsets, self.device),
                copy_to_device(answers.columns, self.device),
            ),
            weights=copy_to_device(self.weights[query_indices], self.device),
            layout=layout,
        )
