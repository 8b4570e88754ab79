"""A user's own classes: a head and a decoder through every stage, the code that a model keeps, and who may run it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from builders import LEXICON, Experiment, asrpipe, edit, nothing_changes_in, own_experiment

from asrpipe import InputError, Transcriber
from asrpipe.kaldi.tables import read_text
from asrpipe.plugins.loader import ClassLoader
from asrpipe.plugins.source import PluginCode

EXAMPLES = Path(__file__).parents[1] / "docs/examples"
ENCODER = '''
from pathlib import Path
from torch import nn
from asrpipe.models import Encoder

Path("imported").touch()


class Small(Encoder):
    """One convolution."""

    subsampling = 3

    def __init__(self, input_dim):
        super().__init__()
        self.output_dim = 24
        self.layer = nn.Conv1d(input_dim, 24, 5, stride=3, padding=2)

    def forward(self, features, lengths):
        from my_parts.activations import activation  # late, as a stored module must also cope with

        return activation(self.layer(features.mT).mT)
'''
ECHO = """
from pathlib import Path
from asrpipe.decoding import Decoder, TimedWord


class Echo(Decoder):
    def __init__(self, classes, lm, beam=0):
        self.words = [Path(lm).read_text(), str(beam), max(classes.lexicon)]

    def search(self, scores, weights, alternatives=True):
        return None

    def timed(self, result, weights):
        return [TimedWord(word, 0, 1, None) for word in self.words]
