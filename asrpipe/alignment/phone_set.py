"""The phone set of a flat start, and the HMMs that a decision tree makes of it."""

from collections.abc import Sequence

import numpy as np

from asrpipe.errors import InputError
from asrpipe.kaldi.transition_model import Hmm, HmmState, TransitionModel
from asrpipe.kaldi.tree import PDF_CLASS, Node, TableNode, Tree, leaves
from asrpipe.lang.hmms import POSITIONS, Hmms
from asrpipe.lang.units import BLANK, WORD_END, Units

MAX_UNITS = 1000  # each has states of its own, and the work of tying them grows with the square of their number
SILENCE = 1  # the phone id of the optional silence between words
LEFT, CENTRE, RIGHT = range(3)  # the places in a triphone, which are the keys that the tree asks about

_FINAL_STATE = HmmState(-1, -1, targets=())
THREE_STATES: Hmm = (HmmState(0, 0, (0, 1)), HmmState(1, 1, (1, 2)), HmmState(2, 2, (2, 3)), _FINAL_STATE)
"""A left-to-right HMM, in which each state either loops or goes on to the next."""
TWO_STATES: Hmm = (HmmState(0, 0, (0, 1, 2)), HmmState(1, 1, (1, 2)), _FINAL_STATE)
"""The HMM for a lower frame rate. Its second state may be skipped, so that a phone can last a single frame."""


def check_num_units(units: Units) -> None:
    """Refuse more units than a flat start can take as its phones."""
    num_units = len(set(units.symbols) - {BLANK, WORD_END})
    if num_units > MAX_UNITS:
        raise InputError(
            f"a flat start takes at most {MAX_UNITS:,} phones, but there are {num_units:,} {units.kind} units. Use a "
            "CTC model, such as the config 'ctc', or a lang.lexicon that spells the words in fewer phones."
        )


class PhoneSet:
    """The phones of a flat start: optional silence, and each base phone in each of the four word positions.

    The base phones are silence and the given units. The phone ids are 0 for the edge of an utterance, 1 for optional
    silence, and then SIL_B, SIL_E, SIL_I, SIL_S, AA_B, and so on. The first two count as the base phone silence.
    """

    def __init__(self, units: Units, hmm: Hmm = THREE_STATES) -> None:
        self.units = units
        self.hmm = hmm
        self.num_states = len(hmm) - 1  # of each phone, without the final one
        symbols = [symbol for symbol in units.symbols[1:] if symbol != WORD_END]  # without the CTC blank
        silence = next((symbol for symbol in symbols if symbol.lower() == "sil"), "SIL")
        self.base_names = [silence, *(symbol for symbol in symbols if symbol != silence)]
        num_bases = len(self.base_names)
        # These three are indexed by phone id. `bases` holds indices into `base_names`, and `positions` into POSITIONS.
        self.names = ["<eps>", silence, *(name + position for name in self.base_names for position in POSITIONS)]
        self.bases = np.append([0, 0], np.repeat(np.arange(num_bases), len(POSITIONS)))
        self.positions = np.append([0, 0], np.tile(np.arange(len(POSITIONS)), num_bases))

    def monophones(self) -> Hmms:
        """Return context-independent HMMs, with one pdf for each state of each base phone."""
        return self.hmms(range(self.num_states * len(self.base_names)))

    def hmms(self, roots: Sequence[Node]) -> Hmms:
        """Return the HMMs in which a state of a base phone has the subtree `roots[num_states * base + state]`."""
        subtrees_of_phone = {}
        for phone in range(SILENCE, len(self.names)):
            first_root = self.num_states * self.bases[phone]
            subtrees_of_phone[phone] = list(roots[first_root : first_root + self.num_states])

        # The tree asks for the central phone, then for the HMM state, and then what the subtree asks.
        state_tables = [TableNode(PDF_CLASS, subtrees) for subtrees in subtrees_of_phone.values()]
        phone_table = TableNode(CENTRE, [None, *state_tables])  # phone 0 has no HMM
        tree = Tree(width=3, centre=CENTRE, root=phone_table)

        transition_states = [
            (phone, state, pdf, pdf)  # the forward transition and the self-loop share their pdf
            for phone, subtrees in subtrees_of_phone.items()
            for state, subtree in enumerate(subtrees)
            for pdf in sorted(leaves(subtree))
        ]
        topology = dict.fromkeys(subtrees_of_phone, self.hmm)
        return Hmms(
            TransitionModel(topology, transition_states), tree, dict(enumerate(self.names)), SILENCE, self.units
        )
