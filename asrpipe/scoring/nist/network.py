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
_SUBSTITUTION = np.float32(4)
_GAP = np.float32(3)
_OPTIONAL_GAP = np.float32(2)
_NO_WORD_GAP = np.float32(0.001)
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
            text = optional[1] if optional else token.text
            words = [NO_WORD] if token.text == NO_WORD else spell(text)
            for word in words:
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
        ref, hyp = reference[row], hypothesis[column]  # the start stands for a gap
        word = ref.word or hyp.word
        is_gap = row == 0 or column == 0
        if is_gap and word == NO_WORD:
            continue
        is_excused = is_gap and (ref.is_optional or hyp.is_optional)
        edit = Edit(word, word) if is_excused else Edit(ref.word or None, hyp.word or None)
        edits.append((edit, hyp.confidence))
    return edits


def _as_arrays(network: list[Arc], word_ids: dict[str, int]) -> tuple[np.ndarray, np.ndarray]:
    """The arcs as records, and the lists of the arcs before each, end to end."""
    rows = []
    before: list[int] = []
    for arc in network:
        if arc.word == NO_WORD:
            word, gap_cost = -1, _NO_WORD_GAP
        else:
            word = word_ids.setdefault(arc.word, len(word_ids))
            gap_cost = _OPTIONAL_GAP if arc.is_optional else _GAP
        rows.append((word, gap_cost, len(before), len(before) + len(arc.before)))
        before += arc.before
    return np.array(rows, _ARC), np.array(before, np.int32)


@kernel
def _cheapest_path(
    ref: np.ndarray, ref_before: np.ndarray, hyp: np.ndarray, hyp_before: np.ndarray
) -> list[tuple[int, int]]:
    """Pairs of a reference's and a hypothesis's arc, from the last back. 0 stands for a gap."""
    costs = np.zeros((len(ref) - 1, len(hyp) - 1), np.float32)

    def before_both(row: int, column: int) -> tuple[np.float32, int, int]:
        best = (np.float32(np.inf), 0, 0)
        for first in range(ref[row].first_before, ref[row].end_before):
            for second in range(hyp[column].first_before, hyp[column].end_before):
                if costs[ref_before[first], hyp_before[second]] < best[0]:
                    best = (costs[ref_before[first], hyp_before[second]], ref_before[first], hyp_before[second])
        return best

    def step_to(row: int, column: int) -> tuple[np.float32, int, int]:
        """The cost of a cell, and the cell before it. In a tie, a pair goes first, and then an insertion."""
        cost, last_row, last_column = before_both(row, column)
        if ref[row].word != hyp[column].word or ref[row].word < 0:
            cost += _SUBSTITUTION
        inserted, deleted = (np.float32(np.inf), 0), (np.float32(np.inf), 0)
        for index in range(hyp[column].first_before, hyp[column].end_before):
            if costs[row, hyp_before[index]] < inserted[0]:
                inserted = (costs[row, hyp_before[index]], hyp_before[index])
        for index in range(ref[row].first_before, ref[row].end_before):
            if costs[ref_before[index], column] < deleted[0]:
                deleted = (costs[ref_before[index], column], ref_before[index])
        if inserted[0] + hyp[column].gap_cost < cost:
            cost, last_row, last_column = inserted[0] + hyp[column].gap_cost, row, inserted[1]
        if deleted[0] + ref[row].gap_cost < cost:
            cost, last_row, last_column = deleted[0] + ref[row].gap_cost, deleted[1], column
        return cost, last_row, last_column

    for row in range(len(ref) - 1):
        first_column = 1 if row == 0 else 0  # the start costs nothing
        for column in range(first_column, len(hyp) - 1):
            costs[row, column] = step_to(row, column)[0]
    path = []
    _, row, column = before_both(len(ref) - 1, len(hyp) - 1)
    while row or column:
        _, last_row, last_column = step_to(row, column)
        path.append((row if last_row != row else 0, column if last_column != column else 0))
        row, column = last_row, last_column
    return path
