"""Stage 2, or 3 where it needs the HMMs: each decoder's folder, made and checked before training."""

import shutil
from collections.abc import Collection
from dataclasses import dataclass
from functools import singledispatch
from pathlib import Path

from asrpipe.config.decoders import (
    DecoderConfig,
    GraphDecoderConfig,
    LmDecoderConfig,
    PluginDecoderConfig,
    ScoreKind,
    SpellingDecoderConfig,
)
from asrpipe.config.lang import LangConfig
from asrpipe.config.section import CORPUS_FILE_PREFIX
from asrpipe.decoding.decoder import ALLOWED_WORDS, CLASS_LM, LM, RESCORE_LM
from asrpipe.errors import InputError
from asrpipe.files import atomic_folder, read_lines, split_fields, write_lines
from asrpipe.kaldi.graph_dir import TREE_STAMP, graph_file
from asrpipe.lang.arpa import read_arpa
from asrpipe.lang.classes import Classes, spelling_of
from asrpipe.lang.lexicon import case_hint, headword
from asrpipe.lang.lm_store import open_lm, save_lm
from asrpipe.lang.ngram import NgramModel
from asrpipe.lang.overlap import words_for_units
from asrpipe.lang.units import Units
from asrpipe.pipeline.plan import Plan, PlannedClasses
from asrpipe.pipeline.stages.corpus_files import ConfiguredFile, add_file
from asrpipe.pipeline.stages.lang import GUESS_KEY
from asrpipe.pipeline.stages.lm import FULL_LM, add_trained_lm
from asrpipe.plugins.source import PluginCode
from asrpipe.recognition.decoders import SystemDecoder
from asrpipe.workflow.record import Inputs, hash_of, hash_of_files, inputs_of
from asrpipe.workflow.task import Context, Storage, Task

MIN_SPELLABLE_SHARE = 0.05  # of a decoder's allowed words
_ORDER_OF_NAME = {"unigram": 1, "bigram": 2, "trigram": 3, "fourgram": 4}


@dataclass
class _FromFiles(Task):
    """The base of the decoder folders that are built from LMs and word lists."""

    storage = Storage.COPIED
    version = 2  # version 1 took an iARPA file for an ARPA file

    classes: PlannedClasses
    files: dict[str, ConfiguredFile]  # by their names in the folder

    def reads(self) -> list[Path]:
        return [self.classes.folder, *(file.path for file in self.files.values())]

    def check(self, context: Context) -> None:
        for file in self.files.values():
            file.check()

    def inputs(self) -> Inputs:
        files = {name: hash_of_files(file.path) for name, file in self.files.items()}
        trained = self.files[LM].made_by if LM in self.files else None
        if trained and (trained / FULL_LM).is_dir():
            files["whole LM"] = hash_of(inputs_of(trained))
        return {"units and lexicon": self.classes.fingerprint(), **files}

    def _store_lm(self, name: str, units: Units, folder: Path) -> None:
        arpa = self.files[name].path
        model = self._full_lm(name) or read_arpa(arpa)
        words_for_units(model, units, str(arpa))  # refuses an LM whose words the units cannot spell
        save_lm(model, folder / name)

    def _full_lm(self, name: str) -> NgramModel | None:
        """The whole of an LM that the experiment trained and then pruned."""
        trained = self.files[name].made_by
        return open_lm(trained / FULL_LM) if trained and (trained / FULL_LM).is_dir() else None


@dataclass
class BuiltGraph(_FromFiles):
    """TLG or HCLG, built from the model's own classes and an LM."""

    guesses: bool  # the pronunciations that the lexicon lacks

    def inputs(self) -> Inputs:
        return super().inputs() | ({GUESS_KEY: True} if self.guesses else {})

    def build(self, folder: Path, context: Context) -> None:
        from asrpipe.decoding.graph_builder import build_graph

        classes = self.classes.load()
        arpa = self.files[LM].path
        lm = read_arpa(arpa)
        build_graph(classes, lm, str(arpa), folder, self.guesses)
        if RESCORE_LM in self.files:
            self._store_lm(RESCORE_LM, spelling_of(classes), folder)
        elif full_lm := self._full_lm(LM):
            save_lm(full_lm, folder / RESCORE_LM)
            if (class_lm := arpa.with_name(CLASS_LM)).is_dir():
                _copy_files(class_lm, folder / CLASS_LM)
        if (folder / RESCORE_LM).exists():
            save_lm(lm, folder / LM)


