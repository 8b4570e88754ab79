"""Loading an experiment's config."""

from collections.abc import Sequence

from asrpipe.config.experiment import Config
from asrpipe.config.layers import SHIPPED_CONFIGS, Layer, file_layers, find_config, override_layer, with_kaldi_confs
from asrpipe.config.validation import validate


def load_config(name: str, overrides: Sequence[str] = ()) -> Config:
    """`name` is a YAML path or a shipped config, such as `an4/ctc`."""
    path = find_config(name)
    shipped = path.resolve().is_relative_to(SHIPPED_CONFIGS.resolve())
    title = path.resolve().relative_to(SHIPPED_CONFIGS.resolve()).with_suffix("") if shipped else path.stem
    defaults = Layer("defaults", {"exp_dir": f"exp/{title}"})
    return validate(Config, with_kaldi_confs([defaults, *file_layers(path), override_layer(overrides)], "features"))
