"""Training on the user's own feats.scp."""

import shutil

import numpy as np
import pytest
from builders import asrpipe, tasks_run

from asrpipe.kaldi.rspecifier import read_matrices


@pytest.fixture
def sets(tones, tmp_path):
    for name in ("train", "dev"):
        folder = shutil.copytree(tones / name, tmp_path / name, ignore=shutil.ignore_patterns("*.wav"))
        asrpipe("features", folder, folder, "type=mfcc", "snip_edges=false", "compress=true", "--nj=1")
    return f"data.train={tmp_path}/train", f"data.dev={tmp_path}/dev", "data.test=[]"


def test_their_cmvn_deltas_and_splicing_equal_kaldis(experiment, sets, tmp_path, kaldi):
    train = tmp_path / "train"
    (train / "wav.scp").unlink()
    (train / "few").write_text("s0 s0-train00\ns1 s1-train01\n")  # statistics that we would not come to ourselves
    kaldi(
        f"cd {train}; compute-cmvn-stats --spk2utt=ark:few scp:feats.scp ark,scp:cmvn.ark,cmvn.scp; "
        "apply-cmvn --utt2spk=ark:utt2spk scp:cmvn.scp scp:feats.scp ark:- | add-deltas ark:- ark:- | "
        "splice-feats --left-context=3 --right-context=2 ark:- ark:expected"
    )
    with experiment.trainer(*sets, "features={norm_vars: false, deltas: 2, splice: [3, 2]}") as trainer:
        store = trainer.updates.dataset.store
        for key, expected in read_matrices(f"ark:{train}/expected"):
            np.testing.assert_allclose(store.load(store.keys.index(key)), expected, atol=1e-3)


def test_streams_are_joined_and_watched(experiment, sets, tmp_path):
    settings = (*sets, "features={streams: [audio, feats.scp], speeds: [0.9, 1.0]}")
    assert "speeds is not used" in experiment.run(*settings).err
    assert experiment.checkpoint()["feature_stats"].shape == (2, 16 + 13 + 1)
    assert not tasks_run(experiment.run(*settings))
    asrpipe("features", tmp_path / "train", tmp_path / "train", "num_mel_bins=13", "--nj=1")
    assert "other settings: given features" in experiment.run(*settings, status=2).err
    asrpipe("features", tmp_path / "dev", tmp_path / "dev", "type=mfcc", "frame_shift=20", "--nj=1")
    assert "differ in frames" in experiment.run(*settings, status=2).err
    (tmp_path / "dev/feats.scp").unlink()
    assert "has no feats.scp" in experiment.run(*settings, status=2).err
