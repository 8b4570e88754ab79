"""Stage 0: each set as a checked, sorted Kaldi data directory."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from asrpipe.audio import check_header, read_audio_info
from asrpipe.config.data import DataConfig
from asrpipe.config.text import TextConfig
from asrpipe.errors import InputError, some_of
from asrpipe.files import copy_if_different, split_fields
from asrpipe.fingerprints import recording_fingerprint, segment_fingerprint, source_fingerprint
from asrpipe.kaldi.datadir import MACHINE_TRANSCRIBED, DataDir, Recording, write_data_dir
from asrpipe.kaldi.scp import ScpEntry
from asrpipe.kaldi.tables import read_rows, read_table
from asrpipe.lang.normalise import Normaliser
from asrpipe.lang.scripts import looks_unspaced
from asrpipe.layout import ExperimentFolder
from asrpipe.memory import gc_paused
from asrpipe.pipeline.plan import Plan
from asrpipe.pipeline.set_reader import SetReader
from asrpipe.pipeline.sets import SetSource, choose_dev, subset
from asrpipe.progress import Progress, log
from asrpipe.workflow.record import Inputs, hash_of, hash_of_files, inputs_of
from asrpipe.workflow.task import Context, Storage, Task

LONG_UTTERANCE_SECONDS = 40
_HELD_OUT_BY = "held out by"
_TRANSCRIPTS_SAMPLED = 200


@dataclass
class Data(Task):
    """One set's tables, joined, checked, sorted and with normalised text."""

    stage = "data"
    storage = Storage.LINKED

    origin: SetSource
    reader: SetReader
    streams: list[str]
    text_config: TextConfig

    @property
    def text(self) -> Path:
        """The output's transcripts. A test set need not have any."""
        return self.path / "text"

    @property
    def _is_for_training(self) -> bool:
        return self.origin.key in ("data.train", "data.dev")

    def reads(self) -> list[Path]:
        return []

    def check(self, context: Context) -> None:
        self.reader.check(self.origin.key, self.streams)

    def check_place(self) -> None:
        super().check_place()
        source, key = self.origin.source, self.origin.key
        if Path(source) == self.path:
            raise InputError(f"{key}: {source} is where this run puts its copy. Use another exp_dir or --out.")

    @property
    def missing_download(self) -> str | None:
        corpus = self.reader.corpus
        is_there = corpus is None or all(corpus.folder(name).exists() for name in self.reader.subsets)
        return None if is_there else "the corpus"

    def fetch(self, context: Context) -> None:
        corpus = self.reader.corpus
        assert corpus
        with context.cache_lock(f"corpus-{corpus.config.name}"):
            for name in self.reader.subsets:
                if not corpus.folder(name).exists():
                    log.info("[0 data] fetching %s, for the set %s", corpus.config.name, name)
                    corpus.fetch(name)

    @gc_paused()
    def inputs(self) -> Inputs:
        data = self.read()
        if self._is_for_training and not any((data.text or {}).values()):
            advice = self.reader.advice_on_transcripts
            raise InputError(f"{self.origin.key}: {self.origin.source} has no transcripts. {advice}")
        inputs: Inputs = {name: hash_of(_matrix_identity(table)) for name, table in data.matrices.items()}
        if by := self._held_out_by():
            inputs[_HELD_OUT_BY] = by
        if data.machine_transcribed:
            self._refuse_as_references(data.machine_transcribed)
            inputs[MACHINE_TRANSCRIBED] = hash_of(sorted(data.machine_transcribed))
        return inputs | {
            "audio": hash_of(audio_identity(data.recordings)),
            "speakers": hash_of(data.speakers),
            "text": hash_of(data.text),
            "data.channel": self.reader.config.channel,
        }

    def _held_out_by(self) -> str | None:
        return choose_dev(self.reader.read(self.streams)).by if self.origin.part == "held out" else None

    def _refuse_as_references(self, machine_transcribed: Collection[str]) -> None:
        if self.origin.key in ("data.dev", "data.test"):
            raise InputError(
                f"{self.origin.key}: a model has made the transcripts of {some_of(sorted(machine_transcribed))}, so "
                f"they cannot measure one. Correct them, and take them off the list in "
                f"{self.origin.source}/{MACHINE_TRANSCRIBED}; or name another set."
            )

    def can_be_foreseen(self, pending: Collection[Path]) -> bool:
        """Whether `read` can be called, although the `pending` outputs are still to be made."""
        return not self.missing_download

    def transcripts(self, pending: Collection[Path]) -> dict[str, str]:
        """The transcripts that the output has; or that it will have, if it is still to be made."""
        if self.path in pending:
            return self.read().text or {}
        return read_table(self.text)

    def read(self) -> DataDir:
        """The set as it is in the user's files now."""
        origin = self.origin
        data = self.reader.read(self.streams)
        if origin.pipes_refusal and (command := _first_command(data)):
            raise InputError(f"{origin.key}: {origin.source} has commands, such as '{command}'. {origin.pipes_refusal}")
        if origin.part != "whole":
            held_out = choose_dev(data).utterances
            data = subset(data, held_out if origin.part == "held out" else data.speakers.keys() - held_out)
        if data.text is None or self.text_config == TextConfig():
            return data
        normalise = Normaliser(self.text_config)
        return replace(data, text={key: " ".join(normalise(split_fields(words))) for key, words in data.text.items()})

    def build(self, folder: Path, context: Context) -> None:
        data = self.read()
        config = self.reader.config
        files = [recording for recording in data.recordings if not recording.is_pipe]  # pipes run once, in stage 1
        will_be_cut = config.clean and self.origin.key == "data.train"
        seconds = 0.0
        with Progress("check audio", len(files), "file") as progress:
            for recording in files:
                seconds_of_file = check_header(recording, config.channel)
                if self._is_for_training and not will_be_cut and seconds_of_file > config.max_seconds:
                    _check_lengths(recording, config)
                seconds += seconds_of_file
                progress.advance()
        write_data_dir(folder, data)
        length_is_known = 0 < len(files) == len(data.recordings)
        length = f", {seconds / 3600:.2f} h" if length_is_known else ""
        log.info("  %d utterances, %d speakers%s", len(data.speakers), len(set(data.speakers.values())), length)

    def publish(self, context: Context) -> None:
        if self.text_config.map:  # so that a copy of the folder scores alike
            copy_if_different(self.text_config.map, ExperimentFolder(context.root).text_map)
        if self.origin.part == "held out":
            by = inputs_of(self.path)[_HELD_OUT_BY]
            log.info("  data.dev is not set, so %s is held out of the training set, by %s", self.origin.name, by)
        elif (
            self.origin.key not in ("data.dev", "data.untranscribed")
            and self.text_config.split == "words"
            and self.text.exists()
        ):
            self._notice_unspaced_text()

    def _notice_unspaced_text(self) -> None:
        if looks_unspaced([line for _, _, line in islice(read_rows(self.text), _TRANSCRIPTS_SAMPLED)]):
            log.warning(
                "the text of %s has no spaces between its words, so each phrase would count as one word. To count "
                "characters, set text.split=mixed, or text.split=characters",
                self.origin.name,
            )


