"""Training with a lexicon that has no <unk>, and lacks a word of the transcripts."""

import shutil

import pytest
from builders import LEXICON, edit, make_data_dir, own_experiment, tasks_run

from asrpipe.lang.lexicon import with_unknown_word
from asrpipe.lang.units import Units
from asrpipe.pipeline.stages import lang


def with_unknown_words(folder, kind, utterances):
    """An experiment in which this many of 24 training transcripts begin with a word that the lexicon lacks."""
    experiment = own_experiment(folder, kind)
    (folder / "lexicon").write_text(LEXICON)
    experiment.config.write_text(experiment.config.read_text() + f"lang: {{lexicon: {folder}/lexicon}}\n")
    shutil.rmtree(folder / "train")
    make_data_dir(folder / "train", 24, seed=0)
    rows = [line.split() for line in (folder / "train/text").read_text().splitlines()]
    for row in rows[:utterances]:
        row[1] = "zz"
    (folder / "train/text").write_text("".join(" ".join(row) + "\n" for row in rows))
    return experiment


def phones(experiment):
    return experiment.checkpoint()["units"]["symbols"][1:]


@pytest.mark.parametrize("kind", ["ctc", "hybrid"])
def test_many_unknown_words_are_trained_as_spoken_noise(tmp_path, kind):
    experiment = with_unknown_words(tmp_path, kind, utterances=4)
    outcome = experiment.train("train.epochs=1")
    assert "trained as <unk>, with the phone(s) SPN" in outcome.err
    assert "are left out" not in outcome.err and "no usable alignment" not in outcome.err
    assert phones(experiment) == ["A", "B", "C", "D", "SPN"]
    assert not tasks_run(experiment.train("train.epochs=1"))


def test_a_single_utterance_is_left_out(tmp_path):
    experiment = with_unknown_words(tmp_path, "ctc", utterances=1)
    assert "Their utterances are left out" in experiment.run("--stop-stage=2").err
    assert "SPN" not in Units.load(experiment.folder / "lang/units").symbols


def test_an_experiment_that_was_trained_without_spoken_noise_stays_so(tmp_path, monkeypatch):
    experiment = with_unknown_words(tmp_path, "ctc", utterances=2)
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(lang.UnitsAndLabels, "version", 1)
        earlier_release.setattr(lang, "MAX_LEFT_OUT", 1)
        experiment.train("train.epochs=1")
    assert not tasks_run(experiment.train("train.epochs=1"))

    edit(tmp_path / "lexicon", "ab A B\n", "ab A B\ndab D A B\n")  # a word that no transcript has
    shutil.rmtree(experiment.folder / "lang")
    assert "checkpoints" not in tasks_run(experiment.train("train.epochs=1"))
    assert Units.load(experiment.folder / "lang/units").symbols[1:] == phones(experiment) == ["A", "B", "C", "D"]

    fresh = experiment.sibling("fresh")  # with the same cache
    fresh.run("--stop-stage=2")
    assert "SPN" in Units.load(fresh.folder / "lang/units").symbols


def test_a_lexicons_own_phone_for_spoken_noise_is_used():
    assert with_unknown_word({"[laughter]": {("spn",): 1.0}})["<unk>"] == {("spn",): 1.0}
