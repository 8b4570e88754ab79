"""A graph folder, which holds words.txt beside TLG.fst or HCLG.fst."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from asrpipe.errors import InputError
from asrpipe.files import file_digest, open_input, read_lines, split_fields
from asrpipe.files.kinds import refuse_other_kinds

ALIGN_LEXICON = "phones/align_lexicon.int"
TREE_STAMP = "tree.json"  # beside an HCLG that we built: which tree it is for


def graph_file(folder: Path) -> Path:
    """The path of the folder's FST. Raises InputError if this is not a graph folder."""
    for name in ("TLG.fst", "HCLG.fst"):
        if (folder / name).is_file() and (folder / "words.txt").is_file():
            return folder / name
    if folder.is_file():
        with open_input(folder) as file:
            refuse_other_kinds(file.peek(), "a graph folder with words.txt, and TLG.fst or HCLG.fst", folder)
    raise InputError(f"{folder}: this is not a graph folder. One holds words.txt, and TLG.fst or HCLG.fst.")


def read_align_lexicon(folder: Path) -> Mapping[int, list[list[int]]]:
    """Map each word id to its pronunciations, as lists of unit ids. Word 0 is the optional silence.

    The result is empty if the folder has no alignment lexicon.
    """
    path = folder / ALIGN_LEXICON
    return _parse_align_lexicon(path, file_digest(path)) if path.exists() else {}


@lru_cache(1)  # a graph is checked against it when it is opened, and needs it again for the first word's times
def _parse_align_lexicon(path: Path, content: str) -> Mapping[int, list[list[int]]]:
    pronunciations: dict[int, list[list[int]]] = {}
    for line_number, line in read_lines(path):
        try:
            word, _, *units = map(int, split_fields(line))
        except ValueError:
            raise InputError(
                f"{path}:{line_number}: expected a word's number twice, then its units' numbers."
            ) from None
        if units:
            pronunciations.setdefault(word, []).append(units)
    return pronunciations
