"""The graph of all the ways to pronounce one transcript, which Kaldi calls a training graph.

It is built in two steps: first a graph of phones, and from that an FST with the CTC topology or with HMMs. The FST
reads one input label for each frame. An arc that enters a phone has that phone's node number as its output label.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from asrpipe.kaldi.fst import Fst
from asrpipe.lang.arc_list import BLANK_LABEL, EPSILON, Arc, fst_from_arcs
from asrpipe.lang.hmms import EDGE_PHONE, Hmms, Transition

START = 0  # the node before the first phone, and the state before the first frame
CACHED_TRIPHONES = 1 << 17

Pronunciations = Mapping[tuple[int, ...], float]
"""A word's sequences of phone ids (or CTC unit ids), each with its probability."""


class PhoneNode(NamedTuple):
    """One phone of one pronunciation of a word in the transcript, or one optional silence."""

    phone: int
    word: int | None  # the word's index in the transcript; None for silence and START
    cost: float  # of entering the node; a pronunciation's cost is on its first phone
    predecessors: list[int]


class PhoneGraph(NamedTuple):
    """The phone sequences that a transcript allows. Each node comes after its predecessors, and node 0 is START."""

    nodes: list[PhoneNode]
    final_nodes: list[int]


def make_phone_graph(words: Sequence[Pronunciations], silence: int | None = None) -> PhoneGraph:
    """Chain the words' pronunciations. If a `silence` phone is given, it may come before and after each word."""
    nodes = [PhoneNode(EDGE_PHONE, word=None, cost=0.0, predecessors=[])]

    def add_path(phones: Sequence[int], word: int | None, cost: float, predecessors: list[int]) -> int:
        """Add a node for each phone, and return the number of the last."""
        for phone in phones:
            nodes.append(PhoneNode(phone, word, cost, predecessors))
            predecessors = [len(nodes) - 1]
            cost = 0.0
        return len(nodes) - 1

    def with_optional_silence(ends: list[int]) -> list[int]:
        if not silence:
            return ends
        return [*ends, add_path([silence], None, 0.0, ends)]

    ends = with_optional_silence([START])  # the nodes that the next word can follow
    for word, pronunciations in enumerate(words):
        ends = [add_path(phones, word, -math.log(probability), ends) for phones, probability in pronunciations.items()]
        ends = with_optional_silence(ends)
    return PhoneGraph(nodes, ends)


def ctc_fst(graph: PhoneGraph) -> Fst:
    """Expand a phone graph with the CTC topology. Node n has state 2n for its unit, and 2n + 1 for blanks after it."""
    unit_states = range(0, 2 * len(graph.nodes), 2)
    blank_states = range(1, 2 * len(graph.nodes), 2)
    arcs: list[Arc] = []
    for number, node in enumerate(graph.nodes):
        unit_state = unit_states[number]
        blank_state = blank_states[number]
        arcs.append((unit_state, BLANK_LABEL, EPSILON, 0.0, blank_state))
        arcs.append((blank_state, BLANK_LABEL, EPSILON, 0.0, blank_state))
        if number == START:
            continue
        label = node.phone + 1
        for previous in node.predecessors:
            arcs.append((blank_states[previous], label, number, node.cost, unit_state))
            if graph.nodes[previous].phone != node.phone:  # a repeated unit needs a blank in between
                arcs.append((unit_states[previous], label, number, node.cost, unit_state))
        arcs.append((unit_state, label, EPSILON, 0.0, unit_state))
    final_states = [state for node in graph.final_nodes for state in (unit_states[node], blank_states[node])]
    return fst_from_arcs(arcs, 2 * len(graph.nodes), START, final_states)


class HmmExpander:
    """A function that expands a phone graph with context-dependent HMMs, to an FST that reads transition-ids.

    Each node gets an HMM for each pair of neighbours that it can have. Each transition of that HMM gets an FST state,
    which is reached by taking the transition, and holds the self-loop that follows it.
    """

    def __init__(self, hmms: Hmms) -> None:
        tree = hmms.require_tree()

        @lru_cache(CACHED_TRIPHONES)
        def triphone_hmm(triphone: tuple[int, int, int]) -> tuple[Transition, ...]:
            first = 1 - tree.centre  # a narrower tree sees only a part of the triphone
            return hmms.moves(triphone[first : first + tree.width])

        self._triphone_hmm = triphone_hmm

    def __call__(self, graph: PhoneGraph) -> Fst:
        nodes = graph.nodes
        right_phones = _right_phones(graph)
        # For a node and the phone after it, the FST states in which the node is complete.
        exit_states: dict[tuple[int, int], list[int]] = defaultdict(list)
        for right in right_phones[START]:
            exit_states[START, right].append(START)

        arcs: list[Arc] = []
        num_states = 1
        for number, node in enumerate(nodes[1:], 1):
            sources_by_left_phone: dict[int, list[int]] = defaultdict(list)
            for previous in node.predecessors:
                sources_by_left_phone[nodes[previous].phone] += exit_states[previous, node.phone]
            for left, sources in sources_by_left_phone.items():
                for right in sorted(right_phones[number]):
                    hmm = list(enumerate(self._triphone_hmm((left, node.phone, right)), num_states))
                    num_states += len(hmm)
                    for state, transition in hmm:
                        if transition.source == 0:
                            arcs += [(source, transition.id, number, node.cost, state) for source in sources]
                        if transition.target is None:
                            exit_states[number, right].append(state)
                        arcs += _arcs_within_hmm(hmm, state, transition)

        final_states = [state for node in graph.final_nodes for state in exit_states[node, EDGE_PHONE]]
        return fst_from_arcs(arcs, num_states, START, final_states)


def _right_phones(graph: PhoneGraph) -> list[set[int]]:
    """Return the phones that can follow each node."""
    phones: list[set[int]] = [set() for _ in graph.nodes]
    for node in graph.nodes:
        for previous in node.predecessors:
            phones[previous].add(node.phone)
    for number in graph.final_nodes:
        phones[number].add(EDGE_PHONE)
    return phones


def _arcs_within_hmm(hmm: list[tuple[int, Transition]], state: int, transition: Transition) -> list[Arc]:
    """Return the arcs into a transition's FST state: from each transition that can precede it, and its self-loop.

    `hmm` has all transitions of the HMM, each with its FST state.
    """
    arcs = [
        (previous_state, transition.id, EPSILON, 0.0, state)
        for previous_state, previous in hmm
        if previous.target == transition.source
    ]
    if transition.loop:
        arcs.append((state, transition.loop, EPSILON, 0.0, state))
    return arcs
