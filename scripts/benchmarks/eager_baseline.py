"""The paper's models in straightforward eager float32 PyTorch, with dense labels."""

from collections import defaultdict
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from gnnlit.data import KnowledgeGraph
from gnnlit.dgl_import import dgl

WIDTH = 200
DROPOUT = 0.2
LABEL_SMOOTHING = 0.1


def scale_numeric_literals(graph: KnowledgeGraph) -> Tensor:
    """Return the numeric literals [N, A], min-max scaled per attribute, with NaN read as 0."""
    literals = torch.tensor(graph.literals.numbers).nan_to_num()
    minimum, maximum = literals.aminmax(dim=0)
    return ((literals - minimum) / (maximum - minimum + 1e-8)).float()


class Gate(nn.Module):
    """LiteralE's gate over the entity embeddings and their numeric literals."""

    def __init__(self, literals: Tensor) -> None:
        super().__init__()
        self.literals = literals
        self.proposal = nn.Linear(WIDTH + literals.shape[1], WIDTH)
        self.from_entity = nn.Linear(WIDTH, WIDTH)
        self.from_literals = nn.Linear(literals.shape[1], WIDTH, bias=False)

    def forward(self, entities: Tensor) -> Tensor:
        z = torch.sigmoid(self.from_entity(entities) + self.from_literals(self.literals))
        h = torch.tanh(self.proposal(torch.cat([entities, self.literals], dim=1)))
        return z * h + (1 - z) * entities


class RGCN(nn.Module):
    """DGL's layer in block form. On a CPU its basis form takes over a minute a step."""

    def __init__(self, graph: KnowledgeGraph) -> None:
        super().__init__()
        self.graph = graph.dgl
        self.norm = dgl.norm_by_dst(graph.dgl)[:, None].float()
        relations = 2 * len(graph.relations)
        self.layer = dgl.nn.RelGraphConv(
            WIDTH, WIDTH, relations, "bdd", WIDTH // 4, self_loop=False
        )

    def forward(self, entities: Tensor) -> Tensor:
        return entities + self.layer(self.graph, entities, self.graph.edata["relation"], self.norm)


class Model(nn.Module):
    """An encoder and a DistMult or ConvE decoder that scores every entity."""

    def __init__(self, graph: KnowledgeGraph, fusion: str, encoder: str, decoder: str) -> None:
        super().__init__()
        self.entities = nn.Embedding(len(graph.entities), WIDTH)
        self.relations = nn.Embedding(2 * len(graph.relations), WIDTH)
        nn.init.xavier_normal_(self.entities.weight)
        nn.init.xavier_normal_(self.relations.weight)
        self.encoder = nn.Sequential(
            Gate(scale_numeric_literals(graph)) if fusion == "gate" else nn.Identity(),
            RGCN(graph) if encoder == "rgcn" else nn.Identity(),
        )
        self.conve = None
        if decoder == "conve":
            self.bias = nn.Parameter(torch.zeros(len(graph.entities)))
            self.conve = nn.Sequential(
                *(nn.BatchNorm2d(1), nn.Conv2d(1, 32, 3), nn.BatchNorm2d(32), nn.ReLU()),
                *(nn.Dropout2d(0.2), nn.Flatten(), nn.Linear(32 * 18 * 18, WIDTH)),
                *(nn.Dropout(0.3), nn.BatchNorm1d(WIDTH), nn.ReLU()),
            )

    def forward(self, heads: Tensor, relations: Tensor) -> Tensor:
        table = self.encoder(self.entities.weight)
        h = functional.dropout(table[heads], DROPOUT)
        r = functional.dropout(self.relations(relations), DROPOUT)
        if self.conve is None:
            return (h * r) @ table.T
        return self.conve(torch.cat([h, r], dim=1).view(-1, 1, 20, 20)) @ table.T + self.bias


def make_training_step(
    graph: KnowledgeGraph,
    batch_size: int = 128,
    fusion: str = "gate",
    encoder: str = "lookup",
    decoder: str = "distmult",
) -> Callable[[], None]:
    """Return a 1-N training step with dense, smoothed labels and binary cross-entropy."""
    answers = defaultdict(list)
    for head, relation, tail in graph.train.tolist():
        answers[head, relation].append(tail)
        answers[tail, relation + len(graph.relations)].append(head)
    queries = torch.tensor(list(answers))
    labels = list(answers.values())
    model = Model(graph, fusion, encoder, decoder)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.001)

    def step() -> None:
        rows = torch.randint(len(queries), (batch_size,))
        targets = torch.zeros(batch_size, len(graph.entities))
        for batch_index, row in enumerate(rows.tolist()):
            targets[batch_index, labels[row]] = 1
        targets = (1 - LABEL_SMOOTHING) * targets + LABEL_SMOOTHING / len(graph.entities)
        loss = functional.binary_cross_entropy_with_logits(model(*queries[rows].T), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return step
