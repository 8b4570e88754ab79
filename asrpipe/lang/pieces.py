"""Pieces of words as the tokens of an LM, so that a graph can write words that the LM's text never had.

A piece that does not end its word ends in JOINER, as in `un￭ heard`. A whole word is thus a piece like any other.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from asrpipe.lang.scripts import NOISE_TAG, Split, stands_alone
from asrpipe.lang.subwords import split_word, train_subwords

JOINER = "\N{HALFWIDTH BLACK SQUARE}"  # as in OpenNMT: it is in no real text
WORDS_PER_MERGED_PIECE = 200
MIN_MERGED_PIECES = 100  # a text too small for so many is better served by its characters alone
MAX_MERGED_PIECES = 10_000


def continues(piece: str) -> bool:
    """Whether the next piece belongs to the same word."""
    return piece.endswith(JOINER)


def group_pieces(pieces: Sequence[str]) -> Iterator[tuple[str, slice]]:
    """Yield each word with the place of its pieces. The last word may be unfinished."""
    start = 0
    for end, piece in enumerate(pieces, 1):
        if not continues(piece) or end == len(pieces):
            yield "".join([part.removesuffix(JOINER) for part in pieces[start:end]]), slice(start, end)
            start = end


def join_pieces(pieces: Sequence[str]) -> list[str]:
    return [word for word, _ in group_pieces(pieces)]


def cut_into_pieces(word_counts: Counter[str], split: Split, other_words: Iterable[str] = ()) -> dict[str, list[str]]:
    """Each word of a text, and each other word, as pieces. The more text there is, the more characters BPE merges."""
    words = dict.fromkeys([*word_counts, *other_words])
    pieces = {word: [word] for word in words if _is_indivisible(word, split)}
    divisible = [word for word in words if word not in pieces]
    spelled = Counter({word: count for word, count in word_counts.items() if word not in pieces})
    merged = min(spelled.total() // WORDS_PER_MERGED_PIECE, MAX_MERGED_PIECES)
    if merged < MIN_MERGED_PIECES:
        return pieces | {word: _with_joiners(word) for word in divisible}
    model, texts = train_subwords(spelled, len(set("".join(spelled))) + merged, mark_starts=False)
    for word in divisible:
        parts = [texts[piece - 1] for piece in split_word(model, word)]
        is_faithful = "".join(parts) == word  # sentencepiece has uses of its own for a few characters
        pieces[word] = _with_joiners(parts if is_faithful else word)
    return pieces


def single_characters(words: Iterable[str], split: Split) -> list[str]:
    """The pieces that let an LM spell anything in these words' characters, whatever its text had."""
    pieces = set()
    for word in set(words):
        if _is_indivisible(word, split):
            pieces.add(word)
        else:
            pieces.update(word, [character + JOINER for character in word])
    return sorted(pieces)


def _is_indivisible(word: str, split: Split) -> bool:
    return stands_alone(word, split) or re.fullmatch(NOISE_TAG, word) is not None


def _with_joiners(parts: Sequence[str]) -> list[str]:
    return [*(part + JOINER for part in parts[:-1]), parts[-1]]
