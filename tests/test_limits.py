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


@pytest.mark.parametrize(
    "setting",
    [
        "num_mel_bins=100000000",
        "num_ceps=100000000",
        "frame_length=1e9",
        "frame_shift=1e9",
        "frame_shift=0.1",
        "sample_frequency=1000000000",
        "dither=1e30",
        "blackman_coeff=1e30",
        "energy_floor=1e300",
        "cepstral_lifter=1e-320",
        "low_freq=1e300",
        "high_freq=-1e300",
        "deltas=100",
        "splice=[100000000,0]",
        "speeds=[0.0001]",
        f"speeds={[1 + step / 100 for step in range(50)]}",
    ],
    ids=lambda setting: setting[:24],
)
def test_feature_settings(setting):
    with pytest.raises(InputError, match=setting.partition("=")[0]):
        load_config("demo", [f"features.{setting}"])
