"""A transcript's graph in which words may be missing, and other speech may come between them.

Before each word, and after the last, there is a gap state. A path pays to enter one. In it, it may listen to anything
for any time, and may go on to later gaps for nothing, which skips their words.
"""

from collections.abc import Sequence

import numpy as np

from asrpipe.alignment.aligner import TrainingGraph
from asrpipe.kaldi.fst import Fst, make_arcs, make_fst
from asrpipe.lang.arc_list import EPSILON


def with_gaps(graph: TrainingGraph, entry_costs: Sequence[float], filler_label: int) -> Fst:
    """`entry_costs` has a cost for each gap. The gaps read `filler_label`."""
    fst = graph.fst
    sources = np.repeat(np.arange(len(fst.states)), fst.states["arcs"])
    gaps = len(fst.states) + np.arange(len(entry_costs))

    # The arcs into a word's first phone. A gap offers them too, and can be entered wherever one of them begins.
    word_begun = np.array([_word_begun_by(number, graph) for number in range(len(graph.nodes))])[fst.arcs["output"]]
    is_entry = word_begun >= 0
    _, distinct = np.unique(fst.arcs["target"][is_entry], return_index=True)
    exits = fst.arcs[is_entry][distinct]
    exit_sources = gaps[word_begun[is_entry][distinct]]
    finals = np.flatnonzero(np.isfinite(fst.states["final"]))
    before_words = np.unique([sources[is_entry], word_begun[is_entry]], axis=1)
    entry_sources, entered = np.hstack([before_words, [finals, np.full(len(finals), len(gaps) - 1)]])

    entries = make_arcs(EPSILON, EPSILON, np.array(entry_costs)[entered], gaps[entered])
    fillers = make_arcs(filler_label, EPSILON, 0, gaps)
    skips = make_arcs(EPSILON, EPSILON, 0, gaps[1:])
    final_costs = np.concatenate([fst.states["final"], np.full(len(gaps) - 1, np.inf), [0]])
    all_sources = np.concatenate([sources, exit_sources, entry_sources, gaps, gaps[:-1]])
    return make_fst(fst.start, final_costs, all_sources, np.concatenate([fst.arcs, exits, entries, fillers, skips]))


def _word_begun_by(number: int, graph: TrainingGraph) -> int:
    """The word whose first phone this node is, or -1."""
    node = graph.nodes[number]
    if node.word is None or graph.nodes[node.predecessors[0]].word == node.word:
        return -1
    return node.word
