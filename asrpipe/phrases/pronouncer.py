"""How a user's words sound in a model's units."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

from asrpipe.config.text import TextConfig
from asrpipe.lang.classes import Classes, spelling_of, with_spelling
from asrpipe.lang.letter_case import to_lower, to_upper
from asrpipe.lang.letter_to_sound import LetterToSound
from asrpipe.lang.lexicon import Lexicon
from asrpipe.lang.normalise import Normaliser

Pronunciations = dict[tuple[str, ...], float]


class Pronouncer:
    """Looks words up in the model's lexicon, guesses them by its rules, or spells them. Letter case does not count."""

    def __init__(self, classes: Classes, text: TextConfig) -> None:
        self.classes = classes
        self._units = spelling_of(classes)
        self._rules = LetterToSound(self._units.lexicon)
        self._normalise = Normaliser(text)
        self._language = text.language

    def __call__(self, word: str, given: str = "") -> Pronunciations:
        """There may be none. A `given` pronunciation is phones, or other words that sound the same."""
        if given and self._units.kind == "phone" and set(given.split()) <= set(self._units.symbols[1:]):
            return {tuple(given.split()): 1.0}
        parts = [self.of_token(token) for token in self._normalise((given or word).split())]
        if len(parts) == 1:
            return parts[0]
        if not (parts and all(parts)):
            return {}
        return {tuple(symbol for part in parts for symbol in max(part, key=part.__getitem__)): 1.0}

    def of_token(self, token: str) -> Pronunciations:
        """The same for a word that is normalised already."""
        if form := self.known_form(token):
            return self._units.pronunciations(form)
        return self._rules.guess([token]).get(token, {}) if self._units.kind == "phone" else {}

    def known_form(self, token: str) -> str | None:
        """The token in the letter case in which the lexicon has it or the units spell it, if there is one."""
        forms = (token, to_upper(token, self._language), to_lower(token, self._language))
        return next((form for form in forms if self._units.pronunciations(form)), None)

    def in_usual_case(self, token: str) -> str:
        """The token in the letter case of the lexicon's words, if they keep to one."""
        return self._to_usual_case(token, self._language) if self._to_usual_case else token

    @cached_property
    def _to_usual_case(self) -> Callable[[str, str | None], str] | None:
        words = [word for word in self._units.lexicon if word.isalpha()]
        for convert in (to_upper, to_lower):
            if words and all(convert(word, self._language) == word for word in words):
                return convert
        return None

    def classes_with(self, lexicon: Lexicon) -> Classes:
        """The model's classes, with only these words."""
        return with_spelling(self.classes, replace(self._units, kind="phone", lexicon=lexicon))
