"""Tests of the fused layers' values and gradients against the same layers written with DGL."""

from collections import Counter

import pytest
import torch

from gnnlit.dgl_import import dgl
from gnnlit.errors import GnnlitError
from gnnlit.kernels import segment_reduce, segments
from gnnlit.nn import BasisLayer, BlockLayer, MessageLayer, Sizes
from gnnlit.nn.encoders import LiteralNeighbourLayer
from gnnlit.settings import Settings

NODE_COUNT = 23
RELATION_COUNT = 6
DIM = 12
SIZES = Sizes(NODE_COUNT, RELATION_COUNT)


@pytest.fixture(params=["torch", "torch-scatter"])
def segment_backend(request, monkeypatch):
    if request.param == "torch-scatter":
        pytest.importorskip("torch_scatter")
    monkeypatch.setattr(segments, "has_torch_scatter", lambda: request.param == "torch-scatter")


@pytest.fixture
def graph():
    """A random graph with a hub, a node of in-degree 0, and a relation without edges."""
    torch.manual_seed(0)
    destinations = (torch.rand(200) ** 3 * (NODE_COUNT - 1)).long()
    graph = dgl.graph((torch.randint(NODE_COUNT, (200,)), destinations), num_nodes=NODE_COUNT)
    graph.edata["relation"] = torch.randint(RELATION_COUNT - 1, (200,))
    return graph


def compute_edge_scales(graph):
    """Return each edge's weight [edge_count, 1] in a mean over relations of neighbour means."""
    pairs = list(zip(graph.edges()[1].tolist(), graph.edata["relation"].tolist(), strict=True))
    relation_counts = Counter(node for node, _ in set(pairs))
    return torch.tensor([[1 / (pairs.count(pair) * relation_counts[pair[0]])] for pair in pairs])


def randomise_parameters(layer):
    for weight in layer.parameters():
        torch.nn.init.normal_(weight)
    return layer


def sum_messages_with_dgl(graph, features, edge_weights):
    """Sum features[source] * edge_weights over each node's incoming edges."""
    with graph.local_scope():
        graph.ndata["x"] = features
        graph.edata["w"] = edge_weights
        graph.update_all(dgl.function.u_mul_e("x", "w", "m"), dgl.function.sum("m", "y"))
        return graph.ndata["y"]


def assert_matches_reference(graph, layer, compute_reference, reference_weights=None):
    """Compare the output and all gradients of `layer` with `compute_reference(features)`."""
    features = torch.randn(NODE_COUNT, DIM, requires_grad=True)
    upstream_grad = torch.randn(NODE_COUNT, DIM)
    actual = layer(graph, features)
    expected = compute_reference(features)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    weights = list(layer.parameters())
    for actual_grad, expected_grad in zip(
        torch.autograd.grad(actual, [features, *weights], upstream_grad),
        torch.autograd.grad(expected, [features, *(reference_weights or weights)], upstream_grad),
        strict=True,
    ):
        torch.testing.assert_close(
            actual_grad.flatten(), expected_grad.flatten(), atol=1e-4, rtol=1e-4
        )


def test_message_layer_matches_dgl(graph):
    layer = randomise_parameters(MessageLayer(SIZES, Settings(dim=DIM)))
    weights = layer.weight[graph.edata["relation"]] * compute_edge_scales(graph)
    assert_matches_reference(graph, layer, lambda x: x + sum_messages_with_dgl(graph, x, weights))


def test_literal_layer_reads_only_literal_edges(graph):
    layer = randomise_parameters(
        LiteralNeighbourLayer(Sizes(NODE_COUNT, 2, 0, 0, 4), Settings(dim=DIM))
    ).eval()
    literal_graph = graph.edge_subgraph(graph.edata["relation"] >= 2, relabel_nodes=False)
    weights = layer.weight[literal_graph.edata["relation"] - 2] * compute_edge_scales(literal_graph)
    assert_matches_reference(
        graph, layer, lambda x: x + sum_messages_with_dgl(literal_graph, x, weights)
    )


