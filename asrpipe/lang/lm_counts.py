"""How often a model uses each of its n-grams in text that it generates, and fitting a model to such counts.

Each word of a text is scored by one n-gram, the longest that the model has. That is then the history of the next.
"""

import math

import numpy as np

from asrpipe.jit import as_int, kernel
from asrpipe.lang.lm_lookup import LEAST_MASS, look_up, set_backoffs
from asrpipe.lang.ngram import END, FIRST_UNIGRAM, ROOT, START, NgramModel

WORDS_TO_SETTLE = 6  # after the first whole n-gram, a text has all but forgotten how it began
EM_ITERATIONS = 4
LEAST_BACKOFF_SHARE = 1e-4  # counts that have not quite settled could otherwise forbid the words that back off
PRIOR_COUNT = 1e-12  # so that a history that no text reaches keeps its probabilities


def expected_counts(model: NgramModel) -> np.ndarray:
    """For each node, the share of a long text's words that it scores."""
    backed_off = _backed_off_probabilities(model.nodes)
    counts = np.zeros(len(model.nodes) - 1)
    counts[ROOT] = 1
    for _ in range(model.order + WORDS_TO_SETTLE):
        counts = _next_word(model.nodes, backed_off, as_histories(model, counts))
        counts /= counts.sum()
    return counts


def as_histories(model: NgramModel, counts: np.ndarray) -> np.ndarray:
    """The counts of the n-grams as histories: after </s>, a new sentence begins."""
    ends_sentence = model.nodes["word"][:-1] == model.numbers[END]
    ends_sentence[ROOT] = False
    histories = np.where(ends_sentence, 0, counts)
    histories[FIRST_UNIGRAM + model.numbers[START]] += counts[ends_sentence].sum()
    return histories


def fit_to_counts(model: NgramModel, counts: np.ndarray) -> None:
    """Change the model's probabilities to those that are likeliest for a text with these counts."""
    for _ in range(EM_ITERATIONS):
        _reestimate(model.nodes, counts.copy(), as_histories(model, counts))
        set_backoffs(model.nodes)


@kernel
def _backed_off_probabilities(nodes: np.ndarray) -> np.ndarray:
    """For each node, the probability that its word would have if the model lacked that n-gram."""
    probabilities = np.zeros(len(nodes), np.float32)
    for history in range(FIRST_UNIGRAM, len(nodes) - 1):
        for child in range(nodes[history].first_child, nodes[history + 1].first_child):
            lower_log_prob, _ = look_up(nodes, as_int(nodes[history].suffix), as_int(nodes[child].word))
            probabilities[child] = math.exp(nodes[history].backoff + lower_log_prob)
    return probabilities


@kernel
def _next_word(nodes: np.ndarray, backed_off: np.ndarray, histories: np.ndarray) -> np.ndarray:
    """From the probability of each history, that of each n-gram for the next word. It overwrites `histories`."""
    counts = np.zeros(len(histories))
    for history in range(len(histories) - 1, -1, -1):
        mass = histories[history]
        for child in range(nodes[history].first_child, nodes[history + 1].first_child):
            counts[child] += mass * math.exp(nodes[child].log_prob)
            # All words are passed on to the shorter history below, so those that do not back off are taken back.
            counts[nodes[child].suffix] -= mass * backed_off[child]
        histories[nodes[history].suffix] += mass * math.exp(nodes[history].backoff)
    return np.maximum(counts, 0, counts)


@kernel
def _reestimate(nodes: np.ndarray, counts: np.ndarray, histories: np.ndarray) -> None:
    """One step of EM, which overwrites both arrays of counts.

    To back off is to draw from the shorter history until a word comes that the longer one does not list. The draws
    that are rejected are the hidden data.
    """
    lower_probs = np.empty(nodes[FIRST_UNIGRAM].first_child)
    for history in range(len(histories) - 1, -1, -1):
        first, end = nodes[history].first_child, nodes[history + 1].first_child
        listed = counts[first:end].sum()
        backing_off = 0.0
        if history != ROOT:
            lower_left = 1.0
            for child in range(first, end):
                lower_log_prob, _ = look_up(nodes, as_int(nodes[history].suffix), as_int(nodes[child].word))
                lower_probs[child - first] = math.exp(lower_log_prob)
                lower_left -= lower_probs[child - first]
            if lower_left > LEAST_MASS:
                backing_off = max(histories[history] - listed, LEAST_BACKOFF_SHARE * listed)
                draws = backing_off / lower_left
                histories[nodes[history].suffix] += draws
                for child in range(first, end):
                    counts[nodes[child].suffix] += draws * lower_probs[child - first]
        for child in range(first, end):
            prior = PRIOR_COUNT * math.exp(nodes[child].log_prob)
            nodes[child].log_prob = np.log((counts[child] + prior) / (listed + backing_off + PRIOR_COUNT))
