"""Kaldi's HMMs, trees and alignments as we read them, and ours as Kaldi reads them."""

import gzip
from dataclasses import replace

import numpy as np
import pytest
from test_kaldi_decoding import CHAIN

from asrpipe.alignment.aligner import Aligner
from asrpipe.alignment.from_kaldi import read_hmms
from asrpipe.config.align import AlignConfig, PriorsConfig
from asrpipe.decoding.graph import load_hmm_graph
from asrpipe.errors import InputError
from asrpipe.kaldi.int_vectors import read_int_vectors
from asrpipe.kaldi.rspecifier import read_matrices
from asrpipe.kaldi.tables import read_text
from asrpipe.kaldi.transition_model import read_transition_model
from asrpipe.lang.classes import FrameClasses, aligned_classes, folded_phones
from asrpipe.lang.hmms import Hmms
from asrpipe.lang.units import Units


@pytest.fixture(scope="module")
def system(shared):
    return shared / "kaldi-an4/hybrid"


@pytest.fixture(scope="module")
def hmms(system):
    return read_hmms(system, system / "graph", Units.characters([]))


def vectors(path):
    return {key: values.tolist() for key, values in read_int_vectors(path)}


def test_short_vectors_in_both_forms(shared, kaldi):
    forms = shared / "kaldi-an4/features/forms"
    lines = map(str.split, kaldi(f"copy-int-vector ark:{forms}/short_int_vectors.ark ark,t:-").splitlines())
    expected = {key: list(map(int, values)) for key, *values in lines}
    assert [] in expected.values()
    assert vectors(forms / "short_int_vectors.ark") == vectors(forms / "short_int_vectors.txt.ark") == expected


def test_labels_equal_kaldis_on_every_utterance(system, hmms):
    alignments, stored = dict(read_int_vectors(system / "ali.1.gz")), Hmms.from_dict(hmms.as_dict())
    pdfs = {key: FrameClasses(stored).columns[ids].tolist() for key, ids in alignments.items()}
    assert len(pdfs) == 948 and pdfs == vectors(system / "pdf.1.gz") == vectors(system / "pdf.1.txt.gz")
    unfolded = aligned_classes("phones", stored, AlignConfig(fold_positions=False))
    for key, phones in vectors(system / "phones_per_frame.1.txt.gz").items():
        assert [unfolded.symbols[c] for c in unfolded.columns[alignments[key]]] == [hmms.phones[p] for p in phones]


def test_folding(hmms):
    marked = replace(hmms, phones=hmms.phones | {6: "AA1_B", 7: "AA0", 8: "12", 9: "_S"})
    for positions, stress, first in [(True, False, "AA1"), (False, True, "AA_B"), (True, True, "AA")]:
        names = folded_phones(marked, AlignConfig(fold_positions=positions, fold_stress=stress))
        assert [names[phone] for phone in (6, 7, 8, 9)] == [first, "AA" if stress else "AA0", "12", "_S"]


def test_only_the_models_own_alignments_are_paths_through_it(system, hmms, shared):
    own = [ids for name in ("ali.1.gz", "ali_realigned_text.1.gz") for _, ids in read_int_vectors(system / name)]
    assert all(map(hmms.model.is_valid_alignment, own))
    assert not any(hmms.model.is_valid_alignment(hmms.model.pdfs[ids] + 1) for ids in own)
    other = read_transition_model(shared / "kaldi-librispeech/hybrid/final.mdl")
    assert sum(map(other.is_valid_alignment, own)) < len(own) / 100

    with pytest.raises(InputError, match="488 pdfs, but the model has 2016"):
        load_hmm_graph(system / "graph", other, other.pdfs)


def test_a_graph_of_another_tree_is_known_by_its_loops(system, shared, tmp_path):
    for name in ("HCLG.fst", "words.txt"):
        (tmp_path / name).symlink_to(system / "graph" / name)
    other = read_transition_model(shared / "kaldi-librispeech/hybrid/final.mdl")
    with pytest.raises(InputError, match="another tree"):
        load_hmm_graph(tmp_path, other, other.pdfs)


def test_priors_from_alignments_and_from_kaldis_counts(system, hmms, tmp_path):
    ids = np.concatenate([ids for _, ids in read_int_vectors(system / "ali.1.gz")])
    classes = FrameClasses(replace(hmms, counts=np.bincount(ids, minlength=len(hmms.model.pdfs))))
    theirs = classes.log_priors(PriorsConfig(counts=system / "pdf_counts.txt", scale=0.5))
    np.testing.assert_allclose(classes.log_priors(PriorsConfig()), 2 * theirs, atol=0.04)  # Kaldi adds 0.5
    (tmp_path / "counts").write_text("[ 0 4 " + "8 " * 486 + "]")
    floored = classes.log_priors(PriorsConfig(counts=tmp_path / "counts"))
    np.testing.assert_allclose(np.exp(floored[:3]), np.array([4, 4, 8]) / (8 * 487), rtol=1e-5)
    (tmp_path / "counts").write_text("[ " + "8 " * 487 + "]")
    with pytest.raises(InputError, match=r"487 counts, but the model has 488 pdfs.*transition-ids"):
        classes.log_priors(PriorsConfig(counts=tmp_path / "counts"))


def test_forced_alignment_equals_kaldis(system, hmms, kaldi, tmp_path):
    words, scores = system / "graph/words.txt", system / "decode/loglikes.ark"
    numbers, text = dict(map(str.split, words.read_text().splitlines())), read_text(system / "decode/hyp.txt")
    (tmp_path / "text").write_text("".join(f"{key} {' '.join(map(numbers.get, text[key]))}\n" for key in text))
    kaldi(
        f"align-mapped --transition-scale=0 --self-loop-scale=0 --acoustic-scale=0.1 --beam=500 {system}/tree "
        f"{system}/final.mdl {system}/lang/L.fst ark:{scores} ark:{tmp_path}/text ark:{tmp_path}/ali"
    )
    aligner, theirs = Aligner(FrameClasses(hmms)), dict(read_int_vectors(tmp_path / "ali"))
    assert len(theirs) == 10
    for key, matrix in read_matrices(f"ark:{scores}"):
        ours = aligner.align(aligner.compile(text[key]), lambda classes, matrix=matrix: matrix[:, classes]).labels
        assert hmms.model.is_valid_alignment(ours)
        np.testing.assert_array_equal(hmms.model.pdfs[ours], hmms.model.pdfs[theirs[key]])


def test_kaldi_reads_the_tree_and_models_that_we_write(system, hmms, kaldi, tmp_path):
    (tmp_path / "tree").write_text(hmms.tree.as_text())
    kaldi(f"copy-tree {tmp_path}/tree {tmp_path}/binary")
    assert (tmp_path / "binary").read_bytes() == (system / "tree").read_bytes()
    (tmp_path / "mdl").write_text(hmms.model.as_text())
    pdfs = kaldi(f"ali-to-pdf {tmp_path}/mdl 'ark:gunzip -c {system}/ali.1.gz|' ark,t:-")
    assert pdfs.encode() == gzip.decompress((system / "pdf.1.txt.gz").read_bytes())
    (tmp_path / "chain").write_text(CHAIN)
    (tmp_path / "mdl").write_text((chain := read_transition_model(tmp_path / "chain")).as_text())
    kaldi(f"copy-transition-model {tmp_path}/mdl {tmp_path}/binary")
    assert chain.is_chain and read_transition_model(tmp_path / "binary").pdfs.tolist() == chain.pdfs.tolist()
