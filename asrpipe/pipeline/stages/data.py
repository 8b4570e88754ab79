"""Stage 0: each set as a checked, sorted Kaldi data directory."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from asrpipe.audio import check_header
from asrpipe.config.data import DataConfig
from asrpipe.config.features import AUDIO
from asrpipe.config.text import TextConfig
from asrpipe.corpora.corpus import Corpus
from asrpipe.errors import InputError
from asrpipe.files import copy_if_different, split_fields
from asrpipe.fingerprints import recording_fingerprint, segment_fingerprint, source_fingerprint
from asrpipe.kaldi.datadir import DataDir, Recording, read_data_dir, require_streams, write_data_dir
from asrpipe.kaldi.scp import ScpEntry
from asrpipe.kaldi.tables import read_table
from asrpipe.lang.normalise import Normaliser
from asrpipe.layout import ExperimentFolder
from asrpipe.memory import gc_paused
from asrpipe.pipeline.plan import Plan, SetSource
from asrpipe.progress import Progress, log
from asrpipe.workflow.record import Inputs, hash_of, hash_of_files
from asrpipe.workflow.task import Context, Storage, Task


@dataclass
class Data(Task):
    """One set's tables, joined, checked, sorted and with normalised text."""

    stage = "data"
    storage = Storage.LINKED

    origin: SetSource
    corpus: Corpus | None  # if the source names some of its subsets
    config: DataConfig
    streams: list[str]
    text_config: TextConfig

    @property
    def text(self) -> Path:
        """The output's transcripts. A test set need not have any."""
        return self.path / "text"

    def reads(self) -> list[Path]:
        return []

    def check(self, context: Context) -> None:
        source, key, _ = self.origin
        if self.corpus:
            for subset in self._subsets:
                self.corpus.check_subset(subset, key)
            if self.streams != [AUDIO]:
                raise InputError(f"features.streams: a corpus has only audio. Give {key} as a data directory.")
            return
        try:
            require_streams(Path(source), self.streams)
        except InputError as error:
            raise InputError(f"{key}: {error}") from None

    def check_place(self) -> None:
        super().check_place()
        source, key, _ = self.origin
        if Path(source) == self.path:
            raise InputError(f"{key}: {source} is where this run puts its copy. Use another exp_dir or --out.")

    @property
    def _subsets(self) -> list[str]:
        return list(dict.fromkeys(self.origin.source.split("+")))

    @property
    def missing_download(self) -> str | None:
        is_there = self.corpus is None or all(self.corpus.folder(name).exists() for name in self._subsets)
        return None if is_there else "the corpus"

    def fetch(self, context: Context) -> None:
        assert self.corpus
        with context.cache_lock(f"corpus-{self.corpus.config.name}"):
            for subset in self._subsets:
                if not self.corpus.folder(subset).exists():
                    log.info("[0 data] fetching %s, for the set %s", self.corpus.config.name, subset)
                    self.corpus.fetch(subset)

    @gc_paused()
    def inputs(self) -> Inputs:
        data = self._read()
        source, key, _ = self.origin
        if key in ("data.train", "data.dev") and not any((data.text or {}).values()):
            raise InputError(f"{key}: {source} has no transcripts. This set needs a 'text' file with words.")
        given_features = {name: hash_of(_matrix_identity(table)) for name, table in data.matrices.items()}
        return given_features | {
            "audio": hash_of(audio_identity(data.recordings)),
            "speakers": hash_of(data.speakers),
            "text": hash_of(data.text),
            "data.channel": self.config.channel,
        }

    def transcripts(self, pending: Collection[Path]) -> dict[str, str]:
        """The transcripts that the output has; or that it will have, if it is still to be made."""
        if self.path in pending:
            return self._read().text or {}
        return read_table(self.text)

    def _read(self) -> DataDir:
        if self.corpus:
            data = self.corpus.read(*self._subsets)
        else:
            data = read_data_dir(Path(self.origin.source), streams=self.streams, allow_pipes=self.config.allow_pipes)
        if self.origin.pipes_refusal and (command := _first_command(data)):
            source, key, refusal = self.origin
            raise InputError(f"{key}: {source} has commands, such as '{command}'. {refusal}")
        if data.text is None or self.text_config == TextConfig():
            return data
        normalise = Normaliser(self.text_config)
        return replace(data, text={key: " ".join(normalise(split_fields(words))) for key, words in data.text.items()})

    def build(self, folder: Path, context: Context) -> None:
        data = self._read()
        files = [recording for recording in data.recordings if not recording.is_pipe]  # pipes run once, in stage 1
        seconds = 0.0
        with Progress("check audio", len(files), "file") as progress:
            for recording in files:
                seconds += check_header(recording, self.config.channel)
                progress.advance()
        write_data_dir(folder, data)
        length_is_known = 0 < len(files) == len(data.recordings)
        length = f", {seconds / 3600:.2f} h" if length_is_known else ""
        log.info("  %d utterances, %d speakers%s", len(data.speakers), len(set(data.speakers.values())), length)

    def publish(self, context: Context) -> None:
        if self.text_config.map:  # so that a copy of the folder scores alike
            copy_if_different(self.text_config.map, ExperimentFolder(context.root).text_map)


def audio_identity(recordings: list[Recording]) -> list[object]:
    """What tells these recordings and their segments from changed ones, without reading any audio."""
    return [
        [recording.id, recording_fingerprint(recording), list(map(segment_fingerprint, recording.segments))]
        for recording in recordings
    ]


def text_settings(config: TextConfig) -> Inputs:
    """The `text` section among a task's inputs."""
    return {
        "text settings": config.model_dump(exclude_defaults=True) | {"map": config.map and hash_of_files(config.map)}
    }


def _matrix_identity(table: dict[str, ScpEntry]) -> list[object]:
    names = sorted({entry.name for entry in table.values()})
    return [table, [source_fingerprint(name) for name in names]]


def _first_command(data: DataDir) -> str | None:
    commands = [recording.source for recording in data.recordings if recording.is_pipe]
    commands += [entry.name for table in data.matrices.values() for entry in table.values() if entry.is_pipe]
    return commands[0] if commands else None


def add_data(plan: Plan, origin: SetSource) -> Data:
    config = plan.config
    corpus = None if "/" in origin.source else plan.corpus
    if corpus and corpus.note and corpus.note not in plan.notes:
        plan.notes.append(corpus.note)
    path = plan.folder.data(origin.name)
    task = plan.tasks.add(Data(path, origin, corpus, config.data, config.features.streams, config.text))
    if task.origin.source != origin.source:
        raise InputError(
            f"{task.origin.source} and {origin.source} would both be known as '{origin.name}'. "
            "Link to one by a new name."
        )
    return task


def add_tasks(plan: Plan) -> None:
    for origin in (*plan.training_sets.values(), *plan.tests):
        add_data(plan, origin)
