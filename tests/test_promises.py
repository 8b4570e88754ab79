"""What later releases must keep. stored/ was made from builders.py's tones. Never make it again: add to it."""

import importlib
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from builders import Experiment, asrpipe

from asrpipe import Transcriber
from asrpipe.decoding.decode_folder import read_calibration
from asrpipe.decoding.search_weights import load_search_weights
from asrpipe.features.surroundings import Surroundings
from asrpipe.inference.loading import load_system
from asrpipe.kaldi.ark import read_ark
from asrpipe.lang.class_lm import ClassLm
from asrpipe.pipeline.round_results import ScoredRound
from asrpipe.pipeline.stages.fit import Fit

STORED = Path(__file__).parent / "stored/version1"
LATER = STORED.with_name("release_0_3")  # an example of each format that came after the first release


@pytest.mark.parametrize("kind", ["ctc", "hybrid"])
def test_a_stored_checkpoint_gives_its_stored_scores_and_words(kind, tmp_path):
    data = tmp_path / "data"
    data.mkdir()
    (data / "wav.scp").write_text(f"one {STORED}/bad_ca.flac\n")
    (data / "text").write_text("one bad ca\n")
    lm = f"lang.lm={STORED}/lm.arpa"
    asrpipe("evaluate", STORED / f"{kind}.pt", "--data", data, "--out", tmp_path / "out", lm, "device=cpu")
    [(_, scores)] = read_ark(next(tmp_path.glob("out/logits/data/*.ark")))
    np.testing.assert_allclose(scores, np.load(STORED / f"{kind}_scores.npy"), atol=1e-3)
    assert (tmp_path / "out/decode_graph_data/hyp.txt").read_text() == "one bad ca\n"
    transcriber = Transcriber(STORED / f"{kind}.pt", graph=tmp_path / "out/graph_graph", device="cpu", vad=False)
    assert transcriber.transcribe(STORED / "bad_ca.flac").text == "bad ca"


def test_a_stored_run_goes_on(tones, tmp_path):
    experiment = Experiment(STORED / "ctc.yaml", tmp_path / "exp")
    (experiment.folder / "checkpoints").mkdir(parents=True)
    shutil.copy(STORED / "ctc.pt", experiment.folder / "checkpoints/last.pt")
    shutil.copy(STORED / "started.json", experiment.folder / "checkpoints/.started.json")
    places = (f"cache_dir={tones}/cache", f"data={{train: {tones}/train, dev: {tones}/dev, test: []}}")
    assert "after 8 epoch(s)" in experiment.train(*places, "train.epochs=9").err
    assert experiment.logged("valid")[0]["ter"] < 10


@pytest.mark.parametrize("head", ["attention", "transducer"])
def test_a_stored_joint_head_gives_its_words_from_its_checkpoint_and_from_its_logits(head):
    system = load_system(LATER / "joint.pt", "cpu")
    [(_, scores)] = read_ark(LATER / f"logits/{head}.ark")
    decoder = system.choose_decoder(head)
    search = decoder.open(system.card.main_classes).with_search_weights(load_search_weights(LATER / "logits", head))
    assert search.best(scores, decoder.weights) == ["bad", "ca"]
    assert Transcriber(LATER / "joint.pt", decoder=head, vad=False).transcribe(STORED / "bad_ca.flac").text == "bad ca"


def test_a_stored_graph_brings_its_weights_and_its_lms(caplog):
    folder = LATER / "experiment"
    transcriber = Transcriber(folder / "final.pt", graph=folder / "graph_graph", vad=False)
    assert transcriber.transcribe(STORED / "bad_ca.flac").text == "bad ca" and "weights" not in caplog.text
    assert ClassLm.open(folder / "graph_graph/class_lm").ngrams.order > 1
    assert read_calibration(folder / "decode_graph_dev") == (1.1875, 0.0408)
    assert "s1-test01 ca ca bad\n" in asrpipe("lattice", "best", folder / "decode_graph_test").out


def test_the_other_stored_files_of_an_experiment_open(tmp_path):
    folder = LATER / "experiment"
    assert Surroundings.load(folder / "augmentation").noise_ends.tolist() == [98, 196]
    assert Fit.load(folder / "training_fit").examined == 48
    entries = ScoredRound(2, None, None, [1.0], folder / "scoring/rounds.json").earlier_entries()
    assert [entry["utterances"] for entry in entries] == [48, 48]
    asrpipe("report", folder, "--out", tmp_path / "report.html")
    assert "through 8 kHz" in (tmp_path / "report.html").read_text()


def test_the_public_names_are_those_that_the_docs_list():
    section = (Path(__file__).parents[1] / "docs/architecture.md").read_text().split("## The public Python API")[1]
    rows = re.findall(r"^\| `(asrpipe[\w.]*)` \| (.*?) \|", section, re.MULTILINE)
    assert len(rows) == 5
    for module, names in rows:
        assert sorted(re.findall(r"`(\w+)`", names)) == sorted(importlib.import_module(module).__all__)


def later_json(path):
    path.write_text(
        json.dumps(json.loads(path.read_text()) | {"version": 99}, separators=(",", ":")).ljust(path.stat().st_size)
    )


def later_index(path):
    np.savez(path, **dict(np.load(path)) | {"version": 99})


def later_checkpoint(path):
    torch.save(torch.load(path, weights_only=True) | {"format_version": 99}, path)


@pytest.mark.parametrize(
    ("name", "make_later"),
    [
        ("data/dev/.done.json", later_json),
        ("checkpoints/.started.json", later_json),
        ("features/train/index.npz", later_index),
        ("lang/units/labels.train.npz", later_index),
        ("checkpoints/last.pt", later_checkpoint),
    ],
)
def test_a_file_from_a_later_version_is_refused_by_name(own, name, make_later):
    own.train("train.epochs=1")
    make_later(own.folder / name)
    told = own.train("train.epochs=2", status=2).err
    assert Path(name).name in told and "its format version is 99" in told
