"""Decoders whose score is a negative distance."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from gnnlit import kernels
from gnnlit.kernels.reference import compute_paired_box_distances
from gnnlit.nn.decoders import Decoder, multiply_complex
from gnnlit.nn.part import Sizes
from gnnlit.settings import Settings, setting


class DistanceDecoder(Decoder):
    """A decoder with score = -‖query - candidate‖₂. A subclass needs only `query`."""

    def compare(self, queries: Tensor, candidates: Tensor) -> Tensor:
        return kernels.compute_negative_l2_distances(queries, candidates, dtype=self.dtype)

    def compare_rows(self, queries: Tensor, candidates: Tensor) -> Tensor:
        return -torch.linalg.vector_norm(queries - candidates, dim=-1)

    def relation_moduli(self, relations: Tensor) -> Tensor:
        """Return ones [B, 1]: relations do not scale, so only entities are regularised."""
        return relations.new_ones(len(relations), 1)


class TransE(DistanceDecoder, name="transe"):
    """TransE (Bordes et al. 2013): score = -‖h + r - t‖, in the L1 or L2 `norm`."""

    norm: int = setting(2, "TransE's norm: 1 or 2.", ge=1, le=2)

    def query(self, heads: Tensor, relations: Tensor) -> Tensor:
        """Translate the head embeddings by the relation embeddings."""
        return heads + relations

    def invert(self, relations: Tensor) -> Tensor:
        """Return the opposite translations, which embed the inverse relations."""
        return -relations

    def compare(self, queries: Tensor, candidates: Tensor) -> Tensor:
        """Return the negative distance of every query to every candidate, of shape [B, N]."""
        if self.norm == 1:
            return -kernels.compute_l1_distances(queries, candidates)
        return super().compare(queries, candidates)

    def compare_rows(self, queries: Tensor, candidates: Tensor) -> Tensor:
        return -torch.linalg.vector_norm(queries - candidates, self.norm, dim=-1)


class RotatE(DistanceDecoder, name="rotate"):
    """RotatE (Sun et al. 2019): score = -‖h ∘ exp(i r) - t‖₂. An entity is [real, imaginary]."""

    parts = 2
    relation_width = 0.5

    def __init__(self, sizes: Sizes, settings: Settings) -> None:
        super().__init__(sizes, settings)
        nn.init.uniform_(self.relations, -math.pi, math.pi)

    def query(self, heads: Tensor, relations: Tensor) -> Tensor:
        """Rotate the complex head embeddings [B, H] by the relations' phases [B, H / 2]."""
        real, imaginary = heads.chunk(2, dim=1)
        return multiply_complex(real, imaginary, relations.cos(), relations.sin())

    def invert(self, relations: Tensor) -> Tensor:
        """Return the opposite phases, which embed the inverse relations."""
        return -relations


class BoxE(DistanceDecoder, name="boxe"):
    """BoxE (Abboud et al. 2020): each entity, bumped by the other, should lie in its box.

    An entity is [base, bump], and a relation [head box, tail box], each [centre, size]. Points and
    boxes pass through tanh. The score is minus the sum of the two L2 distances.
    """

    parts = 2
    relation_width = 2

    def query(self, heads: Tensor, relations: Tensor) -> Tensor:
        """Concatenate, for both boxes, the head's term of the point and the box's centre and width.

        Returns:
            Query vectors of shape [B, 3 * H].
        """
        raw_centres, raw_sizes = relations.unflatten(1, (2, 2, -1)).unbind(2)
        half_widths = functional.softplus(raw_sizes)
        lower = (raw_centres - half_widths).tanh()
        upper = (raw_centres + half_widths).tanh()
        components = heads.unflatten(1, (2, -1)), (lower + upper) / 2, upper - lower
        return torch.stack(components, dim=2).flatten(1)

    def invert(self, relations: Tensor) -> Tensor:
        """Swap each relation's head box and tail box, which gives the inverse relation."""
        return relations.roll(self.settings.dim, dims=1)

    def compare(self, queries: Tensor, candidates: Tensor) -> Tensor:
        """Return minus the sum of both box distances for every query and candidate, [B, N]."""
        head_box, tail_box = _split_boxes(queries, candidates)
        head_distances = kernels.compute_box_distances(*head_box)
        tail_distances = kernels.compute_box_distances(*tail_box)
        return -(head_distances + tail_distances)

    def compare_rows(self, queries: Tensor, candidates: Tensor) -> Tensor:
        """Return minus the sum of both box distances for aligned queries and candidates."""
        head_box, tail_box = _split_boxes(queries, candidates)
        return -(compute_paired_box_distances(*head_box) + compute_paired_box_distances(*tail_box))


class _BoxOperands(NamedTuple):
    """The arguments of a box distance, whose point is tanh(query term + candidate term)."""

    query_terms: Tensor
    centres: Tensor
    widths: Tensor
    candidate_terms: Tensor


def _split_boxes(queries: Tensor, candidates: Tensor) -> tuple[_BoxOperands, _BoxOperands]:
    """Split BoxE's query and candidate vectors into the operands of the head and tail boxes."""
    head_base, head_centre, head_width, head_bump, tail_centre, tail_width = queries.chunk(
        6, dim=-1
    )
    tail_base, tail_bump = candidates.chunk(2, dim=-1)
    return (
        _BoxOperands(head_base, head_centre, head_width, tail_bump),
        _BoxOperands(head_bump, tail_centre, tail_width, tail_base),
    )
