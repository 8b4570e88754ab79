"""What a search over spellings knows about words: how units spell them, which exist, and their LM.

Words are matched letter by letter, so that every way of cutting a word into subword units is the same word.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from asrpipe.decoding.decoder import ALLOWED_WORDS, LM
from asrpipe.files import read_lines
from asrpipe.jit import as_int, inner_kernel
from asrpipe.lang.lexicon import UNKNOWN_WORDS
from asrpipe.lang.lm_lookup import NO_WORD, KernelLm, for_kernels, score_word
from asrpipe.lang.lm_store import open_lm
from asrpipe.lang.ngram import END, NODE, ROOT, START, NgramModel
from asrpipe.lang.units import Units

WORD_BOUNDARY = ord(" ")

# Special nodes of the trie.
TRIE_ROOT = 0  # between two words
OUT_OF_VOCABULARY = 1  # within a word that the trie does not have
FIRST_LETTER_NODE = 2
FORBIDDEN = -1  # in the place of a node: the letters so far are not allowed

NOT_A_WORD = -2  # a node's `word` if none ends there. NO_WORD differs: it is a word that the LM has no id for.
LOG_ZERO = -1000.0  # it is finite because ending inside a forbidden word, say, is still better than no answer

TRIE_NODE = np.dtype(
    [
        ("letter", "<i4"),  # a code point
        ("first_child", "<i4"),  # the children end where the next node's begin
        ("word", "<i4"),  # the LM's id of the word that ends here
        ("lookahead", "<f4"),  # the best unigram log-probability below, which stands in for the word's until it ends
    ]
)


class Vocabulary(NamedTuple):
    """The units' spellings, a trie of the known words, and the LM, in the form that kernels take."""

    letters: np.ndarray  # the code points of all units, one after another
    first_letter: np.ndarray  # [units + 1]: where each unit begins in `letters`, and then the end
    trie: np.ndarray  # TRIE_NODE
    lm: KernelLm
    has_lm: bool
    unknown_log_prob: float  # added for a word outside the trie; -inf forbids those
    extra_spaces: bool = True  # whether a space may come where it ends no word


class WordState(NamedTuple):
    """A prefix seen as words: those that it has finished, and how far it has got in the next."""

    trie_node: int  # or FORBIDDEN
    lm_state: int
    log_prob: float  # of the finished words
    word_count: int


def open_vocabulary(folder: Path | None, units: Units, unknown_penalty: float | None) -> Vocabulary:
    """The vocabulary of a decoder's folder, which may hold an LM and a list of the allowed words."""
    lm, allowed_words = None, None
    if folder and (folder / LM).exists():
        lm = open_lm(folder / LM)
    if folder and (folder / ALLOWED_WORDS).exists():
        allowed_words = [word for _, word in read_lines(folder / ALLOWED_WORDS)]
    return make_vocabulary(units.spellings, lm, allowed_words, unknown_penalty)


def make_vocabulary(
    spellings: Sequence[str], model: NgramModel | None, lexicon: Iterable[str] | None, unknown_penalty: float | None
) -> Vocabulary:
    """Build the vocabulary. `spellings` has each unit's text, in which a space separates words.

    A lexicon allows only its own words. So does an LM, unless there is an `unknown_penalty` for other words.
    """
    lm = for_kernels(model or _placeholder_lm())
    word_ids = model.numbers if model else {}
    known_words = set(word_ids if lexicon is None else lexicon) - {START, END, *UNKNOWN_WORDS}
    known_word_ids = {word: word_ids.get(word, lm.unknown) for word in known_words}
    trie = _build_trie(known_word_ids, lm.nodes["log_prob"] if model else None)

    is_closed = lexicon is not None or (model is not None and unknown_penalty is None)
    if is_closed:
        unknown_log_prob = -np.inf
    elif model:
        unknown_log_prob = -(unknown_penalty or 0.0)
        unknown_unigram = 0.0 if lm.unknown == NO_WORD else score_word(lm.nodes, ROOT, lm.unknown)[0]
        trie["lookahead"][OUT_OF_VOCABULARY] = max(unknown_unigram, LOG_ZERO) + unknown_log_prob
    else:
        unknown_log_prob = 0.0

    letters = np.array([ord(letter) for letter in "".join(spellings)], np.int32)
    first_letter = np.cumsum([0, *map(len, spellings)])
    return Vocabulary(letters, first_letter, trie, lm, bool(model), float(unknown_log_prob))


