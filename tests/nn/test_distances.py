"""Tests of the distance decoders against hand-computed values, and of their kernels in float64."""

import math

import pytest
import torch

from gnnlit import kernels
from gnnlit.evaluation import Scorer
from gnnlit.kernels import SparseRows, reference
from gnnlit.kernels.cuda import eager
from gnnlit.nn import Decoder, Sizes
from gnnlit.settings import Settings


def score_first_entity(name, entities, relation, **settings):
    """Score each of `entities` as the first one's tail under `relation`, by the decoder `name`."""
    entities = torch.tensor(entities, dtype=torch.float32)
    decoder = Decoder.get_registered_class(name)(
        Sizes(len(entities), 2), Settings(dim=entities.shape[1], **settings)
    )
    decoder.relations.data[0] = torch.tensor(relation)
    return (
        Scorer(decoder, entities).score_entities(torch.tensor([0]), torch.tensor([0]))[0].tolist()
    )


@pytest.mark.parametrize(("norm", "expected"), [(1, [-3, -7, 0]), (2, [-(5**0.5), -5, 0])])
def test_transe_scores_are_negative_distances(norm, expected):
    actual = score_first_entity("transe", [[1, 0], [5, 6], [2, 2]], [1.0, 2], norm=norm)
    assert actual == pytest.approx(expected, abs=1e-3)


def test_rotate_rotates_by_relation_phase():
    # 2 rotated by a right angle is 2i.
    actual = score_first_entity("rotate", [[2, 0], [0, 2], [3, 6]], [math.pi / 2])
    assert actual == pytest.approx([-(8**0.5), 0, -5], abs=1e-3)


def test_boxe_distance_grows_faster_outside_box():
    # Both boxes are [-0.5, 0.5] after tanh, so their width is 1.
    size = math.log(math.expm1(math.atanh(0.5)))
    tails = [[math.atanh(0.4), 0], [math.atanh(0.9), 0], [math.atanh(0.4), math.atanh(-0.9)]]
    inside = 0.4 / 2
    outside = 0.9 * 2 - (2 - 1 / 2) / 2
    actual = score_first_entity("boxe", [[0, 0], *tails], [0, size, 0, size])
    assert actual == pytest.approx([0, -inside, -outside, -inside - outside], abs=1e-5)


def assert_matches_float64(operation, reference_operation, inputs, constants=(), tolerance=1e-4):
    """Compare the values, and the gradients of all `inputs`, with the reference in float64."""
    results = []
    for function, dtype in ((operation, torch.float32), (reference_operation, torch.float64)):
        leaves = [tensor.to(dtype).requires_grad_() for tensor in map(torch.clone, inputs)]
        output = function(*leaves, *(tensor.to(dtype) for tensor in constants))
        upstream_grad = torch.linspace(-1, 2, output.numel(), dtype=dtype).view(output.shape)
        results.append([output, *torch.autograd.grad(output, leaves, upstream_grad)])
    for actual, expected in zip(*results, strict=True):
        torch.testing.assert_close(actual.double(), expected, atol=tolerance, rtol=tolerance)


@pytest.fixture(params=[(1, 1, 1), (5, 70, 19), (33, 31, 64)], ids=str)
def shape(request):
    torch.manual_seed(0)
    return request.param


def test_negative_l2_distances_match_float64(shape):
    query_count, candidate_count, dim = shape
    inputs = torch.randn(query_count, dim), torch.randn(candidate_count, dim)
    assert_matches_float64(
        kernels.compute_negative_l2_distances,
        lambda queries, candidates: -(queries[:, None] - candidates).norm(dim=2),
        inputs,
    )


@pytest.mark.parametrize("backend", [kernels, eager])
def test_box_distances_match_float64(shape, backend):
    query_count, candidate_count, dim = shape
    boxes = (
        torch.randn(query_count, dim),
        torch.rand(query_count, dim) - 0.5,
        torch.rand(query_count, dim),
    )
    inputs = *boxes, torch.randn(candidate_count, dim)
    assert_matches_float64(backend.compute_box_distances, reference.compute_box_distances, inputs)


@pytest.mark.parametrize("backend", [kernels, eager])
def test_rbf_scores_match_float64(shape, backend):
    query_count, candidate_count, dim = shape
    centres = torch.rand(query_count, dim)
    values = torch.rand(candidate_count, dim)
    centres[centres > 0.7] = torch.nan
    values[values < 0.3] = torch.nan

    def move_weights_first(function):
        return lambda weights, centres, values, variances: function(
            centres, weights, values, variances
        )

    assert_matches_float64(
        move_weights_first(backend.compute_rbf_scores),
        move_weights_first(reference.compute_rbf_scores),
        [torch.randn(query_count, dim)],
        (centres, values, 0.01 + torch.rand(dim)),
    )


@pytest.mark.parametrize("loss", ["softmax", "bce"])
@pytest.mark.parametrize("tile_rows", [2, 100])
def test_tiling_changes_neither_loss_nor_ranks(shape, loss, tile_rows, monkeypatch):
    monkeypatch.setattr("gnnlit.kernels.tiling.compute_tile_rows", lambda *_: tile_rows)
    query_count, candidate_count, dim = shape
    labels = SparseRows.from_pairs(
        torch.arange(query_count).repeat(3),
        torch.randint(candidate_count, (3 * query_count,)),
        query_count,
    )
    queries = torch.randn(query_count, dim)
    candidates = torch.randn(candidate_count, dim)

    def compute_tiled_loss(queries, candidates, weights):
        def compute_scores(rows, queries, candidates):
            return queries[rows] @ candidates.T

        return kernels.compute_tiled_loss(
            compute_scores,
            (queries, candidates),
            candidate_count,
            labels,
            weights,
            loss=loss,
            smoothing=0.1,
        )

    def compute_dense_loss(queries, candidates, weights):
        return reference.compute_one_to_n_loss(
            queries, candidates, labels, weights, loss, 0.1, None
        )

    assert_matches_float64(
        compute_tiled_loss, compute_dense_loss, (queries, candidates), [torch.rand(query_count)]
    )
    assert_matches_float64(
        lambda *inputs: compute_tiled_loss(*(tensor.double() for tensor in inputs)),
        compute_dense_loss,
        (queries, candidates),
        [torch.rand(query_count)],
    )
    ranks = kernels.compute_tiled_ranks(
        lambda rows: queries[rows] @ candidates.T, candidate_count, labels, labels
    )
    assert torch.equal(ranks, reference.compute_filtered_ranks(queries, candidates, labels, labels))
