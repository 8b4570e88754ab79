"""The bookkeeping of every stage, on a corpus with LibriSpeech's shape and on one a tenth of it.

usage: python tools/bench_scale.py WORK_DIR [UTTERANCES]

The tables are of full size: 2,338 speakers, 34 words an utterance, and dev and test sets of 2,700 utterances. So that
nothing else is measured, the utterances share a few files of 1 kHz noise, a frame has three bins, the model computes
next to nothing, and the alignments are ready made. It needs 5 GB of disk.
"""

import gzip
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import soundfile
from benchmarking import ASRPIPE, process_tree_megabytes, time_and_memory

from asrpipe.alignment.phone_set import SILENCE, PhoneSet
from asrpipe.files import write_text
from asrpipe.kaldi.int_vectors import write_int_vector
from asrpipe.kaldi.tables import read_table, write_symbols, write_table
from asrpipe.lang.units import Units
from asrpipe.markdown import table
from asrpipe.pipeline.stages import STAGES

LIBRISPEECH_UTTERANCES = 281_000
TRAIN_TO_TEST_RATIO = 104
UTTERANCES_PER_SPEAKER = 120
VOCABULARY = 20_000
WORDS_PER_SECOND = 11
FILE_SECONDS = (1, 2, 3, 4, 5)  # the lengths of the shared files, which are named after them
SAMPLE_RATE = 1000
FRAMES_PER_SECOND = 100
FRAME_OVERHANG = 15  # the samples by which the last frame is longer than its shift
UNSHARED_FILE = "own.wav"  # a copy of 1.wav that only one utterance uses, so that one recording can be changed
CONFIG = """
base: ctc
exp_dir: {work}/exp
cache_dir: {work}/cache
data: {{train: {work}/train, dev: {work}/dev, test: [{work}/test]}}
features: {{sample_frequency: 1000, num_mel_bins: 3, dither: 0, speeds: [1.0]}}
lang: {{lm_order: 1}}
align: {{kaldi_dir: {work}/ali}}
model:
  encoder: {{type: idle_model.Encoder}}
  heads:
    ctc: {{loss: {{type: idle_model.Loss}}}}
    pdf: {{labels: pdfs, loss: {{type: idle_model.Loss}}}}
train: {{epochs: 2, batch_frames: 100000, workers: 1, log_every: 1, augment: null, optimizers: {{muon: null}}}}
valid: {{samples: 0}}
decoders: {{graph: {{beam: 1, min_active: 1, lattice_beam: 1}}}}
"""


def make_corpus(work: Path, utterances: int) -> None:
    """Write the audio, the three data directories, the alignments and the config."""
    rng = np.random.default_rng(0)
    words = np.array([_random_word(rng) for _ in range(VOCABULARY)])
    for seconds in FILE_SECONDS:
        noise = rng.normal(0, 0.1, SAMPLE_RATE * seconds + FRAME_OVERHANG)
        soundfile.write(work / f"{seconds}.wav", noise, SAMPLE_RATE)
    test_size = utterances // TRAIN_TO_TEST_RATIO
    for name, size in {"train": utterances, "dev": test_size, "test": test_size}.items():
        _make_data_dir(work, name, size, words, rng)
    _unshare_one_recording(work)
    _make_alignments(work, Units.characters(words))
    write_text(work / "scale.yaml", CONFIG.format(work=work))


def _random_word(rng: np.random.Generator) -> str:
    length = rng.integers(2, 7)
    return "".join(rng.choice(list("ABCDEFGH"), length))


def _make_data_dir(work: Path, name: str, size: int, words: np.ndarray, rng: np.random.Generator) -> None:
    keys = [f"{name}{number // UTTERANCES_PER_SPEAKER:04d}-{number:06d}-0000" for number in range(size)]
    lengths = {key: int(rng.choice(FILE_SECONDS)) for key in keys}
    write_table(work / name / "wav.scp", {key: work / f"{seconds}.wav" for key, seconds in lengths.items()})
    write_table(work / name / "utt2spk", {key: key.partition("-")[0] for key in keys})
    text = {}
    for key, seconds in lengths.items():
        word_ids = rng.integers(len(words), size=WORDS_PER_SECOND * seconds + 1)
        text[key] = " ".join(words[word_ids])
    write_table(work / name / "text", text)


def _unshare_one_recording(work: Path) -> None:
    shutil.copy(work / "1.wav", work / UNSHARED_FILE)
    sources = read_table(work / "train/wav.scp")
    key = next(key for key, path in sources.items() if path.endswith("/1.wav"))
    sources[key] = str(work / UNSHARED_FILE)
    write_table(work / "train/wav.scp", sources)


