"""A user's folders of recorded noises or impulse responses."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from asrpipe.audio.formats import AUDIO_SUFFIXES
from asrpipe.audio.recordings import resampled_blocks
from asrpipe.errors import InputError, some_of
from asrpipe.progress import log

MAX_FILES = 500  # of more, a sample is used
MAX_SECONDS = 3600  # in all. Each file gives an equal share at most, from its start
SILENT_AMPLITUDE = 2  # in 16-bit steps: no louder than dither


@dataclass(frozen=True)
class SoundFolders:
    """The sound files in and below some folders. `key` is the config key that names those, for messages."""

    folders: Sequence[Path]
    key: str

    def files(self) -> list[Path]:
        """The files that are used. Neither they nor their order depend on where the folders lie."""
        named_files = []
        for folder in self.folders:
            if not folder.is_dir():
                raise InputError(f"{self.key}: there is no folder {folder}. Name a folder of sound files.")
            paths = [path for path in folder.rglob("[!.]*") if path.suffix.lower() in AUDIO_SUFFIXES]
            if not paths:
                raise InputError(f"{self.key}: {folder} has no sound files. Put some there, or leave the key out.")
            named_files += [(path.relative_to(folder).as_posix(), path) for path in sorted(paths)]
        named_files.sort(key=lambda named: zlib.crc32(named[0].encode(errors="replace")))
        return [path for _, path in named_files[:MAX_FILES]]

    def identity(self) -> list[tuple[str, int, int]]:
        """What changes when a file does."""
        try:
            return [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in self.files()]
        except OSError as error:
            raise InputError(f"{self.key}: {error.filename}: {error.strerror}. Mend or remove that file.") from None

    def read(self, rate: int) -> Iterator[np.ndarray]:
        """Yield the first channel of each file at this rate. Silent ones are left out, unless a folder has no other."""
        files = self.files()
        silent = []
        for path in files:
            samples = self._read_start(path, rate, MAX_SECONDS * rate // len(files))
            if len(samples) and np.ptp(samples) > 2 * SILENT_AMPLITUDE:
                yield samples
            else:
                silent.append(path)
        for folder in self.folders:
            own_files = {path for path in files if path.is_relative_to(folder)}
            if own_files and own_files.issubset(silent):
                raise InputError(f"{self.key}: every file in {folder} is silent. Name a folder with some sound.")
        if silent:
            log.warning(
                "%s: %d silent file(s) are left out: %s", self.key, len(silent), some_of(list(map(str, silent)))
            )

    def _read_start(self, path: Path, rate: int, max_samples: int) -> np.ndarray:
        parts = [np.zeros(0, np.float32)]
        try:
            with closing(resampled_blocks(path, rate, channel=0)) as blocks:
                for block in blocks:
                    parts.append(block)
                    if sum(map(len, parts)) >= max_samples:
                        break
        except InputError as error:
            raise InputError(f"{self.key}: {error}") from None
        return np.concatenate(parts)[:max_samples]
