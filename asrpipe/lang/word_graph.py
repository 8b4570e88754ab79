"""LG = min(det(L ∘ G)): the part of a decoding graph that CTC and hybrid systems share.

The lexicon L turns phones, or other units, into words. The grammar G is often an n-gram LM. As in Kaldi, disambiguation
symbols make their composition determinisable: #0 marks the LM's back-off arcs, and #1, #2, ... end the pronunciations
that are shared by several words or are the prefix of another.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import kaldifst
import numpy as np

from asrpipe.errors import InputError
from asrpipe.files import write_lines
from asrpipe.kaldi.fst import Fst, make_arcs, make_fst
from asrpipe.kaldi.graph_dir import ALIGN_LEXICON
from asrpipe.kaldi.tables import write_symbols
from asrpipe.lang.arc_list import EPSILON, Arc, fst_from_arcs
from asrpipe.lang.fst_ops import determinise_and_minimise, to_kaldifst
from asrpipe.lang.ngram import END, FIRST_UNIGRAM, ROOT, START, NgramModel
from asrpipe.lang.pieces import continues

SILENCE_COST = math.log(2)  # optional silence has a probability of one half, so skipping it costs the same

Pronouncer = Callable[[str, bool], Mapping[tuple[int, ...], float]]
"""A function from a word to its pronunciations, as input labels of L, each with its probability.

For an LM over pieces of words, the second argument tells whether the piece comes after another of the same word.
"""


class _LexiconEntry(NamedTuple):
    """One pronunciation of a word, which becomes one path through L."""

    word: int  # the output label; EPSILON for optional silence
    phones: tuple[int, ...]  # the input labels
    cost: float
    is_continuation: bool = False  # a piece that comes after another of the same word
    continues: bool = False  # a piece that another must follow


class Grammar(NamedTuple):
    """G, in which `words[n]` has the label n + 1. The label after the last word's is #0."""

    name: str  # for messages
    words: Sequence[str]
    fst: Fst

    @classmethod
    def of_lm(cls, lm: NgramModel, words: Sequence[str], name: str) -> Self:
        return cls(name, words, _grammar_fst(lm, words, backoff_word=len(words) + 1))


def build_word_graph(
    grammar: Grammar, pronounce: Pronouncer, max_phone: int, graph_path: Path, silence: int | None = None
) -> tuple[kaldifst.StdVectorFst, range]:
    """Return LG, and the input labels of its disambiguation symbols, which come after `max_phone`.

    The phone `silence` may come before and after each word. `graph_path` is used as a scratch file. Beside it are
    written words.txt, and the pronunciations that give word times.
    """
    words = grammar.words
    places_in_word = (False, True) if any(map(continues, words)) else (False,)
    entries = [
        _LexiconEntry(label, phones, -math.log(probability), is_continuation, continues(word))
        for label, word in enumerate(words, 1)
        for is_continuation in places_in_word
        for phones, probability in pronounce(word, is_continuation).items()
    ]
    if silence:
        entries.append(_LexiconEntry(EPSILON, (silence,), SILENCE_COST))
    backoff_word = len(words) + 1  # #0 as a word
    lexicon, disambig_labels = _lexicon_fst(entries, max_phone, backoff_word)
    lg = kaldifst.compose(
        to_kaldifst(lexicon, "olabel", scratch=graph_path),
        to_kaldifst(grammar.fst, "ilabel", scratch=graph_path),
    )
    if not lg.num_states:
        raise InputError(f"{grammar.name} allows no sentence of words that have a pronunciation. Use another.")
    determinise_and_minimise(lg)

    folder = graph_path.parent
    write_symbols(folder / "words.txt", ["<eps>", *words])
    write_lines(folder / ALIGN_LEXICON, dict.fromkeys(map(_align_lexicon_line, entries)))
    return lg, disambig_labels


def _align_lexicon_line(entry: _LexiconEntry) -> str:
    """Kaldi's align_lexicon.int has the word twice, and then its phones."""
    return " ".join(map(str, [entry.word, entry.word, *entry.phones]))


