"""Muon (Jordan et al., 2024): momentum whose update is orthogonalised, for matrices.

torch.optim.Muon works matrix by matrix in bfloat16, which most CPUs only emulate, and cannot skip on the device.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
NEWTON_SCHULZ_STEPS = 5
ADAMW_UPDATE_RMS = 0.2  # updates are scaled to this, so that AdamW's learning rates carry over (Liu et al., 2025)


class Muon(torch.optim.Optimizer):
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
        """`dtype` is that of the orthogonalisation."""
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
                self._step_alike(parameters, group)

    def _step_alike(self, parameters: list[Tensor], group: dict[str, Any]) -> None:
        """Matrices of one shape go as one batch."""
        for parameter in parameters:
            if "momentum" not in self.state[parameter]:
                self.state[parameter]["momentum"] = torch.zeros_like(parameter)
        buffers = [self.state[parameter]["momentum"] for parameter in parameters]
        weights, old_momenta = torch.stack(parameters), torch.stack(buffers)
        gradients = torch.stack([parameter.grad for parameter in parameters])  # type: ignore[misc]
        decay, lr = group["momentum"], group["lr"]
        if self.found_inf is not None:  # by arithmetic on scalars: selecting whole matrices is slow on a CPU
            made = 1 - self.found_inf
            gradients.nan_to_num_(0, 0, 0).mul_(made)
            decay, lr = decay * made + self.found_inf, lr * made
        momenta = decay * old_momenta + gradients
        update = orthogonalise((gradients + decay * momenta).flatten(2), self._dtype)
        scale = ADAMW_UPDATE_RMS * max(update.shape[1:]) ** 0.5
        stepped = weights - lr * (scale * update.reshape(weights.shape) + group["weight_decay"] * weights)
        torch._foreach_copy_([*parameters, *buffers], [*stepped.unbind(), *momenta.unbind()])


def orthogonalise(matrices: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """[count, rows, columns], with every singular value brought near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT, dtype).mT
    a, b, c = NEWTON_SCHULZ
    x = (matrices / (matrices.square().sum(dim=(1, 2), keepdim=True).sqrt() + 1e-12)).to(dtype)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.to(matrices.dtype)
