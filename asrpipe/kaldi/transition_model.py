"""The transition model at the head of a Kaldi final.mdl, which says what each transition-id stands for."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from asrpipe.kaldi.tokens import TokenReader, open_tokens

MAX_TRANSITIONS = 1 << 24
_NO_PDF_CLASS = -1
_CHAIN_TOPOLOGY_MARKER = -1  # before the number of entries in a binary topology
_MAX_CUT_VISITS = 2  # an alignment that was cut may begin and end in the middle of a visit to a state


class HmmState(NamedTuple):
    """One state of a phone's HMM.

    A pdf class is what the tree is asked with, to get a pdf. The two classes differ only in chain models, and are -1 in
    an HMM's last state, which emits nothing.
    """

    forward_pdf_class: int  # the pdf class of the transitions that leave the state
    self_loop_pdf_class: int  # the pdf class of its self-loop
    targets: tuple[int, ...]  # the state that each of its transitions leads to


Hmm = tuple[HmmState, ...]
Topology = dict[int, Hmm]  # by phone
TransitionState = tuple[int, int, int, int]  # phone, HMM state, forward pdf, self-loop pdf


class TransitionModel:
    """Kaldi's numbering of the transitions in all phones' HMMs, without their probabilities.

    A transition-state is an HMM state of a phone together with its pdfs. Each transition out of one has a
    transition-id, and alignments and the input labels of HCLG are made of those. Both are numbered from 1.

    These arrays are indexed by transition-id, with entry 0 for epsilon:

        pdfs, phones        the pdf that the transition emits, and its phone
        states              its transition-state
        sources, targets    the states of the phone's HMM that it leaves and enters
        is_self_loop        whether those are the same state
        ends_phone          whether it enters the HMM's last state

    `first_ids` maps each transition-state's tuple to the first of its transition-ids, which are consecutive.
    """

    def __init__(self, topology: Topology, tuples: Sequence[TransitionState]) -> None:
        _check_transition_states(topology, tuples)
        self.topology = topology
        self.first_ids: dict[TransitionState, int] = {}
        # A row is: pdf, phone, transition-state, source, target, and the HMM's last state.
        rows = [(0, 0, 0, 0, -1, 0)]  # epsilon's target makes it neither a self-loop nor the end of a phone
        for transition_state, (phone, source, forward_pdf, loop_pdf) in enumerate(tuples, 1):
            self.first_ids[phone, source, forward_pdf, loop_pdf] = len(rows)
            hmm = topology[phone]
            for target in hmm[source].targets:
                pdf = loop_pdf if target == source else forward_pdf
                rows.append((pdf, phone, transition_state, source, target, len(hmm) - 1))
        columns = np.array(rows).T.copy()
        self.pdfs, self.phones, self.states, self.sources, self.targets, last_states = columns
        self.is_self_loop = self.sources == self.targets
        self.ends_phone = self.targets == last_states

    @property
    def num_pdfs(self) -> int:
        return int(self.pdfs.max()) + 1

    @property
    def is_chain(self) -> bool:
        """Whether any self-loop has a pdf class of its own, as in Kaldi's chain models."""
        return any(
            state.forward_pdf_class != state.self_loop_pdf_class for hmm in self.topology.values() for state in hmm
        )

    def phone_starts(self, ids: np.ndarray) -> np.ndarray:
        """The frames on which a phone begins, in an alignment of transition-ids."""
        # Kaldi's graphs put a state's self-loops after the transition that leaves it, so such loops begin nothing.
        is_trailing_loop = self.is_self_loop[ids] & ~self._state_changes(ids)
        candidates = np.flatnonzero(~is_trailing_loop)
        follows_phone_end = np.concatenate([[True], self.ends_phone[ids[candidates]]])[:-1]
        return candidates[follows_phone_end]

    def is_valid_alignment(self, ids: np.ndarray) -> bool:
        """Whether an alignment is a path through the HMMs. One that was made with another tree hardly ever is."""
        if not len(ids) or ids.min() < 1 or ids.max() >= len(self.pdfs):
            return False
        forward_ids = ids[~self.is_self_loop[ids]]
        num_visits = np.count_nonzero(self._state_changes(ids))
        if num_visits > len(forward_ids) + _MAX_CUT_VISITS:  # a whole visit includes a forward transition
            return False
        previous, following = forward_ids[:-1], forward_ids[1:]
        starts_phone = self.sources[following] == 0
        same_phone = self.phones[previous] == self.phones[following]
        continues_phone = same_phone & (self.targets[previous] == self.sources[following])
        return bool(np.where(self.ends_phone[previous], starts_phone, continues_phone).all())

    def _state_changes(self, ids: np.ndarray) -> np.ndarray:
        """For each frame, whether its transition-state differs from that of the frame before. The first one does."""
        return np.diff(self.states[ids], prepend=-1) != 0

    def as_text(self) -> str:
        """The model in Kaldi's text format, with equal probabilities for the transitions out of each state."""
        is_chain = self.is_chain
        tag = "Tuples" if is_chain else "Triples"
        num_fields = 4 if is_chain else 3  # a triple has no self-loop pdf
        lines = ["<TransitionModel>"]
        lines += _topology_lines(self.topology, is_chain)
        lines.append(f"<{tag}> {len(self.first_ids)}")
        lines += [" ".join(map(str, fields[:num_fields])) for fields in self.first_ids]
        lines.append(f"</{tag}>")
        out_degrees = np.bincount(self.states)[self.states]  # by transition-id
        log_probs = " ".join(f"{-math.log(degree):.6g}" for degree in out_degrees)
        lines += [f"<LogProbs> [ {log_probs} ]", "</LogProbs>", "</TransitionModel>"]
        return "\n".join(lines) + "\n"


