"""`asrpipe sweep`, and the same from Python."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from statistics import fmean

import pytest
import torch
from builders import (
    FAULTY,
    Experiment,
    asrpipe,
    assert_keeps_the_keys_of,
    edit,
    make_data_dir,
    nothing_changes_in,
    wait_until,
)
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

from asrpipe import RunError, Sweep
from asrpipe.config.layers import override_layer
from asrpipe.sweeps.results import write_results
from asrpipe.sweeps.runs import plan_runs

RATES = "train.optimizers.muon.lr"


def sweep(tones, folder, *arguments, status=0):
    return asrpipe("sweep", tones / "tiny.yaml", f"exp_dir={folder}", *arguments, status=status)


@pytest.fixture(scope="module")
def swept(tones, tmp_path_factory):
    root = tmp_path_factory.mktemp("swept")
    shared = (f"data.test={make_data_dir(root / 'test', 20, seed=5)}", "decoders.graph=null", "train.epochs=8")
    outcome = sweep(tones, root / "exp", "--vary", f"{RATES}=[1e-4, 2e-2]", *shared, "--vary", "seed=[0,1]")
    return root / "exp", shared, outcome


def test_a_run_is_the_experiment_that_run_would_make(swept, experiment):
    root, shared, _ = swept
    experiment.run(*shared, "seed=1", "train.threads=1")
    run = Experiment(experiment.config, root / f"seed-1__{RATES}-0.02")
    assert torch.equal(run.weights("final"), experiment.weights("final")) and run.results() == experiment.results()


def test_a_row_has_the_mean_and_range_of_its_seeds(swept):
    root, _, outcome = swept
    assert_keeps_the_keys_of("sweep.json", root / "sweep.json")
    rows = json.loads((root / "sweep.json").read_text())["rows"]
    slow, fast = (row for row in rows if row["set"] == "test")
    runs = {rate: [root / f"seed-{seed}__{RATES}-{rate}" for seed in (0, 1)] for rate in (0.0001, 0.02)}
    rates = [Experiment(None, folder).results()["test", "greedy"]["wer"] for folder in runs[0.02]]
    assert (fast["wer"], fast["lowest"], fast["highest"]) == (round(fmean(rates), 2), min(rates), max(rates))
    assert fast["chosen"] and not slow["chosen"] and slow["difference"] is None
    assert f"is that of {RATES}=0.02" in outcome.out and f"{fast['difference']:+.2f}" in outcome.out
    assert fast["difference"] == pytest.approx(fast["wer"] - slow["wer"], abs=0.02)


def test_tensorboard_has_each_runs_settings_beside_its_results(swept):
    events = EventAccumulator(str(swept[0] / f"seed-1__{RATES}-0.02/tensorboard")).Reload()
    content = events.PluginTagToContent(metadata.PLUGIN_NAME)[metadata.SESSION_START_INFO_TAG]
    settings = metadata.parse_session_start_info_plugin_data(content).hparams
    assert {key: value.number_value for key, value in settings.items()} == {RATES: 0.02, "seed": 1}
    assert "results/test/greedy/wer" in events.Tags()["tensors"]


def test_one_more_value_trains_only_that_and_the_test_is_that_of_compare(swept, tones):
    root, shared, _ = swept
    before = {path: path.stat().st_mtime_ns for path in root.glob("*/checkpoints/*.pt")}
    rows = Sweep(tones / "tiny.yaml", {"seed": range(1), RATES: (1e-4, 2e-2, 1e-2)}, [f"exp_dir={root}", *shared]).run()
    assert {path: path.stat().st_mtime_ns for path in before} == before
    assert len(list(root.glob("*/checkpoints"))) == 5
    assert [row.settings[RATES] for row in rows if row.set == "dev"] == [1e-4, 2e-2, 1e-2]
    hypotheses = [root / f"seed-0__{RATES}-{rate}/decode_greedy_test/hyp.txt" for rate in (1e-4, 1e-2)]
    figures = f"is {rows[-1].difference:+.2f} points, with a 95% interval of {rows[-1].ci_low:+.2f} to"
    assert rows[-1].difference and figures in asrpipe("compare", root.parent / "test/text", *hypotheses).out


def test_a_failed_run_stops_no_other_and_a_shared_warning_is_given_once(tones, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), os.pathsep)
    monkeypatch.setenv("FAULT", "nan 1 999 0")
    key, faulty = FAULTY.split("=")
    shared = {"exp_dir": tmp_path, "decoders.graph": None, "train.max_skipped": 2, "data.test": []}
    shared["data.dev"] = make_data_dir(tmp_path / "dev", 4, seed=1)
    edit(tmp_path / "dev/text", "s0-dev00", "s0-dev00" + " bad" * 30)
    with pytest.raises(RunError, match="1 of 2 runs failed"):
        Sweep(tones / "tiny.yaml", {key: [faulty, "ctc"]}, shared).run(jobs=1)
    assert caplog.text.count("too short for their labels") == 1
    stored = json.loads((tmp_path / "sweep.json").read_text())
    assert [bool(run["error"]) for run in stored["runs"]] == [True, False]
    assert [row["settings"] for row in stored["rows"]] == [{key: "ctc"}]
    assert "1 of 2 runs failed" in (tmp_path / "RESULTS.md").read_text()


@pytest.mark.parametrize(
    ("vary", "message"),
    [
        ([], "needs a key to vary"),
        (["train.epoch=[1, 2]"], "unknown key 'train.epoch'"),
        (["train.epochs=[1, -2]"], "with train.epochs=-2"),
        (["lang.lm=[null, /no/such.arpa]"], "with lang.lm=/no/such.arpa"),
        (["seed=3"], "expected a list"),
        (["seed=[1, 1]"], "listed twice"),
        (["seed=[1]", "seed=[2]"], "named twice"),
        (["exp_dir=[a, b]"], "cannot be varied"),
        ([f"seed={list(range(21))}", f"train.epochs={list(range(1, 11))}"], "210 runs, and the limit is 200"),
    ],
)
def test_every_combination_is_checked_before_any_trains(tones, tmp_path, vary, message):
    with nothing_changes_in(tmp_path):
        assert message in sweep(tones, tmp_path / "exp", *(f"--vary={one}" for one in vary), status=2).err


def test_varying_a_type_keeps_the_keys_that_all_runs_share(tones):
    runs = plan_runs(
        str(tones / "tiny.yaml"), {"model.encoder.type": ["conv", "lstm"]}, override_layer(["model.encoder.dim=48"])
    )
    assert [run.config.model.encoder.dim for run in runs] == [48, 48]


def test_nothing_is_chosen_or_tested_between_other_references(swept, tmp_path):
    root = shutil.copytree(swept[0], tmp_path / "exp", symlinks=True)
    runs = plan_runs("demo", {RATES: [1e-4, 2e-2], "seed": [0]}, override_layer([f"exp_dir={root}"]))
    for name in ("dev", "test"):
        edit(runs[1].folder.wer_details("greedy", name) / "per_utt", "#csid ", "#csid 1")
    rows = write_results(root, runs, errors={})
    assert len(rows) == 4 and not any(row["chosen"] or row["p_value"] is not None for row in rows)


def test_a_stop_signal_lets_the_runs_save(tones, tmp_path):
    arguments = [
        str(tones / "tiny.yaml"),
        f"exp_dir={tmp_path}",
        "--vary=seed=[0]",
        "train.epochs=9999",
        "train.log_every=1",
    ]
    process = subprocess.Popen([sys.executable, "-m", "asrpipe", "sweep", *arguments], stderr=subprocess.DEVNULL)
    run = Experiment(None, tmp_path / "seed-0")
    wait_until(lambda: run.logged("train"))
    process.terminate()
    assert process.wait() == 1 and run.checkpoint("last")["step"] == run.logged("train")[-1]["step"]


def test_an_experiments_folder_is_refused(tones, finished):
    assert "is an experiment" in sweep(tones, finished.folder, "--vary=seed=[0]", status=2).err
