"""Writing a decoded set into a Kaldi-style folder."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO, NamedTuple

from asrpipe.decoding.decoder import Normalise
from asrpipe.decoding.grid import Weights
from asrpipe.errors import some_of
from asrpipe.files import published_path, write_text
from asrpipe.kaldi.tables import write_text_table
from asrpipe.progress import log
from asrpipe.scoring.wer import ErrorCounts, Transcripts, score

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
    swept: Mapping[Weights, ErrorCounts] | None = None,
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
        _write_error_rates(folder, weights, counts, swept or {weights: counts}, len(references.keys() - hypotheses))
        if oracle_errors:
            _write_oracle_rate(folder, oracle_errors, references)
    return DecodeSummary(weights, len(hypotheses), len(partial), counts)


def _write_error_rates(
    folder: Path, best: Weights, best_counts: ErrorCounts, points: Mapping[Weights, ErrorCounts], missing: int
) -> None:
    """Write the files that Kaldi's score_kaldi.sh leaves. `missing` utterances had no hypothesis."""

    def wer_file(point: Weights) -> Path:
        return folder / f"wer_{point.lm_weight:g}_{float(point.word_penalty)}"

    for point, counts in points.items():
        wer_file(point).write_text(counts.report(missing))
    write_text(folder / "scoring_kaldi/best_wer", f"{best_counts.wer_line()} {published_path(wer_file(best))}\n")


def _write_oracle_rate(folder: Path, errors_by_key: Mapping[str, int], references: Transcripts) -> None:
    errors = sum(errors_by_key.get(key, len(words)) for key, words in references.items())
    words = sum(map(len, references.values()))
    write_text(folder / "oracle_wer", f"%WER {100 * errors / words:.2f} [ {errors} / {words} ]\n")
