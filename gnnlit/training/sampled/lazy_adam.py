"""Adam with lazy updates: only the rows that have a gradient change."""

from typing import Any

import torch
from torch import Tensor

from gnnlit import kernels
from gnnlit.training.sampled.shards import allocate_table


class LazyAdam(torch.optim.Adam):
    """Adam that applies a sparse gradient, whose rows must be distinct, to those rows only.

    Each row has a separate step count for bias correction. With one shared count, as in
    `torch.optim.SparseAdam`, a row's first gradients would move it up to thirty times as far in a
    large graph as in a small one.
    """

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Apply and clear the sparse gradients, then take an Adam step on the dense ones."""
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None and parameter.grad.is_sparse:
                    self._apply_sparse_gradient(parameter, parameter.grad, group)
                    parameter.grad = None
        return super().step(closure)

    def _apply_sparse_gradient(self, table: Tensor, grad: Tensor, group: dict[str, Any]) -> None:
        """Apply weight decay and an Adam update to the rows of `table` that occur in `grad`."""
        state = self.state[table]
        if not state:
            state["step"] = table.new_zeros(len(table))
            for name in ("exp_avg", "exp_avg_sq"):
                state[name] = allocate_table(*table.shape).to(table.device)
        rows = grad._indices()[0]
        row_grads = grad._values()
        weight_decay = group["weight_decay"]
        if weight_decay and group["decoupled_weight_decay"]:
            table[rows] *= 1 - group["lr"] * weight_decay
        elif weight_decay:
            row_grads = row_grads + weight_decay * table[rows]
        kernels.apply_sparse_adam(
            table,
            state["exp_avg"],
            state["exp_avg_sq"],
            state["step"],
            rows,
            row_grads,
            learning_rate=group["lr"],
            betas=group["betas"],
            eps=group["eps"],
        )
