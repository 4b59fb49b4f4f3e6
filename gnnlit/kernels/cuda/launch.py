"""Operand padding, work splitting and kernel launches. Nothing here synchronises with the GPU."""

import functools
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor
from torch.nn import functional

ROW_ALIGNMENT = 8  # with a multiple of this many bfloat16 columns, each row is 16-byte aligned


class DeviceProperties(NamedTuple):
    """The properties of a GPU that determine tile and grid sizes."""

    multiprocessor_count: int
    max_shared_memory_bytes: int  # per program
    has_tensor_memory: bool = False


@functools.cache
def get_device_properties(device: torch.device) -> DeviceProperties:
    """Return the properties of a CUDA `device`, or placeholders for Triton's CPU interpreter."""
    if device.type != "cuda":
        return DeviceProperties(multiprocessor_count=4, max_shared_memory_bytes=0)
    properties = triton.runtime.driver.active.utils.get_device_properties(device.index)
    major_version, _ = torch.cuda.get_device_capability(device)
    return DeviceProperties(
        multiprocessor_count=properties["multiprocessor_count"],
        max_shared_memory_bytes=properties["max_shared_mem"],
        has_tensor_memory=major_version in (10, 11),  # such as the B200
    )


def launch_kernel(kernel: Any, grid: tuple[int, ...], **arguments: Any) -> None:
    """Run a Triton `kernel` on the GPU that holds its first argument; skip an empty `grid`.

    Tensor arguments are made contiguous, so those that the kernel writes must already be.
    """
    if not all(grid):
        return
    arguments = {
        name: value.contiguous() if isinstance(value, Tensor) else value
        for name, value in arguments.items()
    }
    with torch.cuda.device_of(arguments[kernel.arg_names[0]]):
        kernel[grid](**arguments, enable_fp_fusion=True)


def pad_columns(matrix: Tensor, multiple: int) -> Tensor:
    """Return `matrix` contiguous, with zero columns appended up to a multiple of `multiple`."""
    padding = -matrix.shape[1] % multiple
    return (functional.pad(matrix, (0, padding)) if padding else matrix).contiguous()


def ceil_div(numerator: int, denominator: int) -> int:
    """Divide two integers, rounding up."""
    return -(-numerator // denominator)


def split_reduction(
    row_count: int, block_size: int, program_count: int, device: torch.device
) -> tuple[int, int]:
    """Split a reduction over `row_count` rows, as in split-K, so that a small grid fills the GPU.

    Args:
        program_count: The size of the grid without splitting.

    Returns:
        The number of splits, none of them empty, and their size, a multiple of `block_size`.
    """
    target_program_count = 2 * get_device_properties(device).multiprocessor_count
    max_split_count = max(1, target_program_count // max(1, program_count))
    split_size = block_size * max(1, ceil_div(row_count, block_size * max_split_count))
    return ceil_div(row_count, split_size), split_size
