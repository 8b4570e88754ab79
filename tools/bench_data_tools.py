"""Scoring, validating and the report, at the sizes that they must bear.

usage: bench_data_tools.py DATA
"""

import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
from benchmarking import ASRPIPE, KALDI, race, run
from playwright.sync_api import sync_playwright

from asrpipe.files import write_lines
from asrpipe.kaldi.tables import read_text
from asrpipe.report.gather import utterance_rows
from asrpipe.report.page import report_page
from asrpipe.scoring.details import align_all
from asrpipe.scoring.transcripts import speakers_of
from asrpipe.scoring.wer import ErrorCounts, score_utterances

UTTERANCES = 1_000_000
PEAK = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True);"
PEAK += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"


def measure(title: str, *arguments: object) -> None:
    """Through a small process, since a child's peak memory starts at its parent's."""
    start = time.perf_counter()
    kilobytes = int(subprocess.check_output([sys.executable, "-c", PEAK, *ASRPIPE, *map(str, arguments)]))
    print(f"{title}: {time.perf_counter() - start:.1f} s, {kilobytes / 1024:.0f} MB")


def scoring(reference: Path, hypothesis: Path, scratch: Path) -> None:
    theirs = [KALDI / "compute-wer", "--text", f"ark:{reference}", f"ark:{hypothesis}"]
    seconds = race({"ours": partial(run, [*ASRPIPE, "score", reference, hypothesis]), "Kaldi": partial(run, theirs)}, 5)
    print("score: {ours:.2f} s; compute-wer {Kaldi:.2f} s".format(**seconds))
    for name, path in (("ref", reference), ("hyp", hypothesis)):
        words = [word for _, sentence in sorted(read_text(path).items()) for word in sentence]
        write_lines(scratch / name, [" ".join(["long", *words[:20_000]])])
    measure("one utterance of 20,000 words", "score", scratch / "ref", scratch / "hyp")
    measure("  with --details", "score", scratch / "ref", scratch / "hyp", "--details", scratch)


def validating(reference: Path, scratch: Path) -> None:
    sentences = [" ".join(words) for words in read_text(reference).values()]
    keys = [f"{n // 100:05d}-{n // 10:06d}-{n % 10:04d}" for n in range(UTTERANCES)]
    soundfile.write(sound := scratch / "one.wav", np.zeros(800_000), 8000)
    write_lines(scratch / "text", (f"{key} {random.choice(sentences)}" for key in keys))
    write_lines(scratch / "utt2spk", (f"{key} {key[:5]}" for key in keys))
    write_lines(scratch / "spk2utt", (" ".join([keys[n][:5], *keys[n : n + 100]]) for n in range(0, UTTERANCES, 100)))
    write_lines(scratch / "wav.scp", (f"{key} {sound}" for key in keys))
    measure("validate a million utterances", "validate", scratch)
    write_lines(scratch / "wav.scp", (f"{key[:-5]} {sound}" for key in keys[::10]))
    write_lines(scratch / "segments", (f"{key} {key[:-5]} {key[-1]}0.25 {key[-1]}9.75" for key in keys))
    measure("  with segments", "validate", scratch)


def report(reference: Path, hypothesis: Path, scratch: Path) -> None:
    """Four decodes, as of two decoders on two sets."""
    references, hypotheses = read_text(reference), read_text(hypothesis)
    for key in list(references)[: 3000 - len(references)]:
        references[f"{key}b"], hypotheses[f"{key}b"] = references[key], hypotheses[key]
    each, speakers = (
        score_utterances(references, hypotheses, reference),
        speakers_of(list(references), scratch / "none"),
    )
    result = sum(each.values(), ErrorCounts()).as_dict() | {"set": "test", "ci_low": 0, "ci_high": 0}
    decode = {
        "result": result,
        "sweep": [],
        "utterances": utterance_rows(align_all(references, hypotheses), each, speakers),
    }
    stored = {"notes": [], "decodes": [decode] * 4, "config": {}, "curves": {}, "audio": {}}
    (path := scratch / "report.html").write_text(report_page({"bench": stored}), "utf-8")
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), chromium_sandbox=os.getuid() != 0)
        page, start = browser.new_context(offline=True).new_page(), time.perf_counter()
        page.goto(path.as_uri())
        page.locator("#utterances tbody tr").first.wait_for()
        page.screenshot()
        print(f"the report on {len(each)} utterances is drawn in {time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    pair = [Path(sys.argv[1], f"formats/wer/test-other.{side}") for side in ("ref", "hyp")]
    with tempfile.TemporaryDirectory() as folder:
        scoring(pair[0], pair[1], Path(folder))
        report(pair[0], pair[1], Path(folder))
        validating(pair[0], Path(folder))
