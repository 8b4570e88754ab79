"""Finding the sound file that a manifest means, though the manifest may have been written on another machine."""

import os
import re
import unicodedata
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from asrpipe.audio import AUDIO_SUFFIXES, AudioInfo, read_audio_info
from asrpipe.config.manifest import ManifestConfig
from asrpipe.errors import InputError
from asrpipe.kaldi.datadir import Recording
from asrpipe.kaldi.scp import ScpEntry

PREFERRED_SUFFIXES = (".wav", ".flac", ".sph", ".aiff", ".aif", ".opus", ".ogg", ".mp3")
"""Of files that differ only in their suffix, these are taken for the recording, and any others for its sources."""

_USUAL_FOLDERS = ("clips", "wavs", "wav", "audio", "recordings", "media", "sph")
_DATA_ROOT = re.compile(r"^(\$\{\w+\}|\$\w+|\{\w+\})/")  # SpeechBrain's $data_root/ or {data_root}/
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
# A surrogate (\ud800 to \udfff) cannot be written as UTF-8. A path that ends in | would be run as a command.
_UNSAFE_IN_PATH = re.compile(r"[\r\n\ud800-\udfff]|[|\s]$")


class AudioFinder:
    """The search for the sound files that the manifests of one import name. It remembers the folders that it lists."""

    def __init__(self, config: ManifestConfig) -> None:
        self._audio_dir = config.audio_dir
        self._looks_beside_manifest = config.audio_dir is None or config.serves_several_sets
        self._folders_near = cache(self._search_folders)
        self._sound_files = cache(_sound_files_by_name)

    def find(self, name: str, manifest: Path) -> str | None:
        """The absolute path of the file. Its suffix may be left out, and the case of its name may differ."""
        if not name:
            return None
        if not has_audio_suffix(name):
            return self._find_similar(name, manifest) or self._find_exact(name, manifest)
        return self._find_exact(name, manifest) or self._find_similar(name, manifest)

    def _find_exact(self, name: str, manifest: Path) -> str | None:
        for path in self._candidates(name, manifest):
            if os.path.isfile(path):
                return os.path.normpath(path)
        return None

    def _find_similar(self, name: str, manifest: Path) -> str | None:
        for path in self._candidates(name, manifest):
            folder, file_name = os.path.split(path)
            sound_files = self._sound_files(folder)
            if similar := sound_files.get(file_name) or sound_files.get(_folded(file_name)):
                return os.path.normpath(os.path.join(folder, similar))
        return None

    def _candidates(self, name: str, manifest: Path) -> Iterator[str]:
        portable = _DATA_ROOT.sub("", name.replace("\\", "/"))
        for spelling in dict.fromkeys((name, portable)):
            for folder in self._folders_near(manifest):
                yield os.path.join(folder, spelling)
        if self._audio_dir and _ABSOLUTE.match(portable):  # the corpus has moved, so try ever shorter ends of the path
            parts = portable.split("/")
            for first in range(1, len(parts)):
                yield os.path.join(self._audio_dir, *parts[first:])

    def _search_folders(self, manifest: Path) -> list[str]:
        home = Path(os.path.abspath(manifest)).parent
        folders = []
        if self._audio_dir:
            folders += [self._audio_dir, *_usual_folders_in(self._audio_dir)]
        if self._looks_beside_manifest:
            folders += [home, home / "clips", Path.cwd(), *_usual_folders_in(home), *_usual_folders_in(home.parent)]
        return [str(folder) for folder in dict.fromkeys(folders) if os.path.isdir(folder)]


def _usual_folders_in(parent: Path) -> list[Path]:
    return [parent / name for name in _USUAL_FOLDERS]


def _sound_files_by_name(folder: str) -> dict[str, str]:
    """The names of a folder's sound files, each under its stem, its folded stem and its folded name."""
    try:
        names = sorted(filter(has_audio_suffix, os.listdir(folder)), key=_preference)
    except (OSError, ValueError):  # not a folder, or not even a path
        return {}
    names.reverse()  # so that the preferred file is entered last, and stays
    by_stem = {name.rpartition(".")[0]: name for name in names}
    by_folded_stem = {_folded(stem): name for stem, name in by_stem.items()}
    by_folded_name = {_folded(name): name for name in names}
    return by_folded_stem | by_folded_name | by_stem


def _preference(name: str) -> tuple[int, str]:
    suffix = _suffix(name)
    return PREFERRED_SUFFIXES.index(suffix) if suffix in PREFERRED_SUFFIXES else len(PREFERRED_SUFFIXES), name


def _folded(name: str) -> str:
    """The name as Windows and macOS compare it: without regard to letter case, or to how accents are composed."""
    return unicodedata.normalize("NFC", name).casefold()


def _suffix(name: str) -> str:
    return name[name.rfind(".") :].lower()


def has_audio_suffix(name: str) -> bool:
    return _suffix(name) in AUDIO_SUFFIXES


def require_plain_path(audio: str, place: str) -> None:
    """Raise an InputError if the path would not be read back from wav.scp as the same plain path."""
    ends_like_offset_or_range = not has_audio_suffix(audio) and ScpEntry.parse(audio) != ScpEntry(audio)
    if ends_like_offset_or_range or _UNSAFE_IN_PATH.search(audio):
        raise InputError(f"{place}: in wav.scp, {audio!r} would be taken for a command or be cut up. Rename it.")


def audio_info(audio: str, place: str) -> AudioInfo:
    """The length, rate and channels of the sound file that is named at `place`."""
    require_plain_path(audio, place)
    return read_audio_info(Recording(Path(audio).stem, audio, segments=[], place=place))
