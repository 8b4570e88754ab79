"""What recognition gives: words with their times, grouped into segments."""

from dataclasses import dataclass
from statistics import fmean

from asrpipe.lang.scripts import Split, join_tokens


@dataclass(frozen=True, slots=True)
class Word:
    """A recognised word, with its times in seconds of the recording."""

    word: str
    start: float
    end: float
    confidence: float | None


@dataclass(frozen=True)
class TranscriptSegment:
    """The words between two pauses. There is at least one."""

    words: list[Word]
    split: Split = "words"  # the model's `text.split`

    @property
    def text(self) -> str:
        return join_tokens((word.word for word in self.words), self.split)

    @property
    def start(self) -> float:
        return self.words[0].start

    @property
    def end(self) -> float:
        return self.words[-1].end

    @property
    def confidence(self) -> float | None:
        """The mean of its words' confidences, if the decoder gives any."""
        confidences = [word.confidence for word in self.words if word.confidence is not None]
        return fmean(confidences) if confidences else None


@dataclass(frozen=True)
class Transcript:
    """The words of a recording, the recording's length, and the same words by segment."""

    words: list[Word]
    seconds: float
    segments: list[TranscriptSegment]
    channel: int | None = None  # the one that was asked for, from 0

    @classmethod
    def of(cls, segments: list[TranscriptSegment], seconds: float, channel: int | None) -> "Transcript":
        return cls([word for segment in segments for word in segment.words], seconds, segments, channel)

    @property
    def text(self) -> str:
        """The words as their script writes them, which may be without spaces."""
        split = self.segments[0].split if self.segments else "words"
        return join_tokens((word.word for word in self.words), split)
