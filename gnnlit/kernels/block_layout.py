"""The layout of the scores that the block-sparse softmax loss computes."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from gnnlit.kernels.sparse import SparseRows, compute_offsets
from gnnlit.utils.hardware import copy_to_device

BLOCK_SIZE = 128  # the candidates in one matrix product
QUERY_TILE_SIZE = 32  # a matrix product takes a multiple of this many queries
MASKED_LOGIT = -1e4  # added to a score to exclude it from the softmax


@dataclass(frozen=True)
class BlockSparseLayout:
    """Selects, for each query, some blocks of candidates, its answers and a shared sample.

    The candidates are permuted into *slots*, `BLOCK_SIZE` slots to a block. The importance sample,
    which estimates the unselected candidates, fills further blocks that every query selects. An
    *entry* is one query's row of scores against one block.

    Attributes:
        slot_candidates: [slot_count], the candidate in each slot.
        slot_log_weights: [slot_count], the log of the slot's importance weight; `MASKED_LOGIT`
            for padding.
        candidate_slots: [candidate_count], each candidate's slot outside the sample.
        is_duplicate: [query_count, sample_slot_count], whether the query already scores the
            sampled candidate, in one of its blocks or as an answer.
        outside_labels: The answers that lie outside their query's blocks.
        entry_indices: [query_count, block_count], the entry of a query and a block, or -1.
        entry_queries: [entry_count], each entry's query, grouped by block. The value
            `query_count` pads a block to whole tiles of `QUERY_TILE_SIZE` entries.
        tile_blocks: [tile_count], each tile's block. Blocks with equal tile counts are adjacent.
    """

    slot_candidates: Tensor
    slot_log_weights: Tensor
    candidate_slots: Tensor
    is_duplicate: Tensor
    outside_labels: SparseRows
    entry_indices: Tensor
    entry_queries: Tensor
    tile_blocks: Tensor

    @classmethod
    def from_block_mask(
        cls,
        candidate_order: Tensor,
        block_mask: Tensor,
        sampled_candidates: Tensor,
        inclusion_probabilities: Tensor,
        labels: SparseRows,
    ) -> Self:
        """Build the layout from CPU tensors.

        Args:
            candidate_order: A permutation of the candidates, which is cut into blocks.
            block_mask: [query_count, block_count], the blocks that each query scores.
            sampled_candidates: [sample_size], distinct candidates.
            inclusion_probabilities: [sample_size], the probability that each was sampled.
            labels: The answers of each query.
        """
        candidate_slots = torch.empty_like(candidate_order).scatter_(
            0, candidate_order, torch.arange(len(candidate_order))
        )
        padded_sample = _pad_to_block_size(sampled_candidates, 0)
        slot_candidates = torch.cat([_pad_to_block_size(candidate_order, 0), padded_sample])
        slot_log_weights = torch.cat(
            [
                _pad_to_block_size(torch.zeros(len(candidate_order)), MASKED_LOGIT),
                _pad_to_block_size(-inclusion_probabilities.log(), MASKED_LOGIT),
            ]
        )

        label_queries = labels.row_indices
        is_outside = ~block_mask[label_queries, candidate_slots[labels.columns] // BLOCK_SIZE]
        outside_queries = label_queries[is_outside]
        outside_answers = labels.columns[is_outside]
        outside_offsets = compute_offsets(outside_queries.bincount(minlength=len(block_mask)))

        is_duplicate = block_mask.index_select(1, candidate_slots[padded_sample] // BLOCK_SIZE)
        sample_indices = torch.full_like(candidate_order, -1).scatter_(
            0, sampled_candidates, torch.arange(len(sampled_candidates))
        )[outside_answers]
        is_sampled = sample_indices >= 0
        is_duplicate[outside_queries[is_sampled], sample_indices[is_sampled]] = True

        block_mask = functional.pad(block_mask, (0, len(padded_sample) // BLOCK_SIZE), value=True)
        entry_indices, entry_queries, tile_blocks = _assign_entries(block_mask)
        return cls(
            slot_candidates=slot_candidates,
            slot_log_weights=slot_log_weights,
            candidate_slots=candidate_slots,
            is_duplicate=is_duplicate,
            outside_labels=SparseRows(outside_offsets, outside_answers),
            entry_indices=entry_indices,
            entry_queries=entry_queries,
            tile_blocks=tile_blocks,
        )

    @property
    def first_sample_slot(self) -> int:
        """The slot at which the importance sample starts."""
        return len(self.slot_candidates) - self.is_duplicate.shape[1]

    def compute_logit_offsets(self, rows: slice) -> Tensor:
        """Return the offsets that make a dense softmax equal to the block-sparse one.

        The result has shape [row_count, candidate_count], for the queries `rows`. It is 0 for a
        candidate in the query's blocks or answers, the log importance weight for any other
        sampled candidate, and `MASKED_LOGIT` for the rest.
        """
        sample = slice(self.first_sample_slot, None)
        sample_weights = torch.where(
            self.is_duplicate[rows], 0, self.slot_log_weights[sample].exp()
        )
        block_mask = self.entry_indices[rows] >= 0
        weights = block_mask.index_select(1, self.candidate_slots // BLOCK_SIZE).float()
        weights.index_add_(1, self.slot_candidates[sample], sample_weights)
        is_outside_label = self.outside_labels.to_dense_mask(weights, rows.start)
        return torch.where(is_outside_label, 0, weights.log().clamp(MASKED_LOGIT))

    def to(self, device: torch.device) -> Self:
        """Copy the layout from the CPU to `device`, without blocking."""
        return type(self)(
            slot_candidates=copy_to_device(self.slot_candidates, device),
            slot_log_weights=copy_to_device(self.slot_log_weights, device),
            candidate_slots=copy_to_device(self.candidate_slots, device),
            is_duplicate=copy_to_device(self.is_duplicate, device),
            outside_labels=SparseRows(
                copy_to_device(self.outside_labels.offsets, device),
                copy_to_device(self.outside_labels.columns, device),
            ),
            entry_indices=copy_to_device(self.entry_indices, device),
            entry_queries=copy_to_device(self.entry_queries, device),
            tile_blocks=copy_to_device(self.tile_blocks, device),
        )


def _assign_entries(block_mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Number the true (query, block) cells of `block_mask`, padding each block to whole tiles.

    Blocks are ordered by their tile count, so that blocks of equal height can be batched.

    Returns:
        `entry_indices`, `entry_queries` and `tile_blocks`, as `BlockSparseLayout` defines them.
    """
    query_counts = block_mask.sum(0)
    tile_counts = (query_counts + QUERY_TILE_SIZE - 1) // QUERY_TILE_SIZE
    block_order = tile_counts.argsort(stable=True)
    tile_blocks = block_order.repeat_interleave(tile_counts[block_order])
    first_tiles = torch.empty_like(tile_counts).scatter_(
        0, block_order, compute_offsets(tile_counts[block_order])[:-1]
    )
    blocks, queries = block_mask.T.contiguous().nonzero().T
    block_shifts = QUERY_TILE_SIZE * first_tiles - compute_offsets(query_counts)[:-1]
    entries = torch.arange(len(blocks)) + block_shifts[blocks]
    entry_indices = torch.full(block_mask.shape, -1).index_put_((queries, blocks), entries)
    entry_queries = torch.full((QUERY_TILE_SIZE * len(tile_blocks),), len(block_mask))
    return entry_indices, entry_queries.scatter_(0, entries, queries), tile_blocks


def _pad_to_block_size(values: Tensor, padding_value: float) -> Tensor:
    """Pad the one-dimensional `values` to a multiple of `BLOCK_SIZE`."""
    return functional.pad(values, (0, -len(values) % BLOCK_SIZE), value=padding_value)
