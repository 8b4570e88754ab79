"""A file in the wrong place is named for what it is."""

import gzip
import shutil
import tarfile
import zipfile

import numpy as np
import pytest
import soundfile
import torch
from test_kaldi_decoding import CHAIN
from test_lang import ARPA

from asrpipe.decoding.graph import load_graph
from asrpipe.errors import InputError
from asrpipe.inference.checkpoint import read_checkpoint
from asrpipe.kaldi.fst import make_arcs, make_fst, read_fst, write_fst
from asrpipe.kaldi.int_vectors import read_int_vectors
from asrpipe.kaldi.rspecifier import read_matrices
from asrpipe.kaldi.tables import read_text, write_symbols
from asrpipe.kaldi.transition_model import read_transition_model
from asrpipe.kaldi.tree import read_tree
from asrpipe.lang.arpa import read_arpa
from asrpipe.lang.lexicon import read_lexicon

READERS = {
    "text": read_text,
    "lexicon": read_lexicon,
    "lm.arpa": read_arpa,
    "feats.ark": lambda path: list(read_matrices(f"ark:{path}")),
    "ali.ark": lambda path: list(read_int_vectors(path)),
    "G.fst": read_fst,
    "final.mdl": read_transition_model,
    "tree": read_tree,
    "other.pt": read_checkpoint,
}
NAMES = {
    "lm.arpa": "an ARPA language model",
    "feats.ark": "a Kaldi table of matrices",
    "ali.ark": "a Kaldi table of alignments",
    "ivectors.ark": "a Kaldi table of vectors, such as i-vectors",
    "lat.ark": "a Kaldi table of lattices",
    "G.fst": "a binary OpenFst graph",
    "G.carpa": "a Kaldi const ARPA model",
    "final.mdl": "a Kaldi model",
    "tree": "a Kaldi tree",
    "page.html": "a web page",
    "other.pt": "a PyTorch checkpoint",
    "a.wav": "audio",
    "a.flac": "audio",
    "a.mp3": "audio",
    "a.npy": "a NumPy array",
    "a.zip": "a zip archive",
    "a.tar": "a tar archive",
}


@pytest.fixture(scope="module")
def files(tmp_path_factory, kaldi):
    """One file of each kind, written by its own tool."""
    folder = tmp_path_factory.mktemp("kinds")
    (folder / "lm.arpa").write_text(ARPA)
    (folder / "chain").write_text(CHAIN)
    kaldi(f"""set -e; cd {folder}
        echo 'u [ 1 2 ]' | copy-matrix ark:- ark:feats.ark
        echo 'u 1 2' | copy-int-vector ark:- ark:ali.ark
        echo 'u [ 1 2 ]' | copy-vector ark:- ark,scp:ivectors.ark,ivectors.scp
        printf 'u\\n0 1 1 0,0,1\\n1\\n\\n' | lattice-copy ark:- ark:lat.ark
        arpa2fst --disambig-symbol=#0 --write-symbol-table=words.txt lm.arpa G.fst
        sed -e 's,<s>,1,; s,</s>,2,; s, ab, 3,; s, a, 4,; s, b, 5,' lm.arpa > numbers.arpa
        arpa-to-const-arpa --bos-symbol=1 --eos-symbol=2 numbers.arpa G.carpa
        copy-transition-model --binary=true chain final.mdl
        echo 'ContextDependency 1 0 ToPdf CE 0 EndContextDependency ' | copy-tree - tree""")
    (folder / "page.html").write_text("<!DOCTYPE html>\n<title>Not found</title>\n")
    torch.save({"weight": torch.ones(2)}, folder / "other.pt")
    np.save(folder / "a.npy", np.eye(2))
    for name in ("a.wav", "a.flac", "a.mp3"):
        soundfile.write(folder / name, np.zeros(800), 8000)
    with zipfile.ZipFile(folder / "a.zip", "w") as zipped, tarfile.open(folder / "a.tar", "w") as tarred:
        zipped.write(folder / "lm.arpa")
        tarred.add(folder / "lm.arpa")
    return folder


@pytest.mark.parametrize("name", NAMES)
def test_every_reader_names_every_other_kind(files, name):
    for own_name, read in READERS.items():
        if own_name != name:
            with pytest.raises(InputError, match=f"{name}: this is {NAMES[name]}"):
                read(files / name)


