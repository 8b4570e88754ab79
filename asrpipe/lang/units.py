"""The network's output classes, and the way from words to them and back."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

from asrpipe.files import read_json, write_json
from asrpipe.lang.lexicon import UNKNOWN_WORDS, Lexicon, format_lexicon, parse_lexicon, phones_of

BLANK = "<blk>"
WORD_END = "<space>"


@dataclass(frozen=True)
class Units:
    """Class 0 is the CTC blank. Characters end each word with WORD_END; phones come from the lexicon."""

    kind: Literal["char", "phone"]
    symbols: Sequence[str]
    lexicon: Lexicon = field(default_factory=dict, repr=False)

    @classmethod
    def characters(cls, words: Iterable[str]) -> Self:
        return cls("char", [BLANK, WORD_END, *sorted({character for word in words for character in word})])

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
        return {(*word, WORD_END): 1.0} if all(character in self.numbers for character in word) else {}

    def spell(self, words: Iterable[str]) -> list[str]:
        """Each word's likeliest pronunciation, the first among equals; for an unknown word, that of <unk>.

        Where there is none, the word gives "<unk>", which is no unit and so matches nothing.
        """
        return [symbol for word in words for symbol in self._spelling(word)]

    def _spelling(self, word: str) -> tuple[str, ...]:
        if word not in self._spellings:
            candidates = (word, *UNKNOWN_WORDS) if self.kind == "phone" else (word,)
            variants = next(filter(None, map(self.pronunciations, candidates)), {})
            self._spellings[word] = max(variants, key=variants.__getitem__) if variants else ("<unk>",)
        return self._spellings[word]

    @cached_property
    def _spellings(self) -> dict[str, tuple[str, ...]]:
        return {}

    def read_out(self, numbers: Iterable[int]) -> list[str]:
        """Words for characters. Phones stay phones: only a graph turns them into words."""
        symbols = [self.symbols[number] for number in numbers]
        if self.kind == "phone":
            return symbols
        return [word for word in "".join(" " if s == WORD_END else s for s in symbols).split(" ") if word]

    def as_dict(self) -> dict[str, Any]:
        return {"kind": self.kind, "symbols": list(self.symbols), "lexicon": "\n".join(format_lexicon(self.lexicon))}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        lines = stored["lexicon"].split("\n") if stored["lexicon"] else None
        return cls(stored["kind"], stored["symbols"], parse_lexicon(enumerate(lines, 1), "lexicon") if lines else {})

    def save(self, folder: Path) -> None:
        write_json(folder / "units.json", self.as_dict())

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls.from_dict(read_json(folder / "units.json"))
