"""Part of stage 2: the language models that are trained in the experiment."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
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
from asrpipe.progress import Progress, log
from asrpipe.workflow.record import Inputs, hash_of_files
from asrpipe.workflow.task import Context, Storage, Task

ARPA = "lm.arpa"
MAX_NGRAMS = 500_000  # with `lang.lm_text` or subwords, so that the graph can be built on a laptop
MAX_COUNTED = 60_000_000  # the tokens of `lang.lm_text` times the order, which memory grows with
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
        transcripts = list(_transcripts(self.text))
        left_out = self._sentences_to_leave_out(set(transcripts))
        own_lines = [line for line in transcripts if line not in left_out]
        more_lines = [line for line in self._more_lines() if line not in left_out]
        tokens_of: Callable[[str], list[str]] = split_fields
        always_known = []
        if self.over_subwords:
            own_lines = list(dict.fromkeys(own_lines))  # a prompt that many read says no more about the language
            tokens_of = self._piece_cutter(chain(own_lines, more_lines))
            always_known = single_characters(split_fields(" ".join(transcripts)), self.text_config.split)
        more_lines = self._thinned(more_lines, sum(len(tokens_of(line)) for line in more_lines))
        max_ngrams = MAX_NGRAMS if self.more_texts or self.over_subwords else None
        sentences = map(tokens_of, chain(own_lines, more_lines))
        write_arpa(folder / ARPA, *train_kneser_ney(sentences, self.order, always_known, max_ngrams, len(own_lines)))

    def _piece_cutter(self, lines: Iterable[str]) -> Callable[[str], list[str]]:
        """A function from any of these lines to its pieces."""
        word_counts = Counter(word for line in lines for word in split_fields(line))
        pieces = cut_into_pieces(word_counts, self.text_config.split)
        return lambda line: [piece for word in split_fields(line) for piece in pieces[word]]

    def _more_lines(self) -> Iterator[str]:
        """The normalised sentences of the further texts."""
        normalise = Normaliser(self.text_config)
        with Progress("read lang.lm_text", None, "line") as progress:
            for file in self.more_texts:
                for _, line in read_lines(file.path):
                    progress.advance()
                    if words := normalise(split_fields(line)):
                        yield " ".join(words)

    def _thinned(self, lines: list[str], num_tokens: int) -> list[str]:
        """An even sample of a text whose n-grams would not fit in memory."""
        every = math.ceil(num_tokens * self.order / MAX_COUNTED)
        if every <= 1:
            return lines
        log.warning("lang.lm_text is large, so 1 of every %d sentences is used. For all, train a lang.lm", every)
        return lines[::every]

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
