"""Writing a decoded set into a Kaldi-style folder."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

from asrpipe.decoding.ctm import CTM, RECORDINGS_CTM, ctm_line
from asrpipe.decoding.decoder import Normalise
from asrpipe.decoding.tuning import SweepResult
from asrpipe.errors import check_version, some_of
from asrpipe.files import published_path, read_json, write_json, write_lines, write_text
from asrpipe.kaldi.tables import write_text_table
from asrpipe.lattices.calibration import Calibration, calibrated
from asrpipe.lattices.weights import Weights
from asrpipe.lattices.word_times import TimedWord
from asrpipe.layout import LATTICE_LANG
from asrpipe.progress import log
from asrpipe.scoring.edits import align_words
from asrpipe.scoring.wer import WER, ErrorCounts, Transcripts, score

HYPOTHESES = "hyp.txt"
LATTICES = "lat.1.gz"
WEIGHTS = "weights.json"  # in an experiment: the point that the set was decoded at
CALIBRATION = "calibration.json"  # of the confidences in hyp.ctm
CALIBRATION_VERSION = 1
OUTPUT_FILES = (
    *(HYPOTHESES, CTM, RECORDINGS_CTM, LATTICES, LATTICE_LANG, CALIBRATION, "nbest.*txt"),
    *("wer_[0-9]*", "oracle_wer", "scoring_kaldi/best_wer"),
)
"""Patterns for what a command replaces in an OUT_DIR."""


class DecodedUtterance(NamedTuple):
    """All that one utterance adds to a decode folder."""

    key: str
    words: list[TimedWord]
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
    frame_shift: float,
    references: Transcripts,
    normalise: Normalise = list,
    swept: SweepResult | None = None,
    calibration: Calibration | Literal["fit"] | None = None,
) -> DecodeSummary:
    """Write the utterances, which were decoded at `weights`. `swept` has the errors at every point of a sweep."""
    timed_words = {}
    partial = []
    oracle_errors = {}
    files: dict[str, BinaryIO] = {}
    with ExitStack() as stack:
        for utterance in utterances:
            timed_words[utterance.key] = utterance.words
            if not utterance.is_complete:
                partial.append(utterance.key)
            if utterance.oracle_errors is not None:
                oracle_errors[utterance.key] = utterance.oracle_errors
            for name, entry in utterance.entries.items():
                if name not in files:
                    files[name] = stack.enter_context(open(folder / name, "wb"))
                files[name].write(entry)
    if calibration == "fit":
        calibration = _fit_calibration(timed_words, references, normalise)
    if calibration:
        write_json(folder / CALIBRATION, {"version": CALIBRATION_VERSION, **calibration._asdict()})
    write_lines(folder / CTM, ctm_lines(timed_words, frame_shift, calibration))
    hypotheses = {key: [word.word for word in words] for key, words in timed_words.items()}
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


def read_calibration(folder: Path) -> Calibration | None:
    if not (folder / CALIBRATION).exists():
        return None
    stored = read_json(folder / CALIBRATION)
    check_version(stored["version"], CALIBRATION_VERSION, folder / CALIBRATION)
    return Calibration(stored["slope"], stored["offset"])


def ctm_lines(
    timed_words: Mapping[str, list[TimedWord]], frame_shift: float, calibration: Calibration | None
) -> Iterator[str]:
    for key, words in timed_words.items():
        for word, start, end, confidence in calibrated(words, calibration):
            yield ctm_line(key, start * frame_shift, end * frame_shift, word, confidence)


def _fit_calibration(
    timed_words: Mapping[str, list[TimedWord]], references: Transcripts, normalise: Normalise
) -> Calibration:
    confidences, is_right = [], []
    for key in filter(references.__contains__, timed_words):
        scored = [(part, word.confidence) for word in timed_words[key] for part in normalise([word.word])]
        edits = align_words(references[key], [part for part, _ in scored])
        for (_, confidence), edit in zip(scored, (edit for edit in edits if edit.kind != "D"), strict=True):
            if confidence is not None:
                confidences.append(confidence)
                is_right.append(edit.kind == "C")
    return Calibration.fit(confidences, is_right)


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
