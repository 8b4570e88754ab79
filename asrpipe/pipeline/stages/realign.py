"""Stage 3, after a flat start: alignments by a first network, and a new tree for them at the labels' frame rate."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from asrpipe.config.align import PriorsConfig
from asrpipe.config.decoders import GraphDecoderConfig
from asrpipe.config.experiment import Config
from asrpipe.config.heads import HeadConfig
from asrpipe.data.labels import alignments_file
from asrpipe.features.extract import original_id
from asrpipe.features.store import stored_keys
from asrpipe.files import split_fields
from asrpipe.kaldi.tables import read_table
from asrpipe.lang.hmms import Hmms
from asrpipe.lang.units import Units
from asrpipe.layout import ExperimentFolder
from asrpipe.pipeline.alignments_task import Outcomes
from asrpipe.pipeline.plan import Plan
from asrpipe.pipeline.stages.align import OwnAlignments
from asrpipe.pipeline.stages.evaluate import Evaluate
from asrpipe.pipeline.stages.train import Train, training_task
from asrpipe.workers import map_in_threads
from asrpipe.workflow.executor import Part
from asrpipe.workflow.record import Inputs, changes, hash_of, hash_of_files, inputs_of, recorded_inputs
from asrpipe.workflow.task import Context, Storage


class FirstTrain(Train):
    """The short training of the network that realigns the data. Its folder is laid out like an experiment's.

    Once the model's own training has begun, that one refuses changed settings, or is forced past them. This network
    then stays as long as its labels do, since it has done its work.
    """

    stage = "align"

    @property
    def _has_served(self) -> bool:
        experiment = ExperimentFolder.of_first_model(self.job.folder)
        return experiment.training_start.exists() and recorded_inputs(self.path) is not None

    def check_ahead(self, pending: Collection[Path], context: Context) -> None:
        if not self._has_served:
            super().check_ahead(pending, context)

    def why_run(self, recorded: Inputs | None, inputs: Inputs) -> str | None:
        if recorded and self._has_served:
            changed = changes(recorded, inputs)
            if not any(key in ("tree", "train.epochs") or key.startswith("data.") for key in changed):
                return None
        return super().why_run(recorded, inputs)

    def publish(self, context: Context) -> None:
        """Its records stay those of the settings that it was trained with."""


@dataclass
class NetworkAlignments(OwnAlignments):
    """The first network's alignments, with the HMMs that it was trained for."""

    job_stage = Evaluate.stage
    storage = Storage.COPIED  # on other hardware they would come out a little different, and no longer fit the model

    source: Path
    checkpoint: Path
    device: str

    def reads(self) -> list[Path]:
        return [*super().reads(), self.source, self.checkpoint]

    def inputs(self) -> Inputs:
        return super().inputs() | {"network": hash_of_files(self.checkpoint)}

    def _make_hmms(self, part: Part, folder: Path, threads: int) -> None:
        Hmms.load(self.source).save(folder)

    def _align(self, model: Path, set_name: str, keys: list[str], threads: int) -> Outcomes:
        from asrpipe.alignment.aligner import Aligner, Unalignable
        from asrpipe.inference.loading import load_system
        from asrpipe.lang.classes import FrameClasses

        system = load_system(self.checkpoint, self.device, trust_model=True)  # this very run has trained it
        store = system.open_store(self.features[set_name])
        numbers = {key: number for number, key in enumerate(store.keys)}
        text = read_table(self.texts[set_name])
        aligner = Aligner(FrameClasses(Hmms.load(model)))

        def align(scored: tuple[str, np.ndarray]) -> tuple[str, np.ndarray | Unalignable]:
            key, scores = scored
            try:
                graph = aligner.compile(split_fields(text[key]))
                return key, aligner.align(graph, partial(scores.take, axis=1)).labels
            except Unalignable as reason:
                return key, reason

        return map_in_threads(align, system.main_scores(store, [numbers[key] for key in keys]), threads)


