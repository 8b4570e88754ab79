"""Error counts, split into substitutions, insertions and deletions as Kaldi's compute-wer does."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import add

import kaldialign

from asrpipe.errors import InputError, some_of
from asrpipe.kaldi.tables import separator_hint
from asrpipe.progress import log

Transcripts = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class ErrorCounts:
    """Integers until they are printed, so that sets of any size pool correctly."""

    words: int = 0
    substitutions: int = 0
    insertions: int = 0
    deletions: int = 0
    sentences: int = 0
    wrong_sentences: int = 0

    def __add__(self, other: "ErrorCounts") -> "ErrorCounts":
        return ErrorCounts(*map(add, vars(self).values(), vars(other).values()))

    @property
    def errors(self) -> int:
        return self.substitutions + self.insertions + self.deletions

    @property
    def percent(self) -> float:
        return 100 * self.errors / self.words

    def wer_line(self) -> str:
        split = f"{self.insertions} ins, {self.deletions} del, {self.substitutions} sub"
        return f"%WER {self.percent:.2f} [ {self.errors} / {self.words}, {split} ]"

    def report(self, missing: int = 0) -> str:
        """The three lines of compute-wer."""
        return (
            f"{self.wer_line()}{' [PARTIAL]' if missing else ''}\n"
            f"%SER {100 * self.wrong_sentences / self.sentences:.2f} [ {self.wrong_sentences} / {self.sentences} ]\n"
            f"Scored {self.sentences} sentences, {missing} not present in hyp.\n"
        )

    def as_dict(self) -> dict[str, float]:
        split = {"sub": self.substitutions, "ins": self.insertions, "del": self.deletions}
        return {"wer": self.percent, "errors": self.errors, "words": self.words, **split}


def count_errors(reference: Sequence[str | int], hypothesis: Sequence[str | int]) -> ErrorCounts:
    if not reference:
        return ErrorCounts(0, 0, len(hypothesis), 0, 1, int(bool(hypothesis)))
    edits = kaldialign.edit_distance(reference, hypothesis)
    return ErrorCounts(len(reference), edits["sub"], edits["ins"], edits["del"], 1, int(edits["total"] > 0))


def score_each(
    references: Transcripts, hypotheses: Transcripts, place: object, mode: str = "all"
) -> dict[str, ErrorCounts]:
    """A missing hypothesis counts as deletions; in Kaldi's other modes it is left out (present) or refused (strict)."""
    if missing := [key for key in references if key not in hypotheses]:
        problem = f"{len(missing)} utterance(s) have no hypothesis"
        if mode == "strict":
            raise InputError(f"{place}: {problem}: {some_of(missing)}. Decode them, or use --mode all.")
        log.warning(
            "%s, and %s: %s", problem, "count as deletions" if mode == "all" else "are left out", some_of(missing)
        )
    if extra := [key for key in hypotheses if key not in references]:
        log.warning("%d hypotheses have no reference, and are not scored: %s", len(extra), some_of(extra))
    scored = {key: words for key, words in references.items() if mode == "all" or key in hypotheses}
    if not any(scored.values()):
        raise InputError(f"{place}: the references have no words, so there is no error rate. Give the transcripts.")
    return {key: count_errors(words, hypotheses.get(key, ())) for key, words in scored.items()}


def score(references: Transcripts, hypotheses: Transcripts, place: object) -> ErrorCounts:
    return sum(score_each(references, hypotheses, place).values(), ErrorCounts())


def check_scorable(references: Transcripts, hypotheses: Transcripts, place: object) -> None:
    """Catch the files that would score near 100% for their form alone."""
    for key in hypotheses.keys() ^ references.keys():
        if (hint := separator_hint(key)) and not any(map(separator_hint, hypotheses.keys() & references.keys())):
            raise InputError(f"{place}: the id {key!r} is not in both files.{hint}")
    said, heard = (set().union(*text.values()) for text in (references, hypotheses))
    for text, others, name in ((hypotheses, said, place), (references, heard, "the references")):
        phrases = [words for words in text.values() if len(words) > 1]
        quoted = sum(words[0][0] == words[-1][-1] == '"' and words[0] not in others for words in phrases)
        if 2 * quoted > len(phrases):
            raise InputError(f"{name}: the texts are in quotes, as a spreadsheet saves them. Take the quotes off.")
    composed = {unicodedata.normalize("NFC", word) for word in said}
    if any(unicodedata.normalize("NFC", word) in composed for word in heard - said):
        log.warning(
            "%s and the references write some accents in different forms. To ignore that, add unicode=NFC", place
        )
    if len(heard & said) < len({word.casefold() for word in heard} & {word.casefold() for word in said}) / 2:
        log.warning("%s and the references differ in letter case. To ignore that, add case=lower", place)


def as_characters(transcripts: Transcripts) -> dict[str, list[str]]:
    """Spaces are not characters, as in Kaldi's CER scoring."""
    return {key: list("".join(words)) for key, words in transcripts.items()}
