"""What `asrpipe segment` writes: the data directory, a summary, and the page of doubtful places."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from asrpipe.files import write_lines, write_text
from asrpipe.kaldi.datadir import MACHINE_TRANSCRIBED, DataDir, Recording, Segment, write_data_dir
from asrpipe.kaldi.tables import write_table
from asrpipe.lang.scripts import Split, join_tokens
from asrpipe.pipeline.align_data_dir import FAILED
from asrpipe.progress import log
from asrpipe.recognition import aligned_text, cutting
from asrpipe.recognition.alignment_files import MISFITS, misfit_line
from asrpipe.recognition.cutting import Stretch
from asrpipe.recognition.segmentation import Segmentation
from asrpipe.report.clips import clips_of
from asrpipe.report.review import DoubtfulPlace, review_page

REVIEW = "review.html"
OWN_FILES = {"wav.scp", "segments", "text", "utt2spk", "spk2utt", "text_as_written", "confidences"}
OWN_FILES |= {REVIEW, MACHINE_TRANSCRIBED, MISFITS, FAILED}
MAX_REVIEWED = 200
REASONS = {
    aligned_text.NOT_WRITTEN: "speech that is not in the text",
    aligned_text.DIFFERENT: "the text says something else",
    aligned_text.NOT_SPOKEN: "the text has words that were not spoken",
    aligned_text.DOUBTFUL: "a word may be wrong",
    aligned_text.UNPRONOUNCEABLE: "the model cannot pronounce a word, such as a number",
    cutting.UNSURE: "the model is not sure of the words",
    cutting.TOO_SHORT: f"shorter than {cutting.MIN_LENGTH:g} s",
    cutting.TOO_LONG: "too long without a pause",
}


class _Doubtful(NamedTuple):
    """A place for the review page, which gets its sound only if it is shown."""

    seconds: float
    segment: Segment
    place: DoubtfulPlace


class SegmentTables:
    """The output of `asrpipe segment`, which fill as the recordings are cut."""

    def __init__(self, data: DataDir, split: Split, channel: int | None) -> None:
        self._channel = channel
        self._data = data
        self._split = split
        self._places = {part.utterance: (whole, part) for whole in data.recordings for part in whole.segments}
        self._segments: dict[str, list[Segment]] = defaultdict(list)  # by recording
        self._speakers: dict[str, str] = {}
        self._as_written: dict[str, str] = {}
        self._confidences: dict[str, str] = {}
        self._machine_made: list[str] = []
        self._misfits: list[str] = []
        self._doubtful: list[_Doubtful] = []
        self._seconds: dict[str, float] = defaultdict(float)  # in all, kept, and by the reason for leaving out
        self._whole = 0  # the number of utterances that are kept as they are
        self.text: dict[str, str] = {}
        self.failed: dict[str, list[str]] = defaultdict(list)

    def add(self, segmentation: Segmentation) -> None:
        key, text = segmentation.key, segmentation.text
        self._seconds["all"] += text.seconds
        if segmentation.is_whole:
            self._keep_whole(key, text.seconds)
            return
        self._misfits += [misfit_line(key, misfit) for misfit in text.misfits]
        if segmentation.failure:
            self.failed[segmentation.failure].append(key)
        if not segmentation.stretches:
            self._seconds["failed"] += text.seconds
        for stretch in segmentation.stretches:
            self._seconds[stretch.problem or "kept"] += stretch.seconds
            if stretch.problem is None:
                self._keep(segmentation, stretch)
            elif stretch.misfits:
                self._note_doubtful(segmentation, stretch, REASONS[stretch.problem])

    def _place(self, key: str, stretch: Stretch) -> tuple[Recording, Segment]:
        """The stretch in the times of its recording, with an id that begins with its speaker's, as Kaldi needs."""
        recording, whole = self._places[key]
        speaker = self._data.speakers[key]
        prefix = key if key == speaker or key.startswith(f"{speaker}-") else f"{speaker}-{key}"
        start, end = (round(whole.start + seconds, 2) for seconds in (stretch.start, stretch.end))
        channel = self._channel if whole.channel is None else whole.channel
        return recording, Segment(f"{prefix}-{round(100 * start):07d}", start, end, whole.place, channel)

    def _keep_whole(self, key: str, seconds: float) -> None:
        assert self._data.text
        recording, segment = self._places[key]
        self._segments[recording.id].append(segment)
        self._speakers[key] = self._data.speakers[key]
        self.text[key] = self._as_written[key] = self._data.text[key]
        self._seconds["kept"] += seconds
        self._whole += 1
        if key in self._data.machine_transcribed:
            self._machine_made.append(key)

    def _keep(self, segmentation: Segmentation, stretch: Stretch) -> None:
        recording, segment = self._place(segmentation.key, stretch)
        key, tokens = segment.utterance, stretch.tokens
        self._segments[recording.id].append(segment)
        self._speakers[key] = self._data.speakers[segmentation.key]
        self.text[key] = join_tokens((token.word.word for token in tokens), self._split)
        self._as_written[key] = join_tokens(segmentation.text.as_written(tokens), self._split)
        if stretch.confidence is not None:
            self._confidences[key] = f"{stretch.confidence:.2f}"
        if segmentation.is_machine_made or segmentation.key in self._data.machine_transcribed:
            self._machine_made.append(key)

    def _note_doubtful(self, segmentation: Segmentation, stretch: Stretch, reason: str) -> None:
        recording, segment = self._place(segmentation.key, stretch)
        sure = {token.written: token.word.start for token in reversed(stretch.tokens) if token.is_sure}
        words = [(start, segmentation.text.written[number], False) for number, start in sure.items()]
        words += [(misfit.start, misfit.text or "…", True) for misfit in stretch.misfits]
        in_order = [(word, is_marked) for _, word, is_marked in sorted(words)]
        place = DoubtfulPlace(recording.id, segment.start, reason, in_order, sound="")
        self._doubtful.append(_Doubtful(stretch.seconds, segment, place))

    def summary(self) -> list[str]:
        seconds = self._seconds
        lines = [f"Kept {_duration(seconds['kept'])} of {_duration(seconds['all'])}, in {len(self.text)} utterances."]
        if self._whole:
            changed = len(self._data.speakers) - self._whole
            lines.append(f"{self._whole} are as they were. The other {changed} were dropped, trimmed or cut.")
        if self._machine_made:
            lines.append(f"{len(self._machine_made)} of them were transcribed by the model: see {MACHINE_TRANSCRIBED}.")
        reasons = REASONS | {"failed": f"recordings of which nothing is kept: see {FAILED}"}
        lines += [f"{_duration(seconds[key])} left out: {reason}." for key, reason in reasons.items() if seconds[key]]
        pauses = seconds["all"] - seconds["kept"] - sum(seconds[key] for key in reasons)
        return [*lines, f"{_duration(max(0, pauses))} left out: pauses, music and noise."]

    def write(self, folder: Path) -> None:
        kept = [recording for recording in self._data.recordings if recording.id in self._segments]
        recordings = [recording._replace(segments=self._segments[recording.id]) for recording in kept]
        write_data_dir(folder, DataDir(recordings, self._speakers, self.text, {}, frozenset(self._machine_made)))
        if (speakers := [self._speakers[key] for key in sorted(self._speakers)]) != sorted(speakers):
            log.warning("one speaker's id and a '-' begin another's, so Kaldi would refuse this order. Rename one.")
        write_table(folder / "text_as_written", self._as_written)
        write_table(folder / "confidences", self._confidences)
        failures = [f"{key} {reason}" for reason, keys in self.failed.items() for key in keys]
        for name, lines in {MISFITS: self._misfits, FAILED: failures}.items():
            if lines:
                write_lines(folder / name, lines)
        write_text(folder / REVIEW, review_page(self.summary(), list(self._reviewed()), len(self._doubtful)))

    def _reviewed(self) -> Iterator[DoubtfulPlace]:
        """The longest of the doubtful places, in order and with their sound."""
        longest = sorted(self._doubtful, key=lambda doubtful: -doubtful.seconds)[:MAX_REVIEWED]
        by_recording = defaultdict(list)
        for _, segment, place in longest:
            by_recording[place.recording].append((segment, place))
        for recording in self._data.recordings:
            if places := sorted(by_recording.get(recording.id, [])):
                sounds = clips_of(recording._replace(segments=[segment for segment, _ in places]), self._channel)
                yield from (place._replace(sound=sounds.get(segment.utterance, "")) for segment, place in places)


def _duration(seconds: float) -> str:
    if seconds >= 3600:
        return f"{seconds / 3600:.2f} h"
    return f"{seconds / 60:.1f} min" if seconds >= 60 else f"{seconds:.1f} s"
