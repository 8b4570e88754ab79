"""Scoring words with an n-gram model. A state is the node of the history."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from asrpipe.jit import as_int, inner_kernel, kernel
from asrpipe.lang.lexicon import UNKNOWN_WORDS
from asrpipe.lang.ngram import END, ROOT, START, NgramModel

NO_WORD = -1
UNSEEN = -100 * math.log(10)  # for a word outside a model that has no <unk>, as in KenLM


class Lm(NamedTuple):
    """A model as kernels take it."""

    nodes: np.ndarray
    start: int  # the state after <s>
    end: int  # the word </s>
    unknown: int  # the word <unk>, or NO_WORD


def for_kernels(model: NgramModel) -> Lm:
    nodes = model.nodes.view()
    nodes.flags.writeable = False  # like a mapped array, or numba compiles everything twice
    unknown = next((model.numbers[word] for word in UNKNOWN_WORDS if word in model.numbers), NO_WORD)
    return Lm(nodes, 1 + model.numbers[START], model.numbers[END], unknown)


@inner_kernel
def score_word(nodes: np.ndarray, state: int, word: int) -> tuple[float, int]:
    """The natural log-probability of the word, and the state after it."""
    log_prob, found = 0.0, 1 + word
    while state != ROOT:
        low, end = as_int(nodes[state].first_child), as_int(nodes[state + 1].first_child)
        high = end
        while low < high:
            middle = (low + high) >> 1
            if nodes[middle].word < word:
                low = middle + 1
            else:
                high = middle
        if low < end and nodes[low].word == word:
            found = low
            break
        log_prob += nodes[state].backoff
        state = nodes[state].suffix
    log_prob += UNSEEN if word == NO_WORD else nodes[found].log_prob
    # A history that changes no later score is forgotten, so that paths which differ only in it can merge.
    while found != ROOT and nodes[found].backoff == 0 and nodes[found].first_child == nodes[found + 1].first_child:
        found = as_int(nodes[found].suffix)
    return log_prob, found


@kernel
def score_sentence(lm: Lm, words: np.ndarray) -> np.ndarray:
    log_probs, state = np.empty(len(words)), lm.start
    for position in range(len(words)):
        log_probs[position], state = score_word(lm.nodes, state, as_int(words[position]))
    return log_probs


def perplexity(model: NgramModel, sentences: Iterable[Sequence[str]]) -> dict[str, float]:
    """Each sentence's </s> is scored. Unknown words are scored as <unk>; a model without one passes over them."""
    lm = for_kernels(model)
    known_sum = unknown_sum = 0.0
    words = oovs = count = 0
    for sentence in sentences:
        numbers = np.array([*(model.numbers.get(w, NO_WORD) for w in sentence if w not in (START, END)), lm.end])
        unknown = numbers == NO_WORD
        log_probs = score_sentence(lm, np.where(unknown, lm.unknown, numbers))
        known_sum, unknown_sum = known_sum + log_probs[~unknown].sum(), unknown_sum + log_probs[unknown].sum()
        words, oovs, count = words + len(numbers) - 1, oovs + int(unknown.sum()), count + 1
    known = words - oovs + count
    total, scored = (known_sum, known) if lm.unknown == NO_WORD else (known_sum + unknown_sum, known + oovs)
    with np.errstate(over="ignore"):
        ppl, without_oovs = np.exp([-total / scored, -known_sum / known]).tolist()
    counts = {"words": words, "oovs": oovs, "sentences": count}
    return {"ppl": ppl, "log10_prob": float(total) / math.log(10), **counts, "ppl_without_oovs": without_oovs}
