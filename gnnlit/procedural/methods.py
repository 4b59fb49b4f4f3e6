"""The node embedding methods. All except RDF2Vec are settings of gnnlit's one `Trainer`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from gnnlit.errors import GnnlitError
from gnnlit.nn import Decoder
from gnnlit.procedural import rdf2vec
from gnnlit.procedural.representations import RuleGraph
from gnnlit.settings import Settings
from gnnlit.training import create_trainer
from gnnlit.utils.choices import validate_choices

DEFAULT_DIM = 48
FIRST_SEED = 1111
UNTRAINED = "untrained"

_PAPER_SETTINGS: dict[str, Any] = {
    "encoder": "lookup",
    "fusion": "none",
    "reciprocal": False,
    "init": "xavier",
    "literal_encoding": "raw",
    "negatives": 1,
    "corruption": "bernoulli",
    "loss": "margin",
    "margin": 1.0,
    "penalty": 0.0,
    "dropout": 0.0,
    "learning_rate": 4e-4,
    "network_learning_rate": 4e-4,
    "weight_decay": 1e-5,
    "coupled_decay": True,
    "decay": 0.0,
    "batch_size": 256,
    "epochs": 750,
}
METHOD_SETTINGS: dict[str, dict[str, Any]] = {
    "transe": _PAPER_SETTINGS | {"decoder": "transe", "norm": 1, "unit_entities": True},
    "distmult": _PAPER_SETTINGS
    | {"decoder": "distmult", "unit_entities": True, "regulariser": "l2_relation", "penalty": 0.1},
    "complex": _PAPER_SETTINGS
    | {"decoder": "complex", "init": "normal", "loss": "softplus"}
    | {"regulariser": "l2", "penalty": 0.01},
    "rotate": _PAPER_SETTINGS | {"decoder": "rotate"},
    "boxe": _PAPER_SETTINGS
    | {"decoder": "boxe", "loss": "adversarial", "margin": 3.0, "adversarial_temperature": 2.0}
    | {"init": "positive", "epochs": 1500},
    "complex-literale": _PAPER_SETTINGS
    | {"decoder": "complex", "fusion": "tanh", "loss": "bce", "dropout": 0.2},
    "distmult-literale": _PAPER_SETTINGS | {"decoder": "distmult", "fusion": "gate", "margin": 0.0},
    # Message passing and 1-N training. No value here was tuned on matches@k.
    "gnnlit": {
        "encoder": "mp",
        "fusion": "gate",
        "decoder": "distmult",
        "loss": "softmax",
        "regulariser": "dura",
        "penalty": 0.08,
        "learning_rate": 0.02,
        "batch_size": 256,
        "epochs": 60,
    },
}
_PAPER_METHODS = [method for method in METHOD_SETTINGS if method != "gnnlit"]
METHODS = (*_PAPER_METHODS, "rdf2vec", "gnnlit", UNTRAINED)


def uses_literals(method: str) -> bool:
    """Return whether the embedding `method` reads the nodes' literal attributes."""
    return method in METHOD_SETTINGS and METHOD_SETTINGS[method]["fusion"] != "none"


def get_default_epochs(method: str) -> int:
    """Return the number of epochs that the embedding `method` trains for by default."""
    if method == UNTRAINED:
        return 0
    if method in METHOD_SETTINGS:
        return METHOD_SETTINGS[method]["epochs"]
    return rdf2vec.DEFAULT_EPOCHS


def embed(
    graph: RuleGraph,
    method: str = "rotate",
    *,
    seed: int = FIRST_SEED,
    dim: int = DEFAULT_DIM,
    epochs: int | None = None,
    **settings: Any,
) -> np.ndarray:
    """Train an embedding of each of `graph.nodes`, including literal fusion and message passing.

    Args:
        method: One of `METHODS`. untrained draws each coordinate from N(0, 1).
        dim: The dimension. Complex vectors are returned as [real, imaginary], twice as wide.
        epochs: By default the paper's, which differ between methods.
        settings: Fields of `Settings` that override the method's own.
    """
    validate_choices("method", method, METHODS)
    if epochs is None:
        epochs = get_default_epochs(method)
    Settings.from_values(seed=seed, dim=dim)  # validates them
    if settings and method not in METHOD_SETTINGS:
        raise GnnlitError(f"{method} has no setting {next(iter(settings))!r}. Omit it.")
    if method == UNTRAINED:
        return np.random.default_rng(seed).standard_normal((len(graph.nodes), dim), np.float32)
    Settings.from_values(epochs=epochs)
    with _use_single_thread():
        if method == "rdf2vec":
            return rdf2vec.train_rdf2vec(graph, dim, epochs, seed)
        setting_values = METHOD_SETTINGS[method] | {"seed": seed, "epochs": epochs} | settings
        return _train_embeddings(graph, setting_values, dim)


def _train_embeddings(graph: RuleGraph, setting_values: dict[str, Any], dim: int) -> np.ndarray:
    """Train a link predictor on the CPU, and return its encoder's output for each node.

    `dim` counts the decoder's numbers, so a complex decoder gets 2 * `dim` real coordinates.
    """
    decoder_name = setting_values["decoder"]
    real_dim = dim * Decoder.get_registered_class(decoder_name).parts
    # Every setting is explicit, so that no recipe adapts a method to the representation.
    defaults = Settings(dim=real_dim, device="cpu", precision="fp32", evidence=False).model_dump()
    trainer = create_trainer(
        graph.to_knowledge_graph(), Settings.from_values(**defaults | setting_values)
    )
    model = trainer.fit()
    embeddings = model(trainer.inputs.graph).detach().cpu().numpy()
    # BoxE's second half is the translational bump; only the base position represents the node.
    return embeddings[:, :dim] if decoder_name == "boxe" else embeddings


@contextmanager
def _use_single_thread() -> Iterator[None]:
    """Limit PyTorch to one thread within the block, so that results depend only on the seed.

    Rule graphs are too small to gain from more threads.
    """
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)
