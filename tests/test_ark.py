import gzip
import struct

import kaldiio
import numpy as np
import pytest

from asrpipe.errors import InputError
from asrpipe.kaldi.ark import MatrixTable, read_ark, scan_ark, write_ark, write_scp
from asrpipe.kaldi.rspecifier import read_matrices

CHANCE = np.random.default_rng(0)
MATRICES = {key: CHANCE.normal(size=(rows, 5)).astype(np.float32) for key, rows in {"a": 30, "b": 0, "é": 3}.items()}


def write(folder, compress=False):
    folder.mkdir(exist_ok=True)
    write_ark(folder / "x.ark", MATRICES.items(), compress)
    write_scp(folder / "x.scp", {key: location for key, location, _ in scan_ark(folder / "x.ark")})


def assert_close(table, tolerance):
    assert sorted(table) == sorted(MATRICES)
    for key, matrix in MATRICES.items():
        np.testing.assert_allclose(table[key].reshape(-1, 5), matrix, atol=tolerance)


@pytest.mark.parametrize(("compress", "tolerance"), [(False, 0), (True, 0.03)])
def test_we_and_kaldi_read_what_we_write(tmp_path, kaldi, compress, tolerance):
    write(tmp_path, compress)
    assert_close(MatrixTable(tmp_path / "x.scp"), tolerance)
    for source in ("scp:{}/x.scp", "ark:{}/x.ark"):
        kaldi(f"copy-feats {source.format(tmp_path)} ark:{tmp_path}/copy.ark")
        assert_close(dict(kaldiio.load_ark(str(tmp_path / "copy.ark"))), tolerance)


def test_a_folder_can_move(tmp_path):
    write(tmp_path / "here, with a space")
    assert_close(MatrixTable((tmp_path / "here, with a space").rename(tmp_path / "there") / "x.scp"), 0)


@pytest.mark.parametrize("form", ["float", "double", "cm", "cm2", "cm2_int16", "cm3", "auto_5rows", "cm_3rows"])
def test_kaldis_binary_forms(shared, form):
    forms = shared / "kaldi-an4/features/forms"
    expected = dict(kaldiio.load_ark(str(forms / f"{form}.expected.txt")))
    ours = dict(read_ark(forms / f"{form}.ark"))
    assert list(ours) == list(expected)
    for key, matrix in ours.items():
        np.testing.assert_allclose(matrix, expected[key], rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("compress", [False, True])
def test_a_truncated_archive_is_placed(tmp_path, compress):
    write(tmp_path, compress)
    (tmp_path / "x.ark").write_bytes((tmp_path / "x.ark").read_bytes()[:100])
    with pytest.raises(InputError, match=r"x\.ark: 'a' at offset 2"):
        MatrixTable(tmp_path / "x.scp")["a"]


@pytest.mark.parametrize("form", ["ark", "ark,t"])
@pytest.mark.parametrize(
    "rspecifier", ["ark,p:{}/x.ark", "ark,np,p:cat {}/x.ark |", "ark,p:gunzip -c {}/x.gz |", "scp,p:{}/x.scp"]
)
def test_a_cut_archive_gives_the_entries_that_kaldi_gives(tmp_path, kaldi, caplog, form, rspecifier):
    write_ark(tmp_path / "whole.ark", [(key, MATRICES["a"] + n) for n, key in enumerate("abc")])
    kaldi(f"copy-feats ark:{tmp_path}/whole.ark {form},scp:{tmp_path}/x.ark,{tmp_path}/x.scp")
    whole, rspecifier = (tmp_path / "x.ark").read_bytes(), rspecifier.format(tmp_path)
    for size in (len(whole) // 2, whole.rindex(b"c ") + 1, len(whole) - 9):
        (tmp_path / "x.ark").write_bytes(whole[:size])
        (tmp_path / "x.gz").write_bytes(gzip.compress(whole[:size])[:-4])
        theirs = kaldi(f"feat-to-len '{rspecifier}' ark,t:-").split()[::2]
        caplog.clear()
        assert list(dict(read_matrices(rspecifier))) == theirs != []
        assert "passing over" in caplog.text


@pytest.mark.parametrize(("options", "size"), [("ark", -9), ("ark,p,np", -9), ("ark,p", 100)])
def test_a_cut_archive_is_refused_without_p_or_without_a_whole_entry(tmp_path, options, size):
    write(tmp_path)
    (tmp_path / "x.ark").write_bytes((tmp_path / "x.ark").read_bytes()[:size])
    with pytest.raises(InputError, match="does not fit in the data"):
        list(read_matrices(f"{options}:{tmp_path}/x.ark"))


@pytest.mark.parametrize("read", [read_ark, lambda path: read_matrices(f"ark:{path}")], ids=["ours", "any"])
def test_a_key_that_is_not_utf8(tmp_path, read):
    write(tmp_path)
    (tmp_path / "x.ark").write_bytes((tmp_path / "x.ark").read_bytes().replace("é ".encode(), b"caf\xe9 "))
    with pytest.raises(InputError, match=r"x\.ark: the id 'caf.' is not UTF-8"):
        list(read(tmp_path / "x.ark"))


@pytest.mark.parametrize("start", ["", "a ", "a [ 1"])
def test_endless_blank_lines_in_an_archive_are_refused(start):
    with pytest.raises(InputError, match="over 1,000,000"):
        list(read_matrices(f"ark:printf '{start}'; yes '' |"))


def test_a_header_is_not_believed(tmp_path):
    (tmp_path / "x.ark").write_bytes(b"a \0BFM " + struct.pack("<bibi", 4, 2**31 - 1, 4, 2**31 - 1))
    with pytest.raises(InputError, match="2147483647 x 2147483647 is past the limit"):
        list(read_ark(tmp_path / "x.ark"))
