"""`Experiment`, as a script or a notebook uses it."""

import json
import subprocess
import sys

import numpy as np
import pytest
from builders import asrpipe

from asrpipe import Experiment, InputError, Transcriber

UNGUARDED_SCRIPT = """
import sys
from asrpipe import Experiment

print("started")
workers = {"nj": 2, "train.workers": 1, "valid": {"mode": "async", "workers": 1}}
for row in Experiment(sys.argv[1], {"train.epochs": 1, **workers}).run():
    print(row.set, row.decoder)
"""


def test_python_values_give_the_commands_results(finished, tones, tmp_path):
    overrides = {
        "exp_dir": tmp_path / "exp",
        "train": {"epochs": np.int64(8)},
        "data.test": (tones / "test",),
        "decoders.graph.word_penalties": range(-2, 3),
        "decoders.graph.lm_weights": np.array([0.2, 0.3, 0.45, 0.7, 1.0, 1.4]),
        "train.patience": None,
    }
    experiment = Experiment(tones / "tiny.yaml", overrides)
    assert experiment.run(stop_stage="lang") == [] == experiment.run(dry_run=True)
    rows = experiment.run()
    assert rows == json.loads((finished.folder / "results.json").read_text())
    graph, greedy = rows[2:]
    assert (graph.set, graph.decoder, graph.errors) == ("test", "graph", graph.sub + graph.ins + graph["del"])
    assert graph.lm_weight > 0 and greedy.lm_weight is None and not hasattr(graph, "nothing")
    assert Transcriber(experiment.exp_dir, vad=False).transcribe(tones / "test/s0-test00.wav").text


@pytest.mark.parametrize("override", ["train.epoch=3", "data.train=nowhere/train", "lang.lm=nowhere.arpa"])
def test_what_the_command_refuses_raises_the_same_message(experiment, override):
    key, value = override.split("=")
    with pytest.raises(InputError) as raised:
        Experiment(experiment.config, {"exp_dir": experiment.folder, key: value}).run()
    message = str(raised.value).removeprefix("overrides: ")
    assert message in asrpipe(*experiment.arguments(override), status=2).err and not experiment.folder.exists()


@pytest.mark.parametrize("overrides", ["train.epochs=3", [1], {"seed": object()}])
def test_what_a_config_cannot_hold_is_refused(overrides):
    with pytest.raises(InputError):
        Experiment("demo", overrides)


def test_a_script_needs_no_main_guard(own, tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    done = subprocess.run([sys.executable, "script.py", own.config], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["started", "dev graph", "dev greedy", "test graph", "test greedy"], done.stderr
    assert "epoch 1/1" in done.stderr and "epoch 1/1" in (tmp_path / "exp/own/log/run.log").read_text()
