"""A transcript with the times and confidences of its words, and with the places where it does not fit the audio."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from asrpipe.alignment.aligner import Unalignable
from asrpipe.alignment.loose import LooseAligner, LooseAlignment, PlacedWord
from asrpipe.alignment.times import Interval, phone_intervals
from asrpipe.errors import some_of
from asrpipe.progress import log
from asrpipe.recognition.system import TrainedSystem
from asrpipe.recognition.transcript import Word
from asrpipe.recognition.utterances import ScorableUtterance
from asrpipe.recognition.written_text import TextReader, WrittenText, is_punctuation

# A word's confidence follows from its mean misfit, which counts a little of what surrounds it.
DOUBTFUL_MISFIT_PER_SECOND = 39.0  # in nats. It gives a confidence of one half
MIN_CONFIDENCE = 0.5
MARGIN_SECONDS = 0.03
LONGEST_PHONE_SECONDS = 1.5  # a word with a longer one gets no confidence at all
SPEECH_MARGIN_SECONDS = 0.5  # around what the detector calls speech

MIN_UNEXPLAINED_SECONDS = 0.04  # less than this in a gap is no speech
MAX_GUESSED_WORDS = 3  # so many words that were not found share the speech in their place
MIN_FOUND_WORDS = 3  # fewer may match by chance
MIN_FOUND_SHARE = 0.2  # of the words or of the speech. With less of both, the transcript is another recording's

# The kinds of misfit.
NOT_SPOKEN = "not_spoken"
NOT_WRITTEN = "not_written"
DIFFERENT = "different"
DOUBTFUL = "doubtful"
UNPRONOUNCEABLE = "unpronounceable"


class TimedToken(NamedTuple):
    """A word in the model's own spelling, with the number of the written word that it belongs to."""

    word: Word
    written: int
    phones: list[Interval]  # none if its times are only a guess

    @property
    def is_sure(self) -> bool:
        return (self.word.confidence or 0) >= MIN_CONFIDENCE


class Misfit(NamedTuple):
    """A place where text and audio disagree. `text` is what the transcript has there, if anything."""

    start: float
    end: float
    kind: str
    text: str


@dataclass(frozen=True)
class AlignedText:
    """One utterance's transcript in time. Words that were not spoken are among the misfits only."""

    seconds: float
    written: list[str]
    tokens: list[TimedToken]
    misfits: list[Misfit]
    frame_misfits: np.ndarray = field(default_factory=lambda: np.zeros(0), compare=False)  # in nats

    def words(self) -> list[Word]:
        """The written words that have times. One of several parts is as sure as the least sure of them."""
        return list(self.words_by_number().values())

    def as_written(self, tokens: Sequence[TimedToken]) -> list[str]:
        """The written words of some consecutive tokens, with any punctuation that stands alone between them."""
        numbers = {token.written for token in tokens}
        between = range(min(numbers), max(numbers) + 1)
        return [self.written[n] for n in between if n in numbers or is_punctuation(self.written[n])]

    def words_by_number(self) -> dict[int, Word]:
        words = {}
        for number, group in groupby(self.tokens, key=lambda token: token.written):
            parts = [token.word for token in group]
            confidence = min(part.confidence or 0 for part in parts)
            words[number] = Word(self.written[number], parts[0].start, parts[-1].end, confidence)
        return words


