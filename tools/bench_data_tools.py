"""The speed of scoring, validating and drawing the report, on the largest inputs that they are meant for.

usage: python tools/bench_data_tools.py DATA
"""

import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
import soundfile
from benchmarking import ASRPIPE, KALDI, median_seconds, run
from playwright.sync_api import sync_playwright

from asrpipe.files import write_lines
from asrpipe.kaldi.tables import read_text
from asrpipe.report.gather import decode_section
from asrpipe.report.page import report_page
from asrpipe.scoring.causes import KnownWords
from asrpipe.scoring.scored_set import ScoredSet
from asrpipe.scoring.transcripts import speakers_of

UTTERANCES = 1_000_000
UTTERANCES_PER_SPEAKER = 100
SEGMENTS_PER_RECORDING = 10
LONG_UTTERANCE_WORDS = 20_000
REPORT_UTTERANCES = 3000
REPORT_DECODES = 4  # as of two decoders on two sets
_REPORT_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def measure(title: str, *arguments: object) -> None:
    """Run an asrpipe command, and print its time and its peak memory."""
    # A child's peak memory starts at its parent's, so a small process stands between this one and the command.
    wrapped = [sys.executable, "-c", _REPORT_PEAK, *ASRPIPE, *map(str, arguments)]
    start = time.perf_counter()
    kilobytes = int(subprocess.check_output(wrapped))
    print(f"{title}: {time.perf_counter() - start:.1f} s, {kilobytes / 1024:.0f} MB")


def measure_scoring(reference: Path, hypothesis: Path, scratch: Path) -> None:
    ours = [*ASRPIPE, "score", reference, hypothesis]
    kaldi = [KALDI / "compute-wer", "--text", f"ark:{reference}", f"ark:{hypothesis}"]
    seconds = median_seconds({"ours": partial(run, ours), "Kaldi": partial(run, kaldi)}, rounds=5)
    print(f"score: {seconds['ours']:.2f} s; compute-wer {seconds['Kaldi']:.2f} s")

    for name, path in (("ref", reference), ("hyp", hypothesis)):
        words = [word for _, sentence in sorted(read_text(path).items()) for word in sentence]
        write_lines(scratch / name, [" ".join(["long", *words[:LONG_UTTERANCE_WORDS]])])
    measure(f"one utterance of {LONG_UTTERANCE_WORDS:,} words", "score", scratch / "ref", scratch / "hyp")
    measure("  with --details", "score", scratch / "ref", scratch / "hyp", "--details", scratch)


def utterance_id(number: int) -> str:
    """Return an id of the form SPEAKER-RECORDING-SEGMENT."""
    speaker = number // UTTERANCES_PER_SPEAKER
    recording, segment = divmod(number, SEGMENTS_PER_RECORDING)
    return f"{speaker:05d}-{recording:06d}-{segment:04d}"


def speaker_of(key: str) -> str:
    return key.partition("-")[0]


def recording_of(key: str) -> str:
    return key.rpartition("-")[0]


def segment_line(key: str) -> str:
    """Return an utterance's line of `segments`. Segment N lies within the Nth ten seconds of its recording."""
    tens = key[-1]
    return f"{key} {recording_of(key)} {tens}0.25 {tens}9.75"


def measure_validation(reference: Path, scratch: Path) -> None:
    sentences = [" ".join(words) for words in read_text(reference).values()]
    keys = [utterance_id(number) for number in range(UTTERANCES)]
    sound = scratch / "one.wav"
    soundfile.write(sound, np.zeros(100 * 8000), 8000)  # 100 seconds
    write_lines(scratch / "text", (f"{key} {random.choice(sentences)}" for key in keys))
    write_lines(scratch / "utt2spk", (f"{key} {speaker_of(key)}" for key in keys))
    write_lines(scratch / "spk2utt", (" ".join([speaker, *own]) for speaker, own in groupby(keys, speaker_of)))
    write_lines(scratch / "wav.scp", (f"{key} {sound}" for key in keys))
    measure("validate a million utterances", "validate", scratch)

    write_lines(scratch / "wav.scp", (f"{recording_of(key)} {sound}" for key in keys[::SEGMENTS_PER_RECORDING]))
    write_lines(scratch / "segments", map(segment_line, keys))
    measure("  with segments", "validate", scratch)


def write_report(reference: Path, hypothesis: Path, page_path: Path) -> int:
    """Write a report on several copies of one decode, and return the number of utterances in each."""
    references = read_text(reference)
    hypotheses = read_text(hypothesis)
    missing = REPORT_UTTERANCES - len(references)
    for key in list(references)[:missing]:
        references[f"{key}b"] = references[key]
        hypotheses[f"{key}b"] = hypotheses[key]
    speakers = speakers_of(list(references), page_path.with_name("none"))
    scored = ScoredSet("test", "graph", references, hypotheses, speakers, KnownWords(None, None), {}, [])
    decodes = [decode_section(scored, seconds={})] * REPORT_DECODES
    experiment = {"notes": [], "advice": [], "decodes": decodes, "config": {}, "curves": {}, "audio": {}}
    page_path.write_text(report_page({"bench": experiment}), "utf-8")
    return len(references)


def measure_report(reference: Path, hypothesis: Path, scratch: Path) -> None:
    page_path = scratch / "report.html"
    utterances = write_report(reference, hypothesis, page_path)
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), chromium_sandbox=os.getuid() != 0)
        page = browser.new_context(offline=True).new_page()
        start = time.perf_counter()
        page.goto(page_path.as_uri())
        page.locator("#utterances tbody tr").first.wait_for()
        page.screenshot()
        print(f"the report on {utterances} utterances is drawn in {time.perf_counter() - start:.2f} s")


def main(data: Path, scratch: Path) -> None:
    reference = data / "formats/wer/test-other.ref"
    hypothesis = data / "formats/wer/test-other.hyp"
    measure_scoring(reference, hypothesis, scratch)
    measure_report(reference, hypothesis, scratch)
    measure_validation(reference, scratch)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1]), Path(temporary))
