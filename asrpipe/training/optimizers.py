"""One update by several optimizers. Scaling, clipping and the skip of a non-finite update stay on the device."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from asrpipe.config.optimizer import OptimizerConfig
from asrpipe.config.train import TrainConfig
from asrpipe.devices.base import Device
from asrpipe.metrics.stats import Max, Mean, Stat, Total
from asrpipe.training.muon import Muon
from asrpipe.training.parameter_groups import assign_parameters
from asrpipe.training.schedule import lr_factor

FIRST_LOSS_SCALE = 2.0**14
UPDATES_BEFORE_DOUBLING = 1000


class Optimizers:
    def __init__(self, model: nn.Module, config: TrainConfig, device: Device) -> None:
        self.model, self.config, self.device = model, config, device
        groups = assign_parameters(model, config.optimizers)
        self.optimizers = {name: _make(config.optimizers[name], group, device) for name, group in groups.items()}
        self.rates: dict[str, float] = {}
        self._parameters = [parameter for group in groups.values() for parameter in group]
        self._scaling = config.precision == "fp16"
        # The loss scale, the updates in a row that were finite, and those that were not.
        self._running = torch.tensor([FIRST_LOSS_SCALE if self._scaling else 1.0, 0.0, 0.0]).to(device.torch)

    def set_rates(self, update: int, progress: float, scores: Sequence[float]) -> None:
        for name, config in self.config.optimizers.items():
            self.rates[name] = config.lr * lr_factor(config.schedule, update, progress, scores)

    def backward(self, loss: Tensor, weight: float) -> None:
        # Adding `loss - loss` turns a non-finite loss into non-finite gradients, which all ranks then see.
        value = loss.detach()
        loss.backward(self._running[0] * self.device.scalar(weight) + (value - value))

    @torch.no_grad()
    def step(self) -> tuple[Tensor, dict[str, Stat]]:
        """Whether the update was made, and what to report of it."""
        gradients = [parameter.grad for parameter in self._parameters if parameter.grad is not None]
        scale = self._running[0]
        norm = self.device.norm(gradients) / scale
        finite = norm < torch.inf
        limit = self.config.clip_norm
        shrink = (limit / (norm + 1e-6)).clamp(max=1) if limit else torch.ones_like(norm)
        torch._foreach_mul_(gradients, shrink / scale)
        for name, optimizer in self.optimizers.items():
            optimizer.param_groups[0]["lr"] = self.device.scalar(self.rates[name])
            _step_if(finite, optimizer)
        self.device.clear_gradients(self.model)
        made = finite.float()
        stats: dict[str, Stat] = {
            "gnorm": Mean(torch.where(finite, norm, 0.0), made),
            "clip": Mean(made * (shrink < 1), made),
            "skipped": Total(1 - made),
            "skipped_in_a_row": Max(self._count(made)),
        }
        return finite, stats | ({"loss_scale": Mean(scale)} if self._scaling else {})

    def _count(self, made: Tensor) -> Tensor:
        """Halve the loss scale after a skip, and double it after a long run without. Returns the skips in a row."""
        scale, good, bad = self._running.unbind()
        good, bad = (good + 1) * made, (bad + 1) * (1 - made)
        if self._scaling:
            doubling = (good >= UPDATES_BEFORE_DOUBLING).float()
            scale, good = scale * (1 + made) / 2 * (1 + doubling), good * (1 - doubling)
        self._running = torch.stack([scale, good, bad])
        return bad

    def state_dict(self) -> dict[str, Any]:
        states = {name: optimizer.state_dict()["state"] for name, optimizer in self.optimizers.items()}
        return {"states": states, "running": self._running, "rates": self.rates}

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        for name, optimizer in self.optimizers.items():
            # The settings stay this device's, so that a run can move between devices.
            optimizer.load_state_dict(optimizer.state_dict() | {"state": stored["states"][name]})
        self._running, self.rates = stored["running"].to(self.device.torch), stored["rates"]


def _make(config: OptimizerConfig, parameters: list[nn.Parameter], device: Device) -> torch.optim.Optimizer:
    if config.type == "muon":
        return Muon(parameters, config.lr, config.momentum, config.weight_decay, device.muon_dtype)
    betas = (config.momentum, config.beta2)
    return torch.optim.AdamW(parameters, config.lr, betas, config.eps, config.weight_decay, **device.adamw_options)


def _step_if(finite: Tensor, optimizer: Any) -> None:
    if isinstance(optimizer, Muon) or optimizer.defaults.get("fused"):
        optimizer.found_inf = (~finite).float()
        optimizer.step()
        return
    # No switch: step, and put the old values back. A tracing device folds this into one select, without copies.
    parameters = optimizer.param_groups[0]["params"]

    def tensors() -> list[Tensor]:
        return [tensor for parameter in parameters for tensor in (parameter, *optimizer.state[parameter].values())]

    before = {id(tensor): tensor.clone() for tensor in tensors()}
    optimizer.step()
    for tensor in tensors():
        tensor.copy_(torch.where(finite, tensor, before.get(id(tensor), 0.0)))  # state that is new started at 0
