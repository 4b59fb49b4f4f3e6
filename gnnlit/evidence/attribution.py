"""Attribution of a triple's reranking score to the signals, by integrated gradients."""

import copy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from gnnlit.evidence.candidates import CandidateBatch
from gnnlit.evidence.ranking_batch import RankingBatch
from gnnlit.evidence.reranking import RerankingScorer, TripleBatch

DECODER_SIGNAL_NAME = "decoder"
INTEGRATION_STEP_COUNT = 128


@torch.inference_mode(False)
@torch.enable_grad()
def attribute_triple_score(
    reranker: RerankingScorer, triple_batch: TripleBatch
) -> dict[str, float]:
    """Attribute one triple's log-softmax to the signals and the decoder.

    The method is integrated gradients (Sundararajan et al. 2017), by the midpoint rule. The path
    leads from the mean features of the query's retrieved candidates to the triple's features, so
    the attributions sum to about the difference between the scores of those two points.

    Args:
        reranker: The scorer to explain.
        triple_batch: The result of `reranker.iter_triple_batches` for a single triple.

    Returns:
        The attribution by signal name, and the decoder's under `DECODER_SIGNAL_NAME`.
    """
    if reranker.device_ensemble.inductive.feature_mean.is_inference():
        # Autograd cannot save weights that were loaded under `torch.inference_mode`.
        reranker = replace(reranker, ensemble=copy.deepcopy(reranker.ensemble))
    batch = triple_batch.batch
    pair_index = int(triple_batch.pair_indices)
    target = batch.features[pair_index]
    retrieved = batch.features[batch.is_retrieved]
    baseline = retrieved.mean(0) if len(retrieved) else torch.zeros_like(target)
    step = (target - baseline) / INTEGRATION_STEP_COUNT
    path = baseline + (torch.arange(INTEGRATION_STEP_COUNT) + 0.5)[:, None] * step

    extended_batch = _append_pair_variants(batch, pair_index, path.requires_grad_())
    log_softmax = reranker.compute_log_softmax(extended_batch, triple_batch.extractor.graph)
    (gradients,) = torch.autograd.grad(log_softmax[batch.pair_count :].sum(), path)
    attributions = gradients.sum(0) * step

    column_slices = reranker.extractor.column_slices
    if reranker.decoder_scorer is not None:
        column_slices[DECODER_SIGNAL_NAME] = slice(reranker.extractor.feature_count, None)
    return {name: attributions[columns].sum().item() for name, columns in column_slices.items()}


def _append_pair_variants(batch: RankingBatch, pair_index: int, features: Tensor) -> RankingBatch:
    """Append to a one-query `batch` a copy of pair `pair_index` for each row of `features`.

    The copies have a log-weight of -inf, so they affect neither each other nor the other pairs.
    """
    tails = batch.candidates.tails
    tails = np.concatenate([tails, np.full(len(features), tails[pair_index])])
    return RankingBatch.from_candidates(
        CandidateBatch(batch.candidates.queries, np.array([0, len(tails)]), tails),
        torch.cat([batch.features, features]),
        torch.cat([batch.log_weights, torch.full((len(features),), -torch.inf)]),
    )
