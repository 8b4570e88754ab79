"""The bookkeeping of every stage, on a corpus with LibriSpeech's shape and on one a tenth of it.

usage: tools/bench_scale.py WORK_DIR [UTTERANCES]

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
from benchmarking import ASRPIPE, measured, tree_megabytes

from asrpipe.alignment.phone_set import SILENCE, PhoneSet
from asrpipe.files import write_text
from asrpipe.kaldi.int_vectors import write_int_vector
from asrpipe.kaldi.tables import read_table, write_symbols, write_table
from asrpipe.lang.units import Units
from asrpipe.markdown import table
from asrpipe.pipeline.stages import STAGES

SECONDS = (1, 2, 3, 4, 5)  # of the shared files; each second has 11 words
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
train: {{epochs: 2, batch_frames: 100000, workers: 1, log_every: 1, optimizers: {{muon: null}}}}
valid: {{samples: 0}}
decoders: {{graph: {{beam: 1, min_active: 1, lattice_beam: 1}}}}
"""


def make_corpus(work: Path, utterances: int) -> None:
    chance = np.random.default_rng(0)
    words = np.array(["".join(chance.choice(list("ABCDEFGH"), chance.integers(2, 7))) for _ in range(20_000)])
    for seconds in SECONDS:
        soundfile.write(work / f"{seconds}.wav", chance.normal(0, 0.1, 1000 * seconds + 15), 1000)
    for name, size in {"train": utterances, "dev": utterances // 104, "test": utterances // 104}.items():
        lengths = {f"{name}{n // 120:04d}-{n:06d}-0000": int(chance.choice(SECONDS)) for n in range(size)}
        write_table(work / name / "wav.scp", {key: work / f"{seconds}.wav" for key, seconds in lengths.items()})
        write_table(work / name / "utt2spk", {key: key.partition("-")[0] for key in lengths})
        said = {key: " ".join(words[chance.integers(len(words), size=11 * n + 1)]) for key, n in lengths.items()}
        write_table(work / name / "text", said)
    shutil.copy(work / "1.wav", work / "own.wav")
    write_table(work / "train/wav.scp", _with_a_file_of_its_own(read_table(work / "train/wav.scp"), work))
    _make_alignments(work, Units.characters(words))
    write_text(work / "scale.yaml", CONFIG.format(work=work))


def _with_a_file_of_its_own(sources: dict[str, str], work: Path) -> dict[str, str]:
    return sources | {next(key for key, path in sources.items() if path.endswith("/1.wav")): str(work / "own.wav")}


def _make_alignments(work: Path, units: Units) -> None:
    hmms = PhoneSet(units).monophones()
    write_text(work / "ali/final.mdl", hmms.model.as_text())
    write_symbols(work / "ali/phones.txt", list(hmms.phones.values()))
    moves = hmms.moves((0, SILENCE, 0))
    with gzip.open(work / "ali/ali.1.gz", "wb", 1) as file:
        for name in ("train", "dev"):
            for key, path in read_table(work / name / "wav.scp").items():
                ids = np.full(100 * int(Path(path).stem.replace("own", "1")), moves[-1].loop)
                ids[: len(moves)] = [move.id for move in moves]
                write_int_vector(file, key, ids)  # type: ignore[arg-type]


class Training:
    def __init__(self, command: list[str], work: Path) -> None:
        self._metrics = work / "exp/log/metrics.jsonl"
        before, start = self._count("train"), time.perf_counter()
        self.process = subprocess.Popen([*command, "--stop-stage=4"], stderr=subprocess.DEVNULL)
        self.wait_for("train", before + 1)
        self.first_step = time.perf_counter() - start

    def _count(self, split: str) -> int:
        return self._metrics.read_text().count(f'"split": "{split}"') if self._metrics.exists() else 0

    def wait_for(self, split: str, count: int) -> int:
        """Returns the most megabytes that it and its workers held meanwhile."""
        peak = 0
        while self._count(split) < count:
            with suppress(OSError):  # one of them has just ended
                peak = max(peak, tree_megabytes(self.process.pid))
            if self.process.poll():
                sys.exit("training failed: see exp/log/run.log")
            time.sleep(0.2)
        return peak


def measure(work: Path, utterances: int) -> dict[str, str]:
    work.mkdir(parents=True)
    make_corpus(work, utterances)
    command, rows = [*ASRPIPE, "run", str(work / "scale.yaml")], {}

    def timed(name: str, *options: str) -> None:
        rows[name] = "{:.1f} s, {} MB".format(*measured([*command, *options]))

    for stage in range(4):
        timed(f"Stage {stage}, {STAGES[stage]}", f"--stop-stage={stage}")
    training = Training(command, work)
    rows["To the first training step"] = f"{training.first_step:.1f} s"
    training.process.send_signal(signal.SIGTERM)
    training.process.wait()
    training, start = Training(command, work), time.perf_counter()
    rows["To the first step of a resume"] = f"{training.first_step:.1f} s"
    for epoch in (1, 2):
        memory = training.wait_for("train_epoch", epoch)
        rows[f"To the end of epoch {epoch}"] = f"{time.perf_counter() - start:.1f} s, {memory} MB"
    training.process.wait()
    for stage in range(5, 8):
        timed(f"Stage {stage}, {STAGES[stage]}", f"--stop-stage={stage}")
    timed("A rerun with nothing to do")
    shards = {path: path.stat().st_mtime_ns for path in work.glob("cache/feature_shards/*/feats.ark")}
    os.utime(work / "own.wav")
    timed("Stages 0 and 1 after one recording changed", "--stop-stage=1")
    computed = [
        path for path in work.glob("cache/feature_shards/*/feats.ark") if shards.get(path) != path.stat().st_mtime_ns
    ]
    rows["Shards that this computed"] = f"{len(computed)} of {len(shards)}"
    return rows


if __name__ == "__main__":
    os.environ["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parent.resolve()), os.environ.get("PYTHONPATH", "")])
    most = int(sys.argv[2]) if len(sys.argv) > 2 else 281_000
    small, large = (measure(Path(sys.argv[1]).resolve() / str(size), size) for size in (most // 10, most))
    print(table(["", f"{most // 10:,}", f"{most:,}"], [[name, small[name], large[name]] for name in small]))
