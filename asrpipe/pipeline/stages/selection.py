"""Stage 0: the parts of a set that a round trains on, and their text. Each selection is a data directory."""

import math
import tempfile
from abc import abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

from asrpipe.alignment.archive import describe_failures
from asrpipe.audio import read_audio_info
from asrpipe.errors import InputError, SettingsChanged, some_of
from asrpipe.kaldi.datadir import DataDir, Recording, read_data_dir, utterances_by_speaker, write_data_dir
from asrpipe.kaldi.tables import read_table
from asrpipe.layout import ExperimentFolder
from asrpipe.pipeline.sets import subset
from asrpipe.pipeline.stages.data import LONG_UTTERANCE_SECONDS, Data
from asrpipe.pipeline.stages.evaluate import Evaluate
from asrpipe.pipeline.teacher import TEACHER_KEY, Teacher
from asrpipe.progress import Progress, log
from asrpipe.recognition.cutting import TOO_LONG, UNSURE, Stretch
from asrpipe.recognition.outliers import misfit_limit, with_outliers_in_doubt
from asrpipe.recognition.segmentation import Segmentation
from asrpipe.spool import read_spool, write_spool
from asrpipe.workers import map_in_threads
from asrpipe.workflow.executor import Part
from asrpipe.workflow.record import Inputs, changes, hash_of_files, inputs_of, recorded_inputs
from asrpipe.workflow.task import Context, Task

SECONDS_PER_SHARD = 1800  # of audio on average, so that a crash loses little
_SPOOL = "segmentations"
# The inputs that only choose among the teacher's results, so that changing one does not make it work again.
_ONLY_FOR_JUDGING = ("data.min_confidence", "data.max_seconds")
# The inputs whose change is refused once a selection is in use. A change of any other is then ignored.
_SET_BY_USER = ("transcripts", "utterances", "segments", "data.min_confidence", TEACHER_KEY)


@dataclass
class Selection(Task):
    """Some of a set's speech, for a round. `students` are the folders of that round and all later ones.

    Once one of those has begun to train, the selection stays: a new LM, say, would change it a little, and so cost
    the model. A change that the user meant for it is refused.
    """

    stage = "data"
    uses_transcripts: ClassVar[bool] = True

    data: Data
    students: Sequence[ExperimentFolder]

    def reads(self) -> list[Path]:
        return [self.data.path]

    def inputs(self) -> Inputs:
        of_data, segments = inputs_of(self.data.path), self.data.path / "segments"
        limit = {"data.max_seconds": self.data.reader.config.max_seconds}
        return self._inputs_from(of_data) | limit | {"segments": segments.exists() and hash_of_files(segments)}

    def _inputs_from(self, of_data: Inputs) -> Inputs:
        inputs = {"audio": of_data["audio"], "utterances": of_data["speakers"], "data.channel": of_data["data.channel"]}
        return inputs | {"transcripts": of_data["text"]} if self.uses_transcripts else inputs

    @property
    def is_in_use(self) -> bool:
        return any(folder.has_begun_training for folder in self.students) and recorded_inputs(self.path) is not None

    @property
    def _text(self) -> Path:
        return self.path / "text"

    def selected(self) -> DataDir:
        """The output, with the audio where it lies now."""
        data, origin = read_data_dir(self.path), self.data.origin
        audio = {recording.id: recording.source for recording in self.data.read().recordings}
        if missing := [recording.id for recording in data.recordings if recording.id not in audio]:
            raise InputError(f"{origin.key}: {origin.source} no longer has {some_of(missing)}. Put that back.")
        recordings = [recording._replace(source=audio[recording.id]) for recording in data.recordings]
        return replace(data, recordings=recordings, text=read_table(self._text))

    def check_ahead(self, pending: Collection[Path], context: Context) -> None:
        if self.is_in_use and not context.force and self.data.can_be_foreseen(pending):
            self._refuse_changes(self._inputs_from(self.data.inputs()))

    def why_run(self, recorded: Inputs | None, inputs: Inputs) -> str | None:
        if not self.is_in_use:
            return super().why_run(recorded, inputs)
        self._refuse_changes(inputs)
        return None

    def changes_since(self, recorded: Inputs, inputs: Inputs) -> list[str]:
        changed = changes(recorded, inputs)
        if self.is_in_use:
            return [changed[key] for key in _SET_BY_USER if key in changed and key in inputs]
        return list(changed.values())

    def _refuse_changes(self, inputs: Inputs) -> None:
        if changed := self.changes_since(inputs_of(self.path), inputs):
            origin = self.data.origin
            raise SettingsChanged(
                f"training has begun on another selection from {origin.key} ({origin.source}); "
                f"changed: {', '.join(changed)}. Undo that, or use another exp_dir, or --force to start afresh."
            )

    @property
    def _longest_utterance(self) -> float:
        """The seconds above which an utterance is a long recording, which must be cut."""
        return min(LONG_UTTERANCE_SECONDS, self.data.reader.config.max_seconds)


