"""The HMMs of a hybrid system, whether Kaldi made them or our flat start."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from asrpipe.errors import InputError, check_version
from asrpipe.files import read_json, write_json
from asrpipe.kaldi.tokens import TokenReader
from asrpipe.kaldi.transition_model import TransitionModel, parse_transition_model
from asrpipe.kaldi.tree import Tree, parse_tree
from asrpipe.lang.pieces import continues
from asrpipe.lang.units import WORD_END, Units

HMMS_VERSION = 1
HMMS_FILE = "hmms.json"
EDGE_PHONE = 0  # the neighbour of the first and the last phone of an utterance
POSITIONS = ("_B", "_E", "_I", "_S")  # Kaldi's marks of a phone's position in its word: begin, end, internal, singleton
# By whether a phone is the first of its word, and whether it is the last.
_MARK_OF_PLACE = {(True, False): "_B", (False, True): "_E", (False, False): "_I", (True, True): "_S"}
_POSITION_MARK = re.compile(r"(?<=.)_[BEIS]$")

PronunciationCounts = dict[str, dict[tuple[int, ...], int]]  # by word, and by its phone ids


class Transition(NamedTuple):
    """A transition from one state of a phone's HMM to another.

    As in Kaldi's graphs, the self-loop of the source state comes after the transition, not before it.
    """

    id: int  # the transition-id
    loop: int  # the transition-id of the source state's self-loop, or 0 if it has none
    source: int
    target: int | None  # None leaves the phone


def without_position(phone: str) -> str:
    """Return the phone without its word-position mark: `AH_B` becomes `AH`."""
    return _POSITION_MARK.sub("", phone)


def _reestimated(
    probabilities: Mapping[tuple[int, ...], float], counts: Mapping[tuple[int, ...], int]
) -> dict[tuple[int, ...], float]:
    """The lexicon's probabilities smooth the counts. As in Kaldi, the likeliest pronunciation then costs nothing."""
    smoothed = {phones: counts.get(phones, 0) + probability for phones, probability in probabilities.items()}
    return {phones: count / max(smoothed.values()) for phones, count in smoothed.items()}


