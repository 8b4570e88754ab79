"""A text for an LM, as an array of word ids."""

from array import array
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from asrpipe.lang.lexicon import UNKNOWN_WORDS
from asrpipe.lang.ngram import END, START

START_ID = 0
END_ID = 1


class LmText(NamedTuple):
    """Sentences as one array, with <s> and </s> around each. Those two are the first of the `words`."""

    words: list[str]
    tokens: np.ndarray


def encode_text(sentences: Iterable[Sequence[str]]) -> LmText:
    word_ids = {START: START_ID, END: END_ID}
    tokens = array("i")
    for sentence in sentences:
        ids = [word_ids.setdefault(word, len(word_ids)) for word in sentence if word not in (START, END)]
        tokens.extend([START_ID, *ids, END_ID])
    return LmText(list(word_ids), np.array(tokens, np.int32))


def with_one_vocabulary(
    texts: Sequence[LmText], required: Iterable[str] = (), max_words: int | None = None
) -> list[LmText]:
    """The texts over one list of words, which has the `required` ones and an unknown word.

    The commonest other words fill it up to `max_words`, and the rest become the unknown word.
    """
    frequencies = dict.fromkeys([word for text in texts for word in text.words], 0.0)
    for text in texts:  # each text counts alike, since a small one is often the one of the right domain
        shares = np.bincount(text.tokens, minlength=len(text.words)) / max(len(text.tokens), 1)
        for word, share in zip(text.words, shares.tolist(), strict=True):
            frequencies[word] += share
    unknown = next((word for word in UNKNOWN_WORDS if word in frequencies), UNKNOWN_WORDS[0])
    frequencies |= dict.fromkeys([START, END, *required, unknown], np.inf)
    words = list(frequencies)
    if max_words is not None:
        commonest = set(sorted(words, key=frequencies.__getitem__, reverse=True)[: max_words + 3])  # and 3 symbols
        words = [word for word in words if word in commonest or frequencies[word] == np.inf]
    word_ids = {word: number for number, word in enumerate(words)}
    new_ids = [np.array([word_ids.get(word, word_ids[unknown]) for word in text.words], np.int32) for text in texts]
    return [LmText(words, ids[text.tokens]) for text, ids in zip(texts, new_ids, strict=True)]


def word_counts(texts: Iterable[LmText]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for text in texts:
        counts.update(dict(zip(text.words, np.bincount(text.tokens).tolist(), strict=False)))
    del counts[START], counts[END]
    return counts


def in_pieces(text: LmText, pieces: Mapping[str, Sequence[str]]) -> LmText:
    """The text with each word's pieces in its place."""
    piece_ids = {START: START_ID, END: END_ID}
    by_word = [
        [piece_ids.setdefault(piece, len(piece_ids)) for piece in pieces.get(word, [word])] for word in text.words
    ]
    tokens = chain.from_iterable(map(by_word.__getitem__, text.tokens))
    return LmText(list(piece_ids), np.fromiter(tokens, np.int32))


def thinned(text: LmText, every: int) -> LmText:
    """The text with one of every so many sentences."""
    sentence_numbers = np.cumsum(text.tokens == START_ID, dtype=np.int32) - 1
    return LmText(text.words, text.tokens[sentence_numbers % every == 0])