class PrefixWords(_FromFiles):  # the cache knows it by this name
    """The LM and the list of allowed words of a decoder that spells. It may have neither."""

    def build(self, folder: Path, context: Context) -> None:
        units = Units.load(self.classes.folder)
        if LM in self.files:
            self._store_lm(LM, units, folder)
        if ALLOWED_WORDS in self.files:
            path = self.files[ALLOWED_WORDS].path
            words = sorted({headword(split_fields(line)[0]) for _, line in read_lines(path)})
            spellable = [word for word in words if units.pronunciations(word)]
            if len(spellable) <= MIN_SPELLABLE_SHARE * len(words):
                hint = case_hint("".join(words), set("".join(units.spellings)))
                raise InputError(f"{path}: next to none of its words can be spelled with the model's units.{hint}")
            write_lines(folder / ALLOWED_WORDS, words)


@dataclass
class GivenGraph(Task):
    """A user's own graph, checked before training and copied into the experiment."""

    classes: PlannedClasses
    source: Path

    def reads(self) -> list[Path]:
        return [self.classes.folder]

    def check(self, context: Context) -> None:
        graph_file(self.source)

    def check_ahead(self, pending: Collection[Path], context: Context) -> None:
        if classes := self.classes.foresee(pending):
            self._check_fit(classes)

    def check_inputs(self) -> None:
        self._check_fit(self.classes.load())

    def _check_fit(self, classes: Classes) -> None:
        from asrpipe.decoding.graph_fit import load_graph_for

        load_graph_for(self.source, classes)

    def inputs(self) -> Inputs:
        status = graph_file(self.source).stat()
        return {
            "units": self.classes.fingerprint(),
            "graph": hash_of([str(self.source), status.st_size, status.st_mtime_ns]),
            "words": hash_of_files(self.source / "words.txt"),
        }

    def build(self, folder: Path, context: Context) -> None:
        for name in (graph_file(self.source).name, "words.txt", "tokens.txt", TREE_STAMP):
            if (self.source / name).exists():
                shutil.copyfile(self.source / name, folder / name)
        for name in ("phones", LM, RESCORE_LM, CLASS_LM):
            if (self.source / name).is_dir():
                _copy_files(self.source / name, folder / name)

    def publish(self, context: Context) -> None:
        """Release 0.1 only linked to the user's files. Put copies in place of such links."""
        if any(path.is_symlink() for path in self.path.iterdir()):
            with atomic_folder(self.path) as folder:
                _copy_files(self.path, folder)


@dataclass
class PluginFolder(Task):
    """The folder of a user's own decoder. It is empty until the weights chosen on dev and the code are kept there."""

    decoder: SystemDecoder
    scores: ScoreKind

    def reads(self) -> list[Path]:
        return []

    def check(self, context: Context) -> None:
        self.decoder.find_class(self.scores)

    def inputs(self) -> Inputs:
        return {"type": self.decoder.config.type}

    def build(self, folder: Path, context: Context) -> None:
        pass


def _copy_files(source: Path, target: Path) -> None:
    """Copy the content of a tree, following links. The copy is writable even if the source is not."""
    target.mkdir(exist_ok=True)
    for path in source.iterdir():
        if path.is_dir():
            _copy_files(path, target / path.name)
        else:
            shutil.copyfile(path, target / path.name)


def ready_graph(config: GraphDecoderConfig, lang: LangConfig) -> Path | None:
    """The user's own graph folder that this decoder is to search, if any."""
    return lang.graph if config.follows_lang else config.graph


@singledispatch
def _folder_task(config: DecoderConfig, plan: Plan, decoder: SystemDecoder) -> Task:
    """The task that makes the folder of a decoder of this type."""
    raise NotImplementedError(config.type)


@_folder_task.register
def _graph_task(config: GraphDecoderConfig, plan: Plan, decoder: SystemDecoder) -> Task:
    path, key = plan.folder.decoder(decoder.name), f"decoders.{decoder.name}"
    if source := ready_graph(config, plan.config.lang):
        if config.rescore_lm:
            raise InputError(f"{key}.rescore_lm: a ready graph's LM is unknown. Use 'asrpipe decode --rescore'.")
        return GivenGraph(path, plan.classes, source)
    files = {LM: _add_lm(plan, config, key)}
    if config.rescore_lm:
        files[RESCORE_LM] = add_file(plan, config.rescore_lm, f"{key}.rescore_lm")
    has_lexicon = plan.config.lang.lexicon is not None
    return BuiltGraph(path, plan.classes, files, guesses=has_lexicon and plan.guesses_pronunciations)


