"""A back-off n-gram model as a trie in flat arrays, 20 bytes an n-gram.

Each node of the trie is an n-gram. Its parent is its history: the same n-gram without the last word.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from asrpipe.errors import InputError
from asrpipe.lang.lexicon import UNKNOWN_WORDS

START = "<s>"
END = "</s>"
SPECIAL_SYMBOLS = (
    START,
    END,
    "<eps>",
    "#0",
    *UNKNOWN_WORDS,
)  # symbols that an LM may list, but a decoder never outputs

ROOT = 0  # the node of the empty history
FIRST_UNIGRAM = 1  # the unigram of word w is node FIRST_UNIGRAM + w
_NOT_FOUND = -1

NODE = np.dtype(
    [
        ("word", "<i4"),  # the n-gram's last word
        ("log_prob", "<f4"),  # this and the back-off weight are natural logarithms
        ("backoff", "<f4"),
        ("first_child", "<i4"),  # the children end where the next node's begin, and are sorted by word
        ("suffix", "<i4"),  # the node of the longest shorter n-gram in the model that this one ends with
    ]
)


class Ngrams(NamedTuple):
    """The n-grams of one order, as an ARPA file lists them."""

    words: np.ndarray  # [ngrams, order] word ids
    log_probs: np.ndarray  # [ngrams]
    backoffs: np.ndarray  # [ngrams]


@dataclass(frozen=True)
class NgramModel:
    """A back-off n-gram language model. `lm_lookup` scores words with it."""

    words: list[str]
    order: int
    nodes: np.ndarray
    """An array of NODE: the root, the unigrams in the order of `words`, the higher orders in turn, and a sentinel."""

    @cached_property
    def numbers(self) -> dict[str, int]:
        """The id of each word, which is its index in `words`."""
        return {word: number for number, word in enumerate(self.words)}

    @property
    def orders(self) -> list[slice]:
        """The nodes of each order, from the unigrams up."""
        ends = [FIRST_UNIGRAM]
        for _ in range(self.order):
            ends.append(int(self.nodes["first_child"][ends[-1]]))
        return [slice(*pair) for pair in pairwise(ends)]

    @property
    def sizes(self) -> list[int]:
        """The number of n-grams of each order."""
        return [nodes.stop - nodes.start for nodes in self.orders]

    def parents(self) -> np.ndarray:
        """The node of each node's history. The root is its own."""
        num_children = np.diff(self.nodes["first_child"])
        return np.append(np.int32(ROOT), np.repeat(np.arange(len(num_children), dtype=np.int32), num_children))


def make_trie(words: Sequence[np.ndarray], parents: Sequence[np.ndarray]) -> np.ndarray:
    """Return nodes that have only their words and children, from each order's last words and history nodes.

    The n-grams must be sorted by history, and then by word.
    """
    nodes = np.zeros(FIRST_UNIGRAM + sum(map(len, words)) + 1, NODE)
    nodes["word"][FIRST_UNIGRAM:-1] = np.concatenate(words)
    num_children = np.bincount(np.concatenate(parents), minlength=len(nodes) - 1)
    nodes["first_child"][1:] = np.cumsum(num_children, out=num_children)
    nodes["first_child"] += FIRST_UNIGRAM
    return nodes


def build_model(words: list[str], tables: Sequence[Ngrams], place: str, interpolate: bool = False) -> NgramModel:
    """Build the trie from the n-grams of each order. `tables[0]` lists every word, and `place` names the LM in errors.

    If the history of an n-gram is missing, it is added with its backed-off probability. With `interpolate`, the tables
    hold only each n-gram's own share of its probability, and the backed-off probability is added to that.
    """
    tables = list(tables)
    trie = _TrieBuilder(len(words), interpolate)
    while trie.order < len(tables):
        table = tables[trie.order]
        histories = table.words[:, :-1]
        parents = trie.find(histories)
        missing = parents == _NOT_FOUND
        if missing.any():
            # The order below is built again with these histories, whose own histories may be missing in turn.
            trie.drop_last_order()
            tables[trie.order] = _with_placeholders(tables[trie.order], histories[missing])
            continue
        duplicate = trie.add_order(table, parents)
        if duplicate is not None:
            ngram = " ".join(words[word] for word in duplicate)
            raise InputError(f"{place}: the n-gram '{ngram}' is listed twice. Remove one.")
    return NgramModel(words, len(tables), trie.finish())


def _with_placeholders(table: Ngrams, missing: np.ndarray) -> Ngrams:
    """Add the `missing` n-grams to a table, with NaN for the probabilities that the trie builder will work out."""
    missing = np.unique(missing, axis=0)
    return Ngrams(
        words=np.concatenate([table.words, missing]),
        log_probs=np.concatenate([table.log_probs, np.full(len(missing), np.nan, np.float32)]),
        backoffs=np.concatenate([table.backoffs, np.zeros(len(missing), np.float32)]),
    )


