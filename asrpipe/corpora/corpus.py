"""What the pipeline needs of a corpus."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from asrpipe.config.data import CorpusConfig
from asrpipe.errors import InputError, nearest
from asrpipe.kaldi.datadir import DataDir, Recording, Segment

AUDIO_SUFFIXES = (".flac", ".wav", ".opus")


class Utterance(NamedTuple):
    id: str
    speaker: str
    audio: str
    text: str


class Corpus(ABC):
    files: tuple[str, ...] = ()
    """What a config can name as `corpus:NAME`."""
    downloads: tuple[str, ...] = ()
    """The same, for files that are published apart from the audio."""
    note = ""
    """Said beside every result."""

    def __init__(self, config: CorpusConfig, home: Path) -> None:
        self.config = config
        self.home = home  # in the cache; used only if the config gives no root

    @abstractmethod
    def subsets(self) -> list[str]:
        """The subsets that are there, or that can be fetched."""

    @abstractmethod
    def folder(self, subset: str) -> Path:
        """Where a subset lies. `fetch` makes the folder appear only when it is whole."""

    @abstractmethod
    def fetch(self, subset: str) -> None: ...

    @abstractmethod
    def utterances(self, subset: str) -> Iterable[Utterance]: ...

    def file_text(self, name: str) -> str:
        """The content of one of `files`."""
        raise NotImplementedError

    def url_of(self, name: str) -> str:
        """Of one of `downloads`."""
        raise NotImplementedError

    def download_path(self, name: str) -> Path:
        root = self.config.root
        return root / name if root and (root / name).is_file() else self.home / name

    def check_subset(self, subset: str, key: str) -> None:
        root = self.config.root
        if root and not root.is_dir():
            raise InputError(f"corpus.root: there is no folder {root}. Correct it, or leave it out to download.")
        if not (subsets := self.subsets()):
            raise InputError(f"corpus.root: {root} does not hold {self.config.name} in its published layout.")
        if subset not in subsets:
            raise InputError(
                f"{key}: {root or self.config.name} has no subset '{subset}'. It has {', '.join(subsets)}. "
                f"For a data directory, write a path such as ./{subset}."
            )

    def check_file(self, name: str, key: str) -> None:
        if name not in (known := self.files + self.downloads):
            advice = nearest(name, known) if known else "Give a path."
            raise InputError(f"{key}: the corpus {self.config.name} has no file '{name}'. {advice}")

    def read(self, *subsets: str) -> DataDir:
        utterances: list[Utterance] = []
        for subset in subsets:
            if not (found := list(self.utterances(subset))):
                raise InputError(f"{self.folder(subset)}: the subset '{subset}' has no utterances. Check corpus.root.")
            utterances += found
        utterances.sort()
        recordings = [Recording(u.id, u.audio, [Segment(u.id)]) for u in utterances]
        return DataDir(recordings, {u.id: u.speaker for u in utterances}, {u.id: u.text for u in utterances})


def find_audio(stem: Path | str, place: str) -> str:
    for suffix in AUDIO_SUFFIXES:
        if os.path.exists(path := f"{stem}{suffix}"):
            return path
    raise InputError(f"{place}: there is no {stem}.flac, .wav or .opus. Restore the audio, or remove this line.")
