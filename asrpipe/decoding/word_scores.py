"""What the LM and the word penalty add to hypotheses that grow a unit at a time, for a whole beam at once."""

from typing import NamedTuple

import numpy as np

from asrpipe.decoding.vocabulary import (
    FORBIDDEN,
    LOG_ZERO,
    TRIE_ROOT,
    Vocabulary,
    WordState,
    append_unit,
    finish_sentence,
)
from asrpipe.jit import kernel
from asrpipe.lattices.weights import Weights

WORD_STATE = np.dtype([("trie_node", "<i8"), ("lm_state", "<i8"), ("log_prob", "<f8"), ("word_count", "<i8")])


class WordScorer(NamedTuple):
    """A vocabulary with weights. Its states are arrays of WORD_STATE."""

    vocabulary: Vocabulary
    weights: Weights

    def start(self) -> np.ndarray:
        """The states of a beam with only the empty hypothesis."""
        return np.array([(TRIE_ROOT, self.vocabulary.lm.start, 0.0, 0)], WORD_STATE)

    def extend(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The states after each unit, and their scores so far, as [hypotheses, units]. The blank changes nothing."""
        extended = _after_each_unit(self.vocabulary, states)
        expected_log_probs = extended["log_prob"] + self.vocabulary.trie["lookahead"][extended["trie_node"]]
        scores = self._weighted(expected_log_probs, extended["word_count"])
        return extended, np.where(extended["trie_node"] == FORBIDDEN, -np.inf, scores)

    def finish(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The LM's log-probability of each hypothesis as a whole sentence, and its score."""
        log_probs, word_counts, is_allowed = _as_sentences(self.vocabulary, states)
        return log_probs, self._weighted(log_probs, word_counts) + np.where(is_allowed, 0.0, LOG_ZERO)

    def _weighted(self, log_probs: np.ndarray, word_counts: np.ndarray) -> np.ndarray:
        return self.weights.lm_weight * (log_probs - self.weights.word_penalty * word_counts)


@kernel
def _after_each_unit(vocabulary: Vocabulary, states: np.ndarray) -> np.ndarray:
    units = len(vocabulary.first_letter) - 1
    extended = np.empty((len(states), units), states.dtype)
    for index, state in enumerate(states):
        before = WordState(state.trie_node, state.lm_state, state.log_prob, state.word_count)
        for unit in range(units):
            after = extended[index, unit]
            after.trie_node, after.lm_state, after.log_prob, after.word_count = append_unit(vocabulary, before, unit)
    return extended


@kernel
def _as_sentences(vocabulary: Vocabulary, states: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    log_probs = np.empty(len(states))
    word_counts = np.empty(len(states), np.int64)
    is_allowed = np.empty(len(states), np.bool_)
    for index, state in enumerate(states):
        last = WordState(state.trie_node, state.lm_state, state.log_prob, state.word_count)
        log_probs[index], word_counts[index], is_allowed[index] = finish_sentence(vocabulary, last, True)
    return log_probs, word_counts, is_allowed
