"""What the readers of all formats share: the manifest that they are given, and the clips that they yield."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Self

from asrpipe.config.manifest import ManifestConfig
from asrpipe.datadirs.audio_finder import AudioFinder
from asrpipe.errors import InputError, some_of
from asrpipe.files import read_lines
from asrpipe.progress import log

_HEAD_LINES = 30
_COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz")
_LANGUAGE_SUFFIX = re.compile(r"\.[A-Za-z]{2,3}([-_][\w-]+)?$")


class Clip(NamedTuple):
    """One utterance as a manifest describes it."""

    place: str
    """Where it is described, for messages, such as `train.csv:12`."""
    audio: str
    """The absolute path of its sound file."""
    text: str | None = None
    speaker: str = ""
    id: str = ""
    start: float | None = None
    """In seconds, or None for the whole file."""
    end: float | None = None
    """In seconds, or None for the end of the file."""
    channel: int | None = None
    tier: str | None = None
    """For an annotation of a recording, the name of its tier, or "" if the format has none. None for a table's row."""


class Omissions:
    """All that an import leaves out, gathered so that each kind is counted and named once."""

    def __init__(self) -> None:
        self.missing_audio: list[str] = []
        self._places: dict[str, list[str]] = defaultdict(list)

    def add(self, kind: str, place: object) -> None:
        """Note one omission. `kind` follows their number, as in '3 text file(s) with no sound file'."""
        self._places[kind].append(str(place))

    def report(self, config: ManifestConfig, has_clips: bool) -> None:
        """Warn of each kind. Missing audio is an error, unless it may be skipped and something else was found."""
        for kind, places in self._places.items():
            log.warning("left out %d %s: %s", len(places), kind, some_of(places))
        if not self.missing_audio:
            return
        listed = some_of(self.missing_audio)
        if config.skip_missing and has_clips:
            log.warning("left out %d entries with no audio: %s", len(self.missing_audio), listed)
            return
        or_skip = f", or use {config.spell('skip_missing')}" if has_clips else ""
        raise InputError(
            f"there is no audio for {listed}. Say where it is with {config.spell('audio_dir', 'DIR')}{or_skip}."
        )


@dataclass
class Manifest:
    """A file that describes utterances, in any format, with all that a reader needs to make clips of it.

    It may also be a folder. The manifests in that folder then share its finder and its omissions.
    """

    path: Path
    config: ManifestConfig
    finder: AudioFinder
    omissions: Omissions

    @property
    def suffix(self) -> str:
        """The suffix that tells the format, in lower case."""
        return without_compression(self.path).suffix.lower()

    @cached_property
    def head(self) -> list[str]:
        """The first lines that are not blank, by which a format is recognised. An empty file has one empty line."""
        return [line for _, line in islice(read_lines(self.path), _HEAD_LINES)] or [""]

    def at(self, path: Path) -> Self:
        """Another manifest of the same import."""
        return replace(self, path=path)

    def find_audio(self, name: str) -> str | None:
        """The absolute path of the sound file of this name, if there is one."""
        return self.finder.find(name, self.path)

    def expect_audio(self, name: str, place: object) -> str | None:
        """Like `find_audio`, but a file that is not there is noted as missing from `place`."""
        audio = self.find_audio(name)
        if audio is None:
            self.omissions.missing_audio.append(f"{place} ({name or 'no path'})")
        return audio

    def expect_own_audio(self) -> str | None:
        """The recording that a file of annotations is named after: talk.mp4 for talk.srt or talk.en.srt."""
        name = without_compression(self.path).stem
        return self.find_audio(name) or self.expect_audio(_LANGUAGE_SUFFIX.sub("", name), self.path)


def without_compression(path: Path) -> Path:
    """The path less a suffix such as .gz."""
    return path.with_suffix("") if path.suffix.lower() in _COMPRESSION_SUFFIXES else path
