"""The phones of a flat start: silence, and each of the lexicon's in four word positions, with three states each."""

from collections.abc import Sequence

import numpy as np

from asrpipe.kaldi.transition_model import HmmState, TransitionModel
from asrpipe.kaldi.tree import PDF_CLASS, Node, Table, Tree, leaves
from asrpipe.lang.hmms import POSITIONS, Hmms
from asrpipe.lang.units import WORD_END, Units

STATES = 3
SILENCE = 1
_HMM = (*(HmmState(state, state, (state, state + 1)) for state in range(STATES)), HmmState(-1, -1, ()))


class Inventory:
    """Its arrays go by phone number. Phone 0, the edge of an utterance, counts as silence."""

    def __init__(self, units: Units) -> None:
        self.units = units
        spoken = [symbol for symbol in units.symbols[1:] if symbol != WORD_END]
        silence = next((symbol for symbol in spoken if symbol.lower() == "sil"), "SIL")
        self.base_names = [silence, *(symbol for symbol in spoken if symbol != silence)]
        self.names = ["<eps>", silence, *(name + position for name in self.base_names for position in POSITIONS)]
        self.bases = np.append([0, 0], np.repeat(np.arange(len(self.base_names)), len(POSITIONS)))
        self.positions = np.append([0, 0], np.tile(np.arange(len(POSITIONS)), len(self.base_names)))

    def monophones(self) -> Hmms:
        return self.hmms(range(STATES * len(self.base_names)))

    def hmms(self, roots: Sequence[Node]) -> Hmms:
        """`roots` has a tree for each state of each base phone."""
        by_base = [list(roots[first : first + STATES]) for first in range(0, len(roots), STATES)]
        phones = dict(enumerate(self.bases.tolist()[1:], 1))
        tree = Tree(3, 1, Table(1, [None, *(Table(PDF_CLASS, by_base[base]) for base in phones.values())]))
        tuples = [
            (phone, state, pdf, pdf)
            for phone, base in phones.items()
            for state, root in enumerate(by_base[base])
            for pdf in sorted(leaves(root))
        ]
        model = TransitionModel(dict.fromkeys(phones, _HMM), tuples)
        return Hmms(model, tree, dict(enumerate(self.names)), SILENCE, self.units)
