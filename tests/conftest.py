import logging
import os
import re
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from builders import TINY, Experiment, as_hybrid, asrpipe, make_tone_corpus, own_experiment

from asrpipe.progress import log

ROOT = Path(__file__).parents[1]
STARTUP = ROOT / "tests/startup"
# While test_kills compiles most kernels, the other core takes files that need few, and does not compile them too.
FIRST_FILES = ("kills", "fuzz", "whisper_decoding", "pretrained", "augment", "audio", "earlier_release")
SLOW_FILES = ("distributed", "cluster", "hybrid", "sweeps", "trained_system", "rounds", "faults", "workers", "training")


def pytest_configure():
    """Make the tests' own processes, and all that they start, collect garbage less often."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # sherpa-onnx has an ONNX Runtime of its own, which would call home
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(STARTUP), os.environ.get("PYTHONPATH")]))


def pytest_collection_modifyitems(items):
    """The slow files go first, so that no core waits for the other at the end."""
    places = {f"test_{name}": place for place, name in enumerate(FIRST_FILES + SLOW_FILES)}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("CI") and not item.get_closest_marker("cuda"):
        report.outcome, report.longrepr = "failed", f"in CI, nothing may be skipped: {report.longrepr}"
    return report


@pytest.fixture(scope="session", autouse=True)
def surroundings(tmp_path_factory):
    """Tests run side by side, and their tiny models gain nothing from threads. They leave the user's cache alone."""
    import torch

    from asrpipe.pipeline.stages import fit

    os.environ["OMP_NUM_THREADS"] = "1"
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    torch.set_num_threads(1)
    log.setLevel(logging.INFO)
    fit.LISTED_WORST = 4  # each one's audio is encoded in every run that reaches stage 7


@pytest.fixture(scope="session")
def shared():
    """Real speech, and files written by real Kaldi."""
    if not os.environ.get("ASRPIPE_TEST_DATA"):
        pytest.skip("ASRPIPE_TEST_DATA is not set")
    return Path(os.environ["ASRPIPE_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def kaldi():
    """Runs a shell line with real Kaldi on the path, and returns its output."""
    path = os.pathsep.join([os.environ.get("KALDI_BIN", str(ROOT / ".kaldi/bin")), os.environ["PATH"]])
    if not shutil.which("compute-fbank-feats", path=path):
        pytest.skip("Kaldi is not installed: run tools/install_oracles.sh, or set KALDI_BIN")

    def run(command):
        arguments = ["bash", "-o", "pipefail", "-c", command]
        done = subprocess.run(arguments, env=os.environ | {"PATH": path}, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture(scope="session")
def ffmpeg():
    """Runs the ffmpeg program with a line of arguments, and returns the bytes that it writes to standard output."""
    if not shutil.which("ffmpeg"):
        pytest.skip("ffmpeg is not installed: run tools/install_oracles.sh")

    def run(arguments):
        done = subprocess.run(f"ffmpeg -nostdin -v error -y {arguments}", shell=True, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture(scope="session")
def sctk():
    """Runs a shell line with NIST's programs on the path, and returns its output."""
    if not shutil.which("sctk"):
        pytest.skip("sctk is not installed: run tools/install_oracles.sh")
    environment = os.environ | {"PATH": f"/usr/lib/sctk/bin{os.pathsep}{os.environ['PATH']}"}
    return lambda command: subprocess.check_output(command, shell=True, env=environment, text=True)


@pytest.fixture(scope="session")
def whisper_tiny():
    from huggingface_hub import hf_hub_download

    try:
        hf_hub_download(name := "openai/whisper-tiny", "model.safetensors")
    except OSError:
        pytest.skip("the Hugging Face hub cannot be reached")
    return name


@pytest.fixture(scope="session")
def an4(shared, tmp_path_factory):
    """The released AN4 model as an exported folder, with the flat LM, and some dev utterances with their words."""
    folder = tmp_path_factory.mktemp("an4")
    speaker = shared / "an4/wav/an4_clstk/mjbh"
    transcripts = (shared / "an4/etc/an4_train.transcription").read_text()
    texts = {key: words for words, key in re.findall(r"^(?:<s> )?(.*?) (?:</s> )?\((.*)\)$", transcripts, re.M)}
    utterances = {path: texts[path.stem] for path in sorted(speaker.iterdir())}
    dev = folder / "dev.tsv"
    dev.write_text("path\ttext\n" + "".join(f"{path}\t{text}\n" for path, text in utterances.items()))
    flat = f"decoders.flat={{lm: {shared}/an4/etc/an4.lm, lm_weights: 7, word_penalties: 0}}"
    checkpoint, graph = shared / "models/an4.pt", folder / "out/graph_flat"
    asrpipe(
        "evaluate", checkpoint, "--data", dev, "--out", graph.parent, f"data.dev={dev}", flat, "decoders.trigram=null"
    )
    asrpipe("export", checkpoint, folder / "model", "--graph", graph)
    return SimpleNamespace(folder=folder / "model", checkpoint=checkpoint, graph=graph, utterances=utterances)


@pytest.fixture(scope="session")
def tones(tmp_path_factory):
    """A tiny corpus, a config for it and a cache, which tests share and must not change."""
    root = tmp_path_factory.mktemp("tones")
    make_tone_corpus(root)
    (root / "tiny.yaml").write_text(TINY.format(root=root))
    return root


@pytest.fixture(scope="module")
def hybrid_config(tones, tmp_path_factory):
    """The tiny config as a hybrid's, in a folder where a module may keep its experiment."""
    path = tmp_path_factory.mktemp("hybrid") / "tiny_hybrid.yaml"
    path.write_text(as_hybrid((tones / "tiny.yaml").read_text()))
    return path


@pytest.fixture
def experiment(tones, tmp_path):
    return Experiment(tones / "tiny.yaml", tmp_path / "exp")


@pytest.fixture
def own(tmp_path):
    return own_experiment(tmp_path)


@pytest.fixture(scope="session")
def finished(tones, tmp_path_factory):
    """An experiment that ran to its end. Tests copy it before they change it."""
    experiment = Experiment(tones / "tiny.yaml", tmp_path_factory.mktemp("finished") / "exp")
    experiment.run("train.epochs=8")
    return experiment
