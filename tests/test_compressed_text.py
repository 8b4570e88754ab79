import bz2
import gzip
import lzma
import random
import subprocess

import numpy as np
import pytest

from asrpipe.errors import InputError
from asrpipe.files import compression, read_lines, read_raw_lines
from asrpipe.files.compression import open_decompressed
from asrpipe.kaldi.ark import scan_ark, write_ark
from asrpipe.kaldi.rspecifier import read_matrices

CHANCE = random.Random(0)
TEXT = "".join(f"u{n} voilà {CHANCE.random()}\n" for n in range(5000))
each_format = pytest.mark.parametrize("module", [gzip, bz2, lzma], ids=lambda module: module.__name__)


def text_of(folder, content):
    (folder / "text").write_bytes(content)
    return "".join(read_raw_lines(folder / "text"))


@each_format
def test_any_name_encoding_and_number_of_streams(tmp_path, module):
    data = TEXT.encode()
    assert text_of(tmp_path, module.compress(TEXT.replace("\n", "\r\n").encode("utf-16"))) == TEXT
    parts = [module.compress(part) for part in (data[:1], b"", data[1:8], data[8:])]
    assert text_of(tmp_path, b"".join(parts)) == TEXT
    assert text_of(tmp_path, bytes(9000).join([*parts, b""])) == TEXT
    assert text_of(tmp_path, module.compress(b"")) == ""


@each_format
def test_streams_and_chunks_may_end_anywhere(tmp_path, monkeypatch, module):
    chance = random.Random(1)
    for _ in range(40):
        monkeypatch.setattr(compression, "_CHUNK_BYTES", chance.randint(1, 9))
        monkeypatch.setattr(compression, "_PACKED_CHUNK_BYTES", chance.randint(1, 60))
        parts = [bytes(chance.choices(b"\0\0\0a", k=chance.randint(0, 40))) for _ in range(3)]
        (tmp_path / "x").write_bytes(b"".join(module.compress(part) for part in parts))
        with open_decompressed(tmp_path / "x") as stream:
            assert stream.read() == b"".join(parts)


@each_format
def test_cut_or_damaged_data_is_never_taken_for_a_shorter_text(tmp_path, module):
    first, second = module.compress(TEXT.encode()), module.compress(b"the end\n")
    whole = first + second
    for place in (20, len(first) // 2, len(first) - 3, len(first) + 1, len(first) + 15, len(whole) - 2):
        flipped = whole[:place] + bytes([whole[place] ^ 0xFF]) + whole[place + 1 :]
        for content in (whole[:place], flipped):
            with pytest.raises(InputError, match=r"text: the \w+ data is damaged"):
                text_of(tmp_path, content)


def test_text_that_begins_like_bzip2_is_text(tmp_path):
    assert text_of(tmp_path, b"BZh91 a\n") == "BZh91 a\n"


def test_a_compressed_text_may_come_through_a_pipe(tmp_path):
    (tmp_path / "text.xz").write_bytes(lzma.compress(b"a\n"))
    with subprocess.Popen(["cat", tmp_path / "text.xz"], stdout=subprocess.PIPE) as process:
        assert list(read_lines(f"/dev/fd/{process.stdout.fileno()}")) == [(1, "a")]


def test_an_scp_may_point_into_a_compressed_archive(tmp_path):
    write_ark(tmp_path / "x.ark", [("a", np.eye(2)), ("b", np.eye(3))])
    (tmp_path / "x.gz").write_bytes(gzip.compress((tmp_path / "x.ark").read_bytes()))
    _, (_, location, _) = scan_ark(tmp_path / "x.ark")
    (tmp_path / "x.scp").write_text(f"b x.gz:{location.offset}\n")
    np.testing.assert_array_equal(dict(read_matrices(f"scp:{tmp_path}/x.scp"))["b"], np.eye(3))


def test_endless_blank_lines_are_refused(tmp_path):
    with pytest.raises(InputError, match="text:2: over 1,000,000 lines in a row are blank"):
        text_of(tmp_path, b"a\n" + b" \r\n" * 1_000_001)


@each_format
def test_endless_repetition_is_refused(tmp_path, module):
    with pytest.raises(InputError, match="over 500 times its size"):
        text_of(tmp_path, module.compress((b"a" * 9999 + b"\n") * 100) * 1000)


def test_a_large_text_and_a_short_repetition_are_not_refused(tmp_path, monkeypatch):
    assert text_of(tmp_path, lzma.compress((b"a" * 999 + b"\n") * 5000)).count("\n") == 5000
    monkeypatch.setattr(compression, "_UNLIMITED_BYTES", 1000)
    assert text_of(tmp_path, gzip.compress(TEXT.encode())) == TEXT
