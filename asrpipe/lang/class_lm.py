"""An n-gram model over classes of words, which knows what kind of word may follow where the words were never seen."""

from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from asrpipe.errors import check_version
from asrpipe.files import read_json, write_json
from asrpipe.lang.lm_lookup import for_kernels, score_sentence
from asrpipe.lang.lm_store import open_lm, save_lm
from asrpipe.lang.ngram import NgramModel

MEMBERS = "members.json"
MEMBERS_VERSION = 1


class ClassLm(NamedTuple):
    """P(word | history) = P(its class | the history's classes) P(word | its class), beside an LM of the same words."""

    ngrams: NgramModel  # over the classes
    classes: np.ndarray  # by the word LM's ids
    log_probs: np.ndarray  # of each word within its class
    share: float  # of a sentence's cost. The word LM has the rest

    def sentence_log_probs(self, word_ids: np.ndarray) -> np.ndarray:
        return score_sentence(for_kernels(self.ngrams), self.classes[word_ids]) + self.log_probs[word_ids]

    def save(self, folder: Path) -> None:
        members = {"classes": self.classes.tolist(), "log_probs": self.log_probs.round(4).tolist()}
        write_json(folder / MEMBERS, {"version": MEMBERS_VERSION, "share": self.share, **members})
        save_lm(self.ngrams, folder)

    @classmethod
    def open(cls, folder: Path) -> Self:
        stored = read_json(folder / MEMBERS)
        check_version(stored["version"], MEMBERS_VERSION, folder / MEMBERS)
        return cls(open_lm(folder), np.array(stored["classes"]), np.array(stored["log_probs"]), stored["share"])
