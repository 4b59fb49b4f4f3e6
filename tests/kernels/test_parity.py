"""One test suite for all backends, against hand-computed cases and the float64 reference.

The CUDA backend's two implementations run on a GPU if there is one. Otherwise they run on the CPU,
the fused one in Triton's interpreter.
"""

import contextlib
import importlib
import math
from dataclasses import dataclass
from types import ModuleType

import pytest
import torch

from gnnlit.kernels import BlockSparseLayout, Edges, SparseRows, reference

for_each_loss = pytest.mark.parametrize("loss", ["softmax", "bce"])
for_each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
# The largest allowed error, relative to the largest expected value. bfloat16 resolves 1 in 256.
TOLERANCE = {torch.float32: 2e-5, torch.bfloat16: 1.5e-2}


@dataclass
class Backend:
    """A kernel module under test, and the device on which it runs."""

    module: ModuleType
    device: torch.device

    def run_operation(self, operation_name, *arguments):
        """Move the arguments to the device, call the operation, and return a CPU result."""
        movable_types = torch.Tensor | SparseRows | Edges | BlockSparseLayout
        device_arguments = [
            argument.to(self.device) if isinstance(argument, movable_types) else argument
            for argument in arguments
        ]
        return getattr(self.module, operation_name)(*device_arguments).cpu()

    def assert_matches_reference(self, operation_name, *arguments):
        """Compare the value, and the gradients under a random upstream gradient, with float64.

        The last argument is the dtype of the products, which selects the tolerance.
        """
        float64_arguments = [
            argument.double() if isinstance(argument, torch.Tensor) else argument
            for argument in arguments
        ]
        value = self.run_operation(operation_name, *arguments)
        expected_value = getattr(reference, operation_name)(*float64_arguments)
        leaves = [argument for argument in arguments if getattr(argument, "requires_grad", False)]
        results = [value]
        expected_results = [expected_value]
        if leaves:
            upstream_grad = torch.rand(expected_value.shape[::-1]).t() + 2
            results += torch.autograd.grad(value, leaves, upstream_grad)
            expected_results += torch.autograd.grad(expected_value, leaves, upstream_grad.double())
        for result, expected in zip(results, expected_results, strict=True):
            assert result.dtype == torch.float32
            tolerance = TOLERANCE[arguments[-1]] * expected.abs().max().item()
            torch.testing.assert_close(result.double(), expected.double(), rtol=0, atol=tolerance)


@pytest.fixture(params=["cpu", "cuda-fused", "cuda-eager"])
def backend(request, monkeypatch):
    """Each backend, with tiles so small that the test inputs span several."""
    torch.manual_seed(0)
    backend_name, _, implementation_name = request.param.partition("-")
    device = torch.device(backend_name if torch.cuda.is_available() else "cpu")
    context = contextlib.nullcontext()
    if backend_name == "cpu":
        monkeypatch.setattr("gnnlit.kernels.cpu.layout.TILE_ELEMENTS", 1)
        monkeypatch.setattr("gnnlit.kernels.cpu.layout.MIN_TILE_ROWS", 16)
    else:
        if implementation_name == "fused":
            pytest.importorskip("triton")
            from .cuda.interpreter import interpret_kernels

            context = interpret_kernels() if device.type == "cpu" else context
        implementation = importlib.import_module(f"gnnlit.kernels.cuda.{implementation_name}")
        monkeypatch.setattr(
            "gnnlit.kernels.cuda.dispatch.select_implementation", lambda *_: implementation
        )
        monkeypatch.setattr("gnnlit.kernels.tiling.CPU_TILE_ELEMENTS", 1000)
        monkeypatch.setattr("gnnlit.kernels.tiling.GPU_TILE_ELEMENTS", 1000)
    module = importlib.import_module(f"gnnlit.kernels.{backend_name}")
    if implementation_name == "eager":
        monkeypatch.setattr("gnnlit.kernels.operations.select_backend", lambda _: module)
    with context:
        yield Backend(module, device)


def create_leaf(*shape, scale=1.0):
    """Create a normally distributed tensor that requires a gradient."""
    return (torch.randn(shape) * scale).requires_grad_()


def create_strided_leaf(row_count, column_count):
    """Create a random matrix that requires a gradient and is contiguous in neither dimension."""
    return torch.randn(2 * column_count, row_count).T[:, ::2].requires_grad_()


