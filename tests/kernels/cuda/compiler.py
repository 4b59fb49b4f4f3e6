"""Compile the kernels without a GPU: `python compiler.py CAPABILITY SHARED_MEMORY_BYTES DIM...`.

The backend runs on meta tensors, and Triton compiles each launch instead of executing it, so the
launch configurations and specialisations are those of a real run. The script prints one JSON line
per compilation. It needs its own process, because the interpreter leaves Triton's language patched.
"""

import itertools
import json
import re
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from gnnlit.kernels import BlockSparseLayout, Edges, SparseRows
from gnnlit.kernels.cuda import fused, launch

META = torch.device("meta")
RELATION_COUNT = 474


def install_mock_gpu(capability, shared_memory_bytes):
    """Make Triton compile each launch for the given GPU, and print a line per new kernel.

    Returns:
        A dictionary whose current contents are included in each printed line.
    """
    target = GPUTarget("cuda", capability, 32)
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_target=lambda: target,
            get_current_device=lambda: 0,
            get_current_stream=lambda device: 0,
        )
    )
    properties = launch.DeviceProperties(
        108, shared_memory_bytes, has_tensor_memory=capability == 100
    )
    launch.get_device_properties = lambda _: properties
    original_run = JITFunction.run
    compiled_hashes = set()
    case = {}

    def compile_kernel(function, *arguments, warmup, **options):
        """Compile a Triton kernel without launching it, and print its resource usage if new."""
        kernel = original_run(function, *arguments, warmup=True, **options)
        if kernel.hash not in compiled_hashes:
            compiled_hashes.add(kernel.hash)
            print(json.dumps({**case, **read_resource_usage(kernel)}), flush=True)

    JITFunction.run = compile_kernel
    return case


def read_resource_usage(kernel):
    """Return a compiled kernel's name, memory use, register spills and use of tensor cores."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as binary:
        binary.write(kernel.asm["cubin"])
        binary.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", binary.name]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return {
        "kernel": kernel.name,
        "shared_memory_bytes": kernel.metadata.shared,
        "tensor_memory_columns": kernel.metadata.tmem_size or 0,
        "spilled_bytes": int(re.search(r"STACK:(\d+)", usage)[1]),
        "uses_tensor_cores": "mma" in kernel.asm["ptx"],
    }


def create_meta_matrix(row_count, dim):
    return torch.empty(row_count, dim, device=META, requires_grad=True)


def launch_all_kernels(case, dim, query_count, entity_count):
    """Run every fused operation forward and backward, and record the current variant in `case`."""
    zeros = torch.zeros(query_count, dtype=torch.int64)
    cpu_labels = SparseRows.from_single_columns(zeros)
    labels = cpu_labels.to(META)
    queries = create_meta_matrix(query_count, dim)
    candidates = create_meta_matrix(entity_count, dim)
    relations = create_meta_matrix(RELATION_COUNT, dim)
    weights = torch.empty(query_count, device=META)
    scales = torch.ones(query_count)
    edges = Edges.from_coo(zeros, zeros, zeros, scales, entity_count, entity_count).to(META)
    layout = BlockSparseLayout.from_block_mask(
        candidate_order=torch.arange(RELATION_COUNT),
        block_mask=torch.ones(query_count, 4, dtype=torch.bool),
        sampled_candidates=torch.arange(RELATION_COUNT),
        inclusion_probabilities=torch.ones(RELATION_COUNT),
        labels=cpu_labels,
    ).to(META)
    for dtype in (torch.float32, torch.bfloat16):
        case.update(dim=dim, query_count=query_count, dtype=str(dtype))
        for loss, smoothing in [("softmax", 0.0), ("bce", 0.1)]:
            fused.compute_one_to_n_loss(
                queries, candidates, labels, weights, loss, smoothing, dtype
            ).backward()
        if dim == 256:  # its tile sizes do not depend on the dimension
            fused.compute_block_sparse_loss(
                queries, relations, labels, weights, layout, dtype
            ).backward()
        fused.propagate_messages(candidates, relations, edges, dtype).sum().backward()
    case.update(dtype=str(torch.float32))
    fused.compute_filtered_ranks(queries.detach(), candidates.detach(), labels, labels)


if __name__ == "__main__":
    capability, shared_memory_bytes, *dims = map(int, sys.argv[1:])
    case = install_mock_gpu(capability, shared_memory_bytes)
    sizes = [(2048, 1_000_000), (7001, 474), (1, 14_541)]
    for dim, (query_count, entity_count) in itertools.product(dims, sizes):
        launch_all_kernels(case, dim, query_count, entity_count)
