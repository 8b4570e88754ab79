"""The speed of forced alignment, and how near its word boundaries are to Kaldi's.

usage: bench_alignment.py EXP_DIR [KALDI_DIR]

EXP_DIR is a finished hybrid experiment. KALDI_DIR has final.mdl, ali.1.gz and graph/phones/word_boundary.int for the
same training set.
"""

import gzip
import subprocess
import sys
import time
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import torch
from benchmarking import KALDI, use_cores

from asrpipe.alignment.aligner import Aligner
from asrpipe.alignment.times import tiers
from asrpipe.inference.loading import load_system
from asrpipe.kaldi.tables import read_table, read_text


def kaldi_boundaries(folder: Path) -> dict[str, list[float]]:
    """Each word's start and end, from Kaldi's own ali-to-phones."""
    command = [str(KALDI / "ali-to-phones"), "--ctm-output", str(folder / "final.mdl"), "ark:-", "-"]
    ctm = subprocess.run(command, input=gzip.decompress((folder / "ali.1.gz").read_bytes()), capture_output=True).stdout
    kinds = read_table(folder / "graph/phones/word_boundary.int")
    boundaries: dict[str, list[float]] = defaultdict(list)
    for key, _, start, length, phone in map(str.split, ctm.decode().splitlines()):
        boundaries[key] += [float(start)] * (kinds[phone] in ("begin", "singleton"))
        boundaries[key] += [float(start) + float(length)] * (kinds[phone] in ("end", "singleton"))
    return boundaries


def main(experiment: Path, kaldi_dir: Path | None = None) -> None:
    use_cores(1)
    torch.set_num_threads(1)  # torch counted the cores on import, and its threads would fight over the one left.
    trained = load_system(experiment, "cpu")
    aligner, theirs = Aligner(trained.card.main_classes), kaldi_boundaries(kaldi_dir) if kaldi_dir else {}
    config = trained.card.config.data
    for name in (Path(config.dev).name, *[Path(config.train).name] * bool(kaldi_dir)):
        text, gaps, spent, heard = read_text(experiment / f"data/{name}/text"), [], [], []
        [features] = (experiment / "features").glob(f"{name}*")
        for key, scores in trained.main_scores(trained.open_store(features)):
            if key in text:
                start = time.perf_counter()
                alignment = aligner.align(aligner.compile(text[key]), partial(scores.take, axis=1))
                words = tiers(alignment, text[key], aligner.classes, trained.frame_shift)["words"]
                spent.append(time.perf_counter() - start)
                heard.append(len(scores) * trained.frame_shift)
                gaps += list(np.ravel([word[:2] for word in words]) - theirs[key]) if theirs else []
        # The first utterance also loads the compiled kernels.
        print(f"{name}: {sum(heard[1:]) / sum(spent[1:]):.0f}x real time, without the forward pass")
        if gaps:
            print(f"  {np.mean(np.abs(gaps) < 0.0301):.1%} of {len(gaps)} word boundaries are within 30 ms of Kaldi's")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
