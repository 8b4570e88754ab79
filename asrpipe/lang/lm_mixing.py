"""Linear interpolation of n-gram models into one, and the choice of its weights on a text."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from asrpipe.jit import as_int, kernel
from asrpipe.lang.lexicon import UNKNOWN_WORDS
from asrpipe.lang.lm_lookup import NO_WORD, for_kernels, look_up, score_sentence, set_backoffs
from asrpipe.lang.ngram import END, FIRST_UNIGRAM, ROOT, START, NgramModel, make_trie

EM_ITERATIONS = 100


def fit_weights(models: Sequence[NgramModel], sentences: Iterable[Sequence[str]]) -> np.ndarray:
    """The weights under which the mixture gives the sentences the highest probability.

    A word that no model knows counts for nothing.
    """
    sentences = [[*(word for word in sentence if word not in (START, END)), END] for sentence in sentences]
    probabilities = np.array([_word_probabilities(model, sentences) for model in models])
    return mixture_weights(probabilities[:, probabilities.any(axis=0)])


def mixture_weights(probabilities: np.ndarray) -> np.ndarray:
    """The EM algorithm on [models, words]. One imagined word for each model keeps its weight above zero."""
    num_models, num_words = probabilities.shape
    weights = np.full(num_models, 1 / num_models)
    for _ in range(EM_ITERATIONS):
        shares = weights[:, None] * probabilities / (weights @ probabilities)
        weights = (shares.sum(axis=1) + 1) / (num_words + num_models)
    return weights


def _word_probabilities(model: NgramModel, sentences: Sequence[Sequence[str]]) -> np.ndarray:
    """The probability of each word of the text, which is 0 for one that the model lacks."""
    lm = for_kernels(model)
    probabilities = [np.zeros(0)]
    for sentence in sentences:
        words = np.array([model.numbers.get(word, NO_WORD) for word in sentence])
        log_probs = score_sentence(lm, np.where(words == NO_WORD, lm.unknown, words))
        probabilities.append(np.where(words == NO_WORD, 0, np.exp(log_probs)))
    return np.concatenate(probabilities)


def mix_lms(models: Sequence[NgramModel], weights: Sequence[float]) -> NgramModel:
    """A model with the words and n-grams of all, each at the weighted sum of its probabilities. It sums to one."""
    if len(models) == 1:
        return models[0]
    unknown = next((word for model in models for word in UNKNOWN_WORDS if word in model.numbers), UNKNOWN_WORDS[0])
    own_words = [_with_unknown_word_as(unknown, model) for model in models]
    numbers = {word: number for number, word in enumerate(dict.fromkeys(word for own in own_words for word in own))}
    word_ids = [np.array([numbers[word] for word in own]) for own in own_words]
    mixed = NgramModel(list(numbers), max(model.order for model in models), _union(models, word_ids, len(numbers)))

    probabilities = np.zeros(len(mixed.nodes))
    for model, ids, weight in zip(models, word_ids, weights, strict=True):
        own_ids = np.full(len(numbers), NO_WORD)
        own_ids[ids] = np.arange(len(ids))
        lm = for_kernels(model)
        _add_probabilities(probabilities, mixed.nodes, lm.nodes, own_ids, lm.unknown, weight / sum(weights))
    with np.errstate(divide="ignore"):
        mixed.nodes["log_prob"][FIRST_UNIGRAM:-1] = np.log(probabilities[FIRST_UNIGRAM:-1])
    set_backoffs(mixed.nodes)
    return mixed


def _with_unknown_word_as(unknown: str, model: NgramModel) -> list[str]:
    """One toolkit writes <unk> and another <UNK>."""
    if unknown in model.numbers:
        return model.words
    return [unknown if word in UNKNOWN_WORDS else word for word in model.words]


def _union(models: Sequence[NgramModel], word_ids: Sequence[np.ndarray], vocabulary_size: int) -> np.ndarray:
    """A trie of all the models' n-grams. `word_ids` has the new id of each model's words."""
    parents = [model.parents() for model in models]
    new_nodes = [np.zeros(len(model.nodes), np.int32) for model in models]
    words_by_order, parents_by_order = [], []
    num_nodes = FIRST_UNIGRAM
    for order in range(max(model.order for model in models)):
        keys = {}  # by the model's number: each n-gram as its new history node and word, in one integer
        for number, model in enumerate(models):
            if order < model.order:
                own = model.orders[order]
                histories = new_nodes[number][parents[number][own]].astype(np.int64)
                keys[number] = histories * vocabulary_size + word_ids[number][model.nodes["word"][own]]
        all_keys = np.sort(np.concatenate(list(keys.values())))
        all_keys = all_keys[np.diff(all_keys, prepend=-1) > 0]
        for number, own_keys in keys.items():
            new_nodes[number][models[number].orders[order]] = num_nodes + np.searchsorted(all_keys, own_keys)
        parents_by_order.append((all_keys // vocabulary_size).astype(np.int32))
        words_by_order.append((all_keys % vocabulary_size).astype(np.int32))
        num_nodes += len(all_keys)
    return make_trie(words_by_order, parents_by_order)


@kernel
def _add_probabilities(
    totals: np.ndarray, trie: np.ndarray, own_nodes: np.ndarray, own_ids: np.ndarray, unknown: int, weight: float
) -> None:
    """Add one model's weighted probability of each n-gram of the trie. A word that it lacks gets nothing."""
    states = np.zeros(len(trie), np.int32)  # its state after each n-gram
    for history in range(ROOT, len(trie) - 1):
        for child in range(trie[history].first_child, trie[history + 1].first_child):
            word = own_ids[trie[child].word]
            log_prob, states[child] = look_up(own_nodes, as_int(states[history]), unknown if word == NO_WORD else word)
            if word != NO_WORD:
                totals[child] += weight * math.exp(log_prob)
