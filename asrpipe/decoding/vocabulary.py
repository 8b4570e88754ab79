"""What the prefix search knows about words: how units spell them, which exist, and their LM.

Words are matched letter by letter, so that every way of cutting a word into subword units is the same word.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from asrpipe.jit import as_int, inner_kernel
from asrpipe.lang.lexicon import UNKNOWN_WORDS
from asrpipe.lang.lm_lookup import NO_WORD, Lm, for_kernels, score_word
from asrpipe.lang.ngram import END, NODE, START, NgramModel

BOUNDARY = ord(" ")
BETWEEN_WORDS, OUTSIDE = 0, 1  # two nodes of the trie; a word that the trie does not have is OUTSIDE
NOT_A_WORD = -2
LAST_RESORT = -1000.0  # a finite log 0: ending inside a word that is not allowed, say, is still better than no answer

LETTER = np.dtype(
    [
        ("code", "<i4"),
        ("first_child", "<i4"),  # the children end where the next node's begin
        ("word", "<i4"),  # in the LM, if a word ends here
        ("promise", "<f4"),  # the best unigram below, which stands in for the word's score until it ends
    ]
)


class Vocabulary(NamedTuple):
    letters: np.ndarray  # the code points of all units, one after another
    first_letter: np.ndarray  # by unit, and then the end
    trie: np.ndarray
    lm: Lm
    has_lm: bool
    unknown_log_prob: float  # added for a word outside the trie; -inf forbids those
    extra_spaces: bool = True  # whether a space may come where it ends no word


class WordState(NamedTuple):
    place: int  # in the trie, or -1 if the prefix is not allowed
    lm_state: int
    log_prob: float  # of the finished words
    words: int


def make_vocabulary(
    spellings: Sequence[str], model: NgramModel | None, lexicon: Iterable[str] | None, unknown_penalty: float | None
) -> Vocabulary:
    """`spellings` has each unit's text, in which a space parts words. A lexicon allows only its own words."""
    lm = for_kernels(model or NgramModel([START, END], 1, np.zeros(4, NODE)))
    numbers = model.numbers if model else {}
    closed = lexicon is not None or (model is not None and unknown_penalty is None)
    unknown_log_prob = -np.inf if closed else -(unknown_penalty or 0.0) if model else 0.0
    known = set(numbers if lexicon is None else lexicon) - {START, END, *UNKNOWN_WORDS}
    trie = _build_trie({word: numbers.get(word, lm.unknown) for word in known}, lm.nodes["log_prob"] if model else None)
    unknown = score_word(lm.nodes, 0, lm.unknown)[0] if model and lm.unknown != NO_WORD else 0.0
    trie["promise"][OUTSIDE] = 0.0 if closed else max(unknown, LAST_RESORT) + unknown_log_prob
    letters = np.array([ord(letter) for spelling in spellings for letter in spelling], np.int32)
    return Vocabulary(letters, np.cumsum([0, *map(len, spellings)]), trie, lm, bool(model), float(unknown_log_prob))


def _build_trie(words: dict[str, int], log_probs: np.ndarray | None) -> np.ndarray:
    promises: dict[str, float] = {}
    for word, number in words.items():
        promise = 0.0 if log_probs is None else max(float(log_probs[1 + number]), LAST_RESORT)
        for length in range(len(word), 0, -1):
            if promises.get(word[:length], -np.inf) >= promise:
                break
            promises[word[:length]] = promise
    prefixes = sorted(promises, key=lambda prefix: (len(prefix), prefix))  # so that siblings lie side by side
    places = {"": BETWEEN_WORDS} | {prefix: place for place, prefix in enumerate(prefixes, OUTSIDE + 1)}
    rows = [(ord(prefix[-1]), 0, words.get(prefix, NOT_A_WORD), promises[prefix]) for prefix in prefixes]
    nothing = (0, 0, NOT_A_WORD, 0.0)
    trie = np.array([nothing, nothing, *rows, nothing], LETTER)
    parents = [places[prefix[:-1]] for prefix in prefixes]
    trie["first_child"] = OUTSIDE + 1 + np.searchsorted(parents, np.arange(len(trie)))
    return trie


@inner_kernel
def spell(vocabulary: Vocabulary, state: WordState, unit: int) -> WordState:
    trie = vocabulary.trie
    for index in range(vocabulary.first_letter[unit], vocabulary.first_letter[unit + 1]):
        letter = vocabulary.letters[index]
        if letter == BOUNDARY and state.place == BETWEEN_WORDS and not vocabulary.extra_spaces:
            state = WordState(-1, state.lm_state, state.log_prob, state.words)
        elif letter == BOUNDARY:
            state = finish_word(vocabulary, state)
        else:
            place = OUTSIDE if vocabulary.unknown_log_prob > -np.inf else -1
            for child in range(trie[state.place].first_child, trie[state.place + 1].first_child):
                if trie[child].code == letter:
                    place = child
                    break
            state = WordState(place, state.lm_state, state.log_prob, state.words)
        if state.place < 0:
            break
    return state


@inner_kernel
def finish_word(vocabulary: Vocabulary, state: WordState) -> WordState:
    if state.place == BETWEEN_WORDS:
        return state
    word, log_prob, lm_state = as_int(vocabulary.trie[state.place].word), state.log_prob, state.lm_state
    if word == NOT_A_WORD:
        if vocabulary.unknown_log_prob == -np.inf:
            return WordState(-1, lm_state, log_prob, state.words)
        word, log_prob = vocabulary.lm.unknown, log_prob + vocabulary.unknown_log_prob
    if vocabulary.has_lm:
        word_log_prob, lm_state = score_word(vocabulary.lm.nodes, lm_state, word)
        # An LM without <unk> has no opinion of such words: the penalty alone stands for it.
        log_prob += 0.0 if word == NO_WORD else max(word_log_prob, LAST_RESORT)
    return WordState(BETWEEN_WORDS, lm_state, log_prob, state.words + 1)


@inner_kernel
def finish_sentence(vocabulary: Vocabulary, state: WordState, score_end: bool) -> tuple[float, int, bool]:
    """The LM's log-probability, the number of words, and whether the last one is allowed."""
    ended = finish_word(vocabulary, state)
    if ended.place < 0:
        return state.log_prob, state.words + 1, False
    if score_end and vocabulary.has_lm:
        ending = score_word(vocabulary.lm.nodes, ended.lm_state, vocabulary.lm.end)[0]
        return ended.log_prob + max(ending, LAST_RESORT), ended.words, True
    return ended.log_prob, ended.words, True