@dataclass
class ShortUtterances(Selection):
    """The utterances that a first model can take as they are."""

    def build(self, folder: Path, context: Context) -> None:
        data, limit, origin = read_data_dir(self.data.path), self._longest_utterance, self.data.origin
        long = {key for key, seconds in _lengths(data.recordings).items() if seconds > limit}
        if len(long) == len(data.speakers):
            raise InputError(
                f"data.clean: every utterance of {origin.name} is over {limit:g} s long, so no first model can be "
                f"trained. Add some short ones, or name a model of their language in {TEACHER_KEY}."
            )
        write_data_dir(folder, subset(data, data.speakers.keys() - long))


@dataclass
class TaughtSelection(Selection):
    """The stretches of a set's speech whose words a teacher is sure of, with the files of `asrpipe segment`."""

    job_stage = Evaluate.stage

    teacher: Teacher

    def reads(self) -> list[Path]:
        return [*super().reads(), *self.teacher.reads()]

    def check(self, context: Context) -> None:
        if context.force or not self.is_in_use:
            self.teacher.check(must_transcribe=not self.uses_transcripts)

    def inputs(self) -> Inputs:
        return super().inputs() | self.teacher.identity()

    @abstractmethod
    def _judged(self, shards: list[Path]) -> Iterator[Segmentation]:
        """The shards' segmentations, with what is to be kept of each."""

    @abstractmethod
    def _likely_cause(self) -> str:
        """What to check if nothing is kept."""

    def build(self, folder: Path, context: Context) -> None:
        from asrpipe.pipeline.segment_tables import REVIEW, SegmentTables

        data, origin = read_data_dir(self.data.path), self.data.origin
        files = [recording for recording in data.recordings if not recording.is_pipe]  # a command is not run for this
        by_length = math.ceil(sum(_lengths(files).values()) / SECONDS_PER_SHARD)
        count = max(context.executor.count_shards(self.job_stage, len(data.speakers)), by_length)
        work = {key: value for key, value in self.inputs().items() if key not in _ONLY_FOR_JUDGING}
        shards = self.in_shards(context, work, min(count, len(set(data.speakers.values()))), self._segment)
        tables = SegmentTables(data, self.data.text_config.split, self.data.reader.config.channel)
        max_seconds = self.data.reader.config.max_seconds
        for segmentation in self._judged(shards):
            tables.add(segmentation.without(TOO_LONG, lambda stretch: stretch.seconds > max_seconds))
        if not tables.text:
            problem = describe_failures(tables.failed)
            raise InputError(
                f"{origin.key}: nothing of {origin.source} could be kept: {problem}. {self._likely_cause()}"
            )
        if tables.failed:
            log.warning("nothing is kept of some utterances: %s", describe_failures(tables.failed))
        tables.write(folder)
        for line in tables.summary():
            log.info("  %s", line)
        log.info("  The details are in %s", self.path / REVIEW if self.uses_transcripts else self.path)

    def _segment(self, part: Part, folder: Path, threads: int) -> None:
        """A shard has whole speakers, so that their CMVN does not depend on the number of shards."""
        data = read_data_dir(self.data.path)
        by_speaker = utterances_by_speaker(data.speakers)
        data = subset(data, {key for speaker in part.share(sorted(by_speaker)) for key in by_speaker[speaker]})
        with tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as scratch:
            write_spool(folder / _SPOOL, self._segmentations(data, Path(scratch), threads))

    def _segmentations(self, data: DataDir, scratch: Path, threads: int) -> Iterator[Segmentation]:
        from asrpipe.recognition.segmentation import UtteranceCutter
        from asrpipe.recognition.utterances import recorded_utterances

        system, channel = self.teacher.load(), self.data.reader.config.channel
        cutter = UtteranceCutter(system, data, decoder=None, graph=None)
        utterances = recorded_utterances(system, data.recordings, data.speakers, channel, scratch, threads)
        with Progress("check" if self.uses_transcripts else "transcribe", len(data.speakers), "utt") as progress:
            for segmentation in map_in_threads(cutter, utterances, threads):
                yield segmentation
                progress.advance()


