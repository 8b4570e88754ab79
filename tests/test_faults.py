"""Whatever breaks, a rerun gives the unbroken run's results."""

import json
import os
import resource
import subprocess
import sys

import pytest
from builders import Experiment, finish, own_experiment, tasks_run

from asrpipe.files import PARTIAL_SUFFIX
from asrpipe.pipeline.stages.decode import TuneOnDev
from asrpipe.workflow import executor


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    experiment = own_experiment(tmp_path_factory.mktemp("unbroken"), "hybrid")
    experiment.run()
    return experiment


@pytest.fixture
def fresh(unbroken, tmp_path):
    """The same experiment, not yet begun."""
    config = unbroken.config.read_text().replace(f"{unbroken.folder.parent}/cache", f"{tmp_path}/cache")
    (tmp_path / "fresh.yaml").write_text(config)
    return Experiment(tmp_path / "fresh.yaml", tmp_path / "exp")


def assert_same_results(experiment, unbroken):
    assert experiment.weights("final").equal(unbroken.weights("final"))
    for name in ("results.json", "decode_graph_test/hyp.ctm", "decode_graph_test/lat.1.gz"):
        assert (experiment.folder / name).read_bytes() == (unbroken.folder / name).read_bytes()


def test_a_disk_that_fills_up_in_any_stage(fresh, unbroken):
    """A limit on the size of files fails writes as a full disk does. Each run gets a little further."""
    failed_in = set()
    for limit in (100, 300, 2_500, 6_000, 20_000, 45_000):
        done = subprocess.run(
            [sys.executable, "-B", "-m", "asrpipe", *fresh.arguments()],
            preexec_fn=lambda limit=limit: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
            capture_output=True,
            text=True,
        )
        assert done.returncode == 1 and "Traceback" not in done.stderr, done.stderr
        assert f"{fresh.folder.parent}/" in done.stderr.splitlines()[-1] and "File too large" in done.stderr
        assert not list(fresh.folder.parent.rglob(f"*{PARTIAL_SUFFIX}"))
        failed_in.add(done.stderr.splitlines()[-1].split(":")[1])
    fresh.run()
    assert_same_results(fresh, unbroken)
    assert len(failed_in) >= 3
    assert all(json.loads(line) for line in (fresh.folder / "log/runs.jsonl").read_text().splitlines())


def test_any_truncated_file_is_made_again(fresh, unbroken, tmp_path):
    fresh.run()
    patterns = ["cache/*/*/*.npz", "cache/*/*/*.ark", "cache/*/*/*.json", "cache/*/*/.done.json", "cache/*/*/*.fst"]
    patterns += ["exp/checkpoints/final.pt", "exp/logits/*/*.ark", "exp/decode_*/hyp.txt", "exp/results.json"]
    for pattern in patterns:
        paths = list(tmp_path.glob(pattern))
        assert paths
        for path in paths:
            os.truncate(path, path.stat().st_size // 2)
        fresh.run()
        assert_same_results(fresh, unbroken)


def test_a_truncated_epoch_is_left_out_of_the_average(own):
    own.train("train.average=2")
    for name in ("epoch001.pt", "final.pt"):
        os.truncate(own.folder / "checkpoints" / name, 100)
    assert "epoch(s) 1 are deleted or damaged" in own.train("train.average=2").err
    assert own.checkpoint()["averaged_epochs"] == [2]


def test_two_experiments_fill_one_cache_at_once(fresh, unbroken):
    other = fresh.sibling("other")
    outputs = list(map(finish, [fresh.start(), other.start()]))
    assert_same_results(fresh, unbroken)
    assert_same_results(other, unbroken)
    assert "".join(outputs).count("tied states") == 1


def test_a_failed_decode_keeps_its_finished_shards(fresh, unbroken, monkeypatch):
    monkeypatch.setattr(executor, "LARGEST_SHARD", 5)
    search = TuneOnDev._search

    def interrupted(self, part, *rest):
        if part.number == 2:
            raise KeyboardInterrupt
        search(self, part, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(TuneOnDev, "_search", interrupted)
        fresh.run(status=1)
    assert "2 of 3 shards are done already" in fresh.run().err
    assert_same_results(fresh, unbroken)


def test_allowing_more_unaligned_utterances_keeps_the_alignments(tmp_path):
    experiment = own_experiment(tmp_path, "hybrid")
    text = tmp_path / "train/text"
    text.write_text(text.read_text().replace("s0-train00 ", "s0-train00 " + "bad " * 50))
    assert "raise align.max_skipped" in experiment.run("--stop-stage=3", status=2).err
    assert experiment.run("--stop-stage=3", "align.max_skipped=0.5").err.count("1 of 1 shards are done already") == 3


def test_an_experiment_moves_with_its_cache(fresh, unbroken, tmp_path):
    fresh.train()
    (tmp_path / "moved").mkdir()
    moved = Experiment(fresh.config, fresh.folder.rename(tmp_path / "moved/exp"))
    outcome = moved.run(f"cache_dir={(tmp_path / 'cache').rename(tmp_path / 'moved/cache')}")
    assert not {"checkpoints", "align/hmms", "features/train"} & tasks_run(outcome)
    assert_same_results(moved, unbroken)