def build_sparse_rows(*rows):
    """Build a `SparseRows` from one list of columns per row."""
    pairs = [(row, column) for row, columns in enumerate(rows) for column in columns]
    row_indices, columns = torch.tensor(pairs, dtype=torch.int64).view(-1, 2).T
    return SparseRows.from_pairs(row_indices, columns, len(rows))


def sample_sparse_rows(row_count, column_count, min_length, max_length):
    """Sample short rows, except for a first row that holds two thirds of all columns."""
    short_lengths = torch.randint(min_length, max_length + 1, (row_count - 1,)).tolist()
    lengths = [max(1, 2 * column_count // 3), *short_lengths]
    return build_sparse_rows(
        *(torch.randperm(column_count)[:length].tolist() for length in lengths)
    )


def sample_loss_inputs(query_count, candidate_count, dim):
    """Sample the queries, candidates, labels and weights of a 1-N loss."""
    queries = create_leaf(query_count, dim, scale=dim**-0.5)
    candidates = create_leaf(candidate_count, dim)
    labels = sample_sparse_rows(query_count, candidate_count, 1, 3)
    return queries, candidates, labels, torch.rand(query_count) + 0.1


def compute_logit_loss(backend, logits, answers, loss, smoothing=0.0):
    """Return the loss of one query whose scores are `logits`, and its gradient for them."""
    candidates = torch.tensor(logits)[:, None].requires_grad_()
    inputs = torch.ones(1, 1), candidates, build_sparse_rows(answers), torch.ones(1)
    value = backend.run_operation("compute_one_to_n_loss", *inputs, loss, smoothing, torch.float32)
    value.backward()
    return value.item(), candidates.grad[:, 0].tolist()


def compute_logit_ranks(backend, logits, targets, known_answers):
    """Return the filtered ranks of the `targets` of one query whose scores are `logits`."""
    return backend.run_operation(
        "compute_filtered_ranks",
        torch.ones(1, 1),
        torch.tensor(logits)[:, None],
        build_sparse_rows(targets),
        build_sparse_rows(known_answers),
    ).tolist()


class TestOneToNLoss:
    @for_each_loss
    @for_each_dtype
    @pytest.mark.parametrize(
        ("query_count", "candidate_count", "dim", "smoothing"),
        [(19, 651, 97, 0.1), (9, 150, 257, 0.0), (3, 37, 1030, 0.2), (131, 23, 32, 0.0)],
    )
    def test_matches_reference(
        self, backend, query_count, candidate_count, dim, smoothing, loss, dtype
    ):
        inputs = sample_loss_inputs(query_count, candidate_count, dim)
        backend.assert_matches_reference("compute_one_to_n_loss", *inputs, loss, smoothing, dtype)

    def test_smoothed_softmax_has_targets_of_0_925_and_0_025(self, backend):
        value, gradient = compute_logit_loss(backend, [0.0] * 4, [2], "softmax", 0.1)
        assert value == pytest.approx(math.log(4))
        assert [0.25 - derivative for derivative in gradient] == pytest.approx(
            [0.025, 0.025, 0.925, 0.025], abs=5e-6
        )

    def test_smoothed_bce_has_targets_of_0_925_and_0_025(self, backend):
        value, gradient = compute_logit_loss(backend, [0.0] * 4, [0, 2], "bce", 0.1)
        assert value == pytest.approx(math.log(2), abs=5e-6)
        assert [0.5 - 4 * derivative for derivative in gradient] == pytest.approx(
            [0.925, 0.025, 0.925, 0.025], abs=5e-6
        )

    def test_softmax_target_is_uniform_over_answers(self, backend):
        logits = [math.log(odds) for odds in (1, 2, 5)]
        value, gradient = compute_logit_loss(backend, logits, [0, 1], "softmax")
        assert value == pytest.approx((math.log(8) + math.log(4)) / 2, rel=1e-5)
        assert gradient == pytest.approx([1 / 8 - 0.5, 2 / 8 - 0.5, 5 / 8], abs=5e-6)

    @pytest.mark.parametrize(
        ("loss", "logits", "expected_value", "expected_gradient"),
        [
            ("softmax", [-500.0, 500.0], 1000, [-1, 1]),
            ("softmax", [-500.0, -400.0], 100, [-1, 1]),
            ("bce", [-500.0, 500.0], 500, [-0.5, 0.5]),
        ],
    )
    def test_large_logits_do_not_overflow(
        self, backend, loss, logits, expected_value, expected_gradient
    ):
        value, gradient = compute_logit_loss(backend, logits, [0], loss)
        assert value == pytest.approx(expected_value)
        assert gradient == pytest.approx(expected_gradient)

    def test_bce_keeps_terms_below_float32_epsilon(self, backend):
        _, gradient = compute_logit_loss(backend, [0.0, -20.0], [0], "bce")
        assert gradient[1] == pytest.approx(math.exp(-20) / 2, rel=1e-4, abs=0)

    @for_each_loss
    def test_accepts_single_candidate(self, backend, loss):
        value, gradient = compute_logit_loss(backend, [0.0], [0], loss)
        expected = [0, 0] if loss == "softmax" else [math.log(2), -0.5]
        assert [value, *gradient] == pytest.approx(expected, abs=5e-6)

    @pytest.mark.parametrize("frozen", [[0], [1], [0, 1]], ids=["queries", "candidates", "both"])
    @pytest.mark.parametrize("dim", [8, 260])
    def test_accepts_inputs_without_gradient(self, backend, frozen, dim):
        inputs = sample_loss_inputs(3, 20, dim)
        for index in frozen:
            inputs[index].requires_grad_(False)
        backend.assert_matches_reference(
            "compute_one_to_n_loss", *inputs, "softmax", 0.0, torch.float32
        )

    def test_accepts_strided_inputs(self, backend):
        queries = create_strided_leaf(5, 8)
        candidates = create_strided_leaf(30, 8)
        labels = sample_sparse_rows(5, 30, 1, 2)
        weights = torch.rand(10)[::2]
        backend.assert_matches_reference(
            "compute_one_to_n_loss", queries, candidates, labels, weights, "bce", 0.1, torch.float32
        )

    def test_each_backward_pass_scales_by_its_upstream_gradient(self, backend):
        inputs = sample_loss_inputs(3, 20, 8)
        queries, candidates, _, _ = inputs
        value = backend.run_operation(
            "compute_one_to_n_loss", *inputs, "softmax", 0.1, torch.float32
        )
        scaled = torch.autograd.grad(-4 * value, (queries, candidates), retain_graph=True)
        unscaled = torch.autograd.grad(value, (queries, candidates))
        torch.testing.assert_close(scaled, [-4 * gradient for gradient in unscaled])


class TestBlockSparseLoss:
    @for_each_dtype
    @pytest.mark.parametrize(
        ("query_count", "candidate_count", "dim", "sample_size"),
        [(37, 651, 40, 150), (3, 256, 97, 128), (5, 9, 8, 0)],
    )
    def test_matches_reference(
        self, backend, query_count, candidate_count, dim, sample_size, dtype
    ):
        queries, candidates, labels, weights = sample_loss_inputs(query_count, candidate_count, dim)
        layout = BlockSparseLayout.from_block_mask(
            block_mask=torch.rand(query_count, math.ceil(candidate_count / 128)) < 0.4,
            sampled_candidates=torch.randperm(candidate_count)[:sample_size],
            inclusion_probabilities=torch.rand(sample_size) * 0.9 + 0.1,
            candidate_order=torch.randperm(candidate_count),
            labels=labels,
        )
        backend.assert_matches_reference(
            "compute_block_sparse_loss", queries, candidates, labels, weights, layout, dtype
        )

    def test_blocks_and_answers_count_once_and_sample_is_importance_weighted(self, backend):
        # The block holds candidates 0 to 127. Of the sample, 5 is in it and 200 is an answer.
        candidates = torch.zeros(300, 1, requires_grad=True)
        labels = build_sparse_rows([7, 200])
        layout = BlockSparseLayout.from_block_mask(
            candidate_order=torch.arange(300),
            block_mask=torch.tensor([[True, False, False]]),
            sampled_candidates=torch.tensor([5, 200, 250]),
            inclusion_probabilities=torch.tensor([0.5, 0.5, 0.25]),
            labels=labels,
        )
        inputs = torch.ones(1, 1), candidates, labels, torch.ones(1), layout
        value = backend.run_operation("compute_block_sparse_loss", *inputs, torch.float32)
        value.backward()
        assert value.item() == pytest.approx(math.log(128 + 1 + 4))
        gradient = candidates.grad[[5, 7, 200, 250, 251], 0].tolist()
        assert gradient == pytest.approx(
            [1 / 133, 1 / 133 - 0.5, 1 / 133 - 0.5, 4 / 133, 0], abs=1e-6
        )


class TestFilteredRanks:
    @pytest.mark.parametrize(
        ("query_count", "candidate_count", "dim"), [(37, 651, 17), (4, 70, 257), (150, 23, 3)]
    )
    def test_matches_reference(self, backend, query_count, candidate_count, dim):
        # Small integers multiply exactly in any order, and often tie.
        queries = torch.randint(-2, 3, (dim, query_count)).float().T
        candidates = torch.randint(-2, 3, (dim, candidate_count)).float().T
        targets = sample_sparse_rows(query_count, min(candidate_count, 100), 0, 2)
        targets = SparseRows(targets.offsets, targets.columns * max(1, candidate_count // 100))
        known_answers = sample_sparse_rows(query_count, candidate_count, 0, 9)
        ranks = backend.run_operation(
            "compute_filtered_ranks", queries, candidates, targets, known_answers
        )
        expected = reference.compute_filtered_ranks(
            queries.double(), candidates.double(), targets, known_answers
        )
        torch.testing.assert_close(ranks, expected, rtol=0, atol=0)

    def test_five_tied_candidates_rank_third(self, backend):
        assert compute_logit_ranks(backend, [0.3] * 5, [1], [1]) == [3]

    def test_logits_that_saturate_sigmoid_are_not_tied(self, backend):
        assert compute_logit_ranks(backend, [30.0, 40.0], [0, 1], []) == [2, 1]

    def test_scores_one_ulp_apart_are_not_tied(self, backend):
        assert compute_logit_ranks(backend, [1.0, 1 + 2**-23], [0, 1], []) == [2, 1]

    def test_known_answers_are_filtered_out(self, backend):
        logits = [-1.0, -2.0, -3.0, -3.0, -3.0, -4.0]
        assert compute_logit_ranks(backend, logits, [2, 5], [0, 2, 3, 5]) == [2.5, 3]

    def test_identical_candidates_tie_despite_rounding(self, backend):
        candidates = torch.randn(97).expand(201, 97)
        targets = SparseRows.from_single_columns(torch.tensor([0, 63, 64, 130, 200]))
        ranks = backend.run_operation(
            "compute_filtered_ranks", torch.randn(5, 97), candidates, targets, targets
        )
        assert ranks.tolist() == [101] * 5

    def test_unfiltered_target_does_not_tie_with_itself(self, backend):
        candidates = torch.randn(70, 200)
        targets = SparseRows.from_single_columns(torch.arange(70))
        known_answers = build_sparse_rows(*[[]] * 70)
        ranks = backend.run_operation(
            "compute_filtered_ranks", candidates, candidates, targets, known_answers
        )
        assert ranks.tolist() == [1] * 70

    def test_accepts_query_without_targets(self, backend):
        assert compute_logit_ranks(backend, [1.0, 2.0], [], [0]) == []


def sample_edges(edge_count, source_count, destination_count, relation_count):
    """Sample edges with node 1 as a hub, and none at the outer nodes or the last relation."""
    sources = torch.randint(1, source_count - 1, (edge_count,))
    destinations = torch.randint(1, destination_count - 1, (edge_count,))
    sources[: edge_count // 2] = 1
    destinations[edge_count // 2 :] = 1
    relations = torch.randint(relation_count - 1, (edge_count,))
    scales = torch.rand(edge_count)
    return Edges.from_coo(sources, destinations, relations, scales, source_count, destination_count)


class TestMessagePassing:
    @for_each_dtype
    @pytest.mark.parametrize(("edge_count", "dim"), [(333, 97), (20, 257)])
    def test_matches_reference(self, backend, edge_count, dim, dtype):
        edges = sample_edges(edge_count, 9, 6, 3)
        backend.assert_matches_reference(
            "propagate_messages", create_leaf(9, dim), create_leaf(3, dim), edges, dtype
        )

    def test_matches_hand_computed_values(self, backend):
        edges = Edges.from_coo(
            sources=torch.tensor([0, 1, 0]),
            destinations=torch.tensor([2, 2, 1]),
            relations=torch.tensor([0, 1, 1]),
            scales=torch.tensor([0.5, 1, 2]),
            source_count=3,
            destination_count=3,
        )
        features = torch.tensor([[2.0], [3.0], [5.0]], requires_grad=True)
        weights = torch.tensor([[10.0], [100.0]], requires_grad=True)
        output = backend.run_operation(
            "propagate_messages", features, weights, edges, torch.float32
        )
        output.sum().backward()
        assert output[:, 0].tolist() == [0, 400, 310]
        assert features.grad[:, 0].tolist() == [205, 100, 0]
        assert weights.grad[:, 0].tolist() == [1, 7]

    @pytest.mark.parametrize("frozen", [0, 1], ids=["features", "weights"])
    def test_accepts_strided_inputs_with_one_frozen(self, backend, frozen):
        inputs = create_strided_leaf(5, 6), create_strided_leaf(3, 6)
        inputs[frozen].requires_grad_(False)
        edges = sample_edges(12, 5, 4, 3)
        backend.assert_matches_reference("propagate_messages", *inputs, edges, torch.float32)

    def test_accepts_graph_without_edges(self, backend):
        inputs = create_leaf(4, 5), create_leaf(2, 5), sample_edges(0, 4, 4, 2)
        backend.assert_matches_reference("propagate_messages", *inputs, torch.float32)

    def test_element_offsets_beyond_int32_do_not_overflow(self, backend):
        if backend.device.type == "cuda" and torch.cuda.mem_get_info()[0] < 10 << 30:
            pytest.skip("needs 10 GiB of GPU memory")
        last_row = 1 << 23
        dim = 256
        # On a CPU, pages that are never touched use no memory.
        features = torch.empty(last_row + 1, dim, device=backend.device)
        features[last_row] = 3
        zero = torch.zeros(1, dtype=torch.int64)
        edges = Edges.from_coo(zero + last_row, zero, zero, torch.ones(1), last_row + 1, 1)
        output = backend.run_operation(
            "propagate_messages", features, torch.ones(1, dim), edges, torch.float32
        )
        assert output.tolist() == [[3] * dim]


def test_row_dot_products_match_hand_computed_values(backend):
    left = torch.tensor([[1.0, 2], [3, 4]])
    right = torch.tensor([[5.0, 7, 9], [6, 8, 10]]).T
    products = backend.run_operation(
        "compute_row_dot_products", left, right, torch.tensor([1, 0, 1]), torch.tensor([0, 2, 2])
    )
    assert products.tolist() == [39, 29, 67]


class TestLiteralGate:
    @for_each_dtype
    @pytest.mark.parametrize(("literal_dim", "vector_dim"), [(11, 0), (11, 5), (0, 5)])
    def test_matches_reference(self, backend, literal_dim, vector_dim, dtype):
        literals = torch.rand(37, literal_dim)
        literals[torch.rand(37, literal_dim) >= 0.2] = 0
        inputs = create_leaf(37, 97), literals, torch.randn(37, vector_dim)
        weight = create_leaf(97 + vector_dim + literal_dim, 194, scale=0.1)
        backend.assert_matches_reference(
            "apply_literal_gate", *inputs, weight, create_leaf(194), dtype
        )

    def test_accepts_literals_with_nonzero_mode(self, backend):
        literals = torch.where(torch.rand(37, 3) < 0.2, 1.0, torch.tensor([0.4, 0, -2]))
        features = create_leaf(37, 5)
        inputs = features, torch.cat([literals, torch.rand(37, 1)], dim=1), torch.randn(37, 2)
        backend.assert_matches_reference(
            "apply_literal_gate", *inputs, create_leaf(11, 10), create_leaf(10), torch.float32
        )

    def test_matches_hand_computed_value(self, backend):
        # The gate is sigmoid(literal · log 3) = 3/4, and h = 2 · feature - vector + 1/2 = 3/2.
        inputs = torch.tensor([[2.0]]), torch.tensor([[1.0]]), torch.tensor([[3.0]])
        weight = torch.tensor([[0, 2], [0, -1], [math.log(3), 0]])
        bias = torch.tensor([0, 0.5])
        output = backend.run_operation("apply_literal_gate", *inputs, weight, bias, torch.float32)
        assert output.item() == pytest.approx(0.75 * math.tanh(1.5) + 0.25 * 2, rel=1e-5)

    def test_accepts_strided_features_without_gradient(self, backend):
        inputs = create_strided_leaf(6, 4).detach(), torch.rand(3, 6).T, torch.rand(2, 6).T
        backend.assert_matches_reference(
            "apply_literal_gate", *inputs, create_strided_leaf(9, 8), create_leaf(8), torch.float32
        )
