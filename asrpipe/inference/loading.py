"""From a command's MODEL to a trained system with torch behind it."""

import os
from dataclasses import dataclass
from pathlib import Path

from asrpipe.config.section import absolute
from asrpipe.devices.ranks import Ranks
from asrpipe.devices.selection import open_device
from asrpipe.errors import InputError
from asrpipe.inference.checkpoint import Checkpoint, build_model, card_of, read_checkpoint
from asrpipe.inference.published import convert_published
from asrpipe.inference.torch_scorer import TorchScorer
from asrpipe.inference.unrecorded_code import check_unrecorded_code
from asrpipe.layout import ExperimentFolder, checkpoint_of
from asrpipe.plugins.loader import ClassLoader
from asrpipe.recognition.system import TrainedSystem

PUBLISHED_PREFIX = "hf:"


@dataclass(frozen=True)
class LoadedModel:
    """The checkpoint that a MODEL stands for. `path` is None for a published model, which is converted in memory."""

    name: str
    checkpoint: Checkpoint
    path: Path | None

    @property
    def short_name(self) -> str:
        """A name that is fit for a file, such as `final` or `facebook--wav2vec2-base-960h`."""
        if self.path:
            return self.path.stem
        parts = Path(self.name.removeprefix(PUBLISHED_PREFIX)).parts[-2:]
        return "--".join(part for part in parts if part not in ("/", ".."))

    def system(self, device: str = "auto", trust_model: bool = False) -> TrainedSystem:
        system = self._assemble(device, trust_model)
        if experiment := system.experiment:
            final = experiment.folder.final_checkpoint
            check_unrecorded_code(system, lambda: load_model(final)._assemble(device, trust_model))
        return system

    def _assemble(self, device: str, trust_model: bool) -> TrainedSystem:
        card = card_of(self.checkpoint)

        def make_scorer(loader: ClassLoader) -> TorchScorer:
            opened = open_device(device, Ranks())
            return TorchScorer(build_model(card, loader, self.checkpoint["model"]).to(opened.torch), opened)

        folder = ExperimentFolder.of_checkpoint(self.path) if self.path else None
        return TrainedSystem.assemble(self.name, card, make_scorer, folder, trust_model)


def load_model(model: str | os.PathLike[str]) -> LoadedModel:
    """`model` is a checkpoint, an experiment's folder, or `hf:NAME`."""
    if not isinstance(model, str | os.PathLike):
        raise InputError(f"a model is a path or hf:NAME, but got {model!r}. For an Experiment, give its exp_dir.")
    name = os.fspath(model)
    if name.startswith(PUBLISHED_PREFIX):
        return LoadedModel(name, convert_published(name.removeprefix(PUBLISHED_PREFIX)), None)
    path = checkpoint_of(Path(name).expanduser())
    links_into_experiment = path.is_symlink() and ExperimentFolder.of_checkpoint(path.resolve())
    return LoadedModel(str(path), read_checkpoint(path), path.resolve() if links_into_experiment else absolute(path))


def load_system(model: str | os.PathLike[str], device: str = "auto", trust_model: bool = False) -> TrainedSystem:
    return load_model(model).system(device, trust_model)
