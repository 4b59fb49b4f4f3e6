"""Decoders map (head, relation) to a query vector; by default, a score is query · candidate."""

import math
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from gnnlit import kernels
from gnnlit.errors import GnnlitError
from gnnlit.nn.part import Part, Sizes
from gnnlit.settings import Settings, setting

_ROW_CHUNK_SIZE = 128  # where `compare` is derived from `compare_rows`, or the reverse


class Decoder(Part):
    """A scoring function with an embedding per relation and direction. Subclasses need `query`."""

    registry: ClassVar[dict[str, Any]] = {}
    title = "decoder"
    parts: ClassVar[int] = 1  # components of a coordinate: ComplEx has [real, imaginary]
    relation_width: ClassVar[float] = 1  # the relation embedding's dimension, divided by dim
    scores_by_product: ClassVar[bool] = True  # derived: a dot product, which fused kernels serve
    is_linear_in_relation: ClassVar[bool] = False  # derived: the class defines `relation_query`
    is_invertible: ClassVar[bool] = False  # derived: the class defines `invert`

    def __init_subclass__(cls, name: str | None = None) -> None:
        """Register the subclass, and derive its capability flags from the methods it overrides.

        If it overrides only one of `compare` and `compare_rows`, derive the other from that one.
        """
        super().__init_subclass__(name)
        compare_depth = _find_defining_depth(cls, "compare")
        compare_rows_depth = _find_defining_depth(cls, "compare_rows")
        if compare_depth < compare_rows_depth:
            cls.compare_rows = _compare_rows_via_all_pairs  # type: ignore[method-assign]
        elif compare_rows_depth < compare_depth:
            cls.compare = _compare_all_pairs_via_rows  # type: ignore[method-assign]
        cls.scores_by_product = cls.compare is Decoder.compare
        cls.is_linear_in_relation = cls.relation_query is not Decoder.relation_query
        cls.is_invertible = cls.invert is not Decoder.invert

    def __init__(self, sizes: Sizes, settings: Settings) -> None:
        super().__init__(sizes, settings)
        if settings.dim % self.parts:
            lower_dim = settings.dim - settings.dim % self.parts
            raise GnnlitError(
                f"The decoder {settings.decoder} requires dim to be a multiple of {self.parts}, "
                f"not {settings.dim}. Set dim to {lower_dim} or {lower_dim + self.parts}."
            )
        self.relations = self.embedding(self.relation_rows, int(self.relation_width * settings.dim))
        if not settings.reciprocal and not self.is_invertible:
            raise GnnlitError(
                f"The decoder {settings.decoder} answers head queries only through reciprocal "
                "relations. Leave the setting reciprocal on."
            )

    def embeddings(self) -> list[Tensor]:
        return [self.relations]

    def relation_vectors(self, ids: Tensor) -> Tensor:
        """Look up the embeddings of relation `ids` [B], where r + R is the reciprocal of r."""
        if len(self.relations) == self.sizes.relations:
            return self.relations.index_select(0, ids)
        vectors = self.relations.index_select(0, ids % len(self.relations))
        if self.settings.protocol == "undirected":
            return vectors
        return torch.where(ids[:, None] < len(self.relations), vectors, self.invert(vectors))

    def invert(self, relations: Tensor) -> Tensor:
        """Return embeddings r' with score(t, r', h) = score(h, r, t), if `reciprocal` is off."""
        raise NotImplementedError

    def query(self, heads: Tensor, relations: Tensor) -> Tensor:
        """Combine head and relation embeddings, each [B, H], into the query vectors to compare."""
        raise NotImplementedError

    def noisy_query(self, heads: Tensor, relations: Tensor) -> Tensor:
        """Call `query`, with dropout on both of its inputs in training mode."""
        heads = functional.dropout(heads, self.settings.dropout, self.training)
        relations = functional.dropout(relations, self.settings.dropout, self.training)
        return self.query(heads, relations)

    def candidates(self, entities: Tensor) -> Tensor:
        """Map the encoded `entities` [N, H] to the vectors that queries are compared with."""
        return entities

    def compare(self, queries: Tensor, candidates: Tensor) -> Tensor:
        """Score every query with every candidate, and return a new tensor [B, N]."""
        return kernels.apply_linear(queries, candidates.T, dtype=self.dtype)

    def compare_rows(self, queries: Tensor, candidates: Tensor) -> Tensor:
        """Score each query with the candidate at the same index; leading axes broadcast."""
        return (queries * candidates).sum(-1)

    def relation_query(self, heads: Tensor, tails: Tensor) -> Tensor | None:
        """Return vectors q with score = q · relation, or None if the score is not linear in it."""
        return None

    def squared_moduli(self, vectors: Tensor) -> Tensor:
        """Return |x|² of each coordinate of `vectors` [B, H], for regularisers; [B, H / parts]."""
        return vectors.square().unflatten(1, (self.parts, -1)).sum(1)

    def relation_moduli(self, relations: Tensor) -> Tensor:
        """Return the squared factor by which each relation scales each entity coordinate."""
        return self.squared_moduli(relations)


