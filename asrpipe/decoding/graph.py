"""A graph folder, loaded and checked so that the search can trust it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from asrpipe.decoding.graph_words import check_words
from asrpipe.errors import InputError
from asrpipe.files import read_lines
from asrpipe.jit import kernel
from asrpipe.kaldi.fst import Fst, read_fst
from asrpipe.kaldi.graph_dir import graph_file
from asrpipe.kaldi.tables import read_symbols
from asrpipe.kaldi.transition_model import TransitionModel

MAX_LABELS = 1 << 24
ARCS_CHECKED = 100_000


@dataclass(frozen=True)
class Graph:
    """A decoding graph, with its words and the score column that each input label reads."""

    fst: Fst
    columns: np.ndarray
    words: dict[int, str]
    path: Path

    @cached_property
    def width(self) -> int:
        """The number of score columns that it needs."""
        return int(self.columns.max()) + 1


def load_graph(folder: Path, columns: np.ndarray | None = None) -> Graph:
    """Load a graph folder. Without `columns`, input label n reads column n - 1."""
    path = graph_file(folder)
    return make_graph(read_fst(path), read_symbols(folder / "words.txt"), path, columns)


def load_hmm_graph(folder: Path, model: TransitionModel, columns: np.ndarray) -> Graph:
    """Load an HCLG, and check it against the transition model that it is used with."""
    stated = folder / "num_pdfs"
    advice = (
        "Use a model and a graph of one system. If an experiment's own graph was rebuilt for changed data, undo that "
        "change and run it again."
    )
    if graph_file(folder).name != "HCLG.fst":
        raise InputError(f"{folder}: TLG.fst is for CTC, but this is a hybrid model. Give a folder with HCLG.fst.")
    if stated.exists() and (pdfs := [line for _, line in read_lines(stated)]) != [str(model.num_pdfs)]:
        raise InputError(
            f"{stated}: the graph is for {' '.join(pdfs)} pdfs, but the model has {model.num_pdfs}. {advice}"
        )
    graph = load_graph(folder, columns)
    arcs = graph.fst.arcs[:ARCS_CHECKED]
    loops = np.flatnonzero(model.is_self_loop[arcs["input"]])
    if (arcs["target"][loops] != _source_states(graph.fst.states, loops)).any():
        raise InputError(f"{graph.path}: its self-loops are not the model's, so it is for another tree. {advice}")
    return graph


def make_graph(fst: Fst, words: dict[int, str], path: Path, columns: np.ndarray | None = None) -> Graph:
    highest = int(fst.arcs["input"].max())
    if words.get(highest) == "#0" and _is_word_acceptor(fst):
        raise InputError(f"{path}: this is a language model's G.fst, which reads words. Give a graph built from it.")
    if highest >= (MAX_LABELS if columns is None else len(columns)):
        raise InputError(f"{path}: the input label {highest} is not in the model. This graph is for another one.")
    if columns is None:
        columns = np.maximum(np.arange(highest + 1) - 1, 0)
    outputs = fst.arcs["output"]
    check_words(set(np.unique(outputs[outputs > 0]).tolist()), words, path)
    fst = read_only(fst)
    if _has_harmful_epsilon_cycle(fst.states, fst.arcs):
        raise InputError(
            f"{path}: a cycle of epsilon arcs has a negative weight or a word on it, so no best path exists. "
            "Build the graph again."
        )
    return Graph(fst, columns.astype(np.uint32), words, path)


def _is_word_acceptor(fst: Fst) -> bool:
    """Whether each arc that outputs a word also reads that word's number."""
    word_arcs = fst.arcs[fst.arcs["output"] > 0]
    return np.array_equal(word_arcs["input"], word_arcs["output"])


def read_only(fst: Fst) -> Fst:
    """Mapped and built arrays must look alike to numba, or it compiles everything twice."""
    views = fst.states.view(), fst.arcs.view()
    for view in views:
        view.flags.writeable = False
    return Fst(int(fst.start), *views)


def _source_states(states: np.ndarray, arc_numbers: np.ndarray) -> np.ndarray:
    return np.searchsorted(states["first_arc"], arc_numbers, "right") - 1


def _has_harmful_epsilon_cycle(states: np.ndarray, arcs: np.ndarray) -> bool:
    """Whether an epsilon arc that lies both after and before a cycle of them has a negative weight or a word."""
    epsilons = np.flatnonzero(arcs["input"] == 0)
    sources = _source_states(states, epsilons)
    targets = arcs["target"][epsilons].astype(np.int64)
    cyclic = np.flatnonzero(_after_a_cycle(sources, targets, len(states)))
    cyclic = cyclic[np.argsort(targets[cyclic])]
    cyclic = cyclic[_after_a_cycle(targets[cyclic], sources[cyclic], len(states))]
    suspects = arcs[epsilons[cyclic]]
    return bool((suspects["weight"] < 0).any() or suspects["output"].any())


@kernel
def _after_a_cycle(sources: np.ndarray, targets: np.ndarray, states: int) -> np.ndarray:
    """The arcs, sorted by source, that remain when states that no arc enters are removed over and over."""
    in_degree = np.zeros(states, np.int32)
    first_out = np.zeros(states, np.int32)
    for arc in range(len(sources) - 1, -1, -1):
        in_degree[targets[arc]] += 1
        first_out[sources[arc]] = arc
    remains = np.ones(len(sources), np.bool_)
    free = [state for state in range(states) if not in_degree[state]]
    while free:
        state = free.pop()
        arc = first_out[state]
        while arc < len(sources) and sources[arc] == state:
            remains[arc] = False
            in_degree[targets[arc]] -= 1
            if not in_degree[targets[arc]]:
                free.append(targets[arc])
            arc += 1
    return remains
