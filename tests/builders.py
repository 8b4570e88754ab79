"""Small made-up data, and a handle on an experiment."""

import io
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import numpy as np
import soundfile
import torch
from forked import ForkedCommand

from asrpipe.cli import main
from asrpipe.config.load import load_config
from asrpipe.devices.ranks import Ranks
from asrpipe.pipeline.experiment import plan_experiment
from asrpipe.pipeline.stages.train import Train
from asrpipe.scoring.scored_set import ScoredSet
from asrpipe.training.assembly import open_trainer

PITCH = {"a": 400, "b": 900, "c": 1800, "d": 3200}
WORDS = ["ab", "cd", "bad", "ca"]
LEXICON = "ab A B\ncd C D\nbad B A D\nca C A\n"
FAULTY = "model.heads.ctc.loss.type=faults.Faulty"
# No dropout, and an epsilon that keeps AdamW from magnifying rounding: runs that should agree do so closely.
PLAIN = ("model.encoder.dropout=0", "train.optimizers.muon=null", "train.optimizers.adamw.eps=1e-2", "train.epochs=1")
TINY = """
base: ctc
cache_dir: {root}/cache
device: cpu
nj: 1
data: {{train: {root}/train, dev: {root}/dev, test: [{root}/test]}}
features: {{num_mel_bins: 16, speeds: [1.0]}}
model:
  encoder: {{dim: 24, layers: 1, kernel: 5, channels: 4}}
train:
  epochs: 2
  batch_frames: 400
  average: 1
  augment: null
  spec_augment: {{freq_share: 0.1, time_masks_per_second: 2, time_width: 3}}
  optimizers:
    muon: {{lr: 2e-2, schedule: {{warmup: 5}}}}
    adamw: {{lr: 2e-2, schedule: {{warmup: 5}}}}
valid: {{samples: 0}}
"""


def speak(words, chance, rate=16000):
    """Each letter is a tone, and each word ends in a pause."""
    clock = np.arange(int(0.09 * rate)) / rate
    parts = [0 * clock]
    for word in words:
        parts += [0.3 * np.sin(2 * np.pi * PITCH[letter] * chance.uniform(0.97, 1.03) * clock) for letter in word]
        parts.append(0 * clock)
    signal = np.concatenate(parts)
    return signal + chance.normal(0, 0.01, len(signal))


def as_hybrid(config):
    """On whole utterances and without MMI or augmentation, which every kind of head can take."""
    plain = "train:\n  batching: utterances\n  context: null\n  mmi: null\n"
    return config.replace("base: ctc", "base: hybrid\nalign: {rounds: 1}").replace("train:\n", plain)


def own_experiment(folder, kind="ctc"):
    """With data and a cache of its own, which a test may change."""
    for name in ("train", "dev", "test"):
        make_data_dir(folder / name, 12, seed=0)
    config = TINY.format(root=folder)
    (folder / "own.yaml").write_text(as_hybrid(config) if kind == "hybrid" else config)
    return Experiment(folder / "own.yaml", folder / "exp")


def make_data_dir(folder, count, seed):
    chance = np.random.default_rng(seed)
    folder.mkdir(parents=True)
    tables = {"wav.scp": [], "text": [], "utt2spk": []}
    for number in range(count):
        key, words = f"s{number % 2}-{folder.name}{number:02d}", chance.choice(WORDS, chance.integers(1, 4))
        soundfile.write(folder / f"{key}.wav", speak(words, chance), 16000)
        for name, value in zip(tables, (folder / f"{key}.wav", " ".join(words), key[:2]), strict=True):
            tables[name].append(f"{key} {value}\n")
    for name, lines in tables.items():
        (folder / name).write_text("".join(lines))
    return folder


def make_tone_corpus(root):
    for seed, (name, count) in enumerate({"train": 48, "dev": 5, "test": 6}.items()):
        make_data_dir(root / name, count, seed)


@dataclass
class Outcome:
    status: int
    out: str
    err: str


def asrpipe(*arguments, status=0):
    """Runs a command in this process."""
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        outcome = Outcome(main(list(map(str, arguments))), out.getvalue(), err.getvalue())
    assert outcome.status == status, outcome.err
    return outcome


