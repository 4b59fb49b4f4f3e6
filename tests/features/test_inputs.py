import numpy as np

from gnnlit import load_graph


def test_public_dgl_graph_matches_model_input_graph(town, run):
    public_graph = load_graph(town).dgl
    model_graph = run.inputs.graph
    assert set(public_graph.edata) == set(model_graph.edata) == {"relation"}
    assert set(public_graph.ndata) == set(model_graph.ndata) >= {"literals", "vectors", "numbers"}
    np.testing.assert_array_equal(public_graph.ndata["literals"], model_graph.ndata["literals"])
    assert run.model(public_graph).shape == run.scorer.entities.shape
