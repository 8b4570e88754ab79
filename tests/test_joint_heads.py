"""Attention and transducer heads as a user meets them: trained, validated, decoded, exported and streamed."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import torch
from builders import Experiment, asrpipe, nothing_changes_in

from asrpipe import InputError, Transcriber
from asrpipe.decoding.search_weights import load_search_weights
from asrpipe.kaldi.tables import read_table

JOINT = """
base: {base}
model:
  heads:
    attention: {{type: attention, dim: 24, layers: 1}}
    transducer: {{type: transducer, dim: 24, context: 2}}
decoders:
  graph: null
  attention: {{type: attention, lm_weights: [0.2, 0.4], word_penalties: 0}}
  rescore: {{type: attention, mode: rescore, lm_order: 0, nbest: 2}}
  transducer: {{type: transducer, lm_weights: [0.2, 0.4], word_penalties: 0}}
  plain_transducer: {{type: transducer, lm_order: 0}}
"""
DECODERS = ("attention", "rescore", "transducer", "plain_transducer")


@pytest.fixture(scope="module")
def joint(tones, tmp_path_factory):
    folder = tmp_path_factory.mktemp("joint")
    (folder / "joint.yaml").write_text(JOINT.format(base=tones / "tiny.yaml"))
    experiment = Experiment(folder / "joint.yaml", folder / "exp")
    experiment.run("train.epochs=16")
    return experiment


@pytest.fixture
def fresh(joint, tmp_path):
    return Experiment(joint.config, tmp_path / "exp")


@pytest.fixture(scope="module")
def spoken(tones):
    """The test set's files, with their words."""
    text = read_table(tones / "test/text")
    return {path: text[key] for key, path in read_table(tones / "test/wav.scp").items()}


def test_every_search_learns_the_tones(joint):
    assert {name: joint.results()["test", name]["wer"] for name in DECODERS} == dict.fromkeys(DECODERS, 0)
    last = joint.logged("valid")[-1]
    assert last["attention_accuracy"] > 80 and last["transducer_loss"] < 0.4
    assert len((joint.folder / "decode_rescore_test/nbest.txt").read_text().splitlines()) == 12
    assert ": running (" not in joint.run("train.epochs=16").err


@pytest.mark.parametrize("decoder", ["attention", "transducer"])
def test_validation_decodes_with_each_epochs_weights_in_line_and_in_workers(fresh, decoder):
    others = [f"decoders.{name}=null" for name in DECODERS if name != decoder]
    settings = (*others, f"valid.decoder={decoder}", f"decoders.{decoder}.lm_weights=0.2", "train.epochs=6")
    fresh.run(*settings)
    in_workers = fresh.sibling("async")
    in_workers.train(*settings, "valid.mode=async", "valid.workers=1")
    rates, other_rates = ([record["wer"] for record in run.logged("valid")] for run in (fresh, in_workers))
    assert rates == other_rates and len(set(rates)) > 1
    assert rates[fresh.checkpoint()["epoch"] - 1] == pytest.approx(fresh.results()["dev", decoder]["wer"], abs=0.01)


@pytest.mark.parametrize("decoder", ["attention", "transducer"])
def test_an_export_transcribes_and_streams_as_the_checkpoint_does(joint, spoken, decoder, tmp_path):
    asrpipe("export", joint.folder, tmp_path / "model", "--decoder", decoder)
    original, exported = (
        Transcriber(joint.folder, decoder=decoder, vad=False),
        Transcriber(tmp_path / "model", vad=False),
    )
    for path in spoken:
        words = [
            [(word.word, word.start, word.end) for word in by.transcribe(path).words] for by in (original, exported)
        ]
        assert words[0] == words[1] != []
    samples = np.concatenate([soundfile.read(path)[0] for path in spoken])
    stream, partials = exported.stream(), set()
    for chunk in np.array_split(samples, 40):
        stream.accept(chunk)
        partials.add(stream.partial)
    assert len(partials) > 3 and stream.finish().text == " ".join(spoken.values())
    assert f"CTC and {decoder}" in (tmp_path / "model/README.md").read_text()


