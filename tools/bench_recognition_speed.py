"""The speed of recognition on one core: files against release 0.1 and pocketsphinx, start-up, and streams.

usage: python tools/bench_recognition_speed.py DATA WORK [files] [streams]

It needs a clone with its history, and the `bench` extra.
"""

import os
import resource
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median, median_low

import numpy as np
import soundfile
from benchmarking import ASRPIPE, process_tree_megabytes, use_cores
from recognition_data import RATE, System, joined, read_set, released_systems, word_error_rate

from asrpipe import Transcriber
from asrpipe.markdown import table

RELEASE = "a34a791"
ROUNDS = 3
CHUNK = RATE // 10
STREAM_HOURS = 3
POCKETSPHINX_EVERY = 4  # it is slow, so it gets only a part of the utterances
POCKETSPHINX = """
import sys, pathlib, pocketsphinx, soundfile
decoder = pocketsphinx.Decoder(loglevel="FATAL")
for path in map(pathlib.Path, sys.argv[1:]):
    decoder.start_utt()
    decoder.process_raw(soundfile.read(path, dtype="int16")[0].tobytes(), full_utt=True)
    decoder.end_utt()
    print(path.stem, decoder.hyp().hypstr.upper())
"""


def cpu_seconds(command: Sequence[object], folder: Path) -> tuple[float, str]:
    """Run a command in a folder, and return its CPU time and its output."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH" or folder == Path()}
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    output = subprocess.check_output(list(map(str, command)), cwd=folder, env=environment, text=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, output


def checked_out_release(work: Path) -> Path:
    folder = work / RELEASE
    if not folder.exists():
        folder.mkdir()
        archive = subprocess.check_output(["git", "archive", RELEASE], cwd=Path(__file__).parents[1])
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


def measure_files(system: System, work: Path) -> None:
    audio, references = read_set(system.dev)
    (work / "wav").mkdir(exist_ok=True)
    files = [work / f"wav/{key}.wav" for key in audio]
    for path in files:
        soundfile.write(path, audio[path.stem], RATE)
    short_file = min(files, key=lambda path: abs(len(audio[path.stem]) - 3 * RATE))
    with_graph = [*ASRPIPE, "transcribe", system.checkpoint, "--graph", system.graph]
    release = checked_out_release(work)
    # The release takes no weights from a graph's folder, so its WER is at the middle of the grid.
    programs: dict[str, tuple[Sequence[object], Path, list[Path]]] = {
        RELEASE: (with_graph, release, files),
        "torch": (with_graph, Path(), files),
        "exported": ([*ASRPIPE, "transcribe", system.exported()], Path(), files),
        "exported, int8": ([*ASRPIPE, "transcribe", system.exported(int8=True)], Path(), files),
        "pocketsphinx": ([sys.executable, "-c", POCKETSPHINX], Path(), files[::POCKETSPHINX_EVERY]),
    }
    rows = []
    short_seconds: dict[str, list[float]] = {name: [] for name in programs}
    for _ in range(1 + ROUNDS):  # the first round compiles the searches
        for name, (command, folder, _) in programs.items():
            short_seconds[name].append(cpu_seconds([*command, short_file], folder)[0])
    runs: dict[str, list[tuple[float, str]]] = {name: [] for name in programs}
    for name in [*programs, *[RELEASE, "exported"] * (ROUNDS - 1)]:
        command, folder, its_files = programs[name]
        runs[name].append(cpu_seconds([*command, *its_files], folder))
    for name in programs:
        seconds, output = median_low(runs[name])
        texts = {key: text for key, _, text in (line.partition(" ") for line in output.splitlines())}
        speed = sum(len(audio[key]) for key in texts) / RATE / seconds
        wer = word_error_rate({key: references[key] for key in texts}, texts.__getitem__)
        shared_wer = word_error_rate(
            {path.stem: references[path.stem] for path in files[::POCKETSPHINX_EVERY]}, texts.__getitem__
        )
        rows.append([name, f"{speed:.0f}", f"{median(short_seconds[name][1:]):.2f}", f"{wer:.2f}", f"{shared_wer:.2f}"])
    print(table(["program", "times real time", "a 3 s file, CPU s", "%WER", "%WER on pocketsphinx's part"], rows))


def measure_stream(name: str, model: Transcriber, recording: np.ndarray, seconds: float) -> list[str]:
    """Feed the recording over and over, and ask for the partial words after each chunk."""
    stream = model.stream(RATE)
    chunks = np.split(recording[: len(recording) // CHUNK * CHUNK], len(recording) // CHUNK)
    times = np.zeros(int(seconds * RATE / CHUNK))
    delays = []
    megabytes = []
    for number in range(len(times)):
        start = time.perf_counter()
        segments, _ = stream.accept(chunks[number % len(chunks)]), stream.partial
        times[number] = 1000 * (time.perf_counter() - start)
        delays += [(number + 1) * CHUNK / RATE - segment.end for segment in segments]
        if (number + 1) % (len(times) // 3) == 0:
            megabytes.append(str(process_tree_megabytes(os.getpid())))
    chunk_times = f"{np.median(times):.1f}, {np.percentile(times, 99):.1f}"
    delay = f"{np.median(delays):.2f}, {np.percentile(delays, 99):.2f}, {max(delays):.2f}"
    return [name, f"{seconds / 60:.0f}", chunk_times, delay, ", ".join(megabytes)]


def measure_streams(systems: dict[str, System]) -> None:
    an4, librispeech = systems["trigram"], systems["20k"]
    rows = []
    for name, system, is_exported, seconds in [
        ("AN4, exported", an4, True, STREAM_HOURS * 3600),
        ("LibriSpeech, exported", librispeech, True, 600),
        ("LibriSpeech, torch", librispeech, False, 300),
    ]:
        model = Transcriber(system.exported()) if is_exported else system.with_torch()
        audio, _ = read_set(system.dev)
        rows.append(measure_stream(name, model, joined(audio.values(), pause_seconds=1), seconds))
    header = ["stream", "minutes", "ms a chunk: median, 99%", "s from last word: median, 99%, most", "MB by thirds"]
    print(table(header, rows))


if __name__ == "__main__":
    use_cores(1)
    work_folder = Path(sys.argv[2]).absolute()
    released = released_systems(Path(sys.argv[1]).absolute(), work_folder)
    parts = sys.argv[3:] or ["files", "streams"]
    if "files" in parts:
        measure_files(released["20k"], work_folder)
    if "streams" in parts:
        measure_streams(released)
