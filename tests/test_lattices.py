import math
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
import reference
from test_graph_search import UNLIMITED, WORDS, graph_of, random_case

from asrpipe.decoding.graph_decoder import BlankOptions, GraphDecoder
from asrpipe.decoding.graph_search import GraphSearch
from asrpipe.errors import InputError
from asrpipe.lang.kneser_ney import train_kneser_ney
from asrpipe.lang.lm_lookup import perplexity
from asrpipe.lattices.archive import lattice_entry, read_lattices
from asrpipe.lattices.calibration import Calibration
from asrpipe.lattices.determinize import determinize
from asrpipe.lattices.keywords import KeywordSearch
from asrpipe.lattices.lattice import ARC, Lattice, best_path
from asrpipe.lattices.mbr import confusion_network
from asrpipe.lattices.n_best import n_best
from asrpipe.lattices.oracle import oracle_errors
from asrpipe.lattices.reading import LatticeLang
from asrpipe.lattices.rescoring import Rescorer
from asrpipe.lattices.weights import Weights
from asrpipe.scoring.term_weighted_value import Hit, ReferenceOccurrence, term_weighted_value
from asrpipe.scoring.wer import count_errors

WIDE, WEIGHTS = UNLIMITED._replace(lattice_beam=1000.0), Weights(0.8, 0.3)


def cases():
    """State-level lattices, and the cost of each of their sentences by brute force."""
    for seed in range(0, 120, 2):
        graph, scores = random_case(seed)
        yield GraphSearch(graph)(scores, WIDE).lattice, reference.all_sentences(graph.fst, scores, *WEIGHTS)


def all_paths(lattice, node=0):
    if node == lattice.num_nodes - 1:
        return [[]]
    arcs = np.flatnonzero(lattice.arcs["source"] == node)
    return [[arc, *rest] for arc in arcs for rest in all_paths(lattice, lattice.arcs["target"][arc])]


def costs_of(lattice, paths):
    return {tuple(lattice.words_of(path)): lattice.costs(WEIGHTS)[path].sum() for path in paths}


def sausage(slots):
    """A lattice from the probability of each word in each slot. A word lasts ten frames."""
    arcs = [(n, n + 1, word, -math.log(p), 0, 0, 10) for n, slot in enumerate(slots) for word, p in slot.items()]
    return Lattice(
        np.array([*arcs, (len(slots), len(slots) + 1, 0, 0, 0, 0, 0)], ARC), np.ones(10, "i4"), len(slots) + 2
    )


def test_determinization_keeps_each_sentence_once_with_its_best_alignment():
    for lattice, expected in cases():
        result = determinize(lattice, WEIGHTS, 1000)
        paths = all_paths(result)
        assert len(paths) == len(expected) and costs_of(result, paths) == pytest.approx(expected, abs=1e-3)
        labels = {tuple(lattice.words_of(path)): lattice.labels_of(path) for path in n_best(lattice, WEIGHTS, 10**4)}
        best = best_path(result, WEIGHTS)
        assert len(result.labels_of(best)) == len(labels[tuple(result.words_of(best))])


def test_determinization_keeps_all_within_the_beam_and_the_best_at_any_limit(caplog):
    for lattice, expected in cases():
        best = min(expected.values())
        result = determinize(lattice, WEIGHTS, 2)
        assert costs_of(result, all_paths(result)).keys() >= {k for k, cost in expected.items() if cost < best + 1.99}
    chance = np.random.default_rng(0)
    graph = graph_of([(a, 1 + b, chance.integers(4), chance.random(), b) for a in range(9) for b in range(9)], [0] * 9)
    lattice = GraphSearch(graph)(chance.normal(size=(200, 9)), WIDE).lattice
    result = determinize(lattice, WEIGHTS, 1000, memory_limit=1)
    assert "would blow up" in caplog.text
    assert costs_of(result, [best_path(result, WEIGHTS)]) == pytest.approx(
        costs_of(lattice, [best_path(lattice, WEIGHTS)]), abs=1e-2
    )


def test_n_best_lists_equal_brute_force():
    for lattice, expected in cases():
        found = costs_of(lattice, n_best(lattice, WEIGHTS, 6))
        assert list(found.values()) == pytest.approx(sorted(expected.values())[:6], abs=1e-3)
        assert found == pytest.approx({words: expected[words] for words in found}, abs=1e-3)


