"""Whisper's encoder: the published tiny model against transformers, and a smaller one with random weights."""

import shutil

import numpy as np
import pytest
import soundfile
import torch
from builders import asrpipe

from asrpipe import InputError
from asrpipe.config.features import FeaturesConfig
from asrpipe.config.load import load_config
from asrpipe.features.spectral import FeatureExtractor
from asrpipe.kaldi.ark import MatrixTable
from asrpipe.kaldi.tables import read_table
from asrpipe.models.whisper import WhisperEncoder

transformers = pytest.importorskip("transformers")


def publish_whisper(folder):
    """A very small Whisper model with random weights."""
    layers = {"layers": 2, "attention_heads": 2, "ffn_dim": 32}
    sizes = {f"{part}_{key}": size for part in ("encoder", "decoder") for key, size in layers.items()}
    transformers.set_seed(0)
    config = transformers.WhisperConfig(d_model=32, init_std=0.1, **sizes)
    transformers.WhisperForConditionalGeneration(config).save_pretrained(folder)
    return folder


def open_encoder(name, freeze=0):
    return WhisperEncoder(80, str(name), freeze, dropout=0.1, blueprint=None).eval()


@pytest.fixture(scope="module")
def speech(shared):
    return soundfile.read(next((shared / "LibriSpeech/dev-mini").rglob("*.opus")), dtype="float32")[0][:80000]


def test_the_published_model_gives_what_transformers_gives(speech, whisper_tiny):
    features = transformers.WhisperFeatureExtractor()(speech, sampling_rate=16000, return_tensors="pt").input_features
    with torch.no_grad():
        theirs = transformers.WhisperModel.from_pretrained(whisper_tiny).encoder(features).last_hidden_state
        ours = open_encoder(whisper_tiny).encode(features.transpose(1, 2), torch.tensor([3000]))
    assert (ours - theirs).norm() < 0.002 * theirs.norm()  # their table of positions is rounded to 16 bits


def test_kaldis_features_become_nearly_whispers(speech, tmp_path):
    encoder = open_encoder(publish_whisper(tmp_path))
    fbank = FeatureExtractor(FeaturesConfig(num_mel_bins=80, snip_edges=False))(32768 * speech)
    ours = (fbank - fbank.mean(axis=0)) @ encoder.to_whisper_bins.numpy()
    theirs = transformers.WhisperFeatureExtractor()(speech, sampling_rate=16000).input_features[0].T[: len(ours)]
    theirs = theirs - theirs.mean(axis=0)
    assert np.linalg.norm(ours - theirs) < 0.4 * np.linalg.norm(theirs)


def test_padding_reaches_no_frame_and_there_is_no_longest_input(tmp_path):
    encoder = open_encoder(publish_whisper(tmp_path))
    features, lengths = torch.randn(3, 3101, 80), torch.tensor([3101, 51, 0])
    with torch.no_grad():
        batched, alone = encoder(features, lengths), encoder(features[1:2, :51], lengths[1:2])
    assert batched.shape[1] == 1551 and batched.isfinite().all()
    torch.testing.assert_close(batched[1, :26], alone[0], atol=1e-5, rtol=0)


def test_a_trained_model_needs_the_published_one_no_more_and_exports(tones, tmp_path):
    published = publish_whisper(tmp_path / "whisper")
    sets = [f"data.{name}={tones / name}" for name in ("train", "dev")]
    small = [f"model.encoder.name={published}", "train={epochs: 2, batch_frames: 300}", "nj=1"]
    asrpipe("run", "new_language", *sets, f"exp_dir={tmp_path}/exp", f"cache_dir={tmp_path}/cache", *small)
    shutil.rmtree(published)
    asrpipe("evaluate", tmp_path / "exp", "--data", tones / "dev", "--out", tmp_path / "out", "nj=1")
    before, after = (MatrixTable(next(tmp_path.glob(f"{name}/logits/dev/*.scp"))) for name in ("exp", "out"))
    for key in read_table(tones / "dev/wav.scp"):
        np.testing.assert_allclose(after[key], before[key], atol=1e-4)
    asrpipe("export", tmp_path / "exp", tmp_path / "exported")  # which fails unless ONNX gives torch's posteriors


def test_frozen_layers_take_the_convolutions_with_them(tmp_path):
    encoder = open_encoder(publish_whisper(tmp_path), freeze=1)
    trained = [name for name, weights in encoder.named_parameters() if weights.requires_grad]
    assert trained and all(name.startswith(("layers.1.", "layer_norm.")) for name in trained)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "model.safetensors").unlink(), "lacks model.safetensors"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"version https://git-lfs"), "not the weights"),
        (lambda folder: (folder / "config.json").write_text('{"model_type": "bert"}'), "not a Whisper model"),
        (shutil.rmtree, "new_language_offline"),
    ],
)
def test_a_model_that_cannot_be_had_is_named(tmp_path, damage, message):
    damage(folder := publish_whisper(tmp_path / "whisper"))
    with pytest.raises(InputError, match=message):
        open_encoder(folder)


@pytest.mark.parametrize("setting", ["type=mfcc", "norm_vars=true", "cmvn=none", "sample_frequency=8000", "deltas=1"])
def test_other_features_are_refused(setting):
    with pytest.raises(InputError, match="a whisper encoder reads"):
        load_config("new_language", ["data.train=train", f"features.{setting}"])
