"""Regularisers of the embeddings that a batch uses."""

import torch
from torch import Tensor

from gnnlit.nn import Decoder


def compute_penalties(
    regulariser: str,
    decoder: Decoder,
    heads: Tensor,
    relations: Tensor,
    tails: Tensor,
    queries: Tensor,
) -> Tensor:
    """Return each triple's regularisation penalty [B], from its embeddings and query vector [B, H].

    dura:        ¾ (|hr|² + |tr|²) + ¼ (|h|² + |t|²) (Zhang et al. 2020)
    n3:          |h|³ + |r|³ + |t|³ (Lacroix et al. 2018)
    query:       ½ (|q|² + |t|²) + 0.1 |h|², the idea of dura for a query that is not h · r
    l2:          (‖h‖ + ‖r‖ + ‖t‖) / √dim
    l2_relation: ‖r‖ / √dim
    """
    if regulariser == "l2":
        return _compute_rms(heads) + _compute_rms(relations) + _compute_rms(tails)
    if regulariser == "l2_relation":
        return _compute_rms(relations)
    head_squares = decoder.squared_moduli(heads)
    tail_squares = decoder.squared_moduli(tails)
    relation_squares = decoder.relation_moduli(relations)
    if regulariser == "dura":
        return ((head_squares + tail_squares) * (0.75 * relation_squares + 0.25)).sum(1)
    if regulariser == "query":
        return (queries.square().sum(1) + tail_squares.sum(1)) / 2 + 0.1 * head_squares.sum(1)
    squares = torch.cat([head_squares, relation_squares, tail_squares], dim=1)
    return (squares * (squares + 1e-20).sqrt()).sum(1)  # the root is not differentiable at 0


def _compute_rms(vectors: Tensor) -> Tensor:
    """Return the root mean square of each row of `vectors` [B, dim]: its L2 norm / √dim."""
    return torch.linalg.vector_norm(vectors, dim=1) / vectors.shape[1] ** 0.5
