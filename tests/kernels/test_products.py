"""Tests of the precision and the dispatch of matrix products."""

import platform

import pytest
import torch

from gnnlit.kernels import apply_linear, matmul

LAYOUTS = {
    "contiguous": torch.randn,
    "transposed": lambda rows, columns: torch.randn(columns, rows).T,
    "strided": lambda rows, columns: torch.randn(rows, 2 * columns)[:, ::2],
}


@pytest.mark.parametrize("is_native", [True, False])
def test_bfloat16_matmul_accumulates_in_float32_and_rounds_once(monkeypatch, is_native):
    monkeypatch.setattr("gnnlit.kernels.products.has_fast_bfloat16", lambda device: is_native)
    # Accumulated in bfloat16, each 1 would be lost against 256.
    left = torch.tensor([[256.0, *[1.0] * 8], [256.0, 1.0, *[0.0] * 7]], dtype=torch.bfloat16)
    result = matmul(left, torch.ones(9, 1, dtype=torch.bfloat16))
    assert result.dtype == torch.bfloat16
    assert result.tolist() == [[264.0], [256.0]]


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="oneDNN is for x86")
@pytest.mark.parametrize("left_layout", LAYOUTS)
@pytest.mark.parametrize("right_layout", LAYOUTS)
def test_large_matmul_uses_onednn_and_is_as_accurate_as_pytorch(left_layout, right_layout):
    torch.manual_seed(0)
    left = LAYOUTS[left_layout](257, 255)
    right = LAYOUTS[right_layout](255, 259)
    with torch.profiler.profile() as profile:
        result = matmul(left, right)
    assert "mkldnn::_linear_pointwise" in {event.name for event in profile.events()}
    expected = left.double() @ right.double()
    assert (result - expected).abs().max() <= 3 * (left @ right - expected).abs().max()


@pytest.mark.parametrize(("input_dim", "output_dim"), [(255, 259), (259, 255)])
def test_large_linear_gradients_match_float64(input_dim, output_dim):
    torch.manual_seed(0)
    inputs = torch.randn(257, input_dim, requires_grad=True)
    weight = torch.randn(input_dim, output_dim, requires_grad=True)
    grad = torch.randn(257, output_dim)
    output = apply_linear(inputs, weight)
    grad_inputs, grad_weight = torch.autograd.grad(output, (inputs, weight), grad)
    inputs, weight, grad = (tensor.detach().double() for tensor in (inputs, weight, grad))
    torch.testing.assert_close(grad_inputs.double(), grad @ weight.T, atol=2e-4, rtol=0)
    torch.testing.assert_close(grad_weight.double(), inputs.T @ grad, atol=2e-4, rtol=0)