def test_the_oracle_equals_brute_force_even_if_words_are_scored_as_several():
    chance = np.random.default_rng(0)
    for lattice, expected in cases():
        spellings = {word: chance.choice(list("abc"), chance.integers(3)).tolist() for word in (1, 2, 3)}
        truth = chance.choice(list("abc"), chance.integers(7)).tolist()
        sentences = [[part for word in words for part in spellings[word]] for words in expected]
        nearest = min(count_errors(truth, words).errors for words in sentences)
        assert oracle_errors(lattice, truth, spellings.get, WEIGHTS) == nearest


def test_the_oracle_of_hours_follows_the_best_path():
    """Every tenth word is missing from its slot, and the reference has 80 more words in its middle."""
    truth = np.random.default_rng(0).integers(1, 500, 30_000).tolist()
    lattice = sausage([{999: 0.6, 998: 0.4} if n % 10 == 0 else {999: 0.2, word: 0.8} for n, word in enumerate(truth)])
    said = [*truth[:15_005], *[777] * 80, *truth[15_005:]]
    assert oracle_errors(lattice, said, lambda word: [word], WEIGHTS) == 3000 + 80


def test_rescoring_swaps_one_lm_for_another_on_every_path():
    chance = np.random.default_rng(0)
    text = [chance.choice(["one", "two", "three"], chance.integers(6)).tolist() for _ in range(30)]
    old, new = train_kneser_ney(text[:5], 2), train_kneser_ney(text, 4)

    def cost(model, words):
        return -math.log(10) * perplexity(model, [[WORDS[word] for word in words]])["log10_prob"]

    for lattice, before in cases():
        rescored = Rescorer(WORDS, old, new)(determinize(lattice, WEIGHTS, 1000), WEIGHTS)
        expected = {words: value + 0.8 * (cost(new, words) - cost(old, words)) for words, value in before.items()}
        assert costs_of(rescored, all_paths(rescored)) == pytest.approx(expected, abs=1e-3)


def test_an_archive_gives_back_what_was_written_and_no_truncation_passes(tmp_path):
    lattices = {f"u{n}": determinize(lattice, WEIGHTS, 5) for n, (lattice, _) in enumerate(cases())}
    (tmp_path / "lat").write_bytes(b"".join(lattice_entry(*entry) for entry in lattices.items()))
    for (key, found), (name, written) in zip(read_lattices(tmp_path / "lat"), lattices.items(), strict=True):
        assert key == name and costs_of(found, all_paths(found)) == costs_of(written, all_paths(written))
    whole = lattice_entry("key", sausage([{1: 0.5, 2: 0.5}]))
    for size in range(1, len(whole)):
        (tmp_path / "lat").write_bytes(whole[:size])
        with pytest.raises(InputError, match="cut short"):
            list(read_lattices(tmp_path / "lat"))


def test_mbr_takes_the_words_that_most_paths_share():
    """The best sentence is 1 1, but the two others agree on a 2 at the start."""
    rows = [(0, 1, 1, 0.4), (0, 2, 2, 0.6), (1, 3, 1, 1), (2, 3, 2, 0.5), (2, 3, 3, 0.5), (3, 4, 0, 1)]
    lattice = Lattice(np.array([(*row[:3], -math.log(row[3]), 0, 0, 0) for row in rows], ARC), np.zeros(0, "i4"), 5)
    for minimise_risk, expected in [(False, [(1, 0.4), (1, 0.4)]), (True, [(2, 0.6), (1, 0.4)])]:
        slots = confusion_network(lattice, Weights(1), 1, minimise_risk)
        assert [(slot.word, round(slot.confidence, 4)) for slot in slots if slot.word] == expected


def test_a_long_lattice_keeps_its_posteriors():
    probabilities = np.random.default_rng(0).uniform(0.6, 0.99, 1000)
    lattice = sausage([{1 + 2 * n: p, 2 + 2 * n: 1 - p} for n, p in enumerate(probabilities)])
    found = [slot.confidence for slot in confusion_network(lattice, Weights(1), 1) if slot.word]
    assert found == pytest.approx(probabilities, abs=1e-4)


def test_calibration_finds_how_often_words_are_right():
    chance = np.random.default_rng(0)
    claimed = chance.uniform(0.02, 0.98, 20_000)
    truth = Calibration(0.5, -1)
    fitted = Calibration.fit(claimed.tolist(), [chance.random() < truth(each) for each in claimed])
    assert fitted == pytest.approx(truth, abs=0.05)
    assert Calibration.fit([], []) == (1, 0)


