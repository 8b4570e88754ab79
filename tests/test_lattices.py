import math

import numpy as np
import pytest
import reference
from test_graph_search import UNLIMITED, WORDS, graph_of, random_case

from asrpipe.decoding import lattice_search
from asrpipe.decoding.graph_decoder import BlankOptions, GraphDecoder
from asrpipe.decoding.graph_search import GraphSearch
from asrpipe.decoding.grid import Weights
from asrpipe.decoding.relabelling import relabel
from asrpipe.decoding.rescoring import Rescorer
from asrpipe.lang.kneser_ney import train_kneser_ney
from asrpipe.lang.lm_lookup import perplexity
from asrpipe.lang.ngram import build_model
from asrpipe.scoring.wer import count_errors

WIDE, WEIGHTS = UNLIMITED._replace(lattice_beam=1000.0), Weights(0.8, 0.3)


def cases():
    for seed in range(0, 120, 2):
        graph, scores = random_case(seed)
        yield GraphSearch(graph)(scores, WIDE), reference.all_sentences(graph.fst, scores, *WEIGHTS)


def costs_of(sentences):
    return {words: acoustic + 0.8 * (graph + 0.3 * len(words)) for words, graph, acoustic in sentences}


def test_n_best_lists_equal_brute_force():
    for lattice, expected in cases():
        found = costs_of(lattice_search.n_best(lattice, WEIGHTS, 6))
        assert list(found.values()) == pytest.approx(sorted(expected.values())[:6], abs=1e-3)
        assert found == pytest.approx({words: expected[words] for words in found}, abs=1e-3)


def test_the_oracle_equals_brute_force():
    chance = np.random.default_rng(0)
    for lattice, expected in cases():
        truth = chance.integers(1, 4, chance.integers(5), np.int32)
        nearest = min(count_errors(truth.tolist(), words).errors for words in expected)
        assert lattice_search.oracle_errors(lattice.edges, lattice.finals, truth) == nearest


def test_relabelling_equals_replacing_the_words_of_every_sentence():
    generator = np.random.default_rng(0)
    for lattice, before in cases():
        replacements = {word: generator.integers(1, 4, generator.integers(4)).tolist() for word in (1, 2, 3)}
        sentences = {tuple(part for word in words for part in replacements[word]) for words in before}
        relabelled, truth = relabel(lattice, replacements), generator.integers(1, 4, generator.integers(7), np.int32)
        nearest = min(count_errors(truth.tolist(), words).errors for words in sentences)
        assert lattice_search.oracle_errors(relabelled.edges, relabelled.finals, truth) == nearest


def test_rescoring_swaps_one_lm_for_another_on_every_path():
    chance = np.random.default_rng(0)
    text = [chance.choice(["one", "two", "three"], chance.integers(6)).tolist() for _ in range(30)]
    old, new = build_model(*train_kneser_ney(text[:5], 2), ""), build_model(*train_kneser_ney(text, 4), "")

    def cost(model, words):
        return -math.log(10) * perplexity(model, [[WORDS[word] for word in words]])["log10_prob"]

    for lattice, before in cases():
        found = costs_of(lattice_search.n_best(Rescorer(WORDS, old, new)(lattice), WEIGHTS, 5))
        expected = {words: value + 0.8 * (cost(new, words) - cost(old, words)) for words, value in before.items()}
        assert list(found.values()) == pytest.approx(sorted(expected.values())[:5], abs=1e-3)


def test_a_words_confidence_is_its_posterior():
    graph = graph_of([(0, 1, 1, 0, 1), (0, 2, 2, 0, 1), (1, 3, 3, 0, 2)], [np.inf, np.inf, 0])
    decoder = GraphDecoder(graph, WIDE)
    timed = decoder.timed(decoder.search(np.log([[0.6, 0.2, 0.2]] * 2), Weights(1)), Weights(1))
    assert [(word.word, word.confidence) for word in timed] == [
        ("one", pytest.approx(0.75)),
        ("three", pytest.approx(1)),
    ]


def test_skipped_blanks_still_part_equal_words_and_keep_their_times():
    graph = graph_of([(0, 1, 0, 0, 0), (0, 2, 1, 0, 1), (1, 2, 0, 0, 1), (1, 1, 0, 0, 0)], [0, 0])
    scores = np.log(np.array([[0.9999, 0.0001], [0.0001, 0.9999]])[[0, 0, 0, 1, 0, 0, 0, 1, 0]])
    decoder = GraphDecoder(graph, UNLIMITED, blanks=BlankOptions(skip_above=0.999))
    found = decoder.search(scores, Weights(1))
    assert len(found.lattice.edges) == 5
    assert [(word.word, word.start) for word in decoder.timed(found, Weights(1))] == [("one", 3), ("one", 7)]


def test_memory_follows_the_lattice_not_the_search():
    """Each frame has 2,500 links, and there are 20,000 frames."""
    chance = np.random.default_rng(0)
    graph = graph_of([(a, 1 + b, 0, chance.random(), b) for a in range(50) for b in range(50)], np.zeros(50))
    search = GraphSearch(graph, 10_000)
    lattice = search(chance.normal(size=(20_000, 50)), UNLIMITED._replace(lattice_beam=0.1))
    assert len(lattice.edges) >= 20_000 and len(search._links) < 10 * len(lattice.edges)
