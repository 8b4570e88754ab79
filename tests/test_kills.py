"""After SIGKILLs at random moments, a run gives the unbroken run's results. ASRPIPE_KILLS sets their least number."""

import os
import random
import shutil
import signal
import time
from collections import Counter

import pytest
from builders import TINY, WORDS, as_hybrid, asrpipe, finish, make_data_dir
from forked import ForkedCommand
from test_joint_heads import JOINT
from threadpoolctl import threadpool_limits

from asrpipe.inference.checkpoint import read_checkpoint, weights_digest
from asrpipe.recognition.detector import SpeechProbabilities

KILLS = int(os.environ.get("ASRPIPE_KILLS", 9))
DELAYS = (0.003, 0.02, 0.1, 0.4)  # the tasks take from milliseconds to a second
RESULTS = ("results.json", "hyp.txt", "hyp.ctm", "lat.1.gz", "hyp_*.txt", "robustness.json", "rounds.json")
# Together, these have every kind of task that needs no download.
PIPELINES = {
    "hybrid": (
        *("run", "{root}/hybrid.yaml", "--nj=2", "train.augment={{}}", "align.realign_epochs=2", "align.subsampling=3"),
        *("train.mmi={{epochs: 1}}", "lang.lm_text={root}/more.txt", "lang.lm_classes=2", "robustness={{}}"),
    ),
    "rounds": (
        *("run", "{root}/ctc.yaml", "train.epochs=6", "decoders.greedy=null", "data.clean=true"),
        *("data.untranscribed={root}/raw", "data.min_confidence=0.1"),
    ),
    "joint": ("run", "{root}/joint.yaml", "decoders.rescore=null", "decoders.plain_transducer=null"),
}
if "ASRPIPE_KILLS" in os.environ:  # each of its runs imports torch anew, which is slow
    PIPELINES["sweep"] = ("sweep", "{root}/ctc.yaml", "--vary=seed=[0, 1]", "--jobs=1")


def loudness_as_speech(set_attribute=setattr):
    set_attribute(SpeechProbabilities, "_run_until_reset", lambda _, windows: list(1.0 * (windows.std(axis=1) > 0.05)))


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("kills")
    for seed, (name, count) in enumerate({"train": 40, "dev": 4, "test": 2, "raw": 6}.items()):
        make_data_dir(root / name, count, seed)
    (root / "ctc.yaml").write_text(TINY.format(root=root))
    (root / "hybrid.yaml").write_text(as_hybrid(TINY.format(root=root)))
    (root / "joint.yaml").write_text(JOINT.format(base=root / "ctc.yaml"))
    chance = random.Random(0)
    (root / "more.txt").write_text("".join(" ".join(chance.choices(WORDS, k=4)) + "\n" for _ in range(50)))
    return root


def results_in(folder):
    files = {path: path.read_bytes() for name in RESULTS for path in folder.rglob(name) if ".shards" not in path.parts}
    weights = {path: weights_digest(read_checkpoint(path)) for path in folder.rglob("final.pt")}
    assert files and weights
    return {path.relative_to(folder): value for path, value in (files | weights).items()}


def started_tasks(folder):
    """The tasks that the runs in the folder have begun so far, by their logs."""
    logs = [*folder.glob("log/run.log"), *sorted(folder.glob("seed-*/log/run.log"))]
    lines = [line for log in logs for line in log.read_text().splitlines()]
    return [line.partition(": running (")[0].split()[-1] for line in lines if ": running (" in line]


def kill_at_random(arguments, folder, most_tasks, chance):
    """Some time into one of the next tasks. Returns the task that was struck, or None if the command has ended."""
    target = len(started_tasks(folder)) + chance.randint(1, most_tasks)
    process = ForkedCommand(arguments, prepare=loudness_as_speech)
    while process.poll() is None and len(started_tasks(folder)) < target:
        time.sleep(0.01)
    time.sleep(chance.uniform(0, chance.choice(DELAYS)))
    process.kill()
    was_struck = process.wait() == -signal.SIGKILL
    finish(process, -signal.SIGKILL if was_struck else 0)
    return started_tasks(folder)[-1] if was_struck else None


@pytest.mark.parametrize("name", PIPELINES)
def test_killed_at_random_moments(root, name, tmp_path, monkeypatch):
    loudness_as_speech(monkeypatch.setattr)
    work = tmp_path / "work"
    arguments = [argument.format(root=root) for argument in PIPELINES[name]]
    arguments += [f"exp_dir={work}/exp", f"cache_dir={work}/cache", "train.checkpoint_every=2", "train.threads=1"]
    with threadpool_limits(3, "blas"):  # as on a machine with more cores, which must change no bit either
        asrpipe(*arguments)
    unbroken, tasks = results_in(work / "exp"), len(started_tasks(work / "exp"))

    kills = -(-KILLS // len(PIPELINES))
    chance, struck = random.Random(0), Counter()
    while struck.total() < kills:
        shutil.rmtree(work)
        while task := kill_at_random(arguments, work / "exp", max(3, 2 * tasks // kills - 1), chance):
            struck[task] += 1
        assert results_in(work / "exp") == unbroken
    print(f"{name}: {struck.total()} kills, in {dict(struck)}")
