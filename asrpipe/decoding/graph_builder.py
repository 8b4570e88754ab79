"""Building a graph folder for a model's classes and an LM."""

from dataclasses import replace
from pathlib import Path

from asrpipe.decoding.graph_fit import stamp_tree
from asrpipe.kaldi.fst import Fst
from asrpipe.lang.classes import Classes, spelling_of, with_spelling
from asrpipe.lang.hclg import build_hclg
from asrpipe.lang.letter_to_sound import LetterToSound, list_guesses
from asrpipe.lang.ngram import NgramModel
from asrpipe.lang.overlap import require_overlap, words_for_units
from asrpipe.lang.tlg import build_tlg
from asrpipe.lang.units import Units
from asrpipe.lang.word_graph import Grammar
from asrpipe.progress import log


def build_graph(classes: Classes, lm: NgramModel, lm_name: str, folder: Path, guess: bool = False) -> None:
    """Write TLG or HCLG. With `guess`, the LM's words that the lexicon lacks get a pronunciation."""
    units = spelling_of(classes)
    if guess and units.kind == "phone":
        require_overlap(lm, units, lm_name)  # guessing would hide an LM of another language or letter case
        guesses = LetterToSound(units.lexicon).guess(lm.words)
        list_guesses(guesses, "the LM", folder)
        classes = with_spelling(classes, replace(units, lexicon=units.lexicon | guesses))
    pronounce = classes.pronunciations if isinstance(classes, Units) else classes.hmms.pronunciations
    words = words_for_units(lm, spelling_of(classes), lm_name, pronounce)
    graph = build_grammar_graph(classes, Grammar.of_lm(lm, words, lm_name), folder)
    log.info("  the graph has %d states", len(graph.states))


def build_grammar_graph(classes: Classes, grammar: Grammar, folder: Path) -> Fst:
    if isinstance(classes, Units):
        return build_tlg(classes, grammar, folder)
    stamp_tree(folder, classes.hmms)
    return build_hclg(classes.hmms, grammar, folder)
