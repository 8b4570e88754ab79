"""A graph folder: words.txt beside TLG.fst or HCLG.fst."""

from pathlib import Path

from asrpipe.errors import InputError

ALIGN_LEXICON = "phones/align_lexicon.int"


def graph_file(folder: Path) -> Path:
    for name in ("TLG.fst", "HCLG.fst"):
        if (folder / name).is_file() and (folder / "words.txt").is_file():
            return folder / name
    raise InputError(f"{folder}: this is not a graph folder. One holds words.txt, and TLG.fst or HCLG.fst.")
