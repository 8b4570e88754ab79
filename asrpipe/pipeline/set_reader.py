"""Reading a set, whatever it was given as: a corpus's subset, a Kaldi data directory or a manifest."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from asrpipe.config.data import DataConfig
from asrpipe.config.features import AUDIO
from asrpipe.corpora.corpus import Corpus
from asrpipe.datadirs.sources import is_data_dir, read_set
from asrpipe.errors import InputError
from asrpipe.kaldi.datadir import DataDir, read_data_dir, require_streams


@dataclass
class SetReader:
    """The reader of one source. The tasks of a plan share it, so that a manifest is read, and warns, only once."""

    source: str
    corpus: Corpus | None  # if the source names some of its subsets
    config: DataConfig
    wants_text: bool = True  # otherwise any transcripts are ignored, however many are missing

    @property
    def subsets(self) -> list[str]:
        return list(dict.fromkeys(self.source.split("+")))

    @cached_property
    def is_manifest(self) -> bool:
        return self.corpus is None and not is_data_dir(Path(self.source))

    @property
    def advice_on_transcripts(self) -> str:
        """What to do about a set that needs transcripts, and has none."""
        if not self.is_manifest:
            return "This set needs a 'text' file with words."
        if Path(self.source).is_dir():
            return "Name the table that has them, or put each in a .txt file beside its sound file."
        return "Name their column with data.text_column."

    def check(self, key: str, streams: list[str]) -> None:
        """Refuse a source that is not there, or lacks a stream. `key` is where the user named it."""
        if self.corpus:
            for subset in self.subsets:
                self.corpus.check_subset(subset, key)
        elif not Path(self.source).exists():
            raise InputError(f"{key}: there is no {self.source}. Name a Kaldi data directory or a manifest.")
        if not (self.corpus or self.is_manifest):
            try:
                require_streams(Path(self.source), streams)
            except InputError as error:
                raise InputError(f"{key}: {error}") from None
        elif streams != [AUDIO]:
            kind = "corpus" if self.corpus else "manifest"
            raise InputError(f"features.streams: a {kind} has only audio. Give {key} as a data directory.")

    def read(self, streams: list[str]) -> DataDir:
        if self.corpus:
            data = self.corpus.read(*self.subsets)
        elif self.is_manifest:
            data = self._manifest
        else:
            tables = ["utt2spk", "text"] if self.wants_text else ["utt2spk"]
            data = read_data_dir(Path(self.source), tables, streams, self.config.allow_pipes)
        return data if self.wants_text else replace(data, text=None)

    @cached_property
    def _manifest(self) -> DataDir:
        return read_set(Path(self.source), self.config, self.wants_text)
