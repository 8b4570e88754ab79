"""A trained experiment whose data, lexicon or files change. A refusal names the user's change, and changes nothing."""

import shutil
from itertools import combinations

import numpy as np
import pytest
import soundfile
import torch
from builders import LEXICON, asrpipe, edit, nothing_changes_in, own_experiment, tasks_run

from asrpipe.kaldi.tables import read_text
from asrpipe.pipeline.stages.features import Features
from asrpipe.pipeline.stages.graphs import BuiltGraph
from asrpipe.pipeline.stages.train import Train


def with_lexicon(folder, kind):
    experiment = own_experiment(folder, kind)
    (folder / "lexicon").write_text(LEXICON)
    experiment.config.write_text(experiment.config.read_text() + f"lang: {{lexicon: {folder}/lexicon}}\n")
    return experiment


def add_noise(path):
    samples, rate = soundfile.read(path)
    soundfile.write(path, samples + np.random.default_rng(0).normal(0, 0.01, len(samples)), rate)


def refusal(experiment, *overrides):
    """What the message names as changed. Neither the experiment nor its cache may change."""
    with nothing_changes_in(experiment.folder.parent):
        message = experiment.run(*overrides, status=2).err.splitlines()[-1]
    assert "use another exp_dir, or --force" in message
    return message.partition("other settings: ")[2].partition(". Undo that")[0]


def test_a_hybrid_refuses_each_changed_source_by_its_name(tmp_path):
    hybrid = with_lexicon(tmp_path, "hybrid")
    hybrid.run()
    for path, old, new, named in [
        ("train/text", " ca", " cd", f"the transcripts in data.train ({tmp_path}/train)"),
        ("dev/text", " ca", " cd", f"the transcripts in data.dev ({tmp_path}/dev)"),
        ("train/utt2spk", " s0\n", " s1\n", f"the utterances or speakers in data.train ({tmp_path}/train)"),
        ("lexicon", "ca C A", "ca C A A", "lang.lexicon (its phones, or the pronunciation of a word in"),
    ]:
        original = (tmp_path / path).read_text()
        edit(tmp_path / path, old, new)
        assert refusal(hybrid).startswith(named)
        (tmp_path / path).write_text(original)
    assert refusal(hybrid, "align.rounds=2") == "align.rounds (1 -> 2)"
    assert refusal(hybrid, "features.num_mel_bins=20") == "features.num_mel_bins (16 -> 20)"
    assert refusal(hybrid, "text.case=upper") == 'text.case (null -> "upper")'
    assert refusal(hybrid, "lang.units=char") == 'lang.units ("phone" -> "char")'
    assert tasks_run(hybrid.run()) == set()

    edit(tmp_path / "lexicon", "ab A B\n", "ab A B\ndab D A B\n")  # a word that no transcript has
    assert "checkpoints" not in tasks_run(hybrid.run())


def test_other_audio_under_the_same_ids_is_refused_and_moved_audio_is_not(own, tmp_path):
    own.run()
    for name in ("moved", "denoised"):
        shutil.copytree(tmp_path / "train", tmp_path / name / "train")
        scp = tmp_path / name / "train/wav.scp"
        scp.write_text(scp.read_text().replace(f"{tmp_path}/train", f"{tmp_path}/{name}/train"))
    add_noise(tmp_path / "denoised/train/s1-train07.wav")
    named = refusal(own, f"data.train={tmp_path}/denoised/train")
    assert named == f"the audio in data.train ({tmp_path}/train -> {tmp_path}/denoised/train)"

    moved = own.run(f"data.train={tmp_path}/moved/train")
    assert "checkpoints" not in tasks_run(moved) and "shards are done already" in moved.err
    assert "comparing their features" not in own.run(f"data.train={tmp_path}/moved/train").err

    add_noise(tmp_path / "dev/s0-dev00.wav")
    shutil.rmtree(tmp_path / "cache")  # the checkpoints' folder alone must be able to tell
    assert refusal(own, f"data.train={tmp_path}/moved/train") == f"the audio in data.dev ({tmp_path}/dev)"


def test_recordings_that_swap_their_ids_are_other_audio(own, tmp_path):
    own.train("features.dither=0")  # so that the set's statistics cannot tell
    text = read_text(tmp_path / "train/text")
    first, second = next(
        (a, b)
        for a, b in combinations(text, 2)
        if a[:2] == b[:2] and text[a] != text[b] and len(" ".join(text[a])) == len(" ".join(text[b]))
    )
    paths = [tmp_path / f"train/{key}.wav" for key in (first, second)]
    for path, content in zip(paths, [path.read_bytes() for path in reversed(paths)], strict=True):
        path.write_bytes(content)
    assert refusal(own, "features.dither=0").startswith("the audio in data.train")


