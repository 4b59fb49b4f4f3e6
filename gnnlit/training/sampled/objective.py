"""The sampled softmax: the softmax over all entities, estimated with shared negatives."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor, nn

from gnnlit.dgl_import import dgl
from gnnlit.errors import GnnlitError
from gnnlit.features.inputs import Inputs
from gnnlit.kernels import SparseRows, TripleIndex
from gnnlit.nn import Encoder, Model
from gnnlit.settings import Settings
from gnnlit.training.objectives.batches import Batch
from gnnlit.training.objectives.false_negatives import FalseNegativeMask, LogitOffsets
from gnnlit.training.objectives.objective import Objective
from gnnlit.training.objectives.one_to_n import compute_query_loss
from gnnlit.training.sampled.negative_sampler import SharedNegativeSampler
from gnnlit.training.sampled.neighbours import Fanout, NeighbourSampler, sort_unique_ids
from gnnlit.training.sampled.shards import EntityShards
from gnnlit.utils.hardware import copy_to_device

if TYPE_CHECKING:
    from dgl import DGLGraph

_HEAD_SIDE = 0
_TAIL_SIDE = 1


class SampledBatch(NamedTuple):
    """A step's triples and shared negatives. It is identical on every worker."""

    triples: Tensor  # [B, 3]
    weights: Tensor  # [2, B], of the tail queries and the head queries; their sum has expectation 1
    negatives: Tensor  # entity IDs, which may repeat