@pytest.mark.parametrize(
    ("bridged", "expected_keep_rates"), [(0.0, [1, 0.75, 0.5]), (1.0, [1, 0.42, 0.125])]
)
def test_entity_dropout_applies_only_to_entities_explained_by_literals(
    bridged, expected_keep_rates
):
    graph = dgl.graph(([0], [1]), num_nodes=3000)
    graph.edata["relation"] = torch.tensor([2])
    graph.ndata["explained"] = torch.tensor([0.0, 0.1, 0.9]).repeat_interleave(1000)[:, None]
    graph.ndata["bridged"] = torch.full((3000, 1), bridged)
    layer = LiteralNeighbourLayer(Sizes(3000, 2, 0, 0, 1), Settings(dim=2, entity_dropout=0.5))
    torch.manual_seed(0)
    keep_rates = layer(graph, torch.ones(3000, 2)).view(3, -1).mean(1)
    assert keep_rates.tolist() == pytest.approx(expected_keep_rates, abs=0.04)


def test_max_aggregator_matches_dgl(graph, segment_backend):
    layer = randomise_parameters(MessageLayer(SIZES, Settings(dim=DIM, aggregator="max")))

    def compute_reference(features):
        means = []
        for relation in range(RELATION_COUNT):
            relation_graph = graph.edge_subgraph(
                graph.edata["relation"] == relation, relabel_nodes=False
            )
            degrees = relation_graph.in_degrees()[:, None]
            sums = sum_messages_with_dgl(
                relation_graph,
                features,
                layer.weight[relation].expand(relation_graph.num_edges(), -1),
            )
            means.append(torch.where(degrees > 0, sums / degrees.clamp(min=1), -torch.inf))
        return features + torch.stack(means).max(0).values.nan_to_num(neginf=0)

    assert_matches_reference(graph, layer, compute_reference)


def test_segment_reduce_is_zero_for_empty_segment(segment_backend):
    values = torch.tensor([[-1.0], [-3], [2]])
    offsets = torch.tensor([0, 2, 2, 3])
    assert segment_reduce(values, offsets, "sum").tolist() == [[-4], [0], [2]]
    assert segment_reduce(values, offsets, "max").tolist() == [[-1], [0], [2]]


@pytest.mark.parametrize(
    ("layer_class", "regularizer"), [(BasisLayer, "basis"), (BlockLayer, "bdd")]
)
def test_rgcn_matches_dgl_relgraphconv(graph, layer_class, regularizer, segment_backend):
    layer = randomise_parameters(layer_class(SIZES, Settings(dim=DIM, rgcn_bases=3)))
    dgl_layer = dgl.nn.RelGraphConv(
        DIM, DIM, RELATION_COUNT, regularizer, 3, bias=False, self_loop=False
    )
    for weight, dgl_weight in zip(layer.parameters(), dgl_layer.parameters(), strict=True):
        dgl_weight.data = weight.detach().view_as(dgl_weight)
    arguments = graph.edata["relation"], compute_edge_scales(graph)
    assert_matches_reference(
        graph, layer, lambda x: dgl_layer(graph, x, *arguments), list(dgl_layer.parameters())
    )


def test_block_count_must_divide_dim():
    with pytest.raises(GnnlitError, match=r"\[1, 2, 3, 4, 6, 12\]"):
        BlockLayer(SIZES, Settings(dim=DIM, rgcn_bases=5))


@pytest.mark.parametrize("layer_class", [BasisLayer, BlockLayer])
def test_rgcn_allocates_no_per_edge_vectors(layer_class):
    node_count = 100
    edge_count = 1_000_000
    relation_count = 200
    dim = 200
    graph = dgl.rand_graph(node_count, 1)
    graph.add_edges(
        torch.randint(node_count, (edge_count,)), torch.randint(node_count, (edge_count,))
    )
    graph.edata["relation"] = torch.randint(relation_count, (edge_count + 1,))
    layer = layer_class(Sizes(node_count, relation_count), Settings(dim=dim))
    with torch.profiler.profile(profile_memory=True) as profile:
        layer(graph, torch.randn(node_count, dim, requires_grad=True)).sum().backward()
    max_allocation_bytes = max(event.self_cpu_memory_usage for event in profile.events())
    assert 0 < max_allocation_bytes < 4 * edge_count * dim / 10


def test_replacing_edge_data_invalidates_cached_edges(graph):
    layer = randomise_parameters(MessageLayer(SIZES, Settings(dim=DIM)))
    features = torch.randn(NODE_COUNT, DIM)
    layer(graph, features)
    graph.edata["relation"] = torch.zeros(200, dtype=torch.int64)
    expected = features + sum_messages_with_dgl(
        graph, features, layer.weight[0] * compute_edge_scales(graph)
    )
    torch.testing.assert_close(layer(graph, features), expected)
