"""Tests of fusions and decoders against values computed by hand from the papers' equations."""

import math

import pytest
import torch

from gnnlit.dgl_import import dgl
from gnnlit.errors import GnnlitError
from gnnlit.nn import ComplEx, ConvE, DistMult, Gate, LinearFusion, Sizes
from gnnlit.settings import Settings


def build_single_node_graph(literals, vectors=()):
    graph = dgl.graph(([], []), num_nodes=1)
    graph.ndata["literals"] = torch.tensor([literals])
    graph.ndata["vectors"] = torch.tensor([vectors])
    return graph


def set_parameters(module, **values):
    """Overwrite the named parameters of `module` with nested lists of values; return `module`."""
    module.load_state_dict(
        {name: torch.tensor(value) for name, value in values.items()}, strict=False
    )
    return module


def test_gate_matches_hand_computed_value():
    gate = set_parameters(
        Gate(Sizes(1, 2, literals=1, vectors=1), Settings(dim=2)),
        # Rows: e0, e1, text, literal. Columns: z0, z1, h0, h1.
        weight=[[1.0, 0, 0, 1], [0, 1, 0.5, 0], [0, 2, 0, -1], [2, 0, -1, 0]],
        bias=[-2.0, math.log(3), 0, 0.25],
    )
    output = gate(build_single_node_graph([0.5], [1.0]), torch.tensor([[1.0, -2.0]]))
    # z = sigmoid([0, log 3]) = [1/2, 3/4] and h = tanh([-1.5, 0.25])
    expected = [0.5 * math.tanh(-1.5) + 0.5 * 1, 0.75 * math.tanh(0.25) + 0.25 * -2]
    assert output[0].tolist() == pytest.approx(expected, abs=1e-6)


def test_complex_gates_real_and_imaginary_components_separately():
    gate = Gate(Sizes(1, 2, literals=1), Settings(dim=2, decoder="complex"))
    set_parameters(gate, weight=[[1.0] * 4] * 3, bias=[0.0] * 4)
    output = gate(build_single_node_graph([1.0]), torch.tensor([[-1.0, 1.0]]))
    gate_value = 1 / (1 + math.exp(-2))
    assert output[0].tolist() == pytest.approx(
        [-0.5, gate_value * math.tanh(2) + 1 - gate_value], abs=1e-6
    )


def test_fusion_component_reads_only_its_rows_and_literals():
    fusion = LinearFusion(Sizes(1, 2, literals=1), Settings(dim=4, decoder="complex"))
    set_parameters(fusion, weight=torch.arange(20.0).view(5, 4).tolist(), bias=[0.0, 0, 0, 100])
    output = fusion(build_single_node_graph([1.0]), torch.tensor([[1.0, 2, 3, 4]]))
    assert output.tolist() == [[0 + 8 + 16, 1 + 10 + 17, 30 + 56 + 18, 33 + 60 + 19 + 100]]


def test_linear_fusion_matches_hand_computed_value():
    fusion = LinearFusion(Sizes(1, 2, literals=1), Settings(dim=2))
    set_parameters(fusion, weight=[[1.0, 2], [3, 4], [10, 20]], bias=[0.0, 1])
    assert fusion(build_single_node_graph([0.5]), torch.tensor([[1.0, -2.0]])).tolist() == [
        [0.0, 5.0]
    ]


def test_distmult_matches_hand_computed_score():
    decoder = DistMult(Sizes(1, 2), Settings(dim=3))
    head, relation, tail = torch.tensor([[[1.0, 2, 3]], [[2.0, 0, -1]], [[4.0, 5, 6]]])
    assert (decoder.query(head, relation) @ tail.T).item() == 8 + 0 - 18
    assert decoder.squared_moduli(relation).tolist() == [[4, 0, 1]]


def test_complex_matches_hand_computed_scores():
    decoder = ComplEx(Sizes(1, 2), Settings(dim=2, decoder="complex"))
    head, relation, tail = torch.tensor([[[1.0, 2]], [[3.0, 4]], [[5.0, 6]]])
    # (1 + 2i)(3 + 4i)(5 - 6i) = 35 + 80i, and (5 + 6i)(3 + 4i)(1 - 2i) = 67 + 56i
    assert (decoder.query(head, relation) @ tail.T).item() == 35
    assert (decoder.query(tail, relation) @ head.T).item() == 67
    assert decoder.squared_moduli(relation).tolist() == [[25]]


def test_complex_rejects_odd_dim():
    with pytest.raises(GnnlitError, match="96 or 98"):
        ComplEx(Sizes(1, 2), Settings(dim=97, decoder="complex"))


def test_conve_matches_hand_computed_score():
    decoder = ConvE(Sizes(1, 2), Settings(dim=6)).eval()
    with torch.no_grad():
        for weight in (decoder.convolution.weight, *decoder.projection.parameters()):
            weight.zero_()
        decoder.convolution.weight[0] = 1
        decoder.convolution.weight[1] = -1
        projection_by_position = decoder.projection.weight.view(6, 2, 32)
        projection_by_position[:3, :, 0] = torch.tensor([[1.0, 0], [1, 1], [-1, 0]])
        projection_by_position[:3, :, 1] = 5
        decoder.entity_bias.fill_(0.5)
    head = torch.tensor([[1.0, 2, 3, 4, 5, 6]])
    relation = torch.tensor([[1.0, 0, 0, 0, 0, -9]])
    tail = torch.tensor([[1.0, 2, 3, 0, 0, 0]])
    # The image's rows sum to 6, 15, 1 and -9, so the maps are relu([22, 7]) and relu([-22, -7]),
    # and the query is relu([22, 29, -22, 0, 0, 0]).
    score = decoder.query(head, relation) @ decoder.candidates(tail).T
    assert score.item() == pytest.approx(22 + 58 + 0.5, rel=1e-4)


def test_conve_has_paper_shape_at_dim_200():
    decoder = ConvE(Sizes(1, 2), Settings(dim=200))
    assert decoder.grid_shape == (10, 20)
    assert decoder.projection.in_features == 32 * 18 * 18
