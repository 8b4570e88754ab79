"""Loading an experiment's config."""

from collections.abc import Sequence
from pathlib import Path

from asrpipe.config.experiment import Config
from asrpipe.config.layers import (
    SHIPPED_CONFIGS,
    Layer,
    Overrides,
    file_layers,
    find_config,
    override_layer,
    with_kaldi_confs,
)
from asrpipe.config.unused import warn_about_unused_keys
from asrpipe.config.validation import validate


def load_config(name: str, overrides: Overrides = ()) -> Config:
    """Load a YAML file, or a shipped config such as `an4/ctc`, and warn of the user's keys that have no effect."""
    path = find_config(name)
    title = _shipped_name(path) or path.stem
    files = file_layers(path)
    changes = override_layer(overrides)
    layers = [Layer("defaults", {"exp_dir": f"exp/{title}"}), *files, changes]
    config = validate(Config, with_kaldi_confs(layers, "features"))
    warn_about_unused_keys(config, [*_users_own(files), changes])
    return config


def _shipped_name(path: Path) -> Path | None:
    path, shipped = path.resolve(), SHIPPED_CONFIGS.resolve()
    return path.relative_to(shipped).with_suffix("") if path.is_relative_to(shipped) else None


def _users_own(layers: Sequence[Layer]) -> list[Layer]:
    return [layer for layer in layers if not _shipped_name(Path(layer.source))]
