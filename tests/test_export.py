"""Exported folders: against torch and sherpa-onnx, moved, damaged, and where torch is not installed."""

import configparser
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from builders import Experiment, asrpipe, nothing_changes_in
from test_encoders import ENCODERS
from untrained import STORED, untrained_checkpoint

from asrpipe import Transcriber
from asrpipe.data.batching import HostBatch
from asrpipe.inference.loading import load_system
from asrpipe.kaldi.tables import read_table
from asrpipe.recognition.exported import write_description

ROOT = Path(__file__).parents[1]
PLUGINS = """
import torch
from asrpipe.models import Encoder

class Plain(Encoder):
    def __init__(self, input_dim):
        super().__init__()
        self.output_dim = 8
        self.layer = torch.nn.Linear(input_dim, 8)

    def forward(self, features, lengths):
        return self.layer(features).cumsum(1).tanh()

class Branching(Plain):
    def forward(self, features, lengths):
        return self.layer(features) * (5 if features.shape[1] > 200 else 1)

class Exotic(Plain):
    def forward(self, features, lengths):
        return torch.special.bessel_j0(self.layer(features))
"""


@pytest.fixture(scope="module")
def exported(finished, tmp_path_factory):
    """It was moved after its export."""
    folder = tmp_path_factory.mktemp("exported")
    asrpipe("export", finished.folder, folder / "first", "--decoder=graph")
    return (folder / "first").rename(folder / "moved")


def transcribed(model, tones):
    return asrpipe("transcribe", model, tones / "test", "--no-vad", "--format=ctm").out


@pytest.mark.parametrize("kind", ENCODERS)
def test_every_encoder_exports_for_any_length_and_any_number_of_rows(tmp_path, kind):
    checkpoint = untrained_checkpoint(tmp_path, kind)
    asrpipe("export", checkpoint, tmp_path / "out")
    assert_same_scores(checkpoint, tmp_path / "out")
    asrpipe("export", tmp_path / "out", tmp_path / "small", "--int8")
    assert b"Quantize" in (tmp_path / "small/model.onnx").read_bytes()


def test_the_mean_over_shifts_is_exported(hybrid_config, tmp_path):
    hybrid = Experiment(hybrid_config, tmp_path / "exp")
    hybrid.run("train.epochs=1", "model.average_shifts=true")
    asrpipe("export", hybrid.folder, tmp_path / "out")
    assert_same_scores(hybrid.folder, tmp_path / "out")


def assert_same_scores(model, exported):
    systems = [load_system(each, "cpu") for each in (model, exported)]
    for lengths in ([1], [2], [3], [1501], [50, 7, 49]):
        features = np.random.default_rng(0).standard_normal((len(lengths), max(lengths), 16), np.float32)
        features[np.arange(max(lengths)) >= np.c_[lengths]] = 0
        batch = HostBatch(features, np.array(lengths), {}, np.arange(len(lengths)))
        for (_, expected), (_, found) in zip(*(system.scores([batch]) for system in systems), strict=True):
            torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


def test_a_plug_in_exports_unless_onnx_cannot_express_it(tmp_path, monkeypatch):
    (tmp_path / "exportable.py").write_text(PLUGINS)
    monkeypatch.syspath_prepend(tmp_path)
    asrpipe("export", untrained_checkpoint(tmp_path, {"type": "exportable.Plain"}), tmp_path / "out")
    for name, reason in (("Branching", "posteriors differ"), ("Exotic", "bessel")):
        checkpoint = untrained_checkpoint(tmp_path, {"type": f"exportable.{name}"})
        with nothing_changes_in(tmp_path / "out"):
            assert reason in asrpipe("export", checkpoint, tmp_path / "out", status=2).err
    (tmp_path / "exportable.py").unlink()
    assert "segment by segment" in asrpipe("transcribe", tmp_path / "out", STORED / "bad_ca.flac", "--stream").err
    assert not any(b"cumsum(1)" in path.read_bytes() for path in (tmp_path / "out").iterdir())


def test_every_command_gives_what_the_experiment_does(finished, exported, tones, tmp_path):
    copy = finished.copy_to(tmp_path / "exp")
    expected = asrpipe("transcribe", copy.folder, tones / "test", "--no-vad", "--format=ctm", "--decoder=graph").out
    assert transcribed(exported, tones) == expected != ""
    asrpipe("evaluate", exported, "--data", tones / "test", "--out", tmp_path / "out")
    assert Experiment(None, tmp_path / "out").results() == {("test", "graph"): finished.results()["test", "graph"]}
    for name, model in (("ours", exported), ("theirs", copy.folder)):
        asrpipe("align", model, tones / "test", tmp_path / name)
    assert (tmp_path / "ours/words.ctm").read_text() == (tmp_path / "theirs/words.ctm").read_text() != ""
    row = finished.results()["test", "graph"]
    assert re.search(rf"test \| word \| {row['words']} +\| {row['wer']:.2f}", (exported / "README.md").read_text())


def test_a_stored_export_gives_its_words():
    """Its vad.onnx is a placeholder, since we keep no copy of that file."""
    assert Transcriber(STORED.with_name("exported"), vad=False).transcribe(STORED / "bad_ca.flac").text == "bad ca"


