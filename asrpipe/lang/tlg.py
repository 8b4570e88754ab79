"""The CTC decoding graph TLG = T ∘ min(det(L ∘ G)).

Label 0 is epsilon, so unit n has the label n + 1: input label n reads score column n - 1.
"""

from pathlib import Path

from asrpipe.kaldi.fst import Fst, write_fst
from asrpipe.kaldi.tables import write_symbols
from asrpipe.lang.ctc_topology import apply_ctc_topology
from asrpipe.lang.fst_ops import from_kaldifst
from asrpipe.lang.units import Units
from asrpipe.lang.word_graph import Grammar, build_word_graph


def build_tlg(units: Units, grammar: Grammar, folder: Path) -> Fst:
    """Write TLG.fst, words.txt, tokens.txt, and the pronunciations that give word times."""

    def pronounce(word: str, is_continuation: bool) -> dict[tuple[int, ...], float]:
        return {
            tuple(units.numbers[symbol] + 1 for symbol in symbols): probability
            for symbols, probability in units.pronunciations(word).items()
        }

    path = folder / "TLG.fst"
    num_units = len(units.symbols)
    lg, disambig_labels = build_word_graph(grammar, pronounce, num_units, path)
    tlg = apply_ctc_topology(from_kaldifst(lg, scratch=path), disambig_labels)
    write_fst(path, tlg)
    write_symbols(folder / "tokens.txt", ["<eps>", *units.symbols])
    return tlg