def _make_alignments(work: Path, units: Units) -> None:
    """Write a Kaldi alignment folder in which every utterance is one long silence."""
    hmms = PhoneSet(units).monophones()
    write_text(work / "ali/final.mdl", hmms.model.as_text())
    write_symbols(work / "ali/phones.txt", list(hmms.phones.values()))
    transitions = hmms.moves((0, SILENCE, 0))
    with gzip.open(work / "ali/ali.1.gz", "wb", compresslevel=1) as file:
        for name in ("train", "dev"):
            for key, source in read_table(work / name / "wav.scp").items():
                path = Path(source)
                seconds = 1 if path.name == UNSHARED_FILE else int(path.stem)
                transition_ids = np.full(FRAMES_PER_SECOND * seconds, transitions[-1].loop)
                transition_ids[: len(transitions)] = [transition.id for transition in transitions]
                write_int_vector(file, key, transition_ids)  # type: ignore[arg-type]


class TrainingProcess:
    """A training run in the background, which is watched through its metrics log. Making one waits for a step."""

    def __init__(self, command: list[str], work: Path) -> None:
        self._metrics = work / "exp/log/metrics.jsonl"
        steps_before = self._count_records("train")
        start = time.perf_counter()
        self.process = subprocess.Popen([*command, "--stop-stage=4"], stderr=subprocess.DEVNULL)
        self.wait_for("train", steps_before + 1)
        self.seconds_to_first_step = time.perf_counter() - start

    def _count_records(self, split: str) -> int:
        if not self._metrics.exists():
            return 0
        return self._metrics.read_text().count(f'"split": "{split}"')

    def wait_for(self, split: str, count: int) -> int:
        """Wait until the log has `count` records of `split`. Returns the peak megabytes meanwhile, workers included."""
        peak = 0
        while self._count_records(split) < count:
            with suppress(OSError):  # one of the processes has just ended
                peak = max(peak, process_tree_megabytes(self.process.pid))
            if self.process.poll():
                sys.exit("training failed: see exp/log/run.log")
            time.sleep(0.2)
        return peak


def measure_training(command: list[str], work: Path) -> dict[str, str]:
    """Start training, stop it after a step, and resume it to the end. Returns the table's cells by row title."""
    first_run = TrainingProcess(command, work)
    cells = {"To the first training step": f"{first_run.seconds_to_first_step:.1f} s"}
    first_run.process.send_signal(signal.SIGTERM)
    first_run.process.wait()

    resumed = TrainingProcess(command, work)
    start = time.perf_counter()
    cells["To the first step of a resume"] = f"{resumed.seconds_to_first_step:.1f} s"
    for epoch in (1, 2):
        megabytes = resumed.wait_for("train_epoch", epoch)
        cells[f"To the end of epoch {epoch}"] = f"{time.perf_counter() - start:.1f} s, {megabytes} MB"
    resumed.process.wait()
    return cells


def shard_write_times(work: Path) -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for path in work.glob("cache/feature_shards/*/feats.ark")}


def measure(work: Path, utterances: int) -> dict[str, str]:
    """Run every stage on a corpus of this size, and return the table's cells by row title."""
    work.mkdir(parents=True)
    make_corpus(work, utterances)
    command = [*ASRPIPE, "run", str(work / "scale.yaml")]
    cells = {}

    def measure_run(title: str, *options: str) -> None:
        seconds, megabytes = time_and_memory([*command, *options])
        cells[title] = f"{seconds:.1f} s, {megabytes} MB"

    for stage in range(4):
        measure_run(f"Stage {stage}, {STAGES[stage]}", f"--stop-stage={stage}")
    cells.update(measure_training(command, work))
    for stage in range(5, 8):
        measure_run(f"Stage {stage}, {STAGES[stage]}", f"--stop-stage={stage}")
    measure_run("A rerun with nothing to do")

    old_times = shard_write_times(work)
    os.utime(work / UNSHARED_FILE)
    measure_run("Stages 0 and 1 after one recording changed", "--stop-stage=1")
    recomputed = [path for path, written in shard_write_times(work).items() if old_times.get(path) != written]
    cells["Shards that this computed"] = f"{len(recomputed)} of {len(old_times)}"
    return cells


def main(work: Path, full_size: int) -> None:
    tools = Path(__file__).parent.resolve()  # where the runs find idle_model
    os.environ["PYTHONPATH"] = os.pathsep.join([str(tools), os.environ.get("PYTHONPATH", "")])
    small_size = full_size // 10
    small = measure(work / str(small_size), small_size)
    full = measure(work / str(full_size), full_size)
    rows = [[title, small[title], full[title]] for title in small]
    print(table(["", f"{small_size:,}", f"{full_size:,}"], rows))


if __name__ == "__main__":
    size = int(sys.argv[2]) if len(sys.argv) > 2 else LIBRISPEECH_UTTERANCES
    main(Path(sys.argv[1]).resolve(), size)
