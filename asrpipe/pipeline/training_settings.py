"""The settings that decide what a training run computes, and how they are compared with those of an earlier run."""

from asrpipe.config.data import DataConfig
from asrpipe.config.experiment import Config
from asrpipe.config.features import FeaturesConfig
from asrpipe.config.model import ModelConfig
from asrpipe.config.train import OPERATIONAL_KEYS, TrainConfig
from asrpipe.plugins.source import PluginCode
from asrpipe.recognition.experiment import CODE_INPUT, code_inputs
from asrpipe.workflow.record import Inputs, changes

VERSION_INPUT = "version of train"


def training_settings(config: Config, code: PluginCode, init: str | None) -> Inputs:
    """`init` stands for the content of the checkpoint that `train.init` names."""
    folding = config.align.model_dump(include={"fold_positions", "fold_stress"})
    return {
        "seed": config.seed,
        "data.channel": config.data.channel,
        **_round_settings(config.data),
        "features": config.features.model_dump(mode="json"),
        "model": config.model.model_dump(mode="json"),
        "train": _train_settings(config.train) | {"init": init},
        "align": folding if config.model.needs_alignments else None,
        CODE_INPUT: code_inputs(code),
    }


def changed_settings(recorded: Inputs, current: Inputs) -> dict[str, str]:
    """Describe each key of `current` whose recorded value differs. A key that was never recorded cannot differ."""
    recorded = _with_later_defaults(recorded)
    common = [key for key in current if key in recorded and key != CODE_INPUT]
    changed = changes({key: recorded[key] for key in common}, {key: current[key] for key in common})
    if CODE_INPUT in recorded and not any(key.startswith("model.") for key in changed):  # else other code only follows
        for module in changes(recorded[CODE_INPUT], current[CODE_INPUT]):
            changed[f"{CODE_INPUT}.{module}"] = f"the {CODE_INPUT} in the module {module}"
    if "train.best_mode" in changed and CODE_INPUT not in recorded and recorded["train"]["best_mode"] == "min":
        changed["train.best_mode"] = (
            f"train.best_mode (release 0.1 kept the epochs with the lowest {recorded['train']['best_metric']}; "
            "to keep that choice, add train.best_mode=min)"
        )
    return changed


def _with_later_defaults(recorded: Inputs) -> Inputs:
    """A key that was added after a run began had its default value in that run."""
    return (
        _round_settings(DataConfig(train="any"))
        | recorded
        | {
            VERSION_INPUT: recorded.get(VERSION_INPUT, 1),
            "features": FeaturesConfig(**recorded["features"]).model_dump(mode="json"),
            "model": ModelConfig(**recorded["model"]).model_dump(mode="json"),
            "train": _train_settings(TrainConfig(**recorded["train"])) | {"init": recorded["train"]["init"]},
        }
    )


def _round_settings(data: DataConfig) -> Inputs:
    """How the training set is prepared. The sets and the teacher may move, so their content counts elsewhere."""
    return {
        "data.clean": data.clean,
        "the number of sets in data.untranscribed": len(data.untranscribed),
        "whether data.teacher is set": data.has_rounds and data.teacher is not None,
        "data.rounds": data.rounds if data.has_rounds else 1,
    }


def _train_settings(config: TrainConfig) -> Inputs:
    settings = config.model_dump(mode="json", exclude=set(OPERATIONAL_KEYS))
    if config.best_mode == "auto":  # spelled out, so that naming the usual direction is not a change
        settings["best_mode"] = "max" if config.best_metric.endswith("accuracy") else "min"
    if config.augment:  # the folders may move, so they count by their content
        settings["augment"] |= {
            key: ["given"] if settings["augment"][key] else [] for key in ("noise_dirs", "room_dirs")
        }
    return settings
