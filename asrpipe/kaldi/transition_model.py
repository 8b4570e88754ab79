"""The transition model at the head of a Kaldi final.mdl: what each transition-id stands for."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from asrpipe.kaldi.tokens import Tokens, read_tokens

MAX_TRANSITIONS = 1 << 24


class HmmState(NamedTuple):
    forward_class: int  # what the tree is asked with; -1 in the last state, which emits nothing
    loop_class: int
    targets: tuple[int, ...]


Hmm = tuple[HmmState, ...]
State = tuple[int, int, int, int]  # phone, HMM state, forward pdf, self-loop pdf


class TransitionModel:
    """Its arrays go by transition-id. Entry 0 is epsilon."""

    def __init__(self, topology: dict[int, Hmm], tuples: Sequence[State]) -> None:
        if not tuples or not all(min(state) >= 0 and max(state) < MAX_TRANSITIONS for state in tuples):
            raise ValueError("a phone, state or pdf is out of range")
        if sum(len(topology[phone][state].targets) for phone, state, _, _ in tuples) > MAX_TRANSITIONS:
            raise ValueError("it has too many transitions")
        self.topology, self.first_ids = topology, {}
        rows = [(0, 0, 0, 0, -1, 0)]
        for number, (phone, state, forward_pdf, loop_pdf) in enumerate(tuples, 1):
            self.first_ids[phone, state, forward_pdf, loop_pdf] = len(rows)
            for target in topology[phone][state].targets:
                pdf = loop_pdf if target == state else forward_pdf
                rows.append((pdf, phone, number, state, target, len(topology[phone]) - 1))
        # `states` are Kaldi's transition-states; `sources` and `targets` are states of the phone's HMM.
        self.pdfs, self.phones, self.states, self.sources, self.targets, last = np.array(rows).T.copy()
        self.is_self_loop, self.ends_phone = self.sources == self.targets, self.targets == last

    @property
    def num_pdfs(self) -> int:
        return int(self.pdfs.max()) + 1

    @property
    def is_chain(self) -> bool:
        return any(state.forward_class != state.loop_class for hmm in self.topology.values() for state in hmm)

    def phone_starts(self, ids: np.ndarray) -> np.ndarray:
        """The frames of an alignment on which a phone begins."""
        # Kaldi's graphs put a state's self-loops after the transition that leaves it.
        trailing = self.is_self_loop[ids] & (np.diff(self.states[ids], prepend=-1) == 0)
        leading = np.flatnonzero(~trailing)
        return leading[np.concatenate([[True], self.ends_phone[ids[leading]]])[:-1]]

    def allows(self, ids: np.ndarray) -> bool:
        """Whether an alignment is a path through the HMMs. That of another tree hardly ever is."""
        if not len(ids) or ids.min() < 1 or ids.max() >= len(self.pdfs):
            return False
        moves = ids[~self.is_self_loop[ids]]
        before, after = moves[:-1], moves[1:]
        within = (self.phones[before] == self.phones[after]) & (self.targets[before] == self.sources[after])
        visits = len(np.flatnonzero(np.diff(self.states[ids], prepend=-1)))  # each has a move, unless it is cut
        return visits <= len(moves) + 2 and bool(
            np.where(self.ends_phone[before], self.sources[after] == 0, within).all()
        )

    def as_text(self) -> str:
        """In Kaldi's form, with even transition probabilities."""
        phones_of = defaultdict(list)
        for phone, hmm in sorted(self.topology.items()):
            phones_of[hmm].append(phone)
        lines = ["<TransitionModel>", "<Topology>"]
        for hmm, phones in phones_of.items():
            lines += ["<TopologyEntry>", "<ForPhones>", " ".join(map(str, phones)), "</ForPhones>"]
            lines += [_state_text(number, state, self.is_chain) for number, state in enumerate(hmm)]
            lines += ["</TopologyEntry>"]
        kind, width = ("Tuples", 4) if self.is_chain else ("Triples", 3)
        lines += ["</Topology>", f"<{kind}> {len(self.first_ids)}"]
        lines += [" ".join(map(str, state[:width])) for state in self.first_ids]
        log_probs = " ".join(f"{-math.log(count):.6g}" for count in np.bincount(self.states)[self.states])
        return "\n".join([*lines, f"</{kind}>", f"<LogProbs> [ {log_probs} ]", "</LogProbs>", "</TransitionModel>\n"])


def _state_text(number: int, state: HmmState, is_chain: bool) -> str:
    classes = "<ForwardPdfClass> {} <SelfLoopPdfClass> {} " if is_chain else "<PdfClass> {} "
    transitions = "".join(f"<Transition> {target} {1 / len(state.targets):.6g} " for target in state.targets)
    return f"<State> {number} {classes.format(*state) if state.forward_class >= 0 else ''}{transitions}</State>"


def read_transition_model(path: Path) -> TransitionModel:
    """Binary or text, with triples or tuples. The acoustic model after it is not read."""
    with read_tokens(path, "model", "Give a final.mdl.") as tokens:
        return parse_transition_model(tokens)


def parse_transition_model(tokens: Tokens) -> TransitionModel:
    tokens.expect("<TransitionModel>", "<Topology>")
    topology = _binary_topology(tokens) if tokens.binary else _text_topology(tokens)
    model = TransitionModel(topology, list(_read_states(tokens)))
    tokens.expect("<LogProbs>")
    if (stored := len(tokens.vector())) != len(model.pdfs):
        raise ValueError(f"it has {len(model.pdfs)} transitions, but {stored} probabilities")
    tokens.expect("</LogProbs>")
    return model


def _text_topology(tokens: Tokens) -> dict[int, Hmm]:
    def state() -> HmmState:
        fields = tokens.until("</State>")
        classes = [int(fields[at + 1]) for at, field in enumerate(fields) if field.endswith("PdfClass>")] or [-1]
        targets = tuple(int(fields[at + 1]) for at, field in enumerate(fields) if field == "<Transition>")
        return HmmState(classes[0], classes[-1], targets)

    hmms: dict[int, Hmm] = {}
    while tokens.token() != "</Topology>":
        tokens.expect("<ForPhones>")
        phones = list(map(int, tokens.until("</ForPhones>")))
        hmms |= dict.fromkeys(phones, tuple(state() for _ in iter(tokens.token, "</TopologyEntry>")))
    return hmms


def _binary_topology(tokens: Tokens) -> dict[int, Hmm]:
    def state() -> HmmState:
        classes = [tokens.integer() for _ in range(pdf_classes)]
        targets = tuple((tokens.integer(), tokens.unpack("<bf"))[0] for _ in range(tokens.integer()))
        return HmmState(classes[0], classes[-1], targets)

    phones, entry_of_phone = tokens.integers(), tokens.integers()
    count, pdf_classes = tokens.integer(), 1
    if count == -1:  # self-loops have pdfs of their own, as in chain models
        count, pdf_classes = tokens.integer(), 2
    entries = [tuple(state() for _ in range(tokens.integer())) for _ in range(count)]
    tokens.expect("</Topology>")
    return {phone: entries[entry_of_phone[phone]] for phone in phones}


def _read_states(tokens: Tokens) -> Iterator[State]:
    if (kind := tokens.token()) not in ("<Triples>", "<Tuples>"):
        raise ValueError(f"expected <Triples> or <Tuples>, but found {kind[:20]!r}")
    for _ in range(tokens.integer()):
        phone, state, pdf = tokens.integer(), tokens.integer(), tokens.integer()
        yield phone, state, pdf, tokens.integer() if kind == "<Tuples>" else pdf
    tokens.expect(kind.replace("<", "</"))
