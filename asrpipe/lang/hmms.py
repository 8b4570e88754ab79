"""The HMMs of a hybrid system, whether Kaldi made them or our flat start."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from asrpipe.errors import InputError, check_version
from asrpipe.files import read_json, write_json
from asrpipe.kaldi.tokens import Tokens
from asrpipe.kaldi.transition_model import TransitionModel, parse_transition_model
from asrpipe.kaldi.tree import Tree, parse_tree
from asrpipe.lang.units import WORD_END, Units

HMMS_VERSION = 1
POSITIONS = ("_B", "_E", "_I", "_S")
_POSITION = re.compile(r"(?<=.)_[BEIS]$")


class Move(NamedTuple):
    """A transition from one state of an HMM to another. As in Kaldi's graphs, the first one's self-loop follows it."""

    id: int
    loop: int  # 0 if there is none
    source: int
    target: int | None  # None leaves the phone


def without_position(phone: str) -> str:
    return _POSITION.sub("", phone)


@dataclass(frozen=True)
class Hmms:
    model: TransitionModel
    tree: Tree | None
    phones: dict[int, str]
    silence: int
    """The phone that may come between words."""
    spelling: Units
    """Gives the phones of words, without position marks."""
    subsampling: int = 1
    """Feature frames for each HMM frame."""
    counts: np.ndarray = field(default_factory=lambda: np.zeros(0))
    """The training frames of each transition-id."""

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {phone: number for number, phone in self.phones.items() if number in self.model.topology}

    def pronunciations(self, word: str) -> dict[tuple[int, ...], float]:
        """As phone numbers. Those with a phone that has no HMM are left out."""
        variants = self.spelling.pronunciations(word).items()
        numbered = ((self._numbered([s for s in symbols if s != WORD_END]), p) for symbols, p in variants)
        return {phones: probability for phones, probability in numbered if phones and all(phones)}

    def _numbered(self, symbols: Sequence[str]) -> tuple[int, ...]:
        marks = ["_S"] if len(symbols) == 1 else ["_B", *["_I"] * (len(symbols) - 2), "_E"]
        number = self._numbers.get
        return tuple(number(symbol + mark) or number(symbol, 0) for symbol, mark in zip(symbols, marks, strict=False))

    def require_tree(self) -> Tree:
        if self.tree is None or self.tree.centre > 1 or self.tree.width - self.tree.centre > 2:
            raise InputError(
                "building a graph for these HMMs needs Kaldi's 'tree' in align.kaldi_dir, with at most one phone of "
                "context on each side. Add it, or decode with a ready lang.graph."
            )
        return self.tree

    def moves(self, window: tuple[int, ...]) -> tuple[Move, ...]:
        """The HMM of the central phone in a window of the tree's width."""
        assert self.tree
        phone, moves = window[self.tree.centre], []
        hmm = self.model.topology[phone]
        for source, state in enumerate(hmm[:-1]):
            pdfs = {pdf_class: self.tree.pdf(window, pdf_class) for pdf_class in set(state[:2])}
            key: Any = (phone, source, pdfs[state.forward_class], pdfs[state.loop_class])
            if (first := self.model.first_ids.get(key)) is None:
                raise InputError("the tree gives a pdf that final.mdl lacks. Take both from the same Kaldi folder.")
            loop = first + state.targets.index(source) if source in state.targets else 0
            for number, target in enumerate(state.targets, first):
                if target != source:
                    moves.append(Move(number, loop, source, target if target < len(hmm) - 1 else None))
        return tuple(moves)

    def as_dict(self) -> dict[str, Any]:
        return {
            "version": HMMS_VERSION,
            "model": self.model.as_text(),
            "tree": self.tree and self.tree.as_text(),
            "phones": {phone: number for number, phone in self.phones.items()},
            "silence": self.silence,
            "spelling": self.spelling.as_dict(),
            "subsampling": self.subsampling,
            "counts": self.counts.tolist(),
        }

    @classmethod
    def from_dict(cls, stored: dict[str, Any], place: object = "the HMMs") -> Self:
        check_version(stored["version"], HMMS_VERSION, place)
        return cls(
            parse_transition_model(Tokens(stored["model"].encode())),
            stored["tree"] and parse_tree(Tokens(stored["tree"].encode())),
            {number: phone for phone, number in stored["phones"].items()},
            stored["silence"],
            Units.from_dict(stored["spelling"]),
            stored["subsampling"],
            np.array(stored["counts"]),
        )

    def save(self, folder: Path) -> None:
        write_json(folder / "hmms.json", self.as_dict())

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls.from_dict(read_json(folder / "hmms.json"), folder / "hmms.json")