def _check_lengths(recording: Recording, config: DataConfig) -> None:
    seconds_of_file = read_audio_info(recording).seconds
    for segment in recording.segments:
        seconds = (segment.end or seconds_of_file) - segment.start
        if seconds > config.max_seconds:
            raise too_long_error(segment.place or recording.source, segment.utterance, seconds, config)


def too_long_error(place: str, utterance: str, seconds: float, config: DataConfig) -> InputError:
    return InputError(
        f"{place}: utterance {utterance} is {seconds:.0f} s long, and the limit for training and dev sets is "
        f"{config.max_seconds:g} s. Cut it into segments, which data.clean=true does for the training set; or raise "
        "data.max_seconds if you have the memory."
    )


def audio_identity(recordings: list[Recording]) -> list[object]:
    """What tells these recordings and their segments from changed ones, without reading any audio."""
    return [
        [recording.id, recording_fingerprint(recording), list(map(segment_fingerprint, recording.segments))]
        for recording in recordings
    ]


def text_inputs(config: TextConfig) -> Inputs:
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
    reader = plan.reader(origin)
    if reader.corpus and reader.corpus.note and reader.corpus.note not in plan.notes:
        plan.notes.append(reader.corpus.note)
    task = plan.tasks.add(Data(plan.folder.data(origin.name), origin, reader, config.features.streams, config.text))
    if not task.origin.is_same_set(origin):
        raise InputError(
            f"{task.origin.source} and {origin.source} would both be known as '{origin.name}'. "
            "Link to one by a new name."
        )
    return task


def add_tasks(plan: Plan) -> None:
    for origin in (*plan.training_sets.values(), *plan.tests):
        add_data(plan, origin)
