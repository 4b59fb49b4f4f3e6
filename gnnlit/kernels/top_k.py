"""Top-k selection from long rows of scores."""

import torch
from torch import Tensor

_GROUP_SIZE = 16  # the scores that one maximum represents


def select_top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Return the `k` largest values of each row of `scores`, descending, and their columns.

    This is `scores.topk(k)`, with `k` capped at the row length. It is faster, because it searches
    only the `k` groups of columns with the largest maxima.
    """
    column_count = scores.shape[1]
    k = min(k, column_count)
    group_count = column_count // _GROUP_SIZE
    if group_count < 2 * k:
        return scores.topk(k)
    grouped_count = group_count * _GROUP_SIZE
    # A group is every `group_count`-th column, so that the maxima vectorise.
    maxima = scores[:, :grouped_count].unflatten(1, (_GROUP_SIZE, group_count)).amax(1)
    _, top_groups = select_top_k(maxima, k)
    member_offsets = torch.arange(0, grouped_count, group_count, device=scores.device)
    group_columns = (top_groups[:, :, None] + member_offsets).flatten(1)
    remainder_columns = torch.arange(grouped_count, column_count, device=scores.device)
    columns = torch.cat([group_columns, remainder_columns.expand(len(scores), -1)], dim=1)
    top_scores, indices = scores.gather(1, columns).topk(k)
    return top_scores, columns.gather(1, indices)
