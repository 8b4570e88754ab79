"""The time to load a large ARPA file, to build a 20,000-word TLG, and to start `asrpipe decode`.

usage: python tools/bench_decoders.py DATA WORK lm
"""

import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from benchmarking import ASRPIPE, median_seconds, run

from asrpipe.decoding.graph_builder import build_graph
from asrpipe.kaldi.ark import write_ark
from asrpipe.lang.arpa import read_arpa
from asrpipe.lang.arpa_writer import write_arpa
from asrpipe.lang.kneser_ney import train_kneser_ney
from asrpipe.lang.lexicon import read_lexicon
from asrpipe.lang.lm_store import load_lm
from asrpipe.lang.units import Units

VOCABULARY = 200_000
SENTENCES = 330_000
WORDS_PER_SENTENCE = 20


def make_large_arpa(path: Path) -> None:
    """Write a trigram model of random text that follows Zipf's law. It has a little over 10 million n-grams."""
    weights = 1 / np.arange(1, VOCABULARY + 1)
    rng = np.random.default_rng(0)
    word_ids = rng.choice(VOCABULARY, (SENTENCES, WORDS_PER_SENTENCE), p=weights / weights.sum())
    sentences = ([f"w{word_id}" for word_id in row] for row in word_ids.tolist())
    write_arpa(path, train_kneser_ney(sentences, 3))


def measure_loading(arpa: Path, cache: Path) -> None:
    """Load the model twice: first from its ARPA file, and then from the copy that this leaves in the cache."""
    load = partial(load_lm, arpa)
    seconds = median_seconds({"first": load, "again": load}, rounds=1)
    ngrams = len(load().nodes) - 2  # without the root and the sentinel
    stored_bytes = sum(path.stat().st_size for path in cache.glob("asrpipe/lm/*/*"))
    print(
        f"{ngrams:,} n-grams load in {seconds['first']:.1f} s, then {seconds['again']:.2f} s; "
        f"{stored_bytes / ngrams:.1f} bytes each"
    )


def measure_graph(lang: Path, graph: Path) -> None:
    """Build a TLG, and then decode a single frame with it, which takes next to nothing but the start-up."""
    units = Units.phones(read_lexicon(lang / "lexicon.txt"))

    def build() -> None:
        build_graph(units, read_arpa(lang / "lm.arpa.gz"), "lm", graph)

    build_seconds = median_seconds({"build": build}, rounds=1)["build"]
    one_frame = np.zeros((1, len(units.symbols)), np.float32)
    write_ark(graph / "one.ark", [("a", one_frame)])
    decode = partial(run, [*ASRPIPE, "decode", graph, f"ark:{graph}/one.ark", graph / "out"])
    decode()  # to warm up
    decode_seconds = median_seconds({"decode": decode}, rounds=5)["decode"]
    print(f"the TLG builds in {build_seconds:.1f} s; decoding one frame with it takes {decode_seconds:.2f} s in all")


def main(data: Path, work: Path) -> None:
    arpa = work / "large.arpa"
    if not arpa.exists():
        make_large_arpa(arpa)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
        measure_loading(arpa, cache=Path(scratch))
        measure_graph(data / "kaldi-librispeech", graph=Path(scratch))