class _TrieBuilder:
    """A trie under construction, which grows by one order at a time.

    A node's key is `parent * vocabulary_size + word`. All nodes are sorted by key, so a binary search finds a child.
    """

    def __init__(self, vocabulary_size: int, interpolate: bool) -> None:
        self._interpolate = interpolate
        self._vocabulary_size = vocabulary_size
        self._order_sizes: list[int] = []
        self._keys = np.array([-1])  # the root sorts before all other nodes
        self._nodes = np.zeros(1, NODE)

    @property
    def order(self) -> int:
        """The highest order so far."""
        return len(self._order_sizes)

    def find(self, ngrams: np.ndarray) -> np.ndarray:
        """Return the node of each row of `ngrams` [ngrams, order], or _NOT_FOUND."""
        nodes = np.full(len(ngrams), ROOT)
        for words in ngrams.T:
            nodes = np.where(nodes == _NOT_FOUND, _NOT_FOUND, self._find_children(nodes, words))
        return nodes

    def _find_children(self, parents: np.ndarray, words: np.ndarray) -> np.ndarray:
        """Return each parent's child for the corresponding word, or _NOT_FOUND."""
        keys = parents.astype(np.int64) * self._vocabulary_size + words
        by_key = np.argsort(keys)  # sorted queries make the search many times faster
        candidates = np.empty(len(keys), np.int64)
        candidates[by_key] = np.minimum(np.searchsorted(self._keys, keys[by_key]), len(self._keys) - 1)
        return np.where(self._keys[candidates] == keys, candidates, _NOT_FOUND)

    def add_order(self, table: Ngrams, parents: np.ndarray) -> np.ndarray | None:
        """Add the n-grams of the next order. If one of them occurs twice, add nothing and return its words."""
        keys = parents * self._vocabulary_size + table.words[:, -1]
        by_key = np.argsort(keys)
        keys = keys[by_key]
        duplicates = np.flatnonzero(keys[1:] == keys[:-1])
        if len(duplicates):
            return table.words[by_key[duplicates[0]]]
        nodes = np.zeros(len(keys), NODE)
        nodes["word"] = table.words[by_key, -1]
        nodes["log_prob"] = table.log_probs[by_key]
        nodes["backoff"] = table.backoffs[by_key]
        if self.order > 0:  # a unigram's suffix is the root
            backoff_sums = self._link_suffixes(nodes, parents[by_key])
            self._complete_probabilities(nodes, backoff_sums)
        self._order_sizes.append(len(nodes))
        self._keys = np.concatenate([self._keys, keys])
        self._nodes = np.concatenate([self._nodes, nodes])
        return None

    def _link_suffixes(self, nodes: np.ndarray, histories: np.ndarray) -> np.ndarray:
        """Set the suffix of each new node, and return the sum of the back-off weights on the way to it.

        A node's history is shortened until the trie continues it with the node's word.
        """
        backoff_sums = np.zeros(len(nodes), np.float32)
        pending = np.arange(len(nodes))
        while len(pending):
            backoff_sums[pending] += self._nodes["backoff"][histories]
            histories = self._nodes["suffix"][histories]
            suffixes = self._find_children(histories, nodes["word"][pending])
            nodes["suffix"][pending] = suffixes
            not_found = suffixes == _NOT_FOUND
            pending = pending[not_found]
            histories = histories[not_found]
        return backoff_sums

    def _complete_probabilities(self, nodes: np.ndarray, backoff_sums: np.ndarray) -> None:
        """Give each placeholder its backed-off probability. When interpolating, add that to the others' too."""
        log_probs = nodes["log_prob"]
        backed_off = backoff_sums + self._nodes["log_prob"][nodes["suffix"]]
        is_placeholder = np.isnan(log_probs)
        if self._interpolate:
            np.logaddexp(log_probs, backed_off, out=log_probs, where=~is_placeholder)
        log_probs[is_placeholder] = backed_off[is_placeholder]

    def drop_last_order(self) -> None:
        size = len(self._nodes) - self._order_sizes.pop()
        self._keys = self._keys[:size]
        self._nodes = self._nodes[:size]

    def finish(self) -> np.ndarray:
        """Return the nodes with `first_child` set, and with a sentinel that ends the last node's children."""
        nodes = np.concatenate([self._nodes, np.zeros(1, NODE)])
        lowest_child_keys = np.arange(len(nodes)) * self._vocabulary_size
        nodes["first_child"] = np.searchsorted(self._keys, lowest_child_keys)
        return nodes
