"""Muon (Jordan et al., 2024): momentum whose update is orthogonalised, for matrices.

torch.optim.Muon works matrix by matrix in bfloat16, which most CPUs only emulate, and cannot skip on the device.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
NEWTON_SCHULZ_STEPS = 5
NORM_EPSILON = 1e-12
ADAMW_UPDATE_RMS = 0.2  # updates are scaled to this, so that AdamW's learning rates carry over (Liu et al., 2025)


class Muon(torch.optim.Optimizer):
    """An optimizer with Nesterov momentum and decoupled weight decay, which orthogonalises each matrix's update.

    A parameter with more than two dimensions is treated as a matrix with its first dimension as the rows.
    """

    found_inf: Tensor | None = None
    """If this is 1, a step changes nothing. PyTorch's fused optimizers have the same switch."""

    def __init__(
        self,
        parameters: Iterable[Tensor],
        lr: float,
        momentum: float,
        weight_decay: float,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        """`dtype` is the precision in which updates are orthogonalised."""
        super().__init__(parameters, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay})
        self._dtype = dtype

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for parameter in group["params"]:
                if parameter.grad is not None:
                    by_shape[parameter.shape].append(parameter)
            for parameters in by_shape.values():
                self._step_same_shape(parameters, group)

    def _step_same_shape(self, parameters: list[Tensor], group: dict[str, Any]) -> None:
        """Update parameters of one shape as a single batch."""
        for parameter in parameters:
            if "momentum" not in self.state[parameter]:
                self.state[parameter]["momentum"] = torch.zeros_like(parameter)
        buffers = [self.state[parameter]["momentum"] for parameter in parameters]
        weights = torch.stack(parameters)
        old_momenta = torch.stack(buffers)
        gradients = torch.stack([parameter.grad for parameter in parameters])  # type: ignore[misc]

        beta = group["momentum"]
        lr = group["lr"]
        if self.found_inf is not None:
            # A skipped step has no gradient, a beta of 1 and a rate of 0. Selecting whole matrices is slow on a CPU.
            is_finite = 1 - self.found_inf
            gradients.nan_to_num_(nan=0, posinf=0, neginf=0).mul_(is_finite)
            beta = beta * is_finite + self.found_inf
            lr = lr * is_finite

        momenta = beta * old_momenta + gradients
        nesterov = gradients + beta * momenta
        update = orthogonalise(nesterov.flatten(2), self._dtype)
        scale = ADAMW_UPDATE_RMS * max(update.shape[1:]) ** 0.5
        new_weights = weights - lr * (scale * update.reshape(weights.shape) + group["weight_decay"] * weights)
        torch._foreach_copy_([*parameters, *buffers], [*new_weights.unbind(), *momenta.unbind()])


def orthogonalise(matrices: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """Bring every singular value of [count, rows, columns] near 1, by the quintic Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:  # the transpose has the smaller Gram matrix
        return orthogonalise(matrices.mT, dtype).mT
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    norms = matrices.square().sum(dim=(1, 2), keepdim=True).sqrt()
    x = (matrices / (norms + NORM_EPSILON)).to(dtype)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)  # b * gram + c * gram @ gram
        x = torch.baddbmm(x, polynomial, x, beta=a)  # a * x + polynomial @ x
    return x.to(matrices.dtype)
