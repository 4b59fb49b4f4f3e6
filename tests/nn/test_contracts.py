"""Contract tests that every registered encoder, fusion and decoder must pass."""

import pytest
import torch

from gnnlit.dgl_import import dgl
from gnnlit.errors import GnnlitError
from gnnlit.evaluation import Scorer
from gnnlit.nn import Decoder, Encoder, Fusion, Sizes
from gnnlit.settings import Settings

NODE_COUNT = 9
DIM = 8
SIZES = Sizes(NODE_COUNT, relations=4, literals=3, vectors=2, literal_edge_types=2)


def build_module(role, name, **settings):
    """Build the class registered as `name` in `role`, in eval mode, with random weights."""
    torch.manual_seed(0)
    module = role.get_registered_class(name)(SIZES, Settings(dim=DIM, **settings)).eval()
    for weight in module.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    return module


@pytest.mark.parametrize(
    ("role", "name"), [(role, name) for role in (Encoder, Fusion) for name in role.registry]
)
def test_output_is_permutation_equivariant_and_differentiable(role, name):
    module = build_module(role, name, layers=2)
    graph = dgl.rand_graph(NODE_COUNT, 40)
    graph.edata["relation"] = torch.arange(40) % SIZES.edge_types
    graph.ndata["literals"] = torch.rand(NODE_COUNT, 3)
    graph.ndata["vectors"] = torch.rand(NODE_COUNT, 2)
    features = torch.randn(NODE_COUNT, DIM, requires_grad=True)
    order = torch.randperm(NODE_COUNT)
    permuted_graph = dgl.reorder_graph(graph, "custom", permute_config={"nodes_perm": order})
    output = module(graph, features)
    assert output.shape == features.shape
    torch.testing.assert_close(module(permuted_graph, features[order]), output[order])
    assert (set(graph.ndata), set(graph.edata)) == ({"literals", "vectors"}, {"relation"})
    gradients = torch.autograd.grad(output.square().sum(), [features, *module.parameters()])
    assert all(gradient.abs().sum() > 0 for gradient in gradients)


@pytest.mark.parametrize("name", Decoder.registry)
def test_score_depends_only_on_its_triple(name):
    decoder = build_module(Decoder, name)
    heads, tails = torch.randn(2, NODE_COUNT, DIM)
    relations = decoder.relation_vectors(torch.arange(NODE_COUNT) % SIZES.relations)
    candidates = decoder.candidates(tails)
    scores = decoder.compare_rows(decoder.query(heads, relations), candidates)
    single_query_scores = decoder.compare(decoder.query(heads[4:5], relations[4:5]), candidates)
    torch.testing.assert_close(single_query_scores[0, 4], scores[4])
    if (queries := decoder.relation_query(heads, tails)) is not None:
        torch.testing.assert_close((queries * relations).sum(1), scores)


@pytest.mark.parametrize("name", Decoder.registry)
def test_head_and_tail_scores_agree_without_reciprocals(name):
    if not Decoder.get_registered_class(name).is_invertible:
        with pytest.raises(GnnlitError, match="only through reciprocal"):
            build_module(Decoder, name, reciprocal=False)
        return
    scorer = Scorer(build_module(Decoder, name, reciprocal=False), torch.randn(NODE_COUNT, DIM))
    entity_ids = torch.arange(NODE_COUNT)
    relations = torch.ones(NODE_COUNT, dtype=torch.int64)
    tail_scores = scorer.score_entities(entity_ids, relations)
    head_scores = scorer.score_entities(entity_ids, relations + 2)
    torch.testing.assert_close(tail_scores, head_scores.T)


def test_unknown_name_error_lists_choices():
    with pytest.raises(GnnlitError, match=r"no decoder .transx.\. Choose from distmult, complex"):
        Decoder.get_registered_class("transx")
