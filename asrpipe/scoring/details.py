"""Kaldi's wer_details: per_utt, per_spk and ops."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from asrpipe.files import write_lines
from asrpipe.scoring.edits import Edit, align_words
from asrpipe.scoring.wer import Transcripts

GAP = "***"
_OPERATIONS = {"C": "correct", "D": "deletion", "I": "insertion", "S": "substitution"}
Aligned = Mapping[str, list[Edit]]


def align_all(references: Transcripts, hypotheses: Transcripts) -> Aligned:
    return {key: align_words(references[key], hypotheses.get(key, ())) for key in sorted(references)}


def write_details(folder: Path, aligned: Aligned, speakers: Mapping[str, str]) -> None:
    write_lines(folder / "per_utt", (line for key, edits in aligned.items() for line in _utterance(key, edits)))
    write_lines(folder / "per_spk", _by_speaker(aligned, speakers))
    write_lines(folder / "ops", _operations(aligned))


def _utterance(key: str, edits: list[Edit]) -> Iterator[str]:
    columns = [(edit.reference or GAP, edit.hypothesis or GAP, edit.kind) for edit in edits]
    widths = [max(map(len, column)) for column in columns]
    for row, title in enumerate(("ref", "hyp", "op ")):
        cells = (_centred(column[row], width) for column, width in zip(columns, widths, strict=True))
        yield f"{key} {title}  {'  '.join(cells)}"
    kinds = Counter(edit.kind for edit in edits)
    yield f"{key} #csid {' '.join(str(kinds[kind]) for kind in 'CSID')}"


def _centred(word: str, width: int) -> str:
    return (word + " " * ((width - len(word)) // 2)).rjust(width)


def _by_speaker(aligned: Aligned, speakers: Mapping[str, str]) -> Iterator[str]:
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for key, edits in aligned.items():
        kinds = Counter(edit.kind for edit in edits)
        totals[speakers[key]].update(kinds, sentences=1, wrong=kinds.total() > kinds["C"])

    def line(speaker: str, kind: str, *cells: object) -> str:
        return f"{speaker:<15} {kind:<3}" + "".join(f" {cell:>10}" for cell in cells)

    yield line("SPEAKER", "id", "#SENT", "#WORD", "Corr", "Sub", "Ins", "Del", "Err", "S.Err")
    for speaker, total in [*sorted(totals.items()), ("SUM", sum(totals.values(), Counter()))]:
        sentences, words = total["sentences"], total["C"] + total["S"] + total["D"]
        counts = [*(total[kind] for kind in "CSID"), total["S"] + total["I"] + total["D"]]
        shares = [f"{100 * count / words:.2f}" if words else "-" for count in counts]
        yield line(speaker, "raw", sentences, words, *counts, int(total["wrong"]))
        yield line(speaker, "sys", sentences, words, *shares, f"{100 * total['wrong'] / sentences:.2f}")


def _operations(aligned: Aligned) -> Iterator[str]:
    counts = Counter(edit for edits in aligned.values() for edit in edits)
    rows = sorted((_OPERATIONS[e.kind], -n, e.reference or GAP, e.hypothesis or GAP) for e, n in counts.items())
    width, digits = max(len(word) for row in rows for word in row[2:]), len(str(max(counts.values())))
    for operation, negated, reference, hypothesis in rows:
        yield f"{operation:<14}{reference:>{width}}    {hypothesis:>{width}}    {-negated:>{digits}}"
