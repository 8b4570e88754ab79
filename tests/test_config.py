import re
from pathlib import Path

import pytest

from asrpipe.config.editions import NEWEST_EDITION, shipped_names
from asrpipe.config.layers import file_layers, find_config, merge_layers
from asrpipe.config.load import load_config
from asrpipe.config.yaml_text import dump_yaml
from asrpipe.errors import InputError
from asrpipe.files import digest
from asrpipe.progress import log


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load(text, *overrides):
    Path("mine.yaml").write_text(text)
    return load_config("mine.yaml", overrides)


@pytest.mark.parametrize("name", shipped_names())
def test_shipped_configs_load_and_their_resolved_form_is_the_same(name):
    config = load_config(name, ["data.train=a/b", "data.dev=c"])
    assert config.exp_dir == Path.cwd() / "exp" / name
    assert load(dump_yaml(config.as_dict())) == config


def test_overrides_beat_the_file_and_the_file_its_base():
    Path("conf").mkdir()
    Path("conf/base.yaml").write_text("base: demo\nseed: 1\ntrain: {epochs: 2, keep: 7}")
    Path("conf/child.yaml").write_text("base: base.yaml\nseed: 2\ntrain: {epochs: 3}")
    config = load_config("conf/child.yaml", ["seed=3"])
    assert (config.seed, config.train.epochs, config.train.keep, config.corpus.name) == (3, 3, 7, "demo")


def test_yaml_traps():
    config = load("base: demo\ntrain: {optimizers: {adamw: {lr: 1e-3}}}\ndata: {dev: no}\nfeatures: {compress: yes}")
    assert (config.train.optimizers["adamw"].lr, config.data.dev, config.features.compress) == (0.001, "no", True)
    assert load("base: demo", "data.test=[2024, 007]").data.test == ["2024", "007"]


def test_null_removes_an_entry_and_a_new_type_drops_the_old_keys():
    config = load("base: demo", "decoders.greedy=null", "model.encoder.width=3", "model.encoder.type=mine.Encoder")
    assert list(config.decoders) == ["graph"]
    assert config.model.encoder.model_dump() == {"type": "mine.Encoder", "width": 3}


def test_a_file_may_share_the_name_of_its_shipped_base():
    Path("demo.yaml").write_text("base: demo\nseed: 5")
    assert load_config("demo.yaml").corpus.name == "demo"


