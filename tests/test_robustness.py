"""The test of robustness."""

import json

import numpy as np
import pytest
import soundfile
from builders import asrpipe, assert_keeps_the_keys_of, tasks_run
from test_report import browser, opened, rows  # noqa: F401

from asrpipe import Transcriber
from asrpipe.audio.conditions import Conditions
from asrpipe.config.robustness import RobustnessConfig
from asrpipe.kaldi.tables import read_text

RATE = 16000


def decibels(samples):
    return 10 * np.log10(np.mean(np.square(samples, dtype=float)))


def test_each_condition_is_what_it_says(tmp_path):
    chance = np.random.default_rng(0)
    samples = chance.normal(0, 1000, RATE).astype(np.float32)
    for name, sound in {"noise": chance.normal(0, 0.1, 2000), "room": [0, 0, 0.8, 0, 0.6]}.items():
        (tmp_path / name).mkdir()
        soundfile.write(tmp_path / name / "a.wav", sound, RATE)
    config = RobustnessConfig(noise_dirs=tmp_path / "noise", room_dirs=tmp_path / "room", snr=4)
    heard = Conditions(config, RATE)("a", samples)
    assert decibels(samples) - decibels(heard["noise"] - samples) == pytest.approx(4, abs=0.01)
    np.testing.assert_allclose(heard["room"], np.convolve(samples, [0.8, 0, 0.6])[:RATE], atol=0.5)
    ours, clean = (np.abs(np.fft.rfft(signal * np.hanning(RATE))) for signal in (heard["telephone"], samples))
    assert ours[4100:].max() < 1e-3 * clean.mean() and ours[:3500] == pytest.approx(
        clean[:3500], abs=0.02 * clean.mean()
    )


@pytest.mark.parametrize("length", [0, 1, 500])
def test_the_conditions_follow_from_the_id_at_any_length(length):
    samples, conditions = np.full(length, 100, np.float32), Conditions(RobustnessConfig(), RATE)
    first, again, other = conditions("a", samples), conditions("a", samples), conditions("b", samples)
    assert all(np.array_equal(first[name], again[name]) and np.isfinite(first[name]).all() for name in first)
    assert length < 2 or not np.array_equal(first["noise"], other["noise"])


def test_one_option_gives_a_table_and_a_page(an4, shared, browser, tmp_path):  # noqa: F811
    out, dev = tmp_path / "out", an4.folder.with_name("dev.tsv")
    command = ("evaluate", an4.folder, "--data", dev, "--out", out)
    outcome = asrpipe(*command, "--robustness", f"robustness.noise_dirs={shared}/noise", "robustness.snr=-5")
    assert_keeps_the_keys_of("experiment/scoring/robustness.json", out / "scoring/robustness.json")
    [row] = json.loads((out / "scoring/robustness.json").read_text())["rows"]
    assert row["wer"]["clean"] < 10 and row["wer"]["noise"] > row["wer"]["clean"] + 10
    assert "recorded noise at -5 dB" in outcome.out

    model = Transcriber(an4.folder)
    by_file = sorted(model.transcribe(path).text.split() for path in an4.utterances)
    assert sorted(read_text(out / "robustness_graph_dev/hyp_clean.txt").values()) == by_file

    page = opened(browser, out / "report.html")
    assert rows(page, "#robustness") == [["dev", "out", "graph", *(f"{wer:.2f}" for wer in row["wer"].values())]]
    assert not page.complaints

    assert tasks_run(asrpipe(*command)) == {"scoring"}
    assert "Robustness" not in (out / "RESULTS.md").read_text()


def test_a_finished_run_takes_it_without_training_again(finished, tmp_path):
    experiment = finished.copy_to(tmp_path / "exp")
    settings = ("train.epochs=8", "robustness.decoders=greedy")
    assert tasks_run(experiment.run(*settings)) == {"robustness_greedy_dev", "robustness_greedy_test", "scoring"}
    assert tasks_run(experiment.run(*settings)) == set()
    assert "no decoder 'gredy'" in experiment.run("train.epochs=8", "robustness.decoders=gredy", status=2).err