def test_a_keywords_posteriors_add_up_to_its_expected_count(tmp_path):
    search = KeywordSearch(["ONE", "two three", "three three"], LatticeLang(WORDS, tmp_path, None, False), WEIGHTS)
    slots = np.random.default_rng(0).dirichlet([1, 1, 1], 6)
    lattice = sausage([dict(enumerate(slot, 1)) for slot in slots])
    weights = {words: math.exp(-cost) for words, cost in costs_of(lattice, all_paths(lattice)).items()}
    expected, found = Counter(), Counter()
    for words, weight in weights.items():
        pairs = list(pairwise(words))
        for keyword, count in {"ONE": words.count(1), "two three": pairs.count((2, 3))}.items():
            expected[keyword] += count * weight / sum(weights.values())
    for keyword, start, end, posterior in search(lattice):
        found[keyword] += posterior
        assert start % 10 == 0 and end - start == 10 * len(keyword.split())
    assert {keyword: found[keyword] for keyword in expected} == pytest.approx(expected, abs=1e-4)


def test_a_keyword_is_found_across_pieces_but_not_inside_a_word(tmp_path):
    lang = LatticeLang({1: "a￭", 2: "b", 3: "ab", 4: "x￭", 5: "x"}, tmp_path, None, False)
    lattice = sausage([{4: 0.25, 5: 0.75}, {1: 1}, {2: 0.8, 5: 0.2}])
    assert KeywordSearch(["ab"], lang, Weights(1))(lattice) == [("ab", 10, 30, pytest.approx(0.6))]


def test_the_term_weighted_value_follows_its_definition():
    said = [ReferenceOccurrence("a", "u", 1, 2), ReferenceOccurrence("a", "u", 9, 10), ReferenceOccurrence("b", "v")]
    hits = [Hit("a", "u", 2, 2.8, 0.9), Hit("a", "u", 1, 2, 0.8), Hit("b", "v", 5, 6, 0.3), Hit("c", "v", 0, 1, 1)]
    value = term_weighted_value(hits, [True, True, False, True], said, 10_002)
    assert value.actual == pytest.approx(1 - (0.5 + 999.9 / 10_000 + 1) / 2)
    assert value[1:] == (pytest.approx(value.actual + 0.5), 0.3, 2, 1, 1, 2)


def test_a_words_confidence_is_its_posterior():
    graph = graph_of([(0, 1, 1, 0, 1), (0, 2, 2, 0, 1), (1, 3, 3, 0, 2)], [np.inf, np.inf, 0])
    decoder = GraphDecoder(graph, WIDE)
    timed = decoder.timed(decoder.search(np.log([[0.6, 0.2, 0.2]] * 2), Weights(1)), Weights(1))
    assert [(word.word, word.confidence) for word in timed] == [
        ("one", pytest.approx(0.75)),
        ("three", pytest.approx(0.99)),
    ]


def test_skipped_blanks_still_part_equal_words_and_keep_their_times():
    graph = graph_of([(0, 1, 0, 0, 0), (0, 2, 1, 0, 1), (1, 2, 0, 0, 1), (1, 1, 0, 0, 0)], [0, 0])
    scores = np.log(np.array([[0.9999, 0.0001], [0.0001, 0.9999]])[[0, 0, 0, 1, 0, 0, 0, 1, 0]])
    decoder = GraphDecoder(graph, UNLIMITED, blanks=BlankOptions(skip_above=0.999))
    found = decoder.search(scores, Weights(1))
    assert [(word.word, word.start) for word in decoder.timed(found, Weights(1))] == [("one", 3), ("one", 7)]


def test_memory_follows_the_lattice_not_the_search():
    """Each frame has 2,500 links, and there are 20,000 frames."""
    chance = np.random.default_rng(0)
    graph = graph_of([(a, 1 + b, 0, chance.random(), b) for a in range(50) for b in range(50)], np.zeros(50))
    search = GraphSearch(graph, 10_000)
    lattice, _ = search(chance.normal(size=(20_000, 50)), UNLIMITED._replace(lattice_beam=0.1))
    assert len(lattice.arcs) >= 20_000 and len(search._links) < 10 * len(lattice.arcs)
