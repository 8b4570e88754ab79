"""Text normalisation. Doing it twice changes nothing more, so hypotheses can go through it whatever made them."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from asrpipe.config.text import TextConfig
from asrpipe.errors import InputError
from asrpipe.files import read_lines, split_fields
from asrpipe.lang.letter_case import has_turkic_i, to_lower, to_upper
from asrpipe.lang.punctuation import remove_punctuation, without_closing_quotes
from asrpipe.lang.scripts import NOISE_TAG, tokens_of
from asrpipe.progress import log

_TAG_WITH_PUNCTUATION = re.compile(rf"[^\w\s]*?(?P<tag>{NOISE_TAG})[^\w\s]*")
_MAX_CACHED_TOKENS = 3
_AROUND_TAGS = re.compile(f"({NOISE_TAG})")


class Normaliser:
    """A function from words to normalised words, as the `text` section of the config describes it.

    A word is first cleaned (Unicode form, noise tags, case, punctuation), then looked up in the map, and then cut as
    `text.split` says. Each step may remove it or turn it into several words.
    """

    def __init__(self, config: TextConfig) -> None:
        self.config = config
        self.map = _read_map(config.map, config.map_columns) if config.map else {}
        self._cache: dict[str, list[str]] = {}
        self._may_hint_at_language = config.case != "keep" and config.language is None
        for replacement in self.map.values():
            for word in replacement:
                tokens = tokens_of(word, config.split)
                if self._clean(word) != word or self.mapped(tokens) != tokens:
                    raise InputError(
                        f"{config.map}: the other text settings would change '{word}'. Write it as they do."
                    )

    def __call__(self, words: Iterable[str]) -> list[str]:
        if self.config.punctuation == "remove" and "'" not in self.config.keep_characters:
            words = without_closing_quotes(list(words))
        return [part for word in words for part in self._normalise_word(word)]

    def mapped(self, words: Iterable[str]) -> list[str]:
        """Apply only the map, as is done for phones."""
        return [part for word in words for part in self.map.get(word, [word])]

    def _normalise_word(self, word: str) -> list[str]:
        if word in self._cache:
            return self._cache[word]
        if self.config.split != "words" and len(word) > 1:
            parts = [part for text in _AROUND_TAGS.split(word) for part in self._clean_and_map(text)]
            tokens = [token for part in parts for token in self._tokens(part)]
        else:
            tokens = [token for part in self._clean_and_map(word) for token in tokens_of(part, self.config.split)]
        if len(tokens) <= _MAX_CACHED_TOKENS:  # a longer one is a whole unspaced sentence, which will not come again
            self._cache[word] = tokens
        return tokens

    def _clean_and_map(self, word: str) -> list[str]:
        return self.mapped(split_fields(self._clean(word)))

    def _tokens(self, word: str) -> list[str]:
        """Each token is a word from here on, so it is normalised as one."""
        tokens = tokens_of(word, self.config.split)
        return tokens if tokens == [word] else [part for token in tokens for part in self._normalise_word(token)]

    def _clean(self, word: str) -> str:
        """Apply every setting but the map and the split. The result may be empty, or contain spaces."""
        config = self.config
        word = self._to_unicode_form(word)
        if match := _TAG_WITH_PUNCTUATION.fullmatch(word):
            if config.noise_tags == "remove":
                return ""
            return match["tag"] if config.punctuation == "remove" else word
        if config.case != "keep":
            self._hint_at_language(word)
            word = to_lower(word, config.language) if config.case == "lower" else to_upper(word, config.language)
            word = self._to_unicode_form(word)  # a change of case can undo the form
        if config.punctuation == "remove":
            word = remove_punctuation(word, config.keep_characters)
        return word

    def _to_unicode_form(self, word: str) -> str:
        if self.config.unicode == "keep":
            return word
        return unicodedata.normalize(self.config.unicode, word)

    def _hint_at_language(self, word: str) -> None:
        if self._may_hint_at_language and has_turkic_i(word):
            self._may_hint_at_language = False
            log.warning(
                "'%s' has an i whose letter case depends on the language. For Turkish or Azerbaijani, add "
                "text.language=tr (in asrpipe score, language=tr)",
                word,
            )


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
