"""Error counts, split into substitutions, insertions and deletions as Kaldi's compute-wer does."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import kaldialign

from asrpipe.errors import InputError, some_of
from asrpipe.progress import Progress, log

Transcripts = Mapping[str, Sequence[str]]
"""The words of each utterance, by its id. For other error rates, the "words" are characters or phones."""

MAX_KALDI_CELLS = 20_000**2  # Kaldi's way fills a cell for each pair of a reference word and a hypothesis word
MAX_LENGTH = 1_000_000  # of one utterance, in the units that are counted


class Measure(NamedTuple):
    """An error rate's name, and that of the units which it counts."""

    rate: str
    unit: str


WER = Measure("%WER", "#WORD")
CER = Measure("%CER", "#CHAR")


@dataclass(frozen=True)
class ErrorCounts:
    """The word and sentence errors of one or more utterances.

    It holds counts rather than rates, so that `sum(counts, ErrorCounts())` pools sets of any size correctly.
    """

    words: int = 0
    """The number of words in the references."""
    substitutions: int = 0
    insertions: int = 0
    deletions: int = 0
    sentences: int = 0
    wrong_sentences: int = 0

    @classmethod
    def of_alignment(cls, kinds: Iterable[str]) -> "ErrorCounts":
        """The errors of one utterance, from the kind of each of its edits: C, S, I or D."""
        count = Counter(kinds)
        return cls(
            words=count["C"] + count["S"] + count["D"],
            substitutions=count["S"],
            insertions=count["I"],
            deletions=count["D"],
            sentences=1,
            wrong_sentences=int(count["C"] < count.total()),
        )

    def __add__(self, other: "ErrorCounts") -> "ErrorCounts":
        return ErrorCounts(
            self.words + other.words,
            self.substitutions + other.substitutions,
            self.insertions + other.insertions,
            self.deletions + other.deletions,
            self.sentences + other.sentences,
            self.wrong_sentences + other.wrong_sentences,
        )

    @property
    def errors(self) -> int:
        return self.substitutions + self.insertions + self.deletions

    @property
    def percent(self) -> float:
        """The word error rate, in percent."""
        return 100 * self.errors / self.words

    def wer_line(self, measure: Measure = WER) -> str:
        """The first line that compute-wer prints, such as `%WER 5.00 [ 5 / 100, 1 ins, 1 del, 3 sub ]`."""
        breakdown = f"{self.insertions} ins, {self.deletions} del, {self.substitutions} sub"
        return f"{measure.rate} {self.percent:.2f} [ {self.errors} / {self.words}, {breakdown} ]"

    def report(self, missing: int = 0, measure: Measure = WER) -> str:
        """All three lines that compute-wer prints. `missing` is the number of utterances that have no hypothesis."""
        partial = " [PARTIAL]" if missing else ""
        return (
            f"{self.wer_line(measure)}{partial}\n"
            f"%SER {100 * self.wrong_sentences / self.sentences:.2f} [ {self.wrong_sentences} / {self.sentences} ]\n"
            f"Scored {self.sentences} sentences, {missing} not present in hyp.\n"
        )

    def as_dict(self) -> dict[str, float]:
        """The figures under the keys that results.json and `asrpipe score --json` use."""
        return {
            "wer": self.percent,
            "errors": self.errors,
            "words": self.words,
            "sub": self.substitutions,
            "ins": self.insertions,
            "del": self.deletions,
        }


def is_very_long(reference: Sequence[object], hypothesis: Sequence[object]) -> bool:
    """Whether it would take too long to break the ties between this utterance's alignments as Kaldi does."""
    return len(reference) * len(hypothesis) > MAX_KALDI_CELLS


def count_errors(reference: Sequence[Any], hypothesis: Sequence[Any]) -> ErrorCounts:
    """The errors of one utterance, whose words are strings or numbers."""
    if is_very_long(reference, hypothesis):
        from asrpipe.scoring.edits import align_words  # it imports numpy, which short utterances do without

        return ErrorCounts.of_alignment(edit.kind for edit in align_words(reference, hypothesis))
    if not reference:
        return ErrorCounts(insertions=len(hypothesis), sentences=1, wrong_sentences=int(len(hypothesis) > 0))
    edits = kaldialign.edit_distance(reference, hypothesis)
    return ErrorCounts(
        words=len(reference),
        substitutions=edits["sub"],
        insertions=edits["ins"],
        deletions=edits["del"],
        sentences=1,
        wrong_sentences=int(edits["total"] > 0),
    )


def score_utterances(
    references: Transcripts, hypotheses: Transcripts, place: object, mode: str = "all"
) -> dict[str, ErrorCounts]:
    """The errors of each utterance. `place` names the references in error messages.

    `mode` is that of compute-wer. An utterance that has no hypothesis counts as deletions (`all`), is left out
    (`present`), or raises an InputError (`strict`).
    """
    if missing := [utterance for utterance in references if utterance not in hypotheses]:
        problem = f"{len(missing)} utterance(s) have no hypothesis"
        if mode == "strict":
            raise InputError(f"{place}: {problem}: {some_of(missing)}. Decode them, or use --mode all.")
        consequence = "count as deletions" if mode == "all" else "are left out"
        log.warning("%s, and %s: %s", problem, consequence, some_of(missing))
    if extra := [utterance for utterance in hypotheses if utterance not in references]:
        log.warning("%d hypotheses have no reference, and are not scored: %s", len(extra), some_of(extra))
    if mode != "all":
        references = {utterance: words for utterance, words in references.items() if utterance in hypotheses}
    if not any(references.values()):
        raise InputError(f"{place}: the references have no words, so there is no error rate. Give the transcripts.")
    _check_lengths(references, hypotheses, place)
    counts = {}
    with Progress("score", len(references), "utt") as progress:
        for utterance, words in references.items():
            counts[utterance] = count_errors(words, hypotheses.get(utterance, ()))
            progress.advance()
    return counts


def _check_lengths(references: Transcripts, hypotheses: Transcripts, place: object) -> None:
    for utterance, words in references.items():
        heard = hypotheses.get(utterance, ())
        length = max(len(words), len(heard))
        if length > MAX_LENGTH:
            raise InputError(
                f"{place}: utterance {utterance} has {length:,} words or characters to score, and the limit is "
                f"{MAX_LENGTH:,}. Cut it into several utterances."
            )
        if is_very_long(words, heard):
            log.info("%s is very long, so its errors may be divided among ins, del and sub unlike Kaldi's", utterance)


def score(references: Transcripts, hypotheses: Transcripts, place: object) -> ErrorCounts:
    """The errors of all the utterances together. A missing hypothesis counts as deletions."""
    return sum(score_utterances(references, hypotheses, place).values(), ErrorCounts())
