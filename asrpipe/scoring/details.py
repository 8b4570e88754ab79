"""Writing the files of Kaldi's wer_details folder: per_utt, per_spk and ops."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from asrpipe.files import read_lines, split_fields, write_lines
from asrpipe.progress import Progress
from asrpipe.scoring.edits import Edit, align_words
from asrpipe.scoring.wer import WER, ErrorCounts, Measure, Transcripts

GAP = "***"  # stands opposite an inserted or a deleted word
_OPERATION_NAMES = {"C": "correct", "D": "deletion", "I": "insertion", "S": "substitution"}

WordAlignments = Mapping[str, list[Edit]]
"""The alignment of each utterance's hypothesis with its reference, by utterance id."""


def align_all(references: Transcripts, hypotheses: Transcripts) -> WordAlignments:
    """Align every reference, in the order of the ids. A missing hypothesis counts as empty."""
    alignments = {}
    with Progress("align words", len(references), "utt") as progress:
        for utterance in sorted(references):
            alignments[utterance] = align_words(references[utterance], hypotheses.get(utterance, ()))
            progress.advance()
    return alignments


def write_details(
    folder: Path, alignments: WordAlignments, speakers: Mapping[str, str], measure: Measure = WER
) -> None:
    """Write per_utt, per_spk and ops into `folder`. `speakers` has the speaker of each utterance."""
    write_lines(folder / "per_utt", _per_utt_lines(alignments))
    write_lines(folder / "per_spk", _per_spk_lines(alignments, speakers, measure))
    write_lines(folder / "ops", _ops_lines(alignments))


def read_per_utt(folder: Path) -> dict[str, ErrorCounts]:
    """Each utterance's counts, from the per_utt file in `folder`."""
    counts = {}
    for _, line in read_lines(folder / "per_utt"):
        utterance, title, *fields = split_fields(line)
        if title == "#csid":
            kinds = Counter(dict(zip("CSID", map(int, fields), strict=True)))
            counts[utterance] = ErrorCounts.of_alignment(kinds.elements())
    return counts


def _per_utt_lines(alignments: WordAlignments) -> Iterator[str]:
    """Four lines for each utterance: reference, hypothesis and operations in aligned columns, and then the counts."""
    for utterance, edits in alignments.items():
        reference = [edit.reference or GAP for edit in edits]
        hypothesis = [edit.hypothesis or GAP for edit in edits]
        kinds = [edit.kind for edit in edits]
        widths = [max(len(ref), len(hyp)) for ref, hyp in zip(reference, hypothesis, strict=True)]
        for title, cells in (("ref", reference), ("hyp", hypothesis), ("op ", kinds)):
            row = "  ".join(map(_centred, cells, widths))
            yield f"{utterance} {title}  {row}"
        yield f"{utterance} #csid {kinds.count('C')} {kinds.count('S')} {kinds.count('I')} {kinds.count('D')}"


def _centred(word: str, width: int) -> str:
    """The word padded on both sides. Unlike with `str.center`, an odd space always goes on the left."""
    right_padding = " " * ((width - len(word)) // 2)
    return (word + right_padding).rjust(width)


def _per_spk_lines(alignments: WordAlignments, speakers: Mapping[str, str], measure: Measure) -> Iterator[str]:
    by_speaker: dict[str, ErrorCounts] = defaultdict(ErrorCounts)
    for utterance, edits in alignments.items():
        by_speaker[speakers[utterance]] += ErrorCounts.of_alignment(edit.kind for edit in edits)
    yield _per_spk_line("SPEAKER", "id", "#SENT", measure.unit, "Corr", "Sub", "Ins", "Del", "Err", "S.Err")
    for speaker in sorted(by_speaker):
        yield from _speaker_lines(speaker, by_speaker[speaker])
    yield from _speaker_lines("SUM", sum(by_speaker.values(), ErrorCounts()))


def _speaker_lines(speaker: str, total: ErrorCounts) -> Iterator[str]:
    """A `raw` line of counts, and a `sys` line with the same as percentages."""
    correct = total.words - total.substitutions - total.deletions
    counts = [correct, total.substitutions, total.insertions, total.deletions, total.errors]
    percentages = [f"{100 * count / total.words:.2f}" if total.words else "-" for count in counts]
    sentence_error_rate = f"{100 * total.wrong_sentences / total.sentences:.2f}"
    yield _per_spk_line(speaker, "raw", total.sentences, total.words, *counts, total.wrong_sentences)
    yield _per_spk_line(speaker, "sys", total.sentences, total.words, *percentages, sentence_error_rate)


def _per_spk_line(speaker: str, label: str, *cells: object) -> str:
    return f"{speaker:<15} {label:<3}" + "".join(f" {cell:>10}" for cell in cells)


def _ops_lines(alignments: WordAlignments) -> Iterator[str]:
    """A line for each distinct edit and its count. Within an operation, the most frequent come first."""
    counts = Counter(edit for edits in alignments.values() for edit in edits)

    def sort_key(edit: Edit) -> tuple[str, int, str, str]:
        return _OPERATION_NAMES[edit.kind], -counts[edit], edit.reference or GAP, edit.hypothesis or GAP

    word_width = max(len(word or GAP) for edit in counts for word in edit)
    count_width = len(str(max(counts.values())))
    for edit in sorted(counts, key=sort_key):
        operation = _OPERATION_NAMES[edit.kind]
        reference = (edit.reference or GAP).rjust(word_width)
        hypothesis = (edit.hypothesis or GAP).rjust(word_width)
        yield f"{operation:<14}{reference}    {hypothesis}    {counts[edit]:>{count_width}}"
