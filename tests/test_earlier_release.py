"""Experiments that release 0.1 really makes, under today's code. That release is taken from the git history."""

import io
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
from argparse import ArgumentParser
from importlib import import_module
from pathlib import Path

import pytest
import torch
from builders import LEXICON, TINY, Experiment, asrpipe, edit, make_data_dir, nothing_changes_in, tasks_run

from asrpipe import Transcriber
from asrpipe.config.load import load_config

ROOT = Path(__file__).parents[1]
RELEASE = "a34a791"
KINDS = ("ctc", "hybrid")
OLD_PROGRAM = """
import contextlib, glob, sys
import asrpipe
from asrpipe.cli import main

assert asrpipe.__version__ == "0.1.0"
for kind in sys.argv[1:]:
    assert main(["run", f"{kind}.yaml"]) == 0
    with open(f"{kind}.ctm", "w") as file, contextlib.redirect_stdout(file):
        audio = sorted(glob.glob("test/*.wav"))
        assert main(["transcribe", f"exp/{kind}/checkpoints/final.pt", *audio, "--format=ctm"]) == 0
"""


@pytest.fixture(scope="module")
def release(pytestconfig):
    """It stays in pytest's cache, so that its kernels are compiled only once."""
    folder = pytestconfig.cache.mkdir(f"release-{RELEASE}")
    if not (folder / "unpacked").exists():
        archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
        if archive.returncode:
            pytest.skip(f"this is not a clone with the commit {RELEASE}")
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(folder, filter="data")
        (folder / "unpacked").touch()
    return folder


@pytest.fixture(scope="module")
def old(release, tmp_path_factory):
    """Both experiments as the release makes them. The CTC one has a plug-in, and a pipe in its test set."""
    root = tmp_path_factory.mktemp("old")
    for seed, (name, count) in enumerate({"train": 24, "dev": 5, "test": 6}.items()):
        make_data_dir(root / name, count, seed)
    edit(root / "test/wav.scp", f" {root}/test/s0-test00.wav", f" cat {root}/test/s0-test00.wav |")
    (root / "lexicon").write_text(LEXICON)
    shutil.copy(release / "docs/examples/my_models.py", root / "old_models.py")
    config = TINY.format(root=root).replace("epochs: 2", "epochs: 4").replace("  augment: null\n", "")
    ctc = re.sub("encoder: .*", "encoder: {type: old_models.StackedGru, width: 24}", config)
    (root / "ctc.yaml").write_text(ctc + "decoders: {graph: {lm_weights: [0.1, 0.9, 5, 6, 7]}}\n")
    hybrid = config.replace("base: ctc", "base: hybrid").replace("train:\n", "train:\n  mmi: {epochs: 2}\n")
    (root / "hybrid.yaml").write_text(hybrid + "align: {rounds: 1}\nlang: {lexicon: lexicon}\n")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(release), os.environ["PYTHONPATH"]])}
    subprocess.run([sys.executable, "-c", OLD_PROGRAM, *KINDS], cwd=root, env=environment, check=True)
    shutil.copytree(root / "exp", root / "untouched", symlinks=True)
    return root


@pytest.fixture(params=KINDS)
def experiment(old, request, monkeypatch):
    """As the release left it, in its own place."""
    monkeypatch.chdir(old)
    folder = old / "exp" / request.param
    shutil.rmtree(folder)
    shutil.copytree(old / "untouched" / request.param, folder, symlinks=True)
    return Experiment(old / f"{request.param}.yaml", folder)


def words(model):
    audio = sorted(Path().glob("test/*.wav"))
    return without_confidences(asrpipe("transcribe", "--no-vad", model, *audio, "--format=ctm").out)


def without_confidences(ctm):
    """The release's came from no confusion network."""
    return [line.split()[:5] for line in ctm.splitlines()]


def without_cer(results):
    """The rows as the release wrote them."""
    return {key: {name: value for name, value in row.items() if name != "cer"} for key, row in results.items()}


def test_the_numbers_have_not_moved(experiment, tmp_path):
    fresh = Experiment(experiment.config, tmp_path / "exp")
    same_rounding = {"ctc": "model.heads.ctc.loss.native=true", "hybrid": "train.mmi.native=true"}
    fresh.run(f"cache_dir={tmp_path}/cache", "edition=1", same_rounding[experiment.folder.name])
    assert torch.equal(fresh.weights("final"), experiment.weights("final"))
    assert without_cer(fresh.results()) == experiment.results()
    for pattern in ("logits/*/*.ark", "decode_*/hyp.txt", "decode_*/*wer*"):
        ours, theirs = ([path.read_bytes() for path in sorted(run.folder.glob(pattern))] for run in (fresh, experiment))
        assert ours == theirs and ours
    for name in ("decode_graph_dev", "decode_graph_test"):
        new, old = fresh.folder / name, experiment.folder / name
        expected = without_confidences((old / "hyp.ctm").read_text())
        assert without_confidences((new / "hyp.ctm").read_text()) == expected
        assert without_confidences(asrpipe("lattice", "best", old, "--format=ctm").out) == expected
        assert asrpipe("lattice", "nbest", old, "-n3").out == asrpipe("lattice", "nbest", new, "-n3").out


