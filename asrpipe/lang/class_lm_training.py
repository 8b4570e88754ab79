"""Estimating a class LM from texts, and its share beside the word LM from dev's sentences."""

from collections.abc import Sequence

import numpy as np

from asrpipe.lang.class_lm import ClassLm
from asrpipe.lang.kneser_ney import estimate_kneser_ney
from asrpipe.lang.lm_lookup import for_kernels, score_sentence
from asrpipe.lang.lm_mixing import mix_lms, mixture_weights
from asrpipe.lang.lm_text import LmText
from asrpipe.lang.ngram import END, START, NgramModel
from asrpipe.lang.word_classes import cluster_words

ORDER = 4
UNSEEN_COUNT = 0.5  # of a word that no text has
MAX_SHARE = 0.5
# Rescoring interpolates the two LMs' log-probabilities, but EM fits a weight for interpolating their probabilities.
# The share with the fewest word errors is about this many times that weight.
SHARE_PER_WEIGHT = 1.5


def train_class_lm(texts: Sequence[LmText], weights: Sequence[float], num_classes: int) -> ClassLm:
    """The texts have one vocabulary, and are mixed at the `weights`. The share is MAX_SHARE until it is fitted."""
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
