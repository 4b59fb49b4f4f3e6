"""Temperature scaling (Guo et al. 2017) of the decoder's softmax, fitted to validation triples.

In entity prediction, each directed relation has its own temperature. A prior keeps it near the
shared temperature, unless enough validation triples support another.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy.interpolate import CubicSpline
from torch import Tensor

from gnnlit.evaluation import Scorer
from gnnlit.kernels import TripleIndex, add_reciprocal_triples

# About how many scores each fit samples. Each score of a relation costs a query vector.
_ENTITY_SCORE_BUDGET = 1 << 25
_RELATION_SCORE_BUDGET = 1 << 17
_MIN_SAMPLED_QUERIES = 64
_MAX_BATCH_SCORES = 1 << 22
_MIN_BATCH_SIZE = 32
_MAX_CHUNK_SCORES = 1 << 19  # small enough to stay in the cache while each temperature is tried
_LOG_TEMPERATURE_GRID = np.linspace(-4, 3, 15)  # relative to the scores' standard deviation
_INTERPOLATION_POINT_COUNT = 700
_PRIOR_STD = 0.3  # of a group's log-temperature around the shared one


class _SoftmaxProblem(NamedTuple):
    """A multi-class problem whose examples are rows of a query's two ids and its answer.

    Attributes:
        score_queries: Maps queries [B, 2] to a new tensor of scores [B, class_count].
        class_count: The number of possible answers.
        examples: The validation examples, of shape [E, 3].
        known_examples: Answers that do not compete with an example's answer, of shape [K, 3].
        groups: The temperature group of each example, of shape [E].
        group_count: The number of temperatures.
    """

    score_queries: Callable[[Tensor], Tensor]
    class_count: int
    examples: Tensor
    known_examples: Tensor
    groups: Tensor
    group_count: int


def fit_temperatures(
    scorer: Scorer | None, train_triples: Tensor, valid_triples: Tensor
) -> dict[str, list[float] | None]:
    """Fit the softmax temperatures that maximize the likelihood of `valid_triples`.

    Returns:
        Under "entity", one temperature per directed relation; under "relation", a single one for
        relation prediction. Both are None without validation triples. Without a `scorer` both are
        [1.0], because the rankers' scores are fitted as log-softmax values already.
    """
    if scorer is None:
        return {"entity": [1.0], "relation": [1.0]}
    if not len(valid_triples):
        return {"entity": None, "relation": None}
    known_triples = scorer.add_implied_triples(torch.cat([train_triples, valid_triples]))
    directed_valid = add_reciprocal_triples(valid_triples, scorer.relation_count)
    entity_problem = _SoftmaxProblem(
        score_queries=lambda queries: scorer.score_entities(*queries.T),
        class_count=scorer.entity_count,
        examples=directed_valid,
        known_examples=add_reciprocal_triples(known_triples, scorer.relation_count),
        groups=directed_valid[:, 1],
        group_count=2 * scorer.relation_count,
    )
    entity_temperatures = _fit_group_temperatures(entity_problem, _ENTITY_SCORE_BUDGET)
    del entity_problem  # its copy of the triples is large
    relation_problem = _SoftmaxProblem(
        score_queries=scorer.score_relations,
        class_count=scorer.relation_count,
        examples=valid_triples[:, [0, 2, 1]],
        known_examples=known_triples[:, [0, 2, 1]],
        groups=valid_triples.new_zeros(len(valid_triples)),
        group_count=1,
    )
    relation_temperatures = _fit_group_temperatures(relation_problem, _RELATION_SCORE_BUDGET)
    return {"entity": entity_temperatures, "relation": relation_temperatures}


def _fit_group_temperatures(problem: _SoftmaxProblem, score_budget: int) -> list[float]:
    """Return each group's maximum a posteriori temperature, on a sample of the examples.

    The cross-entropy is computed on a grid of temperatures, and interpolated by a cubic spline.
    The sample needs about `score_budget` scores.
    """
    order = torch.randperm(len(problem.examples), generator=torch.Generator().manual_seed(0))
    sampled = order[: max(_MIN_SAMPLED_QUERIES, score_budget // problem.class_count)]
    problem = problem._replace(examples=problem.examples[sampled], groups=problem.groups[sampled])
    scores = problem.score_queries(problem.examples[:_MIN_SAMPLED_QUERIES, :2])
    score_std = scores.std(1, correction=0).mean().item()
    if score_std == 0:
        score_std = 1.0
    losses = _compute_cross_entropies(problem, (score_std * np.exp(_LOG_TEMPERATURE_GRID)).tolist())
    group_losses = losses.new_zeros(problem.group_count, len(_LOG_TEMPERATURE_GRID))
    group_losses.index_add_(0, problem.groups, losses)

    fine_grid = np.linspace(
        _LOG_TEMPERATURE_GRID[0], _LOG_TEMPERATURE_GRID[-1], _INTERPOLATION_POINT_COUNT
    )
    loss_curves = CubicSpline(_LOG_TEMPERATURE_GRID, group_losses.numpy(), axis=1)(fine_grid)
    shared_log_temperature = fine_grid[loss_curves.sum(0).argmin()]
    prior_losses = (fine_grid - shared_log_temperature) ** 2 / (2 * _PRIOR_STD**2)
    log_temperatures = fine_grid[(loss_curves + prior_losses).argmin(1)]
    return (score_std * np.exp(log_temperatures)).tolist()


def _compute_cross_entropies(problem: _SoftmaxProblem, temperatures: list[float]) -> Tensor:
    """Return the label-smoothed cross-entropy of each example at each temperature, as float64."""
    # Laplace's rule of succession: a few correct answers do not prove certainty.
    smoothing = 1 / (len(problem.examples) + 2)
    losses = torch.empty(len(problem.examples), len(temperatures), dtype=torch.float64)
    chunk_size = max(1, _MAX_CHUNK_SCORES // problem.class_count)
    for batch_rows, batch_scores in _iter_relative_scores(problem):
        chunks = zip(batch_rows.split(chunk_size), batch_scores.split(chunk_size), strict=True)
        for rows, scores in chunks:
            mean_scores = scores.nan_to_num(neginf=0).sum(1) / scores.isfinite().sum(1)
            chunk_losses = [
                (scores / temperature).logsumexp(1) - smoothing * mean_scores / temperature
                for temperature in temperatures
            ]
            losses[rows] = torch.stack(chunk_losses, dim=1).double().cpu()
    return losses


def _iter_relative_scores(problem: _SoftmaxProblem) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield batches of example indices [B], with their scores [B, class_count] minus the answer's.

    The query's other known answers are set to -inf.
    """
    examples = problem.examples
    queries = TripleIndex.from_triples(examples)
    query_indices = queries.find_queries(examples[:, 0], examples[:, 1])
    # A cheap first filter, which spares most known examples the binary search.
    known_entities = problem.known_examples[:, 0].numpy()
    is_queried = torch.from_numpy(np.isin(known_entities, queries.entities.numpy(), kind="table"))
    known_answers = queries.collect_answers(problem.known_examples[is_queried])
    batch_size = max(_MIN_BATCH_SIZE, _MAX_BATCH_SCORES // problem.class_count)
    for rows in problem.groups.argsort(stable=True).split(batch_size):
        scores = problem.score_queries(examples[rows, :2])
        answers = examples[rows, 2:].to(scores.device)
        scores -= scores.gather(1, answers)
        filtered = known_answers.select_rows(query_indices[rows])
        scores[filtered.row_indices, filtered.columns] = -torch.inf
        yield rows, scores.scatter_(1, answers, 0.0)
