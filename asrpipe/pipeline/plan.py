"""From a config to its tasks. This is also the map of an experiment's folder."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from asrpipe.config.data import set_name
from asrpipe.config.decoders import DecoderConfig
from asrpipe.config.experiment import Config
from asrpipe.config.features import AUDIO
from asrpipe.config.section import CORPUS_FILE
from asrpipe.corpora import open_corpus
from asrpipe.decoding.decoders import ALLOWED_WORDS, LM, RESCORE_LM
from asrpipe.errors import InputError
from asrpipe.kaldi.datadir import frame_shift
from asrpipe.pipeline.align import FlatStart, KaldiAlignments, PhoneStrings
from asrpipe.pipeline.data import Data
from asrpipe.pipeline.decode import Decode
from asrpipe.pipeline.evaluate import Evaluate
from asrpipe.pipeline.features import Features
from asrpipe.pipeline.graphs import BuiltGraph, GivenGraph, Inventory, Named, PrefixWords
from asrpipe.pipeline.lang import CorpusDownload, CorpusFile, TrainedLm, UnitsAndLabels
from asrpipe.pipeline.score import Decoded, Score
from asrpipe.pipeline.task import STAGES, Task
from asrpipe.pipeline.train import Train
from asrpipe.progress import log
from asrpipe.training.job import TrainJob


class Plan:
    """Each method adds the tasks that make something, once, and returns where it will be."""

    def __init__(self, config: Config) -> None:
        self.config, self.root = config, config.exp_dir
        self.corpus = open_corpus(config.corpus, config.cache_dir)
        self.units = self.root / "lang/units"
        self.inventory = Inventory(self.units)
        self.notes: list[str] = []
        self._tasks: dict[Path, Task] = {}
        self._sources: dict[str, str] = {}

    def tasks(self, last_stage: int = len(STAGES) - 1) -> list[Task]:
        return [task for stage in STAGES[: last_stage + 1] for task in self._tasks.values() if task.stage == stage]

    def add(self, task: Task) -> Path:
        return self._tasks.setdefault(task.path, task).path

    def data(self, source: str, key: str) -> Path:
        corpus = None if "/" in source else self.corpus
        if corpus and corpus.note and corpus.note not in self.notes:
            self.notes.append(corpus.note)
        if (other := self._sources.setdefault(set_name(source), source)) != source:
            raise InputError(
                f"{other} and {source} would both be known as '{set_name(source)}'. Link to one by a new name."
            )
        data, streams = self.config.data, self.config.features.streams
        return self.add(
            Data(
                self.root / "data" / set_name(source),
                key,
                source,
                corpus,
                data.channel,
                streams,
                data.allow_pipes,
                self.config.text,
            )
        )

    def features(self, source: str, key: str, speeds: Sequence[float] = (1.0,)) -> Path:
        speeds = sorted(set(speeds))
        path = self.root / "features" / (set_name(source) + ("" if speeds == [1] else ".sp"))
        return self.add(Features(path, self.data(source, key), source, self.config.features.stored, speeds))

    def file(self, name: str, key: str) -> Path:
        if not name.startswith(CORPUS_FILE):
            return Path(name)
        if not self.corpus:
            raise InputError(f"{key}: '{name}' is a file of a corpus, but corpus.name is not set. Give a path.")
        name = name.removeprefix(CORPUS_FILE)
        self.corpus.check_file(name, key)
        path, data = self.root / "lang" / f"corpus_{name}", self.data(self.config.data.train, "data.train")
        if name in self.corpus.downloads:
            return self.add(CorpusDownload(path, self.corpus, name)) / name
        return self.add(CorpusFile(path, self.corpus, name, data)) / name

    def graph(self, name: str, decoder: DecoderConfig) -> Path | None:
        """The folder that a decoder searches with, if it needs one."""
        path, key = self.root / f"graph_{name}", f"decoders.{name}"
        if decoder.type == "greedy":
            return None
        given = decoder.graph or (None if decoder.lm or decoder.lm_order else self.config.lang.graph)
        if given and decoder.type == "graph":
            if self.config.lang.lm and not decoder.graph:
                log.warning(
                    "%s does not use lang.lm: lang.graph has its own. To build a graph, set lang.graph=null", key
                )
            if decoder.rescore_lm:
                raise InputError(f"{key}.rescore_lm: a ready graph's LM is unknown. Use 'asrpipe decode --rescore'.")
            return self._add_graph(GivenGraph(path, self.inventory, given))
        files = {} if decoder.lm_order == 0 and not decoder.lm else {LM: self._lm(decoder, key)}
        for role, option in ((RESCORE_LM, "rescore_lm"), (ALLOWED_WORDS, "lexicon")):
            if file := getattr(decoder, option):
                files[role] = Named(self.file(file, f"{key}.{option}"), f"{key}.{option}")
        return self._add_graph((PrefixWords if decoder.type == "prefix" else BuiltGraph)(path, self.inventory, files))

    def _add_graph(self, task: Task) -> Path:
        task.stage = self._tasks[self.inventory.folder].stage
        return self.add(task)

    def _lm(self, decoder: DecoderConfig, decoder_key: str) -> Named:
        lang, key = self.config.lang, f"{decoder_key}.lm" if decoder.lm else "lang.lm"
        if name := decoder.lm or (None if decoder.lm_order else lang.lm):
            return Named(self.file(name, key), key)
        order, text = decoder.lm_order or lang.lm_order, self.data(self.config.data.train, "data.train") / "text"
        return Named(self.add(TrainedLm(self.root / f"lang/lm_{order}gram", text, order)) / "lm.arpa", key)

    def results(
        self,
        checkpoint: Path,
        graphs: Mapping[str, Path | None],
        dev: str | None,
        tests: Sequence[str],
        tuned: Mapping[str, Path] = {},
    ) -> Score:
        """Evaluate, decode and score. Without a dev set, `tuned` has decode folders whose weights to use."""
        config, tuned, decodes = self.config, dict(tuned), []
        batch_frames = config.train.batch_frames // (config.train.micro_batches * config.train.processes)
        priors = config.priors if any(head.is_framewise for head in config.model.heads.values()) else None
        for source in dict.fromkeys([dev, *tests] if dev else tests):
            name, key = set_name(source), "data.dev" if source == dev else "data.test"
            data, features = self.data(source, key), self.features(source, key)
            scores = self.add(
                Evaluate(self.root / "logits" / name, checkpoint, features, config.device, batch_frames, priors)
            )
            for decoder, graph in graphs.items():
                path = self.root / f"decode_{decoder}_{name}"
                if path in self._tasks:
                    raise InputError(f"decoders.{decoder}: another decoder and set also make {path.name}. Rename it.")
                settings = config.decoders.get(decoder, DecoderConfig(type="greedy"))
                if source == dev:
                    tuned[decoder] = self.add(
                        Decode(path, scores, settings, data / "text", config.text, graph, tune=True)
                    )
                else:
                    self.add(
                        Decode(path, scores, settings, data / "text", config.text, graph, tuned=tuned.get(decoder))
                    )
                decodes.append(Decoded(name, decoder, path, data, scores))
        if dev and any(graphs.values()):
            self.notes.append(f"LM weights and word penalties were chosen on {set_name(dev)}.")
        score = Score(self.root / "scoring", decodes, self.notes, config)
        self.add(score)
        return score


def plan_experiment(config: Config, trainer: Callable[[TrainJob], None]) -> Plan:
    config = _with_available_features(config)
    plan, data, lang = Plan(config), config.data, config.lang
    train_text, dev_text = plan.data(data.train, "data.train") / "text", plan.data(data.dev, "data.dev") / "text"
    if lang.lexicon and lang.unit_kind != "phone":
        log.warning("lang.lexicon is not used: with lang.units=%s, words are spelled", lang.units)
    lexicon = plan.file(lang.lexicon, "lang.lexicon") if lang.lexicon and lang.unit_kind == "phone" else None
    plan.add(
        UnitsAndLabels(plan.units, train_text, dev_text, lexicon, lang.subwords if lang.units == "subword" else None)
    )
    features = plan.features(data.train, "data.train", config.features.speeds), plan.features(data.dev, "data.dev")
    alignments, labels = _plan_labels(plan, {"train": train_text, "dev": dev_text})
    plan.inventory = Inventory(next(iter(labels.values())), config.model.main_head.is_framewise)
    graphs = {name: plan.graph(name, decoder) for name, decoder in config.decoders.items()}
    job = TrainJob(config, plan.units, alignments, labels, *features, train_text, dev_text, graphs)
    checkpoints = plan.add(Train(plan.root / "checkpoints", job, trainer))
    plan.results(checkpoints / "final.pt", graphs, data.dev, data.test)
    return plan


def _with_available_features(config: Config) -> Config:
    features, train = config.features, Path(config.data.train)
    only_features = train.is_absolute() and (train / "feats.scp").exists() and not (train / "wav.scp").exists()
    if only_features and "streams" not in features.model_fields_set:
        features = features.model_copy(update={"streams": ["feats.scp"]})
    if AUDIO not in features.streams and "frame_shift" not in features.model_fields_set:
        features = features.model_copy(update={"frame_shift": 1000 * frame_shift(train)})
    if features.streams != [AUDIO] and features.speeds != [1]:
        log.warning("features.speeds is not used: the features of an scp file cannot be perturbed")
        features = features.model_copy(update={"speeds": [1.0]})
    return config.model_copy(update={"features": features})


def _plan_labels(plan: Plan, texts: dict[str, Path]) -> tuple[Path | None, dict[str, Path]]:
    """The alignments, if a head needs them, and the folder of each kind of labels."""
    config, align = plan.config, plan.config.align
    if not config.model.needs_alignments:
        if align.kaldi_dir:
            log.warning("align.kaldi_dir is not used: no head has labels from alignments")
        return None, {"units": plan.units}
    speeds = config.features.speeds if 1 in config.features.speeds else [1.0]
    train, dev = plan.features(config.data.train, "data.train", speeds), plan.features(config.data.dev, "data.dev")
    common = (plan.root / "align/hmms", align, plan.units, {"train": train, "dev": dev}, texts)
    graph = next(filter(None, [config.lang.graph, *(decoder.graph for decoder in config.decoders.values())]), None)
    if graph and config.model.main_head.is_framewise and not align.kaldi_dir:
        raise InputError(f"the graph {graph} needs the HMMs that it was built for. Name them in align.kaldi_dir.")
    hclg = graph if graph and (graph / "HCLG.fst").exists() else None
    alignments = plan.add(KaldiAlignments(*common, align.kaldi_dir, hclg) if align.kaldi_dir else FlatStart(*common))
    folders = {"units": plan.units}
    if "phone_string" in config.model.label_kinds:
        folders["phone_string"] = plan.add(PhoneStrings(plan.root / "align/phone_string", alignments, align))
    return alignments, {kind: folders.get(kind, alignments) for kind in config.model.label_kinds}
