"""Damaged files either read and work, or raise InputError. FUZZ_ROUNDS=20000 makes it a real search."""

import io
import os
import random
import struct
from contextlib import suppress

import kaldiio
import numpy as np
import pytest
import soundfile
from manifest_samples import FORMATS
from test_graph_search import WORDS, random_case
from test_kaldi_decoding import CHAIN
from test_lang import ARPA

from asrpipe.audio import read_segments
from asrpipe.config.load import load_config
from asrpipe.config.manifest import ManifestConfig
from asrpipe.config.text import TextConfig
from asrpipe.datadirs.sources import read_set
from asrpipe.datadirs.validate import ValidationReport
from asrpipe.decoding.graph import make_graph
from asrpipe.decoding.graph_decoder import GraphDecoder
from asrpipe.decoding.graph_search import SearchOptions
from asrpipe.errors import InputError
from asrpipe.kaldi.ark import write_ark
from asrpipe.kaldi.datadir import Recording, Segment, read_data_dir
from asrpipe.kaldi.fst import file_header, read_fst, write_fst
from asrpipe.kaldi.int_vectors import read_int_vectors, write_int_vector
from asrpipe.kaldi.rspecifier import read_matrices
from asrpipe.kaldi.transition_model import read_transition_model
from asrpipe.kaldi.tree import read_tree
from asrpipe.lang.arpa import read_arpa
from asrpipe.lang.lexicon import read_lexicon
from asrpipe.lang.lm_lookup import perplexity
from asrpipe.lang.normalise import Normaliser
from asrpipe.lattices.weights import Weights
from asrpipe.scoring.transcripts import read_transcripts

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 400))
NASTY = [struct.pack("<i", n) for n in (0, 1, -1, 2**31 - 1, -(2**31), 1 << 20)]
NASTY += [struct.pack("<f", x) for x in (np.nan, np.inf, -np.inf, -3e38, 3e38, -5)]
NASTY += [
    b" -inf ",
    b" nan ",
    b"1e99",
    b"-1",
    b"99999999999999999999",
    b"\n",
    b" ",
    b"<s>",
    *(bytes([sign]) for sign in b'"[{:,(*&!'),
]


def fuzz(original, path, use):
    survived = 0
    for seed in range(ROUNDS):
        chance, data = random.Random(seed), bytearray(original)
        for _ in range(chance.randint(1, 3)):
            at, patch = chance.randrange(len(data) + 1), chance.choice([*NASTY, *[chance.randbytes(1)] * 6, b""])
            data[at : at + chance.choice([len(patch)] * 6 + [0, 9, len(data)])] = patch
        path.unlink(missing_ok=True)
        path.write_bytes(data)
        with suppress(InputError), np.errstate(all="ignore"):
            use(path)
            survived += 1
    assert 0 < survived < ROUNDS


def test_arpa(tmp_path):
    fuzz(ARPA.encode(), tmp_path / "x", lambda path: perplexity(read_arpa(path), [["a", "b", "z", "ab"]]))


@pytest.mark.parametrize("form", ["const", "vector"])
def test_fst(tmp_path, form):
    fst, scores = random_case(3)[0].fst, np.random.default_rng(0).normal(size=(5, 3))
    write_fst(tmp_path / "x", fst)
    vector = file_header(b"vector", b"standard", 0, len(fst.states), 0)
    for final, first, count, *_ in fst.states.tolist():
        vector += struct.pack("<fq", final, count) + fst.arcs[first : first + count].tobytes()

    def use(path):
        decoder = GraphDecoder(make_graph(read_fst(path), WORDS, path), SearchOptions(lattice_beam=5.0))
        found = decoder.search(scores, Weights(1))
        decoder.timed(found, Weights(1)), decoder.n_best(found, Weights(1), 3), decoder.oracle_errors(found, ["one"])

    fuzz(vector if form == "vector" else (tmp_path / "x").read_bytes(), tmp_path / "x", use)


@pytest.mark.parametrize("binary", ["true", "false"])
def test_transition_model(tmp_path, kaldi, binary):
    (tmp_path / "text").write_text(CHAIN)
    kaldi(f"copy-transition-model --binary={binary} {tmp_path}/text {tmp_path}/x")
    fuzz((tmp_path / "x").read_bytes(), tmp_path / "x", read_transition_model)


