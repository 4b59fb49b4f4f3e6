"""Tests of the CUDA backend's memory use and multiplication count, measured on the CPU."""

import weakref

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

from gnnlit import kernels
from gnnlit.kernels import Edges, SparseRows, cuda, reference
from gnnlit.kernels.cuda import dispatch, eager
from gnnlit.training.memory import GPU_TILE_COUNT

QUERY_COUNT = 1024
ENTITY_COUNT = 2048
DIM = 8
TILE_ELEMENTS = 32 * ENTITY_COUNT  # the full score matrix would fill 32 tiles
TILE_BYTES = 4 * TILE_ELEMENTS


class MaxMemoryTracker(TorchDispatchMode):
    """Records the largest total size of the live tensors that were created within the mode."""

    def __init__(self):
        super().__init__()
        self.live_storage_bytes = weakref.WeakKeyDictionary()
        self.peak_bytes = 0

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        """Run `operation`, track the storages of its results, and update `peak_bytes`."""
        result = operation(*arguments, **options or {})
        for tensor in filter(torch.is_tensor, tree_leaves(result)):
            self.live_storage_bytes[tensor.untyped_storage()] = tensor.untyped_storage().nbytes()
        buffer_bytes = 0
        if operation is torch.ops.aten._cdist_backward.default:  # as its CUDA kernel allocates
            buffer_bytes = arguments[0].nbytes * result.shape[-1]
        self.peak_bytes = max(self.peak_bytes, sum(self.live_storage_bytes.values()) + buffer_bytes)
        return result


@pytest.fixture
def operands(monkeypatch):
    """Queries and candidates, with the eager CUDA implementation selected and small tiles."""
    monkeypatch.setattr("gnnlit.kernels.operations.select_backend", lambda tensor: cuda)
    monkeypatch.setattr(dispatch, "select_implementation", lambda *_: eager)
    monkeypatch.setattr("gnnlit.kernels.tiling.CPU_TILE_ELEMENTS", TILE_ELEMENTS)
    monkeypatch.setattr("gnnlit.kernels.tiling.GPU_TILE_ELEMENTS", TILE_ELEMENTS)
    torch.manual_seed(0)
    return [torch.randn(rows, DIM, requires_grad=True) for rows in (QUERY_COUNT, ENTITY_COUNT)]


def run_within_memory_estimate(function):
    """Return `function()`, asserting that it peaks between one tile and the trainer's estimate."""
    with MaxMemoryTracker() as memory:
        result = function()
    assert TILE_BYTES < memory.peak_bytes <= TILE_BYTES * GPU_TILE_COUNT
    return result


@pytest.mark.parametrize("loss", ["softmax", "bce"])
def test_eager_loss_stays_within_memory_estimate(operands, loss):
    queries, candidates = operands
    labels = SparseRows.from_single_columns(torch.arange(QUERY_COUNT))
    weights = torch.ones(QUERY_COUNT)
    run_within_memory_estimate(
        lambda: kernels.compute_one_to_n_loss(
            queries, candidates, labels, weights, loss=loss, smoothing=0.1
        ).backward()
    )


def test_l1_distance_loss_stays_within_memory_estimate(operands):
    labels = SparseRows.from_single_columns(torch.arange(QUERY_COUNT))
    weights = torch.ones(QUERY_COUNT)

    def compute_scores(rows, queries, candidates):
        return -kernels.compute_l1_distances(queries[rows], candidates)

    def compute_gradients():
        loss = kernels.compute_tiled_loss(compute_scores, operands, ENTITY_COUNT, labels, weights)
        return torch.autograd.grad(loss, operands)

    gradients = run_within_memory_estimate(compute_gradients)
    queries, candidates = operands
    scores = -torch.cdist(queries.double(), candidates.double(), p=1)
    expected_loss = reference.compute_loss_from_scores(scores, labels, 0, weights, "softmax", 0.0)
    expected = torch.autograd.grad(expected_loss, operands)
    torch.testing.assert_close(gradients, expected, atol=1e-4, rtol=1e-4)


def test_eager_ranks_of_hub_query_stay_within_memory_estimate(operands):
    queries, candidates = operands
    targets = SparseRows.from_pairs(torch.tensor(0), torch.arange(ENTITY_COUNT)[::2], 1)
    run_within_memory_estimate(
        lambda: kernels.compute_filtered_ranks(queries[:1], candidates, targets, targets)
    )


def test_eager_messages_stay_within_memory_estimate(operands):
    weights, features = (operand.repeat(1, 4) for operand in operands)
    sources, destinations, relations = torch.randint(QUERY_COUNT, (3, 20_000))
    scales = torch.ones(20_000)
    edges = Edges.from_coo(sources, destinations, relations, scales, ENTITY_COUNT, ENTITY_COUNT)
    run_within_memory_estimate(
        lambda: kernels.propagate_messages(features, weights, edges).sum().backward()
    )


@pytest.mark.parametrize("dim", [256, 512, 1024])
def test_fused_loss_takes_four_matrix_products_at_any_dim(dim, monkeypatch):
    pytest.importorskip("triton")
    from gnnlit.kernels.cuda import fused

    from . import interpreter

    triton_multiplications = []
    emulate_dot = interpreter._emulate_dot

    def count_multiplications(builder, left, right, *other_arguments):
        triton_multiplications.append(left.data.size * right.data.shape[1])
        return emulate_dot(builder, left, right, *other_arguments)

    monkeypatch.setattr(interpreter, "_emulate_dot", count_multiplications)
    # The kernels that `loss` itself launches have no matrix product.
    monkeypatch.setattr("gnnlit.kernels.cuda.loss.launch_kernel", lambda *_, **__: None)
    monkeypatch.setattr("gnnlit.kernels.products._HAS_ONEDNN", False)  # it would not be counted
    size = 128  # whole tiles
    queries = torch.randn(size, dim, requires_grad=True)
    candidates = torch.randn(size, dim, requires_grad=True)
    labels = SparseRows.from_single_columns(torch.zeros(size, dtype=torch.int64))
    with interpreter.interpret_kernels(), FlopCounterMode(display=False) as flop_counter:
        fused.compute_one_to_n_loss(
            queries, candidates, labels, torch.ones(size), "bce", 0.0, torch.bfloat16
        ).backward()
    pytorch_multiplications = flop_counter.get_total_flops() // 2
    assert sum(triton_multiplications) + pytorch_multiplications == 4 * size * size * dim
