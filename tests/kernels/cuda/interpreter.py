"""Patches that run the Triton kernels on the CPU, in Triton's interpreter."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpretedFunction, InterpreterBuilder, TensorHandle
from triton.runtime.jit import JITFunction

_original_convert_float = interpreter._convert_float
_original_patch_lang_tensor = interpreter._patch_lang_tensor


@contextmanager
def interpret_kernels() -> Iterator[None]:
    """Interpret every Triton kernel in the block; TRITON_INTERPRET works only before the import."""
    with ExitStack() as stack:
        for owner, name, replacement in [
            (JITFunction, "run", _run_kernel),
            (JITFunction, "__call__", _call_device_function),
            (InterpreterBuilder, "create_dot", _emulate_dot),
            (interpreter, "_convert_float", _convert_float),
            (interpreter, "_patch_lang_tensor", _patch_lang_tensor),
        ]:
            stack.enter_context(mock.patch.object(owner, name, replacement))
        yield


def _run_kernel(kernel: Any, *arguments: Any, **options: Any) -> Any:
    return InterpretedFunction(kernel.fn).run(*arguments, **options)


def _call_device_function(function: Any, *arguments: Any, **options: Any) -> Any:
    return InterpretedFunction(function.fn)(*arguments, **options)


def _patch_lang_tensor(tensor: Any, scope: Any) -> None:
    """Also override `__index__`: Triton 3.6 reads loop bounds in a way that NumPy 2.4 rejects."""
    _original_patch_lang_tensor(tensor, scope)
    scope.set_attr(tensor, "__index__", lambda scalar: scalar.handle.data.item())


def _emulate_dot(
    builder: Any, left: Any, right: Any, accumulator: Any, *options: Any
) -> TensorHandle:
    """Accumulate `left @ right` in float32, in the order of the inner dimension, as a GPU does.

    Triton's interpreter multiplies the bits of bfloat16 as integers, and passes float32 to BLAS,
    whose rounding depends on the position in the tile.
    """
    total = accumulator.data.copy()
    for column, row in zip(_to_float32(left).T, _to_float32(right), strict=True):
        total += np.outer(column, row)
    return TensorHandle(total, tl.float32)


def _to_float32(operand: Any) -> np.ndarray:
    """Return the values of an interpreter tensor of bfloat16 or float32 as a float32 array."""
    if operand.dtype == tl.bfloat16:
        return _convert_float(operand.data, tl.bfloat16, tl.float32, None)
    return operand.data


def _convert_float(data: Any, source_dtype: Any, target_dtype: Any, rounding: Any) -> np.ndarray:
    """Convert between float types, rounding to the nearest bfloat16 where Triton truncates."""
    if (source_dtype, target_dtype) == (tl.float32, tl.bfloat16):
        return torch.tensor(data).bfloat16().view(torch.uint16).numpy()
    if (source_dtype, target_dtype) == (tl.bfloat16, tl.float32):
        return (data.astype(np.uint32) << 16).view(np.float32)
    return _original_convert_float(data, source_dtype, target_dtype, rounding)
