"""The tasks that a run needs. This is also the map of an experiment's folder."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from asrpipe.config.data import set_name
from asrpipe.config.decoders import DecoderConfig
from asrpipe.config.experiment import Config
from asrpipe.config.section import CORPUS_FILE
from asrpipe.corpora import open_corpus
from asrpipe.decoding.decoders import ALLOWED_WORDS, LM, RESCORE_LM
from asrpipe.errors import InputError
from asrpipe.pipeline.data import Data
from asrpipe.pipeline.decode import Decode
from asrpipe.pipeline.evaluate import Evaluate
from asrpipe.pipeline.features import Features
from asrpipe.pipeline.graphs import BuiltGraph, GivenGraph, Inventory, Named, PrefixWords
from asrpipe.pipeline.lang import CorpusDownload, CorpusFile, TrainedLm
from asrpipe.pipeline.score import Decoded, Score
from asrpipe.pipeline.task import STAGES, Task
from asrpipe.progress import log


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
        return self.add(Data(self.root / "data" / set_name(source), key, source, corpus, self.config))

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
        ranks = config.train.processes * config.executor.training_nodes
        batch_frames = config.train.batch_frames // (config.train.micro_batches * ranks)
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
                task = Decode(path, scores, settings, data / "text", config.text, graph, source == dev)
                if task.tune:
                    tuned[decoder] = self.add(task)
                else:
                    self.add(replace(task, tuned=tuned.get(decoder)))
                decodes.append(Decoded(name, decoder, path, data, scores))
        if dev and any(graphs.values()):
            self.notes.append(f"LM weights and word penalties were chosen on {set_name(dev)}.")
        score = Score(self.root / "scoring", decodes, self.notes, config)
        self.add(score)
        return score