@dataclass
class RetiedAlignments(OwnAlignments):
    """Another task's alignments, with a tree that is grown from them, at the frame rate of `align.subsampling`."""

    source: Path

    def reads(self) -> list[Path]:
        return [*super().reads(), self.source]

    def _settings(self) -> Inputs:
        return super()._settings() | self.config.model_dump(include={"realign_epochs", "subsampling"})

    def inputs(self) -> Inputs:
        return super().inputs() | {"alignments": hash_of(inputs_of(self.source))}

    def _keys(self, set_name: str) -> list[str]:
        """At a lower frame rate, stretching the original's labels would skip phones. So each copy gets its own."""
        return super()._keys(set_name) if self.config.subsampling == 1 else stored_keys(self.features[set_name])

    def _make_hmms(self, part: Part, folder: Path, threads: int) -> None:
        from asrpipe.alignment.retying import StoredDurations, grow_tree

        with threadpool_limits(1):
            aligned = StoredDurations(alignments_file(self.source, "train"))
            units = Units.load(self.units.path)
            grow_tree(units, self._store("train"), aligned, self.config).save(folder)

    def _align(self, model: Path, set_name: str, keys: list[str], threads: int) -> Outcomes:
        from asrpipe.alignment.aligner import Unalignable
        from asrpipe.alignment.durations import AlignmentWriter
        from asrpipe.alignment.retying import StoredDurations, at_label_rate

        aligned = StoredDurations(alignments_file(self.source, set_name))
        text = read_table(self.texts[set_name])
        failed = read_table(self.source / f"failed.{set_name}")
        num_frames = read_table(self.features[set_name] / "utt2num_frames")
        to_transition_ids = AlignmentWriter(Hmms.load(model))
        for key in keys:
            original = original_id(key, text)
            try:
                if original in failed:
                    raise Unalignable(failed[original])
                durations = at_label_rate(aligned[original], int(num_frames[key]), self.config.subsampling)
                yield key, to_transition_ids(durations)
            except Unalignable as reason:
                yield key, reason


def _first_config(config: Config, folder: ExperimentFolder) -> Config:
    """The experiment's own encoder, trained briefly with cross-entropy on the flat start's pdfs."""
    head = config.model.main_head_name
    other_heads = tuple(f"heads.{name}." for name in config.model.heads if name != head)
    optimizers = {
        name: optimizer
        for name, optimizer in config.train.optimizers.items()
        if not (optimizer.params and all(pattern.startswith(other_heads) for pattern in optimizer.params))
    }
    training = {
        "optimizers": optimizers,
        "epochs": config.align.realign_epochs,
        "mmi": None,
        "average": 1,
        "keep": 0,
        "patience": None,
        "best_metric": "loss",
        "best_mode": "auto",
    }
    sections = {
        "exp_dir": folder.root,
        "align": config.align.model_copy(update={"subsampling": 1, "realign_epochs": 0}),
        "model": config.model.model_copy(update={"heads": {head: HeadConfig(loss={"type": "ce"})}}),
        "train": config.train.model_copy(update=training),
        "valid": config.valid.model_copy(update={"decoder": None}),
        "priors": PriorsConfig(),
        "decoders": {"graph": GraphDecoderConfig()},
    }
    return config.model_copy(update=sections)


def add_tasks(plan: Plan) -> None:
    config, folder, alignments = plan.config, plan.folder, plan.alignments
    if alignments is None or not config.refines_flat_start:
        return
    align = config.align.model_copy(update={"subsampling": config.label_subsampling})
    common = (align, alignments.units, alignments.features)
    if align.realign_epochs:
        first = folder.first_model
        plan.tasks.add(training_task(FirstTrain, plan, _first_config(config, first), alignments))
        network = (first.final_checkpoint, config.device)
        alignments = plan.tasks.add(NetworkAlignments(folder.network_alignments, *common, alignments.path, *network))
    plan.alignments = plan.tasks.add(RetiedAlignments(folder.alignments, *common, alignments.path))
