"""HMMs from nothing but features and text: monophones from evenly spread states, then rounds of tying."""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from asrpipe.alignment.aligner import Aligner, Compiled, Unalignable
from asrpipe.alignment.gaussians import Gaussians, Observer
from asrpipe.alignment.inventory import SILENCE, STATES, Inventory
from asrpipe.alignment.tying import tie_states
from asrpipe.config.align import AlignConfig
from asrpipe.errors import InputError
from asrpipe.features.store import FeatureStore
from asrpipe.files import split_fields
from asrpipe.lang.classes import FrameClasses
from asrpipe.lang.hmms import Hmms
from asrpipe.lang.units import Units
from asrpipe.progress import Progress, log
from asrpipe.workers import map_in_threads

MONOPHONE_PASSES = (1,) * 8 + (2,) * 4 + (4,) * 3 + (8,) * 3  # the components of a mixture in each
MONOPHONE_FRAMES = 250_000  # of the shortest utterances, where an even spread is least wrong
COMPONENTS = 8
PDFS_PER_ROOT_FRAME = 0.9

Text = Mapping[str, str]


class _Utterance(NamedTuple):
    words: Sequence[str]
    observations: np.ndarray
    ids: np.ndarray | None = None


class GaussianAligner:
    def __init__(self, hmms: Hmms, observe: Observer, gaussians: Gaussians) -> None:
        self.hmms, self._observe, self._gaussians = hmms, observe, gaussians
        self._aligner = Aligner(FrameClasses(hmms))

    def save(self, folder: Path) -> None:
        self.hmms.save(folder)
        np.savez(folder / "gaussians.npz", transform=self._observe.transform, weights=self._gaussians.weights)

    @classmethod
    def load(cls, folder: Path) -> Self:
        with np.load(folder / "gaussians.npz") as arrays:
            return cls(Hmms.load(folder), Observer(arrays["transform"]), Gaussians(arrays["weights"]))

    def align_set(
        self, store: FeatureStore, text: Text, threads: int
    ) -> Iterator[tuple[str, np.ndarray | Unalignable]]:
        def align(index: int) -> tuple[str, np.ndarray | Unalignable]:
            key = store.keys[index]
            try:
                return key, self.align(self._aligner.compile(split_fields(text[key])), self._observe(store.load(index)))
            except Unalignable as reason:
                return key, reason

        return map_in_threads(align, _transcribed(store, text), threads)

    def align(self, graph: Compiled, observations: np.ndarray) -> np.ndarray:
        return self._aligner.align(graph, partial(self._gaussians.log_likelihoods, observations)).labels

    def realigned(
        self, utterances: list[_Utterance], compile: Callable[[Sequence[str]], Compiled] | None, threads: int
    ) -> list[_Utterance]:
        def again(utterance: _Utterance) -> _Utterance:
            try:
                graph = (compile or self._aligner.compile)(utterance.words)
                return utterance._replace(ids=self.align(graph, utterance.observations))
            except Unalignable:
                return utterance._replace(ids=None)

        return list(map_in_threads(again, utterances, threads))


def flat_start(units: Units, store: FeatureStore, text: Text, config: AlignConfig, threads: int) -> GaussianAligner:
    inventory = Inventory(units)
    hmms = inventory.monophones()
    compiler = Aligner(FrameClasses(hmms))
    observe, utterances = _sample(store, text, config.hours)
    short = _evenly_aligned(compiler, hmms, utterances)
    graphs = {tuple(utterance.words): compiler.compile(utterance.words) for utterance in short}
    with Progress("flat start", len(MONOPHONE_PASSES) + config.rounds, "pass") as progress:
        for components in MONOPHONE_PASSES:
            alignments, observations = _aligned(short)
            labels = hmms.model.pdfs[np.concatenate(alignments)]
            aligner = GaussianAligner(
                hmms, observe, Gaussians.fit(observations, labels, hmms.model.num_pdfs, components)
            )
            short = aligner.realigned(short, lambda words: graphs[tuple(words)], threads)
            progress.advance()
        for _ in range(config.rounds):
            alignments, observations = _aligned(aligner.realigned(utterances, None, threads))
            pdfs = config.pdfs or int(PDFS_PER_ROOT_FRAME * len(observations) ** 0.5)
            hmms, labels = tie_states(inventory, hmms.model, alignments, observations, pdfs)
            aligner = GaussianAligner(
                hmms, observe, Gaussians.fit(observations, labels, hmms.model.num_pdfs, COMPONENTS)
            )
            progress.advance()
    log.info("  %d phones, and %d tied states", len(inventory.base_names), hmms.model.num_pdfs)
    return aligner


def _transcribed(store: FeatureStore, text: Text) -> list[int]:
    """Perturbed copies are not aligned: their labels are stretched from the original's."""
    return [index for index, key in enumerate(store.keys) if key in text]


def _sample(store: FeatureStore, text: Text, hours: float) -> tuple[Observer, list[_Utterance]]:
    """Up to `hours`, spread over the set; the shortest first."""
    indices = np.array(sorted(_transcribed(store, text), key=lambda index: zlib.crc32(store.keys[index].encode())))
    ends = np.cumsum(store.frames[indices]) * store.config.frame_shift / 3.6e6
    indices = indices[: max(1, np.searchsorted(ends, hours))]
    observe = Observer.fit(np.concatenate([store.load(index) for index in indices[:50]]))
    indices = indices[np.argsort(store.frames[indices], kind="stable")]
    return observe, [_Utterance(split_fields(text[store.keys[index]]), observe(store.load(index))) for index in indices]


def _evenly_aligned(aligner: Aligner, hmms: Hmms, utterances: list[_Utterance]) -> list[_Utterance]:
    chosen, total = [], 0
    for words, observations, _ in utterances:
        with suppress(Unalignable):
            phones = [SILENCE, *(phone for word in words for phone in next(iter(aligner.variants(word)))), SILENCE]
            if total < MONOPHONE_FRAMES and len(observations) >= STATES * len(phones):
                states = np.array([move.id for phone in phones for move in hmms.moves((0, phone, 0))])
                frames = len(observations)
                chosen.append(_Utterance(words, observations, states[np.arange(frames) * len(states) // frames]))
                total += frames
    return chosen


def _aligned(utterances: list[_Utterance]) -> tuple[list[np.ndarray], np.ndarray]:
    if not (pairs := [(ids, observations) for _, observations, ids in utterances if ids is not None]):
        raise InputError(
            f"no training utterance can be aligned: each needs a pronunciation for every word, and {STATES} frames "
            "for every phone. Check lang.lexicon and the transcripts."
        )
    return [ids for ids, _ in pairs], np.concatenate([observations for _, observations in pairs])
