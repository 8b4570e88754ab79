"""Which optimizer gets which parameter."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

from torch import nn

from asrpipe.config.optimizer import OptimizerConfig
from asrpipe.errors import InputError, some_of


def assign_parameters(model: nn.Module, configs: Mapping[str, OptimizerConfig]) -> dict[str, list[nn.Parameter]]:
    """The parameters of each optimizer, in the order of `configs`. Each trainable one goes to exactly one of them."""
    unassigned = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    groups = {}
    for optimizer in sorted(configs, key=lambda name: _precedence(configs[name])):
        matched = [name for name, parameter in unassigned.items() if _matches(configs[optimizer], name, parameter)]
        if not matched:
            raise InputError(
                f"train.optimizers.{optimizer}: no parameter is left for it; the model has names such as "
                f"{some_of(dict(model.named_parameters()), 3)}. Change its params, or set it to null."
            )
        groups[optimizer] = [unassigned.pop(name) for name in matched]
    if unassigned:
        raise InputError(f"train.optimizers: none of them takes {some_of(unassigned)}. Add an adamw without params.")
    return {optimizer: groups[optimizer] for optimizer in configs}


def _precedence(config: OptimizerConfig) -> int:
    """A parameter goes to the matching optimizer with the lowest of these numbers, and among equals to the first."""
    if config.params == ["*"]:
        return 1
    if config.params:
        return 0
    if config.type == "muon":
        return 2
    return 3  # an AdamW without patterns takes what is left


def _matches(config: OptimizerConfig, name: str, parameter: nn.Parameter) -> bool:
    is_muon = config.type == "muon"
    if is_muon and (parameter.dim() < 2 or 1 in parameter.shape[:2]):
        return False  # vectors, and filters that see one channel, have nothing to orthogonalise
    default_pattern = "encoder.*" if is_muon else "*"
    return any(fnmatchcase(name, pattern) for pattern in config.params or [default_pattern])
