import errno
import os
import random
import shutil
import signal
import time

import pytest
import soundfile
import torch
from builders import FAULTY, Experiment, asrpipe, living_members, tasks_run, wait_until

from asrpipe.files import PARTIAL_SUFFIX
from asrpipe.pipeline import auto_epochs
from asrpipe.training.validation import Validator

RUN = (FAULTY, "train.epochs=3", "train.optimizers.adamw.schedule.type=plateau", "train.average=2")
TIMES = {"wall", "train_wall", "wps", "ups", "audio_per_second"}


@pytest.fixture(scope="module")
def unbroken(tones, tmp_path_factory):
    experiment = Experiment(tones / "tiny.yaml", tmp_path_factory.mktemp("unbroken") / "exp")
    experiment.train(*RUN)
    return experiment


def assert_same_run(resumed, unbroken):
    for name in ("last", "best", "final"):
        assert torch.equal(resumed.weights(name), unbroken.weights(name))
    for split in ("train_epoch", "valid"):
        for ours, theirs in zip(resumed.logged(split), unbroken.logged(split), strict=True):
            assert {k: ours[k] for k in ours.keys() - TIMES} == pytest.approx(
                {k: theirs[k] for k in theirs.keys() - TIMES}, abs=1e-6
            )


def stop_after(steps, experiment, monkeypatch, *options, name="SIGTERM"):
    with monkeypatch.context() as patch:
        patch.setenv("FAULT", f"{name} {steps} {steps} 0")
        assert "stopped by a signal" in experiment.train(*RUN, *options, status=1).err


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT"])
def test_a_signal_saves_the_position_consumed(experiment, unbroken, monkeypatch, name):
    per_epoch = unbroken.logged("valid")[0]["step"]
    stop_after(3, experiment, monkeypatch, "train.workers=1", name=name)
    assert experiment.checkpoint("last")["step"] == 3
    stop_after(per_epoch - 3, experiment, monkeypatch, name=name)  # on an epoch's last step
    assert f"resuming at step {per_epoch}" in experiment.train(*RUN).err
    assert_same_run(experiment, unbroken)


def test_a_signal_in_the_last_validation_still_stops_the_run(experiment, monkeypatch):
    validate = Validator.__call__
    monkeypatch.setattr(Validator, "__call__", lambda self: (signal.raise_signal(signal.SIGTERM), validate(self))[1])
    experiment.run("train.epochs=1", status=1)
    assert not (experiment.folder / "logits").exists()
    assert "| test | graph" in experiment.run("train.epochs=1").out


def test_kill_9_at_random_moments(experiment, unbroken):
    chance, options = random.Random(0), ["--stop-stage=4", "train.checkpoint_every=1", "train.log_every=1"]
    for step in (2, 11, 20):
        process = experiment.start(*RUN, *options, "train.workers=1", "valid.mode=async", "valid.workers=1")
        wait_until(lambda step=step: len(experiment.logged("train")) >= step)
        if step == 2:
            process.send_signal(signal.SIGSTOP)  # held still, so that it cannot finish while the second one starts
            assert "in use by another asrpipe process" in experiment.train(*RUN, status=2).err
            process.send_signal(signal.SIGCONT)
        time.sleep(chance.uniform(0, 0.05))
        process.kill()
        process.communicate()
        wait_until(lambda process=process: not living_members(process.pid))
    experiment.run(*RUN, *options)
    assert_same_run(experiment, unbroken)
    assert [record["step"] for record in experiment.logged("train")] == list(
        range(1, unbroken.checkpoint()["step"] + 1)
    )


@pytest.mark.parametrize("damage", ["truncated", "flipped bit"])
def test_a_damaged_newest_checkpoint_falls_back_to_the_one_before(experiment, unbroken, monkeypatch, damage):
    stop_after(14, experiment, monkeypatch)
    last = experiment.folder / "checkpoints/last.pt"
    content, bias = bytearray(last.read_bytes()), experiment.checkpoint("last")["model"]["heads.ctc.output.bias"]
    content[content.index(bias.numpy().tobytes())] ^= 1
    last.write_bytes(content[:1000] if damage == "truncated" else content)
    assert "going on from previous.pt" in experiment.train(*RUN).err
    assert_same_run(experiment, unbroken)


