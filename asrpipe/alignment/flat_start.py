"""The flat start: training a GMM-HMM system from nothing but features and transcripts.

1. The states of each transcript are spread evenly over its frames.
2. Monophone GMMs are estimated and the data is realigned, pass after pass, with more and more components.
3. In each of a few rounds, the data is realigned, a decision tree ties the triphone states, and new GMMs are estimated.
"""

import zlib
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from asrpipe.alignment.aligner import Aligner, TrainingGraph, Unalignable
from asrpipe.alignment.durations import StateDurations
from asrpipe.alignment.gaussians import DiagGmms, GmmFrontEnd
from asrpipe.alignment.phone_set import SILENCE, PhoneSet
from asrpipe.alignment.tying import tie_states
from asrpipe.config.align import AlignConfig
from asrpipe.errors import InputError
from asrpipe.features.store import FeatureStore
from asrpipe.files import split_fields
from asrpipe.lang.classes import FrameClasses
from asrpipe.lang.hmms import EDGE_PHONE, Hmms
from asrpipe.lang.units import Units
from asrpipe.progress import Progress, log
from asrpipe.workers import map_in_threads

STATES_PER_PHONE = 3
MONOPHONE_COMPONENTS = (1,) * 8 + (2,) * 4 + (4,) * 3 + (8,) * 3  # the size of the mixtures in each pass
MONOPHONE_FRAMES = 250_000  # taken from the shortest utterances, where an even spread is least wrong
TRIPHONE_COMPONENTS = 8
PDFS_PER_SQRT_FRAMES = 0.9  # the default number of tied states, over the square root of the number of frames
FRONT_END_UTTERANCES = 50  # enough to tell what kind the features are
MS_PER_HOUR = 3.6e6

Transcripts = Mapping[str, str]


class _Utterance(NamedTuple):
    """A training utterance that is held in memory."""

    words: Sequence[str]
    observations: np.ndarray  # [frames, dim] from the GMMs' front end
    alignment: np.ndarray | None = None  # [frames] transition-ids


class GmmAligner:
    """A GMM-HMM system that is used only for forced alignment. It is what the flat start produces."""

    def __init__(self, hmms: Hmms, front_end: GmmFrontEnd, gaussians: DiagGmms) -> None:
        self.hmms = hmms
        self._front_end = front_end
        self._gaussians = gaussians
        self._aligner = Aligner(FrameClasses(hmms))

    def save(self, folder: Path) -> None:
        self.hmms.save(folder)
        np.savez(folder / "gaussians.npz", transform=self._front_end.transform, weights=self._gaussians.coefficients)

    @classmethod
    def load(cls, folder: Path) -> Self:
        with np.load(folder / "gaussians.npz") as arrays:
            return cls(Hmms.load(folder), GmmFrontEnd(arrays["transform"]), DiagGmms(arrays["weights"]))

    def compile(self, words: Sequence[str]) -> TrainingGraph:
        return self._aligner.compile(words)

    def align(self, graph: TrainingGraph, observations: np.ndarray) -> np.ndarray:
        """Return the transition-id of each frame, or raise Unalignable."""
        return self._aligner.align(graph, partial(self._gaussians.log_likelihoods, observations)).labels

    def align_set(
        self, store: FeatureStore, text: Transcripts, threads: int
    ) -> Iterator[tuple[str, np.ndarray | Unalignable]]:
        """Yield the id of each utterance that has a transcript, with its transition-ids or the reason for failing."""

        def align_utterance(index: int) -> tuple[str, np.ndarray | Unalignable]:
            key = store.keys[index]
            try:
                graph = self.compile(split_fields(text[key]))
                return key, self.align(graph, self._front_end(store.load(index)))
            except Unalignable as reason:
                return key, reason

        return map_in_threads(align_utterance, _transcribed_indices(store, text), threads)


def flat_start(units: Units, store: FeatureStore, text: Transcripts, config: AlignConfig, threads: int) -> GmmAligner:
    """Train a tied-state triphone system, whose phones are `units`, on up to `config.hours` of the set."""
    inventory = PhoneSet(units)
    hmms = inventory.monophones()
    monophone_aligner = Aligner(FrameClasses(hmms))
    front_end, utterances = _load_subset(store, text, config.hours)
    shortest = _align_equally(monophone_aligner, hmms, utterances)
    # Only the GMMs change between the monophone passes, so the graphs are compiled once.
    monophone_graphs = {tuple(utterance.words): monophone_aligner.compile(utterance.words) for utterance in shortest}

    with Progress("flat start", len(MONOPHONE_COMPONENTS) + config.rounds, "pass") as progress:
        for components in MONOPHONE_COMPONENTS:
            alignments, observations = _gather_aligned(shortest)
            pdf_of_frame = hmms.model.pdfs[np.concatenate(alignments)]
            gaussians = DiagGmms.fit(observations, pdf_of_frame, hmms.model.num_pdfs, components)
            aligner = GmmAligner(hmms, front_end, gaussians)
            shortest = _realign(aligner, shortest, lambda words: monophone_graphs[tuple(words)], threads)
            progress.advance()

        for _ in range(config.rounds):
            alignments, observations = _gather_aligned(_realign(aligner, utterances, aligner.compile, threads))
            durations = [StateDurations.of(hmms.model, alignment) for alignment in alignments]
            hmms, pdf_of_frame = tie_states(inventory, durations, observations, max_pdfs(config, len(observations)))
            gaussians = DiagGmms.fit(observations, pdf_of_frame, hmms.model.num_pdfs, TRIPHONE_COMPONENTS)
            aligner = GmmAligner(hmms, front_end, gaussians)
            progress.advance()
    log.info("  %d phones, and %d tied states", len(inventory.base_names), hmms.model.num_pdfs)
    return aligner


