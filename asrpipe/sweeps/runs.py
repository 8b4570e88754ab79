"""The runs of a sweep: each one's settings, folder and config."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

from asrpipe.config.experiment import Config
from asrpipe.config.layers import Layer, joined_overrides, override_layer, plain_value
from asrpipe.config.load import experiment_dir, load_config
from asrpipe.config.unused import is_under
from asrpipe.errors import InputError
from asrpipe.files import digest
from asrpipe.layout import ExperimentFolder

MAX_RUNS = 200
_PLAIN_NAME = re.compile(r"[a-z0-9._+-]{1,120}")  # safe for a shell, for Kaldi, and where letter case does not count
_NAME_LENGTH = 80


@dataclass(frozen=True)
class SweepRun:
    """One experiment of a sweep. `settings` has its value of each varied key."""

    settings: dict[str, Any]
    config: Config

    @property
    def folder(self) -> ExperimentFolder:
        return ExperimentFolder(self.config.exp_dir)

    @property
    def name(self) -> str:
        return self.config.exp_dir.name


def plan_runs(config: str, vary: Mapping[str, Any], overrides: Layer) -> list[SweepRun]:
    """A run for each combination, in which the last key varies fastest. The first that is not valid is refused."""
    values = {key: _checked_values(key, listed) for key, listed in vary.items()}
    if not values:
        raise InputError("a sweep needs a key to vary. Give one, such as --vary 'seed=[0, 1, 2]'.")
    if (count := math.prod(map(len, values.values()))) > MAX_RUNS:
        raise InputError(f"these are {count:,} runs, and the limit is {MAX_RUNS}. Vary fewer keys or values.")
    root = experiment_dir(config, overrides)
    if ExperimentFolder(root).has_run:
        raise InputError(f"{root} is an experiment, whose results the sweep's would replace. Set another exp_dir.")
    runs = []
    for combination in product(*values.values()):
        settings = dict(zip(values, combination, strict=True))
        own = override_layer(settings | {"exp_dir": root / _folder_name(settings)})
        try:
            runs.append(SweepRun(settings, load_config(config, joined_overrides(overrides, own))))
        except InputError as error:
            raise InputError(f"with {describe(settings)}: {error}") from None
    return runs


def describe(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={as_text(value)}" for key, value in settings.items())


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, sort_keys=True)


def _checked_values(key: str, listed: Any) -> list[Any]:
    if is_under(key, ["exp_dir"]):
        raise InputError("exp_dir cannot be varied. Each run gets a folder of its own below it.")
    values = plain_value(listed, key)
    if not isinstance(values, list) or not values:
        raise InputError(f"{key}: expected a list of the values to try, such as '{key}=[a, b]', but got {listed!r}.")
    if len(set(map(as_text, values))) < len(values):
        raise InputError(f"{key}: a value is listed twice. List each once.")
    return values


def _folder_name(settings: Mapping[str, Any]) -> str:
    """It follows from the run's own settings alone, so that more values, or another order, leave it as it is."""
    name = "__".join(f"{key}-{as_text(settings[key])}" for key in sorted(settings))
    if _PLAIN_NAME.fullmatch(name):
        return name
    readable = re.sub(r"[^A-Za-z0-9._+]+", "-", name).strip("-")
    return f"{readable[:_NAME_LENGTH]}-{digest(name)[:8]}"
