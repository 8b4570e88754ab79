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

INITIAL_LOSS_SCALE = 2.0**14
UPDATES_BEFORE_DOUBLING = 1000
_CLIP_EPS = 1e-6  # as in torch's clip_grad_norm_


class Optimizers:
    """All the optimizers of a model, which share one loss scale and one gradient clipping, and step together.

    Reading a value from the device would stall it, so the decisions here are arithmetic on tensors of 0 or 1.
    """

    def __init__(self, model: nn.Module, config: TrainConfig, device: Device) -> None:
        self.model = model
        self.config = config
        self.device = device
        groups = assign_parameters(model, config.optimizers)
        self.optimizers = {
            name: _make_optimizer(config.optimizers[name], parameters, device) for name, parameters in groups.items()
        }
        self.rates: dict[str, float] = {}  # each optimizer's current learning rate
        self._parameters = [parameter for group in groups.values() for parameter in group]
        self._scales_loss = config.precision == "fp16"
        loss_scale = INITIAL_LOSS_SCALE if self._scales_loss else 1.0
        # [3]: the loss scale, the number of finite updates in a row, and the number of skipped updates in a row.
        self._scaler_state = torch.tensor([loss_scale, 0.0, 0.0]).to(device.torch)

    @property
    def _loss_scale(self) -> Tensor:
        return self._scaler_state[0]

    def set_rates(self, update: int, progress: float, scores: Sequence[float]) -> None:
        """Set the learning rates of the next step. The arguments are those of `lr_factor`."""
        for name, config in self.config.optimizers.items():
            self.rates[name] = config.lr * lr_factor(config.schedule, update, progress, scores)

    def backward(self, loss: Tensor, weight: float) -> None:
        """Accumulate the gradients of `weight * loss`, multiplied by the loss scale."""
        value = loss.detach()
        factor = self._loss_scale * self.device.scalar(weight)
        # This turns a non-finite loss into non-finite gradients, which all ranks then see.
        zero_or_nan = value - value
        loss.backward(factor + zero_or_nan)

    @torch.no_grad()
    def step(self) -> tuple[Tensor, dict[str, Stat]]:
        """Unscale and clip the gradients, and update the parameters if they are finite.

        Returns a boolean tensor that says whether the update was made, and the statistics to report.
        """
        gradients = [parameter.grad for parameter in self._parameters if parameter.grad is not None]
        loss_scale = self._loss_scale
        norm = self.device.norm(gradients) / loss_scale
        finite = norm < torch.inf
        clip_factor = self._clip_factor(norm)
        torch._foreach_mul_(gradients, clip_factor / loss_scale)
        for name, optimizer in self.optimizers.items():
            optimizer.param_groups[0]["lr"] = self.device.scalar(self.rates[name])
            _step_if(finite, optimizer)
        self.device.clear_gradients(self.model)

        applied = finite.float()
        stats: dict[str, Stat] = {
            "gnorm": Mean(torch.where(finite, norm, 0.0), applied),
            "clip": Mean(applied * (clip_factor < 1), applied),
            "skipped": Total(1 - applied),
        }
        skipped_in_a_row = self._update_scaler(applied)
        stats["skipped_in_a_row"] = Max(skipped_in_a_row)
        if self._scales_loss:
            stats["loss_scale"] = Mean(loss_scale)
        return finite, stats

    def _clip_factor(self, norm: Tensor) -> Tensor:
        """Return the factor, at most 1, that brings gradients of this norm down to `clip_norm`."""
        if not self.config.clip_norm:
            return torch.ones_like(norm)
        return (self.config.clip_norm / (norm + _CLIP_EPS)).clamp(max=1)

    def _update_scaler(self, applied: Tensor) -> Tensor:
        """Count an update, which was `applied` (1) or skipped (0), and return the number of skips in a row.

        With fp16, a skip halves the loss scale, and a long run without one doubles it.
        """
        loss_scale, finite_in_a_row, skipped_in_a_row = self._scaler_state.unbind()
        finite_in_a_row = (finite_in_a_row + 1) * applied
        skipped_in_a_row = (skipped_in_a_row + 1) * (1 - applied)
        if self._scales_loss:
            doubling = (finite_in_a_row >= UPDATES_BEFORE_DOUBLING).float()
            loss_scale = loss_scale * (1 + applied) / 2
            loss_scale = loss_scale * (1 + doubling)
            finite_in_a_row = finite_in_a_row * (1 - doubling)
        self._scaler_state = torch.stack([loss_scale, finite_in_a_row, skipped_in_a_row])
        return skipped_in_a_row

    def state_dict(self) -> dict[str, Any]:
        states = {name: optimizer.state_dict()["state"] for name, optimizer in self.optimizers.items()}
        return {"states": states, "running": self._scaler_state, "rates": self.rates}

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        for name, optimizer in self.optimizers.items():
            # The settings stay this device's, so that a run can move between devices.
            optimizer.load_state_dict(optimizer.state_dict() | {"state": stored["states"][name]})
        self._scaler_state = stored["running"].to(self.device.torch)
        self.rates = stored["rates"]


def _make_optimizer(config: OptimizerConfig, parameters: list[nn.Parameter], device: Device) -> torch.optim.Optimizer:
    if config.type == "muon":
        return Muon(parameters, config.lr, config.momentum, config.weight_decay, device.muon_dtype)
    betas = (config.momentum, config.beta2)
    return torch.optim.AdamW(parameters, config.lr, betas, config.eps, config.weight_decay, **device.adamw_options)


def _step_if(finite: Tensor, optimizer: Any) -> None:
    """Step the optimizer, but leave its parameters and its state as they were unless `finite` is true."""
    if isinstance(optimizer, Muon) or optimizer.defaults.get("fused"):
        optimizer.found_inf = (~finite).float()
        optimizer.step()
        return
    # This optimizer ignores `found_inf`, so step and then put the old values back. A tracing device folds that into
    # one select, without copies.
    old_values = {id(tensor): tensor.clone() for tensor in _parameters_and_state(optimizer)}
    optimizer.step()
    for tensor in _parameters_and_state(optimizer):
        old_value = old_values.get(id(tensor), 0.0)  # state that this step created started at 0
        tensor.copy_(torch.where(finite, tensor, old_value))


def _parameters_and_state(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    tensors = []
    for parameter in optimizer.param_groups[0]["params"]:
        tensors.append(parameter)
        tensors.extend(optimizer.state[parameter].values())
    return tensors