@_folder_task.register
def _spelling_task(config: SpellingDecoderConfig, plan: Plan, decoder: SystemDecoder) -> Task:
    key = f"decoders.{decoder.name}"
    files = {}
    if config.has_lm:
        files[LM] = _add_lm(plan, config, key)
    if config.lexicon:
        files[ALLOWED_WORDS] = add_file(plan, config.lexicon, f"{key}.lexicon")
    return PrefixWords(plan.folder.decoder(decoder.name), plan.classes, files)


@_folder_task.register
def _plugin_task(config: PluginDecoderConfig, plan: Plan, decoder: SystemDecoder) -> Task:
    return PluginFolder(plan.folder.decoder(decoder.name), decoder, plan.config.score_kind)


def _add_lm(plan: Plan, config: LmDecoderConfig, decoder_key: str) -> ConfiguredFile:
    """The decoder's own LM, or else the `lang` section's. In each, a file goes before an order to train."""
    lang = plan.config.lang
    over_subwords = _is_over_subwords(config, lang)
    if config.lm:
        return add_file(plan, config.lm, f"{decoder_key}.lm")
    if config.lm_order:
        return add_trained_lm(plan, config.lm_order, f"{decoder_key}.lm_order", over_subwords)
    if lang.lm:
        return add_file(plan, lang.lm, "lang.lm")
    return add_trained_lm(plan, lang.lm_order, "lang.lm_order", over_subwords)


def _is_over_subwords(config: LmDecoderConfig, lang: LangConfig) -> bool:
    """The prefix search spells unknown words by itself, and a rescoring LM is over words."""
    return lang.lm_is_over_subwords and isinstance(config, GraphDecoderConfig) and not config.rescore_lm


def add_decoder(plan: Plan, name: str, config: DecoderConfig) -> SystemDecoder:
    """The decoder that this run will have, with the task for its folder if it needs one."""
    if not SystemDecoder(name, config).is_tunable:
        return SystemDecoder(name, config)
    code = PluginCode.read([config.type]) if isinstance(config, PluginDecoderConfig) else None
    decoder = SystemDecoder(name, config, plan.folder.decoder(name), code=code, is_trusted=True)
    task = _folder_task(config, plan, decoder)
    classes_task = plan.tasks.maker_of(plan.classes.folder)
    assert classes_task
    task.stage = classes_task.stage  # a hybrid's graph belongs to stage 3, which makes its HMMs
    plan.tasks.add(task)
    return decoder


def describe_lm(config: LmDecoderConfig, lang: LangConfig) -> str:
    """The LM or ready graph that a decoder uses, in words."""
    if isinstance(config, GraphDecoderConfig) and (graph := ready_graph(config, lang)):
        return f"the graph {graph.name}"
    file, order = (lang.lm, lang.lm_order) if config.follows_lang else (config.lm, config.lm_order)
    if file:
        return f"the LM {Path(file).name}"
    if not order:
        return "no LM"
    units = " over subwords" if _is_over_subwords(config, lang) else ""
    return f"a {order}-gram{units} {'with lang.lm_text' if lang.lm_text else 'of the training text'}"


def _has_outlived_its_name(name: str, config: LmDecoderConfig, lang: LangConfig) -> bool:
    """Whether a name such as `trigram` stands for an LM that the user has replaced through the `lang` section."""
    if name not in _ORDER_OF_NAME or not config.follows_lang:
        return False
    if lang.lm and not lang.graph:
        return not lang.lm.startswith(CORPUS_FILE_PREFIX)
    return lang.graph is not None or lang.lm_order != _ORDER_OF_NAME[name]


def add_tasks(plan: Plan) -> None:
    lang = plan.config.lang
    for name, config in plan.config.decoders.items():
        plan.decoders[name] = add_decoder(plan, name, config)
        if isinstance(config, LmDecoderConfig) and _has_outlived_its_name(name, config, lang):
            plan.notes.append(f"{name} decodes with {describe_lm(config, lang)}.")
