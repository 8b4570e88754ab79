import struct
import sys

import pytest
import torch
from builders import asrpipe

from asrpipe.config.load import load_config
from asrpipe.errors import InputError
from asrpipe.kaldi.rspecifier import read_matrices
from asrpipe.kaldi.tables import read_text

BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize("text", [BOMB, "a: " + "[" * 5000, "a: &a [*a]", "# x\n" * 60_000], ids=range(4))
def test_yaml(tmp_path, text):
    (tmp_path / "x.yaml").write_text(text)
    with pytest.raises(InputError, match="a config has at most 200,000"):
        load_config(str(tmp_path / "x.yaml"))


@pytest.mark.parametrize(("count", "word", "message"), [(100_001, "a ", "100,000 words"), (10**7, "a", "characters")])
def test_lines(tmp_path, count, word, message):
    (tmp_path / "text").write_text("fine a\nlong " + word * count)
    with pytest.raises(InputError, match=f"text:2: .*{message}"):
        read_text(tmp_path / "text")


def test_an_endless_stream_behind_a_huge_header_is_not_read(tmp_path):
    (tmp_path / "head").write_bytes(b"a \0BFM " + struct.pack("<bibi", 4, 2**31 - 1, 4, 80))
    with pytest.raises(InputError, match="past the limit"):
        list(read_matrices(f"ark:cat {tmp_path}/head /dev/zero |"))


@pytest.mark.parametrize("module", ["this", "dropped"])
def test_a_checkpoint_cannot_have_any_module_run(finished, tmp_path, monkeypatch, module):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "dropped.py").write_text("print('ran')")
    checkpoint = finished.checkpoint()
    checkpoint["config"]["model"]["encoder"] = {"type": f"{module}.Model"}
    torch.save(checkpoint, tmp_path / "x.pt")
    assert "cannot import" in asrpipe("transcribe", tmp_path / "x.pt", "x.wav", status=2).err
    assert module not in sys.modules
