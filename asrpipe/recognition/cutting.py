"""Cutting an aligned recording into utterances to train on: at its pauses, and without whatever is in doubt."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise

from asrpipe.recognition.aligned_text import DOUBTFUL, NOT_SPOKEN, AlignedText, Misfit, TimedToken
from asrpipe.recognition.transcript import TranscriptSegment

# All in seconds.
SHORTEST_PAUSE = 0.025  # enough to cut off a doubtful place
CLEAR_PAUSE = 0.15  # an utterance ends here, once it has its usual length
LONGEST_PAUSE = 2.0  # within an utterance
MIN_LENGTH = 0.5
USUAL_LENGTH = 2.5  # short ones are safer: an error that went unnoticed spoils all the words around it
MAX_LENGTH = 20.0
CTC_WORD_GAP = 0.15  # CTC marks only a point in each unit, so even fluent words seem to be this far apart
MARGIN = 0.2  # of pause around an utterance, where there is so much

TOO_SHORT = "too_short"
TOO_LONG = "too_long"
UNSURE = "unsure"  # of a model's own transcript


@dataclass(frozen=True)
class Stretch:
    """Speech between two pauses. `problem` is a kind of misfit, or one of those above; without one, it is kept."""

    start: float
    end: float
    tokens: list[TimedToken]
    problem: str | None = None
    misfits: tuple[Misfit, ...] = ()

    @property
    def seconds(self) -> float:
        return self.end - self.start

    @property
    def confidence(self) -> float | None:
        """The mean of its words' confidences, if the decoder gives any."""
        return TranscriptSegment([token.word for token in self.tokens]).confidence

    def joined(self, later: "Stretch") -> "Stretch":
        problem = self.problem
        if problem in (None, DOUBTFUL):  # a doubtful word beside a worse misfit is most likely its consequence
            problem = later.problem or problem
        end, misfits = max(self.end, later.end), self.misfits + later.misfits
        return Stretch(self.start, end, self.tokens + later.tokens, problem, misfits)


def cut(text: AlignedText, is_ctc: bool) -> list[Stretch]:
    """All the speech of an utterance, in order, with some of the pause around each stretch."""
    word_gap = CTC_WORD_GAP if is_ctc else 0
    parts = _between_pauses(text, SHORTEST_PAUSE + word_gap)
    stretches: list[Stretch] = []
    for is_good, group in groupby(parts, key=lambda stretch: stretch.problem is None):
        run = list(group)
        stretches += map(_with_length_checked, _as_utterances(run, CLEAR_PAUSE + word_gap)) if is_good else run
    return _with_margins(stretches, text.seconds)


def _between_pauses(text: AlignedText, shortest_pause: float) -> list[Stretch]:
    parts = [Stretch(token.word.start, token.word.end, [token]) for token in text.tokens]
    for misfit in text.misfits:
        is_clean_skip = misfit.kind == NOT_SPOKEN and (misfit.end - misfit.start >= shortest_pause)
        if not is_clean_skip:  # text that falls into a pause spoils nothing around it
            parts.append(Stretch(misfit.start, misfit.end, [], misfit.kind, (misfit,)))
    stretches: list[Stretch] = []
    for part in sorted(parts, key=lambda part: (part.start, part.end)):
        if stretches and _belong_together(stretches[-1], part, shortest_pause):
            stretches[-1] = stretches[-1].joined(part)
        else:
            stretches.append(part)
    return stretches


def _belong_together(before: Stretch, after: Stretch, shortest_pause: float) -> bool:
    """Whether there is no pause between them, or they have parts of one written word."""
    if before.tokens and after.tokens and before.tokens[-1].written == after.tokens[0].written:
        return True
    return after.start - before.end < shortest_pause


def _as_utterances(stretches: Sequence[Stretch], clear_pause: float) -> Iterator[Stretch]:
    utterance = stretches[0]
    for stretch in stretches[1:]:
        pause = stretch.start - utterance.end
        is_complete = pause >= clear_pause and utterance.seconds >= USUAL_LENGTH and stretch.seconds >= 2 * MIN_LENGTH
        if is_complete or pause > LONGEST_PAUSE or stretch.end - utterance.start > MAX_LENGTH - 2 * MARGIN:
            yield utterance
            utterance = stretch
        else:
            utterance = utterance.joined(stretch)
    yield utterance


def _with_length_checked(stretch: Stretch) -> Stretch:
    if MIN_LENGTH <= stretch.seconds <= MAX_LENGTH - 2 * MARGIN:
        return stretch
    return replace(stretch, problem=TOO_SHORT if stretch.seconds < MIN_LENGTH else TOO_LONG)


def _with_margins(stretches: list[Stretch], seconds: float) -> list[Stretch]:
    limits = [0, *((before.end + after.start) / 2 for before, after in pairwise(stretches)), seconds]
    return [
        replace(stretch, start=max(stretch.start - MARGIN, earliest), end=min(stretch.end + MARGIN, latest))
        for stretch, (earliest, latest) in zip(stretches, pairwise(limits), strict=False)
    ]
