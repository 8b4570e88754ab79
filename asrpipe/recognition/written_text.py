"""A transcript as people write it, and the words that a model can listen for in it."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from asrpipe.alignment.aligner import Aligner
from asrpipe.alignment.training_graph import Pronunciations
from asrpipe.config.text import TextConfig
from asrpipe.lang.classes import Classes
from asrpipe.lang.normalise import Normaliser
from asrpipe.lang.punctuation import remove_punctuation
from asrpipe.lang.scripts import NOISE_TAG, tokens_of
from asrpipe.phrases.pronouncer import Pronouncer

_SPOKEN_MARKS = re.compile("[&%@#§‰]")  # Unicode counts these as punctuation
_INVISIBLE = re.compile(
    "[\u00ad\u200b\u200e\u200f\u2060\ufeff]"
)  # as e-books have them. The joiners are letters' parts
_TAG = re.compile(rf"\W*?(?:{NOISE_TAG})\W*")


class SpokenWord(NamedTuple):
    """A word in the model's own spelling. It has no pronunciation if the model cannot say it, as with a number."""

    word: str
    pronunciations: Pronunciations
    written: int  # the number of the written word that it is, or is a part of


class WrittenText(NamedTuple):
    """The user's own words, some of which may be mere punctuation or tags, and what is said for them."""

    written: list[str]
    spoken: list[SpokenWord]


def is_punctuation(written: str) -> bool:
    return not (remove_punctuation(written).strip() or _SPOKEN_MARKS.search(written))


class TextReader:
    """Reads some transcripts aloud, in a model's units. All of them must be given at the start."""

    def __init__(self, classes: Classes, config: TextConfig, transcripts: Iterable[str]) -> None:
        self._split = config.split
        self._normalise = Normaliser(config)
        self._pronouncer = Pronouncer(classes, config)
        vocabulary = {word for transcript in transcripts for word in self._written_words(transcript)}
        self._parts = {word: self._spoken_parts(word) for word in sorted(vocabulary)}
        words = {part for parts in self._parts.values() for part in parts}
        lexicon = {word: self._pronouncer.of_token(word) for word in words}
        aligner = Aligner(self._pronouncer.classes_with(lexicon))
        self._pronunciations = {word: aligner.pronunciations(word) for word in words}

    @property
    def unpronounceable(self) -> list[str]:
        return sorted(word for word, pronunciations in self._pronunciations.items() if not pronunciations)

    def __call__(self, transcript: str) -> WrittenText:
        written = self._written_words(transcript)
        spoken = [
            SpokenWord(part, self._pronunciations[part], number)
            for number, word in enumerate(written)
            for part in self._parts[word]
        ]
        return WrittenText(written, spoken)

    def _written_words(self, transcript: str) -> list[str]:
        return [token for word in transcript.split() for token in tokens_of(word, self._split)]

    def _spoken_parts(self, written: str) -> list[str]:
        """The model's `text` settings come first. Only what they leave unknown loses its punctuation."""
        known_form = self._pronouncer.known_form
        if _SPOKEN_MARKS.search(written) and not (known_form(written) or written in self._normalise.map):
            return [written]  # it stands for words that we do not know
        parts = []
        for token in self._normalise([written]):
            if known_form(token):
                parts.append(token)
            elif not _TAG.fullmatch(token):
                parts += self._normalise(remove_punctuation(_INVISIBLE.sub("", token)).split())
        return [known_form(part) or self._pronouncer.in_usual_case(part) for part in parts]
