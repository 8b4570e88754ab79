"""Stage 0: a set that is put together from selections, in the form of any other."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from asrpipe.config.text import TextConfig
from asrpipe.errors import InputError
from asrpipe.files import split_fields
from asrpipe.kaldi.datadir import DataDir, Recording, Segment, read_data_dir
from asrpipe.kaldi.tables import read_table
from asrpipe.lang.normalise import Normaliser
from asrpipe.pipeline.sets import subset
from asrpipe.pipeline.stages.data import Data
from asrpipe.pipeline.stages.selection import Selection, TaughtSelection, TranscribedSpeech
from asrpipe.workflow.task import Context, Task

MACHINE_PREFIX = "auto"  # of the ids of recordings, speakers and utterances whose transcripts a model has made
ONE_CASE_SHARE = 0.95  # of the words. A text with so many in one letter case is written in it


@dataclass
class SelectedData(Data):
    """The user's transcribed set, or a selection from it; joined by the speech that a teacher has transcribed."""

    given: Data
    selection: Selection | None
    transcribed: Sequence[TranscribedSpeech]
    evaluated: Sequence[Data]  # the dev and test sets, whose audio must not come into training untranscribed

    @property
    def _selections(self) -> list[Selection]:
        return list(filter(None, [self.selection, *self.transcribed]))

    def reads(self) -> list[Path]:
        return [task.path for task in (self.given, *self._selections, *self.evaluated)]

    def check(self, context: Context) -> None:
        """Its sources check themselves."""

    def check_place(self) -> None:
        Task.check_place(self)

    def can_be_foreseen(self, pending: Collection[Path]) -> bool:
        sets_are_there = all(data.can_be_foreseen(pending) for data in (self.given, *self.evaluated))
        return sets_are_there and not any(selection.path in pending for selection in self._selections)

    def publish(self, context: Context) -> None:
        """The set that it comes from says all that there is to say."""

    def _held_out_by(self) -> str | None:
        return None

    def read(self) -> DataDir:
        given = self.given.read()
        transcribed = _selected(self.selection, given) if self.selection else given
        if not self.transcribed:
            return transcribed
        is_known = _overlap_test([given, *(data.read() for data in self.evaluated)])
        normalise = Normaliser(_with_case_of(transcribed, self.text_config))
        parts = [transcribed]
        for number, selection in enumerate(self.transcribed, start=1):
            part = _without_known_audio(_selected(selection, selection.data.read()), is_known)
            text = {key: " ".join(normalise(split_fields(words))) for key, words in (part.text or {}).items()}
            parts.append(_as_machine_made(replace(part, text=text), f"{MACHINE_PREFIX}{number}-"))
        return _joined(parts)

    def build(self, folder: Path, context: Context) -> None:
        if self.transcribed and len(self.read().machine_transcribed) == len(self.given.read().machine_transcribed):
            raise InputError(
                "data.untranscribed: all its speech is in data.train, data.dev or data.test already. Name other audio."
            )
        super().build(folder, context)


def _selected(selection: Selection, source: DataDir) -> DataDir:
    """The selection's utterances, with the audio where it lies now."""
    data = read_data_dir(selection.path)
    audio = {recording.id: recording.source for recording in source.recordings}
    recordings = [recording._replace(source=audio[recording.id]) for recording in data.recordings]
    text = data.text
    if isinstance(selection, TaughtSelection) and selection.uses_transcripts and not selection.teacher.is_earlier_round:
        text = read_table(selection.path / "text_as_written")  # another model's spelling may not be the user's
    return replace(data, recordings=recordings, text=text)


def _overlap_test(sets: Iterable[DataDir]) -> Callable[[Recording, Segment], bool]:
    """A test of whether a stretch of audio is in one of these sets too."""
    known: dict[str, list[Segment]] = defaultdict(list)
    for recording in (recording for data in sets for recording in data.recordings):
        known[_audio_of(recording)] += recording.segments

    def overlaps(recording: Recording, segment: Segment) -> bool:
        others = known.get(_audio_of(recording), [])
        end = segment.end or math.inf
        return any(other.start < end and segment.start < (other.end or math.inf) for other in others)

    return overlaps


def _audio_of(recording: Recording) -> str:
    return recording.source if recording.is_pipe else str(Path(recording.source).resolve())


def _without_known_audio(data: DataDir, is_known: Callable[[Recording, Segment], bool]) -> DataDir:
    segments = ((recording, segment) for recording in data.recordings for segment in recording.segments)
    return subset(data, {segment.utterance for recording, segment in segments if not is_known(recording, segment)})


def _with_case_of(data: DataDir, config: TextConfig) -> TextConfig:
    """The settings for a teacher's words, which must be in the letter case of the user's own."""
    words = (word for line in (data.text or {}).values() for word in split_fields(line))
    cased = [word for word in words if word.upper() != word.lower()]
    for case, is_in_case in (("upper", str.isupper), ("lower", str.islower)):
        if sum(map(is_in_case, cased)) > ONE_CASE_SHARE * len(cased):
            return config.model_copy(update={"case": case})
    return config


def _as_machine_made(data: DataDir, prefix: str) -> DataDir:
    def renamed(recording: Recording) -> Recording:
        segments = [segment._replace(utterance=prefix + segment.utterance) for segment in recording.segments]
        return recording._replace(id=prefix + recording.id, segments=segments)

    speakers = {prefix + key: prefix + speaker for key, speaker in data.speakers.items()}
    text = {prefix + key: words for key, words in (data.text or {}).items()}
    return DataDir(list(map(renamed, data.recordings)), speakers, text, machine_transcribed=frozenset(speakers))


def _joined(parts: Sequence[DataDir]) -> DataDir:
    recordings = [recording for part in parts for recording in part.recordings]
    return DataDir(
        sorted(recordings, key=lambda recording: recording.id),
        {key: speaker for part in parts for key, speaker in part.speakers.items()},
        {key: words for part in parts for key, words in (part.text or {}).items()},
        machine_transcribed=frozenset().union(*(part.machine_transcribed for part in parts)),
    )