@pytest.mark.parametrize("compress", [False, True])
def test_archive(tmp_path, compress):
    write_ark(tmp_path / "x", [(key, np.eye(9, 2, dtype=np.float32)) for key in "ab"], compress)
    fuzz(
        (tmp_path / "x").read_bytes() + b"c [ 1 2\n3 4 ]\n",
        tmp_path / "x",
        lambda path: list(read_matrices(f"ark:{path}")),
    )


@pytest.mark.parametrize("binary", ["true", "false"])
def test_tree(tmp_path, kaldi, binary):
    nodes = "TE 1 3 ( NULL CE 0 SE -1 [ 0 2 ] { CE 1 SE 0 [ 1 ] { CE 2 CE 3 } } )"
    (tmp_path / "text").write_text(f"ContextDependency 3 1 ToPdf {nodes} EndContextDependency ")
    kaldi(f"copy-tree --binary={binary} {tmp_path}/text {tmp_path}/x")
    fuzz((tmp_path / "x").read_bytes(), tmp_path / "x", lambda path: read_tree(path).as_text())


def test_alignments(tmp_path):
    write_int_vector(archive := io.BytesIO(), "a", np.arange(9))
    fuzz(archive.getvalue() + b"b 1 2 3\nc\n", tmp_path / "x", lambda path: list(read_int_vectors(path)))


@pytest.mark.parametrize("kind", ["numpy", "soundfile"])
def test_kaldiios_entries(tmp_path, kind):
    entry = np.eye(3) if kind == "numpy" else (8000, np.zeros(20, np.int16))
    kaldiio.save_ark(str(tmp_path / "x"), {"a": entry}, write_function=kind)
    audio = Recording("a", f"{tmp_path}/x:2", [Segment("a")])
    reader = (
        (lambda path: list(read_matrices(f"ark:{path}"))) if kind == "numpy" else lambda _: list(read_segments(audio))
    )
    fuzz((tmp_path / "x").read_bytes(), tmp_path / "x", reader)


def read_manifest(path):
    return read_set(path, ManifestConfig())


TEXT_READERS = {
    "csv": ('Title\npath,text,offset,end\na.wav,"x, y",0.5,0:01\n', read_manifest),
    "jsonl": ('{"audio": "a.wav", "text": "\\u00e9", "offset": 1, "duration": 2}\n', read_manifest),
    "segments": (
        "a r 0 0.5\nb r 0.5 -1\n",
        lambda path: (ValidationReport(path.parent).summary(), read_data_dir(path.parent)),
    ),
    "feats.scp": (
        "r x.ark:2[0:1,0:1]\n",
        lambda path: (
            ValidationReport(path.parent, allow_pipes=False).summary(),
            read_data_dir(path.parent, streams=["feats.scp"]),
        ),
    ),
    "x.trn": ("a b (u-1)\n(u-2 -40)\n", read_transcripts),
    "lexicon": ("a 0.5 A B\nb(2) 1.0 B # c\n", read_lexicon),
    "mfcc.conf": ("--num-ceps=12 # x\n--dither=0.5\n", lambda path: load_config("demo", [f"features.conf={path}"])),
    "x.yaml": ("base: demo\nseed: &s 3\ntrain: {epochs: *s, log_every: 10s}\n", lambda path: load_config(str(path))),
    "map": ("a b c\nd\na b c\n", lambda path: Normaliser(TextConfig(map=path))(["a", "d"])),
}


@pytest.mark.parametrize("name", TEXT_READERS)
def test_text_files(tmp_path, name):
    soundfile.write(tmp_path / "a.wav", np.zeros(8000), 8000)
    write_ark(tmp_path / "x.ark", [("r", np.eye(3))])
    (tmp_path / "wav.scp").write_text("r a.wav")
    fuzz(TEXT_READERS[name][0].encode(), tmp_path / name, TEXT_READERS[name][1])


@pytest.mark.parametrize(
    "name",
    ["ljspeech.csv", "speechbrain.json", "cuts.jsonl", "talk.TextGrid", "session.eaf", "set.stm", "talk.pt-BR.vtt"],
)
def test_manifests(tmp_path, name):
    for stem in ("talk", "b1"):
        soundfile.write(tmp_path / f"{stem}.wav", np.zeros(8000), 8000)
    fuzz(FORMATS[name][0].encode(), tmp_path / name, read_manifest)
