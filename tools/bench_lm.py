"""Loading a large ARPA file, building a 20,000-word TLG, and the start-up of `asrpipe decode`."""

import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from benchmarking import ASRPIPE, race, run

from asrpipe.kaldi.ark import write_ark
from asrpipe.lang.arpa import read_arpa, write_arpa
from asrpipe.lang.kneser_ney import train_kneser_ney
from asrpipe.lang.lexicon import read_lexicon
from asrpipe.lang.lm_store import load_lm
from asrpipe.lang.tlg import build_tlg
from asrpipe.lang.units import Units


def make_large_arpa(path: Path) -> None:
    """A trigram of random text with Zipf's law over 200,000 words: a little over 10 million n-grams."""
    weights = 1 / np.arange(1, 200_001)
    text = np.random.default_rng(0).choice(len(weights), (330_000, 20), p=weights / weights.sum())
    write_arpa(path, *train_kneser_ney(([f"w{word}" for word in row] for row in text.tolist()), 3))


def main(data: Path, work: Path) -> None:
    if not (arpa := work / "large.arpa").exists():
        make_large_arpa(arpa)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"], graph = scratch, Path(scratch)
        seconds = race({"first": partial(load_lm, arpa), "again": partial(load_lm, arpa)}, 1)
        count, stored = len(load_lm(arpa).nodes) - 2, sum(path.stat().st_size for path in graph.glob("asrpipe/lm/*/*"))
        print("{:,} n-grams load in {first:.1f} s, then {again:.2f} s".format(count, **seconds), end="; ")
        print(f"{stored / count:.1f} bytes each")
        lang = data / "kaldi-librispeech"
        units = Units.phones(read_lexicon(lang / "lexicon.txt"))
        seconds = race({"TLG": lambda: build_tlg(units, read_arpa(lang / "lm.arpa.gz"), "lm", graph)}, 1)
        write_ark(graph / "one.ark", [("a", np.zeros((1, len(units.symbols)), np.float32))])
        decode = partial(run, [*ASRPIPE, "decode", graph, f"ark:{graph}/one.ark", graph / "out"])
        decode()
        seconds |= race({"start": decode}, 5)
        print("the TLG builds in {TLG:.1f} s; decoding one frame with it takes {start:.2f} s in all".format(**seconds))