@dataclass(frozen=True)
class Hmms:
    """A hybrid system without its acoustic model: the transition model, the decision tree, phones and lexicon."""

    model: TransitionModel
    tree: Tree | None
    """None if the Kaldi folder had none. Only building a graph needs it."""
    phones: dict[int, str]
    """The name of each phone id."""
    silence: int
    """The phone that may come between words."""
    spelling: Units
    """The units that give the phones of words, without position marks."""
    subsampling: int = 1
    """The number of feature frames for each HMM frame."""
    counts: np.ndarray = field(default_factory=lambda: np.zeros(0))
    """The number of training frames of each transition-id."""
    pronunciation_counts: PronunciationCounts = field(default_factory=dict)
    """How often the training set has each pronunciation. It is kept apart from the lexicon, which may change."""

    @cached_property
    def _phone_ids(self) -> dict[str, int]:
        """The id of each phone that has an HMM."""
        return {name: phone for phone, name in self.phones.items() if phone in self.model.topology}

    def pronunciations(self, word: str, is_continuation: bool = False) -> dict[tuple[int, ...], float]:
        """Return the word's pronunciations as phone ids, with their probabilities.

        Those with a phone that has no HMM are left out. The word may be an LM's piece of one, and `is_continuation`
        says that it is not the first.
        """
        pronunciations = {}
        for symbols, probability in self.spelling.pronunciations(word).items():
            letters = [symbol for symbol in symbols if symbol != WORD_END]
            phones = self._to_phone_ids(letters, begins_word=not is_continuation, ends_word=not continues(word))
            if phones and 0 not in phones:
                pronunciations[phones] = probability
        if counts := self.pronunciation_counts.get(word):
            return _reestimated(pronunciations, counts)
        return pronunciations

    def _to_phone_ids(self, symbols: Sequence[str], begins_word: bool, ends_word: bool) -> tuple[int, ...]:
        """Look up each phone of a word with its position mark, and then without. One that has no HMM gets 0."""
        last = len(symbols) - 1
        marks = [_MARK_OF_PLACE[begins_word and index == 0, ends_word and index == last] for index in range(last + 1)]
        ids = self._phone_ids
        return tuple(ids.get(symbol + mark) or ids.get(symbol, 0) for symbol, mark in zip(symbols, marks, strict=True))

    def require_tree(self) -> Tree:
        """Return the tree, or raise an InputError if there is none or its context is wider than a triphone's."""
        if self.tree is not None:
            left_context = self.tree.centre
            right_context = self.tree.width - self.tree.centre - 1
            if left_context <= 1 and right_context <= 1:
                return self.tree
        raise InputError(
            "building a graph for these HMMs needs Kaldi's 'tree' in align.kaldi_dir, with at most one phone of "
            "context on each side. Add it, or decode with a ready lang.graph."
        )

    def moves(self, window: tuple[int, ...]) -> tuple[Transition, ...]:
        """Return the transitions of a phone's HMM in context, in the order of their source states.

        `window` holds the phone and its neighbours, and has the tree's width.
        """
        assert self.tree
        phone = window[self.tree.centre]
        hmm = self.model.topology[phone]
        final_state = len(hmm) - 1
        transitions = []
        for source, state in enumerate(hmm[:final_state]):
            forward_pdf = self.tree.pdf(window, state.forward_pdf_class)
            loop_pdf = forward_pdf
            if state.self_loop_pdf_class != state.forward_pdf_class:  # as in chain models
                loop_pdf = self.tree.pdf(window, state.self_loop_pdf_class)
            transition_state: Any = (phone, source, forward_pdf, loop_pdf)
            first_id = self.model.first_ids.get(transition_state)
            if first_id is None:
                raise InputError("the tree gives a pdf that final.mdl lacks. Take both from the same Kaldi folder.")
            # A state's transition-ids are consecutive, in the order of its targets.
            loop_id = first_id + state.targets.index(source) if source in state.targets else 0
            for transition_id, target in enumerate(state.targets, first_id):
                if target != source:
                    next_state = target if target < final_state else None
                    transitions.append(Transition(transition_id, loop_id, source, next_state))
        return tuple(transitions)

    def as_dict(self) -> dict[str, Any]:
        stored = {
            "version": HMMS_VERSION,
            "model": self.model.as_text(),
            "tree": self.tree.as_text() if self.tree else None,
            "phones": {name: phone for phone, name in self.phones.items()},
            "silence": self.silence,
            "spelling": self.spelling.as_dict(),
            "subsampling": self.subsampling,
            "counts": self.counts.tolist(),
        }
        if self.pronunciation_counts:  # without them, the hashes that stored experiments hold stay the same
            stored["pronunciation_counts"] = {
                word: [[list(phones), count] for phones, count in counts.items()]
                for word, counts in self.pronunciation_counts.items()
            }
        return stored

    @classmethod
    def from_dict(cls, stored: dict[str, Any], place: object = "the HMMs") -> Self:
        """Rebuild the HMMs from `as_dict`. `place` names their source in an error about the version."""
        check_version(stored["version"], HMMS_VERSION, place)
        return cls(
            model=parse_transition_model(TokenReader(stored["model"].encode())),
            tree=parse_tree(TokenReader(stored["tree"].encode())) if stored["tree"] else None,
            phones={phone: name for name, phone in stored["phones"].items()},
            silence=stored["silence"],
            spelling=Units.from_dict(stored["spelling"]),
            subsampling=stored["subsampling"],
            counts=np.array(stored["counts"]),
            pronunciation_counts={
                word: {tuple(phones): count for phones, count in counts}
                for word, counts in stored.get("pronunciation_counts", {}).items()
            },
        )

    def save(self, folder: Path) -> None:
        write_json(folder / HMMS_FILE, self.as_dict())

    @classmethod
    def load(cls, folder: Path) -> Self:
        path = folder / HMMS_FILE
        return cls.from_dict(read_json(path), path)
