"""An n-gram model over classes of words, which knows what kind of word may follow where the words were never seen."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from asrpipe.errors import check_version
from asrpipe.files import read_json, write_json
from asrpipe.lang.kneser_ney import estimate_kneser_ney
from asrpipe.lang.lm_lookup import for_kernels, score_sentence
from asrpipe.lang.lm_mixing import mix_lms, mixture_weights
from asrpipe.lang.lm_store import open_lm, save_lm
from asrpipe.lang.lm_text import LmText
from asrpipe.lang.ngram import END, START, NgramModel
from asrpipe.lang.word_classes import cluster_words

ORDER = 4
MAX_SHARE = 0.5
SHARE_PER_WEIGHT = 1.5  # a share is of costs, and gives the fewest errors above the best weight for probabilities
MEMBERS = "members.json"
MEMBERS_VERSION = 1
UNSEEN_COUNT = 0.5  # of a word that no text has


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


def train_class_lm(texts: Sequence[LmText], weights: Sequence[float], num_classes: int) -> ClassLm:
    """The texts have one vocabulary, and are mixed at the `weights`. It has the largest share."""
    size = len(texts[0].words)
    classes = cluster_words(np.concatenate([text.tokens for text in texts]), size, num_classes)
    names = [START, END, *(f"class{number}" for number in range(num_classes))]
    models = [estimate_kneser_ney(LmText(names, classes.astype(np.int32)[text.tokens]), ORDER) for text in texts]

    frequencies = np.zeros(size)
    for text, weight in zip(texts, weights, strict=True):
        frequencies += weight * np.bincount(text.tokens, minlength=size) / len(text.tokens)
    frequencies[frequencies == 0] = UNSEEN_COUNT * frequencies[frequencies > 0].min()
    log_probs = np.log(frequencies / np.bincount(classes, frequencies)[classes])
    return ClassLm(mix_lms(models, weights), classes, log_probs, MAX_SHARE)


def with_fitted_share(class_lm: ClassLm, word_lm: NgramModel, sentences: Sequence[Sequence[str]]) -> ClassLm:
    """The share follows the class LM's weight in the mixture that best fits the sentences' known words."""
    lm = for_kernels(word_lm)
    log_probs = [np.zeros((2, 0))]
    for sentence in sentences:
        word_ids = np.array([word_lm.numbers.get(word, lm.unknown) for word in [*sentence, END]])
        both = np.array([class_lm.sentence_log_probs(word_ids), score_sentence(lm, word_ids)])
        log_probs.append(both[:, word_ids != lm.unknown])
    weight, _ = mixture_weights(np.exp(np.hstack(log_probs))).tolist()
    return class_lm._replace(share=round(min(SHARE_PER_WEIGHT * weight, MAX_SHARE), 2))
