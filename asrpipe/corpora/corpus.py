"""The base class of corpora: what the pipeline needs to fetch one, and to read it as a data directory."""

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
    """One whole sound file of a corpus, with its speaker and its transcript."""

    id: str
    speaker: str
    audio: str
    """The path of the sound file."""
    text: str


class Corpus(ABC):
    """A published speech corpus, made of named subsets such as `train` or `dev-clean`.

    It is read from `config.root` if that is set. Otherwise each subset is fetched into `cache_folder` when needed.
    """

    files: tuple[str, ...] = ()
    """The files, such as a lexicon, that come with the audio. A config names one as `corpus:NAME`."""
    downloads: tuple[str, ...] = ()
    """The files that a config names in the same way, but that are published apart from the audio."""
    note = ""
    """A caveat that is printed beside every result."""

    def __init__(self, config: CorpusConfig, cache_folder: Path) -> None:
        self.config = config
        self.cache_folder = cache_folder

    @abstractmethod
    def subsets(self) -> list[str]:
        """The subsets that are there, or that can be fetched."""

    @abstractmethod
    def folder(self, subset: str) -> Path:
        """The folder that holds the subset, or that will hold it once it is fetched."""

    @abstractmethod
    def fetch(self, subset: str) -> None:
        """Download or generate the subset. Its folder must appear only when it is complete."""

    @abstractmethod
    def utterances(self, subset: str) -> Iterable[Utterance]:
        """The utterances of a subset that is on disk, in any order."""

    def file_text(self, name: str) -> str:
        """The content of one of `files`."""
        raise NotImplementedError

    def url_of(self, name: str) -> str:
        """The URL of one of `downloads`."""
        raise NotImplementedError

    def download_path(self, name: str) -> Path:
        """Where one of `downloads` is kept: in the user's copy of the corpus if it is there, else in the cache."""
        root = self.config.root
        if root and (root / name).is_file():
            return root / name
        return self.cache_folder / name

    def check_subset(self, subset: str, key: str) -> None:
        """Raise an InputError unless the corpus has the subset, which the config key `key` asked for."""
        root = self.config.root
        if root and not root.is_dir():
            raise InputError(f"corpus.root: there is no folder {root}. Correct it, or leave it out to download.")
        subsets = self.subsets()
        if not subsets:
            raise InputError(f"corpus.root: {root} does not hold {self.config.name} in its published layout.")
        if subset not in subsets:
            raise InputError(
                f"{key}: {root or self.config.name} has no subset '{subset}'. It has {', '.join(subsets)}. "
                f"For a data directory, write a path such as ./{subset}."
            )

    def check_file(self, name: str, key: str) -> None:
        """Raise an InputError unless the corpus has the file, which the config key `key` asked for."""
        known = self.files + self.downloads
        if name not in known:
            advice = nearest(name, known) if known else "Give a path."
            raise InputError(f"{key}: the corpus {self.config.name} has no file '{name}'. {advice}")

    def read(self, *subsets: str) -> DataDir:
        """The subsets together as one data directory, sorted by utterance id."""
        utterances: list[Utterance] = []
        for subset in subsets:
            subset_utterances = list(self.utterances(subset))
            if not subset_utterances:
                raise InputError(f"{self.folder(subset)}: the subset '{subset}' has no utterances. Check corpus.root.")
            utterances += subset_utterances
        utterances.sort()
        recordings = [Recording(utterance.id, utterance.audio, [Segment(utterance.id)]) for utterance in utterances]
        speakers = {utterance.id: utterance.speaker for utterance in utterances}
        texts = {utterance.id: utterance.text for utterance in utterances}
        return DataDir(recordings, speakers, texts)


def find_audio(stem: Path | str, place: str) -> str:
    """The path of the sound file that is `stem` plus one of the suffixes. `place` is the line that refers to it."""
    for suffix in AUDIO_SUFFIXES:
        path = f"{stem}{suffix}"
        if os.path.exists(path):
            return path
    raise InputError(f"{place}: there is no {stem}.flac, .wav or .opus. Restore the audio, or remove this line.")
