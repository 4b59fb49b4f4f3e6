"""The procedural study's models in PyKEEN. It does not import gnnlit, to keep the heap small."""

import gc
import logging
import time

import numpy as np
import torch
from pykeen import models
from pykeen.losses import MarginRankingLoss
from pykeen.models.multimodal.base import LiteralModel
from pykeen.nn.init import PretrainedInitializer
from pykeen.training import SLCWATrainingLoop
from pykeen.triples import TriplesNumericLiteralsFactory

DIM = 48
MODELS = {
    "transe": models.TransE,
    "distmult": models.DistMult,
    "complex": models.ComplEx,
    "rotate": models.RotatE,
    "boxe": models.BoxE,
    "complex-literale": models.ComplExLiteral,
}

torch.set_num_threads(1)
logging.getLogger("pykeen").setLevel(logging.ERROR)
# Without the copy, resetting a model on a CPU overwrites its literals with noise.
PretrainedInitializer.__call__ = lambda self, x: self.tensor.clone()


def time_epochs(
    method: str, triples: np.ndarray, literals: np.ndarray, epochs: int, seed: int
) -> tuple[float, np.ndarray]:
    """Return the CPU seconds of `epochs` epochs without the set-up, and the node embeddings.

    PyKEEN collects garbage in every epoch. Freezing the heap removes most of that cost.
    """
    _train_model(method, triples, literals, 1, seed)  # imports
    gc.freeze()
    setup_seconds = _train_model(method, triples, literals, 1, seed)[0]
    seconds, vectors = _train_model(method, triples, literals, 1 + epochs, seed)
    gc.unfreeze()
    return seconds - setup_seconds, vectors


def _train_model(
    method: str, triples: np.ndarray, literals: np.ndarray, epochs: int, seed: int
) -> tuple[float, np.ndarray]:
    """Train without evaluation or a progress bar, and return (CPU seconds, node embeddings)."""
    start_time = time.process_time()
    factory = TriplesNumericLiteralsFactory(
        mapped_triples=torch.tensor(triples),
        entity_to_id=_make_id_map(len(literals)),
        relation_to_id=_make_id_map(triples[:, 1].max() + 1),
        numeric_literals=literals,
        literals_to_id=_make_id_map(literals.shape[1]),
    )
    model = _build_model(method, factory, seed)
    SLCWATrainingLoop(
        model=model,
        triples_factory=factory,
        optimizer="adam",
        optimizer_kwargs={"lr": 4e-4, "weight_decay": 1e-5},
        negative_sampler="bernoulli",
        automatic_memory_optimization=False,
    ).train(factory, num_epochs=epochs, batch_size=256, use_tqdm=False, pin_memory=False)
    vectors = model.eval().entity_representations[0]().detach().numpy()
    return time.process_time() - start_time, vectors


def _build_model(method: str, factory: TriplesNumericLiteralsFactory, seed: int) -> models.ERModel:
    """Build the PyKEEN model for `method`."""
    if method in MODELS:
        return MODELS[method](triples_factory=factory, embedding_dim=DIM, random_seed=seed)
    # DistMultLiteralGated, which in 1.11.1 passes its gate two names that the gate does not take.
    representation_kwargs = [{"shape": DIM, "initializer": torch.nn.init.xavier_normal_}]
    return LiteralModel(
        triples_factory=factory,
        interaction="distmult",
        combination="gated",
        combination_kwargs={"entity_dim": DIM, "literal_dim": factory.literal_shape[0]},
        entity_representations=[None],
        entity_representations_kwargs=representation_kwargs,
        relation_representations_kwargs=representation_kwargs,
        loss=MarginRankingLoss(margin=0.0),
        random_seed=seed,
    )


def _make_id_map(count: int) -> dict[str, int]:
    """Map the labels "0", "1", ... to their integers."""
    return {str(index): index for index in range(count)}
