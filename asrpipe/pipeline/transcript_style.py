"""Writing a teacher's words as the user's own transcripts are written."""

import unicodedata
from collections import Counter
from dataclasses import replace

from asrpipe.config.text import TextConfig
from asrpipe.files import split_fields
from asrpipe.kaldi.datadir import DataDir
from asrpipe.lang.normalise import Normaliser
from asrpipe.lang.punctuation import without_outer_punctuation
from asrpipe.pipeline.sets import subset

# Both are shares of the words.
ONE_CASE_SHARE = 0.95  # a text with so many in one letter case is written in it
PUNCTUATED_SHARE = 0.03  # a text with fewer that have a mark at an end has no punctuation of sentences


class TranscriptStyle:
    """The letter case, punctuation and symbols of a set's transcripts."""

    def __init__(self, own: DataDir, config: TextConfig) -> None:
        self._counts = Counter(word for line in (own.text or {}).values() for word in split_fields(line))
        self._characters = set("".join(self._counts))
        self._normalise = Normaliser(config.model_copy(update={"case": self._letter_case() or config.case}))
        marked = sum(count for word, count in self._counts.items() if without_outer_punctuation(word) != word)
        self._is_punctuated = marked > PUNCTUATED_SHARE * self._counts.total()

    def _letter_case(self) -> str | None:
        cased = [word for word in self._counts if word.upper() != word.lower()]
        total = sum(self._counts[word] for word in cased)
        for case, is_in_case in (("upper", str.isupper), ("lower", str.islower)):
            if sum(self._counts[word] for word in cased if is_in_case(word)) > ONE_CASE_SHARE * total:
                return case
        return None

    def apply(self, data: DataDir) -> DataDir:
        """The data in this style. An utterance with a foreign digit or symbol, as in `$5`, is left out."""
        text = {key: " ".join(self._words(line)) for key, line in (data.text or {}).items()}
        kept = {key for key, line in text.items() if line and not any(map(self._is_foreign, line))}
        return subset(replace(data, text=text), kept)

    def _words(self, line: str) -> list[str]:
        words = self._normalise(split_fields(line))
        if self._is_punctuated:
            return words
        return list(filter(None, (word if word in self._counts else without_outer_punctuation(word) for word in words)))

    def _is_foreign(self, character: str) -> bool:
        """A new letter is not: in a script such as Chinese, that is how a teacher brings new words."""
        is_letter_or_space = unicodedata.category(character).startswith(("L", "M", "Z", "Cf"))
        return not is_letter_or_space and character not in self._characters
