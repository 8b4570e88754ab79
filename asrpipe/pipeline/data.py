"""Stage 0: each set as a checked, sorted Kaldi data directory."""

from dataclasses import dataclass, replace
from pathlib import Path

from asrpipe.audio import check_header, source_stamp, stamp
from asrpipe.config.experiment import Config
from asrpipe.config.features import AUDIO
from asrpipe.config.text import TextConfig
from asrpipe.corpora.corpus import Corpus
from asrpipe.errors import InputError
from asrpipe.files import split_fields
from asrpipe.kaldi.datadir import DataDir, Recording, read_data_dir, require_streams, write_data_dir
from asrpipe.kaldi.scp import Entry
from asrpipe.lang.normalise import Normaliser
from asrpipe.memory import collector_paused
from asrpipe.pipeline.record import Inputs, summarised
from asrpipe.pipeline.task import Context, Task
from asrpipe.progress import Progress, log


def audio_identity(recordings: list[Recording]) -> list[object]:
    return [[r.id, stamp(r), [segment[:3] for segment in r.segments]] for r in recordings]


def _matrix_identity(table: dict[str, Entry]) -> list[object]:
    names = sorted({entry.name for entry in table.values()})
    return [table, [source_stamp(name) for name in names]]


@dataclass
class Data(Task):
    stage = "data"
    shared = True

    key: str  # in the config
    source: str
    corpus: Corpus | None  # if `source` names one of its subsets
    config: Config

    def check(self) -> None:
        if self.corpus:
            for subset in self._subsets:
                self.corpus.check_subset(subset, self.key)
            if self.config.features.streams != [AUDIO]:
                raise InputError(f"features.streams: a corpus has only audio. Give {self.key} as a data directory.")
            return
        try:
            require_streams(Path(self.source), self.config.features.streams)
        except InputError as error:
            raise InputError(f"{self.key}: {error}") from None

    def check_place(self) -> None:
        super().check_place()
        if Path(self.source) == self.path:
            raise InputError(
                f"{self.key}: {self.source} is where this run puts its copy. Use another exp_dir or --out."
            )

    @property
    def _subsets(self) -> list[str]:
        return list(dict.fromkeys(self.source.split("+")))

    @property
    def must_fetch(self) -> bool:
        return self.corpus is not None and not all(self.corpus.folder(name).exists() for name in self._subsets)

    def fetch(self, context: Context) -> None:
        assert self.corpus
        with context.cache_lock(f"corpus-{self.corpus.config.name}"):
            for subset in self._subsets:
                if not self.corpus.folder(subset).exists():
                    log.info("[0 data] fetching %s, for the set %s", self.corpus.config.name, subset)
                    self.corpus.fetch(subset)

    @collector_paused()
    def inputs(self) -> Inputs:
        data = self._read()
        if self.key in ("data.train", "data.dev") and not any((data.text or {}).values()):
            raise InputError(f"{self.key}: {self.source} has no transcripts. This set needs a 'text' file with words.")
        given = {name: summarised(_matrix_identity(table)) for name, table in data.matrices.items()}
        return given | {
            "audio": summarised(audio_identity(data.recordings)),
            "speakers": summarised(data.speakers),
            "text": summarised(data.text),
            "data.channel": self.config.data.channel,
        }

    def _read(self) -> DataDir:
        if self.corpus:
            data = self.corpus.read(*self._subsets)
        else:
            data = read_data_dir(
                Path(self.source), streams=self.config.features.streams, allow_pipes=self.config.data.allow_pipes
            )
        if data.text is None or self.config.text == TextConfig():
            return data
        normalise = Normaliser(self.config.text)
        return replace(data, text={key: " ".join(normalise(split_fields(words))) for key, words in data.text.items()})

    def build(self, folder: Path, context: Context) -> None:
        data = self._read()
        files = [recording for recording in data.recordings if not recording.is_pipe]  # pipes run once, in stage 1
        seconds = 0.0
        with Progress("check audio", len(files), "file") as progress:
            for recording in files:
                seconds += check_header(recording, self.config.data.channel)
                progress.advance()
        write_data_dir(folder, data)
        length = f", {seconds / 3600:.2f} h" if 0 < len(files) == len(data.recordings) else ""
        log.info("  %d utterances, %d speakers%s", len(data.speakers), len(set(data.speakers.values())), length)
