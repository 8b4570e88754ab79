"""Stage 0: a set that is put together from selections, in the form of any other."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from asrpipe.config.text import TextConfig
from asrpipe.errors import InputError, SettingsChanged, some_of
from asrpipe.files import split_fields
from asrpipe.fingerprints import files_of
from asrpipe.kaldi.datadir import DataDir, Recording, Segment, read_machine_transcribed
from asrpipe.lang.normalise import Normaliser
from asrpipe.pipeline.sets import choose_dev, subset
from asrpipe.pipeline.stages.data import Data
from asrpipe.pipeline.stages.selection import Selection, TranscribedSpeech
from asrpipe.pipeline.transcript_style import TranscriptStyle
from asrpipe.progress import log
from asrpipe.workflow.task import Context, Task

MACHINE_PREFIX = "auto"  # of the ids of recordings, speakers and utterances whose transcripts a model has made
_WHY_LEFT_OUT = "is in data.train, data.dev or data.test already, or has digits or symbols that your transcripts lack"


@dataclass
class SelectedData(Data):
    """The user's transcribed set, or a selection from it; joined by the speech that a teacher has transcribed."""

    given: Data
    selection: Selection | None = None
    transcribed: Sequence[TranscribedSpeech] = ()
    held_out: Data | None = None  # the dev set, if that comes from `given` too
    evaluated: Sequence[Data] = ()  # the dev and test sets, whose audio must not come into training untranscribed

    @property
    def _selections(self) -> list[Selection]:
        return list(filter(None, [self.selection, *self.transcribed]))

    @property
    def _sets(self) -> list[Data]:
        untranscribed = [selection.data for selection in self.transcribed]
        return list(filter(None, [self.given, self.held_out, *self.evaluated, *untranscribed]))

    @property
    def _is_trained_on(self) -> bool:
        """Whether a training has begun on the machine-made transcripts that the output has now."""
        return self.text.exists() and all(selection.is_in_use for selection in self.transcribed)

    def reads(self) -> list[Path]:
        return [task.path for task in (*self._sets, *self._selections)]

    def check(self, context: Context) -> None:
        """Its sources check themselves."""

    def check_place(self) -> None:
        """Unlike a user's set, it is its own source, so that is no reason to refuse its place."""
        Task.check_place(self)

    def can_be_foreseen(self, pending: Collection[Path]) -> bool:
        selections_stay = all(task.is_in_use or task.path not in pending for task in self._selections)
        return selections_stay and all(data.can_be_foreseen(pending) for data in self._sets)

    def check_ahead(self, pending: Collection[Path], context: Context) -> None:
        """Refuse a new test set that has been trained on."""
        if context.force or not (self.transcribed and self._is_trained_on and self.can_be_foreseen(pending)):
            return
        machine_made = read_machine_transcribed(self.path) - self.given.read().machine_transcribed
        if lost := sorted(machine_made - self.read().machine_transcribed):
            raise SettingsChanged(
                f"the audio of {some_of(lost)} was trained on through data.untranscribed, but is now in another set "
                "too. Take it out of that, or use another exp_dir, or --force to start afresh."
            )

    def publish(self, context: Context) -> None:
        """The sets that it comes from say all that there is to say."""

    def _held_out_by(self) -> str | None:
        return None

    def read(self) -> DataDir:
        users_part = self._users_part()
        return _joined([users_part, *self._machine_parts(users_part)]) if self.transcribed else users_part

    def _users_part(self) -> DataDir:
        """The utterances whose transcripts come from the user."""
        if self.selection is None:
            return self.given.read()
        # Cutting joins the characters of an unspaced script again. The map has been applied, and must not be twice.
        data = _normalised(self.selection.selected(), self.text_config.model_copy(update={"map": None}))
        if self.origin.part == "held out":
            return subset(data, choose_dev(data).utterances)
        if self.held_out:
            return _without_audio_of([self.held_out.read()], data, lambda recording: [recording.id])
        return data

    def _machine_parts(self, users_part: DataDir) -> list[DataDir]:
        """The new speech of each untranscribed set, with the teacher's words and with ids of its own."""
        known = [data.read() for data in (self.given, *self.evaluated)]
        style = TranscriptStyle(users_part, self.text_config)
        ids = {*users_part.speakers, *(recording.id for recording in users_part.recordings)}
        prefixes = (f"{MACHINE_PREFIX}{number}-" for number in count(1))
        unused_prefixes = (prefix for prefix in prefixes if not any(key.startswith(prefix) for key in ids))
        parts = []
        for selection, prefix in zip(self.transcribed, unused_prefixes, strict=False):
            new_speech = _without_audio_of(known, selection.selected(), files_of)
            part = _as_machine_made(style.apply(new_speech), prefix)
            if self._is_trained_on:  # what was left out for a test set stays out, although that set may be gone
                part = subset(part, read_machine_transcribed(self.path))
            parts.append(part)
        return parts

    def check_inputs(self) -> None:
        if self.transcribed and not any(part.speakers for part in self._machine_parts(self._users_part())):
            raise InputError(f"data.untranscribed: all its speech {_WHY_LEFT_OUT}. Name other audio.")

    def build(self, folder: Path, context: Context) -> None:
        if self.transcribed:
            new = sum(len(part.speakers) for part in self._machine_parts(self._users_part()))
            if left_out := sum(len(selection.selected().speakers) for selection in self.transcribed) - new:
                log.info("  %d transcribed stretch(es) are left out, since their speech %s", left_out, _WHY_LEFT_OUT)
        super().build(folder, context)


def _normalised(data: DataDir, config: TextConfig) -> DataDir:
    normalise = Normaliser(config)
    return replace(data, text={key: " ".join(normalise(split_fields(line))) for key, line in (data.text or {}).items()})


def _without_audio_of(others: Iterable[DataDir], data: DataDir, names: Callable[[Recording], list[str]]) -> DataDir:
    """The utterances that overlap none of the other sets'. Recordings with one of their `names` in common are one."""
    known: dict[str, list[Segment]] = defaultdict(list)
    for other in others:
        for recording in other.recordings:
            for name in names(recording):
                known[name] += recording.segments
    kept = set()
    for recording in data.recordings:
        rivals = [segment for name in names(recording) for segment in known[name]]
        kept |= {own.utterance for own in recording.segments if not any(_overlap(own, rival) for rival in rivals)}
    return subset(data, kept)


def _overlap(first: Segment, second: Segment) -> bool:
    may_share_channel = first.channel is None or second.channel is None or first.channel == second.channel
    return may_share_channel and first.start < (second.end or math.inf) and second.start < (first.end or math.inf)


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
