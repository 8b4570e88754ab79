"""A MODEL with torch behind it: a checkpoint, an experiment's folder, or a published model."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from asrpipe.config.section import absolute
from asrpipe.devices.ranks import Ranks
from asrpipe.devices.selection import open_device
from asrpipe.inference.checkpoint import Checkpoint, build_model, card_of, read_checkpoint
from asrpipe.inference.published import convert_published
from asrpipe.inference.published_whisper import SampleRows
from asrpipe.inference.torch_scorer import TorchScorer
from asrpipe.inference.unrecorded_code import check_unrecorded_code
from asrpipe.layout import PUBLISHED_PREFIX, ExperimentFolder, checkpoint_of
from asrpipe.plugins.loader import ClassLoader
from asrpipe.recognition.system import TrainedSystem


@dataclass(frozen=True)
class CheckpointModel:
    """The checkpoint that a MODEL stands for. `path` is None for a published model, which is converted in memory."""

    name: str
    checkpoint: Checkpoint
    path: Path | None

    @classmethod
    def read(cls, model: Path) -> Self:
        path = checkpoint_of(model)
        links_into_experiment = path.is_symlink() and ExperimentFolder.of_checkpoint(path.resolve())
        return cls(str(path), read_checkpoint(path), path.resolve() if links_into_experiment else absolute(path))

    @classmethod
    def published(cls, name: str) -> Self:
        return cls(name, convert_published(name.removeprefix(PUBLISHED_PREFIX)), None)

    @property
    def step(self) -> int:
        return self.checkpoint["step"]

    @property
    def epoch(self) -> int:
        return self.checkpoint["epoch"]

    @property
    def short_name(self) -> str:
        """A name that is fit for a file, such as `final` or `facebook--wav2vec2-base-960h`."""
        if self.path:
            return self.path.stem
        path = Path(self.name.removeprefix(PUBLISHED_PREFIX))
        return "--".join(part for part in path.parts[-2:] if part not in (path.anchor, ".."))

    def system(self, device: str = "auto", trust_model: bool = False) -> TrainedSystem:
        system = self._assemble(device, trust_model)
        if experiment := system.experiment:
            final = experiment.folder.final_checkpoint
            check_unrecorded_code(system, lambda: self.read(final)._assemble(device, trust_model))
        return system

    def _assemble(self, device: str, trust_model: bool) -> TrainedSystem:
        card = card_of(self.checkpoint)
        if card.config.is_published_whisper:  # its network runs in its decoder
            decoders = {key: value.model_copy(update={"device": device}) for key, value in card.config.decoders.items()}
            card = replace(card, config=card.config.model_copy(update={"decoders": decoders}))
            return TrainedSystem.assemble(self.name, card, lambda loader: SampleRows(), folder=None)

        def make_scorer(loader: ClassLoader) -> TorchScorer:
            opened = open_device(device, Ranks())
            return TorchScorer(build_model(card, loader, self.checkpoint["model"]).to(opened.torch), opened)

        folder = ExperimentFolder.of_checkpoint(self.path) if self.path else None
        return TrainedSystem.assemble(self.name, card, make_scorer, folder, trust_model)
