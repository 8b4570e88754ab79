"""Finding listed words in a segment's scores, and putting them in the place of the words that were recognised there.

No graph is touched. Each phrase is matched at every time, and competes with the best path of the ordinary search: it
wins a stretch of frames if its acoustic cost there, plus a fixed cost as its LM score, is less than that path's.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from asrpipe.decoding.decoder import OnlineSearch
from asrpipe.errors import some_of
from asrpipe.jit import inner_kernel, kernel
from asrpipe.lattices.calibration import bounded
from asrpipe.lattices.word_times import TimedWord
from asrpipe.phrases.chains import ChainState, Columns, chains_of, ctc_units, pause_of
from asrpipe.phrases.pronouncer import Pronouncer
from asrpipe.phrases.search import ScoreKeepingSearch
from asrpipe.phrases.word_list import Phrase
from asrpipe.progress import log

# These are LM costs, in nats.
PHRASE_COST = 7.0  # in a list of up to USUAL_PHRASES
COST_PER_LOG_LENGTH = 1.5  # of a longer list. At 1, its phrases would share the same probability
CUT_COST_PER_SECOND = 80.0  # of beginning or ending so far inside a recognised word, whose rest is left unexplained
MAX_CUT_COST = 10.0
WORD_COST = 4.0  # what a recognised word is taken to have paid, if its search does not tell
BEAM = 10.0
USUAL_PHRASES = 100
CTC_UNIT_BONUS = 1.5  # an acoustic score for each unit of a phrase, since CTC is far too sure of its own spelling

_STATE = np.dtype([("entering", "<i4"), ("staying", "<i4"), ("is_optional", "?")], align=True)
_CHAIN = np.dtype([("first", "<i4"), ("end", "<i4"), ("phrase", "<i4"), ("word", "<i4")])  # its states, and its place


class _SpottedPhrase(NamedTuple):
    """A phrase that is better than the best path, by `gain` nats of LM cost."""

    gain: float
    words: list[TimedWord]


class Spotter:
    """A word list that is ready to be matched with one model's scores. Threads can share it."""

    def __init__(self, phrases: Sequence[Phrase], pronouncer: Pronouncer, frame_shift: float) -> None:
        self._frame_shift = frame_shift
        self._phrases: list[list[str]] = []
        self._numbers: dict[Columns, int] = {}
        self.num_classes = len(pronouncer.classes.symbols)
        self._pause = pause_of(pronouncer.classes)
        states: list[tuple[int, int, bool]] = []
        chains = []
        weights, unknown, lengths = [], [], []
        for phrase in phrases:
            words = [phrase.text] if phrase.pronunciation else phrase.text.split()
            classes = pronouncer.classes_with({word: pronouncer(word, phrase.pronunciation) for word in words})
            by_word = [chains_of(word, classes) for word in words]
            if not all(by_word):
                unknown.append(phrase.text)
                continue
            for position, variants in enumerate(by_word):
                for chain in variants:
                    first = len(states)
                    states += map(self._numbered, [self._pause, *chain] if position else chain)
                    chains.append((first, len(states), len(self._phrases), position))
            self._phrases.append(words)
            weights.append(phrase.weight)
            lengths.append(sum(ctc_units(variants[0], classes) for variants in by_word))
        if unknown:
            message = (
                "the model cannot spell or pronounce %d listed word(s): %s. Write how each sounds in the "
                "model's own letters or phones, as in WORD /.../"
            )
            log.warning(message, len(unknown), some_of(unknown, 20))
        self._states, self._chains = np.array(states, _STATE), np.array(chains, _CHAIN)
        length_cost = COST_PER_LOG_LENGTH * math.log(max(1, len(weights) / USUAL_PHRASES))
        self._costs = PHRASE_COST + length_cost - np.log(weights)
        self._bonuses = CTC_UNIT_BONUS * np.array(lengths)
        self._columns = np.array([column for columns in self._numbers for column in columns], np.int64)
        self._first_columns = np.cumsum([0, *map(len, self._numbers)])

    def _numbered(self, state: ChainState) -> tuple[int, int, bool]:
        entering = self._numbers.setdefault(state.entering, len(self._numbers))
        return entering, self._numbers.setdefault(state.staying, len(self._numbers)), state.is_optional

    def revise(
        self, words: list[TimedWord], scores: np.ndarray, path_costs: np.ndarray, lm_weight: float
    ) -> list[TimedWord]:
        """The recognised words, with the listed ones that beat them. `path_costs` is what each frame cost those."""
        taken: list[TimedWord] = []
        is_free = np.ones(len(scores), bool)
        for _, heard in sorted(self._hits(words, scores, path_costs, lm_weight), reverse=True):
            if is_free[heard[0].start : heard[-1].end].all():
                is_free[heard[0].start : heard[-1].end] = False
                covered = [word for word in words if heard[0].start <= (word.start + word.end) // 2 < heard[-1].end]
                words = [word for word in words if word not in covered]
                is_same = [word.word for word in covered] == [word.word for word in heard]
                taken += covered if is_same else heard
        return _without_overlaps(words, taken)

    def _hits(
        self, words: list[TimedWord], scores: np.ndarray, path_costs: np.ndarray, lm_weight: float
    ) -> list[_SpottedPhrase]:
        if not self._phrases:
            return []
        excess = _excess_costs(
            np.ascontiguousarray(scores.T, np.float32), self._columns, self._first_columns, path_costs
        )
        cut_costs = lm_weight * self._cut_costs(words, len(scores))
        costs = lm_weight * self._costs - self._bonuses
        found = _match(excess, self._states, self._chains, cut_costs, costs, lm_weight * BEAM)
        hits = []
        for phrase, gain, *times in found:
            confidence = bounded(1 / (1 + math.exp(-gain / lm_weight / 2)))
            frames = list(map(int, times))
            spans = zip(self._phrases[int(phrase)], frames, frames[1:], strict=False)
            hits.append(_SpottedPhrase(gain, [part for span in spans for part in _split(*span, confidence)]))
        return hits

    def _cut_costs(self, words: list[TimedWord], num_frames: int) -> np.ndarray:
        """The cost of an edge before each frame, and after the last."""
        depths = np.zeros(num_frames + 1)
        for _, start, end, _ in words:
            inside = np.arange(start, min(end, num_frames))
            depths[inside] = np.minimum(inside - start, end - inside)
        return np.minimum(CUT_COST_PER_SECOND * self._frame_shift * depths, MAX_CUT_COST)


class SpottingSearch(ScoreKeepingSearch):
    """Another search, whose final words a spotter revises."""

    def __init__(self, search: OnlineSearch, spotter: Spotter, lm_weight: float) -> None:
        super().__init__(search)
        self._spotter = spotter
        self._lm_weight = lm_weight

    def finish(self) -> list[TimedWord]:
        words, scores = self._search.finish(), self._scores.rows
        if not len(scores):
            return words
        scores = scores[:, : self._spotter.num_classes]  # a joint head's state may follow
        if (path_costs := self._search.path_costs()) is not None:
            return self._spotter.revise(words, scores, path_costs, self._lm_weight)
        path_costs = -scores.max(axis=1).astype(float)
        for _, start, end, _ in words:
            path_costs[start:end] += WORD_COST / max(end - start, 1)
        return self._spotter.revise(words, scores, path_costs, lm_weight=1.0)


def _split(text: str, start: int, end: int, confidence: float) -> list[TimedWord]:
    """A phrase with one pronunciation for all its words shares its time among them."""
    words = text.split()
    times = np.linspace(start, end, len(words) + 1).round().astype(int).tolist()
    return [TimedWord(word, times[number], times[number + 1], confidence) for number, word in enumerate(words)]


def _without_overlaps(words: list[TimedWord], taken: list[TimedWord]) -> list[TimedWord]:
    """Both lists in order of time. Where they overlap, the `taken` words keep their frames."""
    for other in taken:
        words = [
            word._replace(end=min(word.end, other.start))
            if (word.start + word.end) // 2 < other.start
            else word._replace(start=min(max(word.start, other.end), word.end))
            for word in words
        ]
    return sorted(words + taken, key=lambda word: (word.start, word.end))


@kernel
def _excess_costs(
    scores: np.ndarray, columns: np.ndarray, first_columns: np.ndarray, path_costs: np.ndarray
) -> np.ndarray:
    """[sets of columns, frames]: how much more the best of a set costs than the path. `scores` is [columns, frames]."""
    excess = np.full((len(first_columns) - 1, len(path_costs)), np.inf, np.float32)
    for number in range(len(excess)):
        for column in columns[first_columns[number] : first_columns[number + 1]]:
            for t in range(len(path_costs)):
                excess[number, t] = min(excess[number, t], -scores[column, t])
        for t in range(len(path_costs)):
            excess[number, t] -= path_costs[t]
    return excess


@kernel
def _match(
    excess: np.ndarray, states: np.ndarray, chains: np.ndarray, cut_costs: np.ndarray, costs: np.ndarray, beam: float
) -> list[list[float]]:
    """Each hit as its phrase, its gain, and the times of its words' edges."""
    hits = []
    most_words = chains["word"].max() + 1
    # For each number of words done and each time: the least cost of ending there, and when the last word then began.
    done = np.empty((most_words + 1, len(cut_costs)))
    began = np.zeros((most_words + 1, len(cut_costs)), np.int64)
    row_costs, row_starts = np.empty((2, len(cut_costs))), np.empty((2, len(cut_costs)), np.int64)
    done[0] = cut_costs
    for number, chain in enumerate(chains):
        word = chain.word
        if number == 0 or chains[number - 1].word != word or chains[number - 1].phrase != chain.phrase:
            done[word + 1] = np.inf
        own_states = states[chain.first : chain.end]
        row = _viterbi(excess, own_states, done[word], beam - costs[chain.phrase], row_costs, row_starts)
        for t in range(len(cut_costs) if row >= 0 else 0):
            if row_costs[row, t] < done[word + 1, t]:
                done[word + 1, t], began[word + 1, t] = row_costs[row, t], row_starts[row, t]
        if number + 1 < len(chains) and chains[number + 1].phrase == chain.phrase:
            continue
        for t in range(len(cut_costs)):
            gain = -(done[word + 1, t] + cut_costs[t] + costs[chain.phrase])
            if gain > 0:
                times = [float(t)]
                for words_done in range(word + 1, 0, -1):
                    times.insert(0, float(began[words_done, int(times[0])]))
                hits.append([float(chain.phrase), gain] + times)  # noqa: RUF005
    return hits


@inner_kernel
def _viterbi(
    excess: np.ndarray, states: np.ndarray, entry_costs: np.ndarray, limit: float, costs: np.ndarray, starts: np.ndarray
) -> int:
    """Go through one chain, a state at a time. `costs` and `starts` have a row for the last state and one for the next.

    Returns the row of the chain's end, or -1 once every path costs more than `limit`.
    """
    for t in range(len(entry_costs)):
        costs[0, t], starts[0, t] = entry_costs[t], t
    row = 0
    for number, state in enumerate(states):
        before, row = number % 2, 1 - number % 2
        cost, start, least = np.inf, 0, np.inf
        costs[row, 0], starts[row, 0] = np.inf, 0
        for t in range(len(entry_costs) - 1):
            cost += excess[state.staying, t]
            entering = costs[before, t] + excess[state.entering, t]
            if entering < cost:
                cost, start = entering, starts[before, t]
            costs[row, t + 1], starts[row, t + 1] = cost, start
            if state.is_optional and costs[before, t + 1] < cost:
                costs[row, t + 1], starts[row, t + 1] = costs[before, t + 1], starts[before, t + 1]
            least = min(least, costs[row, t + 1])
        if least > limit:
            return -1
    return row
