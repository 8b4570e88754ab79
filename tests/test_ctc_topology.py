"""TLG against the textbook composition with a full T, against enumeration, and in Kaldi's decoder."""

import math
from itertools import product

import kaldifst
import numpy as np
import pytest
import reference

from asrpipe.decoding.graph import load_graph
from asrpipe.decoding.graph_builder import build_graph
from asrpipe.decoding.graph_search import GraphSearch, SearchOptions
from asrpipe.kaldi.ark import write_ark
from asrpipe.kaldi.fst import make_arcs, make_fst
from asrpipe.lang import ctc_topology
from asrpipe.lang.arc_list import fst_from_arcs
from asrpipe.lang.arpa import read_arpa
from asrpipe.lang.arpa_writer import write_arpa
from asrpipe.lang.ctc_topology import apply_ctc_topology
from asrpipe.lang.fst_ops import from_kaldifst, to_kaldifst
from asrpipe.lang.kneser_ney import train_kneser_ney
from asrpipe.lang.units import Units
from asrpipe.lattices.lattice import best_path
from asrpipe.lattices.reading import LatticeLang
from asrpipe.lattices.weights import Weights


def random_word_graph(rng, num_units, num_states=4):
    """A deterministic graph in which each arc of a unit is a word. Disambiguation symbols lead towards state 0."""
    disambig = range(num_units + 1, num_units + 3)
    arcs = []
    for state in range(num_states):
        for label in range(2, num_units + 1):
            if rng.random() < 0.85:
                arcs.append((state, label, len(arcs) + 1, rng.random(), rng.integers(num_states)))
        arcs += [(state, label, 0, rng.random(), rng.integers(state)) for label in disambig if state]
    return fst_from_arcs(arcs, num_states, start=num_states - 1, final_states=[0, 2]), disambig


def compose_with_full_topology(lg, num_units, disambig, scratch):
    """T has a state for each unit, and an arc for each pair of units."""
    arcs = []
    for last in range(num_units):
        arcs += [(last, unit + 1, 0 if unit in (0, last) else unit + 1, 0.0, unit) for unit in range(num_units)]
        arcs += [(last, 0, label, 0.0, last) for label in disambig]
    topology = fst_from_arcs(arcs, num_units, start=0, final_states=list(range(num_units)))
    tlg = kaldifst.compose(to_kaldifst(topology, "olabel", scratch), to_kaldifst(lg, "ilabel", scratch))
    return from_kaldifst(tlg, scratch)


def paths_reading(fst, labels):
    """Every complete path that reads these labels, as its words and its cost."""

    def extend(state, labels, words, cost):
        final, first_arc, num_arcs, *_ = fst.states[state].tolist()
        if not labels and final < math.inf:
            yield words, cost + final
        for label, word, weight, target in fst.arcs[first_arc : first_arc + num_arcs].tolist():
            if not label or (label,) == labels[:1]:
                rest = labels[1:] if label else labels
                yield from extend(target, rest, (*words, word) if word else words, cost + weight)

    return sorted(extend(fst.start, labels, (), 0.0))


@pytest.mark.parametrize(("seed", "block_arcs"), [(0, 2), (1, 2), (2, 3), (3, 64)])
def test_it_has_exactly_the_paths_of_the_full_topology(tmp_path, monkeypatch, seed, block_arcs):
    """No path is there twice either, which would skew a lattice's posteriors."""
    monkeypatch.setattr(ctc_topology, "BLOCK_ARCS", block_arcs)
    num_units = 9
    lg, disambig = random_word_graph(np.random.default_rng(seed), num_units)
    ours = apply_ctc_topology(lg, disambig)
    full = compose_with_full_topology(lg, num_units, disambig, tmp_path / "scratch")
    assert (len(ours.states) > len(full.states)) == (block_arcs < num_units)
    for first, second in product(range(1, num_units + 1), repeat=2):
        for labels in [(first, second), (first, 1, second)]:
            assert paths_reading(ours, labels) == paths_reading(full, labels)


def word_loop(num_units):
    """One state, on which each unit is a word: the worst case, since any unit can follow any other."""
    labels = np.arange(2, num_units + 1)
    lg = make_fst(0, np.zeros(1), np.zeros(len(labels), int), make_arcs(labels, labels - 1, 0, 0))
    return apply_ctc_topology(lg, range(num_units + 1, num_units + 2))


def test_a_word_loop_reads_each_sequence_of_frames_as_ctc_does(monkeypatch):
    monkeypatch.setattr(ctc_topology, "BLOCK_ARCS", 2)
    tlg = word_loop(7)
    for units in product(range(7), repeat=3):
        assert paths_reading(tlg, tuple(unit + 1 for unit in units)) == [(reference.collapse(units), 0)]


def test_the_size_is_linear_in_the_units():
    assert len(word_loop(4000).arcs) < 4.1 * len(word_loop(1000).arcs)


def test_a_graph_over_many_characters_gives_words_and_times_here_and_in_kaldi(tmp_path, kaldi):
    rng = np.random.default_rng(0)
    characters = [chr(0x4E00 + number) for number in range(300)]
    units = Units.phones({character: {(character,): 1.0} for character in characters})
    text = rng.permutation(characters * 3).reshape(-1, 10).tolist()
    write_arpa(tmp_path / "lm", train_kneser_ney(text, 3))
    build_graph(units, read_arpa(tmp_path / "lm"), "lm", tmp_path)
    frames = np.array([7, 7, 0, 7, 8, 8, 290, 100, 0, 0, 100])
    scores = np.full((len(frames), len(units.symbols)), -30, np.float32)
    scores[range(len(frames)), frames] = 0
    expected = [7, 7, 8, 290, 100, 100]

    lattice = GraphSearch(load_graph(tmp_path))(scores, SearchOptions(lattice_beam=8)).lattice
    path = best_path(lattice, Weights(1))
    assert lattice.words_of(path) == expected
    spans = LatticeLang.of_graph(tmp_path, units).word_spans(lattice, path)
    assert spans == [(0, 2), (3, 4), (4, 6), (6, 7), (7, 8), (10, 11)]

    write_ark(tmp_path / "scores.ark", [("u", scores)])
    as_vector = f"fstconvert --fst_type=vector {tmp_path}/TLG.fst"  # the only type that decode-faster reads
    decoded = kaldi(f"{as_vector} | decode-faster --acoustic-scale=1 - ark:{tmp_path}/scores.ark ark,t:-")
    assert decoded.split() == ["u", *map(str, expected)]