class SampledSoftmaxObjective(Objective[SampledBatch]):
    """Visits each triple once per epoch, as a tail query and as a head query.

    The workers split the entities to encode, and then the triples to score.
    """

    def __init__(
        self, queries: TripleIndex[Tensor], inputs: Inputs, settings: Settings, shards: EntityShards
    ) -> None:
        self.inputs = inputs
        self.settings = settings
        self.shards = shards
        self.context = shards.context
        self.device = torch.device(settings.device)
        self.triples = torch.from_numpy(inputs.train)
        min_batch_size = len(self.triples) // len(self)
        if min_batch_size < self.context.world_size:
            raise GnnlitError(
                f"A batch has fewer triples ({min_batch_size}) than there are workers "
                f"({self.context.world_size}). Raise batch_size, or start fewer workers."
            )
        self.reciprocal_offset = settings.get_reciprocal_offset(inputs.relation_count)
        self.weights = self._compute_triple_weights(queries)
        self.false_negative_mask = FalseNegativeMask.from_queries(
            queries, inputs.entity_count, settings.gap_relations, torch.device("cpu")
        )
        self.negative_sampler = SharedNegativeSampler(
            self.triples, inputs.entity_count, len(self), settings.candidates
        )
        passes_messages = Encoder.get_registered_class(settings.encoder).passes_messages
        self.neighbour_sampler = NeighbourSampler(inputs, include_triple_edges=passes_messages)

    def __len__(self) -> int:
        """Return the number of batches in an epoch."""
        return math.ceil(len(self.triples) / self.settings.batch_size)

    def __iter__(self) -> Iterator[SampledBatch]:
        """Yield shuffled batches that are identical on all workers.

        PyTorch and DGL are reseeded by rank, so that dropout and neighbour samples differ.
        """
        seed = int(torch.randint(1 << 30, ()))
        shared_generator = torch.Generator().manual_seed(seed)
        torch.manual_seed(seed + 1 + self.context.rank)
        dgl.seed(seed + 1 + self.context.rank)
        order = torch.randperm(len(self.triples), generator=shared_generator, dtype=torch.int32)
        for rows in order.tensor_split(len(self)):
            negatives = self.negative_sampler.sample_negatives(shared_generator)
            yield SampledBatch(self.triples[rows], self.weights[:, rows], negatives)

    def compute_loss(self, model: Model, batch: SampledBatch) -> Tensor:
        """Return the sampled softmax loss of this worker's triples, in both query directions."""
        entity_ids = batch.triples[:, ::2].T  # [2, B]: heads, then tails
        seeds = sort_unique_ids(torch.cat([*entity_ids, batch.negatives]))
        seed_entities, seed_candidates = self._encode_seeds(model, seeds, batch.triples)
        local_rows = self.context.select_shard(torch.arange(len(batch.triples)))
        local_ids = entity_ids[:, local_rows]
        embeddings = self._look_up_rows(seed_entities, seeds, local_ids.flatten()).chunk(2)
        losses = []
        for query_side, answer_side in ((_HEAD_SIDE, _TAIL_SIDE), (_TAIL_SIDE, _HEAD_SIDE)):
            # Only this side's answers: a query's entity may be a candidate only if it is sampled.
            candidate_ids = sort_unique_ids(torch.cat([entity_ids[answer_side], batch.negatives]))
            labels = torch.searchsorted(candidate_ids, local_ids[answer_side])
            relations = batch.triples[local_rows, 1]
            if query_side == _TAIL_SIDE:
                relations = relations + self.reciprocal_offset
            query_batch = Batch(
                heads=local_ids[query_side],
                relations=copy_to_device(relations, self.device),
                tails=local_ids[answer_side],
                answers=SparseRows.from_single_columns(copy_to_device(labels, self.device)),
                weights=copy_to_device(batch.weights[query_side, local_rows], self.device),
            )
            loss = compute_query_loss(
                model,
                embeddings[query_side],
                embeddings[answer_side],
                self._look_up_rows(seed_candidates, seeds, candidate_ids),
                query_batch,
                self._compute_logit_offsets(relations, candidate_ids, answer_side),
                self.settings,
            )
            losses.append(loss)
        tail_query_loss, head_query_loss = losses
        return tail_query_loss + head_query_loss

    def _look_up_rows(self, table: Tensor, sorted_ids: Tensor, entity_ids: Tensor) -> Tensor:
        """Look up `entity_ids` in a `table` that has one row for each of `sorted_ids`."""
        indices = torch.searchsorted(sorted_ids, entity_ids)
        return table.index_select(0, copy_to_device(indices, self.device))

    def _encode_seeds(self, model: Model, seeds: Tensor, triples: Tensor) -> tuple[Tensor, Tensor]:
        """Encode this worker's part of `seeds` on a sampled subgraph, and all-gather the results.

        Args:
            model: The model, whose entity tables are sharded.
            seeds: Distinct, ascending entity IDs.
            triples: The batch's triples, whose edges are excluded if `hide_batch` is set.

        Returns:
            The seeds' encoded vectors and their candidate vectors, each followed by padding rows.
        """
        padding = seeds[-1].expand(-len(seeds) % self.context.world_size)
        local_seeds = self.context.select_shard(torch.cat([seeds, padding]))
        nodes, subgraph = self.neighbour_sampler.sample_subgraph(
            local_seeds.unique_consecutive(),
            model.encoder.hops(),
            Fanout(self.settings.fanout, self.settings.fanout_per_relation),
            masked_triples=triples if self.settings.hide_batch else None,
        )
        node_tables = {
            f"model.{name}": self.shards.fetch_rows(model.get_parameter(name), nodes)
            for name in self.shards.table_names
        }
        entities, candidates = torch.func.functional_call(
            _EntityEncoder(model), node_tables, subgraph
        )
        indices = copy_to_device(torch.searchsorted(nodes, local_seeds), self.device)
        local_entities = entities.index_select(0, indices)
        if candidates is entities:
            seed_entities = self.context.all_gather(local_entities)
            return seed_entities, seed_entities
        local_columns = torch.cat([local_entities, candidates.index_select(0, indices)], dim=1)
        columns = self.context.all_gather(local_columns)
        dim = entities.shape[1]
        return columns[:, :dim], columns[:, dim:]

    def _compute_logit_offsets(
        self, relations: Tensor, candidate_ids: Tensor, answer_side: int
    ) -> LogitOffsets:
        """Return the log-Q correction of the sampled candidates, with any false-negative mask.

        Args:
            relations: The queries' relations, of shape [B].
            candidate_ids: The entities in the candidate set.
            answer_side: 0 if the candidates are heads, and 1 if they are tails.
        """
        log_probabilities = self.negative_sampler.log_inclusion_probabilities
        corrections = -log_probabilities[answer_side, candidate_ids, None]
        query_factors = torch.ones(len(relations), 1)
        # Centring leaves the softmax unchanged, and keeps the logits where bfloat16 is precise.
        candidate_factors = corrections - corrections.mean()
        if self.false_negative_mask is not None:
            mask = self.false_negative_mask.select_candidates(candidate_ids)
            mask_offsets = mask.compute_logit_offsets(relations)
            query_factors = torch.cat([mask_offsets.query_factors, query_factors], dim=1)
            candidate_factors = torch.cat(
                [mask_offsets.candidate_factors, candidate_factors], dim=1
            )
        return LogitOffsets(
            copy_to_device(query_factors, self.device),
            copy_to_device(candidate_factors, self.device),
        )

    def _compute_triple_weights(self, queries: TripleIndex[Tensor]) -> Tensor:
        """Return the loss weights [2, T] of each training triple's tail query and head query.

        A query with n answers has the weight n ** answer_weight, divided among its n triples. The
        weights are scaled to sum to 1 per batch on average.
        """
        triple_count = len(self.triples)
        exponent = self.settings.answer_weight - 1
        if not exponent:
            return torch.tensor(len(self) / (2 * triple_count)).expand(2, triple_count)
        heads, relations, tails = self.triples.T
        query_indices = queries.find_queries(
            torch.cat([heads, tails]), torch.cat([relations, relations + self.reciprocal_offset])
        )
        weights = (queries.answer_counts**exponent)[query_indices].view(2, triple_count)
        return weights * (len(self) / weights.sum(dtype=torch.float64).item())


class _EntityEncoder(nn.Module):
    """Every read of a model's entity tables in one `forward`, so that they can be substituted."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, graph: "DGLGraph") -> tuple[Tensor, Tensor]:
        """Return the encoded vectors of the graph's nodes, and the decoder's candidate vectors."""
        entities = self.model(graph)
        return entities, self.model.decoder.candidates(entities)
