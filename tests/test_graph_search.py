import math
from pathlib import Path

import numpy as np
import pytest
import reference

from asrpipe.decoding.graph import load_graph, make_graph
from asrpipe.decoding.graph_search import GraphSearch, SearchOptions
from asrpipe.decoding.greedy import greedy_labels
from asrpipe.decoding.grid import Grid
from asrpipe.decoding.token_passing import nth_lowest
from asrpipe.errors import InputError
from asrpipe.kaldi.fst import make_arcs, make_fst, read_fst, write_fst
from asrpipe.lattices.lattice import best_path
from asrpipe.lattices.weights import Weights

UNLIMITED = SearchOptions(beam=math.inf, max_active=10**9)
WORDS = {0: "<eps>", 1: "one", 2: "two", 3: "three"}


def graph_of(rows, finals):
    sources, *columns = map(np.array, zip(*rows, strict=True))
    return make_graph(make_fst(0, np.array(finals, float), sources, make_arcs(*columns)), WORDS, Path("test.fst"))


def random_case(seed):
    """Half the graphs have epsilon cycles; the others have words and negative weights on their epsilons."""
    chance, states, cyclic = np.random.default_rng(seed), 5, seed % 2
    rows = [(0, 3, 0, 0.0, 0)]
    for _ in range(chance.integers(5, 16)):
        source, target = chance.integers(states, size=2)
        label, word, weight = chance.integers(4), chance.integers(4) * chance.integers(2), chance.normal()
        if label == 0 and cyclic:
            word, weight = 0, max(weight, 0)
        if label or cyclic or source < target:
            rows.append((source, label, word, weight, target))
    finals = np.where(chance.random(states) < 0.6, chance.normal(size=states), np.inf)
    finals[0] = 3
    return graph_of(rows, finals), chance.normal(size=(chance.integers(6), 3)).astype(np.float32)


def words_and_cost(lattice, weights):
    path = best_path(lattice, weights)
    return tuple(lattice.words_of(path)), lattice.costs(weights)[path].sum()


@pytest.mark.parametrize("capacity", [4, 1000])
def test_an_unlimited_beam_equals_brute_force(capacity):
    for seed in range(200):
        (graph, scores), weights = random_case(seed), Weights(0.7, 0.4)
        expected = reference.all_sentences(graph.fst, scores, *weights)
        lattice, _ = GraphSearch(graph, capacity)(scores, UNLIMITED._replace(graph_scale=0.7, word_penalty=0.4))
        words, cost = words_and_cost(lattice, weights)
        assert cost == pytest.approx(min(expected.values()), abs=1e-3) == expected[words], seed


def test_a_wide_lattice_holds_the_best_path_for_any_weights():
    for seed in range(0, 200, 2):
        graph, scores = random_case(seed)
        lattice, _ = GraphSearch(graph, 8)(scores, UNLIMITED._replace(lattice_beam=1000.0))
        assert (lattice.arcs["source"] < lattice.arcs["target"]).all()
        for weights in (Weights(0.2, -1), Weights(3, 2)):
            expected = min(reference.all_sentences(graph.fst, scores, *weights).values())
            assert words_and_cost(lattice, weights)[1] == pytest.approx(expected, abs=1e-3), seed