class TextAligner:
    """A function from an utterance and its transcript, which must be among `transcripts`, to an AlignedText.

    It raises Unalignable if the two have nothing to do with each other. Threads can share it.
    """

    def __init__(self, system: TrainedSystem, transcripts: Iterable[str]) -> None:
        system.require_frame_scores("aligning a transcript")
        self._classes = system.card.main_classes
        self._frame_shift = system.frame_shift
        self._read = TextReader(self._classes, system.config.text, transcripts)
        self._align = LooseAligner(self._classes, self._frame_shift)
        if unknown := self._read.unpronounceable:
            log.warning("%d word(s) have no pronunciation: %s", len(unknown), some_of(unknown))

    def __call__(self, utterance: ScorableUtterance, transcript: str) -> AlignedText:
        text = self._read(transcript)
        if text.spoken and not any(word.pronunciations for word in text.spoken):
            raise Unalignable("no word has a pronunciation")
        alignment = self._align(
            utterance, [word.pronunciations for word in text.spoken], self._may_be_speech(utterance)
        )
        if text.spoken and not self._is_own_transcript(alignment, len(text.spoken)):
            if utterance.speech == []:
                raise Unalignable("there is no speech in the audio")
            raise Unalignable("the transcript does not match the audio")

        tokens: list[TimedToken] = []
        misfits: list[Misfit] = []
        for before, after in pairwise([None, *alignment.words, None]):
            for misfit, guessed in self._between(before, after, alignment, text):
                misfits.append(misfit)
                tokens += guessed
            if after:
                tokens.append(token := self._found(after, alignment, text))
                if not token.is_sure:
                    misfits.append(Misfit(token.word.start, token.word.end, DOUBTFUL, text.written[token.written]))
        return AlignedText(utterance.seconds, text.written, tokens, misfits, alignment.misfits)

    def _may_be_speech(self, utterance: ScorableUtterance) -> np.ndarray:
        """Every frame may be, if the detector was not asked, or has found none and may just not know this kind."""
        margin = round(SPEECH_MARGIN_SECONDS / self._frame_shift)
        if not utterance.speech:
            return np.ones(len(utterance), bool)
        may_be_speech = np.zeros(len(utterance), bool)
        for frames in utterance.speech:
            may_be_speech[max(0, frames.start - margin) : frames.stop + margin] = True
        return may_be_speech

    def _is_own_transcript(self, alignment: LooseAlignment, num_words: int) -> bool:
        """Either may hold much more than the other, as a book does beside one of its chapters."""
        found = [word for word in alignment.words if not self._is_drawn_out(word)]
        speech_frames = sum(word.end - word.start for word in alignment.words) + alignment.is_unexplained.sum()
        found_frames = sum(word.end - word.start for word in found)
        explains_the_speech = len(found) >= MIN_FOUND_WORDS and found_frames > MIN_FOUND_SHARE * speech_frames
        return explains_the_speech or len(found) > MIN_FOUND_SHARE * num_words

    def _is_drawn_out(self, word: PlacedWord) -> bool:
        longest = max(phone.end - phone.start for phone in word.phones)
        return longest * self._frame_shift > LONGEST_PHONE_SECONDS

    def _found(self, placed: PlacedWord, alignment: LooseAlignment, text: WrittenText) -> TimedToken:
        margin = round(MARGIN_SECONDS / self._frame_shift)
        misfit = alignment.misfits[max(0, placed.start - margin) : placed.end + margin].mean() / self._frame_shift
        confidence = 1 / (1 + (float(misfit) / DOUBTFUL_MISFIT_PER_SECOND) ** 4)
        spoken = text.spoken[placed.number]
        phones = phone_intervals(placed.phones, self._classes, self._frame_shift)
        if self._is_drawn_out(placed):
            confidence = 0.0
        return TimedToken(Word(spoken.word, phones[0].start, phones[-1].end, confidence), spoken.written, phones)

    def _between(
        self, before: PlacedWord | None, after: PlacedWord | None, alignment: LooseAlignment, text: WrittenText
    ) -> Iterator[tuple[Misfit, list[TimedToken]]]:
        """The misfit between two found words, if there is one, with the words in it whose times can be guessed."""
        first_frame = before.end if before else 0
        end_frame = after.start if after else len(alignment.misfits)
        first_word = before.number + 1 if before else 0
        end_word = after.number if after else len(text.spoken)
        missing = text.spoken[first_word:end_word]
        as_written = " ".join(text.written[missing[0].written : missing[-1].written + 1]) if missing else ""
        is_unpronounceable = bool(missing) and not any(word.pronunciations for word in missing)
        speech = first_frame + np.flatnonzero(alignment.is_unexplained[first_frame:end_frame])
        if len(speech) * self._frame_shift < MIN_UNEXPLAINED_SECONDS:
            if missing:
                start, end = first_frame * self._frame_shift, end_frame * self._frame_shift
                yield Misfit(start, end, UNPRONOUNCEABLE if is_unpronounceable else NOT_SPOKEN, as_written), []
            return

        start, end = int(speech[0]) * self._frame_shift, int(speech[-1] + 1) * self._frame_shift
        kind = DIFFERENT if missing else NOT_WRITTEN
        if is_unpronounceable:
            kind = UNPRONOUNCEABLE
        guessed = []
        if kind == UNPRONOUNCEABLE or len(missing) <= MAX_GUESSED_WORDS:
            for word, times in zip(missing, _shares(start, end, len(missing)), strict=False):
                guessed.append(TimedToken(Word(word.word, *times, confidence=0.0), word.written, phones=[]))
        yield Misfit(start, end, kind, as_written), guessed


def _shares(start: float, end: float, count: int) -> Sequence[tuple[float, float]]:
    return list(pairwise(np.linspace(start, end, count + 1).tolist()))
