"""The CTC decoding graph T ∘ min(det(L ∘ G)). Its input label n reads score column n - 1."""

from collections import Counter
from collections.abc import Sequence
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
from asrpipe.lang.overlap import words_for_units
from asrpipe.lang.units import Units
from asrpipe.progress import log


def build_graph(units: Units, lm: NgramModel, lm_name: str, folder: Path) -> None:
    """Write TLG.fst, words.txt, tokens.txt, and the pronunciations that give word times."""
    words = words_for_units(lm, units, lm_name)
    entries = [
        (label, tuple(units.numbers[symbol] + 1 for symbol in symbols), -ln(probability))
        for label, word in enumerate(words, 1)
        for symbols, probability in units.pronunciations(word).items()
    ]
    lexicon, disambiguators = _lexicon_fst(entries, len(units.symbols), len(words))
    scratch = folder / "TLG.fst"

    def editable(fst: Fst, sort_by: str) -> kaldifst.StdVectorFst:
        write_fst(scratch, fst)  # far faster than handing over arc by arc
        result = kaldifst.StdVectorFst(kaldifst.StdConstFst.read(str(scratch)))
        kaldifst.connect(result)
        kaldifst.arcsort(result, sort_by)
        return result

    lg = kaldifst.compose(editable(lexicon, "olabel"), editable(_grammar_fst(lm, words), "ilabel"))
    if not lg.num_states:
        raise InputError(f"{lm_name}: this LM allows no sentence of words that have a pronunciation. Use another.")
    kaldifst.determinize_star(lg, use_log=True)
    kaldifst.minimize_encoded(lg)
    kaldifst.arcsort(lg, "ilabel")
    tlg = kaldifst.compose(editable(_ctc_fst(len(units.symbols), disambiguators), "olabel"), lg)
    kaldifst.arcsort(tlg, "ilabel")
    if not kaldifst.StdConstFst(tlg).write(str(scratch)):
        raise OSError(f"{scratch}: writing failed. Is the disk full?")
    write_symbols(folder / "words.txt", ["<eps>", *words])
    write_symbols(folder / "tokens.txt", ["<eps>", *units.symbols])
    write_lines(folder / ALIGN_LEXICON, (" ".join(map(str, (word, word, *path))) for word, path, _ in entries))
    log.info("  the graph has %d states", tlg.num_states)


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


def _lexicon_fst(entries: list[tuple[int, tuple[int, ...], float]], classes: int, words: int) -> tuple[Fst, int]:
    """L from (word, units, cost), and the number of disambiguation labels (#0, #1, ...) after the units' own."""
    uses = Counter(path for _, path, _ in entries)
    prefixes = {path[:length] for path in uses for length in range(1, len(path))}
    backoff_label = classes + 1
    marks: Counter[tuple[int, ...]] = Counter()
    rows = [(0, backoff_label, words + 1, 0.0, 0)]
    states = 1
    for word_label, path, cost in entries:
        if uses[path] > 1 or path in prefixes:  # determinisation needs such words told apart
            marks[path] += 1
            path = (*path, backoff_label + marks[path])
        chain = [0, *range(states, states + len(path) - 1), 0]
        states += len(path) - 1
        rows.append((0, path[0], word_label, cost, chain[1]))
        rows.extend((chain[i], path[i], 0, 0.0, chain[i + 1]) for i in range(1, len(path)))
    sources, *columns = map(np.array, zip(*rows, strict=True))
    finals = np.where(np.arange(states) == 0, 0, np.inf)
    return make_fst(0, finals, sources, make_arcs(*columns)), 1 + max(marks.values(), default=0)


def _ctc_fst(classes: int, disambiguators: int) -> Fst:
    """T. The state is the last frame's class; a class is put out when it is neither that nor the blank."""
    last, heard = np.divmod(np.arange(classes * classes), classes)
    frame_arcs = make_arcs(heard + 1, np.where((heard == last) | (heard == 0), 0, heard + 1), 0, heard)
    states, marks = np.divmod(np.arange(classes * disambiguators), disambiguators)
    silent_loops = make_arcs(0, classes + 1 + marks, 0, states)
    return make_fst(0, np.zeros(classes), np.concatenate([last, states]), np.concatenate([frame_arcs, silent_loops]))
