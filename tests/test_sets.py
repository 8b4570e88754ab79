"""Manifests as the sets of an experiment, the dev set that is held out, and the limit on an utterance's length."""

import shutil

import numpy as np
import pytest
import soundfile
from builders import asrpipe, edit, tasks_run

from asrpipe.kaldi.tables import read_table
from asrpipe.lang.arpa import read_arpa
from asrpipe.pipeline.stages import train as train_stage


def manifest_of(data_dir, path, speaker_of=lambda number: f"s{number % 2}"):
    """The directory's utterances as a spreadsheet with headings of its own."""
    audio, text = read_table(data_dir / "wav.scp"), read_table(data_dir / "text")
    rows = [f"{audio[key]},{speaker_of(number)},{text[key]}\n" for number, key in enumerate(sorted(audio))]
    path.parent.mkdir(exist_ok=True)
    path.write_text("path,speaker,text\n" + "".join(rows))
    return path


def table(experiment, set_name, name):
    return read_table(experiment.folder / "data" / set_name / name)


def test_a_manifest_gives_what_its_import_does(experiment, tones, tmp_path):
    manifest = manifest_of(tones / "test", tmp_path / "calls.csv")
    asrpipe("data", "import", manifest, tmp_path / "imported")
    experiment.run("--stop-stage=0", f"data.test=[{manifest}]")
    for name in ("wav.scp", "text", "utt2spk"):
        assert table(experiment, "calls", name) == read_table(tmp_path / "imported" / name)
    assert not tasks_run(experiment.run("--stop-stage=0", f"data.test=[{manifest}]"))
    edit(manifest, ",s0,", ",s0,ca ")
    assert tasks_run(experiment.run("--stop-stage=0", f"data.test=[{manifest}]")) == {"data/calls"}


def test_evaluate_and_align_take_manifests_of_one_name(finished, tones, tmp_path):
    manifests = [manifest_of(tones / name, tmp_path / name / "data.csv") for name in ("dev", "test")]
    asrpipe("evaluate", finished.folder, "--data", manifests[0], "--data", manifests[1], "--out", tmp_path / "out")
    results = type(finished)(finished.config, tmp_path / "out").results()
    for name in ("dev", "test"):
        assert results[f"{name}_data", "graph"]["words"] == finished.results()[name, "graph"]["words"]
    asrpipe("align", finished.folder, manifests[1], tmp_path / "aligned")
    assert len((tmp_path / "aligned/words.ctm").read_text().splitlines()) == results["test_data", "graph"]["words"]


@pytest.mark.parametrize(("speakers", "by"), [(12, "speaker"), (2, "utterance")])
def test_dev_is_held_out(experiment, tones, tmp_path, speakers, by):
    manifest = manifest_of(tones / "train", tmp_path / "all.csv", lambda number: f"s{number % speakers}")
    outcome = experiment.run("--stop-stage=0", f"data.train={manifest}", "data.dev=null")
    assert f"all_dev is held out of the training set, by {by}" in outcome.err
    train, dev = table(experiment, "all_nodev", "utt2spk"), table(experiment, "all_dev", "utt2spk")
    assert len(train | dev) == len(train) + len(dev) == 48 and 3 <= len(dev) <= 6
    assert set(train.values()).isdisjoint(dev.values()) is (by == "speaker")


def test_a_long_recording_is_held_out_whole(experiment, tones, tmp_path):
    folder = tmp_path / "long"
    folder.mkdir()
    files = list(read_table(tones / "train/wav.scp").values())[:10]
    keys = [(f"u{recording}{part}", recording, part) for recording in range(10) for part in range(3)]
    (folder / "wav.scp").write_text("".join(f"r{number} {path}\n" for number, path in enumerate(files)))
    (folder / "segments").write_text("".join(f"{key} r{r} {part / 10} {part / 10 + 0.1}\n" for key, r, part in keys))
    (folder / "text").write_text("".join(f"{key} ab\n" for key, _, _ in keys))
    assert "by recording" in experiment.run("--stop-stage=0", f"data.train={folder}", "data.dev=null").err
    assert (len(table(experiment, "long_dev", "wav.scp")), len(table(experiment, "long_dev", "segments"))) == (1, 3)


