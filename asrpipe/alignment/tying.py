"""Tying context-dependent states with a decision tree (Young, Odell and Woodland, 1994).

A leaf is split by the question that most raises the likelihood of its frames under one Gaussian. The questions are
not a phonetician's: they come from clustering the phones by their sound, so any inventory will do.
"""

import heapq
from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from asrpipe.alignment.gaussians import means_and_variances, moments, variance_floor
from asrpipe.alignment.inventory import STATES, Inventory
from asrpipe.kaldi.transition_model import TransitionModel
from asrpipe.kaldi.tree import Node, Question
from asrpipe.lang.hmms import Hmms

FEWEST_FRAMES = 60  # in a leaf
LEFT, POSITION, RIGHT, ROOT = range(4)  # the columns of a context; the first three are also the tree's keys
_POSITION_QUESTIONS = np.array([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1], [1, 0, 0, 1], [0, 1, 0, 1]])


class _Split(NamedTuple):
    loss: float  # the gain, negated
    leaf: int
    key: int
    question: int


def tie_states(
    inventory: Inventory, model: TransitionModel, alignments: Sequence[np.ndarray], observations: np.ndarray, pdfs: int
) -> tuple[Hmms, np.ndarray]:
    """New HMMs with at most `pdfs` tied states, and each frame's pdf among them."""
    contexts, context_of_frame = _distinct(np.concatenate([_contexts(inventory, model, ids) for ids in alignments]))
    stats = np.zeros((len(contexts), 1 + 2 * observations.shape[1]))
    for first in range(0, len(observations), 100_000):
        block = slice(first, first + 100_000)
        stats += _sum_by(context_of_frame[block], moments(observations[block]), len(contexts))
    grower = _Grower(inventory, contexts, stats, variance_floor(observations))
    roots, pdf_of_context = grower.grow(pdfs)
    return inventory.hmms(roots), pdf_of_context[context_of_frame]


def _contexts(inventory: Inventory, model: TransitionModel, ids: np.ndarray) -> np.ndarray:
    starts = model.phone_starts(ids)
    phones = np.pad(model.phones[ids[starts]], 1)
    place = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(ids)))
    left, centre, right = phones[place], phones[place + 1], phones[place + 2]
    roots = STATES * inventory.bases[centre] + model.sources[ids]
    return np.stack([inventory.bases[left], inventory.positions[centre], inventory.bases[right], roots], 1).astype("i4")


def _distinct(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """np.unique along axis 0, but many times faster."""
    codes = np.ravel_multi_index(tuple(rows.T), rows.max(axis=0) + 1)
    _, firsts, inverse = np.unique(codes, return_index=True, return_inverse=True)
    return rows[firsts], inverse


def _sum_by(groups: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    return np.stack([np.bincount(groups, column, size) for column in values.T], axis=1)


class _Grower:
    def __init__(self, inventory: Inventory, contexts: np.ndarray, stats: np.ndarray, floor: np.ndarray) -> None:
        self.inventory, self.contexts, self.stats, self.floor = inventory, contexts, stats, floor
        bases = len(inventory.base_names)
        by_root = _sum_by(contexts[:, ROOT], stats, STATES * bases)
        sounds = means_and_variances(by_root, floor)[0] / np.sqrt(floor)
        sets = {group for state in range(STATES) for group in _clusters(sounds[state::STATES], np.arange(bases))}
        neighbours = np.array([np.isin(np.arange(bases), group) for group in sorted(sets)], float)
        self.questions = {LEFT: neighbours, POSITION: _POSITION_QUESTIONS.astype(float), RIGHT: neighbours}
        self.members = [np.flatnonzero(contexts[:, ROOT] == root) for root in range(STATES * bases)]

    def grow(self, pdfs: int) -> tuple[list[Node], np.ndarray]:
        roots, made = len(self.members), dict[int, tuple[_Split, int]]()
        queue = sorted(split for leaf in range(STATES, roots) for split in self._best_split(leaf))  # not silence
        while queue and roots + len(made) < pdfs:
            split = heapq.heappop(queue)
            rows = self.members[split.leaf]
            says_yes = self.questions[split.key][split.question, self.contexts[rows, split.key]] > 0
            made[split.leaf] = split, len(self.members)
            for part in (rows[says_yes], rows[~says_yes]):
                self.members.append(part)
                for better in self._best_split(len(self.members) - 1):
                    heapq.heappush(queue, better)
        numbers, pdf_of_context = count(), np.zeros(len(self.contexts), np.int64)

        def node(number: int) -> Node:
            if number not in made:
                pdf_of_context[self.members[number]] = pdf = next(numbers)
                return pdf
            (_, _, key, question), yes = made[number]
            answers = self.inventory.positions if key == POSITION else self.inventory.bases
            phones = frozenset(np.flatnonzero(self.questions[key][question, answers]).tolist())
            return Question(key, phones, node(yes), node(yes + 1))

        return list(map(node, range(roots))), pdf_of_context

    def _best_split(self, leaf: int) -> list[_Split]:
        """One, or none."""
        rows, splits = self.members[leaf], []
        stats = self.stats[rows]
        whole = stats.sum(axis=0)
        for key, questions in self.questions.items():
            yes = questions[:, self.contexts[rows, key]] @ stats
            gains = self._log_likelihood(yes) + self._log_likelihood(whole - yes) - self._log_likelihood(whole)
            gains[np.minimum(yes[:, 0], whole[0] - yes[:, 0]) < FEWEST_FRAMES] = 0
            splits.append(_Split(-gains.max(), leaf, key, int(gains.argmax())))
        return [min(splits)] if min(splits).loss < 0 else []

    def _log_likelihood(self, stats: np.ndarray) -> np.ndarray:
        return -stats[..., 0] / 2 * np.log(means_and_variances(stats, self.floor)[1]).sum(axis=-1)


def _clusters(sounds: np.ndarray, phones: np.ndarray) -> Iterator[tuple[int, ...]]:
    """These phones, and their halves along the direction in which they differ most, and so on."""
    yield tuple(phones.tolist())
    centred = sounds[phones] - sounds[phones].mean(axis=0)
    side = centred @ np.linalg.svd(centred, full_matrices=False)[2][0] > 0
    if side.any() and not side.all():
        yield from (*_clusters(sounds, phones[side]), *_clusters(sounds, phones[~side]))
