"""Writing a decoded set into a Kaldi-style folder."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO, NamedTuple

from asrpipe.decoding.decoder import Normalise
from asrpipe.decoding.grid import Weights
from asrpipe.decoding.sweep import SweepResult
from asrpipe.errors import some_of
from asrpipe.files import published_path, write_text
from asrpipe.kaldi.tables import write_text_table
from asrpipe.progress import log
from asrpipe.scoring.wer import WER, ErrorCounts, Transcripts, score

HYPOTHESES = "hyp.txt"
LATTICES = "lat.1.gz"
WEIGHTS = "weights.json"  # in an experiment: the point that the set was decoded at


class DecodedUtterance(NamedTuple):
    """All that one utterance adds to a decode folder."""

    key: str
    words: list[str]
    is_complete: bool
    oracle_errors: int | None
    entries: dict[str, bytes]  # by file name


class DecodeSummary(NamedTuple):
    """How the decoding of a set went. `counts` is None without references."""

    weights: Weights
    utterances: int
    partial: int
    counts: ErrorCounts | None


def write_decode_folder(
    folder: Path,
    utterances: Iterable[DecodedUtterance],
    weights: Weights,
    references: Transcripts,
    normalise: Normalise = list,
    swept: SweepResult | None = None,
) -> DecodeSummary:
    """Write the utterances, which were decoded at `weights`. `swept` has the errors at every point of a sweep."""
    hypotheses = {}
    partial = []
    oracle_errors = {}
    files: dict[str, BinaryIO] = {}
    with ExitStack() as stack:
        for utterance in utterances:
            hypotheses[utterance.key] = utterance.words
            if not utterance.is_complete:
                partial.append(utterance.key)
            if utterance.oracle_errors is not None:
                oracle_errors[utterance.key] = utterance.oracle_errors
            for name, entry in utterance.entries.items():
                if name not in files:
                    files[name] = stack.enter_context(open(folder / name, "wb"))
                files[name].write(entry)
    write_text_table(folder / HYPOTHESES, hypotheses)
    if LATTICES in files:
        write_text(folder / "num_jobs", "1\n")
    if partial:
        message = "%d utterance(s) reached no final state, and got their best partial path; a wider beam may help: %s"
        log.warning(message, len(partial), some_of(partial))
    counts = None
    if references:
        counts = score(references, {key: normalise(words) for key, words in hypotheses.items()}, "the references")
        missing = len(references.keys() - hypotheses)
        if swept:
            _write_error_rates(folder, swept, missing)
        if not swept or swept.measure != WER:
            _write_error_rates(folder, SweepResult(weights, {weights: counts}), missing)
        if oracle_errors:
            _write_oracle_rate(folder, oracle_errors, references)
    return DecodeSummary(weights, len(hypotheses), len(partial), counts)


def _write_error_rates(folder: Path, swept: SweepResult, missing: int) -> None:
    """Write the files that Kaldi's score_kaldi_wer.sh or _cer.sh leaves. `missing` utterances had no hypothesis."""
    rate = swept.measure.rate.removeprefix("%").lower()

    def file_of(point: Weights) -> Path:
        return folder / f"{rate}_{point.lm_weight:g}_{float(point.word_penalty)}"

    for point, counts in swept.counts.items():
        file_of(point).write_bytes(counts.report(missing, swept.measure).encode())
    best_line = swept.counts[swept.best].wer_line(swept.measure)
    write_text(folder / f"scoring_kaldi/best_{rate}", f"{best_line} {published_path(file_of(swept.best))}\n")


def _write_oracle_rate(folder: Path, errors_by_key: Mapping[str, int], references: Transcripts) -> None:
    errors = sum(errors_by_key.get(key, len(words)) for key, words in references.items())
    words = sum(map(len, references.values()))
    write_text(folder / "oracle_wer", f"%WER {100 * errors / words:.2f} [ {errors} / {words} ]\n")