def test_an_experiment_without_dev_runs_to_its_end_and_keeps_dev_out_of_its_lm(experiment, tones, tmp_path):
    manifest = manifest_of(tones / "train", tmp_path / "all.csv")
    settings = (f"data.train={manifest}", "data.dev=null", "train.epochs=1", "lang.lm_order=5")
    assert "left out of the LM's text" in experiment.run(*settings).err
    assert "all_dev was held out" in (experiment.folder / "RESULTS.md").read_text()
    arpa = (experiment.folder / "lang/lm_5gram/lm.arpa").read_text()
    dev, train = (set(table(experiment, name, "text").values()) for name in ("all_dev", "all_nodev"))
    assert {sentence for sentence in train if f"<s> {sentence} </s>" in arpa} == train - dev != train
    assert not tasks_run(experiment.run(*settings))
    assert "all_dev" in asrpipe("evaluate", experiment.folder).out


@pytest.mark.parametrize("skips_dev", [None, True])
def test_a_named_dev_set_leaves_the_lm_only_on_request(experiment, skips_dev):
    experiment.run("--stop-stage=2", "lang.lm_order=5", f"lang.lm_skips_dev={skips_dev or 'null'}")
    arpa = (experiment.folder / "lang/lm_5gram/lm.arpa").read_text()
    dev, train = (set(table(experiment, name, "text").values()) for name in ("dev", "train"))
    assert dev & train
    assert {sentence for sentence in train if f"<s> {sentence} </s>" in arpa} == (train - dev if skips_dev else train)


def test_a_closed_set_of_prompts_stays_in_the_lm(experiment, tones, tmp_path):
    folder = shutil.copytree(tones / "train", tmp_path / "commands", ignore=shutil.ignore_patterns("*.wav"))
    (folder / "text").write_text("".join(f"{key} ab cd\n" for key in read_table(folder / "text")))
    assert "they stay in the LM's text" in experiment.run("--stop-stage=2", f"data.train={folder}", "data.dev=null").err
    assert "cd" in read_arpa(experiment.folder / "lang/lm_3gram/lm.arpa").words


def test_a_long_dev_utterance_is_refused_in_stage_0(experiment, tmp_path):
    soundfile.write(tmp_path / "talk.flac", np.zeros(3600 * 1000, np.int16), 1000)
    (tmp_path / "talks.csv").write_text("path,text\ntalk.flac,ab cd\n")
    refusal = experiment.run(f"data.dev={tmp_path}/talks.csv", status=2).err
    assert "utterance talk is 3600 s long" in refusal and "data.max_seconds" in refusal and "[1 " not in refusal
    experiment.run("--stop-stage=0", f"data.test=[{tmp_path}/talks.csv]")


def test_a_length_that_stage_0_cannot_know_is_refused_before_training(experiment, tones, tmp_path):
    folder = shutil.copytree(tones / "dev", tmp_path / "piped", ignore=shutil.ignore_patterns("*.wav"))
    commands = [f"{key} cat {path} |\n" for key, path in read_table(folder / "wav.scp").items()]
    (folder / "wav.scp").write_text("".join(commands))
    experiment.run("--stop-stage=1", f"data.dev={folder}")
    refusal = experiment.run(f"data.dev={folder}", "data.max_seconds=0.5", status=2).err
    assert "data.max_seconds" in refusal and "epoch" not in refusal


def test_digits_and_long_utterances_draw_a_warning(experiment, tones, tmp_path, monkeypatch):
    monkeypatch.setattr(train_stage, "LONG_UTTERANCE_SECONDS", 0.3)
    edit(manifest := manifest_of(tones / "train", tmp_path / "all.csv"), ",s0,", ",s0,42 ")
    told = experiment.train(f"data.train={manifest}", "train.epochs=1").err
    assert "do not spell what was said: 42" in told and "learns far better from sentences" in told
