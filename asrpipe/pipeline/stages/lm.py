"""Part of stage 2: the language models that are trained in the experiment."""

import hashlib
import math
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from asrpipe.config.lang import LangConfig
from asrpipe.config.text import TextConfig
from asrpipe.decoding.decoder import CLASS_LM
from asrpipe.errors import InputError, some_of
from asrpipe.files import read_lines, split_fields
from asrpipe.kaldi.tables import read_rows, read_table
from asrpipe.lang.kneser_ney import estimate_kneser_ney
from asrpipe.lang.lm_store import save_lm
from asrpipe.lang.lm_text import LmText, encode_text, in_pieces, thinned, with_one_vocabulary, word_counts
from asrpipe.lang.ngram import NgramModel
from asrpipe.lang.normalise import Normaliser
from asrpipe.lang.pieces import cut_into_pieces, single_characters
from asrpipe.layout import TRAINED_ARPA
from asrpipe.pipeline.plan import Plan
from asrpipe.pipeline.stages.corpus_files import ConfiguredFile
from asrpipe.pipeline.stages.data import add_data, text_inputs
from asrpipe.progress import Progress, log
from asrpipe.workflow.record import Inputs, hash_of_files
from asrpipe.workflow.task import Context, Storage, Task

FULL_LM = "full"  # if lm.arpa is pruned, the whole model
SENTENCE_HASHES = "sentences.npy"  # of `lang.lm_text`
MAX_COUNTED = 100_000_000  # the tokens of `lang.lm_text` times the order, which memory grows with
MAX_SHARE_LEFT_OUT = 0.5  # of the distinct training sentences
MIN_TELLING_WORDS = 6  # a shorter sentence may be in two texts by chance


