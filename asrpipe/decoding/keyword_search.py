"""`asrpipe lattice search`: the keywords in a set's lattices, and in its references."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from asrpipe.errors import InputError, some_of
from asrpipe.files import read_lines
from asrpipe.lattices.keywords import KeywordSearch, letters_of
from asrpipe.lattices.lattice import best_path
from asrpipe.lattices.sets import LatticeSet
from asrpipe.progress import log
from asrpipe.scoring.nist.files import read_ctm_lines
from asrpipe.scoring.term_weighted_value import Hit, ReferenceOccurrence
from asrpipe.scoring.transcripts import read_transcripts

MIN_SCORE = 0.001
MAX_CHARACTERS = 1000
_TimedToken = tuple[str, float, float]


class KeywordHits(NamedTuple):
    """The hits in a set, and the seconds of each of its utterances."""

    hits: list[Hit]
    seconds: dict[str, float]


def read_keywords(path: Path) -> list[str]:
    """A word or a phrase on each line. Of those that differ only in letter case, the first is kept."""
    keywords: dict[str, str] = {}
    for number, line in read_lines(path):
        if len(line) > MAX_CHARACTERS:
            raise InputError(f"{path}:{number}: a keyword has at most {MAX_CHARACTERS} characters. Write one a line.")
        if letters_of(line) and not line.startswith("#"):
            keywords.setdefault(letters_of(line), " ".join(line.split()))
    if not keywords:
        raise InputError(f"{path}: there are no keywords in it. Write a word or a phrase on each line.")
    return list(keywords.values())


def search_set(lattices: LatticeSet, keywords: Sequence[str]) -> KeywordHits:
    search = KeywordSearch(keywords, lattices.lang, lattices.weights)
    if unknown := search.outside_the_vocabulary():
        log.warning("%d keyword(s) have a word that the graph lacks: %s", len(unknown), some_of(unknown, 20))
    hits, seconds = [], {}
    shift = lattices.frame_shift
    for key, lattice in lattices.determinized():
        seconds[key] = shift * int(lattice.arcs["frames"][best_path(lattice, lattices.weights)].sum())
        found = (Hit(keyword, key, start * shift, end * shift, score) for keyword, start, end, score in search(lattice))
        hits += [hit for hit in found if hit.score >= MIN_SCORE]
    return KeywordHits(hits, seconds)


def read_reference(path: Path) -> dict[str, list[_TimedToken]]:
    """A CTM by utterance, if its name says so, or else transcripts."""
    if "ctm" in path.name.lower().split("."):
        lines = sorted(read_ctm_lines(path), key=lambda line: line.start)
        words = [(line.recording, line.word, line.start, line.start + line.duration) for line in lines]
    else:
        words = [(key, word, 0, math.inf) for key, text in read_transcripts(path).items() for word in text or [""]]
    tokens: dict[str, list[_TimedToken]] = defaultdict(list)
    for key, word, start, end in words:
        tokens[key] += [(token, start, end) for token in letters_of(word).split()]
    return tokens


def keywords_said(
    reference: dict[str, list[_TimedToken]], keywords: Sequence[str], utterances: Collection[str]
) -> Iterator[ReferenceOccurrence]:
    by_tokens = {tuple(letters_of(keyword).split()): keyword for keyword in keywords}
    lengths = set(map(len, by_tokens))
    for key in filter(reference.__contains__, utterances):
        for first in range(len(reference[key])):
            for length in lengths:
                part = reference[key][first : first + length]
                if len(part) == length and (keyword := by_tokens.get(tuple(token for token, _, _ in part))):
                    yield ReferenceOccurrence(keyword, key, part[0][1], part[-1][2])