def test_changing_ones_mind(finished, exported, tones, tmp_path):
    folder = shutil.copytree(exported, tmp_path / "model")
    (folder / "notes.txt").write_text("mine")
    asrpipe("export", finished.folder, folder, "--decoder=greedy", "--int8")
    assert (folder / "notes.txt").exists() and not (folder / "graph").exists()
    assert "int8" in (folder / "README.md").read_text() and transcribed(folder, tones)
    with nothing_changes_in(tmp_path):
        assert "has other files" in asrpipe("export", finished.folder, tmp_path, status=2).err


@pytest.mark.parametrize("name", ["model.json", "model.onnx", "vad.onnx", "graph/TLG.fst", "graph/words.txt"])
def test_a_missing_or_damaged_file_is_named(exported, tmp_path, name):
    path = shutil.copytree(exported, tmp_path / "model") / name
    content = path.read_bytes()
    for damaged in (content.replace(b"0", b"1", 1), content[: len(content) // 2], b"[]", None):
        path.unlink() if damaged is None else path.write_bytes(damaged)
        assert f"{path}: " in asrpipe("transcribe", tmp_path / "model", "x.wav", status=2).err


def test_a_later_format_is_refused(exported, tmp_path):
    path = shutil.copytree(exported, tmp_path / "model") / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    assert "Upgrade asrpipe" in asrpipe("transcribe", path.parent, "x.wav", status=2).err


@pytest.mark.parametrize(
    ("section", "settings", "message"),
    [("decoders", {"graph": {"type": "model.theirs.Decoder"}}, "runs no code"), ("later", 1, "Upgrade asrpipe")],
)
def test_a_description_that_we_did_not_write(exported, tmp_path, section, settings, message):
    path = shutil.copytree(exported, tmp_path / "model") / "model.json"
    description = json.loads(path.read_text())
    del description["digest"]
    description["config"][section] = settings
    path.unlink()
    write_description(path.parent, description)
    assert message in asrpipe("transcribe", path.parent, "x.wav", status=2).err


def test_stray_files_change_nothing(finished, exported, tmp_path):
    folder = shutil.copytree(exported, tmp_path / "model")
    (folder / "graph/.DS_Store").write_text("x")
    assert load_system(folder).choose_decoder().chosen_weights == load_system(finished.folder).decoders["graph"].weights
    (folder / "graph/key").symlink_to(finished.config)
    assert "link out of its folder" in asrpipe("export", folder, tmp_path / "again", status=2).err
    copy = finished.copy_to(tmp_path / "exp")
    (copy.folder / "model.onnx").write_text("the user's own")
    assert load_system(copy.folder).experiment


def test_sherpa_onnx_gives_our_words(experiment, tones, tmp_path, monkeypatch):
    pytest.importorskip("sherpa_onnx")
    experiment.train("features={cmvn: global, num_mel_bins: 80}", "train.epochs=8")
    asrpipe("export", experiment.folder, tmp_path / "my_model", "--decoder=greedy")
    monkeypatch.chdir(tmp_path)
    example = re.search(r"```python\n(import sherpa_onnx.*?)```", (ROOT / "docs/export.md").read_text(), re.S)[1]
    ours = Transcriber("my_model", vad=False)
    for path in read_table(tones / "test/wav.scp").values():
        soundfile.write("talk.wav", *soundfile.read(path))
        exec(example, names := {})
        assert names["stream"].result.text.strip() == ours.transcribe(path).text != ""


def test_the_runtime_has_our_requirements_but_the_heavy_ones():
    def requirements(path):
        (parser := configparser.ConfigParser()).read(path)
        return set(parser["options"]["install_requires"].split("\n"))

    full, runtime = requirements(ROOT / "setup.cfg"), requirements(ROOT / "runtime/setup.cfg")
    left_out = {re.match(r"[\w-]+", line)[0] for line in full - runtime}
    assert runtime < full
    assert left_out == {"torch", "tensorboard", "matplotlib", "onnx", "silero-vad", "huggingface-hub", "safetensors"}


def test_recognition_without_torch(exported, finished, tones, tmp_path):
    commands = [
        f"transcribe {exported} {tones}/test",
        f"evaluate {exported} --data {tones}/test --out {tmp_path}/out lang.lm={STORED}/lm.arpa nj=1",
        f"align {exported} {tones}/test {tmp_path}/times --nj=1",
        f"transcribe {finished.folder} x.wav",
        f"export {exported} {tmp_path}/again",
        "run demo",
    ]
    program = (
        "import sys; sys.modules |= dict.fromkeys(['torch', 'tensorboard', 'matplotlib', 'onnx', 'silero_vad']);"
        "from asrpipe.cli import main; print([main(command.split()) for command in sys.argv[1:]])"
    )
    done = subprocess.run([sys.executable, "-c", program, *commands], capture_output=True, text=True)
    assert done.stdout.endswith("[0, 0, 0, 2, 2, 2]\n") and done.stderr.count("pip install .") == 3, done.stderr
