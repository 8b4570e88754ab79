"""The peak memory of building a TLG over thousands of units, and the size of the graph.

usage: python tools/bench_graph_size.py [UNITS...]

Each LM is a trigram of random text that follows Zipf's law, with about ten n-grams for each unit.
"""

import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
from benchmarking import time_and_memory

from asrpipe.lang.arpa import read_arpa
from asrpipe.lang.arpa_writer import write_arpa
from asrpipe.lang.kneser_ney import train_kneser_ney
from asrpipe.lang.units import Units

FIRST_CHARACTER = 0x4E00  # of the Chinese ones
WORDS_PER_SENTENCE = 10
TOKENS_PER_UNIT = 5
_BUILD = """
import sys
from pathlib import Path
from asrpipe.lang.arpa import read_arpa
from asrpipe.decoding.graph_builder import build_graph
from asrpipe.lang.units import Units
folder = Path(sys.argv[1])
build_graph(Units.load(folder), read_arpa(folder / "lm.arpa"), "lm", folder)
"""


def longer_words(characters: list[str]) -> list[str]:
    """Each character as a word, and as many words of two or three characters."""
    rng = np.random.default_rng(0)
    return [*characters, *("".join(rng.choice(characters, rng.integers(2, 4))) for _ in characters)]


def as_phones(words: list[str]) -> Units:
    """Characters without the <space> that ends a word, so that any unit can follow any other."""
    return Units.phones({word: {tuple(word): 1.0} for word in words})


def as_subwords(words: list[str]) -> Units:
    return Units.subwords(Counter(words), size=len(set("".join(words))) * 3 // 2)


UNITS: dict[str, Callable[[list[str]], Units]] = {
    "characters and <space>": Units.characters,
    "phones": as_phones,
    "subwords": as_subwords,
}


def write_lm(path: Path, words: list[str], num_tokens: int) -> None:
    """Write a trigram of `num_tokens` words. Each of `words` is among them."""
    rng = np.random.default_rng(0)
    weights = 1 / np.arange(1, len(words) + 1)
    drawn = rng.choice(words, num_tokens - len(words), p=weights / weights.sum())
    sentences = rng.permutation([*words, *drawn]).reshape(-1, WORDS_PER_SENTENCE)
    write_arpa(path, train_kneser_ney(sentences.tolist(), 3))


def measure(name: str, units: Units, folder: Path) -> None:
    units.save(folder)
    _, peak = time_and_memory([sys.executable, "-c", _BUILD, folder])
    ngrams = len(read_arpa(folder / "lm.arpa").nodes) - 2  # without the root and the sentinel
    size = (folder / "TLG.fst").stat().st_size / 2**20
    print(f"{name}: {len(units.symbols):,} units, {ngrams:,} n-grams, peak {peak} MB, graph {size:.1f} MB", flush=True)


def main(num_units: int) -> None:
    characters = [chr(FIRST_CHARACTER + number) for number in range(num_units)]
    for vocabulary, words in {"one character": characters, "up to three": longer_words(characters)}.items():
        with tempfile.TemporaryDirectory() as scratch:
            write_lm(Path(scratch, "lm.arpa"), words, TOKENS_PER_UNIT * num_units)
            for kind, make_units in UNITS.items():
                measure(f"words of {vocabulary}, {kind}", make_units(words), Path(scratch))


if __name__ == "__main__":
    for count in sys.argv[1:] or ["10000"]:
        main(int(count))
