"""The sampled training strategy: sharded entity tables, with their copies offloaded to disk."""

import math
from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import ClassVar

from torch import Tensor

from gnnlit.evaluation import Scorer
from gnnlit.features.inputs import Inputs
from gnnlit.kernels import TripleIndex
from gnnlit.nn import Model, Sizes
from gnnlit.settings import ResolvedSettings
from gnnlit.training.distributed import DistributedContext
from gnnlit.training.sampled.evaluation import build_sharded_scorer
from gnnlit.training.sampled.neighbours import Fanout
from gnnlit.training.sampled.objective import SampledSoftmaxObjective
from gnnlit.training.sampled.offloading import ROW_CHUNK_SIZE, concatenate_on_disk, offload_table
from gnnlit.training.sampled.shards import EntityShards, allocate_table, find_entity_table_names
from gnnlit.training.strategy import TrainingStrategy, count_encoder_layers, count_query_activations


class SampledStrategy(TrainingStrategy):
    """Neighbour sampling and a sampled softmax, with the entities sharded across workers."""

    bytes_per_triple = 100
    memory_saving_settings: ClassVar = {"fanout": 1, "candidates": 64}
    objective: SampledSoftmaxObjective

    def __init__(
        self,
        queries: TripleIndex[Tensor],
        inputs: Inputs,
        settings: ResolvedSettings,
        context: DistributedContext,
        scratch_directory: Path | None,
    ) -> None:
        super().__init__(inputs, settings)
        self.context = context
        self.scratch_directory = scratch_directory
        self.sharded_names = find_entity_table_names(Sizes.from_inputs(inputs), settings)
        self.shards = EntityShards(
            inputs.entity_count, self.sharded_names, context, scratch_directory
        )
        self.objective = SampledSoftmaxObjective(queries, inputs, settings, self.shards)

    @staticmethod
    def estimate_element_count(
        model: Model,
        settings: ResolvedSettings,
        triple_count: int,
        worker_count: int,
        max_degree: int,
    ) -> float:
        """Estimate a worker's peak float32 count: its shards, replicated layers and activations."""
        table_names = find_entity_table_names(model.sizes, settings)
        table_elements = sum(model.get_parameter(name).numel() for name in table_names)
        parameter_count = sum(parameter.numel() for parameter in model.parameters())
        replicated_elements = parameter_count - table_elements

        node_count = _estimate_subgraph_node_count(model, settings, triple_count)
        step_elements = (2 + 4 * count_encoder_layers(model)) * node_count * settings.dim
        batch_size = min(settings.batch_size, triple_count)
        step_elements += 20 * batch_size * count_query_activations(model)
        # To encode a hub exactly, one worker fetches the vectors of all its neighbours at once.
        hub_elements = 0
        if model.encoder.passes_messages:
            hub_elements = 3 * min(max_degree, model.sizes.entities) * settings.dim
        activation_elements = max(step_elements / worker_count, hub_elements)
        # A table has two moments. During validation, the encoder's output replaces one of them.
        return 3 * table_elements / worker_count + activation_elements + 5 * replicated_elements

    def build_scorer(self, model: Model) -> Scorer:
        """Encode this worker's shard exactly, and return a scorer that ranks collectively."""
        return build_sharded_scorer(model, self.objective.neighbour_sampler, self.shards)

    def gather_scorer(self, model: Model) -> Scorer:
        """Gather the sharded parameters and encoded entities on rank 0, and return their scorer.

        With several workers, `model` moves to the CPU, and the other ranks keep no rows.
        """
        entities = self.build_scorer(model).entities
        if self.context.world_size == 1:
            return Scorer(model.decoder, entities)
        model.cpu()
        for name in self.sharded_names:
            table = model.get_parameter(name)
            table.data = self.shards.gather_table(table, entities.device)
        return Scorer(model.decoder, self.shards.gather_table(entities, entities.device))

    def create_model(self) -> Model:
        """Create a model whose entity tables hold only this worker's rows."""
        return self.shards.create_model(Sizes.from_inputs(self.inputs), self.settings)

    def describe_setup(self, memory_bytes: float) -> list[str]:
        """Return a status line that announces sampled training and its memory per worker."""
        line = f"Sampling neighbours and candidates, in about {memory_bytes / 1e9:.1f} GB of memory"
        if self.context.world_size > 1:
            line += f" on each of {self.context.world_size} workers"
        return [f"{line}."]

    def snapshot_weight(self, name: str, weight: Tensor) -> Tensor:
        """Copy a `state_dict` entry: an entity table to a memory-mapped file, others to the CPU."""
        if name in self.sharded_names:
            return concatenate_on_disk(weight.split(ROW_CHUNK_SIZE), self.scratch_directory)
        return super().snapshot_weight(name, weight)

    def offload_moment(self, moment: Tensor) -> AbstractContextManager[None]:
        """Return a context during which Adam's `moment` is on disk, and its memory is free."""
        return offload_table(moment, self.scratch_directory)

    def assemble_local_rows(
        self, chunks: Iterable[Tensor], out: Tensor | None, *, is_snapshot: bool
    ) -> Tensor:
        """Return this worker's rows of the entity table that `chunks` hold in consecutive ranges.

        A snapshot is assembled on disk. Otherwise the rows are written into `out`, or a new table.
        """
        local_chunks = self.shards.iter_local_chunks(chunks)
        if is_snapshot:
            return concatenate_on_disk(local_chunks, self.scratch_directory)
        start = 0
        for chunk in local_chunks:
            if out is None:
                out = allocate_table(len(self.shards.local_range), *chunk.shape[1:])
            out[start : start + len(chunk)] = chunk
            start += len(chunk)
        assert out is not None
        return out


def _estimate_subgraph_node_count(
    model: Model, settings: ResolvedSettings, triple_count: int
) -> float:
    """Estimate the distinct nodes of a step's sampled subgraph, as if sampled uniformly."""
    entity_count = model.sizes.entities
    mean_degree = 2 * triple_count / entity_count
    fanout = Fanout(settings.fanout, settings.fanout_per_relation)
    batch_size = min(settings.batch_size, triple_count)
    frontier_size = 2.0 * batch_size + min(settings.candidates, entity_count)
    sample_count = frontier_size
    hop_count = settings.layers if model.encoder.passes_messages else 0
    for hop in range(hop_count):
        hop_fanout = fanout.reduce_for_outer_hops() if hop else fanout
        frontier_size *= min(hop_fanout.relation_count * hop_fanout.edge_count, mean_degree)
        sample_count += frontier_size
    return entity_count * -math.expm1(-sample_count / entity_count)
