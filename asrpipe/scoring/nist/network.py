"""A transcript with alternatives, as in `{ WHAT'S / WHAT IS } THE { UH / @ } (NEW) TIME`, and the alignment of two."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from asrpipe.errors import InputError
from asrpipe.jit import kernel
from asrpipe.scoring.edits import Edit

NO_WORD = "@"
MAX_CELLS = 200_000_000  # of 4 bytes, one for each pair of a reference word and a hypothesis word
# sclite's costs. They are added in single precision, since its rounding decides some ties.
_SUBSTITUTION, _GAP, _OPTIONAL_GAP, _NO_WORD_GAP = np.array([4, 3, 2, 0.001], np.float32)
_OPTIONAL = re.compile(r"\((.+)\)")
_ARC = np.dtype([("word", "<i4"), ("gap_cost", "<f4"), ("first_before", "<i4"), ("end_before", "<i4")])

Spell = Callable[[str], Sequence[str]]
"""From a word as it is written to the units that are counted: usually one, but perhaps none or several."""


class Token(NamedTuple):
    """A word, or one of the marks `{`, `/` and `}`."""

    text: str
    is_mark: bool = False
    confidence: float | None = None


OPEN, OR, CLOSE = (Token(mark, is_mark=True) for mark in "{/}")


def tokens_of(text: str, place: str) -> Iterator[Token]:
    """A slash is a mark only between braces."""
    depth = 0
    for part in re.findall(r"[{}]|[^ \t{}]+", text):
        depth += (part == "{") - (part == "}")
        if depth < 0:
            break
        for piece in filter(None, re.split("(/)", part) if depth else [part]):
            yield Token(piece, is_mark=piece in ("{", "}") or (piece == "/" and depth > 0))
    if depth:
        raise InputError(f"{place}: its braces do not pair up. Write alternatives as {{ A / B }}.")


class Arc(NamedTuple):
    """A word of a network, with the arcs that may come just before it."""

    word: str
    before: list[int]
    is_optional: bool = False
    confidence: float | None = None


def network_of(tokens: Sequence[Token], spell: Spell) -> list[Arc]:
    """The first arc is the start and the last is the end. Neither has a word."""
    arcs = [Arc("", [])]
    latest = [0]
    open_groups: list[tuple[list[int], list[int]]] = []  # the arcs before each, and the last of its alternatives
    for token in tokens:
        if token == OPEN:
            open_groups.append((latest, []))
        elif token == OR:
            open_groups[-1][1].extend(latest)
            latest = open_groups[-1][0]
        elif token == CLOSE:
            latest = open_groups.pop()[1] + latest
        else:
            optional = _OPTIONAL.fullmatch(token.text)
            for word in [NO_WORD] if token.text == NO_WORD else spell(optional[1] if optional else token.text):
                arcs.append(Arc(word, latest, bool(optional), token.confidence))
                latest = [len(arcs) - 1]
    return [*arcs, Arc("", latest)]


def align_networks(reference: list[Arc], hypothesis: list[Arc], place: str) -> list[tuple[Edit, float | None]]:
    """The cheapest alignment, with the hypothesis's confidences. An optional word without a partner is correct."""
    if len(reference) * len(hypothesis) > MAX_CELLS:
        raise InputError(
            f"{place}: this segment has {len(reference):,} words, and its hypothesis {len(hypothesis):,}. Their "
            f"product may be at most {MAX_CELLS:,}. Cut it into several segments."
        )
    word_ids: dict[str, int] = {}
    edits = []
    for row, column in _cheapest_path(*_as_arrays(reference, word_ids), *_as_arrays(hypothesis, word_ids))[::-1]:
        said, heard = reference[row], hypothesis[column]  # the start stands for a gap
        word = said.word or heard.word
        if not (row and column) and word == NO_WORD:
            continue
        is_excused = not (row and column) and (said.is_optional or heard.is_optional)
        edit = Edit(word, word) if is_excused else Edit(said.word or None, heard.word or None)
        edits.append((edit, heard.confidence))
    return edits


def _as_arrays(network: list[Arc], word_ids: dict[str, int]) -> tuple[np.ndarray, np.ndarray]:
    """The arcs as records, and the lists of the arcs before each, end to end."""
    rows = []
    before: list[int] = []
    for arc in network:
        gap_cost = _NO_WORD_GAP if arc.word == NO_WORD else _OPTIONAL_GAP if arc.is_optional else _GAP
        word = -1 if arc.word == NO_WORD else word_ids.setdefault(arc.word, len(word_ids))
        rows.append((word, gap_cost, len(before), len(before) + len(arc.before)))
        before += arc.before
    return np.array(rows, _ARC), np.array(before, np.int32)


@kernel
def _cheapest_path(
    said: np.ndarray, said_before: np.ndarray, heard: np.ndarray, heard_before: np.ndarray
) -> list[tuple[int, int]]:
    """Pairs of a reference's and a hypothesis's arc, from the last back. 0 stands for a gap."""
    costs = np.zeros((len(said) - 1, len(heard) - 1), np.float32)

    def before_both(row: int, column: int) -> tuple[np.float32, int, int]:
        best = (np.float32(np.inf), 0, 0)
        for first in range(said[row].first_before, said[row].end_before):
            for second in range(heard[column].first_before, heard[column].end_before):
                if costs[said_before[first], heard_before[second]] < best[0]:
                    best = (costs[said_before[first], heard_before[second]], said_before[first], heard_before[second])
        return best

    def step_to(row: int, column: int) -> tuple[np.float32, int, int]:
        """The cost of a cell, and the cell before it. In a tie, a pair goes first, and then an insertion."""
        cost, last_row, last_column = before_both(row, column)
        if said[row].word != heard[column].word or said[row].word < 0:
            cost += _SUBSTITUTION
        inserted, deleted = (np.float32(np.inf), 0), (np.float32(np.inf), 0)
        for index in range(heard[column].first_before, heard[column].end_before):
            if costs[row, heard_before[index]] < inserted[0]:
                inserted = (costs[row, heard_before[index]], heard_before[index])
        for index in range(said[row].first_before, said[row].end_before):
            if costs[said_before[index], column] < deleted[0]:
                deleted = (costs[said_before[index], column], said_before[index])
        if inserted[0] + heard[column].gap_cost < cost:
            cost, last_row, last_column = inserted[0] + heard[column].gap_cost, row, inserted[1]
        if deleted[0] + said[row].gap_cost < cost:
            cost, last_row, last_column = deleted[0] + said[row].gap_cost, deleted[1], column
        return cost, last_row, last_column

    for row in range(len(said) - 1):
        for column in range(row == 0, len(heard) - 1):
            costs[row, column] = step_to(row, column)[0]
    path = []
    _, row, column = before_both(len(said) - 1, len(heard) - 1)
    while row or column:
        _, last_row, last_column = step_to(row, column)
        path.append((row if last_row != row else 0, column if last_column != column else 0))
        row, column = last_row, last_column
    return path
