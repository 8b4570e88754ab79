"""The commands under the limits of Windows, which like_windows/sitecustomize.py imposes. macOS has fewer."""

import json
import ntpath
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from builders import TINY, WORDS, Experiment, asrpipe, make_data_dir

from asrpipe.files import is_own
from asrpipe.pipeline.sets import SetSource
from asrpipe.recognition.alignment_files import new_file

LOGITS = "evaluated/logits/test/logits_test_ep008_ctc.scp"

RUN_COMMANDS = """
import json, pkgutil, sys
import asrpipe
from asrpipe.cli import main

for module in pkgutil.walk_packages(asrpipe.__path__, "asrpipe."):
    if not module.name.endswith(("devices.xla", "mmi_kernels", "cuda_kernel")):
        __import__(module.name)
for command in json.loads(sys.argv[1]):
    assert main(command) == 0, command
asrpipe.Transcriber("trained").transcribe("test/s0-test00.wav")
"""

HOLD_LOCK = """
import pathlib, sys
from asrpipe.files import locked

with locked(pathlib.Path(sys.argv[1]), lambda: print("busy"), shared=sys.argv[2] == "shared"):
    print("held")
    input()
"""


def start_like_windows(program, *arguments, **options):
    folders = [Path(__file__).with_name("like_windows"), Path(__file__).parents[1]]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))}
    command = [sys.executable, "-u", "-c", program, *map(str, arguments)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(command, env=environment, **pipes, **options)


@pytest.fixture(scope="module")
def windows(finished, tones, tmp_path_factory):
    """The folder in which all the commands have run. No Western code page can spell its name."""
    root = tmp_path_factory.mktemp("windows") / "mówca ż"
    for name in ("train", "dev"):
        make_data_dir(root / name, 8, seed=0)
    shutil.copytree(tones / "test", root / "test")
    (root / "tiny.yaml").write_text(TINY.format(root=root))
    shutil.copytree(finished.folder, root / "trained")
    (root / "list.csv").write_text("audio,text\ntest/s0-test00.wav,żółć\n")
    commands = [
        "run tiny.yaml exp_dir=exp train.epochs=1 train.workers=1",
        "run tiny.yaml exp_dir=exp train.epochs=2",
        "evaluate trained --data test --out evaluated",
        "transcribe trained test/s0-test00.wav",
        "align trained test aligned",
        f"decode trained/graph_graph scp:{LOGITS} decoded --ref test/text",
        "score test/text decoded/hyp.txt",
        "compare test/text decoded/hyp.txt test/text",
        "report exp trained --out both.html",
        "data import list.csv imported",
        "data subset test small --count 2",
        "validate imported",
        "features test fbank",
        "lm train test/text lm.arpa --keyed",
        "lm ppl lm.arpa test/text --keyed",
        "cache cache --prune",
    ]
    process = start_like_windows(RUN_COMMANDS, json.dumps([command.split() for command in commands]), cwd=root)
    output = process.communicate(timeout=600)[0]
    assert process.returncode == 0, output.decode()
    return root


def test_recognition_gives_the_same_words(windows, finished):
    expected = (finished.folder / "decode_graph_test/hyp.txt").read_bytes()
    assert set(expected.decode().split()) & set(WORDS)
    assert (windows / "evaluated/decode_graph_test/hyp.txt").read_bytes() == expected


def test_training_resumes_without_links_and_pruning_keeps_what_it_uses(windows):
    assert [record["epoch"] for record in Experiment(None, windows / "exp").logged("valid")] == [1, 2]
    assert [path for path in windows.rglob("*") if path.is_symlink()] == []
    record = json.loads((windows / "exp/features/train/.done.json").read_text())
    assert (windows / "cache/features" / record["cache_entry"]).is_dir()


def test_the_data_tools_write_the_same_bytes(windows, tmp_path):
    asrpipe("data", "import", windows / "list.csv", tmp_path / "imported")
    asrpipe("features", windows / "test", tmp_path / "fbank")
    asrpipe("lm", "train", windows / "test/text", tmp_path / "lm.arpa", "--keyed")
    for name in ("imported/text", "imported/wav.scp", "fbank/feats.1.ark", "lm.arpa"):
        assert (windows / name).read_bytes() == (tmp_path / name).read_bytes(), name


def test_tables_have_no_windows_line_ends(windows):
    files = [path for path in windows.rglob("*") if path.is_file() and path.suffix != ".log"]
    texts = {path: content for path in files if b"\0" not in (content := path.read_bytes())}
    assert windows / "aligned/words.ctm" in texts
    assert [path for path, content in texts.items() if b"\r\n" in content] == []


def test_locks_are_shared_or_exclusive_and_end_with_their_holder(tmp_path):
    holders = []

    def ask_for_lock(kind):
        holders.append(start_like_windows(HOLD_LOCK, tmp_path / "lock", kind, text=True))
        return holders[-1].stdout.readline()

    try:
        assert [ask_for_lock(kind) for kind in ("shared", "shared", "exclusive")] == ["held\n", "held\n", "busy\n"]
        for holder in holders[:2]:
            holder.kill()
        assert holders[2].stdout.readline() == "held\n"
        assert ask_for_lock("shared") == "busy\n"
    finally:
        for holder in holders:
            holder.kill()
            holder.communicate()


def test_a_path_with_a_drive_is_not_taken_for_a_subset_of_a_corpus(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("asrpipe.config.section.os", type("os", (), {"path": ntpath}))
        patch.setattr("asrpipe.pipeline.sets.locate_set", lambda path, role: Path("/located/train"))
        assert SetSource.of(r"C:\data\train", "data.train").source == "/located/train"
        assert SetSource.of("dev-clean", "data.dev").source == "dev-clean"


def test_on_windows_only_what_lies_in_the_home_folder_is_ones_own(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setattr("asrpipe.files.storage.sys", type("sys", (), {"platform": "win32"}))
    assert is_own(tmp_path / "home/exp")
    assert not is_own(tmp_path / "home/../shared/exp")


def test_a_textgrid_does_not_replace_one_whose_name_the_file_system_takes_for_the_same(tmp_path):
    (first := new_file(tmp_path, "Talk", "TextGrid")).touch()
    (tmp_path / "talk.TextGrid").touch()  # as it seems where letter case does not count
    assert first.name == "Talk.TextGrid" and new_file(tmp_path, "talk", "TextGrid").name.startswith("talk-")
