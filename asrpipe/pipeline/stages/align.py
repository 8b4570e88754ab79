"""Stage 3: HMMs and alignments, from a user's Kaldi system or from a flat start."""

from abc import abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from asrpipe.config.align import AlignConfig
from asrpipe.config.decoders import GraphDecoderConfig
from asrpipe.config.features import FeaturesConfig
from asrpipe.config.model import ModelConfig
from asrpipe.data.labels import NO_LABEL, alignments_file, strings_file, write_strings
from asrpipe.errors import InputError
from asrpipe.features.store import FeatureStore, global_stats, stored_options
from asrpipe.files import split_fields, write_text
from asrpipe.kaldi.index import INDEX_VERSION
from asrpipe.kaldi.int_vectors import read_int_vectors, write_int_vector
from asrpipe.kaldi.tables import read_table, write_symbols, write_table
from asrpipe.lang.classes import FrameClasses, aligned_classes, folded_phones
from asrpipe.lang.hmms import Hmms
from asrpipe.lang.units import UNITS_FILE, Units
from asrpipe.layout import ExperimentFolder
from asrpipe.pipeline.alignments_task import Alignments, Outcomes
from asrpipe.pipeline.kaldi_alignments import KaldiAlignments
from asrpipe.pipeline.plan import Plan, PlannedClasses
from asrpipe.pipeline.stages.features import add_features
from asrpipe.pipeline.stages.lang import add_units
from asrpipe.progress import Progress
from asrpipe.training.job import SETS
from asrpipe.workflow.executor import Part
from asrpipe.workflow.record import Inputs, hash_of, hash_of_files, inputs_of
from asrpipe.workflow.task import Context, Storage, Task

_FLAT_START_KEYS = ("pdfs", "rounds", "hours")


class OwnAlignments(Alignments):
    """The base of the tasks that align the transcripts themselves: one job makes the HMMs, and shards then align."""

    def _settings(self) -> Inputs:
        settings = self.config.model_dump(include={*_FLAT_START_KEYS, "max_skipped"})
        # It is named only when it is on, so that the alignments of earlier releases stay up to date.
        return settings | self.config.model_dump(include={"pronunciation_probs"}, exclude_defaults=True)

    def _own_inputs(self) -> Inputs:
        return {"align": self._settings(), "index": INDEX_VERSION}

    def inputs(self) -> Inputs:
        return self._own_inputs() | {
            "features": hash_of([inputs_of(folder) for folder in self.features.values()]),
            "text": hash_of_files(*self.texts.values()),
            "units and lexicon": hash_of_files(self.units.path / UNITS_FILE),
        }

    def build(self, folder: Path, context: Context) -> None:
        inputs = self.inputs()
        del inputs["align"]["max_skipped"]  # raising it must not cost the finished shards
        [model] = self.in_shards(context, inputs, 1, self._make_hmms)
        inputs["model"] = hash_of_files(*sorted(model.iterdir()))
        outcomes: dict[str, Outcomes] = {}
        for name in SETS:
            count = context.executor.count_shards(self.job_stage or self.stage, len(self._keys(name)))
            shards = self.in_shards(context, inputs | {"set": name}, count, partial(self._align_shard, model, name))
            outcomes[name] = chain.from_iterable(map(_read_outcomes, shards))
        hmms = Hmms.load(model)
        self._write(folder, hmms, outcomes)
        if self.config.pronunciation_probs:
            self._add_pronunciation_counts(folder)
        write_text(folder / "final.mdl", hmms.model.as_text())
        write_text(folder / "tree", hmms.require_tree().as_text())
        write_symbols(folder / "phones.txt", list(hmms.phones.values()))
        if hmms.subsampling > 1:
            write_text(folder / "frame_subsampling_factor", f"{hmms.subsampling}\n")

    def _add_pronunciation_counts(self, folder: Path) -> None:
        from asrpipe.alignment.pronunciations import count_pronunciations

        hmms, text = Hmms.load(folder), read_table(self.texts["train"])
        alignments = read_int_vectors(alignments_file(folder, "train"))
        originals = ((split_fields(text[key]), alignment) for key, alignment in alignments if key in text)
        replace(hmms, pronunciation_counts=count_pronunciations(hmms, originals)).save(folder)

    @abstractmethod
    def _make_hmms(self, part: Part, folder: Path, threads: int) -> None:
        """Save the HMMs in the folder, with whatever else `_align` needs."""

    @abstractmethod
    def _align(self, model: Path, set_name: str, keys: list[str], threads: int) -> Outcomes:
        """Align these utterances. `model` is the folder of `_make_hmms`."""

    def _align_shard(self, model: Path, set_name: str, part: Part, folder: Path, threads: int) -> None:
        keys = list(part.share(self._keys(set_name)))
        failed = {}
        with (
            threadpool_limits(1),
            open(folder / "ali.ark", "wb") as file,
            Progress(f"align {set_name}", len(keys), "utt") as progress,
        ):
            for key, outcome in self._align(model, set_name, keys, threads):
                if isinstance(outcome, Exception):
                    failed[key] = str(outcome)
                else:
                    write_int_vector(file, key, outcome)
                progress.advance()
        write_table(folder / "failed", failed)

    def _store(self, set_name: str) -> FeatureStore:
        options = FeaturesConfig(**stored_options(self.features["train"]).model_dump())
        return FeatureStore(self.features[set_name], options, global_stats(self.features[set_name]))


