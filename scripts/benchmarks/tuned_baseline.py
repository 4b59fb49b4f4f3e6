"""LibKGE's methods as tuned PyTorch loops, which replace it here since it is not on PyPI.

They have no data loader, bookkeeping or Python loop over examples.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from gnnlit.data import KnowledgeGraph
from gnnlit.kernels import TripleIndex, add_reciprocal_triples


def _create_embeddings(row_count: int, dim: int) -> Tensor:
    """Return a trainable [row_count, dim] table of small Gaussian values."""
    return (0.1 * torch.randn(row_count, dim)).requires_grad_()


def make_training_step(graph: KnowledgeGraph, dim: int, batch_size: int) -> Callable[[], None]:
    """Return a KvsAll step: ComplEx with reciprocal relations, and dense cross-entropy labels."""
    relation_count = len(graph.relations)
    index = TripleIndex.from_triples(
        add_reciprocal_triples(torch.tensor(graph.train), relation_count)
    )
    entities = _create_embeddings(len(graph.entities), dim)
    relations = _create_embeddings(2 * relation_count, dim)
    optimizer = torch.optim.Adam([entities, relations], fused=True)

    def step() -> None:
        rows = torch.randint(len(index), (batch_size,))
        answers = index.answer_rows.select_rows(rows)
        answer_rows = answers.row_indices
        labels = torch.zeros(batch_size, len(entities))
        labels[answer_rows, answers.columns] = 1 / answers.row_lengths[answer_rows]
        head_re, head_im = functional.dropout(entities[index.entities[rows]], 0.1).chunk(2, dim=1)
        rel_re, rel_im = functional.dropout(relations[index.relations[rows]], 0.1).chunk(2, dim=1)
        query_re = head_re * rel_re - head_im * rel_im
        query_im = head_re * rel_im + head_im * rel_re
        scores = torch.cat([query_re, query_im], dim=1) @ entities.T
        optimizer.zero_grad()
        functional.cross_entropy(scores, labels).backward()
        optimizer.step()

    return step


def make_ranking_job(graph: KnowledgeGraph, width: int) -> Callable[[], object]:
    """Return a function that computes filtered test ranks from one score row per query."""
    relation_count = len(graph.relations)
    entities = _create_embeddings(len(graph.entities), width).detach()
    relations = _create_embeddings(2 * relation_count, width).detach()
    splits = [torch.tensor(split) for split in (graph.train, graph.valid, graph.test)]

    def compute_ranks() -> list[Tensor]:
        index = TripleIndex.from_triples(add_reciprocal_triples(torch.cat(splits), relation_count))
        ranks = []
        for batch in add_reciprocal_triples(splits[2], relation_count).split(256):
            heads, relation_ids, tails = batch.T
            scores = (entities[heads] * relations[relation_ids]) @ entities.T
            target_scores = scores.gather(1, tails[:, None])
            answers = index.select_answers(heads, relation_ids)
            scores[answers.row_indices, answers.columns] = -torch.inf
            ranks.append(1 + (scores > target_scores).sum(1) + (scores == target_scores).sum(1) / 2)
        return ranks

    return compute_ranks