def _grammar_fst(lm: NgramModel, words: Sequence[str], backoff_word: int) -> Fst:
    """Return G, which has a state for each history that some n-gram continues, and only the arcs for `words`."""
    nodes = lm.nodes[:-1]  # without the sentinel
    num_children = np.diff(lm.nodes["first_child"])
    is_state = num_children > 0
    state_of_node = np.cumsum(is_state) - 1

    def back_off_to_states(histories: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Back off from each of these nodes until it is a state. Return the states, and the costs of reaching them."""
        costs = np.zeros(len(histories), np.float32)
        while (pending := ~is_state[histories]).any():
            costs[pending] -= nodes["backoff"][histories[pending]]
            histories = np.where(pending, nodes["suffix"][histories], histories)
        return state_of_node[histories], costs

    # Each n-gram is an arc from its history. A word that is not in `words` gets EPSILON here, and is dropped below.
    label_of_word = {word: label for label, word in enumerate(words, 1)}
    label_of_lm_word = np.array([label_of_word.get(word, EPSILON) for word in lm.words])
    ngrams = nodes[FIRST_UNIGRAM:]
    labels = label_of_lm_word[ngrams["word"]]
    word_sources = np.repeat(state_of_node, num_children)
    targets, costs = back_off_to_states(np.arange(FIRST_UNIGRAM, len(nodes)))
    word_arcs = make_arcs(labels, labels, costs - ngrams["log_prob"], targets)

    # Each state but the root has a back-off arc.
    histories = np.flatnonzero(is_state)[ROOT + 1 :]
    targets, costs = back_off_to_states(nodes["suffix"][histories])
    backoff_arcs = make_arcs(backoff_word, EPSILON, costs - nodes["backoff"][histories], targets)

    # The start state is an extra one, since <s> too may have to back off.
    start = int(is_state.sum())
    targets, costs = back_off_to_states(np.array([FIRST_UNIGRAM + lm.words.index(START)]))
    start_arc = make_arcs(backoff_word, EPSILON, costs, targets)

    # An n-gram that ends in </s> makes its history final.
    final_costs = np.full(start + 1, np.inf)
    ends_sentence = ngrams["word"] == lm.words.index(END)
    final_costs[word_sources[ends_sentence]] = -ngrams["log_prob"][ends_sentence]

    arcs = np.concatenate([word_arcs, backoff_arcs, start_arc])
    sources = np.concatenate([word_sources, state_of_node[histories], [start]])
    keep = (arcs["input"] != EPSILON) & np.isfinite(arcs["weight"])
    return make_fst(start, final_costs, sources[keep], arcs[keep])


def _lexicon_fst(entries: list[_LexiconEntry], max_phone: int, backoff_word: int) -> tuple[Fst, range]:
    """Return L, and the input labels of its disambiguation symbols #0, #1, ...

    Every word leaves from one state, and returns to it. With optional silence, a word ends in a second state instead,
    from which the first is reached through silence or directly. The pieces of a word meet in a third state.
    """
    backoff_phone = max_phone + 1  # #0 as a phone
    word_start = word_end = 0
    arcs: list[Arc] = [(word_start, backoff_phone, backoff_word, 0.0, word_start)]
    if any(entry.word == EPSILON for entry in entries):
        word_end = 1
        arcs.append((word_end, EPSILON, EPSILON, SILENCE_COST, word_start))
    num_states = word_end + 1
    within_word = num_states
    if any(entry.continues for entry in entries):
        num_states += 1
        arcs.append((within_word, backoff_phone, backoff_word, 0.0, within_word))

    disambig_numbers = _disambig_numbers(entries)
    for entry, disambig_number in zip(entries, disambig_numbers, strict=True):
        labels = (*entry.phones, backoff_phone + disambig_number) if disambig_number else entry.phones
        inner_states = range(num_states, num_states + len(labels) - 1)
        num_states += len(inner_states)
        if entry.word == EPSILON:  # optional silence
            path = [word_end, *inner_states, word_start]
        else:
            source = within_word if entry.is_continuation else word_start
            path = [source, *inner_states, within_word if entry.continues else word_end]
        arcs.append((path[0], labels[0], entry.word, entry.cost, path[1]))
        arcs.extend((path[i], labels[i], EPSILON, 0.0, path[i + 1]) for i in range(1, len(labels)))

    fst = fst_from_arcs(arcs, num_states, start=word_end, final_states=[word_start])
    last_disambig_label = backoff_phone + max(disambig_numbers, default=0)
    return fst, range(backoff_phone, last_disambig_label + 1)


def _disambig_numbers(entries: list[_LexiconEntry]) -> list[int]:
    """For each entry, the n of the symbol #n that ends it, or 0 if no other from the same state begins like it."""
    paths = [(entry.is_continuation, *entry.phones) for entry in entries]
    occurrences = Counter(paths)
    prefixes = {path[:length] for path in occurrences for length in range(2, len(path))}
    symbols_taken: Counter[tuple[int, ...]] = Counter()
    numbers = []
    for path in paths:
        if occurrences[path] > 1 or path in prefixes:
            symbols_taken[path] += 1
        numbers.append(symbols_taken[path])
    return numbers
