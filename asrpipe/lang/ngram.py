"""A back-off n-gram model as a trie in flat arrays, 20 bytes an n-gram."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from asrpipe.errors import InputError
from asrpipe.lang.lexicon import UNKNOWN_WORDS

START, END = "<s>", "</s>"
NOT_WORDS = (START, END, "<eps>", "#0", *UNKNOWN_WORDS)
ROOT = 0

NODE = np.dtype(
    [
        ("word", "<i4"),
        ("log_prob", "<f4"),  # natural logarithms
        ("backoff", "<f4"),
        ("first_child", "<i4"),  # the children end where the next node's begin, and are sorted by word
        ("suffix", "<i4"),  # the longest n-gram in the model that this one ends with
    ]
)


class Ngrams(NamedTuple):
    """The n-grams of one order, as an ARPA file lists them."""

    words: np.ndarray  # [count, order] word numbers
    log_probs: np.ndarray
    backoffs: np.ndarray


@dataclass(frozen=True)
class NgramModel:
    words: list[str]
    order: int
    nodes: np.ndarray
    """The root; the unigram of word w at 1 + w; the higher orders in turn; and a sentinel."""

    @cached_property
    def numbers(self) -> dict[str, int]:
        return {word: number for number, word in enumerate(self.words)}


def build_model(words: list[str], tables: Sequence[Ngrams], place: str) -> NgramModel:
    """`tables[0]` lists every word. An n-gram whose history is missing gets it, at its backed-off probability."""
    tables = list(tables)
    trie = _TrieBuilder(len(words))
    while (done := len(trie.keys)) < len(tables):
        parents = trie.find(tables[done].words[:, :-1])
        if (parents < 0).any():
            tables[done - 1] = _with_placeholders(tables[done - 1], tables[done].words[parents < 0, :-1])
            trie.drop_last_order()
        elif (repeated := trie.add_order(tables[done], parents)) is not None:
            ngram = " ".join(words[word] for word in repeated)
            raise InputError(f"{place}: the n-gram '{ngram}' is listed twice. Remove one.")
    return NgramModel(words, len(tables), trie.finish())


def _with_placeholders(table: Ngrams, missing: np.ndarray) -> Ngrams:
    missing = np.unique(missing, axis=0)
    extra = Ngrams(missing, np.full(len(missing), np.nan, np.float32), np.zeros(len(missing), np.float32))
    return Ngrams(*map(np.concatenate, zip(table, extra, strict=True)))


class _TrieBuilder:
    """Adds one order at a time. A node's key, parent * vocabulary + word, sorts the whole trie."""

    def __init__(self, vocabulary: int) -> None:
        self.vocabulary = vocabulary
        self.keys: list[np.ndarray] = []
        self._all_keys = np.array([-1])
        self._nodes = np.zeros(1, NODE)

    def find(self, ngrams: np.ndarray) -> np.ndarray:
        """The node of each row, or -1."""
        nodes = np.full(len(ngrams), ROOT)
        for words in ngrams.T:
            nodes = np.where(nodes < 0, -1, self._children(nodes, words))
        return nodes

    def _children(self, parents: np.ndarray, words: np.ndarray) -> np.ndarray:
        keys = parents.astype(np.int64) * self.vocabulary + words
        order = np.argsort(keys)  # sorted queries make the search many times faster
        found = np.empty(len(keys), np.int64)
        found[order] = np.minimum(np.searchsorted(self._all_keys, keys[order]), len(self._all_keys) - 1)
        return np.where(self._all_keys[found] == keys, found, -1)

    def add_order(self, table: Ngrams, parents: np.ndarray) -> np.ndarray | None:
        """Returns an n-gram that occurs twice, if there is one."""
        keys = parents * self.vocabulary + table.words[:, -1]
        order = np.argsort(keys)
        keys = keys[order]
        if len(repeats := np.flatnonzero(keys[1:] == keys[:-1])):
            return table.words[order[repeats[0]]]
        nodes = np.zeros(len(keys), NODE)
        nodes["word"], nodes["log_prob"] = table.words[order, -1], table.log_probs[order]
        nodes["backoff"] = table.backoffs[order]
        if self.keys:
            self._link_suffixes(nodes, parents[order])
        self.keys.append(keys)
        self._all_keys, self._nodes = np.concatenate([self._all_keys, keys]), np.concatenate([self._nodes, nodes])
        return None

    def _link_suffixes(self, nodes: np.ndarray, histories: np.ndarray) -> None:
        backed_off = np.zeros(len(nodes), np.float32)
        waiting = np.arange(len(nodes))
        while len(waiting):
            backed_off[waiting] += self._nodes["backoff"][histories]
            histories = self._nodes["suffix"][histories]
            nodes["suffix"][waiting] = found = self._children(histories, nodes["word"][waiting])
            waiting, histories = waiting[found < 0], histories[found < 0]
        placeholders = np.isnan(nodes["log_prob"])
        shorter = self._nodes["log_prob"][nodes["suffix"][placeholders]]
        nodes["log_prob"][placeholders] = backed_off[placeholders] + shorter

    def drop_last_order(self) -> None:
        size = len(self._nodes) - len(self.keys.pop())
        self._all_keys, self._nodes = self._all_keys[:size], self._nodes[:size]

    def finish(self) -> np.ndarray:
        nodes = np.concatenate([self._nodes, np.zeros(1, NODE)])
        nodes["first_child"] = np.searchsorted(self._all_keys, np.arange(len(nodes)) * self.vocabulary)
        return nodes
