"""The wav2vec 2.0 family, on tiny models with random weights."""

import json
import shutil

import numpy as np
import pytest
import soundfile
import torch
from builders import Experiment, asrpipe

from asrpipe import Transcriber
from asrpipe.kaldi.ark import MatrixTable
from asrpipe.kaldi.tables import read_table, read_text

transformers = pytest.importorskip("transformers")
VOCABULARY = ["<s>", "a", "|", "<pad>", "b", "c", "d", "<unk>", "</s>"]
TINY = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 16,
    "conv_dim": [8] * 7,
}


def publish(folder, family="Wav2Vec2", **settings):
    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(
        **TINY, num_conv_pos_embeddings=4, num_conv_pos_embedding_groups=2, vocab_size=9, pad_token_id=3, **settings
    )
    model = getattr(transformers, f"{family}ForCTC")(config).eval()
    model.save_pretrained(folder)
    (folder / "vocab.json").write_text(json.dumps({token: number for number, token in enumerate(VOCABULARY)}))
    processor = transformers.Wav2Vec2Processor(
        transformers.Wav2Vec2FeatureExtractor(), transformers.Wav2Vec2CTCTokenizer(folder / "vocab.json")
    )
    processor.save_pretrained(folder)
    return model, processor


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("Wav2Vec2", {}),
        ("Wav2Vec2", {"feat_extract_norm": "layer", "do_stable_layer_norm": True}),
        ("Hubert", {}),
        ("WavLM", {}),
    ],
)
def test_batched_scores_equal_those_of_transformers_on_each_utterance(tones, tmp_path, family, settings):
    model, processor = publish(tmp_path / "model", family, **settings)
    asrpipe("evaluate", f"hf:{tmp_path}/model", "--data", tones / "test", "--out", tmp_path / "out", "nj=1")
    [scp] = (tmp_path / "out/logits/test").glob("*.scp")
    ours, words = MatrixTable(scp), read_text(tmp_path / "out/decode_greedy_test/hyp.txt")
    for key, path in read_table(tones / "test/wav.scp").items():
        inputs = processor(soundfile.read(path)[0], sampling_rate=16000, return_tensors="pt")
        theirs = model(inputs.input_values).logits[0].detach().log_softmax(dim=1)
        np.testing.assert_allclose(ours[key], theirs[:, [3, 2, 0, 1, 4, 5, 6, 7, 8]], atol=1e-4)
        assert words[key] == processor.decode(theirs.argmax(dim=1)).split()


def test_an_lm_is_tuned_on_a_dev_set(finished, tones, tmp_path):
    publish(tmp_path / "model")
    settings = (f"lang.lm={finished.folder}/lang/lm_3gram/lm.arpa", f"data.dev={tones}/dev", "nj=1")
    table = asrpipe(
        "evaluate", f"hf:{tmp_path}/model", "--data", tones / "test", "--out", tmp_path / "out", *settings
    ).out
    assert "| dev  | prefix" in table and "| test | greedy" in table and "chosen on dev" in table


def test_fine_tuning_leaves_frozen_layers_alone_and_its_checkpoint_needs_no_hub(tones, tmp_path):
    model, _ = publish(tmp_path / "model")
    experiment = Experiment(tones / "tiny.yaml", tmp_path / "exp")
    experiment.train(
        f"model.encoder.pretrained={tmp_path}/model", "model.encoder.freeze=1", "train.optimizers.muon=null"
    )
    assert experiment.logged("valid")[-1]["loss"] < experiment.logged("train_epoch")[0]["loss"]
    tuned, before = experiment.checkpoint()["model"], model.wav2vec2.state_dict()
    changed = {name for name in before if not tuned.get(f"encoder.body.{name}", before[name]).equal(before[name])}
    assert changed and all(name.startswith("encoder.layers.1.") for name in changed)
    shutil.rmtree(tmp_path / "model")
    assert asrpipe(
        "transcribe", "--no-vad", experiment.folder / "checkpoints/final.pt", tones / "test/s0-test00.wav"
    ).out


def test_what_cannot_be_loaded_is_named(tones, tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    assert (
        "it is a bert model"
        in asrpipe("evaluate", f"hf:{tmp_path}", "--data", tones / "test", "--out", tmp_path / "o", status=2).err
    )


def test_a_published_model_is_known_by_its_content(tones, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def logits(folder):
        asrpipe("evaluate", f"hf:{folder}/runs/best", "--data", tones / "test", "nj=1")
        return next(tmp_path.glob("evaluate_runs--best/logits/test/*.ark")).read_bytes()

    publish(tmp_path / "a/runs/best")
    publish(tmp_path / "b/runs/best", initializer_range=0.5)
    first, second = logits("a"), logits("b")
    publish(tmp_path / "b/runs/best")
    assert second != first == logits("b") and (tmp_path / "evaluate_runs--best/runs--best.pt").is_file()
    assert asrpipe("transcribe", "--no-vad", "hf:a/runs/best", tones / "test/s0-test00.wav").out.startswith("s0-test00")
    assert "failed for 0" in asrpipe("align", "hf:a/runs/best", tones / "test", "times").out


@pytest.mark.parametrize("family", ["Wav2Vec2", "WavLM"])
def test_a_published_model_exports(tones, tmp_path, family):
    publish(tmp_path / "model", family)
    asrpipe("export", f"hf:{tmp_path}/model", tmp_path / "exported")
    models = [Transcriber(model, vad=False) for model in (f"hf:{tmp_path}/model", tmp_path / "exported")]
    published, exported = (model.transcribe(tones / "test/s0-test00.wav").text for model in models)
    assert published == exported != ""
    assert not models[1].transcribe(np.zeros(10), 16000).words