def test_a_full_disk_loses_no_checkpoint(experiment, unbroken, monkeypatch):
    stop_after(5, experiment, monkeypatch)
    fsync = os.fsync

    def full_for_checkpoints(descriptor):
        if os.fstat(descriptor).st_size > 20_000 and os.fstat(descriptor).st_nlink == 1:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full_for_checkpoints)
        assert "last.pt: No space left" in experiment.train(*RUN, "train.checkpoint_every=1", status=1).err
    assert experiment.checkpoint("last")["step"] == 5 and not list(experiment.folder.rglob(f"*{PARTIAL_SUFFIX}"))
    experiment.train(*RUN)
    assert_same_run(experiment, unbroken)


def test_checkpoints_and_log_lines_by_time(experiment):
    experiment.train("train.epochs=1", "train.checkpoint_every=0.000001s", "train.log_every=0.000001s")
    assert (
        len(experiment.logged("train")) == experiment.checkpoint("previous")["step"] == experiment.checkpoint()["step"]
    )


def test_a_run_moves_with_its_data_to_another_place(experiment, unbroken, tones, tmp_path, monkeypatch):
    stop_after(5, experiment, monkeypatch)
    far = tmp_path / "far"
    for name in ("train", "dev"):
        (far / name).mkdir(parents=True)
        for path in (tones / name).iterdir():
            (far / name / path.name).write_bytes(path.read_bytes().replace(bytes(tones), bytes(far)))
    moved = Experiment(experiment.config, experiment.folder.rename(far / "exp"))
    outcome = moved.train(*RUN, f"cache_dir={far}/cache", f"data.train={far}/train", f"data.dev={far}/dev")
    assert "resuming at step 5" in outcome.err
    assert_same_run(moved, unbroken)


def test_more_epochs_continue_and_other_changes_are_refused(unbroken, tmp_path):
    experiment = unbroken.copy_to(tmp_path / "exp")
    saved = (experiment.folder / "config.yaml").read_text()
    refusal = experiment.train(*RUN, "seed=1", "train.epochs=2", "train.optimizers.muon.lr=0.5", status=2).err
    assert all(key in refusal for key in ("seed (0 -> 1)", "train.epochs (3 -> 2)", "muon.lr (0.02 -> 0.5)", "--force"))
    assert (experiment.folder / "config.yaml").read_text() == saved

    assert (
        "from 3 to 6 epochs, on the stretched schedule"
        in experiment.train(*RUN, "train.epochs=6", "train.log_every=1").err
    )
    resumed = next(record for record in experiment.logged("train") if record["epoch"] == 4)
    assert resumed["lr_muon"] == pytest.approx(0.02 / 2) and experiment.checkpoint()["epoch"] == 6

    longer = experiment.weights()
    experiment.run(*RUN, "--force", "--stage=4", "--stop-stage=4")
    assert_same_run(experiment, unbroken)
    old = torch.load(experiment.folder / "checkpoints.old1/last.pt", weights_only=True)["model"]
    assert torch.equal(torch.cat([tensor.flatten() for tensor in old.values()]), longer)


def test_another_setup_goes_on_and_says_what_it_costs(experiment, monkeypatch):
    stop_after(3, experiment, monkeypatch)
    assert "threads 1 -> 2, so it will not be bit-identical" in experiment.train(*RUN, "train.threads=2").err


def test_a_checkpoint_from_a_later_version_is_refused_by_name(unbroken, tmp_path):
    torch.save(unbroken.checkpoint() | {"format_version": 99}, tmp_path / "new.pt")
    assert "format version is 99" in asrpipe("evaluate", tmp_path / "new.pt", status=2).err


def test_automatic_epochs_follow_the_audio_and_resume(own, monkeypatch):
    monkeypatch.setattr(auto_epochs, "MIN_EPOCHS", 1)
    seconds = sum(soundfile.info(path).duration for path in own.folder.with_name("train").glob("*.wav"))
    monkeypatch.setattr(auto_epochs, "EPOCHS_FOR_ONE_HOUR", 4 * (seconds / 3600) ** 0.5)
    own.train("train.epochs=1")
    assert "continuing from 1 to 4 epochs" in own.train("train.epochs=auto").err
    assert own.checkpoint()["config"]["train"]["epochs"] == len(own.logged("valid")) == 4
    assert not tasks_run(own.train("train.epochs=auto")) and not tasks_run(own.train("train.epochs=4"))
    shutil.rmtree(own.folder.with_name("cache"))
    assert "checkpoints" not in tasks_run(own.train("train.epochs=auto"))
    more_audio = own.sibling("more")
    more_audio.train("train.epochs=auto", "features.speeds=[0.9, 1.0, 1.05, 1.1]")
    assert len(more_audio.logged("valid")) == 2
