"""Exact layer-wise inference and ranking, with each worker processing its shard in chunks."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from gnnlit import kernels
from gnnlit.evaluation import Scorer
from gnnlit.kernels import SparseRows, TripleIndex
from gnnlit.nn import Model
from gnnlit.nn.encoders import EncoderStage
from gnnlit.process import release_freed_memory
from gnnlit.training.sampled.neighbours import FULL_FANOUT, NeighbourSampler
from gnnlit.training.sampled.offloading import concatenate_on_disk
from gnnlit.training.sampled.shards import EntityShards

INFERENCE_CHUNK_SIZE = 1 << 14  # nodes plus edges of a chunk's subgraph


@dataclass(frozen=True, eq=False, kw_only=True)
class ShardedScorer(Scorer):
    """A scorer whose `entities` are one worker's shard. It can only rank, collectively."""

    shards: EntityShards

    @torch.no_grad()
    def compute_filtered_ranks(
        self, queries: TripleIndex[Tensor], known_answers: SparseRows
    ) -> Tensor:
        """Rank each answer of `queries` among all workers' entities, filtering `known_answers`.

        Each worker counts the outranking candidates of its shard, and the counts are summed.
        """
        query_scorer = Scorer(self.decoder, self._gather_rows(self.entities, queries.entities))
        device = self.entities.device
        outranking_counts = kernels.count_outranking_candidates(
            self.decoder.compare,
            query_scorer.encode_queries(torch.arange(len(queries)), queries.relations),
            self._gather_rows(self.candidate_embeddings, queries.answers),
            self.candidate_embeddings,
            queries.answer_rows.to(device),
            known_answers.to(device),
            first_candidate_id=self.shards.local_range.start,
        )
        return 1 + self.shards.context.all_reduce_sum(outranking_counts)

    def _gather_rows(self, shard: Tensor, entity_ids: Tensor) -> Tensor:
        """Fetch the rows `entity_ids` of a sharded table; they may repeat and be in any order."""
        unique_ids, inverse_indices = entity_ids.unique(return_inverse=True)
        return self.shards.fetch_rows(shard, unique_ids)[inverse_indices]


@torch.no_grad()
def build_sharded_scorer(
    model: Model, sampler: NeighbourSampler, shards: EntityShards
) -> ShardedScorer:
    """Encode this worker's entities exactly, one layer at a time, and return their scorer.

    Each layer's output is written to a memory-mapped temporary file.
    """
    release_freed_memory()
    features = model.entities.detach()
    device = model.entities.device
    for stage in model.eval().encoder.get_stages():
        chunks = _iter_stage_outputs(stage, features, sampler, shards, device)
        features = concatenate_on_disk(chunks, shards.scratch_directory)
    return ShardedScorer(model.decoder, features.to(device), shards=shards)


def _iter_stage_outputs(
    stage: EncoderStage,
    features: Tensor,
    sampler: NeighbourSampler,
    shards: EntityShards,
    device: torch.device,
) -> Iterator[Tensor]:
    """Yield an encoder stage's output for this worker's entities, in chunks, with all neighbours.

    Args:
        stage: The encoder stage to apply.
        features: This worker's shard of the stage's input.
        sampler: Builds each chunk's one-hop subgraph.
        shards: Fetches the input rows that other workers hold.
        device: The device on which the stage runs.
    """
    local_range = shards.local_range
    if stage.edge_types is None:  # it may read any node, so only the whole graph is exact
        all_features = shards.fetch_rows(features, torch.arange(shards.entity_count), device)
        yield stage.apply(sampler.inputs.graph, all_features)[local_range.start : local_range.stop]
        return
    for seeds in _split_local_entities(sampler, stage.edge_types, shards):
        if not len(seeds):
            shards.fetch_rows(features, seeds, device)  # a collective, which every worker must join
            continue
        nodes, subgraph = sampler.sample_subgraph(seeds, [stage.edge_types], FULL_FANOUT)
        outputs = stage.apply(subgraph, shards.fetch_rows(features, nodes, device))
        yield outputs.index_select(0, torch.searchsorted(nodes, seeds).to(device))


def _split_local_entities(
    sampler: NeighbourSampler, edge_types: range, shards: EntityShards
) -> tuple[Tensor, ...]:
    """Split this worker's entity IDs into chunks of about equal cost: nodes plus incoming edges.

    Fetching rows is a collective, so every worker gets as many chunks as the most loaded one needs.
    """
    cumulative_costs = torch.arange(shards.entity_count + 1)
    for index in sampler.select_edge_indexes(edge_types):
        cumulative_costs += index.edge_offsets
    max_worker_cost = int(cumulative_costs[shards.shard_offsets].diff().max())
    chunk_count = max_worker_cost // INFERENCE_CHUNK_SIZE + 1
    start, stop = shards.local_range.start, shards.local_range.stop
    local_costs = cumulative_costs[start : stop + 1] - cumulative_costs[start]
    thresholds = torch.arange(1, chunk_count) * local_costs[-1] // chunk_count
    return torch.arange(start, stop).tensor_split(torch.searchsorted(local_costs, thresholds))