def test_a_raised_version_up_to_training_is_named_as_our_change(finished, tmp_path, monkeypatch):
    copy = finished.copy_to(tmp_path / "exp")
    for task, named in ((Features, "asrpipe's own version of features"), (Train, "version of train (1 -> 2)")):
        with monkeypatch.context() as patch:
            patch.setattr(task, "version", 2)
            assert refusal(copy, "train.epochs=8").startswith(named)


def test_a_run_that_stops_before_training_warns_of_what_training_would_refuse(own, tmp_path):
    own.train()
    assert "warning" not in own.run("--stop-stage=3").err
    edit(tmp_path / "train/text", " ca", " cd")
    assert "may replace graphs that the trained model needs" in own.run("--stop-stage=3").err


def test_a_run_that_stops_before_training_cannot_make_training_data_the_models_dev_set(finished, tmp_path):
    copy = finished.copy_to(tmp_path / "exp")
    assert "leaves config.yaml as it is" in copy.run("train.epochs=8", "data.dev=null", "--stop-stage=0").err
    assert "train_dev" not in asrpipe("evaluate", copy.folder, "--trust-model").out


def test_bad_input_that_shows_late_leaves_the_models_decoders(finished, tmp_path):
    copy = finished.copy_to(tmp_path / "exp")
    (tmp_path / "bad.arpa").write_text("junk")
    copy.run("train.epochs=8", "decoders.graph=null", f"decoders.big.lm={tmp_path}/bad.arpa", status=2)
    assert (copy.folder / "config.yaml").read_text() == (finished.folder / "config.yaml").read_text()


def test_the_phone_error_rate_follows_the_lexicon(tmp_path):
    experiment = with_lexicon(tmp_path, "ctc")
    edit(tmp_path / "test/text", " ca", " dab")
    edit(tmp_path / "lexicon", "ab A B\n", "ab A B\ndab D A B\n")
    experiment.run()
    before = experiment.results()["test", "greedy"]["words"]
    edit(tmp_path / "lexicon", "dab D A B", "dab D A B A D")
    assert "checkpoints" not in tasks_run(experiment.run())
    assert experiment.results()["test", "greedy"]["words"] == before + 2
    asrpipe("evaluate", experiment.folder)
    assert (experiment.folder / "evaluate_final/results.json").read_text() == (
        experiment.folder / "results.json"
    ).read_text()


@pytest.mark.parametrize("command", ["cat $DIR/a.wav |", 'cat "${DIR}"/a.wav |', "cat $DIR/*.wav |"])
def test_a_pipe_follows_its_variables_and_the_files_that_they_lead_to(own, tmp_path, monkeypatch, command):
    def frames_with(folder, seconds):
        (tmp_path / folder).mkdir(exist_ok=True)
        soundfile.write(tmp_path / folder / "a.wav", np.zeros(16000 * seconds), 16000)
        monkeypatch.setenv("DIR", str(tmp_path / folder))
        own.run("--stop-stage=1", f"data.test=[{tmp_path}/piped]")
        return read_text(own.folder / "features/piped/utt2num_frames")["a"]

    (tmp_path / "piped").mkdir()
    (tmp_path / "piped/wav.scp").write_text(f"a {command}\n")
    assert [frames_with("one", 1), frames_with("two", 2), frames_with("two", 3)] == [["98"], ["198"], ["298"]]


def test_a_mended_graph_builder_does_not_take_old_graphs_from_the_cache(finished, tmp_path, monkeypatch):
    monkeypatch.setattr(BuiltGraph, "version", BuiltGraph.version + 1)
    outcome = finished.copy_to(tmp_path / "exp").run("train.epochs=8")
    assert tasks_run(outcome) == {"graph_graph", "decode_graph_dev", "decode_graph_test", "scoring"}


def test_a_damaged_final_checkpoint_is_remade_from_the_epochs(finished, tmp_path):
    copy = finished.copy_to(tmp_path / "exp")
    final = copy.folder / "checkpoints/final.pt"
    content = bytearray(final.read_bytes())
    content[content.index(finished.checkpoint()["model"]["heads.ctc.output.weight"].numpy().tobytes())] ^= 1
    final.write_bytes(content)
    assert "Run its experiment again" in asrpipe("evaluate", copy.folder, status=2).err
    outcome = copy.run("train.epochs=8")
    assert "remade from the epochs" in outcome.err and "epoch 8/8" not in outcome.err
    assert torch.equal(copy.weights("final"), finished.weights("final")) and copy.results() == finished.results()