def _find_defining_depth(cls: type, method_name: str) -> int:
    """Return the index in `cls.__mro__` of the first class that defines `method_name`."""
    return next(depth for depth, base in enumerate(cls.__mro__) if method_name in vars(base))


def _compare_rows_via_all_pairs(self: Decoder, queries: Tensor, candidates: Tensor) -> Tensor:
    """Score aligned (query, candidate) rows as the diagonals of all-pairs `compare` calls."""
    batch_shape = torch.broadcast_shapes(queries.shape[:-1], candidates.shape[:-1])
    query_rows = queries.expand(*batch_shape, -1).reshape(-1, queries.shape[-1])
    candidate_rows = candidates.expand(*batch_shape, -1).reshape(-1, candidates.shape[-1])
    diagonals = [
        self.compare(query_chunk, candidate_chunk).diagonal()
        for query_chunk, candidate_chunk in zip(
            query_rows.split(_ROW_CHUNK_SIZE), candidate_rows.split(_ROW_CHUNK_SIZE), strict=True
        )
    ]
    return torch.cat(diagonals).view(batch_shape)


def _compare_all_pairs_via_rows(self: Decoder, queries: Tensor, candidates: Tensor) -> Tensor:
    """Score all pairs [B, N] by broadcasting `compare_rows` over chunks of the candidates."""
    chunks = candidates.split(_ROW_CHUNK_SIZE)
    return torch.cat([self.compare_rows(queries[:, None], chunk) for chunk in chunks], dim=1)


class DistMult(Decoder, name="distmult"):
    """DistMult (Yang et al. 2015): score = Σ h · r · t."""

    def query(self, heads: Tensor, relations: Tensor) -> Tensor:
        """Return h ⊙ r, whose dot product with a tail embedding is the score."""
        return heads * relations

    def relation_query(self, heads: Tensor, tails: Tensor) -> Tensor:
        """Return h ⊙ t, whose dot product with a relation embedding is the score."""
        return heads * tails

    def invert(self, relations: Tensor) -> Tensor:
        """Return `relations` unchanged: the score is symmetric, so each is its own inverse."""
        return relations


class ComplEx(Decoder, name="complex"):
    """ComplEx (Trouillon et al. 2016): score = Re Σ h · r · conj(t), stored [real, imaginary]."""

    parts = 2

    def query(self, heads: Tensor, relations: Tensor) -> Tensor:
        """Return the complex product h ⊙ r, whose dot product with a tail is the score."""
        return multiply_complex(*heads.chunk(2, dim=1), *relations.chunk(2, dim=1))

    def relation_query(self, heads: Tensor, tails: Tensor) -> Tensor:
        """Return conj(h) ⊙ t, whose dot product with a relation embedding is the score."""
        real, imaginary = heads.chunk(2, dim=1)
        return multiply_complex(real, -imaginary, *tails.chunk(2, dim=1))

    def invert(self, relations: Tensor) -> Tensor:
        """Return the complex conjugates, which embed the inverse relations."""
        real, imaginary = relations.chunk(2, dim=1)
        return torch.cat([real, -imaginary], dim=1)


