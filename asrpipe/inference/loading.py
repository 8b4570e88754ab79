"""From a command's MODEL to a trained system. torch is loaded only for a model that needs it."""

import os
from pathlib import Path
from typing import Protocol

from asrpipe.errors import InputError, require_full_install
from asrpipe.layout import PUBLISHED_PREFIX, checkpoint_of
from asrpipe.recognition.exported import ExportedModel, is_exported
from asrpipe.recognition.system import TrainedSystem


class LoadedModel(Protocol):
    """What a MODEL stands for, before a device is chosen."""

    @property
    def name(self) -> str:
        """For messages."""

    @property
    def short_name(self) -> str:
        """A name that is fit for a file."""

    @property
    def path(self) -> Path | None:
        """The file that it can be loaded from again, and that changes whenever it does. A published model has none."""

    @property
    def step(self) -> int:
        """The updates that it was trained for."""

    @property
    def epoch(self) -> int:
        """The whole epochs that it was trained for."""

    def system(self, device: str = "auto", trust_model: bool = False) -> TrainedSystem:
        """The model with its decoders."""


def load_model(model: str | os.PathLike[str]) -> LoadedModel:
    """`model` is a checkpoint, an experiment's folder, an exported folder, or `hf:NAME`."""
    if not isinstance(model, str | os.PathLike):
        raise InputError(f"a model is a path or hf:NAME, but got {model!r}. For an Experiment, give its exp_dir.")
    name = os.fspath(model)
    path = Path(name).expanduser()
    is_published = name.startswith(PUBLISHED_PREFIX)
    if not is_published and is_exported(path):
        return ExportedModel.read(path)
    if not is_published and not checkpoint_of(path).exists():
        raise InputError(f"{path}: there is no such model. Check the path.")
    require_full_install(f"{name} is not an exported model, so it")
    from asrpipe.inference.checkpoint_model import CheckpointModel

    return CheckpointModel.published(name) if is_published else CheckpointModel.read(path)


def load_system(model: str | os.PathLike[str], device: str = "auto", trust_model: bool = False) -> TrainedSystem:
    return load_model(model).system(device, trust_model)
