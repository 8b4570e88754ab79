"""A graph folder: words.txt beside TLG.fst or HCLG.fst."""

from collections import defaultdict
from pathlib import Path

from asrpipe.errors import InputError
from asrpipe.files import read_lines, split_fields

ALIGN_LEXICON = "phones/align_lexicon.int"


def graph_file(folder: Path) -> Path:
    for name in ("TLG.fst", "HCLG.fst"):
        if (folder / name).is_file() and (folder / "words.txt").is_file():
            return folder / name
    raise InputError(f"{folder}: this is not a graph folder. One holds words.txt, and TLG.fst or HCLG.fst.")


def read_align_lexicon(folder: Path) -> dict[int, list[list[int]]]:
    """Each word's pronunciations, all in numbers; word 0 is optional silence. Empty if the folder has none."""
    path, pronunciations = folder / ALIGN_LEXICON, defaultdict(list)
    for number, line in read_lines(path) if path.exists() else ():
        try:
            word, _, *units = map(int, split_fields(line))
        except ValueError:
            raise InputError(f"{path}:{number}: expected a word's number twice, then its units' numbers.") from None
        if units:
            pronunciations[word].append(units)
    return pronunciations
