"""Tying context-dependent states with a decision tree (Young, Odell and Woodland, 1994).

Each state of each base phone is the root of a subtree. A leaf is split by the question that most raises the likelihood
of its frames under one Gaussian. A question asks whether the left or the right phone is in some set, or where in its
word the central phone is. The sets are not a phonetician's: they come from clustering the phones acoustically, so any
phone set will do.
"""

import heapq
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from asrpipe.alignment.durations import StateDurations
from asrpipe.alignment.gaussians import means_and_variances, moments, variance_floor
from asrpipe.alignment.phone_set import CENTRE, LEFT, RIGHT, PhoneSet
from asrpipe.kaldi.tree import Node, QuestionNode
from asrpipe.lang.hmms import EDGE_PHONE, POSITIONS, Hmms

MIN_LEAF_FRAMES = 60
BLOCK_FRAMES = 100_000  # moments are computed for this many frames at a time, to save memory

# A context is a row of four numbers. The first three are at the tree's keys: the base phones at LEFT and RIGHT, and
# the central phone's word position at CENTRE. The last is the root, which stands for its base phone and HMM state.
ROOT = 3

_POSITION_SETS = [{"_B"}, {"_E"}, {"_I"}, {"_S"}, {"_B", "_S"}, {"_E", "_S"}]
_POSITION_QUESTIONS = np.array([[mark in marks for mark in POSITIONS] for marks in _POSITION_SETS], float)


class _Split(NamedTuple):
    """A way to split a leaf. Better splits sort first."""

    negative_gain: float  # in log-likelihood
    leaf: int
    key: int  # LEFT, CENTRE or RIGHT
    question: int  # a row of that key's questions


class _Branch(NamedTuple):
    """A split that was made, with the numbers of the two nodes that it made."""

    split: _Split
    yes: int
    no: int


def tie_states(
    inventory: PhoneSet, alignments: Sequence[StateDurations], observations: np.ndarray, max_pdfs: int
) -> tuple[Hmms, np.ndarray]:
    """Grow a new tree. Return its HMMs, and the new pdf of each frame.

    `observations` [frames, dim] has the frames of all the alignments in turn. No leaf is split once there are
    `max_pdfs`.
    """
    contexts, context_of_frame = _unique_rows(
        np.concatenate([_frame_contexts(inventory, alignment) for alignment in alignments])
    )
    stats = np.zeros((len(contexts), 1 + 2 * observations.shape[1]))
    for first in range(0, len(observations), BLOCK_FRAMES):
        block = slice(first, first + BLOCK_FRAMES)
        stats += _sum_by_group(moments(observations[block]), context_of_frame[block], len(contexts))
    builder = _TreeBuilder(inventory, contexts, stats, variance_floor(observations))
    builder.grow(max_pdfs)
    roots, pdf_of_context = builder.finish()
    return inventory.hmms(roots), pdf_of_context[context_of_frame]


def _frame_contexts(inventory: PhoneSet, alignment: StateDurations) -> np.ndarray:
    """Return the context of each frame of one utterance, [frames, 4]."""
    phones = np.pad(alignment.phones, 1, constant_values=EDGE_PHONE)[:, None]
    left, centre, right = phones[:-2], phones[1:-1], phones[2:]
    contexts = np.empty((*alignment.frames.shape, 4), np.int32)  # of each state of each phone
    contexts[:, :, LEFT] = inventory.bases[left]
    contexts[:, :, CENTRE] = inventory.positions[centre]
    contexts[:, :, RIGHT] = inventory.bases[right]
    contexts[:, :, ROOT] = inventory.num_states * inventory.bases[centre] + np.arange(inventory.num_states)
    return np.repeat(contexts.reshape(-1, 4), alignment.frames.ravel(), axis=0)


def _unique_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct rows, and each row's index among them, as np.unique along axis 0 but many times faster."""
    codes = np.ravel_multi_index(tuple(rows.T), rows.max(axis=0) + 1)
    _, first_occurrences, inverse = np.unique(codes, return_index=True, return_inverse=True)
    return rows[first_occurrences], inverse


def _sum_by_group(rows: np.ndarray, group_of_row: np.ndarray, num_groups: int) -> np.ndarray:
    """Sum the rows of each group: [rows, columns] becomes [groups, columns]."""
    return np.stack([np.bincount(group_of_row, weights=column, minlength=num_groups) for column in rows.T], axis=1)