@dataclass
class CheckedUtterances(TaughtSelection):
    """A transcribed set without its errors. An utterance stays as it is, unless it is long or its text is in doubt."""

    @property
    def _text(self) -> Path:
        """Another model's spelling may not be the user's."""
        return self.path / ("text" if self.teacher.is_earlier_round else "text_as_written")

    def _judged(self, shards: list[Path]) -> Iterator[Segmentation]:
        def is_short(segmentation: Segmentation) -> bool:
            return segmentation.text.seconds <= self._longest_utterance

        limit = misfit_limit(segmentation.text for segmentation in _read_shards(shards) if is_short(segmentation))
        for segmentation in _read_shards(shards):
            if is_short(segmentation):
                text = with_outliers_in_doubt(segmentation.text, limit)
                yield segmentation.cut_along(text)._replace(is_whole=bool(text.tokens) and not text.misfits)
            else:
                yield segmentation

    def _likely_cause(self) -> str:
        if self.teacher.is_earlier_round:
            return f"The first model may be too weak. Train it on more short utterances, or set {TEACHER_KEY}."
        return f"Check that each transcript belongs to its recording, and that {TEACHER_KEY} knows their language."


@dataclass
class TranscribedSpeech(TaughtSelection):
    """The speech of an untranscribed set that the teacher has transcribed with confidence."""

    uses_transcripts = False

    def inputs(self) -> Inputs:
        return super().inputs() | {"data.min_confidence": self.data.reader.config.min_confidence}

    def _judged(self, shards: list[Path]) -> Iterator[Segmentation]:
        def is_unsure(stretch: Stretch) -> bool:
            return stretch.confidence is not None and stretch.confidence < self.data.reader.config.min_confidence

        return (segmentation.without(UNSURE, is_unsure) for segmentation in _read_shards(shards))

    def _likely_cause(self) -> str:
        return "Check that the set has speech of the teacher's language, or lower data.min_confidence."


def _read_shards(shards: list[Path]) -> Iterator[Segmentation]:
    for shard in shards:
        yield from read_spool(shard / _SPOOL)


def _lengths(recordings: Sequence[Recording]) -> dict[str, float]:
    """The seconds of each utterance."""
    lengths = {}
    with Progress("measure audio", len(recordings), "file") as progress:
        for recording in recordings:
            has_open_end = any(segment.end is None for segment in recording.segments)
            seconds = read_audio_info(recording).seconds if has_open_end else 0.0
            for segment in recording.segments:
                lengths[segment.utterance] = (segment.end or seconds) - segment.start
            progress.advance()
    return lengths
