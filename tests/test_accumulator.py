import math
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from asrpipe.metrics import Accumulator, Max, Mean, Min, Rate, Total
from asrpipe.metrics import accumulator as accumulator_module
from asrpipe.training.diagnose import HostReads

t = torch.tensor


def test_random_additions_equal_plain_arithmetic():
    chance, metrics, seen = np.random.default_rng(0), Accumulator(), []
    for step in range(200):
        value, count, counts = float(np.float32(chance.normal())), int(chance.integers(1, 9)), chance.random() < 0.8
        wrap = t if step % 2 else lambda number: number
        stats = {"mean": Mean(wrap(value), count), "total": Total(wrap(count))}
        metrics.add(
            stats | {"min": Min(wrap(value)), "max": Max(wrap(value))}, None if counts and step % 3 else t(counts)
        )
        seen += [(value, count)] * counts
        if chance.random() < 0.1:
            metrics.flush()
    values, counts = np.array(seen).T
    expected = {"mean": values.sum() / counts.sum(), "total": counts.sum(), "min": values.min(), "max": values.max()}
    assert metrics.flush("epoch") == pytest.approx(expected, rel=1e-12)


def test_windows_nest():
    metrics = Accumulator(["step", "epoch", "run"])
    for window, expected in [("step", 1), ("step", 1), ("epoch", 3), ("step", 1), ("run", 5), ("epoch", 1)]:
        metrics.add({"n": Total(t(1))})
        assert metrics.flush(window) == {"n": expected}


def test_no_data_gives_no_value():
    metrics = Accumulator(derived={"ppl": lambda values: math.exp(values["nll"])})
    metrics.add({"nll": Mean(t(0.0), t(0))})
    metrics.add({"nll": Mean(t(math.nan), 5), "least": Min(t(math.nan))}, when=t(False))
    assert metrics.flush() == {}
    metrics.add({"nll": Mean(t(6.0), t(3))})
    assert metrics.flush() == {"nll": 2, "ppl": math.exp(2)}


def test_a_nan_is_not_hidden():
    metrics = Accumulator()
    for value in (1.0, math.nan, 2.0):
        metrics.add({"host": Max(value), "device": Max(t(value))})
    assert all(map(math.isnan, metrics.flush().values()))


def test_groups():
    metrics = Accumulator()
    metrics.add({"wer": Mean(t([1, 0, 3]), t([2, 8, 4]), groups=["ann", "bob", "ann"])})
    metrics.add({"wer": Mean([0] * 100, 1, groups=[f"s{n}" for n in range(100)])})
    values = metrics.flush()
    assert (values["wer"], values["wer/ann"], values["wer/bob"], len(values)) == (4 / 114, 4 / 6, 0, 103)


def test_rates_leave_out_paused_time(monkeypatch):
    now = [0]
    monkeypatch.setattr(accumulator_module.time, "monotonic", lambda: now[0])
    metrics = Accumulator()
    metrics.add({"words": Rate(t(30))})
    now[0] += 3
    with metrics.paused():
        now[0] += 100
    assert metrics.flush() == {"words": 10}


def test_counts_go_past_float32_and_survive_a_checkpoint(tmp_path):
    metrics, restored = Accumulator(), Accumulator()
    metrics.add({"frames": Total(t(2**24 + 1))})
    metrics.flush()
    metrics.add({"frames": Total(t(1.0, dtype=torch.bfloat16))})
    torch.save(metrics.state_dict(), tmp_path / "state")
    restored.load_state_dict(torch.load(tmp_path / "state", weights_only=True))
    assert (restored.flush(), restored.flush("epoch")) == ({"frames": 1}, {"frames": 2**24 + 2})


def test_adding_reads_nothing_keeps_no_graph_and_a_flush_is_one_transfer():
    metrics, weight = Accumulator(), t(2.0, requires_grad=True)
    with HostReads() as reads:
        metrics.add({"a": Mean(weight * 2, 3), "b": Max(weight), "c": Mean(t([1.0]), groups=["x"])}, when=weight > 0)
        assert not reads.places
        with torch.no_grad():
            weight += 1
        assert metrics.flush()["b"] == 2
    assert sum(count for place, count in reads.places.items() if place.startswith("cpu")) == 1


def test_misuse_is_named():
    metrics = Accumulator()
    metrics.add({"x": Total(1)})
    for wrong in ({"x": Mean(1)}, {"y": 1.0}):
        with pytest.raises(TypeError, match="Mean, Total"):
            metrics.add(wrong)
    with pytest.raises(ValueError, match="'z' has the shape"):
        metrics.add({"z": Total(t([1, 2]))})


def test_the_documented_loop_runs():
    program = re.search(r"```python\n(.*?)```", (Path(__file__).parents[1] / "docs/metrics.md").read_text(), re.S)[1]
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0 and "'ppl'" in done.stdout, done.stderr
