"""Stage 1: the noises and rooms of `train.augment`, so that a bad folder is refused long before training."""

from dataclasses import dataclass
from pathlib import Path

from asrpipe.audio.sound_folders import SoundFolders
from asrpipe.config.features import ExtractionConfig
from asrpipe.features.store import stored_options
from asrpipe.features.surroundings import Surroundings
from asrpipe.files import write_text
from asrpipe.pipeline.plan import Plan
from asrpipe.workflow.record import Inputs, hash_of, hash_of_files, inputs_of
from asrpipe.workflow.task import Context, Storage, Task

_CONTENT = "content"  # a hash of the user's files


@dataclass
class Augmentation(Task):
    """The `Surroundings` that training draws from: the user's recordings, or simulated ones."""

    stage = "features"
    storage = Storage.LINKED

    options: ExtractionConfig
    noises: SoundFolders
    rooms: SoundFolders

    def reads(self) -> list[Path]:
        return []

    def inputs(self) -> Inputs:
        folders = {sounds.key: hash_of(sounds.identity()) for sounds in (self.noises, self.rooms)}
        return folders | {"features": self.options.model_dump()}

    def build(self, folder: Path, context: Context) -> None:
        rate = self.options.sample_frequency
        Surroundings.of(self.options, self.noises.read(rate), self.rooms.read(rate)).save(folder)
        write_text(folder / _CONTENT, hash_of([hash_of_files(*sounds.files()) for sounds in (self.noises, self.rooms)]))


def recorded_sounds(folder: Path) -> str:
    """What stands for the user's noises and rooms in this task's output, wherever their files lie."""
    return (folder / _CONTENT).read_text("utf-8")


def suits_features(folder: Path, features: Path) -> bool:
    """Whether this task's output was made for the options of some stored features."""
    return inputs_of(folder)["features"] == stored_options(features).model_dump(exclude={"streams"})


def add_tasks(plan: Plan) -> None:
    features, augment = plan.config.features, plan.config.train.augment
    if augment is None or not features.are_log_mel_energies:
        return
    options = ExtractionConfig(**features.stored.model_dump(exclude={"streams"}))
    noises = SoundFolders(augment.noise_dirs, "train.augment.noise_dirs")
    rooms = SoundFolders(augment.room_dirs, "train.augment.room_dirs")
    plan.tasks.add(Augmentation(plan.folder.augmentation, options, noises, rooms))
