"""All the ways to say one transcript, as a graph for the search. An arc's output label is the phone it enters."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from math import log as ln
from typing import NamedTuple

import numpy as np

from asrpipe.kaldi.fst import Fst, make_arcs, make_fst
from asrpipe.lang.hmms import Hmms

START = 0  # the node before the first phone, and the state before the first frame
BLANK_LABEL = 1
Variants = Mapping[tuple[int, ...], float]
Row = tuple[int, int, int, float, int]  # source, input, output, cost, target


class Node(NamedTuple):
    phone: int
    word: int | None  # its place in the transcript; None for silence
    cost: float
    follows: list[int]


class Transcript(NamedTuple):
    nodes: list[Node]
    ends: list[int]


def make_transcript(words: Sequence[Variants], silence: int = 0) -> Transcript:
    nodes, ends = [Node(0, None, 0.0, [])], [START]

    def add(phones: Sequence[int], word: int | None, cost: float) -> int:
        for place, phone in enumerate(phones):
            nodes.append(Node(phone, word, 0.0, [len(nodes) - 1]) if place else Node(phone, word, cost, ends))
        return len(nodes) - 1

    for number in range(len(words) + 1):
        if silence:
            ends = [*ends, add([silence], None, 0.0)]
        if number < len(words):
            ends = [add(phones, number, -ln(probability)) for phones, probability in words[number].items()]
    return Transcript(nodes, ends)


def ctc_graph(transcript: Transcript) -> Fst:
    """Node n has state 2n for its unit, and 2n + 1 for the blanks after it."""
    rows: list[Row] = []
    for number, node in enumerate(transcript.nodes):
        unit, blank = 2 * number, 2 * number + 1
        rows += [(unit, BLANK_LABEL, 0, 0.0, blank), (blank, BLANK_LABEL, 0, 0.0, blank)]
        sources = [2 * before + 1 for before in node.follows]
        sources += [2 * before for before in node.follows if transcript.nodes[before].phone != node.phone]
        rows += [(source, node.phone + 1, number, node.cost, unit) for source in sources]
        rows += [(unit, node.phone + 1, 0, 0.0, unit)] if number else []
    return _as_fst(rows, 2 * len(transcript.nodes), [2 * end + blank for end in transcript.ends for blank in (0, 1)])


def hmm_grapher(hmms: Hmms) -> Callable[[Transcript], Fst]:
    """Each phone gets an HMM for each pair of neighbours that it can have, and each move of that HMM a state."""
    tree = hmms.require_tree()
    moves_of = lru_cache(1 << 17)(lambda window: hmms.moves(window[1 - tree.centre :][: tree.width]))

    def graph(transcript: Transcript) -> Fst:
        nodes = transcript.nodes
        rights = defaultdict(set, {end: {0} for end in transcript.ends})
        for node in nodes:
            for before in node.follows:
                rights[before].add(node.phone)
        exits = defaultdict(list, {(START, phone): [START] for phone in rights[START]})  # by node and next phone
        rows: list[Row] = []
        states = 1
        for number, node in enumerate(nodes[1:], 1):
            ways_in: dict[int, list[int]] = defaultdict(list)
            for before in node.follows:
                ways_in[nodes[before].phone] += exits[before, node.phone]
            for left, entries in ways_in.items():
                for right in sorted(rights[number]):
                    moves = list(enumerate(moves_of((left, node.phone, right)), states))
                    states += len(moves)
                    for state, move in moves:
                        rows += [(s, move.id, number, node.cost, state) for s in entries if move.source == 0]
                        rows += [(s, move.id, 0, 0.0, state) for s, other in moves if other.target == move.source]
                        rows += [(state, move.loop, 0, 0.0, state)] if move.loop else []
                        exits[number, right] += [state] if move.target is None else []
        return _as_fst(rows, states, [state for end in transcript.ends for state in exits[end, 0]])

    return graph


def _as_fst(rows: list[Row], states: int, final_states: list[int]) -> Fst:
    finals = np.full(states, np.inf)
    finals[final_states] = 0
    sources, *columns = zip(*rows, strict=True)
    return make_fst(START, finals, np.array(sources), make_arcs(*columns))
