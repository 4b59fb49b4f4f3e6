"""An estimate of the peak memory of a run, from the graph's sizes and the settings."""

from typing import NamedTuple, Self

import numpy as np
import torch

from gnnlit.data import KnowledgeGraph
from gnnlit.evaluation.ranking import MIN_TILE_QUERIES
from gnnlit.features.space import FeatureSpace
from gnnlit.kernels import pack_pairs, unpack_pairs
from gnnlit.kernels.tiling import GPU_TILE_ELEMENTS, MIN_TILE_ROWS
from gnnlit.nn import Sizes
from gnnlit.nn.model import build_meta_model
from gnnlit.settings import ResolvedSettings
from gnnlit.training.distributed import DistributedContext
from gnnlit.training.full_graph import FullGraphStrategy
from gnnlit.training.sampled.strategy import SampledStrategy
from gnnlit.training.strategy import TrainingStrategy

# Fitted to measured runs.
PROCESS_BYTES = 1100e6 if torch.version.cuda else 790e6  # a CUDA build loads more libraries
_BYTES_PER_ENTITY = 200
_RERANKER_BYTES = 60e6
_BYTES_PER_RERANKER_QUERY = 26e3
_SIGNAL_BYTES_PER_TRIPLE = 1300
_CALIBRATION_SIGNAL_BYTES = 100e6
_CALIBRATION_SIGNAL_BYTES_PER_TRIPLE = 320
_ELEMENTS_PER_LABEL = 16

GPU_TILE_COUNT = 8  # that eager PyTorch holds at one time, with their gradients
_FLOAT32_BYTES = 4
_MAX_SAMPLED_TRIPLES = 200_000
_ASSUMED_TEXT_MODEL_DIM = 384  # loading the model to read its dimension is slow


class MemoryEstimate(NamedTuple):
    """One worker's memory, in bytes."""

    host: float  # the process and the graph
    model: float  # parameters, optimizer state and activations, on the training device
    ranker: float  # everything after training, on the host, once the training state is freed

    @property
    def total(self) -> float:
        """The peak, if the training device is the host."""
        return self.host + max(self.model, self.ranker)

    def amortise_over_workers(self, context: DistributedContext, device_name: str) -> Self:
        """Divide the memory of the post-training phase among the workers on rank 0's machine.

        Only rank 0 runs that phase. On a CPU, the other local workers still hold their models.
        """
        if not context.is_main:
            return self._replace(ranker=0)
        idle_bytes = (context.local_world_size - 1) * self.model if device_name == "cpu" else 0
        return self._replace(ranker=(self.ranker + idle_bytes) / context.local_world_size)


def get_strategy_class(settings: ResolvedSettings) -> type[TrainingStrategy]:
    """Return the class of the training strategy that `settings.sampled` selects."""
    return SampledStrategy if settings.sampled else FullGraphStrategy


def estimate_memory(
    sizes: Sizes,
    triple_count: int,
    settings: ResolvedSettings,
    worker_count: int = 1,
    max_degree: int = 0,
    shortlist_occupancy: float = 1,
) -> MemoryEstimate:
    """Estimate one worker's memory during training and during the reranker's fitting.

    Args:
        sizes: The model's sizes.
        triple_count: The number of training triples.
        settings: The model and its hyperparameters.
        worker_count: The number of workers that share the entity tables.
        max_degree: The largest number of triples of one entity.
        shortlist_occupancy: The result of `estimate_shortlist_occupancy`.
    """
    strategy_class = get_strategy_class(settings)
    entity_bytes = _BYTES_PER_ENTITY + _FLOAT32_BYTES * (sizes.literals + sizes.vectors)
    graph_bytes = strategy_class.bytes_per_triple * triple_count + entity_bytes * sizes.entities
    element_count = strategy_class.estimate_element_count(
        build_meta_model(sizes, settings), settings, triple_count, worker_count, max_degree
    )
    label_count = _estimate_hub_label_count(max_degree, triple_count, settings)
    element_count += _ELEMENTS_PER_LABEL * label_count
    if settings.device == "cuda":
        element_count += _estimate_gpu_tile_elements(sizes.entities, triple_count, settings)
    return MemoryEstimate(
        host=PROCESS_BYTES + graph_bytes,
        model=_FLOAT32_BYTES * element_count,
        ranker=_estimate_reranker_bytes(sizes, triple_count, settings, shortlist_occupancy),
    )


