"""Our decoders and their peers in turn, on the same scores, with WER beside speed.

usage: tools/bench_decoders.py DATA WORK [graph_search] [prefix_search] [lm]

DATA holds LibriSpeech/ and kaldi-librispeech/. WORK keeps the scores and the large LM from run to run.
"""

import os
import sys
from importlib import import_module
from pathlib import Path

if __name__ == "__main__":
    data, work = (Path(argument).resolve() for argument in sys.argv[1:3])
    work.mkdir(parents=True, exist_ok=True)
    cores = os.sched_getaffinity(0)
    for part in sys.argv[3:] or ["graph_search", "prefix_search", "lm"]:
        import_module(f"bench_{part}").main(data, work)
        os.sched_setaffinity(0, cores)
