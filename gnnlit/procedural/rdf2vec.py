"""RDF2Vec (Ristoski and Paulheim, 2016): word2vec on random walks."""

import numpy as np
import torch

from gnnlit.dgl_import import dgl
from gnnlit.errors import GnnlitError
from gnnlit.procedural.representations import RuleGraph

WALKS_PER_NODE = 100
WALK_LENGTH = 4  # in edges
DEFAULT_EPOCHS = 1000


def require_gensim() -> None:
    """Raise `GnnlitError`, with the installation command, if gensim cannot be imported."""
    try:
        import gensim  # noqa: F401
    except ImportError as error:
        raise GnnlitError(
            f"rdf2vec needs the gensim package ({error}). In the gnnlit directory, run: "
            'pip install ".[rdf2vec]"'
        ) from None


def sample_random_walks(graph: RuleGraph, seed: int) -> list[list[str]]:
    """Sample forward walks from each node, and return the distinct ones as token sequences.

    Node and relation tokens alternate. A node has the same token at every position in a walk.
    """
    dgl.seed(seed % 2**31)
    starts = graph.dgl.nodes().repeat(WALKS_PER_NODE)
    _, edge_ids, _ = dgl.sampling.random_walk(
        graph.dgl, starts, length=WALK_LENGTH, return_eids=True
    )
    edge_tokens = [
        (graph.relations[relation], graph.nodes[tail]) for _, relation, tail in graph.to_triples()
    ]
    distinct_walks = np.unique(torch.column_stack([starts, edge_ids]).numpy(), axis=0).tolist()
    return [
        # After a node without outgoing edges, the edge IDs are -1.
        [graph.nodes[start], *(token for edge in edges if edge >= 0 for token in edge_tokens[edge])]
        for start, *edges in distinct_walks
    ]


def train_rdf2vec(graph: RuleGraph, dim: int, epochs: int, seed: int) -> np.ndarray:
    """Train CBOW word2vec, at gensim's defaults, on random walks; return one vector per node.

    It uses one worker, because more would make the result nondeterministic.
    """
    require_gensim()
    from gensim.models import Word2Vec

    sentences = sample_random_walks(graph, seed)
    model = Word2Vec(sentences, vector_size=dim, epochs=epochs, seed=seed, min_count=1, workers=1)
    return model.wv[graph.nodes]
