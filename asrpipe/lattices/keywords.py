"""Finding words and phrases in lattices, each with its times and its posterior."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from asrpipe.lang.pieces import JOINER, continues
from asrpipe.lang.scripts import tokens_of
from asrpipe.lattices.lattice import Lattice, backward_costs
from asrpipe.lattices.reading import ArcTimes, LatticeLang
from asrpipe.lattices.weights import Weights

MIN_POSTERIOR = 1e-5  # of one way through the lattice
_Match = tuple[str, int]  # the letters so far, and the arc that they began on


class Occurrence(NamedTuple):
    """A keyword in a lattice, from its first frame to the one after its last."""

    keyword: str
    start: int
    end: int
    posterior: float


def letters_of(text: str) -> str:
    """The form in which texts are compared: without letter case, and with a space after each word.

    In a script without spaces, each character is a word.
    """
    return "".join(f"{token} " for word in text.casefold().split() for token in tokens_of(word, "mixed"))


class KeywordSearch:
    """A function that finds all the keywords in one lattice. Its words may be pieces of words."""

    def __init__(self, keywords: Iterable[str], lang: LatticeLang, weights: Weights) -> None:
        self._lang = lang
        self._weights = weights
        self._keywords = {letters_of(keyword): keyword for keyword in keywords}
        self._beginnings = {letters[:end] for letters in self._keywords for end in range(1, len(letters) + 1)}

    def __call__(self, lattice: Lattice) -> list[Occurrence]:
        """In order of time. Where ways to say one keyword overlap, they are one occurrence, with the best's times."""
        times = ArcTimes(self._lang, lattice, self._weights)
        found: dict[str, list[Occurrence]] = defaultdict(list)
        for posterior, keyword, first_arc, last_arc in sorted(self._matches(lattice), reverse=True):
            start, end = times.span(first_arc)[0], times.span(last_arc)[1]
            end = max(end, start + 1)
            earlier = found[keyword]
            overlaps = [min(end, other.end) - max(start, other.start) for other in earlier]
            if overlaps and max(overlaps) > (end - start) / 2:
                same = overlaps.index(max(overlaps))
                earlier[same] = earlier[same]._replace(posterior=min(earlier[same].posterior + posterior, 1.0))
            else:
                earlier.append(Occurrence(keyword, start, end, posterior))
        return sorted((each for occurrences in found.values() for each in occurrences), key=lambda each: each[1:3])

    def _matches(self, lattice: Lattice) -> Iterator[tuple[float, str, int, int]]:
        """Each keyword's posterior, with its first and its last arc, by one pass forward."""
        arcs = lattice.arcs
        costs = self._lang.acoustic_scale(self._weights) * lattice.costs(self._weights)
        to_end = backward_costs(arcs, costs, lattice.num_nodes, True)
        # With each arc's probability given its source, the product along the beginning of a path is its posterior.
        probabilities = np.exp(to_end[arcs["source"]] - costs - to_end[arcs["target"]]).tolist()
        letters_by_word = {word: self._letters_of_word(word) for word in set(arcs["word"].tolist())}
        between_words = [1.0] + [0.0] * (lattice.num_nodes - 1)
        open_matches: dict[int, dict[_Match, float]] = defaultdict(lambda: defaultdict(float))
        at_node = [1.0] + [0.0] * (lattice.num_nodes - 1)
        for arc, (source, target, word) in enumerate(arcs[["source", "target", "word"]].tolist()):
            letters, probability = letters_by_word[word], probabilities[arc]
            at_node[target] += at_node[source] * probability
            if not letters or letters.endswith(" "):
                between_words[target] += (at_node if letters else between_words)[source] * probability
            matches = list(open_matches.get(source, {}).items())
            if letters in self._beginnings:
                matches.append((("", arc), between_words[source]))
            for (before, first_arc), posterior in matches:
                if before + letters in self._beginnings and posterior * probability >= MIN_POSTERIOR:
                    open_matches[target][before + letters, first_arc] += posterior * probability
                    if letters and before + letters in self._keywords:
                        yield posterior * probability, self._keywords[before + letters], first_arc, arc

    def _letters_of_word(self, word: int) -> str:
        symbol = self._lang.words[word] if word else ""
        return symbol.removesuffix(JOINER).casefold() if continues(symbol) else letters_of(symbol)

    def outside_the_vocabulary(self) -> list[str]:
        """The keywords with a word that no lattice can have."""
        if self._lang.has_pieces:
            return []
        known = {token for word in self._lang.words.values() for token in letters_of(word).split()}
        return [keyword for letters, keyword in self._keywords.items() if not known.issuperset(letters.split())]