def multiply_complex(
    left_real: Tensor, left_imaginary: Tensor, right_real: Tensor, right_imaginary: Tensor
) -> Tensor:
    """Multiply complex tensors [B, K] elementwise, and return [real, imaginary] as [B, 2 * K]."""
    real = left_real * right_real - left_imaginary * right_imaginary
    imaginary = left_real * right_imaginary + left_imaginary * right_real
    return torch.cat([real, imaginary], dim=1)


class ConvE(Decoder, name="conve"):
    """ConvE (Dettmers et al. 2018): score = f(vec(f([h; r] * filters)) W) · t + bias[t].

    Head and relation are reshaped to grids, 10 by 20 at dim 200, and stacked into one image. A dim
    that fills no grid is padded with zeros.
    """

    FILTER_COUNT = 32
    FEATURE_MAP_DROPOUT = 0.2
    projection_dropout: float = setting(0.3, "Dropout rate on ConvE's projection.", ge=0, lt=1)

    def __init__(self, sizes: Sizes, settings: Settings) -> None:
        super().__init__(sizes, settings)
        row_count = max(2, math.ceil(math.sqrt(settings.dim / 2)))
        column_count = max(3, math.ceil(settings.dim / row_count))
        self.grid_shape = row_count, column_count
        self.input_norm = nn.BatchNorm2d(1)
        # The batch norm after the convolution supplies the bias.
        self.convolution = nn.Conv2d(1, self.FILTER_COUNT, 3, bias=False)
        self.feature_map_norm = nn.BatchNorm2d(self.FILTER_COUNT)
        # The head and relation grids are stacked, and a 3 x 3 convolution trims 2 from each axis.
        feature_count = self.FILTER_COUNT * (2 * row_count - 2) * (column_count - 2)
        self.projection = nn.Linear(feature_count, settings.dim)
        self.query_norm = nn.BatchNorm1d(settings.dim)
        if settings.regulariser == "query":
            # With the default weight of 1, the regulariser would dominate the early training steps.
            nn.init.constant_(self.query_norm.weight, 0.3)
        self.entity_bias = nn.Parameter(torch.zeros(sizes.entities, 1))

    def query(self, heads: Tensor, relations: Tensor) -> Tensor:
        """Convolve the stacked head and relation embeddings, and project to queries [B, H + 1].

        The last coordinate is 1, so that the dot product adds the candidate's bias.
        """
        row_count, column_count = self.grid_shape
        padding = (0, row_count * column_count - self.settings.dim)
        images = functional.pad(torch.stack([heads, relations], dim=1), padding)
        images = self.input_norm(images.view(len(images), 1, -1, column_count))
        images = images.to(self.dtype, memory_format=torch.channels_last)
        feature_maps = functional.conv2d(images, self.convolution.weight.to(self.dtype))
        feature_maps = self.feature_map_norm(feature_maps).relu_()
        feature_maps = functional.dropout2d(feature_maps, self.FEATURE_MAP_DROPOUT, self.training)
        features = feature_maps.permute(0, 2, 3, 1).flatten(1)
        queries = kernels.apply_linear(features, self.projection.weight.T, dtype=self.dtype)
        queries = functional.dropout(
            queries + self.projection.bias, self.projection_dropout, self.training
        )
        self.query_norm.train(self.training and len(queries) > 1)  # one row has no batch variance
        return functional.pad(self.query_norm(queries).relu(), (0, 1), value=1.0)

    def candidates(self, entities: Tensor) -> Tensor:
        """Append each entity's bias to its embedding, which gives shape [N, H + 1]."""
        return torch.cat([entities, self.entity_bias], dim=1)
