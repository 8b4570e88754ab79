"""The sentences that a grammar allows, as a finite automaton over words."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from asrpipe.errors import InputError

MAX_STATES = 200_000
START, END = 0, 1


class Acceptor(NamedTuple):
    """A deterministic automaton, which starts in state 0."""

    arcs: tuple[tuple[int, str, int], ...]  # source, word, target
    finals: tuple[int, ...]
    num_states: int


class AcceptorBuilder:
    """An automaton from START to END, whose arcs may have no word. `name` is the grammar's, for messages."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._arcs: list[list[tuple[str, int]]] = [[], []]

    def new_state(self) -> int:
        self._check_size(len(self._arcs))
        self._arcs.append([])
        return len(self._arcs) - 1

    def add(self, source: int, words: list[str], target: int) -> None:
        for word in words[:-1]:
            self._arcs[source].append((word, following := self.new_state()))
            source = following
        self._arcs[source].append((words[-1] if words else "", target))

    def finish(self) -> Acceptor:
        """Determinize it. Each state of the result is a set of these."""
        subsets = [self._closure([START])]
        numbers = {subsets[0]: 0}
        arcs = []
        for source, subset in enumerate(subsets):
            targets = defaultdict(list)
            for word, target in sorted(arc for state in subset for arc in self._arcs[state] if arc[0]):
                targets[word].append(target)
            for word, states in targets.items():
                if (reached := self._closure(states)) not in numbers:
                    numbers[reached] = len(subsets)
                    subsets.append(reached)
                arcs.append((source, word, numbers[reached]))
            self._check_size(len(arcs))
        finals = tuple(number for number, subset in enumerate(subsets) if END in subset)
        if not any(finals):
            raise InputError(f"{self._name}: this grammar allows no sentence. Write at least one phrase.")
        return Acceptor(tuple(arcs), finals, len(subsets))

    def _closure(self, states: Iterable[int]) -> frozenset[int]:
        reached = set(pending := list(states))
        while pending:
            new = {target for word, target in self._arcs[pending.pop()] if not word} - reached
            reached |= new
            pending += new
        return frozenset(reached)

    def _check_size(self, size: int) -> None:
        if size > MAX_STATES:
            raise InputError(f"{self._name}: this grammar unfolds to over {MAX_STATES:,} words. Use an LM instead.")
