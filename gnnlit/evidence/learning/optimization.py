"""The Adam loop that fits the rankers, the probability calibrator and the audit's classifier."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn


class ParameterGroup(NamedTuple):
    """Parameters that have the same learning rate and prior.

    Attributes:
        parameters: The tensors to optimize.
        learning_rate: The initial learning rate.
        prior_precision: Of a Gaussian prior centred on the parameters' initial values. It adds
            `prior_precision / 2` times the squared distance from them to the loss.
    """

    parameters: Sequence[nn.Parameter]
    learning_rate: float
    prior_precision: float = 0.0


def minimize_with_adam(
    compute_loss: Callable[[int], Tensor],
    groups: Sequence[ParameterGroup],
    step_count: int,
    *,
    betas: tuple[float, float] = (0.9, 0.999),
    weight_decay: float = 0.0,
    decouple_weight_decay: bool = False,
    max_gradient_norm: float | None = None,
) -> None:
    """Update the parameters of `groups` in place by `step_count` steps of Adam.

    The learning rates are constant for the first third of the steps, then decay linearly to zero.

    Args:
        compute_loss: Maps the step number to that minibatch's scalar loss. It is called with
            gradients enabled, whatever the caller's mode.
        groups: The parameters, with their learning rates and priors.
        step_count: The number of optimizer steps.
        betas: Adam's decay rates for the first and second moments.
        weight_decay: The coefficient of an L2 penalty towards zero.
        decouple_weight_decay: Whether to apply `weight_decay` as AdamW does.
        max_gradient_norm: If given, the total gradient norm is clipped to it.
    """
    optimizer_class = torch.optim.AdamW if decouple_weight_decay else torch.optim.Adam
    optimizer = optimizer_class(
        [{"params": list(group.parameters)} for group in groups],
        betas=betas,
        weight_decay=weight_decay,
        fused=True,
    )
    parameters = [parameter for group in groups for parameter in group.parameters]
    priors = [
        (parameter, parameter.detach().clone(), group.prior_precision)
        for group in groups
        if group.prior_precision
        for parameter in group.parameters
    ]
    for step in range(step_count):
        decay_factor = min(1, 1.5 * (1 - step / step_count))
        for optimizer_group, group in zip(optimizer.param_groups, groups, strict=True):
            optimizer_group["lr"] = group.learning_rate * decay_factor
        with torch.enable_grad():
            compute_loss(step).backward()
        for parameter, prior_mean, precision in priors:
            assert parameter.grad is not None
            parameter.grad.add_(parameter.detach() - prior_mean, alpha=precision)
        if max_gradient_norm is not None:
            nn.utils.clip_grad_norm_(parameters, max_gradient_norm)
        optimizer.step()
        optimizer.zero_grad()
