"""Text normalisation. Doing it twice changes nothing more, so hypotheses can go through it whatever made them."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from asrpipe.config.text import TextConfig
from asrpipe.errors import InputError
from asrpipe.files import read_lines, split_fields

_TAG = r"\[[^\[\]]+\]|<[^<>]+>|\{[^{}]+\}|\+\+[^+]+\+\+"
_TAGGED_WORD = re.compile(rf"[^\w\s]*?({_TAG})[^\w\s]*")
_APOSTROPHES = "'\u2019"


class Normaliser:
    def __init__(self, config: TextConfig) -> None:
        self.config = config
        self.map = _read_map(config.map, config.map_columns) if config.map else {}
        if unstable := [word for words in self.map.values() for word in words if self._cleaned(word) != word]:
            raise InputError(
                f"{config.map}: the other text settings would change '{unstable[0]}'. Write it as they do."
            )
        self._known: dict[str, list[str]] = {}

    def __call__(self, words: Iterable[str]) -> list[str]:
        return [part for word in words for part in self._word(word)]

    def mapped(self, words: Iterable[str]) -> list[str]:
        return [part for word in words for part in self.map.get(word, [word])]

    def _word(self, word: str) -> list[str]:
        if word not in self._known:
            self._known[word] = self.mapped(split_fields(self._cleaned(word)))
        return self._known[word]

    def _cleaned(self, word: str) -> str:
        config = self.config
        word = self._in_form(word)
        if tagged := _TAGGED_WORD.fullmatch(word):
            return "" if config.noise_tags == "remove" else tagged[1] if config.punctuation == "remove" else word
        if config.case != "keep":
            word = self._in_form(word.lower() if config.case == "lower" else word.upper())
        return _without_punctuation(word) if config.punctuation == "remove" else word

    def _in_form(self, word: str) -> str:
        return word if self.config.unicode == "keep" else unicodedata.normalize(self.config.unicode, word)


def _without_punctuation(word: str) -> str:
    kinds = " " + "".join(unicodedata.category(sign)[0] for sign in word) + " "

    def replacement(place: int, sign: str) -> str:
        inside = kinds[place - 1] in "LMN" and kinds[place + 1] in "LN"
        return "'" if sign in _APOSTROPHES and inside else " " if kinds[place] == "P" else sign

    return "".join(replacement(place, sign) for place, sign in enumerate(word, 1))


def _read_map(path: Path, columns: tuple[int, int] | None) -> dict[str, list[str]]:
    table: dict[str, list[str]] = {}
    lines = {}
    for number, line in read_lines(path):
        fields = split_fields(line)
        sources, targets = (fields[n - 1 : n] for n in columns) if columns else (fields[:1], fields[1:])
        for source in sources:
            lines[source] = number
            if table.setdefault(source, targets) != targets:
                raise InputError(f"{path}:{number}: '{source}' is already mapped to something else. Keep one line.")
    if chained := [(source, t) for source, targets in table.items() for t in targets if table.get(t, [t]) != [t]]:
        source, target = chained[0]
        raise InputError(
            f"{path}:{lines[source]}: '{source}' becomes '{target}', which the map changes too. Map it to its final "
            "form; or, for a table with three columns, set text.map_columns."
        )
    return table
