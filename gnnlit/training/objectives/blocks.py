"""The candidates that a query scores in block-sparse training.

Most of a query's softmax mass is on entities of the type that answers its relation. Entities are
therefore clustered by the relations that they answer and cut into blocks. A relation scores the
blocks that hold its answers exactly, and an importance sample of the other entities.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from gnnlit.kernels import BlockSparseLayout, SparseRows, TripleIndex
from gnnlit.kernels.block_layout import BLOCK_SIZE

MIN_ANSWER_FRACTION = 0.008  # of a relation's answers that a block must hold to be scored
MAX_BLOCKS_PER_RELATION = 24
_CLUSTER_COUNT = 48
_KMEANS_ITERATIONS = 8


@dataclass(frozen=True)
class CandidateBlocks:
    """A partition of the entities into blocks, and the blocks that each relation scores."""

    entity_order: Tensor  # [N]: entity IDs, of which each run of BLOCK_SIZE is a block
    block_mask: Tensor  # [relation_count, block_count], Boolean
    inclusion_probabilities: Tensor  # [N]: of each entity in a step's negative sample

    @classmethod
    def from_queries(
        cls, queries: TripleIndex[Tensor], entity_count: int, sample_size: int
    ) -> Self:
        """Cluster the entities into blocks, and select the blocks of each relation's answers.

        Args:
            queries: The training triples, in both directions.
            entity_count: The number of entities.
            sample_size: The expected size of a step's negative sample.
        """
        relations = queries.relations[queries.query_indices].numpy()
        answers = queries.answers.numpy()
        relation_count = relations.max() + 1
        answer_counts = sparse.csr_array(
            (np.ones(len(answers), np.float32), (answers, relations)),
            (entity_count, relation_count),
        )
        degrees = answer_counts.sum(1)
        entity_order = np.lexsort((-degrees, _cluster_entities(answer_counts)))
        entity_blocks = np.argsort(entity_order) // BLOCK_SIZE
        answer_blocks = entity_blocks[answers]

        answer_fractions = np.zeros((relation_count, entity_blocks.max() + 1))
        triple_weights = 1 / np.bincount(relations)[relations]
        np.add.at(answer_fractions, (relations, answer_blocks), triple_weights)
        block_ranks = (-answer_fractions).argsort(1).argsort(1)
        block_mask = (answer_fractions >= MIN_ANSWER_FRACTION) & (
            block_ranks < MAX_BLOCKS_PER_RELATION
        )

        uncovered_answers = answers[~block_mask[relations, answer_blocks]]
        probabilities = _compute_inclusion_probabilities(
            uncovered_answers, entity_blocks, degrees, sample_size
        )
        return cls(
            torch.from_numpy(entity_order),
            torch.from_numpy(block_mask),
            torch.from_numpy(probabilities),
        )

    def sample_layout(self, relations: Tensor, answers: SparseRows) -> BlockSparseLayout:
        """Sample shared negatives, and return the layout of a batch's scored candidates.

        Systematic sampling in block order, shuffled within blocks, stratifies the sample by block.

        Args:
            relations: The queries' relations, of shape [B].
            answers: The queries' labels.
        """
        entity_count = len(self.entity_order)
        sort_keys = torch.arange(entity_count) // BLOCK_SIZE + torch.rand(entity_count)
        shuffled = self.entity_order[sort_keys.argsort()]
        cumulative = self.inclusion_probabilities[shuffled].cumsum(0)
        sampled_counts = (cumulative + torch.rand((), dtype=torch.float64)).floor()
        sample = shuffled[sampled_counts.diff(prepend=sampled_counts.new_zeros(1)) > 0]
        probabilities = self.inclusion_probabilities[sample].float()
        return BlockSparseLayout.from_block_mask(
            self.entity_order, self.block_mask[relations], sample, probabilities, answers
        )


def _compute_inclusion_probabilities(
    uncovered_answers: np.ndarray, entity_blocks: np.ndarray, degrees: np.ndarray, sample_size: int
) -> np.ndarray:
    """Return each entity's probability [N] of being in a negative sample of about `sample_size`.

    The proposal is a mixture of three distributions: the uncovered answers (smoothed over their
    blocks), the degrees, and the uniform one.

    Args:
        uncovered_answers: The answer of each triple that lies outside its relation's blocks.
        entity_blocks: Each entity's block index, of shape [N].
        degrees: The number of triples that each entity answers, of shape [N].
        sample_size: The expected number of sampled entities, before clamping to probability 1.
    """
    entity_count = len(entity_blocks)
    uncovered_counts = np.bincount(uncovered_answers, minlength=entity_count)
    block_means = np.bincount(entity_blocks, uncovered_counts) / np.bincount(entity_blocks)
    smoothed_counts = uncovered_counts + block_means[entity_blocks]
    uncovered_weights = smoothed_counts / (1 + 2 * uncovered_counts.sum())
    weights = uncovered_weights + degrees / degrees.sum() + 1 / entity_count
    return np.minimum(1, sample_size * weights / weights.sum())


def _cluster_entities(answer_counts: sparse.csr_array) -> np.ndarray:
    """Cluster entities by spherical k-means on how often they answer each relation.

    Args:
        answer_counts: Of shape [N, relation_count].

    Returns:
        Cluster labels [N]. Clusters with the same dominant relation have adjacent labels, since a
        block may span two clusters.
    """
    degrees = answer_counts.sum(1)
    profiles = sparse.csr_array(answer_counts.sqrt() / np.sqrt(np.maximum(1, degrees))[:, None])
    entity_count = profiles.shape[0]
    initial_entities = np.random.default_rng(0).permutation(entity_count)[:_CLUSTER_COUNT]
    centroids = profiles[initial_entities].toarray()
    for _ in range(_KMEANS_ITERATIONS):
        similarities = profiles @ centroids.T
        labels = similarities.argmax(1)
        membership = sparse.csr_array(
            (np.ones(entity_count), (labels, np.arange(entity_count))),
            (len(centroids), entity_count),
        )
        sums = (membership @ profiles).toarray()
        centroids = sums / np.linalg.norm(sums, axis=1, keepdims=True).clip(1e-9)
        # Reinitialise empty clusters at the entities that are farthest from every centroid.
        (empty_clusters,) = np.nonzero(~sums.any(1))
        outliers = np.where(degrees > 0, similarities.max(1), 1).argsort(kind="stable")
        centroids[empty_clusters] = profiles[outliers[: len(empty_clusters)]].toarray()
    return centroids.argmax(1).argsort().argsort()[labels]