def estimate_sizes(
    graph: KnowledgeGraph, settings: ResolvedSettings, vectors: np.ndarray | None
) -> Sizes:
    """Estimate the model's sizes, without the slow text encoding and search for literal edges."""
    modalities = settings.active_modalities
    non_text_modalities = tuple(name for name in modalities if name != "text")
    space = FeatureSpace.fit(
        graph.literals, vectors, settings.with_values(modalities=non_text_modalities)
    )
    text_dim = 0
    if "text" in modalities and any(graph.literals.texts):
        text_dim = _ASSUMED_TEXT_MODEL_DIM if settings.text_model else settings.text_dim
    return Sizes(
        entities=len(graph.entities),
        relations=2 * len(graph.relations),
        literals=max((columns.stop for columns in space.get_column_slices().values()), default=0),
        vectors=text_dim + space.vector_dim,
    )


def estimate_shortlist_occupancy(triples: np.ndarray, shortlist_size: int) -> float:
    """Estimate the mean fraction of a candidate list that is filled, from `triples` [T, 3].

    Signals mostly propose entities that have answered the query's relation, so a relation with
    few distinct answers has short lists.
    """
    stride = 1 + len(triples) // _MAX_SAMPLED_TRIPLES
    heads, relations, tails = triples[::stride].T
    head_counts = _count_distinct_entities(relations, heads)
    tail_counts = _count_distinct_entities(relations, tails)
    query_counts = np.stack([head_counts, tail_counts])
    answer_counts = np.stack([tail_counts, head_counts])
    return float(np.average(np.minimum(1, answer_counts / shortlist_size), weights=query_counts))


def _count_distinct_entities(relations: np.ndarray, entities: np.ndarray) -> np.ndarray:
    """Return the number of distinct `entities` that occur with each relation ID."""
    pair_relations, _ = unpack_pairs(np.unique(pack_pairs(relations, entities)))
    return np.bincount(pair_relations)


def _estimate_hub_label_count(
    max_degree: int, triple_count: int, settings: ResolvedSettings
) -> float:
    """Estimate the labels that the query with the most answers adds to one 1-N batch.

    Such a query is sampled many times per batch, each time with all `max_degree` answers.
    """
    if settings.sampled or settings.negatives:
        return 0
    batch_size = min(settings.batch_size, 2 * triple_count)
    hub_weight = max_degree**settings.answer_sampling
    total_weight = hub_weight + 2 * triple_count - max_degree + 1
    return max_degree * batch_size * hub_weight / total_weight


def _estimate_reranker_bytes(
    sizes: Sizes, triple_count: int, settings: ResolvedSettings, shortlist_occupancy: float
) -> float:
    """Estimate the host memory of fitting the signals and the reranker, and of evaluation."""
    if settings.evidence:
        query_count = min(settings.cases, triple_count)
        feature_bytes = _BYTES_PER_RERANKER_QUERY * shortlist_occupancy * query_count
        signal_bytes = feature_bytes + _SIGNAL_BYTES_PER_TRIPLE * triple_count
    else:  # the counting baseline and the calibrator still use a few signals
        signal_bytes = (
            _CALIBRATION_SIGNAL_BYTES + _CALIBRATION_SIGNAL_BYTES_PER_TRIPLE * triple_count
        )
    # Regressions and score tiles grow with the graph, up to their limits.
    workspace_bytes = 6000 * min(sizes.entities, 40_000)
    # The embeddings, the encoder's output, the signals' copy of the vectors, and the smallest tile.
    elements_per_entity = 2 * settings.dim + sizes.vectors + MIN_TILE_QUERIES
    entity_bytes = _FLOAT32_BYTES * sizes.entities * elements_per_entity
    return _RERANKER_BYTES + signal_bytes + workspace_bytes + entity_bytes


def _estimate_gpu_tile_elements(
    entity_count: int, triple_count: int, settings: ResolvedSettings
) -> int:
    """Estimate the floats in the tiles of the eager GPU fallback, which any run may need."""
    score_count = min(settings.batch_size, 2 * triple_count) * entity_count
    untiled_elements = max(score_count, 2 * triple_count) * settings.dim  # distances or messages
    max_tile_elements = max(GPU_TILE_ELEMENTS, MIN_TILE_ROWS * entity_count)
    return GPU_TILE_COUNT * min(untiled_elements, max_tile_elements)
