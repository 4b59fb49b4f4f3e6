"""Tests that each kernel, as the backend launches it, compiles for real GPUs within their limits.

The backend runs on meta tensors here, so it also cannot have copied a value back to the host.
"""

import json
import subprocess
import sys
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(find_spec("triton") is None, reason="needs Triton")

# By compute capability: the shared memory per program, and a dimension for each choice of tiles.
# To save time, 86, 100 and 120 are compiled only at the dimensions that need the most memory.
GPUS = {
    80: (163 << 10, [32, 97, 256, 257]),
    86: (99 << 10, [256]),
    90: (227 << 10, [32, 97, 256, 257]),
    100: (227 << 10, [256, 257]),
    120: (99 << 10, [256, 257]),
}
# For each dimension: two losses, two precisions and two passes; three dtype pairs for messages.
VARIANT_COUNTS = {
    "_log_partition_kernel": 8,
    "_query_loss_kernel": 4,
    "_label_gradient_kernel": 2,
    "_sum_edge_products_kernel": 3,
    "_count_outranking_kernel": 1,
}
WIDE_VARIANT_COUNTS = VARIANT_COUNTS | {
    "_log_partition_kernel": 4,
    "_weighted_probabilities_kernel": 4,
}
TENSOR_CORE_KERNELS = {
    "_log_partition_kernel",
    "_weighted_probabilities_kernel",
    "_block_logsumexp_kernel",
}
MAX_TENSOR_MEMORY_COLUMNS = 512  # of sm_100


@pytest.fixture(scope="module", params=GPUS, ids="sm_{}".format)
def capability(request):
    return request.param


@pytest.fixture(scope="module")
def compiled_kernels(capability):
    """One record of resource usage for each kernel variant that compiler.py compiles."""
    shared_memory_bytes, dims = GPUS[capability]
    script = Path(__file__).with_name("compiler.py")
    command = [sys.executable, script, *map(str, [capability, shared_memory_bytes, *dims])]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_each_variant_compiles_once_for_all_batch_and_graph_sizes(compiled_kernels, capability):
    _, dims = GPUS[capability]
    expected = {
        (name, dim): count
        for dim in dims
        for name, count in (VARIANT_COUNTS if dim <= 256 else WIDE_VARIANT_COUNTS).items()
    }
    expected["_block_logsumexp_kernel", 256] = 4
    assert Counter((kernel["kernel"], kernel["dim"]) for kernel in compiled_kernels) == expected


def test_shared_memory_fits(compiled_kernels, capability):
    limit, _ = GPUS[capability]
    assert [kernel for kernel in compiled_kernels if kernel["shared_memory_bytes"] > limit] == []


def test_tensor_memory_fits(compiled_kernels):
    limit = MAX_TENSOR_MEMORY_COLUMNS
    assert [kernel for kernel in compiled_kernels if kernel["tensor_memory_columns"] > limit] == []


def test_register_spills_are_at_most_256_bytes(compiled_kernels):
    assert [kernel for kernel in compiled_kernels if kernel["spilled_bytes"] > 256] == []


def test_loss_kernels_use_tensor_cores_and_rank_kernel_does_not(compiled_kernels):
    for kernel in compiled_kernels:
        assert kernel["uses_tensor_cores"] == (kernel["kernel"] in TENSOR_CORE_KERNELS), kernel