@dataclass
class Experiment:
    config: Path
    folder: Path

    def arguments(self, *extra):
        return ["run", str(self.config), f"exp_dir={self.folder}", *map(str, extra)]

    def run(self, *extra, status=0):
        return asrpipe(*self.arguments(*extra), status=status)

    def train(self, *extra, status=0):
        return self.run("--stop-stage=4", *extra, status=status)

    def start(self, *extra, launcher=None):
        if launcher is None:
            return ForkedCommand(self.arguments(*extra))
        command = [sys.executable, *launcher, *self.arguments(*extra)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        # Tests that run in the background would pass on a SIGINT that is ignored; a handler is not passed on.
        before = signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            return subprocess.Popen(command, text=True, start_new_session=True, cwd=Path(__file__).parent, **pipes)
        finally:
            signal.signal(signal.SIGINT, before)

    @contextmanager
    def trainer(self, *overrides):
        self.run("--stop-stage=3", *overrides)
        plan = plan_experiment(load_config(str(self.config), [f"exp_dir={self.folder}", *overrides]))
        job = next(task.job for task in plan.tasks.in_order() if isinstance(task, Train))
        with open_trainer(job, Ranks()) as trainer:
            yield trainer

    def sibling(self, name):
        return Experiment(self.config, self.folder.with_name(name))

    def copy_to(self, folder):
        return Experiment(self.config, shutil.copytree(self.folder, folder, symlinks=True))

    def checkpoint(self, name="final"):
        return torch.load(self.folder / f"checkpoints/{name}.pt", weights_only=True)

    def weights(self, name="last"):
        return torch.cat([tensor.flatten() for tensor in self.checkpoint(name)["model"].values()])

    def logged(self, split):
        path = self.folder / "log/metrics.jsonl"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [record for record in map(json.loads, lines) if record["split"] == split]

    def report(self):
        return json.loads((self.folder / "scoring/report.json").read_text())

    def results(self):
        return {(row["set"], row["decoder"]): row for row in json.loads((self.folder / "results.json").read_text())}


def snapshot(folder):
    """Every path below a folder, with a link's target or a file's content."""
    return {
        path: os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
        for path in folder.rglob("*")
        if "__pycache__" not in path.parts
    }


@contextmanager
def nothing_changes_in(folder):
    before = snapshot(folder)
    yield
    after = snapshot(folder)
    assert [path for path in before | after if before.get(path) != after.get(path)] == []


def assert_keeps_the_keys_of(stored_name, path):
    """Users' programs read the JSON file, so it must have every key that the example in stored/release_0_3 has."""

    def key_paths(value):
        if isinstance(value, dict):
            return {(key, *rest) for key, inner in value.items() for rest in key_paths(inner) | {()}}
        return key_paths(value[0]) if isinstance(value, list) and value else set()

    stored = Path(__file__).parent / "stored/release_0_3" / stored_name
    assert key_paths(json.loads(stored.read_text())) <= key_paths(json.loads(path.read_text()))


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))


def write_unigram_lm(path, words):
    """Its first line is its own path, so that no test finds another's graph in the cache that they share."""
    unigrams = "".join(f"-0.7 {word}\n" for word in ("<s>", "</s>", *words))
    path.write_text(f"{path}\n\\data\\\nngram 1={len(words) + 2}\n\\1-grams:\n{unigrams}\\end\\\n")
    return path


def scored(pairs, known_words, decoder="graph", speakers=("s0", "s1"), weights=None, sweep=()):
    """The set `test`, from pairs of a reference and a hypothesis. Its speakers take turns."""
    keys = [f"u{number}" for number in range(len(pairs))]
    said, heard = ({key: pair[side].split() for key, pair in zip(keys, pairs, strict=True)} for side in (0, 1))
    speaker_of = dict(zip(keys, cycle(speakers)))
    return ScoredSet("test", decoder, said, heard, speaker_of, known_words, weights or {}, list(sweep))


def tasks_run(outcome):
    return {line.split()[2].rstrip(":") for line in outcome.err.splitlines() if ": running (" in line}


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


def finish(process, status=0):
    output = process.communicate(timeout=300)[0]
    assert process.returncode == status, output
    wait_until(lambda: not living_members(process.pid))
    return output


def living_members(session):
    """The processes that `Experiment.start` led to, other than zombies."""
    members = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            fields = stat.read_text().rpartition(")")[2].split()
        except OSError:
            continue
        if int(fields[3]) == session and fields[0] != "Z":
            members.append(int(stat.parent.name))
    return members