def test_nth_lowest_equals_sorting():
    chance = np.random.default_rng(0)
    for costs in (chance.normal(size=3000), chance.integers(3, size=50), chance.exponential(size=500) ** 9):
        costs = costs.astype(np.float32)
        for rank in (0, len(costs) // 3, len(costs) - 1):
            assert nth_lowest(costs, rank, costs.min()) == np.sort(costs)[rank]


def test_pruning_follows_beam_max_active_and_min_active():
    """Word two starts 5 behind, in third place, and ends 5 ahead."""
    starts = [(0, 1, 1, 0, 1), (0, 2, 2, 0, 2), (0, 1, 3, 1, 3)]
    graph = graph_of([*starts, (1, 1, 0, 0, 1), (2, 2, 0, 0, 2), (3, 1, 0, 0, 3)], [np.inf, 0, 0, 0])
    scores = np.array([[0, -5], [0, 0], [-10, 0]], np.float32)

    def word(**options):
        return words_and_cost(GraphSearch(graph)(scores, SearchOptions(**options)).lattice, Weights(1))[0]

    assert word(beam=6.0, min_active=0) == word(beam=4.0, min_active=3) == (2,)
    assert word(beam=4.0, min_active=0) == word(beam=6.0, min_active=0, max_active=1) == (1,)
    # Its first score, kept up for one more frame, would put it 10 behind.
    assert word(beam=11.0, min_active=0, look_ahead=1.0) == (2,)
    assert word(beam=9.0, min_active=0, look_ahead=1.0) == (1,)


def test_look_ahead_changes_no_cost():
    for seed in range(50):
        graph, scores = random_case(seed)
        expected = reference.all_sentences(graph.fst, scores, 1, 0)
        lattice, _ = GraphSearch(graph)(scores, UNLIMITED._replace(look_ahead=2.0))
        assert words_and_cost(lattice, Weights(1))[1] == pytest.approx(min(expected.values()), abs=1e-3), seed


@pytest.mark.parametrize("frames", [1, 3])
def test_without_a_final_state_the_best_partial_path_is_given(frames):
    graph = graph_of([(0, 1, 1, 0, 1), (1, 1, 0, 0, 2)], [np.inf, np.inf, 0])
    lattice, complete = GraphSearch(graph)(np.zeros((frames, 1)), SearchOptions())
    assert not complete and words_and_cost(lattice, Weights(1))[0] == (1,)


def test_bad_scores_and_graphs_are_refused():
    search = GraphSearch(graph_of([(0, 2, 1, 0, 0)], [0]))
    with pytest.raises(InputError, match="frame 1 has a score that is NaN"):
        search(np.array([[0, 0], [np.nan, 0]]), SearchOptions())
    with pytest.raises(InputError, match=r"1 columns, but test\.fst reads 2"):
        search(np.zeros((2, 1)), SearchOptions())
    with pytest.raises(InputError, match="cycle of epsilon arcs"):
        graph_of([(0, 0, 0, 1, 1), (1, 0, 0, -2, 0)], [0, 0])
    with pytest.raises(InputError, match=r"word 9 is not in words\.txt"):
        graph_of([(0, 1, 9, 0, 0)], [0])


def test_openfst_reads_our_files_and_we_read_all_of_its_forms(kaldi, tmp_path):
    fst = random_case(2)[0].fst
    write_fst(tmp_path / "ours.fst", fst)
    (tmp_path / "words.txt").write_text("".join(f"{word} {number}\n" for number, word in WORDS.items()))
    for convert in (
        "fstconvert --fst_type=vector",
        "fstconvert --fst_type=const --fst_align",
        f"fstsymbols --osymbols={tmp_path}/words.txt",
    ):
        kaldi(f"{convert} {tmp_path}/ours.fst {tmp_path}/TLG.fst")
        for theirs, ours in zip(load_graph(tmp_path).fst, fst, strict=True):
            np.testing.assert_array_equal(theirs, ours)


def test_every_truncation_of_an_fst_is_refused(tmp_path):
    write_fst(tmp_path / "whole.fst", random_case(2)[0].fst)
    whole = (tmp_path / "whole.fst").read_bytes()
    for size in range(len(whole)):
        (tmp_path / "cut.fst").write_bytes(whole[:size])
        with pytest.raises(InputError, match=r"cut\.fst"):
            read_fst(tmp_path / "cut.fst")


def test_greedy_merges_repeats_unless_a_blank_parts_them():
    assert greedy_labels(np.eye(3)[[1, 1, 0, 1, 2, 2, 0]]) == [1, 1, 2]


def test_the_grid_widens_only_past_an_edge_that_is_strictly_best():
    grid = Grid.of([1, 2, 4], [0, 1, 2])
    falling = {point: int(abs(point.lm_weight - 9) + abs(point.word_penalty - 1)) for point in grid.points}
    assert grid.widened(falling) == Grid.of([1, 2, 4, 8, 16], [0, 1, 2])
    flat = dict.fromkeys(grid.points, 3)
    assert grid.widened(flat) == grid and grid.best(flat) == (2, 1)
