"""The speed and WER of our decoders and of their peers, on the same scores.

usage: python tools/bench_decoders.py DATA WORK [graph_search] [lattices] [prefix_search] [lm]

DATA holds LibriSpeech/ and kaldi-librispeech/. WORK keeps the scores and the large LM from run to run.
"""

import os
import sys
from importlib import import_module
from pathlib import Path

if __name__ == "__main__":
    data = Path(sys.argv[1]).resolve()
    work = Path(sys.argv[2]).resolve()
    work.mkdir(parents=True, exist_ok=True)
    cores = os.sched_getaffinity(0)
    for part in sys.argv[3:] or ["graph_search", "lattices", "prefix_search", "lm"]:
        import_module(f"bench_{part}").main(data, work)
        os.sched_setaffinity(0, cores)  # a part may have restricted the process to one core
