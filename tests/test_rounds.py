"""Cleaning and self-training inside a run. The speech is tones, so loudness stands in for the speech detector."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import torch
from builders import WORDS, Experiment, asrpipe, edit, make_data_dir, nothing_changes_in, speak, tasks_run

from asrpipe.kaldi.tables import read_table, read_text, write_table
from asrpipe.pipeline.stages.selection import TaughtSelection
from asrpipe.recognition.detector import SpeechProbabilities
from asrpipe.workflow.cache import list_cache

SETTINGS = ("train.epochs=8", "data.max_seconds=8", "decoders.greedy=null")
WRONG = {"s0-train00": "ab ab ab", "s1-train01": "cd ca cd"}
LONG_WORDS = 40


@pytest.fixture(scope="module", autouse=True)
def loudness_as_speech():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            SpeechProbabilities, "_run_until_reset", lambda _, windows: list(1.0 * (windows.std(axis=1) > 0.05))
        )
        yield


def write_long_recording(path, seed):
    """Sentences of four words, with pauses between them. Returns all the words."""
    chance = np.random.default_rng(seed)
    sentences = chance.choice(WORDS, (LONG_WORDS // 4, 4))
    parts = [part for words in sentences for part in (speak(words, chance), chance.normal(0, 0.01, 6000))]
    soundfile.write(path, np.concatenate(parts), 16000)
    return " ".join(sentences.ravel())


def append(folder, **lines):
    for name, line in lines.items():
        with open(folder / name.replace("_", "."), "a") as file:
            file.write(f"{line}\n")


@pytest.fixture(scope="module")
def found(tones, tmp_path_factory):
    """A training set with two wrong transcripts and a long recording, and a set whose text must be ignored."""
    root = tmp_path_factory.mktemp("found")
    train, raw = make_data_dir(root / "train", 48, seed=0), make_data_dir(root / "raw", 16, seed=7)
    right = read_table(train / "text")
    assert all(right[key] != words for key, words in WRONG.items())
    write_table(train / "text", right | WRONG)
    book = write_long_recording(train / "book.wav", seed=1)
    append(train, wav_scp=f"s0-book {train}/book.wav", utt2spk="s0-book s0", text=f"s0-book {book}")
    secret = read_table(raw / "text")
    for name in ("dev", "test"):  # the user has named a folder that has these too
        key, source = next(iter(read_table(tones / name / "wav.scp").items()))
        source = f"cat {source} |" if name == "dev" else source
        append(raw, wav_scp=f"{key} {source}", utt2spk=f"{key} {key[:2]}")
    options = (*SETTINGS, f"data.train={train}", "data.clean=true", f"data.untranscribed={raw}")
    return SimpleNamespace(root=root, train=train, raw=raw, right=right, book=book, secret=secret, options=options)


@pytest.fixture(scope="module")
def taught(tones, found, tmp_path_factory):
    experiment = Experiment(tones / "tiny.yaml", tmp_path_factory.mktemp("taught") / "exp")
    with nothing_changes_in(found.root):
        experiment.run(*found.options, "data.rounds=2")
    return experiment


def training_text(experiment, name):
    return read_table(experiment.folder / "data" / name / "text")


def test_wrong_transcripts_go_and_right_ones_stay_as_they_are(taught, found):
    text = training_text(taught, "train_round2")
    assert not WRONG.keys() & text.keys()
    kept = {key: words for key, words in text.items() if key in found.right}
    assert kept.items() <= found.right.items() and len(kept) >= len(found.right) - len(WRONG) - 1
    assert all(key in (taught.folder / "selections/round2_checked/misfits.txt").read_text() for key in WRONG)


def test_a_long_recording_is_cut_and_the_first_model_does_without_it(taught, found):
    pieces = [words for key, words in sorted(training_text(taught, "train_round2").items()) if "book" in key]
    assert len(pieces) > 2 and all(piece in found.book for piece in pieces)
    assert len(" ".join(pieces).split()) > 0.8 * LONG_WORDS
    assert "s0-book" not in read_table(taught.folder / "rounds/0/data/train_round0/text")


def test_machine_made_transcripts_are_right_marked_and_never_of_dev_or_test(taught, found, tones):
    text, folder = training_text(taught, "train_round2"), taught.folder / "data/train_round2"
    marked = (folder / "machine_transcribed").read_text().split()
    assert marked == [key for key in text if key.startswith("auto1-")] and len(marked) >= 8
    assert all(text[key] == found.secret[key.removeprefix("auto1-").rpartition("-")[0]] for key in marked)
    assert str(tones) in (taught.folder / "selections/round2_transcribed1/wav.scp").read_text()
    assert str(tones) not in (folder / "wav.scp").read_text()
    asrpipe("validate", folder)


def test_each_round_has_its_row_and_is_a_model(taught, tones):
    rounds = json.loads((taught.folder / "scoring/rounds.json").read_text())["rounds"]
    assert [entry["round"] for entry in rounds] == [0, 1, 2]
    assert [entry["machine_transcribed_hours"] > 0 for entry in rounds] == [False, True, True]
    assert rounds[1]["results"] == json.loads((taught.folder / "rounds/1/results.json").read_text())
    assert rounds[2]["results"] == list(taught.results().values())
    table = (taught.folder / "RESULTS.md").read_text().partition("## Rounds")[2]
    assert [line.split("|")[1].strip() for line in table.strip().splitlines()[-3:]] == ["0", "1", "2"]
    key, words = next(iter(read_text(tones / "test/text").items()))
    assert asrpipe("transcribe", taught.folder / "rounds/1", tones / f"test/{key}.wav").out.split()[-1] == words[-1]


def test_a_change_of_mind_costs_no_model_or_is_refused_at_once(taught, found, tmp_path):
    copy, options = taught.copy_to(tmp_path / "exp"), (*found.options, "data.rounds=2")
    assert tasks_run(copy.run(*options)) == set()
    for override, named in [
        ("data.rounds=3", "data.rounds (2 -> 3)"),
        ("data.clean=false", "data.clean (true -> false)"),
        ("data.untranscribed=[]", "data.untranscribed (1 -> 0)"),
        ("data.min_confidence=0.1", "data.min_confidence (0.7 -> 0.1)"),
        ("seed=1", "seed (0 -> 1)"),
    ]:
        with nothing_changes_in(copy.folder):
            assert named in copy.run(*options, override, status=2).err
    corrected = shutil.copytree(found.train, tmp_path / "train")
    edit(corrected / "text", WRONG["s0-train00"], "ab")
    with nothing_changes_in(copy.folder):
        assert "changed: transcripts" in copy.run(*options, f"data.train={corrected}", status=2).err

    spoken = tmp_path / "now_transcribed.tsv"
    spoken.write_text(
        "path\ttext\n" + "".join(f"{found.raw}/{key}.wav\t{text}\n" for key, text in found.secret.items())
    )
    with nothing_changes_in(copy.folder):
        assert "trained on through data.untranscribed" in copy.run(*options, f"data.test={spoken}", status=2).err

    assert "checkpoints" not in tasks_run(copy.run(*options, "data.test=[]"))
    options = (*options, "lang.lm_order=2", "train.epochs=9", "decoders.greedy={type: greedy}")
    again = tasks_run(copy.run(*options))
    assert "checkpoints" in again and not [task for task in again if task.startswith(("selections", "rounds"))]
    first_row = (copy.folder / "RESULTS.md").read_text().splitlines()[-3]
    assert [bool(cell.strip()) for cell in first_row.split("|")[5:9]] == [True, False, True, False]
    copy.run(*options, "features.num_mel_bins=20", "--stage=1", "--force")
    assert tasks_run(copy.run(*options, "features.num_mel_bins=20")) == set()


def test_an_interrupted_forced_run_does_not_take_the_old_models_for_its_own(taught, found, tmp_path):
    copy, options = taught.copy_to(tmp_path / "exp"), (*found.options, "data.rounds=2", "train.epochs=1")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("asrpipe.pipeline.stages.train.Train.build", lambda *_: open(tmp_path / "gone"))  # noqa: SIM115
        copy.run(*options, "--force", status=1)
    planned = copy.run(*options, "--dry-run").out
    assert all(f" {folder}checkpoints: would run" in planned for folder in ("rounds/0/", "rounds/1/", ""))


def test_an_evaluation_counts_the_text_that_was_trained_on(taught, tmp_path):
    asrpipe("evaluate", taught.folder, "--out", tmp_path, "lang.lm_order=2")
    assert read_table(tmp_path / "data/train_round2/text") == training_text(taught, "train_round2")


def test_pruning_the_cache_spares_what_the_rounds_use(taught, found, tones):
    used = {entry.path for entry in list_cache(tones / "cache") if not entry.is_unused}
    links = list(taught.folder.glob("rounds/*/features/*"))
    assert links and {link.resolve() for link in links} <= used


def test_an_interrupted_run_goes_on_to_the_same_model(taught, found, experiment, monkeypatch):
    """It also has more shards than the unbroken run."""
    monkeypatch.setattr("asrpipe.pipeline.stages.selection.SECONDS_PER_SHARD", 1)
    segment, calls = TaughtSelection._segment, []

    def _segment(self, part, folder, threads):
        calls.append(part)
        if len(calls) == 2:
            raise OSError("the machine went down")
        segment(self, part, folder, threads)

    monkeypatch.setattr(TaughtSelection, "_segment", _segment)
    experiment.run(*found.options, "data.rounds=2", status=1)
    outcome = experiment.run(*found.options, "data.rounds=2")
    assert "1 of 2 shards are done already" in outcome.err and "rounds/0/checkpoints" not in tasks_run(outcome)
    assert torch.equal(experiment.weights("final"), taught.weights("final"))


def test_a_teacher_replaces_the_first_model_and_writes_in_the_users_case(finished, found, experiment, tones, tmp_path):
    teacher = finished.copy_to(tmp_path / "teacher").folder
    upper = shutil.copytree(tones / "train", tmp_path / "upper")
    write_table(upper / "text", {key: words.upper() for key, words in read_table(upper / "text").items()})
    options = (f"data.train={upper}", "data.dev=null", f"data.untranscribed={found.raw}", f"data.teacher={teacher}")
    experiment.train(*options)
    assert not (experiment.folder / "rounds").exists()
    text = training_text(experiment, "upper_nodev_round1")
    assert any(key.startswith("auto1-") for key in text) and all(words.isupper() for words in text.values())
    assert not text.keys() & training_text(experiment, "upper_dev").keys()
    shutil.rmtree(teacher / "checkpoints")
    assert tasks_run(experiment.train(*options)) == set()


def test_long_recordings_alone_need_a_teacher_and_give_the_dev_set_too(finished, experiment, tmp_path):
    books = tmp_path / "books"
    books.mkdir()
    for seed in range(4):
        (books / f"{seed}.txt").write_text(write_long_recording(books / f"{seed}.wav", seed).capitalize() + ".")
    (books / "0.txt").write_text("")
    options = (*SETTINGS, f"data.train={books}", "data.dev=null", "text={case: lower, punctuation: remove}")
    assert "data.clean=true" in experiment.run(*options, status=2).err
    assert "data.teacher" in experiment.run(*options, "data.clean=true", status=2).err
    outcome = experiment.run(*options, "data.clean=true", f"data.teacher={finished.folder}")
    assert "the transcript is empty (0)" in outcome.err
    train, dev = training_text(experiment, "books_nodev_round1"), training_text(experiment, "books_dev")
    assert dev and not train.keys() & dev.keys() and len(" ".join((train | dev).values()).split()) > 2.4 * LONG_WORDS
    asrpipe("evaluate", experiment.folder, "--out", tmp_path / "out")
    assert read_table(tmp_path / "out/data/books_dev/text") == dev


def test_new_machine_ids_do_not_collide_with_those_of_an_earlier_experiment(taught, experiment, tmp_path):
    more = make_data_dir(tmp_path / "raw", 8, seed=9)
    earlier = taught.folder / "data/train_round2"
    options = (f"data.train={earlier}", f"data.untranscribed={more}", f"data.teacher={taught.folder}")
    experiment.run(*options, "--stop-stage=0")
    audio = read_table(experiment.folder / "data/train_round2_round1/wav.scp")
    assert read_table(earlier / "wav.scp").items() < audio.items()


def test_what_cannot_work_is_refused_with_its_cause(finished, found, experiment, tones, tmp_path):
    raw, teacher = f"data.untranscribed={found.raw}", f"data.teacher={finished.folder}"
    with nothing_changes_in(tmp_path):
        assert "would replace" in experiment.run(raw, f"data.teacher={experiment.folder}", status=2).err
        assert "data.teacher: " in experiment.run(raw, f"data.teacher={tmp_path}/none", status=2).err
        assert "data.untranscribed: there is no" in experiment.run(f"data.untranscribed={tmp_path}/no", status=2).err
    assert "data.test already" in experiment.run(f"data.untranscribed={tones}/test", teacher, status=2).err
    silent = tmp_path / "silent"
    silent.mkdir()
    soundfile.write(silent / "a.wav", np.zeros(16000), 16000)
    assert "no speech in the audio (a)" in experiment.run(f"data.untranscribed={silent}", teacher, status=2).err


def test_machine_made_transcripts_keep_their_mark_and_measure_nothing(finished, found, experiment, tones, tmp_path):
    raw = shutil.copytree(found.raw, tmp_path / "raw", ignore=shutil.ignore_patterns("text"))
    asrpipe("segment", finished.folder, raw, tmp_path / "once")
    asrpipe("segment", finished.folder, tmp_path / "once", tmp_path / "made")
    asrpipe("data", "combine", tmp_path / "both", tones / "train", tmp_path / "made")
    marked = set((tmp_path / "both/machine_transcribed").read_text().split())
    assert marked == read_table(tmp_path / "made/text").keys()
    for key in ("data.dev", "data.test"):
        assert "cannot measure" in experiment.run(f"{key}={tmp_path}/both", status=2).err
    experiment.run(f"data.train={tmp_path}/both", "data.dev=null", "--stop-stage=0")
    assert marked <= training_text(experiment, "both_nodev").keys()
