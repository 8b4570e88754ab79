"""Stage 2: the units, and the transcripts as labels."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from asrpipe.config.lang import LangConfig
from asrpipe.data.labels import NO_LABEL, strings_file, write_strings
from asrpipe.errors import InputError, some_of
from asrpipe.files import read_json, split_fields
from asrpipe.kaldi.index import INDEX_VERSION
from asrpipe.kaldi.tables import read_table
from asrpipe.lang.lexicon import UNKNOWN_WORDS, Lexicon, case_hint, read_lexicon, with_unknown_word
from asrpipe.lang.scripts import Split
from asrpipe.lang.units import Units
from asrpipe.layout import ExperimentFolder
from asrpipe.pipeline.inherited_characters import INHERITED_INPUT, in_case_of, inherited_characters
from asrpipe.pipeline.plan import Plan, PlannedClasses
from asrpipe.pipeline.stages.corpus_files import ConfiguredFile, add_file
from asrpipe.pipeline.stages.data import Data, add_data
from asrpipe.progress import log
from asrpipe.workflow.record import Inputs, hash_of_files, inputs_of, recorded_inputs
from asrpipe.workflow.task import Context, Storage, Task

MAX_UNKNOWN_WORDS = 0.3  # as a share of the training text, even where the lexicon has <unk>
MAX_LEFT_OUT = 0.05  # if a larger share of the training utterances has an unknown word, the lexicon gets an <unk>
GUESS_KEY = "lang.guess_pronunciations"


@dataclass
class UnitsAndLabels(Task):
    """The units, and each training and dev transcript as a string of them."""

    stage = "lang"
    storage = Storage.COPIED  # since it holds the latest lexicon
    version = 2  # version 1 gave no lexicon an <unk>, and took its numbers on silence for phones

    data: dict[str, Data]  # the sets train and dev
    lexicon: ConfiguredFile | None  # for phones
    subwords: int | None  # with neither, the units are characters
    keeps_version_1: bool  # for an experiment that was trained with it, whose units must not change
    guesses: bool  # the pronunciations that the lexicon lacks
    inherited: str  # characters that are units whether or not the text has them

    @property
    def _split(self) -> Split:
        return self.data["train"].text_config.split

    def reads(self) -> list[Path]:
        texts = [data.text for data in self.data.values()]
        return [*texts, self.lexicon.path] if self.lexicon else texts

    def check(self, context: Context) -> None:
        if self.lexicon:
            self.lexicon.check()

    def inputs(self) -> Inputs:
        inputs: Inputs = {} if self._split == "words" else {"text.split": self._split}
        if self.lexicon and self.guesses:
            inputs[GUESS_KEY] = True
        if self.inherited:
            inputs[INHERITED_INPUT] = self.inherited
        return inputs | {
            "training text": hash_of_files(self.data["train"].text),
            "dev text": hash_of_files(self.data["dev"].text),
            "index": INDEX_VERSION,
            "lang.lexicon": self.lexicon and hash_of_files(self.lexicon.path),
            "lang.subwords": self.subwords,
        }

    def versioned(self, inputs: Inputs) -> Inputs:
        return inputs if self.keeps_version_1 else super().versioned(inputs)

    def build(self, folder: Path, context: Context) -> None:
        transcripts = read_table(self.data["train"].text).values()
        units = self._make_units(transcripts, folder)
        word_counts = _count_words(transcripts)
        self._report_unknown_words(word_counts, units)
        if units.kind != "phone":
            _warn_of_numerals(word_counts)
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
        if self.lexicon and self.lexicon.made_by in pending:
            return None
        train = self.data["train"]
        if train.path in pending and not train.can_be_foreseen(pending):
            return None
        return self._make_units(train.transcripts(pending).values())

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

    def _make_units(self, transcripts: Collection[str], folder: Path | None = None) -> Units:
        """Any guessed pronunciations are listed in the folder."""
        if self.lexicon:
            lexicon = read_lexicon(self.lexicon.path)
            if self.guesses:
                lexicon |= _guesses(lexicon, _count_words(transcripts), folder)
            if not self.keeps_version_1 and _needs_unknown_word(lexicon, transcripts):
                lexicon = with_unknown_word(lexicon)
            return Units.phones(lexicon)
        word_counts = _count_words(transcripts)
        if self.subwords:
            return Units.subwords(word_counts, self.subwords)
        return Units.characters([*word_counts, *in_case_of(word_counts, self.inherited)], self._split)

    def _report_unknown_words(self, counts: Counter[str], units: Units) -> None:
        unknown = [word for word, _ in counts.most_common() if not units.pronunciations(word)]
        if not unknown:
            return
        share = sum(counts[word] for word in unknown) / counts.total()
        lexicon = self.lexicon.path if self.lexicon else "the set of units"
        problem = f"{lexicon} lacks {len(unknown)} word(s), {share:.1%} of the training text: {some_of(unknown)}."
        if share > MAX_UNKNOWN_WORDS:
            raise InputError(problem + (case_hint(unknown, units.lexicon) or " Add them, or use lang.units=char."))
        if any(word in units.lexicon for word in UNKNOWN_WORDS):
            log.warning(
                "%s They are trained as <unk>, with the phone(s) %s.", problem, " ".join(units.spell(unknown[:1]))
            )
        else:
            log.warning("%s Their utterances are left out.", problem)


def _guesses(lexicon: Lexicon, counts: Counter[str], folder: Path | None) -> Lexicon:
    """There are none for a lexicon that lacks so much that it is refused."""
    missing = [word for word in counts if word not in lexicon]
    if not 0 < sum(counts[word] for word in missing) <= MAX_UNKNOWN_WORDS * counts.total():
        return {}
    from asrpipe.lang.letter_to_sound import LetterToSound, list_guesses

    guesses = LetterToSound(lexicon).guess(missing)
    if folder:
        list_guesses(guesses, "the training text", folder)
    return guesses


def _needs_unknown_word(lexicon: Lexicon, transcripts: Collection[str]) -> bool:
    """Whether the lexicon lacks <unk>, and so many transcripts need it that they should not just be left out."""
    if any(word in lexicon for word in UNKNOWN_WORDS):
        return False
    unpronounceable = sum(any(word not in lexicon for word in split_fields(line)) for line in transcripts)
    return unpronounceable > MAX_LEFT_OUT * len(transcripts)


def _warn_of_numerals(words: Iterable[str]) -> None:
    if numerals := [word for word in words if word.isdecimal()]:
        log.warning(
            "the training text has numbers in digits, which do not spell what was said: %s. Write them as words, or "
            "replace them through text.map",
            some_of(numerals),
        )


def _count_words(lines: Iterable[str]) -> Counter[str]:
    return Counter(word for line in lines for word in split_fields(line))


def _was_trained_with_version_1(folder: ExperimentFolder) -> bool:
    """Whether the experiment has checkpoints, and the record of their start names no later version of the units."""
    if not (folder.training_start.exists() and any(folder.checkpoints.glob("*.pt"))):
        return False
    settings = read_json(folder.training_start).get("sources", {}).get("settings", {})
    return not any(key.endswith(UnitsAndLabels.kind()) for key in settings)


def guesses_pronunciations(lang: LangConfig, folder: ExperimentFolder) -> bool:
    """By default, an experiment whose training began without guesses keeps its labels and its graphs."""
    if lang.guess_pronunciations is not None:
        return lang.guess_pronunciations
    recorded = recorded_inputs(folder.units) or {}
    began_without = any(folder.checkpoints.glob("*.pt")) and recorded.get("lang.lexicon") and GUESS_KEY not in recorded
    return not began_without


def add_units(plan: Plan) -> UnitsAndLabels:
    if isinstance(planned := plan.tasks.maker_of(plan.folder.units), UnitsAndLabels):
        return planned
    lang = plan.config.lang
    data = {name: add_data(plan, origin) for name, origin in plan.training_sets.items()}
    lexicon = add_file(plan, lang.lexicon, "lang.lexicon") if lang.lexicon and lang.unit_kind == "phone" else None
    subwords = lang.subwords if lang.unit_kind == "subword" else None
    keeps_version_1 = _was_trained_with_version_1(plan.folder)
    plan.guesses_pronunciations = guesses = guesses_pronunciations(lang, plan.folder)
    inherited = inherited_characters(plan.config, plan.forces(UnitsAndLabels.stage))
    return plan.tasks.add(
        UnitsAndLabels(plan.folder.units, data, lexicon, subwords, keeps_version_1, guesses, inherited)
    )


def add_tasks(plan: Plan) -> None:
    units = add_units(plan)
    plan.classes = PlannedClasses(units.path, has_hmms=False, foresee=units.foresee)