class _TreeBuilder:
    """A decision tree under construction. Its nodes are numbered as they are made, beginning with the roots."""

    def __init__(self, inventory: PhoneSet, contexts: np.ndarray, stats: np.ndarray, floor: np.ndarray) -> None:
        self._inventory = inventory
        self._contexts = contexts  # [contexts, 4]
        self._stats = stats  # [contexts, 1 + 2 * dim] the summed moments of each context's frames
        self._floor = floor  # [dim] of the variances
        self._num_roots = inventory.num_states * len(inventory.base_names)

        root_stats = _sum_by_group(stats, contexts[:, ROOT], self._num_roots)
        phone_questions = _phone_questions(root_stats, inventory.num_states, floor)
        # For each key, [questions, values of that column of a context]: 1 where the answer is yes, and else 0.
        self._questions = {LEFT: phone_questions, CENTRE: _POSITION_QUESTIONS, RIGHT: phone_questions}

        self._contexts_of_node = [np.flatnonzero(contexts[:, ROOT] == root) for root in range(self._num_roots)]
        self._branches: dict[int, _Branch] = {}  # for each node that is no longer a leaf
        self._candidates: list[_Split] = []  # a heap with the best split of each leaf that has one

    def grow(self, max_leaves: int) -> None:
        """Make the best split of any leaf, until there are `max_leaves` or no split gains anything."""
        for root in range(self._inventory.num_states, self._num_roots):  # the first are silence's, without context
            self._queue_best_split(root)
        while self._candidates and self._num_roots + len(self._branches) < max_leaves:
            split = heapq.heappop(self._candidates)
            rows = self._contexts_of_node[split.leaf]
            question = self._questions[split.key][split.question]
            is_yes = question[self._contexts[rows, split.key]] > 0
            yes = self._add_leaf(rows[is_yes])
            no = self._add_leaf(rows[~is_yes])
            self._branches[split.leaf] = _Branch(split, yes, no)

    def finish(self) -> tuple[list[Node], np.ndarray]:
        """Return the subtree of each root, and the pdf of each context. The leaves are numbered depth first."""
        pdfs = itertools.count()
        pdf_of_context = np.zeros(len(self._contexts), np.int64)

        def subtree(node: int) -> Node:
            if node not in self._branches:
                pdf = next(pdfs)
                pdf_of_context[self._contexts_of_node[node]] = pdf
                return pdf
            split, yes, no = self._branches[node]
            return QuestionNode(split.key, self._yes_phones(split), subtree(yes), subtree(no))

        return [subtree(root) for root in range(self._num_roots)], pdf_of_context

    def _add_leaf(self, rows: np.ndarray) -> int:
        """Add a leaf with these rows of the contexts, and return its number."""
        leaf = len(self._contexts_of_node)
        self._contexts_of_node.append(rows)
        self._queue_best_split(leaf)
        return leaf

    def _queue_best_split(self, leaf: int) -> None:
        """Add the leaf's best split to the candidates, if it gains anything."""
        rows = self._contexts_of_node[leaf]
        stats = self._stats[rows]
        total = stats.sum(axis=0)
        if total[0] < 2 * MIN_LEAF_FRAMES:  # with many phones most leaves are this small, and the questions are many
            return
        splits = []
        for key, questions in self._questions.items():
            yes = questions[:, self._contexts[rows, key]] @ stats  # [questions, 1 + 2 * dim]
            no = total - yes
            gains = self._log_likelihood(yes) + self._log_likelihood(no) - self._log_likelihood(total)
            frames_on_smaller_side = np.minimum(yes[:, 0], no[:, 0])
            gains[frames_on_smaller_side < MIN_LEAF_FRAMES] = 0
            splits.append(_Split(-gains.max(), leaf, key, int(gains.argmax())))
        best = min(splits)
        if best.negative_gain < 0:
            heapq.heappush(self._candidates, best)

    def _log_likelihood(self, stats: np.ndarray) -> np.ndarray:
        """Return the log-likelihood of frames under their own Gaussian, without the terms that no split changes."""
        counts = stats[..., 0]
        _, variances = means_and_variances(stats, self._floor)
        return -counts / 2 * np.log(variances).sum(axis=-1)

    def _yes_phones(self, split: _Split) -> frozenset[int]:
        """Return the phone ids for which the split's question is answered with yes, as Kaldi's trees list them."""
        value_of_phone = self._inventory.positions if split.key == CENTRE else self._inventory.bases
        question = self._questions[split.key][split.question]
        return frozenset(np.flatnonzero(question[value_of_phone]).tolist())


def _phone_questions(root_stats: np.ndarray, num_states: int, floor: np.ndarray) -> np.ndarray:
    """Cluster the base phones by the mean of each HMM state in turn. Return all clusters as [questions, phones]."""
    means, _ = means_and_variances(root_stats, floor)
    scaled_means = means / np.sqrt(floor)  # the floor is proportional to each dimension's overall variance
    phones = np.arange(len(root_stats) // num_states)
    clusters: set[tuple[int, ...]] = set()
    for state in range(num_states):
        clusters.update(_cluster_top_down(scaled_means[state::num_states], phones))
    return np.array([np.isin(phones, cluster) for cluster in sorted(clusters)], float)


def _cluster_top_down(means: np.ndarray, phones: np.ndarray) -> Iterator[tuple[int, ...]]:
    """Yield these phones, their two halves along the direction in which their means differ most, and so on."""
    yield tuple(phones.tolist())
    centred = means[phones] - means[phones].mean(axis=0)
    principal_axis = np.linalg.svd(centred, full_matrices=False).Vh[0]
    on_positive_side = centred @ principal_axis > 0
    if on_positive_side.any() and not on_positive_side.all():
        yield from _cluster_top_down(means, phones[on_positive_side])
        yield from _cluster_top_down(means, phones[~on_positive_side])
