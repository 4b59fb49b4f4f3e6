"""Selection between the Triton kernels and eager PyTorch, by a self-test of the kernels.

A self-test runs a tiny case of the exact kernel variant that was requested, so it compiles nothing
that will not be used. After one has failed, that GPU runs eager PyTorch.
"""

import functools
import importlib
import subprocess
from collections.abc import Callable, Hashable
from types import ModuleType

import torch
from torch import Tensor

from gnnlit.errors import describe_root_cause
from gnnlit.kernels.block_layout import BlockSparseLayout
from gnnlit.kernels.cuda import eager
from gnnlit.kernels.sparse import Edges, SparseRows
from gnnlit.utils.logs import warn

# Called as (implementation, device, *variant); returns the values and gradients to compare.
SelfTest = Callable[..., list[Tensor]]

_SELF_TEST_ROWS = 5
_SELF_TEST_TOLERANCE = 0.05  # relative to the largest value: far above bfloat16's rounding error
fallback_reasons: dict[torch.device, str] = {}  # why each of these GPUs runs eager PyTorch


def compute_one_to_n_loss(
    queries: Tensor,
    candidates: Tensor,
    labels: SparseRows,
    weights: Tensor,
    loss: str,
    smoothing: float,
    dtype: torch.dtype,
) -> Tensor:
    """Compute the 1-N loss with Triton if this GPU can run it, and with eager PyTorch otherwise."""
    implementation = select_implementation(
        _run_loss_self_test, queries.device, queries.shape[1], loss, smoothing, dtype
    )
    return implementation.compute_one_to_n_loss(
        queries, candidates, labels, weights, loss, smoothing, dtype
    )


def compute_block_sparse_loss(
    queries: Tensor,
    candidates: Tensor,
    labels: SparseRows,
    weights: Tensor,
    layout: BlockSparseLayout,
    dtype: torch.dtype,
) -> Tensor:
    """Compute the block-sparse loss with Triton if this GPU can run it, else with eager PyTorch."""
    implementation = select_implementation(
        _run_block_loss_self_test, queries.device, queries.shape[1], dtype
    )
    return implementation.compute_block_sparse_loss(
        queries, candidates, labels, weights, layout, dtype
    )


def propagate_messages(
    features: Tensor, weights: Tensor, edges: Edges, dtype: torch.dtype
) -> Tensor:
    """Pass messages with Triton if this GPU can run it, and with eager PyTorch otherwise."""
    implementation = select_implementation(
        _run_messages_self_test, features.device, features.shape[1], dtype
    )
    return implementation.propagate_messages(features, weights, edges, dtype)


def compute_filtered_ranks(
    queries: Tensor, candidates: Tensor, targets: SparseRows, known_answers: SparseRows
) -> Tensor:
    """Compute filtered ranks with Triton if this GPU can run it, else with eager PyTorch."""
    implementation = select_implementation(_run_ranks_self_test, queries.device, queries.shape[1])
    return implementation.compute_filtered_ranks(queries, candidates, targets, known_answers)


def select_implementation(
    self_test: SelfTest, device: torch.device, *variant: Hashable
) -> ModuleType:
    """Return the Triton module `fused` if every self-test on `device` has passed, else `eager`.

    `self_test` runs once per device and kernel `variant`. The first failure logs a warning.
    """
    if device not in fallback_reasons:
        reason = _find_fallback_reason(self_test, device, *variant)
        if reason is not None:
            fallback_reasons[device] = reason
            warn(f"The GPU runs plain PyTorch, which is slower, because {reason}.")
    return eager if device in fallback_reasons else _import_fused_kernels()


def _import_fused_kernels() -> ModuleType:
    """Import the Triton kernels; raises `ModuleNotFoundError` if Triton is not installed."""
    return importlib.import_module("gnnlit.kernels.cuda.fused")


@functools.cache
def _find_fallback_reason(
    self_test: SelfTest, device: torch.device, *variant: Hashable
) -> str | None:
    """Compare `self_test` under Triton and eager PyTorch; return why Triton fails, or None."""
    # The self-test could pass, but Triton neither supports older GPUs nor uses their tensor cores.
    if device.type == "cuda" and torch.cuda.get_device_capability(device) < (8, 0):
        return "it is older than Ampere (compute capability 8.0)"
    try:
        with torch.inference_mode(False), torch.enable_grad():
            actual = self_test(_import_fused_kernels(), device, *variant)
            expected = self_test(eager, device, *variant)
        is_correct = all(map(_is_close, actual, expected))
    except ModuleNotFoundError as error:
        return f"{error.name} is not installed"
    except subprocess.CalledProcessError:
        return "Triton's launcher did not compile: it needs gcc and Python's headers (python3-dev)"
    except Exception as error:  # compilers and drivers raise exceptions of every type
        return f"Triton failed a self-test ({describe_root_cause(error)})"
    return None if is_correct else "Triton gave a wrong result in a self-test"


