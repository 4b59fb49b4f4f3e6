"""PyKEEN on the same jobs."""

from collections.abc import Callable

import torch
from pykeen.losses import BCEWithLogitsLoss, CrossEntropyLoss
from pykeen.models import DistMult
from pykeen.models.multimodal.base import LiteralModel
from pykeen.sampling import BasicNegativeSampler
from pykeen.triples import TriplesNumericLiteralsFactory

from gnnlit.data import KnowledgeGraph
from scripts.benchmarks.eager_baseline import LABEL_SMOOTHING, WIDTH, scale_numeric_literals


def _build_triples_factory(graph: KnowledgeGraph) -> TriplesNumericLiteralsFactory:
    """Convert the training triples and numeric literals to PyKEEN's representation."""

    def index_names(names: list[str]) -> dict[str, int]:
        return {name: index for index, name in enumerate(names)}

    return TriplesNumericLiteralsFactory(
        mapped_triples=torch.tensor(graph.train),
        entity_to_id=index_names(graph.entities),
        relation_to_id=index_names(graph.relations),
        numeric_literals=scale_numeric_literals(graph).numpy(),
        literals_to_id=index_names(graph.literals.attributes),
    )


def make_training_step(graph: KnowledgeGraph) -> Callable[[], None]:
    """Return a 1-N training step of DistMult-LiteralE at batch 128, without the data loader."""
    model = LiteralModel(
        triples_factory=_build_triples_factory(graph),
        interaction="distmult",
        combination="gated",
        combination_kwargs={"entity_dim": WIDTH, "literal_dim": len(graph.literals.attributes)},
        entity_representations=[None],
        entity_representations_kwargs=[{"shape": WIDTH}],
        relation_representations_kwargs=[{"shape": WIDTH}],
        random_seed=0,
    )
    optimizer, loss = torch.optim.Adam(model.parameters(), lr=0.001), BCEWithLogitsLoss()

    def step() -> None:
        triples = torch.tensor(graph.train[torch.randint(len(graph.train), (128,))])
        labels = torch.zeros(len(triples), len(graph.entities)).scatter_(1, triples[:, 2:], 1)
        scores = model.score_t(triples[:, :2])
        optimizer.zero_grad()
        loss.process_lcwa_scores(scores, labels, LABEL_SMOOTHING, len(graph.entities)).backward()
        optimizer.step()

    return step


def make_negative_sampling_step(
    graph: KnowledgeGraph, batch_size: int, negatives: int, width: int
) -> Callable[[], None]:
    """Return a DistMult training step with negative sampling, without the data loader."""
    factory = _build_triples_factory(graph)
    model = DistMult(triples_factory=factory, embedding_dim=width, regularizer=None, random_seed=0)
    sampler = BasicNegativeSampler(
        mapped_triples=factory.mapped_triples, num_negs_per_pos=negatives
    )
    optimizer, loss = torch.optim.Adam(model.parameters(), lr=0.001), CrossEntropyLoss()

    def step() -> None:
        triples = factory.mapped_triples[torch.randint(len(graph.train), (batch_size,))]
        negative_scores = model.score_hrt(sampler.corrupt_batch(triples).view(-1, 3)).view(
            batch_size, -1
        )
        optimizer.zero_grad()
        loss.process_slcwa_scores(model.score_hrt(triples), negative_scores).backward()
        optimizer.step()

    return step
