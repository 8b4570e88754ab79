"""Reading references and hypotheses from Kaldi text or sclite trn files, and checking that they can be compared."""

import re
from collections.abc import Iterable
from pathlib import Path

from asrpipe.errors import InputError
from asrpipe.files import read_lines, split_fields
from asrpipe.kaldi.tables import read_table, rows_of, separator_hint, words_of
from asrpipe.progress import log
from asrpipe.scoring.mismatches import find_mismatches
from asrpipe.scoring.wer import Transcripts

_TRN_ID = re.compile(r"\( *([^()\s]+)(?: +-?\d+)? *\)$")  # (id), or (id score) as Sphinx writes it
_TRN_ID_MAX_LENGTH = 300  # only this much of a line's end is searched, so that long lines cost no more
_TRN_COMMENT = ";;"


def read_transcripts(path: Path, file_format: str = "auto") -> dict[str, list[str]]:
    """The words of each utterance, from a file in the format `text` or `trn`.

    `auto` means trn if the name ends in .trn, or if every line ends in an id of its own in brackets.
    """
    lines = list(read_lines(path))
    if file_format == "auto":
        is_trn = path.suffix.lower() == ".trn" or _all_end_in_distinct_ids(lines)
    else:
        is_trn = file_format == "trn"
    if is_trn:
        lines = [
            (number, _trn_to_kaldi_line(line, f"{path}:{number}"))
            for number, line in lines
            if not line.startswith(_TRN_COMMENT)
        ]
    return words_of(rows_of(lines, path), path)


def _find_trn_id(line: str) -> re.Match[str] | None:
    return _TRN_ID.search(line[-_TRN_ID_MAX_LENGTH:])


def _all_end_in_distinct_ids(lines: list[tuple[int, str]]) -> bool:
    ids = set()
    for _, line in lines:
        match = _find_trn_id(line)
        if not match:
            return False
        ids.add(match[1])
    return len(ids) == len(lines)


def _trn_to_kaldi_line(line: str, place: str) -> str:
    """Turn 'some words (id)' into 'id some words'."""
    match = _find_trn_id(line)
    if not match:
        raise InputError(
            f"{place}: a line of a trn file ends with its id in brackets. For Kaldi text, use --format text."
        )
    words = line.removesuffix(match[0])
    if {"{", "/", "}"} <= set(split_fields(words)):
        raise InputError(f"{place}: alternatives, such as {{ a / b }}, are not supported. Choose one of them.")
    return f"{match[1]} {words}"


def speakers_of(utterances: list[str], utt2spk: Path) -> dict[str, str]:
    """The speaker of each utterance. If the file does not say, it is the id up to its first - or _, as in sclite."""
    listed = read_table(utt2spk) if utt2spk.exists() else {}
    return {utterance: listed.get(utterance) or _speaker_from_id(utterance) for utterance in utterances}


def _speaker_from_id(utterance: str) -> str:
    prefix = re.split("[-_]", utterance)[0]
    return prefix or utterance


def vocabulary_of(transcripts: Transcripts) -> set[str]:
    return set().union(*transcripts.values())


def as_characters(transcripts: Transcripts) -> dict[str, list[str]]:
    return {utterance: characters_of(words) for utterance, words in transcripts.items()}


def characters_of(words: Iterable[str]) -> list[str]:
    """No whitespace is among them, not even a no-break or an ideographic space."""
    return [character for word in words for character in word if not character.isspace()]


def check_scorable(references: Transcripts, hypotheses: Transcripts, place: object) -> None:
    """Catch files that would score near 100% because of their format alone. `place` names the hypotheses."""
    _check_separators(references, hypotheses, place)
    reference_words = vocabulary_of(references)
    hypothesis_words = vocabulary_of(hypotheses)
    _check_not_quoted(hypotheses, reference_words, place)
    _check_not_quoted(references, hypothesis_words, "the references")
    for mismatch in find_mismatches(references, hypotheses):
        log.warning(
            "%s and the references differ in %s. To ignore that, add %s", place, mismatch.what, mismatch.setting
        )


def _check_separators(references: Transcripts, hypotheses: Transcripts, place: object) -> None:
    """Refuse an unmatched id that holds a comma or the like, unless ids that do match hold such characters too."""
    unmatched_ids = hypotheses.keys() ^ references.keys()
    for utterance in unmatched_ids:
        if hint := separator_hint(utterance):
            matched_ids = hypotheses.keys() & references.keys()
            if any(map(separator_hint, matched_ids)):
                return
            raise InputError(f"{place}: the id {utterance!r} is not in both files.{hint}")


def _check_not_quoted(transcripts: Transcripts, other_files_words: set[str], place: object) -> None:
    """Refuse transcripts of which most are in quotes that the other file lacks. Only those of several words count."""
    phrases = [words for words in transcripts.values() if len(words) > 1]
    quoted = [words for words in phrases if words[0].startswith('"') and words[-1].endswith('"')]
    num_unmatched = sum(words[0] not in other_files_words for words in quoted)
    if num_unmatched > len(phrases) / 2:
        raise InputError(f"{place}: the texts are in quotes, as a spreadsheet saves them. Take the quotes off.")
