"""Scorers, which score every entity as the answer to an (entity, relation, ?) query."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from gnnlit import kernels
from gnnlit.errors import GnnlitError
from gnnlit.kernels import SparseRows, TripleIndex, add_reciprocal_triples
from gnnlit.nn import Decoder, PairTerm
from gnnlit.utils.hardware import disable_tf32_convolutions

QUERY_CHUNK_SIZE = 2048  # bounds the memory of the decoder's activations
_MAX_QUERY_VECTOR_ELEMENTS = 1 << 20  # in memory at once while scoring relations


class QueryScorer(ABC):
    """The interface of anything that scores the answers to link prediction queries.

    With R relations, a query's relation id is below 2R: r + R asks for the head of relation r.
    """

    @property
    @abstractmethod
    def entity_count(self) -> int:
        """The number N of entities."""

    @property
    @abstractmethod
    def relation_count(self) -> int:
        """The number R of relations, without their reciprocals."""

    @property
    def reciprocal_offset(self) -> int:
        """The offset of a head query's relation id: R, or 0 under the undirected protocol."""
        return self.relation_count

    def add_implied_triples(self, triples: Tensor) -> Tensor:
        """Return `triples` [T, 3], followed by their reverses if the protocol is undirected."""
        return triples if self.reciprocal_offset else add_reciprocal_triples(triples, 0)

    @abstractmethod
    def score_entities(self, entities: Tensor, relations: Tensor) -> Tensor:
        """Score every entity as the answer to each query (entities[i], relations[i], ?).

        Returns:
            A new tensor of shape [B, N], which the caller may overwrite.
        """

    def iter_out_of_fold_scorers(self, triples: Tensor) -> Iterator[tuple[Tensor, "QueryScorer"]]:
        """Partition `triples`, yielding each part's row indices and a scorer not fitted to it."""
        yield torch.arange(len(triples)), self


@dataclass(frozen=True, eq=False)
class Scorer(QueryScorer):
    """The first-stage scorer: a trained decoder over fixed entity embeddings.

    Attributes:
        decoder: Builds query vectors and compares them with the candidates.
        entities: The encoder's output, of shape [N, H].
        terms: Modules that adjust the decoder's score of each (entity, candidate) pair.
    """

    decoder: Decoder
    entities: Tensor
    terms: tuple[PairTerm, ...] = ()

    @property
    def entity_count(self) -> int:
        return len(self.entities)

    @property
    def relation_count(self) -> int:
        return self.decoder.sizes.relations // 2

    @property
    def reciprocal_offset(self) -> int:
        return self.decoder.settings.get_reciprocal_offset(self.relation_count)

    @cached_property
    def candidate_embeddings(self) -> Tensor:
        """The vectors that query vectors are compared with, one row per entity."""
        embeddings = self.decoder.candidates(self.entities).detach()
        _validate_finite_scores(self.decoder.relations.detach(), embeddings)
        return embeddings

    @torch.no_grad()
    def encode_queries(self, entities: Tensor, relations: Tensor) -> Tensor:
        """Compute the decoder's vector for each query (entities[i], relations[i], ?).

        The decoder is put in eval mode.
        """
        decoder = self.decoder.eval()
        device = self.entities.device
        chunks = zip(
            entities.split(QUERY_CHUNK_SIZE), relations.split(QUERY_CHUNK_SIZE), strict=True
        )
        with disable_tf32_convolutions(device):
            query_vectors = [
                decoder.query(
                    self.entities[entity_ids], decoder.relation_vectors(relation_ids.to(device))
                )
                for entity_ids, relation_ids in chunks
            ]
        return torch.cat(query_vectors)

    @torch.no_grad()
    def score_entities(self, entities: Tensor, relations: Tensor) -> Tensor:
        """Score all N entities for each query, by the decoder and the pair terms: shape [B, N]."""
        query_vectors = self.encode_queries(entities, relations)
        _validate_finite_scores(query_vectors)
        return self._score_query_vectors(query_vectors, entities, relations)

    def score_relations(self, entity_pairs: Tensor) -> Tensor:
        """Score every relation for each (head, tail) row of `entity_pairs` [B, 2].

        Returns:
            Of shape [B, R]: the mean of each triple's decoder scores in its tail and head queries.
        """
        relation_count = self.relation_count
        # Filled in place: small results kept between large temporaries would fragment the heap.
        scores = self.entities.new_empty(len(entity_pairs), relation_count)
        elements_per_pair = 2 * relation_count * self.entities.shape[1]
        chunk_size = max(1, _MAX_QUERY_VECTOR_ELEMENTS // elements_per_pair)
        chunks = zip(entity_pairs.split(chunk_size), scores.split(chunk_size), strict=True)
        for pairs, output in chunks:
            directed_scores = self.score_triples(
                entities=pairs.repeat_interleave(relation_count),
                relations=torch.arange(2 * relation_count).repeat(len(pairs)),
                answers=pairs.flip(1).repeat_interleave(relation_count),
            )
            output.copy_(directed_scores.view(-1, 2, relation_count).mean(1))
        return scores

    @torch.no_grad()
    def score_triples(self, entities: Tensor, relations: Tensor, answers: Tensor) -> Tensor:
        """Score one answer per query by the decoder alone, without pair terms: shape [B]."""
        query_vectors = self.encode_queries(entities, relations)
        return self.decoder.compare_rows(query_vectors, self.candidate_embeddings[answers])

    @torch.no_grad()
    def compute_filtered_ranks(
        self, queries: TripleIndex[Tensor], known_answers: SparseRows
    ) -> Tensor:
        """Return the rank of each of `queries.answers`, ignoring its query's `known_answers`."""
        query_vectors = self.encode_queries(queries.entities, queries.relations)
        candidates = self.candidate_embeddings
        _validate_finite_scores(query_vectors, candidates)
        targets = queries.answer_rows.to(query_vectors.device)
        known_answers = known_answers.to(query_vectors.device)
        if self.decoder.scores_by_product and not self.terms:
            return kernels.compute_filtered_ranks(query_vectors, candidates, targets, known_answers)
        return kernels.compute_tiled_ranks(
            lambda rows: self._score_query_vectors(
                query_vectors[rows], queries.entities[rows], queries.relations[rows]
            ),
            len(candidates),
            targets,
            known_answers,
        )

    def _score_query_vectors(
        self, query_vectors: Tensor, entities: Tensor, relations: Tensor
    ) -> Tensor:
        """Compare `query_vectors` with all candidates, and apply the pair terms: shape [B, N]."""
        scores = self.decoder.compare(query_vectors, self.candidate_embeddings)
        for term in self.terms:
            scores = term(scores, entities.to(scores.device), relations.to(scores.device))
        return scores


def _validate_finite_scores(*factors: Tensor) -> None:
    """Raise GnnlitError unless the product of the largest row norms of `factors` is finite.

    That product bounds the scores. A NaN score compares as neither better nor worse than any
    other, so unchecked it would rank first.
    """
    score_bound = torch.stack([factor.norm(dim=1).max() for factor in factors]).prod()
    if not score_bound.isfinite():
        raise GnnlitError(
            "The model's embeddings contain NaN or infinite values, so nothing can be ranked. "
            "Train again with a lower learning rate."
        )
