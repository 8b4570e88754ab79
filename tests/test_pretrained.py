"""The wav2vec 2.0 family, on tiny models with random weights."""

import json
import shutil

import numpy as np
import pytest
import soundfile
import torch
from builders import Experiment, asrpipe
from safetensors.torch import save_file

from asrpipe import InputError, Transcriber
from asrpipe.inference.loading import load_system
from asrpipe.kaldi.ark import MatrixTable
from asrpipe.kaldi.tables import read_table, read_text
from asrpipe.models.pretrained import PretrainedEncoder
from asrpipe.workers import map_in_threads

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
    for name, weights in model.state_dict().items():
        if "pos_conv_embed" in name and name.endswith("bias"):
            weights.normal_()  # as in a trained model, so that padding does not stay 0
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
        ("Hubert", {"conv_pos_batch_norm": True}),
        ("Data2VecAudio", {}),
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


def test_every_weight_that_trains_gets_a_gradient_as_ddp_needs(tmp_path):
    publish(tmp_path, "UniSpeechSat")
    encoder = PretrainedEncoder(1, str(tmp_path), None, freeze=0, dropout=0, blueprint=None).train()
    encoder(torch.randn(2, 4000, 1), torch.tensor([4000, 3000])).sum().backward()
    assert [name for name, weight in encoder.named_parameters() if weight.requires_grad and weight.grad is None] == []


@pytest.mark.parametrize("family", ["Wav2Vec2", "Data2VecAudio"])
def test_threads_do_not_take_each_others_lengths(tmp_path, family):
    publish(tmp_path, family)
    encoder = PretrainedEncoder(1, str(tmp_path), None, freeze=0, dropout=0, blueprint=None).eval()
    samples, lengths = torch.randn(1, 8000, 1), [torch.tensor([length]) for length in (8000, 3000)] * 15
    alone = [encoder(samples, length) for length in lengths[:2]] * 15
    assert all(map(torch.equal, map_in_threads(lambda length: encoder(samples, length), lengths, 3), alone))


def test_fine_tuning_keeps_the_letters_that_its_text_lacks(own, tmp_path):
    model, _ = publish(tmp_path / "model")
    for name in ("train", "dev"):
        (tmp_path / name / "text").write_text("".join(f"{key} AB\n" for key in read_table(tmp_path / name / "text")))
    options = (f"model.encoder.pretrained={tmp_path}/model", "train.optimizers.muon=null", "decoders.graph=null")
    with own.trainer(*options) as trainer:
        rows = trainer.model.main_head.output.weight
    assert (own.folder / "lang/units/units.txt").read_text().split()[4::2] == ["A", "B", "C", "D"]
    assert torch.equal(rows[5], model.lm_head.weight[VOCABULARY.index("d")])


def test_a_multilingual_model_takes_its_language(tmp_path):
    settings = {"adapter_attn_dim": 4, "do_stable_layer_norm": True, "feat_extract_norm": "layer"}
    model, _ = publish(tmp_path, **settings)
    adapters = {name: torch.randn_like(weights) for name, weights in model._get_adapters().items()}
    save_file(adapters, tmp_path / "adapter.mal.safetensors")
    vocabulary = json.loads((tmp_path / "vocab.json").read_text())
    in_malayalam = {token.replace("a", "ക") if len(token) == 1 else token: n for token, n in vocabulary.items()}
    (tmp_path / "vocab.json").write_text(json.dumps({"eng": vocabulary, "mal": in_malayalam}))
    system = load_system(f"hf:{tmp_path}@mal")
    samples = torch.randn(8000)
    model = transformers.Wav2Vec2ForCTC.from_pretrained(tmp_path, target_lang="mal")
    theirs = model(((samples - samples.mean()) / samples.std())[None]).logits[0].detach().log_softmax(dim=1)
    np.testing.assert_allclose(system.scores_of(1000 * samples[:, None].numpy())[:, 0], theirs[:, 3], atol=1e-2)
    assert "ക" in system.card.units.symbols
    with pytest.raises(InputError, match="does not know the language 'fra'"):
        load_system(f"hf:{tmp_path}@fra")


def test_a_missing_vocabulary_is_named(tmp_path):
    publish(tmp_path)
    (tmp_path / "vocab.json").unlink()
    with pytest.raises(InputError, match=r"vocab\.json"):
        load_system(f"hf:{tmp_path}")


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
