"""Features that an earlier release computed from audio that it cut short, beside ones that it read rightly."""

import pytest
import soundfile
from builders import tasks_run

from asrpipe.features import extract, misread
from asrpipe.kaldi.tables import read_table
from asrpipe.pipeline.stages import features

JOINED = "s0-test00"


def read_by_the_header(recording, channel):
    samples, rate = soundfile.read(recording.source, dtype="int16")
    yield recording.id, samples.astype("float32"), rate


@pytest.fixture
def earlier(own, tmp_path, monkeypatch):
    """An experiment with two joined files in its test set, of which only the first was read."""
    path = tmp_path / f"test/{JOINED}.wav"
    soundfile.write(path, *soundfile.read(path), format="FLAC")
    path.write_bytes(2 * path.read_bytes())
    with monkeypatch.context() as patch:
        patch.setattr(extract, "read_segments", read_by_the_header)
        patch.setattr(features, "mark_as_checked", lambda folder: None)
        own.run("--nj=1", "train.epochs=1")
    return own


def frames_of_joined(experiment):
    return int(read_table(experiment.folder / "features/test/utt2num_frames")[JOINED])


def test_only_what_was_misread_is_made_again_and_the_audio_is_checked_once(earlier, monkeypatch):
    half = frames_of_joined(earlier)
    sibling = earlier.copy_to(earlier.folder.with_name("sibling"))
    plan = earlier.run("--dry-run", "train.epochs=1")
    assert f"the length of {JOINED}, which an earlier release misread" in plan.out + plan.err
    fresh = earlier.sibling("fresh")
    assert "running" in fresh.run("--stop-stage=1", "--nj=1").err
    for experiment in (earlier, sibling):
        rerun = experiment.run("train.epochs=1")
        assert "logits/test" in tasks_run(rerun)
        assert not tasks_run(rerun) & {"features/train", "features/dev", "checkpoints", "logits/dev"}
    for experiment in (earlier, sibling, fresh):
        assert frames_of_joined(experiment) == pytest.approx(2 * half, abs=3)
    monkeypatch.setattr(misread, "read_audio_info", None)
    assert not tasks_run(earlier.run("train.epochs=1"))
