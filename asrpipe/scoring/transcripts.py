"""References and hypotheses, from Kaldi text or sclite's trn."""

import re
from pathlib import Path

from asrpipe.errors import InputError
from asrpipe.files import read_lines, split_fields
from asrpipe.kaldi.tables import read_table, rows_of, words_of

_TRN_ID = re.compile(r"\( *([^()\s]+)(?: +-?\d+)? *\)$")  # Sphinx puts a score after the id


def read_transcripts(path: Path, form: str = "auto") -> dict[str, list[str]]:
    """`auto` is trn if the name ends in .trn, or if every line ends in an id of its own in brackets."""
    lines = list(read_lines(path))
    if form == "auto":
        ids = {match and match[1] for match in (_TRN_ID.search(line[-300:]) for _, line in lines)}
        form = "trn" if path.suffix.lower() == ".trn" or (None not in ids and len(ids) == len(lines)) else "text"
    if form == "trn":
        lines = [(number, _with_id_first(line, f"{path}:{number}")) for number, line in lines if line[:2] != ";;"]
    return words_of(rows_of(lines, path), path)


def _with_id_first(line: str, place: str) -> str:
    if not (match := _TRN_ID.search(line[-300:])):
        raise InputError(
            f"{place}: a line of a trn file ends with its id in brackets. For Kaldi text, use --format text."
        )
    words = line.removesuffix(match[0])
    if {"{", "/", "}"} <= set(split_fields(words)):
        raise InputError(f"{place}: alternatives, such as {{ a / b }}, are not supported. Choose one of them.")
    return f"{match[1]} {words}"


def speakers_of(keys: list[str], utt2spk: Path) -> dict[str, str]:
    """Without a line in the table, the id up to its first - or _, as in sclite."""
    known = read_table(utt2spk) if utt2spk.exists() else {}
    return {key: known.get(key) or re.split("[-_]", key)[0] or key for key in keys}
