"""The speed of forced alignment, and how near its word boundaries are to Kaldi's.

usage: python tools/bench_alignment.py EXP_DIR [KALDI_DIR]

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

from asrpipe.alignment.aligner import Aligner, Alignment
from asrpipe.inference.loading import load_system
from asrpipe.kaldi.tables import read_table, read_text
from asrpipe.recognition.system import TrainedSystem

TOLERANCE = 0.0301  # 30 ms, and a little for rounding


def word_frames(alignment: Alignment) -> list[tuple[int, int]]:
    """The first frame of each word, and the frame after its last."""
    frames: dict[int | None, tuple[int, int]] = {}
    for node, start, end in zip(alignment.phones, alignment.starts, alignment.ends, strict=True):
        frames[node.word] = (frames[node.word][0] if node.word in frames else start, end)
    return [span for word, span in frames.items() if word is not None]


def kaldi_boundaries(folder: Path) -> dict[str, list[float]]:
    """Return each utterance's word boundaries (start, end, start, end, ...) in seconds, from Kaldi's ali-to-phones."""
    command = [str(KALDI / "ali-to-phones"), "--ctm-output", str(folder / "final.mdl"), "ark:-", "-"]
    alignments = gzip.decompress((folder / "ali.1.gz").read_bytes())
    ctm = subprocess.run(command, input=alignments, capture_output=True).stdout.decode()
    position_in_word = read_table(folder / "graph/phones/word_boundary.int")
    boundaries: dict[str, list[float]] = defaultdict(list)
    for line in ctm.splitlines():
        key, _, start, length, phone = line.split()
        if position_in_word[phone] in ("begin", "singleton"):
            boundaries[key].append(float(start))
        if position_in_word[phone] in ("end", "singleton"):
            boundaries[key].append(float(start) + float(length))
    return boundaries


def measure_set(
    system: TrainedSystem, aligner: Aligner, experiment: Path, name: str, reference: dict[str, list[float]]
) -> None:
    """Align one set and print the speed. If there are `reference` boundaries, also print how many ours match."""
    text = read_text(experiment / f"data/{name}/text")
    [features] = (experiment / "features").glob(f"{name}*")
    aligning_seconds = []
    audio_seconds = []
    differences: list[float] = []
    for key, scores in system.main_scores(system.open_store(features)):
        if key not in text:
            continue
        start = time.perf_counter()
        graph = aligner.compile(text[key])
        alignment = aligner.align(graph, partial(scores.take, axis=1))
        aligning_seconds.append(time.perf_counter() - start)
        audio_seconds.append(len(scores) * system.frame_shift)
        if reference:
            boundaries = system.frame_shift * np.ravel(word_frames(alignment))
            differences.extend(boundaries - reference[key])
    # The first utterance is left out, because it also loads the compiled kernels.
    speed = sum(audio_seconds[1:]) / sum(aligning_seconds[1:])
    print(f"{name}: {speed:.0f}x real time, without the forward pass")
    if differences:
        matching_share = np.mean(np.abs(differences) < TOLERANCE)
        print(f"  {matching_share:.1%} of {len(differences)} word boundaries are within 30 ms of Kaldi's")


def main(experiment: Path, kaldi_dir: Path | None = None) -> None:
    use_cores(1)
    torch.set_num_threads(1)  # torch counted the cores on import, and its threads would fight over the one left.
    system = load_system(experiment, "cpu")
    aligner = Aligner(system.card.main_classes)
    reference = kaldi_boundaries(kaldi_dir) if kaldi_dir else {}
    data = system.card.config.data
    measure_set(system, aligner, experiment, Path(data.dev or "").name, reference)
    if kaldi_dir:
        measure_set(system, aligner, experiment, Path(data.train).name, reference)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
