"""The transition model at the head of a Kaldi final.mdl: what each transition-id stands for."""

import mmap
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from asrpipe.errors import InputError
from asrpipe.files import open_input

MAX_TRANSITIONS = 1 << 24

Hmm = list[list[int]]  # for each state, where its transitions lead
State = tuple[int, int, int, int]  # phone, HMM state, forward pdf, self-loop pdf


class TransitionModel(NamedTuple):
    """Arrays by transition-id. Entry 0 is epsilon."""

    pdfs: np.ndarray
    phones: np.ndarray
    states: np.ndarray  # Kaldi's transition-states
    is_self_loop: np.ndarray
    ends_phone: np.ndarray

    @property
    def num_pdfs(self) -> int:
        return int(self.pdfs.max()) + 1

    def phone_starts(self, ids: np.ndarray) -> np.ndarray:
        """The frames of an alignment on which a phone begins."""
        # Kaldi's graphs put a state's self-loops after the transition that leaves it.
        trailing = self.is_self_loop[ids] & (np.diff(self.states[ids], prepend=-1) == 0)
        leading = np.flatnonzero(~trailing)
        return leading[np.concatenate([[True], self.ends_phone[ids[leading]]])[:-1]]


def read_transition_model(path: Path) -> TransitionModel:
    """Binary or text, with triples or tuples. The acoustic model after it is not read."""
    with open_input(path) as file:
        try:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                reader = _Binary(data) if data[:2] == b"\0B" else _Text(data)
                reader.expect("<TransitionModel>", "<Topology>")
                hmms = reader.topology()
                model = _number_transitions(hmms, list(_read_states(reader)))
                reader.expect("<LogProbs>")
                if (stored := reader.vector_size()) != len(model.pdfs):
                    raise ValueError(f"it has {len(model.pdfs)} transitions, but {stored} probabilities")
                reader.expect("</LogProbs>")
                return model
        except (ValueError, LookupError, struct.error) as error:
            problem = error if isinstance(error, ValueError) else "it is truncated or inconsistent"
            raise InputError(f"{path}: this is not a whole Kaldi model: {problem}. Give a final.mdl.") from None


class _Text:
    _TOKEN = re.compile(rb"\s*(\S{1,64})\s?")

    def __init__(self, data: mmap.mmap, position: int = 0) -> None:
        self.data, self.position = data, position

    def token(self) -> str:
        if not (match := self._TOKEN.match(self.data, self.position)):
            raise ValueError("it is truncated")
        self.position = match.end()
        return match[1].decode(errors="replace")

    def expect(self, *tokens: str) -> None:
        for token in tokens:
            if (found := self.token()) != token:
                raise ValueError(f"expected {token} near byte {self.position}, but found {found[:20]!r}")

    def integer(self) -> int:
        return int(self.token())

    def until(self, end: str) -> list[str]:
        return list(iter(self.token, end))

    def vector_size(self) -> int:
        self.expect("[")
        return len(self.until("]"))

    def topology(self) -> dict[int, Hmm]:
        hmms: dict[int, Hmm] = {}
        while self.token() != "</Topology>":
            self.expect("<ForPhones>")
            phones = list(map(int, self.until("</ForPhones>")))
            hmm = []
            while self.token() != "</TopologyEntry>":
                fields = self.until("</State>")
                hmm.append([int(fields[at + 1]) for at, field in enumerate(fields) if field == "<Transition>"])
            hmms |= dict.fromkeys(phones, hmm)
        return hmms


class _Binary(_Text):
    def __init__(self, data: mmap.mmap) -> None:
        super().__init__(data, 2)

    def _unpack(self, layout: str) -> tuple:
        values = struct.unpack_from(layout, self.data, self.position)
        self.position += struct.calcsize(layout)
        return values

    def integer(self) -> int:
        width, value = self._unpack("<bi")
        if width != 4:
            raise ValueError(f"expected an integer near byte {self.position}")
        return value

    def vector_size(self) -> int:
        kind, size = self.token(), self.integer()
        self.position += max(size, 0) * {"FV": 4, "DV": 8}[kind]
        return size

    def topology(self) -> dict[int, Hmm]:
        phones = self._unpack(f"<{self.integer()}i")
        entry_of_phone = self._unpack(f"<{self.integer()}i")
        count, pdf_classes = self.integer(), 1
        if count == -1:  # self-loops have pdfs of their own, as in chain models
            count, pdf_classes = self.integer(), 2
        entries = [[self._targets(pdf_classes) for _ in range(self.integer())] for _ in range(count)]
        self.expect("</Topology>")
        return {phone: entries[entry_of_phone[phone]] for phone in phones}

    def _targets(self, pdf_classes: int) -> list[int]:
        for _ in range(pdf_classes):
            self.integer()
        return [(self.integer(), self._unpack("<bf"))[0] for _ in range(self.integer())]


def _read_states(reader: _Text) -> Iterator[State]:
    if (kind := reader.token()) not in ("<Triples>", "<Tuples>"):
        raise ValueError(f"expected <Triples> or <Tuples>, but found {kind[:20]!r}")
    for _ in range(reader.integer()):
        phone, state, pdf = reader.integer(), reader.integer(), reader.integer()
        yield phone, state, pdf, reader.integer() if kind == "<Tuples>" else pdf
    reader.expect(kind.replace("<", "</"))


def _number_transitions(hmms: dict[int, Hmm], states: list[State]) -> TransitionModel:
    if not states or not all(min(state) >= 0 and max(state) < MAX_TRANSITIONS for state in states):
        raise ValueError("a phone, state or pdf is out of range")
    if sum(len(hmms[phone][state]) for phone, state, _, _ in states) > MAX_TRANSITIONS:
        raise ValueError("it has too many transitions")
    rows = [(0, 0, 0, False, False)]
    for number, (phone, state, forward_pdf, loop_pdf) in enumerate(states, 1):
        for target in hmms[phone][state]:
            loops = target == state
            rows.append((loop_pdf if loops else forward_pdf, phone, number, loops, target == len(hmms[phone]) - 1))
    return TransitionModel(*map(np.array, zip(*rows, strict=True)))
