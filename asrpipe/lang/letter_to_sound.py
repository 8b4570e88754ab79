"""Guessing pronunciations, by an n-gram model of the graphones in a lexicon (Bisani and Ney, 2008)."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import numpy as np

from asrpipe.errors import some_of
from asrpipe.files import write_lines
from asrpipe.jit import kernel
from asrpipe.lang.graphones import align_letters
from asrpipe.lang.kneser_ney import train_kneser_ney
from asrpipe.lang.lexicon import Lexicon
from asrpipe.lang.lm_lookup import KernelLm, for_kernels, score_word
from asrpipe.lang.lm_store import cached_lm
from asrpipe.lang.ngram import SPECIAL_SYMBOLS, NgramModel
from asrpipe.lang.scripts import NOISE_TAG
from asrpipe.progress import log

GUESSES = "guessed_lexicon.txt"
RULES_VERSION = 1
ORDER = 7
BEAM_WIDTH = 12
BEAM = 12.0
MAX_LETTERS = 100
MIN_CACHED_WORDS = 2000  # a smaller lexicon is learned each time
_SILENT = "'’-."  # unless the lexicon's words have them  # noqa: RUF001
_NO_WORD = re.compile(rf"{NOISE_TAG}|[!#].*")  # as Kaldi's !SIL


class LetterToSound:
    """The rules of one lexicon. They are learned when they are first needed, and go through a word from its end."""

    def __init__(self, lexicon: Lexicon) -> None:
        self._lexicon = lexicon

    def guess(self, words: Iterable[str]) -> Lexicon:
        """A pronunciation of each word that the lexicon lacks, unless it has a letter that the lexicon has not."""
        guesses = {word: self._pronounce(word) for word in words if word not in self._lexicon and is_spoken(word)}
        return {word: {phones: 1.0} for word, phones in guesses.items() if phones}

    def _pronounce(self, word: str) -> tuple[str, ...]:
        if same_word := self._by_letters.get(_letters_of(word)):
            return max(same_word, key=same_word.__getitem__)
        spans, candidates = self._graphones_by_letter
        letters = [letter for letter in _letters_of(word) if letter in spans or not _is_optional(letter)]
        if not letters or not all(letter in spans for letter in letters):
            return ()
        path = _best_graphones(self._lm, np.array([spans[letter] for letter in reversed(letters)]), candidates)
        return tuple(phone for graphone in path[::-1] for phone in self._model.words[graphone].split(" ")[1:])

    @cached_property
    def _by_letters(self) -> Lexicon:
        return {_letters_of(word): variants for word, variants in self._lexicon.items() if is_spoken(word)}

    @cached_property
    def _model(self) -> NgramModel:
        """Its words are graphones, such as `x K S`."""
        entries = [(letters, phones) for letters, variants in self._by_letters.items() for phones in variants]

        def train() -> NgramModel:
            aligned = align_letters(entries) if entries else []
            sentences = [[" ".join([letter, *phones]) for letter, phones in reversed(entry)] for entry in aligned]
            return train_kneser_ney(sentences or [[]], ORDER)

        return cached_lm([RULES_VERSION, entries], train) if len(entries) >= MIN_CACHED_WORDS else train()

    @cached_property
    def _lm(self) -> KernelLm:
        return for_kernels(self._model)

    @cached_property
    def _graphones_by_letter(self) -> tuple[dict[str, tuple[int, int]], np.ndarray]:
        """Each letter's span in an array of graphones, and that array."""
        graphones = sorted(word for word in self._model.words if word not in SPECIAL_SYMBOLS)
        spans: dict[str, tuple[int, int]] = {}
        for position, letter in enumerate(graphone[0] for graphone in graphones):
            spans[letter] = (spans[letter][0] if letter in spans else position, position + 1)
        return spans, np.array([self._model.numbers[graphone] for graphone in graphones])


def list_guesses(guesses: Lexicon, source: str, folder: Path) -> None:
    """Write them into the folder as a lexicon, from which the user can take and correct them."""
    if guesses:
        write_lines(folder / GUESSES, lexicon_lines(guesses))
        message = "  %d word(s) of %s are not in the lexicon: %s. Their guessed pronunciations are in %s"
        log.info(message, len(guesses), source, some_of(sorted(guesses)), GUESSES)


def lexicon_lines(guesses: Lexicon, with_probabilities: bool = False) -> list[str]:
    probability = ["1.0"] if with_probabilities else []
    return [" ".join([word, *probability, *phones]) for word in sorted(guesses) for phones in guesses[word]]


def is_spoken(word: str) -> bool:
    return 0 < len(word) <= MAX_LETTERS and word not in SPECIAL_SYMBOLS and not _NO_WORD.fullmatch(word)


def _letters_of(word: str) -> str:
    """Accents and the parts of Korean syllables become letters of their own."""
    return unicodedata.normalize("NFD", word.casefold())


def _is_optional(letter: str) -> bool:
    return letter in _SILENT or unicodedata.combining(letter) > 0


@kernel
def _best_graphones(lm: KernelLm, spans: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """A beam search for one graphone from each span of the candidates."""
    # A hypothesis is (cost, LM state, its last graphone, the rank of the hypothesis that it continues).
    beams = [[(0.0, lm.start, 0, 0)]]
    for position in range(len(spans)):
        longer = []
        cutoff = np.inf
        for rank, (cost, state, _, _) in enumerate(beams[-1]):
            for graphone in candidates[spans[position, 0] : spans[position, 1]]:
                log_prob, next_state = score_word(lm.nodes, state, graphone)
                if position == len(spans) - 1:
                    log_prob += score_word(lm.nodes, next_state, lm.end)[0]
                if cost - log_prob < cutoff:
                    cutoff = min(cutoff, cost - log_prob + BEAM)
                    longer.append((cost - log_prob, next_state, graphone, rank))
        longer.sort()
        beams.append(longer[:BEAM_WIDTH])
    path = np.empty(len(spans), np.int64)
    rank = 0
    for position in range(len(spans), 0, -1):
        _, _, path[position - 1], rank = beams[position][rank]
    return path
