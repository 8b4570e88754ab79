"""Stage 2: the units, and the transcripts as labels."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from asrpipe.data.labels import NO_LABEL, strings_file, write_strings
from asrpipe.errors import InputError, some_of
from asrpipe.files import split_fields
from asrpipe.kaldi.index import INDEX_VERSION
from asrpipe.kaldi.tables import read_rows, read_table
from asrpipe.lang.lexicon import UNKNOWN_WORDS, case_hint, read_lexicon
from asrpipe.lang.units import Units
from asrpipe.pipeline.plan import Plan, PlannedClasses
from asrpipe.pipeline.stages.corpus_files import ConfiguredFile, add_file
from asrpipe.pipeline.stages.data import Data, add_data
from asrpipe.progress import log
from asrpipe.workflow.record import Inputs, hash_of_files, inputs_of
from asrpipe.workflow.task import Context, Storage, Task

MAX_UNKNOWN_WORDS = 0.3  # as a share of the training text, even where the lexicon has <unk>


@dataclass
class UnitsAndLabels(Task):
    """The units, and each training and dev transcript as a string of them."""

    stage = "lang"
    storage = Storage.COPIED  # since it holds the latest lexicon

    data: dict[str, Data]  # the sets train and dev
    lexicon: ConfiguredFile | None  # for phones
    subwords: int | None  # with neither, the units are characters

    def reads(self) -> list[Path]:
        texts = [data.text for data in self.data.values()]
        return [*texts, self.lexicon.path] if self.lexicon else texts

    def check(self, context: Context) -> None:
        if self.lexicon:
            self.lexicon.check()

    def inputs(self) -> Inputs:
        return {
            "training text": hash_of_files(self.data["train"].text),
            "dev text": hash_of_files(self.data["dev"].text),
            "index": INDEX_VERSION,
            "lang.lexicon": self.lexicon and hash_of_files(self.lexicon.path),
            "lang.subwords": self.subwords,
        }

    def build(self, folder: Path, context: Context) -> None:
        counts = _count_words(line for _, _, line in read_rows(self.data["train"].text))
        units = self._make_units(counts)
        self._report_unknown_words(counts, units)
        units.save(folder)
        for name, data in self.data.items():
            spelled = ((key, units.spell(split_fields(line))) for key, line in read_table(data.text).items())
            labels = ((key, [units.numbers.get(symbol, NO_LABEL) for symbol in symbols]) for key, symbols in spelled)
            write_strings(strings_file(folder, name), labels)
        log.info("  %d %s units, with the blank", len(units.symbols), units.kind)

    def foresee(self, pending: Collection[Path]) -> Units | None:
        """The units as they are or will be, or None if a download or another task must come first."""
        if self.path not in pending:
            return Units.load(self.path)
        if self.lexicon:
            return None if self.lexicon.made_by in pending else self._make_units(Counter())
        train = self.data["train"]
        if train.missing_download:
            return None
        return self._make_units(_count_words(train.transcripts(pending).values()))

    def lexicon_hash(self, pending: Collection[Path]) -> str | None:
        """The hash of the lexicon that the output has or will have, or None if there is none yet."""
        if self.path not in pending:
            return inputs_of(self.path)["lang.lexicon"]
        if self.lexicon is None or self.lexicon.made_by in pending:
            return None
        return hash_of_files(self.lexicon.path)

    def source_settings(self, pending: Collection[Path]) -> Inputs:
        """The config keys that the output was or will be made with."""
        has_lexicon, subwords = self.lexicon is not None, self.subwords
        if self.path not in pending:
            recorded = inputs_of(self.path)
            has_lexicon, subwords = recorded["lang.lexicon"] is not None, recorded["lang.subwords"]
        if has_lexicon:
            return {"lang.units": "phone"}
        return {"lang.units": "subword", "lang.subwords": subwords} if subwords else {"lang.units": "char"}

    def _make_units(self, word_counts: Counter[str]) -> Units:
        if self.lexicon:
            return Units.phones(read_lexicon(self.lexicon.path))
        return Units.subwords(word_counts, self.subwords) if self.subwords else Units.characters(word_counts)

    def _report_unknown_words(self, counts: Counter[str], units: Units) -> None:
        unknown = [word for word, _ in counts.most_common() if not units.pronunciations(word)]
        if not unknown:
            return
        share = sum(counts[word] for word in unknown) / counts.total()
        lexicon = self.lexicon.path if self.lexicon else "the set of units"
        problem = f"{lexicon} lacks {len(unknown)} word(s), {share:.1%} of the training text: {some_of(unknown)}."
        if share > MAX_UNKNOWN_WORDS:
            raise InputError(problem + (case_hint(unknown, units.lexicon) or " Add them, or use lang.units=char."))
        has_unk = any(word in units.lexicon for word in UNKNOWN_WORDS)
        log.warning("%s %s", problem, "They are trained as <unk>." if has_unk else "Their utterances are left out.")


def _count_words(lines: Iterable[str]) -> Counter[str]:
    return Counter(word for line in lines for word in split_fields(line))


def add_units(plan: Plan) -> UnitsAndLabels:
    lang = plan.config.lang
    data = {name: add_data(plan, origin) for name, origin in plan.training_sets.items()}
    lexicon = add_file(plan, lang.lexicon, "lang.lexicon") if lang.lexicon and lang.unit_kind == "phone" else None
    subwords = lang.subwords if lang.unit_kind == "subword" else None
    return plan.tasks.add(UnitsAndLabels(plan.folder.units, data, lexicon, subwords))


def add_tasks(plan: Plan) -> None:
    units = add_units(plan)
    plan.classes = PlannedClasses(units.path, has_hmms=False, foresee=units.foresee)
