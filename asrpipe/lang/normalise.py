"""Text normalisation. Doing it twice changes nothing more, so hypotheses can go through it whatever made them."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from asrpipe.config.text import TextConfig
from asrpipe.errors import InputError
from asrpipe.files import read_lines, split_fields

_NOISE_TAG = r"\[[^\[\]]+\]|<[^<>]+>|\{[^{}]+\}|\+\+[^+]+\+\+"  # [noise], <unk>, {laugh} or ++um++
_TAG_WITH_PUNCTUATION = re.compile(rf"[^\w\s]*?(?P<tag>{_NOISE_TAG})[^\w\s]*")
_APOSTROPHES = "'\u2019"


class Normaliser:
    """A function from words to normalised words, as the `text` section of the config describes it.

    A word is first cleaned (Unicode form, noise tags, case, punctuation), and then looked up in the map. Either step
    may remove it or turn it into several words.
    """

    def __init__(self, config: TextConfig) -> None:
        self.config = config
        self.map = _read_map(config.map, config.map_columns) if config.map else {}
        self._cache: dict[str, list[str]] = {}
        for replacement in self.map.values():
            for word in replacement:
                if self._clean(word) != word:
                    raise InputError(
                        f"{config.map}: the other text settings would change '{word}'. Write it as they do."
                    )

    def __call__(self, words: Iterable[str]) -> list[str]:
        return [part for word in words for part in self._normalise_word(word)]

    def mapped(self, words: Iterable[str]) -> list[str]:
        """Apply only the map, as is done for phones."""
        return [part for word in words for part in self.map.get(word, [word])]

    def _normalise_word(self, word: str) -> list[str]:
        if word not in self._cache:
            self._cache[word] = self.mapped(split_fields(self._clean(word)))
        return self._cache[word]

    def _clean(self, word: str) -> str:
        """Apply every setting but the map. The result may be empty, or contain spaces."""
        config = self.config
        word = self._to_unicode_form(word)
        if match := _TAG_WITH_PUNCTUATION.fullmatch(word):
            if config.noise_tags == "remove":
                return ""
            return match["tag"] if config.punctuation == "remove" else word
        if config.case != "keep":
            word = word.lower() if config.case == "lower" else word.upper()
            word = self._to_unicode_form(word)  # a change of case can undo the form
        if config.punctuation == "remove":
            word = _remove_punctuation(word)
        return word

    def _to_unicode_form(self, word: str) -> str:
        if self.config.unicode == "keep":
            return word
        return unicodedata.normalize(self.config.unicode, word)


def _remove_punctuation(word: str) -> str:
    """Replace punctuation with spaces, except for an apostrophe inside a word, which becomes the ASCII one."""
    # Unicode's major categories: L is a letter, M a combining mark, N a number and P punctuation.
    categories = [unicodedata.category(character)[0] for character in f" {word} "]
    characters = []
    for index, character in enumerate(word, 1):
        inside_word = categories[index - 1] in "LMN" and categories[index + 1] in "LN"
        if character in _APOSTROPHES and inside_word:
            characters.append("'")
        elif categories[index] == "P":
            characters.append(" ")
        else:
            characters.append(character)
    return "".join(characters)


def _read_map(path: Path, columns: tuple[int, int] | None) -> dict[str, list[str]]:
    """Read what replaces each word: the rest of its line, or another column if `columns` (from, to) is given."""
    replacements: dict[str, list[str]] = {}
    line_numbers = {}
    for number, line in read_lines(path):
        fields = split_fields(line)
        if columns:
            source_column, target_column = columns  # counted from 1; a short line may lack either
            sources = fields[source_column - 1 : source_column]
            targets = fields[target_column - 1 : target_column]
        else:
            sources = fields[:1]
            targets = fields[1:]
        if not sources:
            continue
        source = sources[0]
        if source in replacements and replacements[source] != targets:
            raise InputError(f"{path}:{number}: '{source}' is already mapped to something else. Keep one line.")
        replacements[source] = targets
        line_numbers[source] = number

    for source, targets in replacements.items():
        for target in targets:
            if target in replacements and replacements[target] != [target]:
                raise InputError(
                    f"{path}:{line_numbers[source]}: '{source}' becomes '{target}', which the map changes too. "
                    "Map it to its final form; or, for a table with three columns, set text.map_columns."
                )
    return replacements
