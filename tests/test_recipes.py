"""The shipped configs, and the options of the larger ones."""

import gzip
import math

import pytest
import soundfile
from builders import Experiment
from test_corpora import server  # noqa: F401

from asrpipe.config.editions import shipped_names
from asrpipe.config.load import load_config
from asrpipe.kaldi.tables import read_table
from asrpipe.pipeline.experiment import plan_experiment

NAMES = shipped_names()


@pytest.mark.parametrize("name", NAMES)
def test_every_shipped_config_makes_a_plan(name):
    config = load_config(name, [] if "/" in name else ["data.train=./a", "data.dev=./b"])
    assert plan_experiment(config).tasks.in_order()[-1].stage == "score"


@pytest.mark.parametrize("name", ["conformer_100h", "conformer_960h", "attention_100h", "transducer_100h"])
def test_the_conformer_configs_run_with_the_official_files(tones, finished, server, tmp_path, name):  # noqa: F811
    subsets = [
        "train-clean-100",
        "train-clean-360",
        "train-other-500",
        "dev-clean",
        "dev-other",
        "test-clean",
        "test-other",
    ]
    utterances = zip(
        read_table(tones / "train/wav.scp").values(), read_table(tones / "train/text").values(), strict=True
    )
    for speaker, (subset, (audio, text)) in enumerate(zip(subsets, utterances, strict=False)):
        (folder := tmp_path / subset / f"{speaker}/1").mkdir(parents=True)
        soundfile.write(folder / f"{speaker}-1-0.flac", *soundfile.read(audio))
        (folder / f"{speaker}-1.trans.txt").write_text(f"{speaker}-1-0 {text} bad ca\n")
    lm = gzip.compress((finished.folder / "lang/lm_3gram/lm.arpa").read_bytes())
    server.files |= {"/11/3-gram.pruned.3e-7.arpa.gz": lm, "/11/4-gram.arpa.gz": lm}
    (tmp_path / "librispeech-lexicon.txt").write_text("ab AE1 B\nbad B AE1 D\nca K AA1\n")
    experiment = Experiment(f"librispeech/{name}", tmp_path / "exp")
    small = ("model.encoder={dim: 16, layers: 9, channels: 4}", "train.epochs=2", "valid.samples=0", "nj=1")
    if (head := name.partition("_")[0]) != "conformer":
        small += (f"model.heads.{head}.dim=8", f"decoders.{head}_fourgram={{lm_weights: 0.2, word_penalties: 0}}")
    experiment.run("--corpus", tmp_path, f"corpus.url={server.url}", f"cache_dir={tmp_path}/cache", *small)
    assert experiment.logged("train_epoch")[0]["bsz"] == (9 if "960" in name else 3)
    assert math.isfinite(experiment.logged("valid")[-1]["middle_loss"])
    assert len(experiment.results()) == (12 if head == "conformer" else 20)


def test_a_head_can_read_an_inner_layer(experiment):
    with experiment.trainer("model.encoder.layers=2", "model.heads.inner={layer: 1}") as trainer:
        [(_, batch)] = next(trainer.updates.load(trainer.updates.plan(1), 1)).micro_batches
        trainer.model(batch)["inner"].sum().backward()
        assert [block.expand.weight.grad is not None for block in trainer.model.encoder.blocks] == [True, False]
    assert "offers 1 layer" in experiment.sibling("deep").train("model.heads.inner={layer: 2}", status=2).err


def test_the_kaldi_twins_decode_with_the_given_graph_alone():
    for corpus in ("an4", "librispeech"):
        twin, own = (load_config(f"{corpus}/{name}") for name in ("hybrid_kaldi", "hybrid"))
        assert list(twin.decoders) == ["graph"] and twin.lang.graph and twin.align.kaldi_dir
        assert (twin.model, twin.train) == (own.model, own.train)


def test_the_an4_recipe_builds_both_graphs_from_the_real_corpus(shared, tmp_path):
    experiment = Experiment("an4/ctc", tmp_path / "exp")
    experiment.run("--corpus", shared / "an4", f"cache_dir={tmp_path}/cache", "--stop-stage=2", "features.speeds=1")
    assert all((experiment.folder / f"graph_{name}/TLG.fst").exists() for name in ("flat", "trigram"))
