"""The network's output classes, and the way from words to them and back."""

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
from asrpipe.lang.subwords import WORD_START, split_word, train_subwords

BLANK = "<blk>"
WORD_END = "<space>"


@dataclass(frozen=True)
class Units:
    """Class 0 is the CTC blank. Characters end a word with WORD_END, and subwords begin one with WORD_START."""

    kind: Literal["char", "subword", "phone"]
    symbols: Sequence[str]
    lexicon: Lexicon = field(default_factory=dict, repr=False)
    subword_model: bytes = field(default=b"", repr=False)

    @classmethod
    def characters(cls, words: Iterable[str]) -> Self:
        return cls("char", [BLANK, WORD_END, *sorted({character for word in words for character in word})])

    @classmethod
    def subwords(cls, counts: Counter[str], size: int) -> Self:
        model, pieces = train_subwords(counts, size)
        return cls("subword", [BLANK, *pieces], subword_model=model)

    @classmethod
    def phones(cls, lexicon: Lexicon) -> Self:
        return cls("phone", [BLANK, *sorted(phones_of(lexicon))], lexicon)

    @cached_property
    def numbers(self) -> dict[str, int]:
        return {symbol: number for number, symbol in enumerate(self.symbols)}

    def pronunciations(self, word: str) -> dict[tuple[str, ...], float]:
        """Empty if these units cannot say the word."""
        if self.kind == "phone":
            return self.lexicon.get(word, {})
        if self.kind == "subword":
            pieces = split_word(self.subword_model, word)
            return {tuple(self.symbols[piece] for piece in pieces): 1.0} if pieces and all(pieces) else {}
        return {(*word, WORD_END): 1.0} if all(character in self.numbers for character in word) else {}

    def spell(self, words: Iterable[str]) -> list[str]:
        """Each word's likeliest pronunciation, the first among equals; for an unknown word, that of <unk>.

        Where there is none, the word gives "<unk>", which is no unit and so matches nothing.
        """
        return [symbol for word in words for symbol in self._spelling(word)]

    def _spelling(self, word: str) -> tuple[str, ...]:
        if word not in self._spelled:
            candidates = (word, *UNKNOWN_WORDS) if self.kind == "phone" else (word,)
            variants = next(filter(None, map(self.pronunciations, candidates)), {})
            self._spelled[word] = max(variants, key=variants.__getitem__) if variants else ("<unk>",)
        return self._spelled[word]

    @cached_property
    def _spelled(self) -> dict[str, tuple[str, ...]]:
        return {}

    @cached_property
    def spellings(self) -> list[str]:
        """What each class adds to the text. Phones stay phones: only a graph turns them into words."""
        if self.kind == "phone":
            return ["", *(f"{symbol} " for symbol in self.symbols[1:])]
        separator = WORD_END if self.kind == "char" else WORD_START
        return ["", *(symbol.replace(separator, " ") for symbol in self.symbols[1:])]

    def read_out(self, numbers: Iterable[int]) -> list[str]:
        return [word for word in "".join([self.spellings[number] for number in numbers]).split(" ") if word]

    def group(self, numbers: Sequence[int]) -> list[tuple[str, int, int]]:
        """The words of `read_out`, each with the positions of its first and last unit."""
        owners = [position for position, number in enumerate(numbers) for _ in self.spellings[number]]
        words = re.finditer("[^ ]+", "".join(self.spellings[number] for number in numbers))
        return [(word[0], owners[word.start()], owners[word.end() - 1]) for word in words]

    def as_dict(self) -> dict[str, Any]:
        stored = {"kind": self.kind, "symbols": list(self.symbols), "lexicon": "\n".join(format_lexicon(self.lexicon))}
        return stored | {"subword_model": b64encode(self.subword_model).decode()}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        lexicon = parse_lexicon(enumerate(stored["lexicon"].split("\n"), 1), "lexicon") if stored["lexicon"] else {}
        return cls(stored["kind"], stored["symbols"], lexicon, b64decode(stored["subword_model"]))

    def save(self, folder: Path) -> None:
        write_json(folder / "units.json", self.as_dict())
        write_symbols(folder / "units.txt", self.symbols)

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls.from_dict(read_json(folder / "units.json"))