class FlatStart(OwnAlignments):
    """HMMs, a tree and alignments that are estimated from nothing, with small Gaussian mixtures."""

    def check_ahead(self, pending: Collection[Path], context: Context) -> None:
        if not self.path.exists():  # an output that is there may well prove to be up to date
            self._check_units(pending)

    def check_inputs(self) -> None:
        self._check_units(pending=())

    def _check_units(self, pending: Collection[Path]) -> None:
        from asrpipe.alignment.phone_set import check_num_units

        if units := self.units.foresee(pending):
            check_num_units(units)

    def _make_hmms(self, part: Part, folder: Path, threads: int) -> None:
        from asrpipe.alignment.flat_start import flat_start

        with threadpool_limits(1):  # the same bits whatever --nj is
            text = read_table(self.texts["train"])
            flat_start(Units.load(self.units.path), self._store("train"), text, self.config, threads).save(folder)

    def _align(self, model: Path, set_name: str, keys: list[str], threads: int) -> Outcomes:
        from asrpipe.alignment.flat_start import GmmAligner

        text = read_table(self.texts[set_name])
        return GmmAligner.load(model).align_set(self._store(set_name), {key: text[key] for key in keys}, threads)


def _read_outcomes(shard: Path) -> Outcomes:
    yield from read_int_vectors(shard / "ali.ark")
    yield from ((key, ValueError(reason)) for key, reason in read_table(shard / "failed").items())


@dataclass
class PhoneStrings(Task):
    """The alignments' phones, without optional silence, as units and labels for CTC."""

    stage = "align"
    storage = Storage.LINKED

    alignments: Path
    config: AlignConfig

    def reads(self) -> list[Path]:
        return [self.alignments]

    def inputs(self) -> Inputs:
        folding = self.config.model_dump(include={"fold_positions", "fold_stress"})
        return {"alignments": hash_of(inputs_of(self.alignments)), "align": folding}

    def build(self, folder: Path, context: Context) -> None:
        hmms = Hmms.load(self.alignments)
        units = aligned_classes("phone_string", hmms, self.config)
        assert isinstance(units, Units)
        names = folded_phones(hmms, self.config)

        def phone_string(transition_ids: np.ndarray) -> list[int]:
            phones = hmms.model.phones[transition_ids[hmms.model.phone_starts(transition_ids)]].tolist()
            return [units.numbers[names[phone]] for phone in phones if phone != hmms.silence]

        units.save(folder)
        for name in SETS:
            aligned = (
                (key, phone_string(ids)) for key, ids in read_int_vectors(alignments_file(self.alignments, name))
            )
            failed = ((key, [NO_LABEL]) for key in read_table(self.alignments / f"failed.{name}"))
            write_strings(strings_file(folder, name), chain(aligned, failed))


def _add_alignments(plan: Plan) -> Alignments | None:
    """The task that aligns the training and dev sets, if a head needs that."""
    config = plan.config
    if not config.model.needs_alignments:
        return None
    sets = plan.training_sets
    speeds = config.features.speeds if 1 in config.features.speeds else [1.0]  # only the originals are aligned
    features = {"train": add_features(plan, sets["train"], speeds).path, "dev": add_features(plan, sets["dev"]).path}
    graphs = [config.lang.graph, *(d.graph for d in config.decoders.values() if isinstance(d, GraphDecoderConfig))]
    graph = next(filter(None, graphs), None)
    path, units = plan.folder.alignments, add_units(plan)
    if config.align.kaldi_dir:
        hclg = graph if graph and (graph / "HCLG.fst").exists() else None
        return plan.tasks.add(KaldiAlignments(path, config.align, units, features, config.align.kaldi_dir, hclg))
    if graph and config.model.main_head.is_framewise:
        raise InputError(f"the graph {graph} needs the HMMs that it was built for. Name them in align.kaldi_dir.")
    if config.refines_flat_start:
        path = plan.folder.flat_start
    return plan.tasks.add(FlatStart(path, config.align, units, features))


def label_folders(folder: ExperimentFolder, model: ModelConfig, alignments: Alignments | None) -> dict[str, Path]:
    """For each kind of labels that the heads use, the output that has them."""
    strings = {"units": folder.units, "phone_string": folder.phone_strings}
    frames = alignments.path if alignments else folder.alignments
    return {kind: strings.get(kind, frames) for kind in model.label_kinds}


def add_tasks(plan: Plan) -> None:
    alignments = plan.alignments = _add_alignments(plan)
    if alignments is None:
        return
    model = plan.config.model
    if "phone_string" in model.label_kinds:
        plan.tasks.add(PhoneStrings(plan.folder.phone_strings, plan.folder.alignments, plan.config.align))

    def foresee_classes(pending: Collection[Path]) -> FrameClasses | None:
        hmms = alignments.foresee(pending)
        return FrameClasses(hmms) if hmms else None

    if model.main_head.is_framewise:
        plan.classes = PlannedClasses(plan.folder.alignments, has_hmms=True, foresee=foresee_classes)
    elif model.main_head.label_kind == "phone_string":
        plan.classes = PlannedClasses(plan.folder.phone_strings, has_hmms=False)