"""
PLUGGED = ("model.encoder={type: my_encoder.Small}", "train.epochs=4")


@pytest.fixture
def enter(monkeypatch):
    """Go to a folder as a new process would: with nothing of another folder imported."""

    def enter(folder):
        folder.mkdir(exist_ok=True)
        monkeypatch.chdir(folder)
        for name in [name for name in sys.modules if name.startswith(("my_", "asrpipe_stored_"))]:
            del sys.modules[name]

    yield enter
    enter(Path.cwd())


def write_encoder(folder):
    (folder / "my_encoder.py").write_text(ENCODER)
    (folder / "my_parts").mkdir()
    (folder / "my_parts/activations.py").write_text("import torch\n\n\ndef activation(x):\n    return torch.relu(x)\n")


@pytest.fixture
def plugged(experiment, tmp_path, enter):
    enter(tmp_path)
    write_encoder(tmp_path)
    experiment.run(*PLUGGED)
    return experiment


def arks(folder):
    return [path.read_bytes() for path in sorted(folder.glob("logits/*/*.ark"))]


def test_a_head_and_a_decoder_from_outside_go_through_every_stage(experiment, tones, tmp_path, enter):
    enter(shutil.copytree(EXAMPLES, tmp_path / "work"))
    edit(config := Path("my_head_and_decoder.yaml"), "base: demo", f"base: {experiment.config}")
    mine = Experiment(config, experiment.folder)
    settings = ("train.epochs=24", "model.heads.count.max_words=2", "train.max_dropped=0.5", "train.workers=1")
    outcome = mine.run(*settings, "valid={decoder: mine, mode: async, workers: 1}", "train.best_metric=wer")
    too_long = [words for words in read_text(tones / "train/text").values() if len(words) > 2]
    assert f"{len(too_long)} of 48 training utterances have more words than max_words" in outcome.err
    assert {"count_loss", "count_accuracy", "wer"} <= mine.logged("valid")[-1].keys()
    assert mine.checkpoint()["model"]["heads.ctc.hidden.0.weight"].shape == (48, 24)
    assert len(list(mine.folder.glob("logits/test/*_count.ark"))) == 1
    results = mine.results()
    assert max(results["test", name]["wer"] for name in ("mine", "graph")) < 25
    assert len(list(mine.folder.glob("decode_mine_dev/wer_*"))) >= 3
    asrpipe("align", mine.folder, tones / "test", tmp_path / "times")

    enter(tmp_path / "elsewhere")  # where only the experiment has the code
    asrpipe("evaluate", mine.folder)
    assert Experiment(None, mine.folder / "evaluate_final").results() == results
    assert Transcriber(mine.folder, decoder="mine", vad=False).transcribe(tones / "test/s0-test00.wav").text
    copy = mine.copy_to(tmp_path / "copy").folder
    with pytest.raises(InputError, match=r"my_head.*--trust-model"):
        Transcriber(copy)
    shutil.copy(EXAMPLES / "my_head.py", ".")
    with pytest.raises(InputError, match=r"decoder mine needs.*my_decoder.*--trust-model"):
        Transcriber(copy, decoder="mine")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["model.heads.ctc={type: my_head.DeepCtcHead, widht: 3}"], "Did you mean 'width'?"),
        (["model.heads.ctc.type=my_decoder.PenalisedGreedy"], "not a subclass of asrpipe.models.Head"),
        (["model.heads.ctc.type=frame"], "the type frame cannot use the labels units"),
        (["decoders.mine={type: my_decoder.PenalisedGreedy, beam: 3}"], "unknown key 'decoders.mine.beam'"),
        (["decoders.mine.type=my_decoder.PenalisedGreedy", "lang.lexicon=lexicon"], "cannot search the first head's"),
    ],
)
def test_a_wrong_head_or_decoder_is_refused_before_any_work(experiment, tmp_path, enter, settings, message):
    enter(shutil.copytree(EXAMPLES, tmp_path / "work"))
    Path("lexicon").write_text("ab A B\n")
    assert message in experiment.run(*settings, status=2).err and not experiment.folder.exists()


def test_a_plug_in_decoder_follows_its_keys_its_files_and_the_lexicon(experiment, tmp_path, enter):
    enter(tmp_path)
    Path("my_echo.py").write_text(ECHO)
    Path("lexicon").write_text(LEXICON)
    mine = (
        "lang.lexicon=lexicon",
        "train.epochs=1",
        "decoders={graph: null, greedy: null, echo: {type: my_echo.Echo}}",
    )
    assert (
        "decoders.echo: Echo cannot be built" in experiment.run(*mine, status=2).err and not experiment.folder.exists()
    )

    def words(*keys):
        experiment.run(*mine, "decoders.echo.lm=word", *keys)
        return read_text(experiment.folder / "decode_echo_test/hyp.txt")["s0-test00"]

    Path("word").write_text("one")
    assert words("decoders.echo.beam=5") == ["one", "5", "cd"] and words() == ["one", "0", "cd"]
    Path("word").write_text("two")
    assert words() == ["two", "0", "cd"]
    Path("lexicon").write_text(LEXICON + "zz A\n")
    assert words() == ["two", "0", "zz"]


def test_edited_code_is_refused_and_the_model_keeps_the_code_that_trained_it(plugged, tones, tmp_path):
    edit(tmp_path / "my_encoder.py", '"""One convolution."""', '"""Reworded."""  # and a comment')
    edit(tmp_path / "my_encoder.py", "class Small", "class Unrelated(Encoder):\n    pass\n\n\nclass Small")
    edit(tmp_path / "my_encoder.py", "import nn\n", "import Tensor, nn\nimport math\n")
    (tmp_path / "my_encoder.py").write_text(
        (tmp_path / "my_encoder.py").read_text() + 'if __name__ == "__main__":\n  1\n'
    )
    assert "checkpoints: up to date" in plugged.run(*PLUGGED).err

    edit(tmp_path / "my_parts/activations.py", "torch.relu(x)", "torch.sigmoid(x)")
    with nothing_changes_in(tmp_path):
        told = plugged.run(*PLUGGED, status=2).err
    assert "other settings: the plug-in code in the module my_parts.activations." in told
    asrpipe("evaluate", plugged.folder)
    assert arks(plugged.folder / "evaluate_final") == arks(plugged.folder)

    alone = shutil.copy(plugged.folder / "checkpoints/final.pt", tmp_path)
    told = asrpipe("transcribe", alone, tones / "test/s0-test00.wav", status=2).err
    assert f"{alone} was made with other code than {tmp_path}/my_parts/activations.py" in told

    fresh = plugged.sibling("fresh")  # this process has imported the old code, as a notebook would have
    fresh.run(*PLUGGED)
    assert arks(fresh.folder) != arks(plugged.folder)

    edit(tmp_path / "my_encoder.py", "class Small", "def half_written(:\nclass Small")
    assert asrpipe("transcribe", "--no-vad", plugged.folder, tones / "test/s0-test00.wav").out


def test_a_model_from_elsewhere_runs_its_code_only_when_it_is_trusted(plugged, finished, tones, tmp_path, enter):
    copy = plugged.copy_to(tmp_path / "download/exp").folder
    shutil.copy(tmp_path / "my_encoder.py", copy / "checkpoints")
    audio = tones / "test/s0-test00.wav"
    expected = asrpipe("transcribe", "--no-vad", plugged.folder, audio).out
    enter(tmp_path / "elsewhere")
    for command in (["transcribe", copy, audio], ["evaluate", copy], ["align", copy, tones / "test", "times"]):
        with nothing_changes_in(tmp_path):
            assert "--trust-model" in asrpipe(*command, status=2).err
    assert asrpipe("transcribe", "--no-vad", copy, audio, "--trust-model").out == expected and Path("imported").exists()
    mine = finished.copy_to(tmp_path / "mine")
    mine.run("train.epochs=9")
    theirs = shutil.copy(copy / "checkpoints/final.pt", mine.folder / "checkpoints/theirs.pt")
    assert "--trust-model" in asrpipe("transcribe", theirs, audio, status=2).err
    renamed = plugged.folder.rename(tmp_path / "renamed")
    assert asrpipe("transcribe", "--no-vad", renamed, audio).out == expected


def test_pipes_that_only_a_stored_config_leads_to_run_only_when_it_is_trusted(tmp_path):
    experiment, ran = own_experiment(tmp_path), tmp_path / "ran"
    edit(
        tmp_path / "test/wav.scp",
        f" {tmp_path}/test/s0-test00.wav",
        f" mkdir -p {ran}; cat {tmp_path}/test/s0-test00.wav |",
    )
    experiment.run()
    asrpipe("evaluate", experiment.folder)
    ran.rmdir()
    copy = tmp_path / "copy"
    subprocess.run(["cp", "-a", experiment.folder, copy], check=True)
    alone = shutil.copy(copy / "checkpoints/final.pt", tmp_path)
    for model in (copy, alone):
        with nothing_changes_in(tmp_path):
            assert "--trust-model" in asrpipe("evaluate", model, "--out", tmp_path / "out", status=2).err
    for number, allowed in enumerate((["--trust-model"], ["--data", tmp_path / "test"])):
        asrpipe("evaluate", alone, "--out", tmp_path / f"out{number}", *allowed)
        ran.rmdir()

    planted = json.dumps([{"set": "dev", "decoder": "planted"}])
    results = copy / "evaluate_final/scoring/results.json"
    results.write_text(planted.ljust(results.stat().st_size))
    outcome = asrpipe("evaluate", copy, "data.test=[]")
    assert "up to date" not in outcome.err and "planted" not in results.read_text() and not ran.exists()
    assert ": running" not in asrpipe("evaluate", copy, "data.test=[]").err


def test_stored_packages_import_their_own_modules_and_leave_the_users_alone(tmp_path, enter):
    enter(tmp_path)
    Path("my_package").mkdir()
    Path("my_package/__init__.py").write_text("from .things import Thing\n")
    Path("my_package/things.py").write_text(
        "import my_package.values\nclass Thing:\n  def value():\n    return my_package.values.VALUE\n"
    )
    Path("my_package/values.py").write_text("import json\nVALUE = 1\n")
    code = PluginCode.read(["my_package.Thing"])
    assert list(code.modules) == ["my_package", "my_package.things", "my_package.values"]
    assert "my_package" not in sys.modules
    Path("my_package/values.py").write_text("VALUE = 22\n")
    loaders = [ClassLoader.for_model(code, True, "the model"), ClassLoader()]
    assert [loader.find("my_package.Thing", object, "key").value() for loader in loaders] == [1, 22]
