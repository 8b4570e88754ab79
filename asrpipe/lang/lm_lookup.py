"""Scoring words with an n-gram model. An LM state is the trie node of the history."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from asrpipe.jit import as_int, inner_kernel, kernel
from asrpipe.lang.lexicon import UNKNOWN_WORDS
from asrpipe.lang.ngram import END, FIRST_UNIGRAM, ROOT, START, NgramModel

NO_WORD = -1  # the id of a word that the model lacks
OOV_LOG_PROB = -100 * math.log(10)  # the log-probability of such a word if the model has no <unk>, as in KenLM
LEAST_MASS = 1e-7  # less probability than this, as the rest of a sum of float32, is only rounding


class KernelLm(NamedTuple):
    """An n-gram model in the form that numba kernels can take."""

    nodes: np.ndarray
    start: int  # the state after <s>
    end: int  # the id of </s>
    unknown: int  # the id of <unk>, or NO_WORD


def for_kernels(model: NgramModel) -> KernelLm:
    """Return a view of the model for numba kernels. The nodes are not copied."""
    nodes = model.nodes.view()
    nodes.flags.writeable = False  # like a memory-mapped array, or numba would compile everything twice
    word_ids = model.numbers
    unknown = next((word_ids[word] for word in UNKNOWN_WORDS if word in word_ids), NO_WORD)
    return KernelLm(nodes, start=FIRST_UNIGRAM + word_ids[START], end=word_ids[END], unknown=unknown)


@inner_kernel
def look_up(nodes: np.ndarray, state: int, word: int) -> tuple[float, int]:
    """Return the natural log-probability of the word in this state, and the node of the n-gram that gave it."""
    log_prob = 0.0
    ngram = FIRST_UNIGRAM + word  # unless a longer one is found; for NO_WORD this is the root
    while state != ROOT:
        # Binary search for the word among the state's children.
        low = as_int(nodes[state].first_child)
        children_end = as_int(nodes[state + 1].first_child)
        high = children_end
        while low < high:
            middle = (low + high) >> 1
            if nodes[middle].word < word:
                low = middle + 1
            else:
                high = middle
        if low < children_end and nodes[low].word == word:
            ngram = low
            break
        log_prob += nodes[state].backoff
        state = nodes[state].suffix
    log_prob += OOV_LOG_PROB if word == NO_WORD else nodes[ngram].log_prob
    return log_prob, ngram


@inner_kernel
def score_word(nodes: np.ndarray, state: int, word: int) -> tuple[float, int]:
    """Return the natural log-probability of the word in this state, and the state after it."""
    log_prob, ngram = look_up(nodes, state, word)
    # A history with no back-off weight and no children changes no later score. It is shortened, so that paths which
    # differ only in it can merge.
    while ngram != ROOT and nodes[ngram].backoff == 0 and nodes[ngram].first_child == nodes[ngram + 1].first_child:
        ngram = as_int(nodes[ngram].suffix)
    return log_prob, ngram


@kernel
def score_sentence(lm: KernelLm, words: np.ndarray) -> np.ndarray:
    """Return the natural log-probability of each word id, given <s> and the words before it."""
    log_probs = np.empty(len(words))
    state = lm.start
    for position in range(len(words)):
        log_probs[position], state = score_word(lm.nodes, state, as_int(words[position]))
    return log_probs


@kernel
def set_backoffs(nodes: np.ndarray) -> None:
    """Complete a trie that has its probabilities: link the suffixes, and make each history's words sum to one."""
    for history in range(FIRST_UNIGRAM, len(nodes) - 1):
        left = lower_left = 1.0  # the probability of the words that back off, here and after the shorter history
        for child in range(nodes[history].first_child, nodes[history + 1].first_child):
            lower_log_prob, suffix = look_up(nodes, as_int(nodes[history].suffix), as_int(nodes[child].word))
            nodes[child].suffix = suffix
            left -= math.exp(np.float64(nodes[child].log_prob))
            lower_left -= math.exp(lower_log_prob)
        nodes[history].backoff = math.log(max(left, LEAST_MASS) / max(lower_left, LEAST_MASS))


def perplexity(model: NgramModel, sentences: Iterable[Sequence[str]]) -> dict[str, float]:
    """Return the perplexity of a text with and without its out-of-vocabulary words (OOVs), and the counts behind it.

    Each sentence's </s> is scored. OOVs are scored as <unk>, or left out if the model has none.
    """
    lm = for_kernels(model)
    known_log_prob = oov_log_prob = 0.0
    num_words = num_oovs = num_sentences = 0
    for sentence in sentences:
        word_ids = [model.numbers.get(word, NO_WORD) for word in sentence if word not in (START, END)]
        tokens = np.array([*word_ids, lm.end])
        is_oov = tokens == NO_WORD
        log_probs = score_sentence(lm, np.where(is_oov, lm.unknown, tokens))
        known_log_prob += log_probs[~is_oov].sum()
        oov_log_prob += log_probs[is_oov].sum()
        num_words += len(word_ids)
        num_oovs += int(is_oov.sum())
        num_sentences += 1

    num_known = num_words - num_oovs + num_sentences
    log_prob = known_log_prob
    num_scored = num_known
    if lm.unknown != NO_WORD:
        log_prob = known_log_prob + oov_log_prob
        num_scored = num_known + num_oovs
    with np.errstate(over="ignore"):
        ppl, ppl_without_oovs = np.exp([-log_prob / num_scored, -known_log_prob / num_known]).tolist()
    return {
        "ppl": ppl,
        "log10_prob": float(log_prob) / math.log(10),
        "words": num_words,
        "oovs": num_oovs,
        "sentences": num_sentences,
        "ppl_without_oovs": ppl_without_oovs,
    }
