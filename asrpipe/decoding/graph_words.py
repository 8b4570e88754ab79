"""Checking that a words.txt is the one that a graph was built with. An FST holds only the words' numbers."""

from collections.abc import Mapping, Set
from pathlib import Path

from asrpipe.errors import InputError, some_of
from asrpipe.kaldi.graph_dir import read_align_lexicon
from asrpipe.lang.ngram import END, START
from asrpipe.progress import log

_ADVICE = "Use the words.txt made with this graph."
_NON_WORDS = ("#0", START, END)  # Kaldi ends a words.txt with these, and its graphs do not output them
_MIN_CHANCE = 0.01  # what is less likely than this draws a warning


def check_words(labels: Set[int], words: Mapping[int, str], path: Path) -> None:
    """Refuse `words` unless it has all the output labels of the graph at `path`. Warn if it seems to be another's."""
    if unknown := labels - words.keys():
        raise InputError(f"{path}: word {min(unknown)} is not in words.txt. {_ADVICE}")
    if non_words := [words[label] for label in sorted(labels) if words[label] in _NON_WORDS]:
        log.warning("%s: by its words.txt, this graph outputs %s. %s", path, some_of(non_words), _ADVICE)
    elif surplus := _surplus_words(labels, words, path.parent):
        log.warning(
            "%s: words.txt goes on past the graph's last word, with %s. If it is another graph's, "
            "the recognised words will be wrong. %s",
            path,
            some_of(surplus),
            _ADVICE,
        )


def _surplus_words(labels: Set[int], words: Mapping[int, str], folder: Path) -> list[str]:
    """The words after the graph's last one, unless it is plausible that its LM only happens to lack them."""
    if not labels or not _words_after(max(labels), words):
        return []
    if lexicon := read_align_lexicon(folder):  # it lists the words that the LM lacks too
        return _words_after(max(lexicon), words)
    surplus = _words_after(max(labels), words)
    share_unused = 1 - len(labels) / max(labels)
    chance_all_unused = share_unused ** len(surplus)
    return surplus if chance_all_unused < _MIN_CHANCE else []


def _words_after(last: int, words: Mapping[int, str]) -> list[str]:
    """The words with a number above `last`, without symbols such as #0 and </s>."""
    return [word for number, word in words.items() if number > last and not word.startswith(("#", "<"))]