def _is_close(actual: Tensor, expected: Tensor) -> bool:
    """Return whether the largest error is within tolerance of the largest `expected` magnitude."""
    return bool((actual - expected).abs().max() <= _SELF_TEST_TOLERANCE * expected.abs().max())


def _run_loss_self_test(
    implementation: ModuleType,
    device: torch.device,
    dim: int,
    loss: str,
    smoothing: float,
    dtype: torch.dtype,
) -> list[Tensor]:
    """Return the 1-N loss of a tiny fixed batch under `implementation`, and its two gradients."""
    queries, candidates = _create_test_operands(device, dim)
    labels = _create_diagonal_labels(device)
    weights = torch.ones(_SELF_TEST_ROWS, device=device)
    value = implementation.compute_one_to_n_loss(
        queries / dim, candidates, labels, weights, loss, smoothing, dtype
    )
    return [value, *torch.autograd.grad(value, (queries, candidates))]


def _run_block_loss_self_test(
    implementation: ModuleType, device: torch.device, dim: int, dtype: torch.dtype
) -> list[Tensor]:
    """Return the block-sparse loss of a tiny fixed batch, and its two gradients."""
    queries, candidates = _create_test_operands(device, dim)
    ids = torch.arange(_SELF_TEST_ROWS)
    labels = _create_diagonal_labels(torch.device("cpu"))
    layout = BlockSparseLayout.from_block_mask(
        candidate_order=ids,
        block_mask=ids[:, None] < 2,
        sampled_candidates=ids[1:],
        inclusion_probabilities=torch.full((_SELF_TEST_ROWS - 1,), 0.5),
        labels=labels,
    )
    weights = torch.ones(_SELF_TEST_ROWS, device=device)
    value = implementation.compute_block_sparse_loss(
        queries / dim, candidates, labels.to(device), weights, layout.to(device), dtype
    )
    return [value, *torch.autograd.grad(value, (queries, candidates))]


def _run_messages_self_test(
    implementation: ModuleType, device: torch.device, dim: int, dtype: torch.dtype
) -> list[Tensor]:
    """Return the messages summed over a tiny fixed graph, and their two gradients."""
    features, weights = _create_test_operands(device, dim)
    ids = torch.arange(_SELF_TEST_ROWS)
    edges = Edges.from_coo(
        sources=ids,
        destinations=ids // 2,
        relations=ids,
        scales=torch.ones(_SELF_TEST_ROWS),
        source_count=_SELF_TEST_ROWS,
        destination_count=_SELF_TEST_ROWS,
    )
    output = implementation.propagate_messages(features, weights, edges.to(device), dtype)
    return [output, *torch.autograd.grad(output.sum(), (features, weights))]


def _run_ranks_self_test(
    implementation: ModuleType, device: torch.device, dim: int
) -> list[Tensor]:
    """Return the filtered ranks of a tiny fixed batch under `implementation`."""
    queries, candidates = _create_test_operands(device, dim)
    labels = _create_diagonal_labels(device)
    return [
        implementation.compute_filtered_ranks(queries.detach(), candidates.detach(), labels, labels)
    ]


def _create_test_operands(device: torch.device, dim: int) -> list[Tensor]:
    """Create two leaf matrices of small integers, which multiply exactly in any precision.

    A private generator leaves the global random state unchanged.
    """
    generator = torch.Generator().manual_seed(0)
    shape = (2, _SELF_TEST_ROWS, dim)
    matrices = torch.randint(-2, 3, shape, generator=generator, dtype=torch.float32)
    return [matrix.to(device, copy=True).requires_grad_() for matrix in matrices]


def _create_diagonal_labels(device: torch.device) -> SparseRows:
    """Create labels in which query i has the single answer i."""
    return SparseRows.from_single_columns(torch.arange(_SELF_TEST_ROWS, device=device))
