"""Training on the user's own feats.scp."""

import math
import shutil

import kaldiio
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


def write_stream(folder, name, matrices):
    kaldiio.save_ark(str(folder / f"{name}.ark"), matrices, scp=str(folder / f"{name}.scp"))


def test_ivectors_and_speakers_vectors_join_as_in_kaldi_and_escape_cmvn(experiment, sets, tmp_path, kaldi):
    chance = np.random.default_rng(0)
    for folder in (tmp_path / "train", tmp_path / "dev"):
        frames = {key: len(matrix) for key, matrix in read_matrices(f"scp:{folder}/feats.scp")}
        online = {key: chance.random((math.ceil(count / 5), 2), np.float32) for key, count in frames.items()}
        write_stream(folder, "ivector_online", online)
        write_stream(folder, "spk_xvector", {speaker: chance.random(3, np.float32) for speaker in ("s0", "s1")})
    settings = (*sets, "features={streams: [feats.scp, ivector_online.scp, spk_xvector.scp], norm_vars: false}")
    assert "ivector_period" in experiment.run(*settings, status=2).err
    for name in ("train", "dev"):
        (tmp_path / name / "ivector_period").write_text("5\n")
    kaldi(
        f"cd {tmp_path}/train; cp {experiment.folder}/data/train/spk2utt .; "
        "compute-cmvn-stats --spk2utt=ark:spk2utt scp:feats.scp ark:cmvn.ark; "
        "awk 'NR == FNR {place[$1] = $2; next} {print $1, place[$2]}' spk_xvector.scp utt2spk > by_utterance; "
        "apply-cmvn --utt2spk=ark:utt2spk ark:cmvn.ark scp:feats.scp ark:- | "
        "paste-feats --length-tolerance=5 ark:- 'ark:subsample-feats --n=-5 scp:ivector_online.scp ark:- |' ark:- | "
        "append-vector-to-feats ark:- scp:by_utterance ark:expected"
    )
    with experiment.trainer(*settings) as trainer:
        store = trainer.updates.dataset.store
        for key, expected in read_matrices(f"ark:{tmp_path}/train/expected"):
            np.testing.assert_allclose(store.load(store.keys.index(key)), expected, atol=1e-3)
