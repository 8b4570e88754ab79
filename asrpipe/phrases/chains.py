"""A word as a chain of states, each of which reads the best of some columns of the scores."""

from collections.abc import Sequence
from typing import NamedTuple

from asrpipe.kaldi.tree import possible_pdfs
from asrpipe.lang.classes import Classes, FrameClasses
from asrpipe.lang.hmms import Hmms

Columns = frozenset[int]
BLANK_COLUMNS = frozenset({0})


class ChainState(NamedTuple):
    """One link of a chain. It takes one frame to enter, and any number to stay in."""

    entering: Columns
    staying: Columns
    is_optional: bool = False


def chains_of(word: str, classes: Classes) -> list[list[ChainState]]:
    """A chain for each of the word's pronunciations."""
    if isinstance(classes, FrameClasses):
        return [_hmm_chain(phones, classes) for phones in classes.hmms.pronunciations(word)]
    return [_ctc_chain([classes.numbers[symbol] for symbol in symbols]) for symbols in classes.pronunciations(word)]


def pause_of(classes: Classes) -> ChainState:
    """What may come between the words of a phrase."""
    if not isinstance(classes, FrameClasses):
        return ChainState(BLANK_COLUMNS, BLANK_COLUMNS, is_optional=True)
    silence = frozenset(classes.columns[classes.hmms.model.phones == classes.hmms.silence].tolist())
    return ChainState(silence, silence, is_optional=True)


def ctc_units(chain: list[ChainState], classes: Classes) -> int:
    """The number of units in a chain, between which are its blanks. A hybrid's has none."""
    return 0 if isinstance(classes, FrameClasses) else (len(chain) + 1) // 2


def _ctc_chain(units: Sequence[int]) -> list[ChainState]:
    states = []
    for position, unit in enumerate(units):
        if position:
            states.append(ChainState(BLANK_COLUMNS, BLANK_COLUMNS, is_optional=units[position - 1] != unit))
        states.append(ChainState(frozenset({unit}), frozenset({unit})))
    return states


def _hmm_chain(phones: Sequence[int], classes: FrameClasses) -> list[ChainState]:
    """The neighbouring words are not known, so a phone at an edge may have the pdf of any context."""
    hmms = classes.hmms
    states = []
    for position, phone in enumerate(phones):
        hmm = hmms.model.topology[phone]
        for number, state in enumerate(hmm[:-1]):
            pdf_classes = (state.forward_pdf_class, state.self_loop_pdf_class)
            if classes.phone_names:
                entering = staying = frozenset({classes.symbols.index(classes.phone_names[phone])})
            else:
                entering, staying = (_pdfs(hmms, phones, position, pdf_class) for pdf_class in pdf_classes)
            is_skipped = number > 0 and number + 1 in hmm[number - 1].targets
            states.append(ChainState(entering, staying, is_optional=is_skipped))
    return states


def _pdfs(hmms: Hmms, phones: Sequence[int], position: int, pdf_class: int) -> Columns:
    tree = hmms.require_tree()
    places = range(position - tree.centre, position - tree.centre + tree.width)
    window = [phones[place] if 0 <= place < len(phones) else None for place in places]
    return frozenset(possible_pdfs(tree.root, (*window, pdf_class)))
