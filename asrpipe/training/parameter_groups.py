"""Which optimizer gets which parameter."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

from torch import nn

from asrpipe.config.optimizer import OptimizerConfig
from asrpipe.errors import InputError, some_of


def assign_parameters(model: nn.Module, configs: Mapping[str, OptimizerConfig]) -> dict[str, list[nn.Parameter]]:
    left = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    groups = {}
    for name, config in sorted(configs.items(), key=lambda entry: _turn(entry[1])):
        taken = [key for key, parameter in left.items() if _wants(config, key, parameter)]
        if not taken:
            raise InputError(
                f"train.optimizers.{name}: no parameter is left for it; the model has names such as "
                f"{some_of(dict(model.named_parameters()), 3)}. Change its params, or set it to null."
            )
        groups[name] = [left.pop(key) for key in taken]
    if left:
        raise InputError(f"train.optimizers: none of them takes {some_of(left)}. Add an adamw without params.")
    return {name: groups[name] for name in configs}


def _turn(config: OptimizerConfig) -> tuple[bool, ...]:
    """Patterns choose first, and a lone `*` last of them; then Muon. An AdamW without patterns takes what is left."""
    return not config.params, config.params == ["*"], not config.params and config.type != "muon"


def _wants(config: OptimizerConfig, name: str, parameter: nn.Parameter) -> bool:
    if config.type == "muon" and (parameter.dim() < 2 or 1 in parameter.shape[:2]):
        return False  # vectors, and filters that see one channel, have nothing to orthogonalise
    patterns = config.params or ["encoder.*" if config.type == "muon" else "*"]
    return any(fnmatchcase(name, pattern) for pattern in patterns)