def _check_transition_states(topology: Topology, tuples: Sequence[TransitionState]) -> None:
    """Refuse the numbers of a damaged model before they are used as indices or sizes."""
    if not tuples or any(min(fields) < 0 or max(fields) >= MAX_TRANSITIONS for fields in tuples):
        raise ValueError("a phone, state or pdf is out of range")
    num_transitions = sum(len(topology[phone][state].targets) for phone, state, _, _ in tuples)
    if num_transitions > MAX_TRANSITIONS:
        raise ValueError("it has too many transitions")


def _topology_lines(topology: Topology, is_chain: bool) -> list[str]:
    """The text of a topology, in which the phones with equal HMMs share an entry."""
    phones_by_hmm = defaultdict(list)
    for phone, hmm in sorted(topology.items()):
        phones_by_hmm[hmm].append(phone)
    lines = ["<Topology>"]
    for hmm, phones in phones_by_hmm.items():
        lines += ["<TopologyEntry>", "<ForPhones>", " ".join(map(str, phones)), "</ForPhones>"]
        lines += [_state_line(index, state, is_chain) for index, state in enumerate(hmm)]
        lines.append("</TopologyEntry>")
    lines.append("</Topology>")
    return lines


def _state_line(index: int, state: HmmState, is_chain: bool) -> str:
    parts = [f"<State> {index}"]
    is_emitting = state.forward_pdf_class >= 0
    if is_emitting and is_chain:
        parts.append(f"<ForwardPdfClass> {state.forward_pdf_class} <SelfLoopPdfClass> {state.self_loop_pdf_class}")
    elif is_emitting:
        parts.append(f"<PdfClass> {state.forward_pdf_class}")
    parts += [f"<Transition> {target} {1 / len(state.targets):.6g}" for target in state.targets]
    parts.append("</State>")
    return " ".join(parts)


def read_transition_model(path: Path) -> TransitionModel:
    """Read a transition model, binary or text, with triples or tuples. The acoustic model after it is not read."""
    with open_tokens(path, "model", "Give a final.mdl.") as tokens:
        return parse_transition_model(tokens)


def parse_transition_model(tokens: TokenReader) -> TransitionModel:
    tokens.expect("<TransitionModel>", "<Topology>")
    topology = _parse_binary_topology(tokens) if tokens.binary else _parse_text_topology(tokens)
    model = TransitionModel(topology, _parse_transition_states(tokens))
    tokens.expect("<LogProbs>")
    log_probs = tokens.vector()
    if len(log_probs) != len(model.pdfs):
        raise ValueError(f"it has {len(model.pdfs)} transitions, but {len(log_probs)} probabilities")
    tokens.expect("</LogProbs>")
    return model


def _parse_text_topology(tokens: TokenReader) -> Topology:
    topology: Topology = {}
    while tokens.token() != "</Topology>":  # it is <TopologyEntry> otherwise
        tokens.expect("<ForPhones>")
        phones = list(map(int, tokens.until("</ForPhones>")))
        states = []
        while tokens.token() != "</TopologyEntry>":  # it is <State> otherwise
            states.append(_parse_text_state(tokens))
        topology |= dict.fromkeys(phones, tuple(states))
    return topology


def _parse_text_state(tokens: TokenReader) -> HmmState:
    """A state has one <PdfClass>, or a <ForwardPdfClass> and a <SelfLoopPdfClass>, or none if it emits nothing."""
    fields = tokens.until("</State>")
    pdf_classes = [int(fields[i + 1]) for i, field in enumerate(fields) if field.endswith("PdfClass>")]
    if not pdf_classes:
        pdf_classes = [_NO_PDF_CLASS]
    targets = [int(fields[i + 1]) for i, field in enumerate(fields) if field == "<Transition>"]
    return HmmState(pdf_classes[0], pdf_classes[-1], tuple(targets))


def _parse_binary_topology(tokens: TokenReader) -> Topology:
    phones = tokens.integers()
    entry_of_phone = tokens.integers()
    num_entries = tokens.integer()
    is_chain = num_entries == _CHAIN_TOPOLOGY_MARKER
    if is_chain:
        num_entries = tokens.integer()
    entries = []
    for _ in range(num_entries):
        num_states = tokens.integer()
        entries.append(tuple(_parse_binary_state(tokens, is_chain) for _ in range(num_states)))
    tokens.expect("</Topology>")
    return {phone: entries[entry_of_phone[phone]] for phone in phones}


def _parse_binary_state(tokens: TokenReader, is_chain: bool) -> HmmState:
    forward_pdf_class = tokens.integer()
    self_loop_pdf_class = tokens.integer() if is_chain else forward_pdf_class
    num_transitions = tokens.integer()
    targets = []
    for _ in range(num_transitions):
        targets.append(tokens.integer())
        tokens.unpack("<bf")  # the transition's probability, which is not kept
    return HmmState(forward_pdf_class, self_loop_pdf_class, tuple(targets))


def _parse_transition_states(tokens: TokenReader) -> list[TransitionState]:
    opening_tag = tokens.token()
    if opening_tag not in ("<Triples>", "<Tuples>"):
        raise ValueError(f"expected <Triples> or <Tuples>, but found {opening_tag[:20]!r}")
    count = tokens.integer()
    transition_states = []
    for _ in range(count):
        phone = tokens.integer()
        hmm_state = tokens.integer()
        forward_pdf = tokens.integer()
        loop_pdf = tokens.integer() if opening_tag == "<Tuples>" else forward_pdf
        transition_states.append((phone, hmm_state, forward_pdf, loop_pdf))
    tokens.expect(opening_tag.replace("<", "</"))
    return transition_states
