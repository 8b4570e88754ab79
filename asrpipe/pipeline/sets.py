"""The sets that a config names: where each comes from, what it is called, and the dev set that may be held out."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

from asrpipe.config.data import DataConfig
from asrpipe.config.section import is_bare_name
from asrpipe.datadirs.held_out import HeldOut, hold_out
from asrpipe.datadirs.sources import Role, locate_set, set_name
from asrpipe.errors import InputError
from asrpipe.kaldi.datadir import DataDir

DEV_SHARE = 0.1
MAX_DEV_UTTERANCES = 1000
MIN_DEV_GROUPS = 5  # with fewer speakers or recordings, training would miss even one of them


class SetSource(NamedTuple):
    """A set as the user names it."""

    source: str  # the absolute path of a data directory or a manifest, or the name of a corpus's subset
    key: str  # where the user named it, for messages
    name: str  # in the experiment's folder and its results
    part: Literal["whole", "held out", "rest"] = "whole"
    pipes_refusal: str | None = None  # if its commands may not run, the reason

    @classmethod
    def of(cls, source: str, key: str, role: Role = "test") -> "SetSource":
        """If the source is a folder with several splits, the role picks one."""
        if is_bare_name(source):
            return cls(source, key, name=source)
        path = locate_set(Path(source), role)
        return cls(str(path), key, set_name(path))

    def is_same_set(self, other: "SetSource") -> bool:
        return (self.source, self.part) == (other.source, other.part)


class ConfiguredSets(NamedTuple):
    """The sets of the `data` section."""

    train: SetSource
    dev: SetSource
    tests: list[SetSource]
    untranscribed: list[SetSource]


def configured_sets(data: DataConfig) -> ConfiguredSets:
    """Without `data.dev`, the training set is cut in two. The parts have the names that Kaldi's recipes give them."""
    train = SetSource.of(data.train, "data.train", "train")
    dev = SetSource.of(data.dev, "data.dev", "dev") if data.dev else train
    tests = [SetSource.of(source, "data.test") for source in data.test]
    train, dev, *tests = with_distinct_names([train, dev, *tests])
    if data.dev is None:
        dev = train._replace(name=f"{train.name}_dev", part="held out")
        train = train._replace(name=f"{train.name}_nodev", part="rest")
    untranscribed = [
        SetSource.of(source, "data.untranscribed", "train")._replace(name=f"untranscribed{position}")
        for position, source in enumerate(data.untranscribed, start=1)
    ]
    return ConfiguredSets(train, dev, tests, untranscribed)


def name_in_round(train: SetSource, number: int) -> str:
    """The name of the training set once it has been prepared for a round of cleaning or self-training."""
    return f"{train.name}_round{number}"


def with_distinct_names(sets: Sequence[SetSource]) -> list[SetSource]:
    """Manifests of one name, such as WeNet's train/data.list and dev/data.list, are told apart by their folders."""
    sources_by_name = Counter(name for name, _ in {(origin.name, origin.source) for origin in sets})

    def renamed(origin: SetSource) -> SetSource:
        path = Path(origin.source)
        if sources_by_name[origin.name] == 1 or not path.is_file():
            return origin
        return origin._replace(name=f"{path.parent.name}_{origin.name}")

    return list(map(renamed, sets))


def choose_dev(data: DataDir) -> HeldOut:
    """The dev set of an experiment that names none. It does not depend on `seed`, so that runs can be compared."""
    if data.machine_transcribed:
        if len(data.speakers) - len(data.machine_transcribed) < 2:
            raise InputError("a model has made the transcripts of data.train, so none can be held out. Set data.dev.")
        data = subset(data, data.speakers.keys() - data.machine_transcribed)
    recording_of = {utterance: utterance for utterance in data.speakers}
    for recording in data.recordings:
        recording_of.update({segment.utterance: recording.id for segment in recording.segments})
    share = min(DEV_SHARE, MAX_DEV_UTTERANCES / len(data.speakers))
    return hold_out(data.speakers, recording_of, share, seed=0, min_groups=MIN_DEV_GROUPS)


def subset(data: DataDir, utterances: Collection[str]) -> DataDir:
    """The set with only these utterances, and their recordings and speakers."""
    speakers = {utterance: speaker for utterance, speaker in data.speakers.items() if utterance in utterances}
    recordings = [
        recording._replace(segments=[segment for segment in recording.segments if segment.utterance in utterances])
        for recording in data.recordings
    ]
    matrices = {}
    for name, table in data.matrices.items():
        keys = set(speakers.values()) if name == "cmvn.scp" else utterances
        matrices[name] = {key: entry for key, entry in table.items() if key in keys}
    return replace(
        data,
        recordings=[recording for recording in recordings if recording.segments],
        speakers=speakers,
        text=data.text and {utterance: data.text[utterance] for utterance in speakers},
        matrices=matrices,
        machine_transcribed=data.machine_transcribed.intersection(speakers),
    )
