"""Stage 0: each set as a checked, sorted Kaldi data directory."""

from dataclasses import dataclass
from pathlib import Path

from asrpipe.audio import check_header, stamp
from asrpipe.corpora.corpus import Corpus
from asrpipe.errors import InputError
from asrpipe.kaldi.datadir import DataDir, Recording, read_data_dir, write_data_dir
from asrpipe.pipeline.record import Inputs, summarised
from asrpipe.pipeline.task import Context, Task
from asrpipe.progress import Progress, log


def audio_identity(recordings: list[Recording]) -> list[object]:
    return [[r.id, stamp(r), [segment[:3] for segment in r.segments]] for r in recordings]


@dataclass
class Data(Task):
    stage = "data"
    shared = True

    key: str  # in the config
    source: str
    corpus: Corpus | None  # if `source` names one of its subsets
    channel: int | None

    def check(self) -> None:
        if self.corpus:
            self.corpus.check_subset(self.source, self.key)
        elif not Path(self.source, "wav.scp").is_file():
            missing = "has no wav.scp" if Path(self.source).is_dir() else "is not a folder"
            raise InputError(f"{self.key}: {self.source} {missing}. Name a Kaldi data directory.")

    def check_place(self) -> None:
        super().check_place()
        if Path(self.source) == self.path:
            raise InputError(
                f"{self.key}: {self.source} is where this run puts its copy. Use another exp_dir or --out."
            )

    @property
    def must_fetch(self) -> bool:
        return self.corpus is not None and not self.corpus.folder(self.source).exists()

    def fetch(self, context: Context) -> None:
        assert self.corpus
        with context.cache_lock(f"corpus-{self.corpus.config.name}"):
            if self.must_fetch:
                log.info("[0 data] fetching %s, for the set %s", self.corpus.config.name, self.source)
                self.corpus.fetch(self.source)

    def inputs(self) -> Inputs:
        data = self._read()
        if self.key in ("data.train", "data.dev") and not any((data.text or {}).values()):
            raise InputError(f"{self.key}: {self.source} has no transcripts. This set needs a 'text' file with words.")
        return {
            "audio": summarised(audio_identity(data.recordings)),
            "speakers": summarised(data.speakers),
            "text": summarised(data.text),
            "data.channel": self.channel,
        }

    def _read(self) -> DataDir:
        return self.corpus.read(self.source) if self.corpus else read_data_dir(Path(self.source))

    def build(self, folder: Path, context: Context) -> None:
        data = self._read()
        files = [recording for recording in data.recordings if not recording.is_pipe]  # pipes run once, in stage 1
        seconds = 0.0
        with Progress("check audio", len(files), "file") as progress:
            for recording in files:
                seconds += check_header(recording, self.channel)
                progress.advance()
        write_data_dir(folder, data)
        length = f", {seconds / 3600:.2f} h" if len(files) == len(data.recordings) else ""
        log.info("  %d utterances, %d speakers%s", len(data.speakers), len(set(data.speakers.values())), length)