def test_what_is_inside_or_behind_a_file_is_named(files, tmp_path):
    (tmp_path / "lat.1.gz").write_bytes(gzip.compress((files / "lat.ark").read_bytes()))
    for rspecifier, name in {
        f"ark,p:{tmp_path}/lat.1.gz": "table of lattices",
        f"ark:cat {tmp_path}/lat.1.gz |": "gzip data",
        f"scp:{files}/ivectors.scp": "Kaldi vector.*i-vectors",
        f"ark:{files}/ivectors.scp": "scp file",
    }.items():
        with pytest.raises(InputError, match=name):
            list(read_matrices(rspecifier))
    with pytest.raises(InputError, match="not one of asrpipe's"):
        read_checkpoint(files / "other.pt")


@pytest.mark.parametrize(
    ("head", "message"),
    [
        (b"qARPA 2 256 256\n\n" + ARPA.encode(), "quantised IRSTLM.*compile-lm"),
        (b"Qblmt 2 5 3\nNumCenters 256 256\n", "quantised IRSTLM.*compile-lm"),
        (b"blmt 2          5          3\n5\n<s> 0\n", "IRSTLM binary.*compile-lm"),
        (b"SRILM_BINARY_NGRAM_002\nmaxorder 2\n", "SRILM binary.*-write-lm"),
        (b"Trie Language Model\2\5\0\0\0", "Sphinx.*sphinx_lm_convert"),
        (b"\x11\0\0\0Darpa Trigram LM\0", "Sphinx.*sphinx_lm_convert"),
        (b"\x28\xb5\x2f\xfd\x24", "zstd data"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
    ids=range(8),
)
def test_other_forms_of_lm(tmp_path, head, message):
    (tmp_path / "lm").write_bytes(gzip.compress(head))
    with pytest.raises(InputError, match=message):
        read_arpa(tmp_path / "lm")


@pytest.mark.parametrize("key", ["ID3", "OggS", "fLaC", "RIFF", "PK", "blmt", "中", "]"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_text_is_not_taken_for_another_kind(tmp_path, key, encoding):
    mark = "" if encoding == "utf-8" else "\ufeff"
    (tmp_path / "text").write_text(f"{mark}{key} BFM a\n", encoding)
    assert read_text(tmp_path / "text") == {key: ["BFM", "a"]}


def test_an_lms_fst_is_no_graph(files, tmp_path):
    with pytest.raises(InputError, match="OpenFst graph, not a graph folder"):
        load_graph(files / "G.fst")
    (tmp_path / "words.txt").write_text("<eps> 0\na 1\nab 2\nb 3\n#0 4\n")
    write_fst(tmp_path / "HCLG.fst", one_state_fst(inputs=[1, 2, 3, 4], outputs=[1, 2, 3, 0]))
    with pytest.raises(InputError, match=r"language model's G\.fst"):
        load_graph(tmp_path)


def one_state_fst(inputs, outputs):
    return make_fst(0, np.zeros(1), np.zeros(len(outputs), int), make_arcs(inputs, outputs, 0, 0))


@pytest.mark.parametrize(
    ("in_graph", "in_lexicon", "in_table", "warning"),
    [
        (range(1, 21), 0, 20, ""),
        (range(1, 21), 0, 21, "past the graph's last word, with w21."),
        (range(1, 21), 0, 19, "this graph outputs #0"),
        ([3, 9, 15], 0, 20, ""),  # an LM may lack most of the lexicon
        ([3, 9, 15], 0, 200, "with w16, w17"),
        ([1, 2, 3], 200, 200, ""),
        ([3, 9, 15], 20, 21, "with w21."),
    ],
)
def test_another_graphs_words(tmp_path, caplog, in_graph, in_lexicon, in_table, warning):
    write_fst(tmp_path / "TLG.fst", one_state_fst(1, list(in_graph)))
    write_symbols(tmp_path / "words.txt", ["<eps>", *(f"w{n + 1}" for n in range(in_table)), "#0", "<s>", "</s>"])
    (tmp_path / "phones").mkdir()
    (tmp_path / "phones/align_lexicon.int").write_text("".join(f"{n} {n} 1\n" for n in range(1, in_lexicon + 1)))
    load_graph(tmp_path)
    assert warning in caplog.text and bool(warning) == bool(caplog.text)


@pytest.mark.parametrize("with_lexicon", [True, False])
def test_kaldis_graph_with_its_own_words_and_with_longer_ones(shared, tmp_path, caplog, with_lexicon):
    own = shared / "kaldi-an4/hybrid/graph"
    (tmp_path / "HCLG.fst").symlink_to(own / "HCLG.fst")
    if with_lexicon:
        (tmp_path / "phones").symlink_to(own / "phones")
    shutil.copyfile(own / "words.txt", tmp_path / "words.txt")
    load_graph(tmp_path)
    assert not caplog.text
    shutil.copyfile(shared / "kaldi-librispeech/hybrid/graph/words.txt", tmp_path / "words.txt")
    load_graph(tmp_path)
    assert "goes on past the graph's last word" in caplog.text
