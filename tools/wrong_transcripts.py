"""Spoil a share of a data directory's transcripts, with a seed; and count what `data.clean` has found of them.

usage: wrong_transcripts.py spoil DATA_DIR OUT_DIR [SEED]
       wrong_transcripts.py count DATA_DIR OUT_DIR EXP_DIR
"""

import random
import sys
from dataclasses import replace
from pathlib import Path

from asrpipe.kaldi.datadir import read_data_dir, write_data_dir
from asrpipe.kaldi.tables import read_text
from asrpipe.layout import ExperimentFolder

WRONG_SHARE = 0.2


def spoiled(words: list[str], other: list[str], chance: random.Random) -> list[str]:
    """Half of the time it is another utterance's text. Otherwise one half of the words is replaced, lost or added."""
    half = words[: len(words) // 2]
    return chance.choice([other, other, other, half + other[len(other) // 2 :], half, words + other[: len(half) + 1]])


def spoil(source: Path, out: Path, seed: int = 0) -> None:
    chance = random.Random(seed)
    text = read_text(source / "text")
    transcripts = list(text.values())
    for key in chance.sample(sorted(text), round(WRONG_SHARE * len(text))):
        right = text[key]
        while text[key] in (right, []):
            text[key] = spoiled(right, chance.choice(transcripts), chance)
    out.mkdir(parents=True)
    write_data_dir(out, replace(read_data_dir(source), text={key: " ".join(words) for key, words in text.items()}))


def count(source: Path, out: Path, experiment: ExperimentFolder) -> None:
    """An utterance counts as found if it was dropped or trimmed."""
    right, given = read_text(source / "text"), read_text(out / "text")
    kept = read_text(experiment.selection(1, "checked") / "text")
    pieces = [key for key in kept if key not in given]
    wrong_pieces = [key for key in pieces if " ".join(kept[key]) not in " ".join(right[key.rpartition("-")[0]])]
    print(f"of {len(pieces)} trimmed pieces, {len(wrong_pieces)} have words that were not said")
    dropped = read_text(experiment.selection(1, "checked") / "failed.txt")
    for name, is_wrong in (("wrong", True), ("right", False)):
        keys = [key for key in given if (given[key] != right[key]) == is_wrong]
        changed = [key for key in keys if key not in kept]
        print(
            f"of {len(keys)} {name} transcripts, {len(changed)} ({len(changed) / len(keys):.1%}) were changed, and "
            f"{sum(key in dropped for key in keys)} of those dropped"
        )


if __name__ == "__main__":
    if sys.argv[1] == "spoil":
        spoil(Path(sys.argv[2]), Path(sys.argv[3]), *map(int, sys.argv[4:]))
    else:
        count(Path(sys.argv[2]), Path(sys.argv[3]), ExperimentFolder(Path(sys.argv[4])))