def max_pdfs(config: AlignConfig, num_frames: int) -> int:
    return config.pdfs or int(PDFS_PER_SQRT_FRAMES * num_frames**0.5)


def _transcribed_indices(store: FeatureStore, text: Container[str]) -> list[int]:
    """Return the utterances to align. Perturbed copies are not among them: they stretch the original's labels."""
    return [index for index, key in enumerate(store.keys) if key in text]


def choose_subset(store: FeatureStore, keys: Container[str], hours: float) -> np.ndarray:
    """Return the numbers of up to `hours` of these utterances, from all over the set and in random order."""

    def id_hash(index: int) -> int:
        return zlib.crc32(store.keys[index].encode())

    shuffled = np.array(sorted(_transcribed_indices(store, keys), key=id_hash))
    cumulative_hours = np.cumsum(store.frames[shuffled]) * store.config.frame_shift / MS_PER_HOUR
    return shuffled[: max(1, np.searchsorted(cumulative_hours, hours))]


def fit_front_end(store: FeatureStore, subset: np.ndarray) -> GmmFrontEnd:
    return GmmFrontEnd.fit(np.concatenate([store.load(index) for index in subset[:FRONT_END_UTTERANCES]]))


def _load_subset(store: FeatureStore, text: Transcripts, hours: float) -> tuple[GmmFrontEnd, list[_Utterance]]:
    """Load up to `hours` of speech, the shortest utterances first, and fit a front end to it."""
    subset = choose_subset(store, text, hours)
    front_end = fit_front_end(store, subset)
    utterances = []
    for index in subset[np.argsort(store.frames[subset], kind="stable")]:
        words = split_fields(text[store.keys[index]])
        utterances.append(_Utterance(words, front_end(store.load(index))))
    return front_end, utterances


def _align_equally(aligner: Aligner, monophones: Hmms, utterances: list[_Utterance]) -> list[_Utterance]:
    """Give each HMM state an equal share of the frames, in the first utterances that make up MONOPHONE_FRAMES.

    Each word has its first pronunciation, and there is silence only at the two ends. Utterances that have a word
    without a pronunciation, or fewer frames than states, are left out.
    """
    aligned = []
    total_frames = 0
    for utterance in utterances:
        if total_frames >= MONOPHONE_FRAMES:
            break
        try:
            first_pronunciations = [next(iter(aligner.require_pronunciations(word))) for word in utterance.words]
        except Unalignable:
            continue
        phones = [SILENCE, *chain.from_iterable(first_pronunciations), SILENCE]
        num_frames = len(utterance.observations)
        if num_frames < STATES_PER_PHONE * len(phones):
            continue
        # These are the transitions out of each state. A self-loop would have the same pdf, and only pdfs matter here.
        transition_ids = np.array(
            [transition.id for phone in phones for transition in monophones.moves((EDGE_PHONE, phone, EDGE_PHONE))]
        )
        state_of_frame = np.arange(num_frames) * len(transition_ids) // num_frames
        aligned.append(utterance._replace(alignment=transition_ids[state_of_frame]))
        total_frames += num_frames
    return aligned


def _realign(
    aligner: GmmAligner,
    utterances: list[_Utterance],
    graph_for: Callable[[Sequence[str]], TrainingGraph],
    threads: int,
) -> list[_Utterance]:
    """Return the utterances with new alignments, which are None where aligning fails."""

    def realign_utterance(utterance: _Utterance) -> _Utterance:
        try:
            alignment = aligner.align(graph_for(utterance.words), utterance.observations)
        except Unalignable:
            alignment = None
        return utterance._replace(alignment=alignment)

    return list(map_in_threads(realign_utterance, utterances, threads))


def _gather_aligned(utterances: list[_Utterance]) -> tuple[list[np.ndarray], np.ndarray]:
    """Return the alignments of the utterances that have one, and their observations joined as [frames, dim]."""
    alignments = []
    observations = []
    for utterance in utterances:
        if utterance.alignment is not None:
            alignments.append(utterance.alignment)
            observations.append(utterance.observations)
    if not alignments:
        raise InputError(
            "no training utterance can be aligned: each needs a pronunciation for every word, and "
            f"{STATES_PER_PHONE} frames for every phone. Check lang.lexicon and the transcripts."
        )
    return alignments, np.concatenate(observations)
