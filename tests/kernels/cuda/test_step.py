"""Tests that a training step stays on its device and copies nothing back, for each model type.

Meta tensors replace GPU tensors: they hold no values to read, and do not mix with CPU tensors.
"""

import pytest
import torch

import gnnlit
from gnnlit.training import create_trainer
from gnnlit.training.objectives.false_negatives import FalseNegativeMask

META = torch.device("meta")


@pytest.fixture(scope="module")
def graph():
    return gnnlit.load_graph("world")


@pytest.mark.parametrize(
    "options",
    [
        {"precision": "bf16"},
        {"recipe": "paper", "decoder": "conve"},
        {"aggregator": "max", "decoder": "complex", "fusion": "linear"},
        {"encoder": "rgcn", "rgcn_form": "basis", "fusion": "none"},
        {"encoder": "rgcn", "rgcn_form": "block", "fusion": "none"},
    ],
    ids=lambda options: "-".join(options.values()),
)
@pytest.mark.parametrize("is_fused", [True, False], ids=["fused", "eager"])
def test_step_stays_on_device(graph, options, is_fused, monkeypatch):
    pytest.importorskip("triton")
    from gnnlit.kernels import cuda
    from gnnlit.kernels.cuda import dispatch, eager, fused

    kernel_devices = set()

    def record_devices(kernel, *arguments, **keywords):
        values = [*arguments, *keywords.values()]
        kernel_devices.update(value.device for value in values if isinstance(value, torch.Tensor))

    trainer = create_trainer(graph, gnnlit.Settings(dim=16, device="cpu", **options))
    monkeypatch.setattr("triton.runtime.jit.JITFunction.run", record_devices)
    monkeypatch.setattr("gnnlit.kernels.operations.select_backend", lambda tensor: cuda)
    monkeypatch.setattr(dispatch, "select_implementation", lambda *_: fused if is_fused else eager)
    monkeypatch.setattr("gnnlit.kernels.segments.has_torch_scatter", lambda: False)
    model = trainer.model.to(META).train()
    objective = trainer.objective
    objective.batches.device = META
    if mask := objective.false_negative_mask:
        objective.false_negative_mask = FalseNegativeMask(
            mask.relations.to(META), mask.is_masked.to(META)
        )

    objective.compute_loss(model, next(iter(objective))).backward()

    assert kernel_devices == ({META} if is_fused else set())
    assert {parameter.grad.device for parameter in model.parameters()} == {META}