def _placeholder_lm() -> NgramModel:
    """A model that is never asked for a score. Kernels take one even where there is no LM."""
    return NgramModel([START, END], 1, np.zeros(4, NODE))  # the root, two unigrams and the end marker


def _build_trie(word_ids: dict[str, int], lm_log_probs: np.ndarray | None) -> np.ndarray:
    """An array of TRIE_NODE in breadth-first order. `lm_log_probs` has a value for each node of the LM."""
    lookaheads: dict[str, float] = {}  # for every prefix of a word
    for word, word_id in word_ids.items():
        unigram = 0.0 if lm_log_probs is None else max(float(lm_log_probs[1 + word_id]), LOG_ZERO)
        for length in range(len(word), 0, -1):
            if lookaheads.get(word[:length], -np.inf) >= unigram:
                break  # the shorter prefixes are at least as good
            lookaheads[word[:length]] = unigram

    prefixes = sorted(lookaheads, key=lambda prefix: (len(prefix), prefix))  # so that siblings lie side by side
    letter_nodes = [(ord(prefix[-1]), 0, word_ids.get(prefix, NOT_A_WORD), lookaheads[prefix]) for prefix in prefixes]
    empty = (0, 0, NOT_A_WORD, 0.0)  # for TRIE_ROOT, OUT_OF_VOCABULARY and the end marker
    trie = np.array([empty, empty, *letter_nodes, empty], TRIE_NODE)

    node_of_prefix = {prefix: node for node, prefix in enumerate(prefixes, FIRST_LETTER_NODE)}
    node_of_prefix[""] = TRIE_ROOT
    parents = [node_of_prefix[prefix[:-1]] for prefix in prefixes]
    trie["first_child"] = FIRST_LETTER_NODE + np.searchsorted(parents, np.arange(len(trie)))
    return trie


@inner_kernel
def append_unit(vocabulary: Vocabulary, state: WordState, unit: int) -> WordState:
    """The state after the unit's letters."""
    trie = vocabulary.trie
    for index in range(vocabulary.first_letter[unit], vocabulary.first_letter[unit + 1]):
        letter = vocabulary.letters[index]
        if letter == WORD_BOUNDARY and state.trie_node == TRIE_ROOT and not vocabulary.extra_spaces:
            state = WordState(FORBIDDEN, state.lm_state, state.log_prob, state.word_count)
        elif letter == WORD_BOUNDARY:
            state = _finish_word(vocabulary, state)
        else:
            next_node = OUT_OF_VOCABULARY if vocabulary.unknown_log_prob > -np.inf else FORBIDDEN
            for child in range(trie[state.trie_node].first_child, trie[state.trie_node + 1].first_child):
                if trie[child].letter == letter:
                    next_node = child
                    break
            state = WordState(next_node, state.lm_state, state.log_prob, state.word_count)
        if state.trie_node == FORBIDDEN:
            break
    return state


@inner_kernel
def _finish_word(vocabulary: Vocabulary, state: WordState) -> WordState:
    """The state after a word boundary, where the LM scores the word that was being spelled."""
    if state.trie_node == TRIE_ROOT:
        return state
    word = as_int(vocabulary.trie[state.trie_node].word)
    log_prob = state.log_prob
    lm_state = state.lm_state
    if word == NOT_A_WORD:
        if vocabulary.unknown_log_prob == -np.inf:
            return WordState(FORBIDDEN, lm_state, log_prob, state.word_count)
        word = vocabulary.lm.unknown
        log_prob += vocabulary.unknown_log_prob
    if vocabulary.has_lm:
        word_log_prob, lm_state = score_word(vocabulary.lm.nodes, lm_state, word)
        if word != NO_WORD:  # an LM without <unk> cannot score an unknown word, so the penalty alone stands for it
            log_prob += max(word_log_prob, LOG_ZERO)
    return WordState(TRIE_ROOT, lm_state, log_prob, state.word_count + 1)


@inner_kernel
def finish_sentence(vocabulary: Vocabulary, state: WordState, score_end: bool) -> tuple[float, int, bool]:
    """End the last word. Returns the LM's log-probability, the number of words, and whether that word is allowed."""
    finished = _finish_word(vocabulary, state)
    if finished.trie_node == FORBIDDEN:
        return state.log_prob, state.word_count + 1, False
    if score_end and vocabulary.has_lm:
        end_log_prob = score_word(vocabulary.lm.nodes, finished.lm_state, vocabulary.lm.end)[0]
        return finished.log_prob + max(end_log_prob, LOG_ZERO), finished.word_count, True
    return finished.log_prob, finished.word_count, True
