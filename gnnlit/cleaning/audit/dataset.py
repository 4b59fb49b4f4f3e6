"""Out-of-fold features of every observed triple, and of synthetic corruptions."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnnlit.cleaning.audit.corruptions import CORRUPTION_TYPES, CorruptionSampler
from gnnlit.cleaning.audit.folds import assign_audit_folds
from gnnlit.evidence.candidates import CandidateBatch, QueryBatch
from gnnlit.evidence.feature_extractor import FeatureExtractor
from gnnlit.kernels import TripleIndex, add_reciprocal_triples
from gnnlit.utils.progress import report_progress

# Refitting the signals is slow, and masking triples is fast. So the signals are refitted once per
# round, without any of the round's folds, and each fold is then masked alone.
ROUND_COUNT = 4
FOLDS_PER_ROUND = 4
FOLD_COUNT = ROUND_COUNT * FOLDS_PER_ROUND
CORRUPTIONS_PER_TRIPLE = 3
MIN_CORRUPTIONS = 3000
MAX_CORRUPTIONS = 72_000
OBSERVED_LABEL = -1
FEATURE_PROGRESS_FRACTION = 0.8  # of a whole audit


class AuditDataset(NamedTuple):
    """One row for each observed triple, in the graph's order, and then one for each corruption.

    Attributes:
        features: Float16, of shape [row_count, F].
        relations: Each row's relation id.
        labels: A corruption's index in `CORRUPTION_TYPES`, or `OBSERVED_LABEL`.
        folds: The fold that was masked while the row's features were extracted.
    """

    features: Tensor
    relations: Tensor
    labels: Tensor
    folds: Tensor

    @property
    def is_observed(self) -> Tensor:
        """A mask of the rows that are triples of the graph."""
        return self.labels == OBSERVED_LABEL

    @property
    def class_indices(self) -> Tensor:
        """Each row's class: 0 if it is observed, otherwise 1 + its corruption type's index."""
        return self.labels - OBSERVED_LABEL


def build_audit_dataset(extractor: FeatureExtractor) -> AuditDataset:
    """Extract features for each triple of `extractor.graph` and for corruptions, fold by fold.

    A fold is masked from the graph while its features are extracted, so no triple supports itself.
    """
    graph = extractor.graph
    triples = graph.triples
    rng = np.random.default_rng(extractor.settings.seed)
    folds = assign_audit_folds(triples, graph.relation_count, FOLD_COUNT, rng)
    corruption_count = np.clip(
        CORRUPTIONS_PER_TRIPLE * len(triples), MIN_CORRUPTIONS, MAX_CORRUPTIONS
    )
    observed = AuditDataset(
        features=torch.empty(len(triples), 2 * extractor.feature_count, dtype=torch.half),
        relations=torch.tensor(triples[:, 1]),
        labels=torch.full((len(triples),), OBSERVED_LABEL),
        folds=torch.from_numpy(folds),
    )
    shards = [observed]
    report_progress(0.0)
    for fold in range(FOLD_COUNT):
        if fold % FOLDS_PER_ROUND == 0:
            is_in_round = folds // FOLDS_PER_ROUND == fold // FOLDS_PER_ROUND
            learned = extractor.with_graph(graph.without_triples(is_in_round), learned={}).learned
        is_masked = folds == fold
        masked_count = int(is_masked.sum())
        if masked_count:
            count_per_type = 1 + corruption_count * masked_count // (
                len(triples) * len(CORRUPTION_TYPES)
            )
            sampler = CorruptionSampler(graph, is_masked, rng)
            corruptions, corruption_types = sampler.sample_all_types(count_per_type)
            features = extract_triple_features(
                extractor.with_graph(graph.without_triples(is_masked), learned),
                np.concatenate([triples[is_masked], corruptions]),
            )
            observed.features[is_masked] = features[:masked_count]
            shards.append(
                AuditDataset(
                    features=features[masked_count:].clone(),
                    relations=torch.tensor(corruptions[:, 1]),
                    labels=torch.tensor(corruption_types),
                    folds=torch.full((len(corruptions),), fold),
                )
            )
        report_progress(FEATURE_PROGRESS_FRACTION * (fold + 1) / FOLD_COUNT)
    return AuditDataset(*(torch.cat(tensors) for tensors in zip(*shards, strict=True)))


def extract_triple_features(extractor: FeatureExtractor, triples: np.ndarray) -> Tensor:
    """Extract the features of each of `triples` [T, 3] in its tail query and in its head query.

    Returns:
        Both sets side by side, as float16 of shape [T, 2 * feature_count].
    """
    directed = add_reciprocal_triples(triples, extractor.graph.relation_count)
    index = TripleIndex.from_triples(directed)
    candidates = CandidateBatch(
        QueryBatch(index.entities, index.relations), index.offsets, index.answers
    )
    max_half = torch.finfo(torch.half).max
    features = torch.from_numpy(extractor.extract_features(candidates))
    features = features.clamp_(-max_half, max_half).half()
    return torch.hstack(features[index.find_triples(*directed.T)].chunk(2))
