"""Making an n-gram model smaller, by leaving out the n-grams whose loss changes it least (Stolcke, 1998).

In a Kneser-Ney model, the lower orders are not the frequencies of shorter n-grams, and would be poor stand-ins for
those that are left out (Chelba et al., 2010). So the frequencies come from the whole model, and the smaller one is
then fitted to them (Suresh et al., 2021).
"""

import math

import numpy as np

from asrpipe.jit import as_int, kernel
from asrpipe.lang.lm_counts import as_histories, expected_counts, fit_to_counts
from asrpipe.lang.lm_lookup import LEAST_MASS, look_up, set_backoffs
from asrpipe.lang.ngram import FIRST_UNIGRAM, ROOT, NgramModel, make_trie


def prune_lm(model: NgramModel, threshold: float | None = None, max_ngrams: int | None = None) -> NgramModel:
    """Leave out each n-gram whose loss raises the model's own perplexity by a share of less than `threshold`.

    Or leave out the least useful, until at most `max_ngrams` remain. All unigrams stay in any case.
    """
    counts = expected_counts(model)
    frequencies = _add_to_suffixes(model.nodes, as_histories(model, counts), np.zeros(len(counts), bool))
    worths = _relative_entropies(model.nodes, frequencies)
    is_kept = np.ones(len(worths), bool)
    if threshold is not None:
        is_kept &= worths >= math.log1p(threshold)
    if max_ngrams is not None and max_ngrams < len(worths) - FIRST_UNIGRAM:
        num_nodes = FIRST_UNIGRAM + max(max_ngrams, len(model.words))
        cutoff = np.partition(worths, -num_nodes)[-num_nodes]
        # A history comes before the n-grams that continue it, so it wins a tie with them.
        is_kept[np.flatnonzero(worths == cutoff)[num_nodes - np.count_nonzero(worths > cutoff) :]] = False
        is_kept &= worths >= cutoff
    if is_kept.all():
        return model
    pruned = keep_ngrams(model, is_kept)
    fit_to_counts(pruned, _add_to_suffixes(model.nodes, counts, is_kept)[is_kept])
    return pruned


def keep_ngrams(model: NgramModel, is_kept: np.ndarray) -> NgramModel:
    """The model with only these nodes, among which are the history of each and all unigrams. It sums to one."""
    kept = np.flatnonzero(is_kept)[FIRST_UNIGRAM:]
    new_numbers = np.cumsum(is_kept, dtype=np.int32) - 1
    nodes = make_trie([model.nodes["word"][kept]], [new_numbers[model.parents()[kept]]])
    nodes["log_prob"][FIRST_UNIGRAM:-1] = model.nodes["log_prob"][kept]
    set_backoffs(nodes)
    order = np.count_nonzero(NgramModel(model.words, model.order, nodes).sizes)
    return NgramModel(model.words, int(order), nodes)


@kernel
def _add_to_suffixes(nodes: np.ndarray, counts: np.ndarray, is_exempt: np.ndarray) -> np.ndarray:
    """Pass each node's count on to its suffix, in place and from the longest down."""
    for node in range(len(counts) - 1, ROOT, -1):
        if not is_exempt[node]:
            counts[nodes[node].suffix] += counts[node]
    return counts


@kernel
def _relative_entropies(nodes: np.ndarray, history_probabilities: np.ndarray) -> np.ndarray:
    """For each node, how far the model moves if that n-gram alone backs off; or more, if a longer one needs it."""
    worths = np.zeros(len(nodes) - 1, np.float32)
    lower_probs = np.empty(nodes[FIRST_UNIGRAM].first_child)
    for history in range(len(nodes) - 2, ROOT, -1):
        first, end = nodes[history].first_child, nodes[history + 1].first_child
        left = lower_left = 1.0  # as in set_backoffs
        for child in range(first, end):
            lower_log_prob, _ = look_up(nodes, as_int(nodes[history].suffix), as_int(nodes[child].word))
            lower_probs[child - first] = math.exp(lower_log_prob)
            left -= math.exp(np.float64(nodes[child].log_prob))
            lower_left -= lower_probs[child - first]
        left, lower_left = max(left, LEAST_MASS), max(lower_left, LEAST_MASS)
        for child in range(first, end):
            prob, lower_prob = math.exp(np.float64(nodes[child].log_prob)), lower_probs[child - first]
            new_backoff = (left + prob) / (lower_left + lower_prob)
            entropy = left * math.log(left / lower_left / new_backoff)
            if prob > 0:
                entropy += prob * math.log(prob / (new_backoff * lower_prob))
            worths[child] = max(worths[child], history_probabilities[history] * entropy)
            worths[history] = max(worths[history], worths[child])
    worths[: nodes[FIRST_UNIGRAM].first_child] = np.inf
    return worths
