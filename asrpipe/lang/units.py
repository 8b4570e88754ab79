"""The output units of a CTC model, and the conversion of words to units and back."""

import re
from base64 import b64decode, b64encode
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

from asrpipe.files import read_json, write_json
from asrpipe.kaldi.tables import write_symbols
from asrpipe.lang.lexicon import UNKNOWN_WORDS, Lexicon, format_lexicon, parse_lexicon, phones_of
from asrpipe.lang.pieces import JOINER, continues
from asrpipe.lang.scripts import Split, stands_alone, tokens_of
from asrpipe.lang.subwords import UNKNOWN_PIECE, WORD_START, split_word, train_subwords

UNITS_FILE = "units.json"
BLANK = "<blk>"
WORD_END = "<space>"
BLANK_ID = 0
SENTENCE_MARK = BLANK_ID  # an attention decoder has no blank, and takes its class for the start and the end


@dataclass(frozen=True)
class Units:
    """A set of characters, subwords or phones, together with the way to spell words in them.

    Unit 0 is the CTC blank. Characters end a word with WORD_END, and subwords begin one with WORD_START. A character
    that `split` makes a word by itself needs no WORD_END.

    >>> Units.characters(["no", "on"]).spell(["noon"])
    ['n', 'o', 'o', 'n', '<space>']
    """

    kind: Literal["char", "subword", "phone"]
    symbols: Sequence[str]
    lexicon: Lexicon = field(default_factory=dict, repr=False)
    subword_model: bytes = field(default=b"", repr=False)
    split: Split = "words"

    @classmethod
    def characters(cls, words: Iterable[str], split: Split = "words") -> Self:
        characters = {character for word in words for character in _spell_in_characters(word, split)}
        return cls("char", [BLANK, WORD_END, *sorted(characters - {BLANK, WORD_END})], split=split)

    @classmethod
    def subwords(cls, counts: Counter[str], size: int) -> Self:
        """Learn at most `size` units from the counts of the training text's words."""
        model, pieces = train_subwords(counts, size)
        return cls("subword", [BLANK, *pieces], subword_model=model)

    @classmethod
    def phones(cls, lexicon: Lexicon) -> Self:
        return cls("phone", [BLANK, *sorted(phones_of(lexicon))], lexicon)

    @cached_property
    def numbers(self) -> dict[str, int]:
        """The id of each symbol, which is its index in `symbols` and its column in the network's output."""
        return {symbol: number for number, symbol in enumerate(self.symbols)}

    def pronunciations(self, word: str) -> dict[tuple[str, ...], float]:
        """Return each sequence of symbols that spells the word, with its probability. There may be none.

        For characters, the word may be an LM's piece of a word.
        """
        if self.kind == "phone":
            return self.lexicon.get(word, {})
        if self.kind == "subword":
            pieces = split_word(self.subword_model, word)
            if not pieces or UNKNOWN_PIECE in pieces:
                return {}
            return {tuple(self.symbols[piece] for piece in pieces): 1.0}
        symbols = _spell_in_characters(word, self.split)
        if not symbols or not all(self.numbers.get(symbol) for symbol in symbols):
            return {}
        return {symbols: 1.0}

    def lookup_order(self, word: str) -> tuple[str, ...]:
        """Return the words whose pronunciations to try for `word`: itself, and then a lexicon's unknown word."""
        return (word, *UNKNOWN_WORDS) if self.kind == "phone" else (word,)

    def spell(self, words: Iterable[str]) -> list[str]:
        """Return the symbols of each word's likeliest pronunciation, or of the first among equals.

        A word that the lexicon lacks takes the pronunciation of <unk>. A word that is still without one gives "<unk>",
        which is no unit and so matches nothing.
        """
        return [symbol for word in words for symbol in self._spell_word(word)]

    def _spell_word(self, word: str) -> tuple[str, ...]:
        if word not in self._spell_cache:
            self._spell_cache[word] = self._best_pronunciation(word)
        return self._spell_cache[word]

    @cached_property
    def _spell_cache(self) -> dict[str, tuple[str, ...]]:
        return {}

    def _best_pronunciation(self, word: str) -> tuple[str, ...]:
        for candidate in self.lookup_order(word):
            if probabilities := self.pronunciations(candidate):
                return max(probabilities, key=probabilities.__getitem__)
        return ("<unk>",)

    @cached_property
    def spellings(self) -> list[str]:
        """The text that each unit adds to a hypothesis. Phones stay phones: only a graph turns them into words."""
        non_blank = self.symbols[1:]
        if self.kind == "phone":
            texts = [f"{symbol} " for symbol in non_blank]
        elif self.kind == "subword":
            texts = [symbol.replace(WORD_START, " ") for symbol in non_blank]
        else:
            texts = [self._text_of_character(symbol) for symbol in non_blank]
        return ["", *texts]

    def _text_of_character(self, symbol: str) -> str:
        if symbol == WORD_END:
            return " "
        return f"{symbol} " if stands_alone(symbol, self.split) else symbol

    def to_words(self, numbers: Iterable[int]) -> list[str]:
        """Return the words that a sequence of unit ids spells."""
        return [word for word in self._text(numbers).split(" ") if word]

    def group(self, numbers: Sequence[int]) -> list[tuple[str, int, int]]:
        """Return the words of `to_words`, each with the positions in `numbers` of its first and last unit."""
        position_of_character = [position for position, number in enumerate(numbers) for _ in self.spellings[number]]
        return [
            (match.group(), position_of_character[match.start()], position_of_character[match.end() - 1])
            for match in re.finditer("[^ ]+", self._text(numbers))
        ]

    def _text(self, numbers: Iterable[int]) -> str:
        return "".join([self.spellings[number] for number in numbers])

    def as_dict(self) -> dict[str, Any]:
        stored = {
            "kind": self.kind,
            "symbols": list(self.symbols),
            "lexicon": "\n".join(format_lexicon(self.lexicon)),
            "subword_model": b64encode(self.subword_model).decode(),
        }
        return stored if self.split == "words" else stored | {"split": self.split}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        lexicon: Lexicon = {}
        if stored["lexicon"]:
            numbered_lines = enumerate(stored["lexicon"].split("\n"), 1)
            lexicon = parse_lexicon(numbered_lines, "lexicon")
        subword_model = b64decode(stored["subword_model"])
        return cls(stored["kind"], stored["symbols"], lexicon, subword_model, stored.get("split", "words"))

    def save(self, folder: Path) -> None:
        write_json(folder / UNITS_FILE, self.as_dict())
        write_symbols(folder / "units.txt", self.symbols)

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls.from_dict(read_json(folder / UNITS_FILE))


def _spell_in_characters(word: str, split: Split) -> tuple[str, ...]:
    symbols: list[str] = []
    for token in tokens_of(word.removesuffix(JOINER), split):
        symbols += [token] if stands_alone(token, split) else [*token, WORD_END]
    if continues(word) and symbols[-1:] == [WORD_END]:
        symbols.pop()
    return tuple(symbols)
