"""Filtered ranks of held-out triples, over heads and tails, with ties at the mean rank."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from gnnlit import kernels
from gnnlit.evaluation.scorer import QueryScorer, Scorer
from gnnlit.kernels import TripleIndex, add_reciprocal_triples
from gnnlit.kernels.tiling import compute_tile_rows

if TYPE_CHECKING:
    from gnnlit.evaluation.type_constraints import TypeConstraints

HELD_OUT_SPLITS = ("valid", "test")
MIN_TILE_QUERIES = 64  # with fewer, reading the entity table dominates a tile's time
# Few filter triples answer an evaluated query, and a directed copy of them all would be large.
_FILTER_CHUNK_SIZE = 1 << 18


class RankEvaluator:
    """Computes the filtered ranks of a fixed set of triples, under any number of scorers.

    Args:
        triples: The triples to rank, of shape [T, 3].
        filter_triples: Known true triples. Neither these nor `triples` count as wrong answers.
        reciprocal_offset: Head queries use relation r + `reciprocal_offset`; see
            `Settings.get_reciprocal_offset`.
    """

    def __init__(self, triples: Tensor, filter_triples: Tensor, reciprocal_offset: int) -> None:
        directed = add_reciprocal_triples(triples, reciprocal_offset)
        self.queries = TripleIndex.from_triples(directed)
        self.answer_indices = self.queries.find_triples(*directed.T)
        known_triples = [directed]
        for chunk in filter_triples.split(_FILTER_CHUNK_SIZE):
            directed_chunk = add_reciprocal_triples(chunk, reciprocal_offset)
            query_indices = self.queries.find_queries(directed_chunk[:, 0], directed_chunk[:, 1])
            known_triples.append(directed_chunk[query_indices >= 0])
        self.known_answers = self.queries.collect_answers(torch.cat(known_triples))

    def compute_ranks(self, scorer: Scorer) -> Tensor:
        """Return each triple's tail rank and head rank, as float64 of shape [T, 2] on the CPU."""
        if not len(self.queries):
            return torch.empty(0, 2, dtype=torch.float64)
        ranks = scorer.compute_filtered_ranks(self.queries, self.known_answers).cpu()
        return ranks[self.answer_indices].view(2, -1).T

    def compute_tiled_ranks(
        self, scorer: QueryScorer, type_constraints: "TypeConstraints | None" = None
    ) -> Tensor:
        """Rank the triples from dense score matrices, a tile of queries at a time.

        Returns:
            Each triple's filtered tail rank and head rank, as float64 of shape [T, 2] on the CPU.
            With `type_constraints` the shape is [T, 4]: the last two columns are the ranks among
            the entities that satisfy the constraints.
        """
        queries = self.queries
        answer_entries = queries.answer_rows.enumerate_entries()
        variant_count = 1 if type_constraints is None else 2
        ranks = torch.empty(variant_count, len(queries.answers), dtype=torch.float64)
        tile_size = max(
            MIN_TILE_QUERIES, compute_tile_rows(scorer.entity_count, torch.device("cpu"))
        )
        tiles = queries.relations.argsort(stable=True).split(tile_size) if len(queries) else ()
        for rows in tiles:
            scores = scorer.score_entities(queries.entities[rows], queries.relations[rows])
            targets = queries.answer_rows.select_rows(rows).to(scores.device)
            known_answers = self.known_answers.select_rows(rows).to(scores.device)
            entry_indices = answer_entries.select_rows(rows).columns
            target_scores = scores[targets.row_indices, targets.columns]
            tile_ranks = kernels.compute_ranks_from_scores(scores, targets, known_answers)
            ranks[0, entry_indices] = tile_ranks.cpu()
            if type_constraints is not None:
                type_constraints.mask_violations(scores, queries.relations[rows])
                scores[targets.row_indices, targets.columns] = target_scores
                tile_ranks = kernels.compute_ranks_from_scores(scores, targets, known_answers)
                ranks[1, entry_indices] = tile_ranks.cpu()
            del scores  # otherwise two tiles would be in memory at once
        triple_count = len(self.answer_indices) // 2
        return ranks[:, self.answer_indices].view(2 * variant_count, triple_count).T


def compute_rank_metrics(ranks: Tensor) -> dict[str, Any]:
    """Compute the mean rank, mean reciprocal rank and Hits@k of tail and head `ranks` [T, 2].

    Given the four columns of `compute_ranks_with_type_constraints`, the result also has the
    metrics of each direction (`tail_*`, `head_*`) and the type-constrained ones (`kind_*`).
    """
    metrics = _summarise_ranks(ranks[:, :2]) | {"triples": len(ranks)}
    if ranks.shape[1] == 4:
        ranks_by_prefix = {"tail": ranks[:, 0], "head": ranks[:, 1], "kind": ranks[:, 2:]}
        for prefix, selected_ranks in ranks_by_prefix.items():
            for name, value in _summarise_ranks(selected_ranks).items():
                metrics[f"{prefix}_{name}"] = value
    return metrics


def _summarise_ranks(ranks: Tensor) -> dict[str, Any]:
    """Return MR, MRR and Hits@{1, 3, 10}. Each is None if `ranks` is empty, as JSON has no NaN."""
    hits = {f"hits@{k}": (ranks <= k).double().mean().item() for k in (1, 3, 10)}
    metrics = {"mr": ranks.mean().item(), "mrr": ranks.reciprocal().mean().item(), **hits}
    return metrics if len(ranks) else dict.fromkeys(metrics)


def compute_filtered_ranks(scorer: QueryScorer, triples: Tensor, filter_triples: Tensor) -> Tensor:
    """Return the filtered tail rank and head rank of each of `triples`, of shape [T, 2]."""
    evaluator = RankEvaluator(triples, filter_triples, scorer.reciprocal_offset)
    return evaluator.compute_tiled_ranks(scorer)


def compute_ranks_with_type_constraints(
    scorer: QueryScorer, triples: Tensor, filter_triples: Tensor, train_triples: Tensor
) -> Tensor:
    """Rank `triples` [T, 3] among all entities, and among those of the relation's type.

    A triple that `scorer` was fitted to is ranked out-of-fold.

    Returns:
        Filtered ranks of shape [T, 4]: of the tail and the head, then of both again under the type
        constraints inferred from `train_triples`.
    """
    from gnnlit.evaluation.type_constraints import TypeConstraints  # SciPy is slow to import

    type_constraints = TypeConstraints(
        train_triples, scorer.entity_count, scorer.relation_count, scorer.reciprocal_offset
    )
    filter_triples = torch.cat([filter_triples, triples])
    ranks = torch.empty(len(triples), 4, dtype=torch.float64)
    for rows, fold_scorer in scorer.iter_out_of_fold_scorers(triples):
        evaluator = RankEvaluator(triples[rows], filter_triples, scorer.reciprocal_offset)
        ranks[rows] = evaluator.compute_tiled_ranks(fold_scorer, type_constraints)
    return ranks


def evaluate_splits(
    scorer: QueryScorer, splits: dict[str, Tensor], split_names: tuple[str, ...] = HELD_OUT_SPLITS
) -> dict[str, dict[str, Any]]:
    """Compute the rank metrics of each of `split_names`, filtering with all `splits`."""
    all_triples = torch.cat(list(splits.values()))
    return {
        name: compute_rank_metrics(
            compute_ranks_with_type_constraints(scorer, splits[name], all_triples, splits["train"])
        )
        for name in split_names
    }