def test_an_export_holds_only_the_head_that_its_decoder_searches(joint, tones, tmp_path):
    out = tmp_path / "model"
    asrpipe("export", joint.folder, out, "--decoder", "attention")
    asrpipe("export", joint.folder, out, "--decoder", "plain_transducer", "--int8")
    assert [path.name for path in out.glob("*.npz")] == ["transducer.weights.npz"]
    asrpipe("export", out, tmp_path / "again")
    evaluate = ("evaluate", tmp_path / "again", "--data", tones / "test", "--out", tmp_path / "scored")
    asrpipe(*evaluate)
    assert [row["wer"] for row in json.loads((tmp_path / "scored/results.json").read_text())] == [0]
    assert (
        "no scores of the head attention"
        in asrpipe(*evaluate, "decoders.a={type: attention, lm_order: 0}", status=2).err
    )


def test_a_checkpoint_without_its_experiment_searches_without_the_lm(joint, tones, spoken, tmp_path):
    checkpoint = shutil.copy(joint.folder / "checkpoints/final.pt", tmp_path)
    outcome = asrpipe("transcribe", checkpoint, next(iter(spoken)), "--decoder", "transducer", "--no-vad")
    assert "the LM or word list of the decoder transducer is not at hand" in outcome.err and outcome.out.strip()
    asrpipe("evaluate", checkpoint, "--data", tones / "test", "--out", tmp_path / "out")
    assert "attention decodes with no LM" in (tmp_path / "out/RESULTS.md").read_text()


@pytest.mark.parametrize("decoder", ["attention", "transducer"])
def test_word_lists_and_grammars_use_the_ctc_head(joint, spoken, decoder):
    transcriber = Transcriber(joint.folder, decoder=decoder, vad=False)
    path, text = max(spoken.items(), key=lambda item: len(item[1]))
    plain = transcriber.transcribe(path).text
    assert transcriber.transcribe(path, words=["dddd"]).text == plain
    assert transcriber.transcribe(path, grammar=[text, "dd"]).text == text


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model.heads.attention=null"], "decoders.attention: the model has no attention head"),
        (["decoders.transducer.head=attention"], "no transducer head 'attention'"),
        (["model.heads.ctc=null"], "Make the first of model.heads a ctc head"),
        (["model.heads.ctc.weight=0"], "with a weight above 0"),
        (["model.heads.attention.loss={type: ce}"], "has its own loss"),
        (["model.heads.attention.attention_heads=5"], "must divide dim"),
        (["model.heads.transducer.bands=5"], "band"),
        (["lang.units=phone", "lang.lexicon=lexicon.txt"], "cannot search the first head's CTC scores of phones"),
    ],
)
def test_what_cannot_work_is_refused_before_training(fresh, overrides, message, tmp_path):
    with nothing_changes_in(tmp_path):
        assert message in fresh.run(*overrides, status=2).err


def test_a_decoder_that_gains_an_lm_is_tuned_on_the_usual_grid(joint, tmp_path):
    others = [f"decoders.{name}=null" for name in DECODERS if name != "plain_transducer"]
    asrpipe("evaluate", joint.folder, "--out", tmp_path, "decoders.plain_transducer.lm_order=2", *others)
    assert len(list(tmp_path.glob("decode_plain_transducer_dev/wer_*"))) >= 9


def test_a_model_without_the_head_refuses_another_experiments_decoder(finished, joint, spoken):
    command = ("transcribe", finished.folder, next(iter(spoken)), "--graph", joint.folder / "graph_attention")
    assert "the model has no attention head" in asrpipe(*command, status=2).err


def test_the_heads_train_in_bf16_and_on_subwords(fresh):
    fresh.run(
        "train.precision=bf16", "train.epochs=1", "lang.units=subword", "lang.subwords=12", "decoders.attention=null"
    )
    assert torch.isfinite(fresh.weights()).all() and fresh.logged("train")[-1]["skipped"] == 0


def test_search_weights_of_a_later_version_are_refused(tmp_path):
    np.savez(tmp_path / "head.weights.npz", format_version=2)
    with pytest.raises(InputError, match="Upgrade"):
        load_search_weights(tmp_path, "head")


def test_an_exported_transducer_runs_without_torch(joint, spoken, tmp_path):
    asrpipe("export", joint.folder, tmp_path / "model", "--decoder", "transducer")
    program = "import sys; sys.modules['torch'] = None; from asrpipe.cli import main; sys.exit(main())"
    path = next(iter(spoken))
    command = [sys.executable, "-c", program, "transcribe", tmp_path / "model", path, "--no-vad"]
    assert subprocess.check_output(command, text=True).endswith(f" {spoken[path]}\n")