def test_an_old_experiment_gives_its_words_is_up_to_date_and_trains_on(experiment, old, tmp_path):
    expected, results = without_confidences(experiment.config.with_suffix(".ctm").read_text()), experiment.results()
    assert words(experiment.folder) == expected
    asrpipe("evaluate", experiment.folder / "checkpoints/final.pt")
    assert without_cer(Experiment(None, experiment.folder / "evaluate_final").results()) == results

    rerun = experiment.run()
    with_new_versions = {"lang/lm_3gram", "graph_graph", "decode_graph_dev", "decode_graph_test", "scoring"}
    assert tasks_run(rerun) - with_new_versions == {"training_fit"} and "warning" not in rerun.err
    assert without_cer(experiment.results()) == results != experiment.results()
    asrpipe("evaluate", experiment.folder)  # whose pipe still needs no option
    assert not list(filter(Path.is_symlink, experiment.folder.glob("graph_*")))
    assert words(experiment.copy_to(tmp_path / "copy").folder) == expected
    from_stored_config = asrpipe("run", experiment.folder / "config.yaml")
    assert "checkpoints" not in tasks_run(from_stored_config) and "not used" not in from_stored_config.err

    assert "after 4 epoch(s)" in experiment.run("train.epochs=5").err
    assert experiment.checkpoint()["epoch"] == 5


def test_an_old_experiment_gives_a_report_as_it_is(experiment, tmp_path):
    asrpipe("report", experiment.folder, "--out", tmp_path / "report.html")
    [report] = json.loads(re.search('id="data">(.*?)</script>', (tmp_path / "report.html").read_text())[1])
    assert [decode["result"] for decode in report["decodes"]] == list(experiment.results().values())
    assert report["first_mmi_epoch"] == {"ctc": None, "hybrid": 3}[experiment.folder.name]


def test_an_old_experiment_refuses_a_changed_transcript_too(experiment, old):
    original = (old / "train/text").read_text()
    edit(old / "train/text", " ca", " cd")
    try:
        with nothing_changes_in(old):
            assert "other settings: the transcripts in data.train" in experiment.run(status=2).err
    finally:
        (old / "train/text").write_text(original)


@pytest.mark.parametrize("experiment", ["ctc"], indirect=True)
def test_an_old_experiment_notices_edited_code_by_its_scores(experiment, old):
    plugin = old / "old_models.py"
    original = plugin.read_text()
    edit(plugin, "torch.relu", "torch.sigmoid")
    try:
        for command in (experiment.arguments(), ["evaluate", experiment.folder]):
            with nothing_changes_in(old):
                assert f"other code than {plugin}" in asrpipe(*command, status=2).err
    finally:
        plugin.write_text(original)
    assert "warning" not in experiment.run().err


def test_a_copy_of_an_old_experiment_is_a_strangers(experiment, tmp_path):
    assert "--trust-model" in asrpipe("evaluate", experiment.copy_to(tmp_path / "copy").folder, status=2).err


def test_the_released_models_open(shared, tmp_path):
    for name, audio in {
        "an4": "an4/wav/an4test_clstk/fcaw/an406-fcaw-b.*",
        "librispeech": "LibriSpeech/dev-mini/*/*/*-0000.*",
    }.items():
        data = tmp_path / name
        data.mkdir()
        path = min(shared.glob(audio))
        text = (
            "RUBOUT G M E F THREE NINE"
            if name == "an4"
            else next(path.parent.glob("*.txt")).read_text().split("\n")[0].split(" ", 1)[1]
        )
        (data / "wav.scp").write_text(f"a {path}\n")
        (data / "text").write_text(f"a {text}\n")
        asrpipe("lm", "train", data / "text", data / "lm.arpa", "--keyed", "--order=1")
        model = shared / f"models/{name}.pt"
        asrpipe("evaluate", model, "--data", data, "--out", data / "out", f"lang.lm={data}/lm.arpa", "nj=1")
        [row] = json.loads((data / "out/results.json").read_text())
        [graph] = data.glob("out/graph_*")
        assert row["wer"] < 30 and set(Transcriber(model, graph=graph, vad=False).transcribe(path).text.split()) <= set(
            text.split()
        )


def documented(release, language):
    pages = [release / "README.md", *release.glob("docs/*.md"), *release.glob("recipes/*/*.md")]
    blocks = [block for page in pages for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)]
    return [line for block in blocks for line in block.replace("\\\n", " ").splitlines()]


def test_every_import_in_its_docs_works(release):
    lines = documented(release, "python") + (release / "docs/examples/my_models.py").read_text().splitlines()
    imports = [line for line in lines if re.match(r"(from|import) asrpipe", line)]
    table = re.findall(
        r"^\| `(asrpipe[\w.]*)` \| (.*?)[;|]", (release / "docs/architecture.md").read_text(), re.MULTILINE
    )
    imports += [f"from {module} import {names.replace('`', '')}" for module, names in table]
    assert len(imports) >= 9
    exec("\n".join(imports), {})


def test_every_command_in_its_docs_is_accepted(release):
    commands = [re.search(r"\basrpipe[ .]([a-z]+ [^#]*)", line) for line in documented(release, "sh")]
    commands = [shlex.split(match[1]) for match in commands if match and "CONFIG" not in match[1]]
    assert len(commands) >= 25
    for name, *arguments in commands:
        import_module(f"asrpipe.cli.{name}").add_arguments(parser := ArgumentParser(exit_on_error=False))
        parsed = parser.parse_args(arguments) if name == "data" else parser.parse_intermixed_args(arguments)
        if name == "run" and not parsed.config.endswith(".yaml"):
            load_config(parsed.config, parsed.overrides)


def test_every_config_key_in_its_docs_is_still_there(release):
    def keys(root):
        return set(re.findall(r"^\| `([\w.<>]+)` \|", (root / "docs/config.md").read_text(), re.MULTILINE))

    assert len(keys(release)) > 150 and keys(release) <= keys(ROOT)
