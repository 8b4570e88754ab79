"""The parts of forced alignment and the flat start, against brute force and planted answers."""

import itertools
from functools import partial

import numpy as np
import pytest

from asrpipe.alignment.aligner import Aligner, Unalignable
from asrpipe.alignment.durations import StateDurations
from asrpipe.alignment.gaussians import DiagGmms
from asrpipe.alignment.phone_set import SILENCE, PhoneSet
from asrpipe.alignment.tying import tie_states
from asrpipe.decoding.graph import load_hmm_graph
from asrpipe.decoding.graph_builder import build_graph
from asrpipe.decoding.graph_decoder import GraphDecoder
from asrpipe.decoding.graph_search import SearchOptions
from asrpipe.decoding.greedy import collapse
from asrpipe.lang.arpa import read_arpa
from asrpipe.lang.arpa_writer import write_arpa
from asrpipe.lang.classes import FrameClasses
from asrpipe.lang.kneser_ney import train_kneser_ney
from asrpipe.lang.lm_lookup import perplexity
from asrpipe.lang.units import Units
from asrpipe.lattices.weights import Weights

UNITS = Units.phones({"x": {("A",): 1.0, ("A", "B"): 1.0}, "y": {("B",): 1.0}, "z": {("B", "A"): 1.0}})


@pytest.mark.parametrize("seed", range(8))
def test_ctc_alignment_is_the_best_of_all_paths(seed):
    scores, aligner = np.random.default_rng(seed).normal(size=(7, 3)).astype(np.float32), Aligner(UNITS)
    paths = map(np.array, itertools.product(range(3), repeat=7))
    best = max((p for p in paths if collapse(p) in ([1, 2], [1, 2, 2])), key=lambda p: scores[range(7), p].sum())
    found = aligner.align(aligner.compile(["x", "y"]), partial(scores.take, axis=1))
    assert (found.labels - 1).tolist() == best.tolist()
    assert [best[start:end].tolist() for start, end in zip(found.starts, found.ends, strict=True)] == [
        list(run) for unit, run in itertools.groupby(best.tolist()) if unit
    ]
    with pytest.raises(Unalignable):
        aligner.align(aligner.compile(["y"] * 5), partial(scores.take, axis=1))


@pytest.fixture(scope="module")
def tied():
    """A and B sound different after a B, and nothing else depends on the context."""
    inventory, chance = PhoneSet(UNITS), np.random.default_rng(0)
    plain, alignments, means = inventory.monophones(), [], []
    for _ in range(200):
        phones = [SILENCE, *(p for word in chance.choice(list("xyz"), 4) for p in max(plain.pronunciations(word)))]
        moves = [
            (move, left)
            for left, phone in zip([0, *phones], phones, strict=False)
            for move in plain.moves((0, phone, 0))
        ]
        alignments.append(np.array([i for move, _ in moves for i in (move.id, move.loop)]))
        means += [(plain.model.pdfs[move.id], inventory.bases[left] == 2) for move, left in moves for _ in range(2)]
    observations = (5 * np.array(means) + chance.normal(size=(len(means), 2))).astype(np.float32)
    durations = [StateDurations.of(plain.model, alignment) for alignment in alignments]
    return *tie_states(inventory, durations, observations, 15), np.array(means), observations


def test_the_tree_finds_the_context_that_matters(tied):
    hmms, labels, means, observations = tied
    assert hmms.model.num_pdfs == 15 == len(np.unique(np.column_stack([labels, means]), axis=0))
    scores = DiagGmms.fit(observations, labels, 15, 2).log_likelihoods(observations, np.arange(15))
    assert np.mean(scores.argmax(axis=1) == labels) > 0.95


@pytest.mark.parametrize("seed", range(4))
def test_hclg_finds_the_sentence_that_forced_alignment_scores_best(tied, tmp_path, seed):
    hmms, scores = tied[0], np.random.default_rng(seed).normal(0, 30, (14, 15)).astype(np.float32)
    write_arpa(tmp_path / "lm", train_kneser_ney([["x", "y"], ["z"], ["y", "y", "x"]], 1))
    build_graph(FrameClasses(hmms), lm := read_arpa(tmp_path / "lm"), "lm", tmp_path)
    graph = load_hmm_graph(tmp_path, hmms.model, hmms.model.pdfs)
    decoder, aligner = GraphDecoder(graph, SearchOptions(beam=1000), hmms.model, True), Aligner(FrameClasses(hmms))

    def log_probability(words):
        try:
            ids = aligner.align(aligner.compile(words), partial(scores.take, axis=1)).labels
        except Unalignable:
            return -np.inf
        graph_part = perplexity(lm, [words])["log10_prob"] * np.log(10) - (len(words) + 1) * np.log(2)
        return 0.1 * scores[range(14), hmms.model.pdfs[ids]].sum() + graph_part

    sentences = [list(words) for count in range(5) for words in itertools.product("xyz", repeat=count)]
    assert decoder.best(decoder.search(scores, Weights(10)), Weights(10)) == max(sentences, key=log_probability)