@dataclass
class TrainedLm(Task):
    """A Kneser-Ney model of the training text, mixed with one of each of the user's further texts."""

    stage = "lang"
    storage = Storage.LINKED
    version = 2  # version 1 allowed discounts near zero

    text: Path | None  # None for a model whose training set is not at hand
    order: int
    over_subwords: bool
    lang: LangConfig
    text_config: TextConfig
    skipped_text: Path | None  # dev's, if its sentences are to be left out
    dev_text: Path | None  # on which the texts' weights are fitted
    evaluated_texts: list[Path]  # whose sentences the further texts should not have

    @property
    def _is_pruned(self) -> bool:
        return bool(self.lang.lm_text) or self.over_subwords

    def reads(self) -> list[Path]:
        return [*filter(None, [self.text, self.skipped_text]), *self.lang.lm_text, *self.evaluated_texts]

    def check(self, context: Context) -> None:
        for path in self.lang.lm_text:
            ConfiguredFile(path, "lang.lm_text").check()

    def inputs(self) -> Inputs:
        inputs: Inputs = {"training text": self.text and hash_of_files(self.text), "lm_order": self.order}
        if self.over_subwords:
            inputs |= {"lang.lm_units": "subword", "text.split": self.text_config.split}
        if self._is_pruned:
            inputs["lang.lm_ngrams"] = self.lang.lm_ngrams
        if self.lang.lm_text:
            inputs |= {"lang.lm_text": hash_of_files(*self.lang.lm_text), "lang.lm_words": self.lang.lm_words}
            inputs["lang.lm_classes"] = self.lang.lm_classes
            inputs["text of the weights"] = self.dev_text and hash_of_files(self.dev_text)
            inputs |= text_inputs(self.text_config)
        if self.skipped_text:
            inputs["dev text"] = hash_of_files(self.skipped_text)
        return inputs

    def build(self, folder: Path, context: Context) -> None:
        from asrpipe.lang.arpa_writer import write_arpa
        from asrpipe.lang.class_lm_training import train_class_lm, with_fitted_share
        from asrpipe.lang.lm_pruning import prune_lm

        texts, dev = self._texts_and_dev(folder)
        model, weights = self._estimate(texts, dev)
        if self._is_pruned and sum(model.sizes) > self.lang.lm_ngrams:
            if self.lang.lm_classes and not self.over_subwords:
                class_lm = with_fitted_share(train_class_lm(texts, weights, self.lang.lm_classes), model, dev)
                log.info("  an LM over %d classes of words gets a share of %.2f", self.lang.lm_classes, class_lm.share)
                class_lm.save(folder / CLASS_LM)
            log.info("  the graph gets %d of its %d n-grams", self.lang.lm_ngrams, sum(model.sizes))
            save_lm(model, folder / FULL_LM)
            model = prune_lm(model, max_ngrams=self.lang.lm_ngrams)
        write_arpa(folder / TRAINED_ARPA, model)

    def _texts_and_dev(self, folder: Path) -> tuple[list[LmText], list[list[str]]]:
        """The texts over one vocabulary, and dev's sentences. Both are in the LM's units."""
        transcripts = list(_transcripts(self.text))
        texts = self._read_texts(transcripts, folder)
        dev = [split_fields(line) for line in _transcripts(self.dev_text)]
        required = list(texts[0].words) if self.text else []
        max_words: int | None = self.lang.lm_words if self.lang.lm_text else None
        if self.over_subwords:
            dev_words = {word for words in dev for word in words}
            pieces = cut_into_pieces(word_counts(texts), self.text_config.split, dev_words)
            required = single_characters(split_fields(" ".join(transcripts)), self.text_config.split)
            texts, max_words = [in_pieces(text, pieces) for text in texts], None
            dev = [[piece for word in words for piece in pieces[word]] for words in dev]
        return with_one_vocabulary(self._small_enough(texts), required, max_words), dev

    def _estimate(self, texts: list[LmText], dev: list[list[str]]) -> tuple[NgramModel, list[float]]:
        """The mixture of the texts' LMs, and their weights in it."""
        from asrpipe.lang.lm_mixing import fit_weights, mix_lms

        models = [estimate_kneser_ney(text, self.order) for text in texts]
        if len(models) == 1:
            return models[0], [1.0]
        weights = fit_weights(models, dev).tolist()
        names = [*(["the training text"] if self.text else []), *(path.name for path in self.lang.lm_text)]
        shares = ", ".join(f"{name} {weight:.2f}" for name, weight in zip(names, weights, strict=True))
        log.info("  the weights of the texts, %s: %s", "fitted on dev" if dev else "with no dev set to fit on", shares)
        return mix_lms(models, weights), weights

    def _read_texts(self, transcripts: list[str], folder: Path) -> list[LmText]:
        left_out = self._sentences_to_leave_out(set(transcripts))
        if self.over_subwords:
            transcripts = list(dict.fromkeys(transcripts))  # a prompt that many read says no more about the language
        sentences = (split_fields(line) for line in transcripts if line not in left_out)
        texts = [encode_text(sentences)] if self.text else []
        hashes = array("Q")
        texts += [encode_text(self._sentences(path, left_out, hashes)) for path in self.lang.lm_text]
        if self.lang.lm_text:
            np.save(folder / SENTENCE_HASHES, np.array(hashes, np.uint64))
        return texts

    def _sentences(self, path: Path, left_out: set[str], hashes: "array[int]") -> Iterator[list[str]]:
        """The normalised sentences of a further text. Their hashes are added to `hashes`."""
        normalise = Normaliser(self.text_config)
        earlier = len(hashes)
        with Progress(f"read {path.name}", None, "line") as progress:
            for _, line in read_lines(path):
                progress.advance()
                words = normalise(split_fields(line))
                if words and (sentence := " ".join(words)) not in left_out:
                    hashes.append(_hash(sentence))
                    yield words
        if len(hashes) == earlier:
            raise InputError(f"lang.lm_text: {path} has no sentence to learn from. Give a text with one on each line.")

    def _small_enough(self, texts: list[LmText]) -> list[LmText]:
        """An even sample of each further text, if their n-grams would not fit in memory."""
        first = len(texts) - len(self.lang.lm_text)
        every = math.ceil(sum(len(text.tokens) for text in texts[first:]) * self.order / MAX_COUNTED)
        if every <= 1:
            return texts
        log.warning("lang.lm_text is large, so 1 of every %d sentences is used. For all, train a lang.lm", every)
        return texts[:first] + [thinned(text, every) for text in texts[first:]]

    def _sentences_to_leave_out(self, training_sentences: set[str]) -> set[str]:
        """An LM that knows dev's sentences would get too high a weight there.

        But where speakers share a small set of prompts, such as commands, those are the language to be recognised.
        """
        dev_sentences = set(_transcripts(self.skipped_text))
        shared = len(dev_sentences & training_sentences)
        if shared > MAX_SHARE_LEFT_OUT * len(training_sentences):
            log.warning(
                "dev has %d of the %d different training sentences, so they stay in the LM's text. The results on dev "
                "hold only for speech with the same prompts",
                shared,
                len(training_sentences),
            )
            return set()
        if shared:
            log.info("  %d sentence(s) that dev has too are left out of the LM's text", shared)
        return dev_sentences

    def publish(self, context: Context) -> None:
        for text in filter(Path.exists, self.evaluated_texts):
            telling = {key: line for key, line in read_table(text).items() if line.count(" ") + 1 >= MIN_TELLING_WORDS}
            hashes = np.array(list(map(_hash, telling.values())), np.uint64)
            is_known = np.isin(hashes, np.load(self.path / SENTENCE_HASHES))
            if known := [key for key, is_in_text in zip(telling, is_known, strict=True) if is_in_text]:
                message = "lang.lm_text has %d sentence(s) of %s, which flatters its error rate: %s. Take them out"
                log.warning(message, len(known), text.parent.name, some_of(known))


def _hash(sentence: str) -> int:
    return int.from_bytes(hashlib.blake2b(sentence.encode(), digest_size=8).digest())


def _transcripts(text: Path | None) -> Iterable[str]:
    return (line for _, _, line in read_rows(text)) if text else ()


def add_trained_lm(plan: Plan, order: int, key: str, over_subwords: bool) -> ConfiguredFile:
    lang, sets = plan.config.lang, plan.training_sets
    is_held_out = plan.config.data.dev is None or sets["dev"].part == "held out"
    skips_dev = is_held_out if lang.lm_skips_dev is None else lang.lm_skips_dev
    task = TrainedLm(
        plan.folder.trained_lm(order, over_subwords),
        add_data(plan, sets["train"]).text if plan.has_training_set else None,
        order,
        over_subwords,
        lang,
        plan.config.text,
        skipped_text=add_data(plan, sets["dev"]).text if skips_dev and plan.has_training_set else None,
        dev_text=add_data(plan, plan.dev).text if lang.lm_text and plan.dev else None,
        evaluated_texts=[add_data(plan, origin).text for origin in plan.evaluated_sets if lang.lm_text],
    )
    plan.tasks.add(task)
    return ConfiguredFile(task.path / TRAINED_ARPA, key, task.path)
