"""min(det(L ∘ G)): the part of a decoding graph that CTC and hybrid systems share."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from math import log as ln
from pathlib import Path

import kaldifst
import numpy as np

from asrpipe.errors import InputError
from asrpipe.files import write_lines
from asrpipe.kaldi.fst import Fst, make_arcs, make_fst, write_fst
from asrpipe.kaldi.graph_dir import ALIGN_LEXICON
from asrpipe.kaldi.tables import write_symbols
from asrpipe.lang.ngram import END, ROOT, START, NgramModel

Pronounce = Callable[[str], Mapping[tuple[int, ...], float]]
Entry = tuple[int, tuple[int, ...], float]  # word, labels, cost


def editable(fst: Fst, sort_by: str, scratch: Path) -> kaldifst.StdVectorFst:
    write_fst(scratch, fst)  # far faster than handing over arc by arc
    result = kaldifst.StdVectorFst(kaldifst.StdConstFst.read(str(scratch)))
    kaldifst.connect(result)
    kaldifst.arcsort(result, sort_by)
    return result


def optimise(fst: kaldifst.StdVectorFst) -> None:
    kaldifst.determinize_star(fst, use_log=True)
    kaldifst.minimize_encoded(fst)
    kaldifst.arcsort(fst, "ilabel")


def save(fst: kaldifst.StdVectorFst, path: Path) -> None:
    if not kaldifst.StdConstFst(fst).write(str(path)):
        raise OSError(f"{path}: writing failed. Is the disk full?")


def build_word_graph(
    words: Sequence[str], pronounce: Pronounce, labels: int, lm: NgramModel, lm_name: str, path: Path, silence: int = 0
) -> tuple[kaldifst.StdVectorFst, range]:
    """Returns it with its disambiguation labels, which follow the `labels` that pronunciations use.

    `path` serves as scratch. Beside it go words.txt, and the pronunciations that give word times.
    """
    entries = [(n, said, -ln(p)) for n, word in enumerate(words, 1) for said, p in pronounce(word).items()]
    entries += [(0, (silence,), ln(2))] if silence else []
    lexicon, marks = _lexicon_fst(entries, labels, len(words))
    graph = kaldifst.compose(editable(lexicon, "olabel", path), editable(_grammar_fst(lm, words), "ilabel", path))
    if not graph.num_states:
        raise InputError(f"{lm_name}: this LM allows no sentence of words that have a pronunciation. Use another.")
    optimise(graph)
    write_symbols(path.with_name("words.txt"), ["<eps>", *words])
    write_lines(path.parent / ALIGN_LEXICON, (" ".join(map(str, (word, word, *said))) for word, said, _ in entries))
    return graph, marks


def _grammar_fst(lm: NgramModel, words: Sequence[str]) -> Fst:
    """G. Word n of `words` has label n + 1, and back-off arcs read the label after the last word."""
    nodes = lm.nodes[:-1]
    children = np.diff(lm.nodes["first_child"])
    is_state = children > 0
    state_of = np.cumsum(is_state) - 1

    def settle(node: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A history that nothing continues is no state: back off from it at once."""
        cost = np.zeros(len(node), np.float32)
        while (passing := ~is_state[node]).any():
            cost[passing] -= nodes["backoff"][node[passing]]
            node = np.where(passing, nodes["suffix"][node], node)
        return state_of[node], cost

    label_of = {word: label for label, word in enumerate(words, 1)}
    ngrams = np.arange(1, len(nodes))
    sources = np.repeat(state_of, children)
    labels = np.array([label_of.get(word, 0) for word in lm.words])[nodes["word"][ngrams]]
    targets, costs = settle(ngrams)
    word_arcs = make_arcs(labels, labels, costs - nodes["log_prob"][ngrams], targets)

    histories = np.flatnonzero(is_state)[ROOT + 1 :]
    targets, costs = settle(nodes["suffix"][histories])
    backoff_arcs = make_arcs(len(words) + 1, 0, costs - nodes["backoff"][histories], targets)

    finals = np.full(is_state.sum(), np.inf)
    ends = nodes["word"][ngrams] == lm.words.index(END)
    finals[sources[ends]] = -nodes["log_prob"][ngrams][ends]

    # The start state is an extra one, since <s> too may have to back off.
    (first,), (cost,) = settle(np.array([1 + lm.words.index(START)]))
    arcs = np.concatenate([word_arcs, backoff_arcs, make_arcs(len(words) + 1, 0, cost, first)])
    sources = np.concatenate([sources, state_of[histories], [len(finals)]])
    usable = (arcs["input"] > 0) & np.isfinite(arcs["weight"])
    return make_fst(len(finals), np.append(finals, np.inf), sources[usable], arcs[usable])


def _lexicon_fst(entries: list[Entry], labels: int, words: int) -> tuple[Fst, range]:
    """L, and its disambiguation labels #0, #1, ... An entry for word 0 is optional silence.

    Words leave from state 0. With silence they end in state 1, from which it is said or passed over.
    """
    uses = Counter(path for _, path, _ in entries)
    prefixes = {path[:length] for path in uses for length in range(1, len(path))}
    backoff_label, after_word = labels + 1, int(any(word == 0 for word, _, _ in entries))
    marks: Counter[tuple[int, ...]] = Counter()
    rows = [(0, backoff_label, words + 1, 0.0, 0)] + [(1, 0, 0, ln(2), 0)] * after_word
    states = 1 + after_word
    for word, path, cost in entries:
        if uses[path] > 1 or path in prefixes:  # determinisation needs such words told apart
            marks[path] += 1
            path = (*path, backoff_label + marks[path])
        first, last = (0, after_word) if word else (1, 0)
        chain = [first, *range(states, states + len(path) - 1), last]
        states += len(path) - 1
        rows.append((first, path[0], word, cost, chain[1]))
        rows.extend((chain[i], path[i], 0, 0.0, chain[i + 1]) for i in range(1, len(path)))
    sources, *columns = map(np.array, zip(*rows, strict=True))
    fst = make_fst(after_word, np.where(np.arange(states) == 0, 0, np.inf), sources, make_arcs(*columns))
    return fst, range(backoff_label, backoff_label + 1 + max(marks.values(), default=0))
