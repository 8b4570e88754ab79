"""A plan: the tasks of one run, and what the stages tell each other while they add them."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from asrpipe.config.align import PriorsConfig
from asrpipe.config.experiment import Config
from asrpipe.config.section import is_bare_name
from asrpipe.corpora import open_corpus
from asrpipe.lang.classes import Classes, FrameClasses
from asrpipe.lang.hmms import HMMS_FILE, Hmms
from asrpipe.lang.units import UNITS_FILE, Units
from asrpipe.layout import ExperimentFolder
from asrpipe.pipeline import stages
from asrpipe.pipeline.set_reader import SetReader
from asrpipe.pipeline.sets import SetSource, configured_sets
from asrpipe.recognition.decoders import SystemDecoder
from asrpipe.training.launch import Launcher, train_locally
from asrpipe.workflow.graph import TaskGraph
from asrpipe.workflow.record import hash_of_files

if TYPE_CHECKING:
    from asrpipe.pipeline.alignments_task import Alignments


class PlannedClasses(NamedTuple):
    """The folder that will hold what the main head predicts: units.json, or for a frame-level head hmms.json."""

    folder: Path
    has_hmms: bool
    foresee: Callable[[Collection[Path]], Classes | None] = lambda pending: None
    """Given the outputs that are still to be made, the classes as they will be, if that can be told cheaply."""

    def fingerprint(self) -> str:
        return hash_of_files(self.folder / (HMMS_FILE if self.has_hmms else UNITS_FILE))

    def load(self) -> Classes:
        return FrameClasses(Hmms.load(self.folder)) if self.has_hmms else Units.load(self.folder)


class PlannedModel(NamedTuple):
    """The checkpoint that will be evaluated."""

    checkpoint: Path
    priors: PriorsConfig | None  # None unless a head is frame-level
    trust_model: bool = False


class PlannedRound(NamedTuple):
    """A training's place among the rounds of cleaning and self-training."""

    number: int
    is_last: bool
    earlier_results: Path | None  # the rounds.json of the round before it


@dataclass
class Plan:
    """The graph of tasks for one folder. The stages' modules fill in the fields that have no value at first."""

    config: Config
    dev: SetSource | None  # the set on which weights are chosen
    tests: Sequence[SetSource]
    launcher: Launcher = train_locally
    notes: list[str] = field(default_factory=list)  # for the table of results
    decoders: dict[str, SystemDecoder] = field(default_factory=dict)
    has_training_set: bool = True  # an evaluation may have to do without
    guesses_pronunciations: bool = True
    alignments: "Alignments | None" = None  # the last of the tasks that align, if a head needs any
    first_forced_stage: int | None = None  # with --force
    round: PlannedRound | None = None  # if there is cleaning or self-training
    earlier_rounds: list[Config] = field(default_factory=list)  # of those whose tasks are in this plan
    classes: PlannedClasses = field(init=False)
    model: PlannedModel = field(init=False)

    def __post_init__(self) -> None:
        self.folder = ExperimentFolder(self.config.exp_dir)
        self.corpus = open_corpus(self.config.corpus, self.config.cache_dir)
        self.tasks = TaskGraph(stages.STAGES)
        self._readers: dict[tuple[str, bool], SetReader] = {}

    def with_same_sets(self, config: Config) -> "Plan":
        """An empty plan for an earlier round, all of which counts as stage 0."""
        plan = Plan(config, self.dev, self.tests, self.launcher, list(self.notes))
        plan.first_forced_stage = 0 if self.first_forced_stage == 0 else None
        plan._readers = self._readers
        return plan

    @cached_property
    def training_sets(self) -> dict[str, SetSource]:
        sets = configured_sets(self.config.data)
        return {"train": sets.train, "dev": sets.dev}

    @property
    def evaluated_sets(self) -> list[SetSource]:
        """The dev set, if there is one, and then the test sets that are not it."""
        if self.dev is None:
            return list(self.tests)
        return [self.dev, *(test for test in self.tests if not test.is_same_set(self.dev))]

    def reader(self, origin: SetSource) -> SetReader:
        corpus = self.corpus if is_bare_name(origin.source) else None
        wants_text = origin.key != "data.untranscribed"
        reader = SetReader(origin.source, corpus, self.config.data, wants_text)
        return self._readers.setdefault((origin.source, wants_text), reader)

    def forces(self, stage: str) -> bool:
        return self.first_forced_stage is not None and self.first_forced_stage <= stages.STAGES.index(stage)

    def output_if_planned(self, path: Path) -> Path | None:
        return path if path in self.tasks else None

    def add_stages(self, modules: Sequence[str]) -> None:
        for name in modules:
            import_module(f"{stages.__name__}.{name}").add_tasks(self)
