"""Reductions and orderings within segments of a tensor's first dimension, on any device.

`segment_ids` is an int64 tensor that gives each element's segment, from 0 to `segment_count` - 1.
The functions are named as in PyTorch Geometric and torch-scatter.
"""

import functools
import importlib.util
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from gnnlit.kernels.sparse import expand_offsets

# One float64 key sorts by segment and by value: segment_id * stride - clamped value.
_SORT_KEY_STRIDE = 4096
_MAX_SORTED_MAGNITUDE = 2000


@functools.cache
def has_torch_scatter() -> bool:
    """Return whether the optional torch-scatter package is installed."""
    return importlib.util.find_spec("torch_scatter") is not None


def segment_reduce(values: Tensor, offsets: Tensor, reduce: Literal["sum", "max"]) -> Tensor:
    """Reduce the rows `values[offsets[i]:offsets[i + 1]]` to output row i; 0 if there are none.

    `values` has shape [row_count, dim]. torch-scatter is used if it is installed.
    """
    if has_torch_scatter():
        from torch_scatter import segment_csr

        return segment_csr(values, offsets, reduce=reduce)
    segment_ids = expand_offsets(offsets, len(values))
    output = values.new_zeros(len(offsets) - 1, values.shape[1])
    if reduce == "sum":
        return output.index_add(0, segment_ids, values)
    index = segment_ids[:, None].expand_as(values)
    return output.scatter_reduce(0, index, values, "amax", include_self=False)


def segment_max(values: Tensor, segment_ids: Tensor, segment_count: int) -> Tensor:
    """Return the maximum of `values` [element_count] in each segment; -inf for an empty one."""
    initial = values.new_full((segment_count,), -torch.inf)
    return initial.scatter_reduce(0, segment_ids, values, "amax")


def segment_logsumexp(values: Tensor, segment_ids: Tensor, segment_count: int) -> Tensor:
    """Return log Σ exp(values) for each segment, of shape [segment_count].

    A segment that is empty or holds only -inf gives 0, which keeps the gradients finite.
    """
    maxima = segment_max(values.detach(), segment_ids, segment_count).nan_to_num(neginf=0)
    exponentials = (values - maxima[segment_ids]).exp()
    sums = torch.zeros_like(maxima).index_add(0, segment_ids, exponentials)
    return maxima + sums.masked_fill(sums == 0, 1).log()


def segment_log_softmax(
    values: Tensor, segment_ids: Tensor, segment_count: int, log_weights: Tensor | None = None
) -> Tensor:
    """Compute the log-softmax of `values` [element_count] within each segment.

    Args:
        log_weights: The log of each element's importance weight in the denominator. An element
            with -inf still gets a result, but does not change that of any other.
    """
    weighted = values if log_weights is None else values + log_weights
    return values - segment_logsumexp(weighted, segment_ids, segment_count)[segment_ids]


def segment_weighted_sum(
    values: Tensor, weights: Tensor, segment_ids: Tensor, segment_count: int
) -> Tensor:
    """Sum `weights[i] * values[i]` in each segment, giving shape [segment_count, dim].

    `values` is [element_count, dim] and `weights` [element_count]; `segment_ids` must ascend.
    """
    element_indices = torch.arange(len(values), device=values.device)
    starts = torch.searchsorted(segment_ids, torch.arange(segment_count, device=values.device))
    return functional.embedding_bag(
        element_indices, values, starts, mode="sum", per_sample_weights=weights
    )


def segment_argsort(values: Tensor, segment_ids: Tensor) -> Tensor:
    """Return the stable order of the elements by ascending segment, then by descending value.

    Values beyond ±`_MAX_SORTED_MAGNITUDE` are treated as ties.
    """
    clamped = values.clamp(-_MAX_SORTED_MAGNITUDE, _MAX_SORTED_MAGNITUDE)
    return (segment_ids.double() * _SORT_KEY_STRIDE - clamped).argsort(stable=True)


def segment_rank(values: Tensor, segment_ids: Tensor) -> Tensor:
    """Return each element's rank in its segment, 0 for the largest. `segment_ids` must ascend."""
    element_indices = torch.arange(len(values), device=values.device)
    sorted_ranks = element_indices - torch.searchsorted(segment_ids, segment_ids)
    order = segment_argsort(values, segment_ids)
    return torch.empty_like(sorted_ranks).scatter_(0, order, sorted_ranks)


def segment_top_k(values: Tensor, segment_ids: Tensor, segment_count: int, k: int) -> Tensor:
    """Return the indices of each segment's `k` largest values, the largest first.

    The result has shape [segment_count, k] and is padded with -1. `segment_ids` must ascend.
    """
    ranks = segment_rank(values, segment_ids)
    (selected,) = (ranks < k).nonzero(as_tuple=True)
    top_indices = ranks.new_full((segment_count, k), -1)
    return top_indices.index_put_((segment_ids[selected], ranks[selected]), selected)
