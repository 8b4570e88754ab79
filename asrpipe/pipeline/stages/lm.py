"""Part of stage 2: the language models that are trained in the experiment."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from asrpipe.config.text import TextConfig
from asrpipe.files import read_lines, split_fields
from asrpipe.kaldi.tables import read_rows
from asrpipe.lang.arpa import write_arpa
from asrpipe.lang.kneser_ney import train_kneser_ney
from asrpipe.lang.normalise import Normaliser
from asrpipe.lang.pieces import cut_into_pieces, single_characters
from asrpipe.pipeline.plan import Plan
from asrpipe.pipeline.stages.corpus_files import ConfiguredFile
from asrpipe.pipeline.stages.data import add_data, text_settings
from asrpipe.progress import log
from asrpipe.workflow.record import Inputs, hash_of_files
from asrpipe.workflow.task import Context, Storage, Task

ARPA = "lm.arpa"
MAX_NGRAMS = 500_000  # with `lang.lm_text` or subwords, so that the graph can be built on a laptop
MAX_SHARE_LEFT_OUT = 0.5  # of the distinct training sentences


@dataclass
class TrainedLm(Task):
    """A Kneser-Ney model of the training text, and of the user's further texts."""

    stage = "lang"
    storage = Storage.LINKED
    version = 2  # version 1 allowed discounts near zero

    text: Path
    order: int
    over_subwords: bool
    more_texts: list[ConfiguredFile]
    text_config: TextConfig
    dev_text: Path | None  # if its sentences are to be left out

    def reads(self) -> list[Path]:
        return [*filter(None, [self.text, self.dev_text]), *(file.path for file in self.more_texts)]

    def check(self, context: Context) -> None:
        for file in self.more_texts:
            file.check()

    def inputs(self) -> Inputs:
        inputs: Inputs = {"training text": hash_of_files(self.text), "lm_order": self.order}
        if self.over_subwords:
            inputs |= {"lang.lm_units": "subword", "text.split": self.text_config.split}
        if self.more_texts:
            inputs["lang.lm_text"] = hash_of_files(*(file.path for file in self.more_texts))
            inputs |= text_settings(self.text_config)
        if self.dev_text:
            inputs["dev text"] = hash_of_files(self.dev_text)
        return inputs

    def build(self, folder: Path, context: Context) -> None:
        lines = self._lines()
        max_ngrams = MAX_NGRAMS if self.more_texts or self.over_subwords else None
        if not self.over_subwords:
            write_arpa(folder / ARPA, *train_kneser_ney(map(split_fields, lines), self.order, max_ngrams=max_ngrams))
            return
        lines = list(dict.fromkeys(lines))  # a prompt that many speakers read says no more about the language for that
        word_counts = Counter(word for line in lines for word in split_fields(line))
        pieces = cut_into_pieces(word_counts, self.text_config.split)
        sentences = ([piece for word in split_fields(line) for piece in pieces[word]] for line in lines)
        training_words = (word for line in _transcripts(self.text) for word in split_fields(line))
        always_known = single_characters(training_words, self.text_config.split)
        write_arpa(folder / ARPA, *train_kneser_ney(sentences, self.order, always_known, max_ngrams))

    def _lines(self) -> list[str]:
        """The normalised sentences of all the texts."""
        transcripts = list(_transcripts(self.text))
        left_out = self._sentences_to_leave_out(set(transcripts))
        return [line for line in chain(transcripts, self._more_lines()) if line not in left_out]

    def _more_lines(self) -> Iterator[str]:
        normalise = Normaliser(self.text_config)
        for file in self.more_texts:
            for _, line in read_lines(file.path):
                if words := normalise(split_fields(line)):
                    yield " ".join(words)

    def _sentences_to_leave_out(self, training_sentences: set[str]) -> set[str]:
        """An LM that knows dev's sentences would get too high a weight there.

        But where speakers share a small set of prompts, such as commands, those are the language to be recognised.
        """
        dev_sentences = set(_transcripts(self.dev_text)) if self.dev_text else set()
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


def _transcripts(text: Path) -> Iterator[str]:
    return (line for _, _, line in read_rows(text))


def add_trained_lm(plan: Plan, order: int, key: str, over_subwords: bool) -> ConfiguredFile:
    lang, sets = plan.config.lang, plan.training_sets
    skips_dev = sets["dev"].part == "held out" if lang.lm_skips_dev is None else lang.lm_skips_dev
    task = TrainedLm(
        plan.folder.trained_lm(order, over_subwords),
        add_data(plan, sets["train"]).text,
        order,
        over_subwords,
        [ConfiguredFile(path, "lang.lm_text") for path in lang.lm_text],
        plan.config.text,
        add_data(plan, sets["dev"]).text if skips_dev else None,
    )
    plan.tasks.add(task)
    return ConfiguredFile(task.path / ARPA, key, task.path)