@pytest.mark.parametrize(
    ("text", "override", "message"),
    [
        ("train:\n  epoch: 3", "", "mine.yaml:3: unknown key 'train.epoch'. Did you mean 'train.epochs'?"),
        ("", "trian.epochs=3", "command line: unknown key 'trian'. Did you mean 'train'?"),
        ("", "epochs=3", "Did you mean 'train.epochs'?"),
        ("", "decoders.graph.bean=3", "Did you mean 'decoders.graph.beam'?"),
        ("", "model.encoder.layer=3", "Did you mean 'model.encoder.layers'?"),
        ("", "train.epochs=many", "train.epochs: expected a whole number greater than 0, or auto"),
        ("", "train.epochs=true", "train.epochs: expected a number"),
        ("", "train.log_every=soon", "a time such as 30s"),
        ("", "train=3", "train is a section"),
        ("", "train.epochs", "Write key=value"),
        ("", "device=gpu", "unknown device 'gpu'"),
        ("", "lang.units=phone", "phone units need a lexicon"),
        ("", "valid.decoder=grahp", "Did you mean 'graph'?"),
        ("", "features.high_freq=9000", "at most at half of sample_frequency"),
        ("seed: 1\nseed: 2", "", "mine.yaml:3: the key 'seed' appears twice"),
        ("train:\n\tepochs: 1", "", "mine.yaml:3: found character '\\t'"),
    ],
)
def test_mistakes_are_named(text, override, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(f"base: demo\n{text}", *filter(None, [override]))


def test_missing_data_a_missing_config_and_a_circle_of_bases():
    with pytest.raises(InputError, match=r"data\.train must be set"):
        load_config("ctc")
    with pytest.raises(InputError, match="Did you mean 'an4/ctc'"):
        load_config("an4/cct")
    Path("other.yaml").write_text("base: mine.yaml")
    with pytest.raises(InputError, match="its own base"):
        load("base: other.yaml")


@pytest.fixture
def warnings_of(monkeypatch):
    def load(name, *overrides):
        warnings = []
        monkeypatch.setattr(log, "warning", lambda message, *values: warnings.append(message % values))
        load_config(str(name), ["data={train: a, dev: b}", *overrides])
        return warnings

    return load


@pytest.mark.parametrize(
    ("name", "override"),
    [
        ("ctc", "decoders.greedy.lm=nope"),
        ("ctc", "decoders.greedy.blank_penalty=3"),
        ("ctc", "decoders.graph.width=5"),
        ("finetune", "decoders.prefix.lattice_beam=8"),
        ("finetune", "features.num_mel_bins=80"),
        ("ctc", "features.num_ceps=20"),
        ("ctc", "lang.subwords=100"),
        ("ctc", "priors.scale=0.5"),
        ("ctc", "align.kaldi_dir=somewhere"),
        ("ctc", "train.chunk_frames=50"),
        ("ctc", "train.optimizers.muon.beta2=0.5"),
        ("ctc", "executor.resources.train.gpus=1"),
        ("hybrid", "valid.workers=4"),
    ],
)
def test_a_key_without_effect_draws_a_warning(warnings_of, name, override):
    [warning] = warnings_of(name, override)
    assert warning.startswith(f"{override.partition('=')[0]} is not used: ")


def test_keys_with_an_effect_and_shipped_keys_draw_none(warnings_of):
    assert warnings_of("hybrid", "train.batching=utterances", "priors.scale=0.5", "decoders.graph.max_active=99") == []
    assert warnings_of("ctc", "model.encoder.pretrained=x", "features.speeds=[1]", "lang.lm=x.arpa") == []


@pytest.mark.parametrize(
    "override", ["features.bogus_key=3", "decoders.greedy.bogus_key=3", "model.heads.ctc.bogus_key=3"]
)
def test_an_unknown_key_is_refused_even_in_a_section_that_is_overruled(warnings_of, override):
    with pytest.raises(InputError, match=f"unknown key '{override[:-2]}'"):
        warnings_of("finetune", override)


def test_an_experiment_keeps_its_edition_of_the_shipped_configs(monkeypatch):
    said = []
    monkeypatch.setattr(log, "info", lambda message, *values: said.append(message % values))
    new = load_config("an4/best")
    assert new.edition == NEWEST_EDITION and new.train.augment

    (new.exp_dir / "checkpoints").mkdir(parents=True)
    stored = new.exp_dir / "config.yaml"
    stored.write_text(dump_yaml(new.as_dict()))
    assert load_config("an4/best") == new and not said

    stored.write_text("seed: 0\n")  # from before there were editions
    old = load_config("an4/best")
    assert (old.edition, old.train.epochs, old.train.augment) == (1, 20, None) and "a newer one exists" in said.pop()
    assert load_config("an4/best", [f"edition={NEWEST_EDITION}"]) == new
    assert load_config("an4/best", ["edition=1", "exp_dir=other"]).train == old.train and not said


@pytest.mark.parametrize("edition", [0, 99, "new", "[1]"])
def test_an_edition_that_does_not_exist_is_refused(edition):
    with pytest.raises(InputError, match="edition"):
        load_config("demo", [f"edition={edition}"])


def test_a_shipped_config_changes_only_with_a_new_edition():
    """When this fails, follow config/editions.py, and add the new edition's hash. Only a new file alters the rest."""
    hashes = {1: "f282111b88d81e50", 2: "c86aceb74ae59721", 3: "7263afce2437a6e5", 4: "184fb45dc22d6e1f"}
    assert max(hashes) == NEWEST_EDITION
    for edition, expected in hashes.items():
        assert digest([merge_layers(file_layers(find_config(name), edition)) for name in shipped_names()]) == expected
