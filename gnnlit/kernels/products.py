"""Matrix products by the fastest implementation that the device has."""

import platform
from typing import Any

import torch
from torch import Tensor

from gnnlit.utils.hardware import has_fast_bfloat16

# PyTorch sends float32 products to MKL, which on AMD processors runs at half the speed of the
# oneDNN that it also ships. oneDNN's public entry points copy both operands into their own layout.
_HAS_ONEDNN = (
    platform.machine() in ("x86_64", "AMD64")
    and torch.backends.mkldnn.is_available()
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")
)
# oneDNN generates code for each new shape, a cost that small products do not amortise.
_ONEDNN_MIN_MULTIPLICATIONS = 1 << 24


def matmul(left: Tensor, right: Tensor) -> Tensor:
    """Multiply two matrices outside autograd. It is fastest if `left` is contiguous."""
    if left.is_cpu and left.dtype == torch.bfloat16 and not has_fast_bfloat16(left.device):
        # The same arithmetic as the native instructions, 16 times faster than PyTorch's emulation.
        return matmul(left.float(), right.float()).bfloat16()
    is_large = left.numel() * right.shape[1] >= _ONEDNN_MIN_MULTIPLICATIONS
    if not (_HAS_ONEDNN and is_large and left.is_cpu and left.dtype == torch.float32):
        return left.detach() @ right.detach()
    if not right.T.is_contiguous():
        right = right.contiguous()  # with any other stride, oneDNN runs its slow reference code
    return torch.ops.mkldnn._linear_pointwise(left.detach(), right.detach().T, None, "none", [], "")


def apply_linear(inputs: Tensor, weight: Tensor, *, dtype: torch.dtype = torch.float32) -> Tensor:
    """Compute `inputs @ weight` with gradients. A float32 `weight` is multiplied in `dtype`.

    The result has the dtype of `weight`.
    """
    if weight.dtype != torch.float32:
        return inputs @ weight
    return _Linear.apply(inputs.to(dtype), weight.to(dtype)).float()


class _Linear(torch.autograd.Function):
    """A matrix product whose forward and backward passes both use `matmul`."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        """Return `inputs @ weight`."""
        ctx.save_for_backward(inputs, weight)
        return matmul(inputs, weight)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor]:
        """Return the gradients of `inputs` and `weight`."""
        inputs, weight = ctx.saved_tensors
        grad_inputs = matmul(grad, weight.T) if ctx.needs_input_grad[0] else None
        if inputs.shape[1] > grad.shape[1]:  # the left operand is copied: make it the narrow one
            return grad_inputs, matmul(grad.T, inputs).T
        return grad_inputs, matmul(inputs.T, grad)
