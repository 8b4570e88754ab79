"""The model that checks transcripts and makes new ones for a round of training."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from asrpipe.config.features import AUDIO
from asrpipe.errors import InputError
from asrpipe.layout import PUBLISHED_PREFIX, ExperimentFolder, checkpoint_of
from asrpipe.recognition.exported import DESCRIPTION, is_exported
from asrpipe.workflow.record import Inputs, hash_of_files

if TYPE_CHECKING:
    from asrpipe.recognition.system import TrainedSystem

TEACHER_KEY = "data.teacher"


@dataclass(frozen=True)
class Teacher:
    """The MODEL that `data.teacher` names, or else the folder of the round before."""

    model: str
    is_earlier_round: bool
    device: str

    def reads(self) -> list[Path]:
        folder = ExperimentFolder(Path(self.model))
        return [folder.final_checkpoint, folder.scoring] if self.is_earlier_round else []

    def identity(self) -> Inputs:
        """What stands for it among a task's inputs. There is nothing for a model that is no longer there."""
        if self.model.startswith(PUBLISHED_PREFIX):
            return {TEACHER_KEY: self.model}
        weights = self._weights
        if not weights.is_file():
            return {}
        identity = {"the earlier round" if self.is_earlier_round else TEACHER_KEY: hash_of_files(weights)}
        experiment = ExperimentFolder.of_checkpoint(weights)
        if experiment and experiment.scored_results.exists():  # they change with the decoders and their weights
            identity["the teacher's decoders"] = hash_of_files(experiment.scored_results)
        return identity

    @property
    def _weights(self) -> Path:
        """The file that changes whenever its network does."""
        path = Path(self.model)
        if is_exported(path):
            return (path if path.is_dir() else path.parent) / DESCRIPTION
        try:
            return checkpoint_of(path)
        except InputError:  # its checkpoints are gone
            return path

    def load(self) -> "TrainedSystem":
        from asrpipe.inference.loading import load_system

        device = "cpu" if is_exported(Path(self.model)) else self.device
        return load_system(self.model, device, trust_model=self.is_earlier_round)

    def check(self, must_transcribe: bool) -> None:
        """Refuse a model of the user's that cannot do the work."""
        if self.is_earlier_round:
            return
        try:
            system = self.load()
            system.require_code()
            if system.config.features.streams != [AUDIO]:
                raise InputError(f"{system.name} was trained on scp files. Name a model that reads audio.")
            if not must_transcribe:
                system.require_frame_scores("checking transcripts")
            elif system.choose_decoder().config.gives_phones(system.config.score_kind):
                raise InputError(f"{system.name} gives phones, not words. Name a model that has its graph.")
        except InputError as error:
            raise InputError(f"{TEACHER_KEY}: {error}") from None
