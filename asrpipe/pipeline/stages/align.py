"""Stage 3: HMMs and alignments, from a user's Kaldi system or from a flat start."""

from abc import abstractmethod
from collections.abc import Collection, Iterable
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
from asrpipe.features.extract import original_id
from asrpipe.features.store import FeatureStore, global_stats, stored_options
from asrpipe.files import write_text
from asrpipe.kaldi.graph_dir import ALIGN_LEXICON
from asrpipe.kaldi.index import INDEX_VERSION
from asrpipe.kaldi.int_vectors import read_int_vectors, write_int_vector
from asrpipe.kaldi.tables import read_table, write_symbols, write_table
from asrpipe.lang.classes import FrameClasses, aligned_classes, folded_phones
from asrpipe.lang.hmms import Hmms
from asrpipe.lang.units import Units
from asrpipe.layout import ExperimentFolder
from asrpipe.pipeline.plan import Plan, PlannedClasses
from asrpipe.pipeline.stages.features import add_features
from asrpipe.pipeline.stages.lang import UnitsAndLabels, add_units
from asrpipe.progress import Progress, log
from asrpipe.training.job import SETS
from asrpipe.workflow.executor import Part
from asrpipe.workflow.record import Inputs, hash_of, hash_of_files, inputs_of
from asrpipe.workflow.task import Context, Storage, Task

Outcomes = Iterable[tuple[str, np.ndarray | Exception]]  # each utterance's transition-ids, or why it has none
_FLAT_START_KEYS = ("pdfs", "rounds", "hours")
_KALDI_ALIGNMENTS = "Kaldi's alignments"


@dataclass
class Alignments(Task):
    """The base of the tasks that make HMMs, with a transition-id for each frame of the training and dev sets."""

    stage = "align"
    storage = Storage.LINKED

    config: AlignConfig
    units: UnitsAndLabels
    features: dict[str, Path]  # by set

    @property
    def texts(self) -> dict[str, Path]:
        return {name: data.text for name, data in self.units.data.items()}

    def reads(self) -> list[Path]:
        return [self.units.path, *self.features.values(), *self.texts.values()]

    def source_settings(self, pending: Collection[Path]) -> Inputs:
        """The config keys that the output was or will be made with. Kaldi's alignments count by their content."""
        inputs = self._own_inputs() if self.path in pending else inputs_of(self.path)
        if _KALDI_ALIGNMENTS in inputs:
            return {"the alignments in align.kaldi_dir or align.kaldi_dev_dir": inputs[_KALDI_ALIGNMENTS]}
        return {f"align.{key}": value for key, value in inputs["align"].items() if key != "max_skipped"}

    @abstractmethod
    def _own_inputs(self) -> Inputs:
        """The inputs that are known without any other task's output."""

    def foresee(self, pending: Collection[Path]) -> Hmms | None:
        """The HMMs as they will be, without their counts; or None if only making them can tell."""
        return None

    def _keys(self, set_name: str) -> list[str]:
        """The utterances that get an alignment."""
        return list(read_table(self.texts[set_name]))

    def _write(self, folder: Path, hmms: Hmms, outcomes: dict[str, Outcomes]) -> None:
        from asrpipe.alignment.archive import NO_ALIGNMENT, describe_failures, write_alignments

        for name, alignments in outcomes.items():
            total = len(self._keys(name))
            written = write_alignments(folder, name, alignments, total, len(hmms.model.pdfs))
            problem = f"{written.failures} of {total} {name} utterances have no usable alignment"
            never_aligned = name == "dev" and list(written.failed) == [NO_ALIGNMENT] and not self.config.kaldi_dev_dir
            too_many = name == "train" and written.failures > self.config.max_skipped * total
            if too_many or not (written.aligned or never_aligned):
                raise InputError(
                    f"{problem}: {describe_failures(written.failed)}. Mend that, or raise align.max_skipped, "
                    f"which is {self.config.max_skipped:g}."
                )
            if not written.aligned:
                log.info("  the dev set has no alignments, so it is validated by decoding")
            elif written.failures:
                log.warning("%s: %s", problem, describe_failures(written.failed))
            if name == "train":
                replace(hmms, counts=written.counts).save(folder)
                pdf_counts = np.bincount(hmms.model.pdfs, written.counts).astype(int)
                write_text(folder / "pdf_counts.txt", f"[ {' '.join(map(str, pdf_counts))} ]\n")
                log.info("  %d utterances, %d frames, %d pdfs", written.aligned, pdf_counts.sum(), len(pdf_counts))


@dataclass
class KaldiAlignments(Alignments):
    """The HMMs and alignments of a Kaldi system, checked against our features."""

    source: Path
    graph: Path | None  # a ready HCLG, which may supply the phones' names and the lexicon

    def _archives(self) -> list[Path]:
        folders = [self.source, *filter(None, [self.config.kaldi_dev_dir])]
        return [path for folder in folders for path in sorted(folder.glob("ali.*.gz"))]

    def check(self, context: Context) -> None:
        if not (self.source / "final.mdl").is_file():
            raise InputError(f"align.kaldi_dir: {self.source} has no final.mdl. Name a folder such as exp/tri3_ali.")
        for key, folder in (("kaldi_dir", self.source), ("kaldi_dev_dir", self.config.kaldi_dev_dir)):
            if folder and not any(folder.glob("ali.*.gz")):
                raise InputError(f"align.{key}: {folder} has no ali.*.gz. Name a folder such as exp/tri3_ali.")

    def check_ahead(self, pending: Collection[Path], context: Context) -> None:
        self._check_dev_alignments(pending)

    def check_inputs(self) -> None:
        self._check_dev_alignments(pending=())

    def _check_dev_alignments(self, pending: Collection[Path]) -> None:
        dev_data = self.units.data["dev"]
        if not self.config.kaldi_dev_dir or dev_data.missing_download:
            return
        dev = dev_data.transcripts(pending)
        if not any(key in dev for archive in reversed(self._archives()) for key, _ in read_int_vectors(archive)):
            raise InputError(
                f"align.kaldi_dev_dir: {len(dev)} of {len(dev)} dev utterances have no alignment in "
                f"{self.config.kaldi_dev_dir}. Name the folder with the alignments of data.dev, or leave the key out."
            )

    def _own_inputs(self) -> Inputs:
        model_files = [self.source / name for name in ("final.mdl", "tree", "phones.txt", "frame_subsampling_factor")]
        if self.graph:
            model_files += [self.graph / name for name in ("phones.txt", "words.txt", ALIGN_LEXICON)]
        return {
            "Kaldi's model": hash_of_files(*filter(Path.exists, model_files)),
            _KALDI_ALIGNMENTS: hash_of_files(*self._archives()),
            "align": self.config.model_dump(include={"length_tolerance", "max_skipped"}),
            "index": INDEX_VERSION,
        }

    def inputs(self) -> Inputs:
        return self._own_inputs() | {
            "frames": hash_of_files(*(folder / "utt2num_frames" for folder in self.features.values())),
            "units and lexicon": hash_of_files(self.units.path / "units.json"),
        }

    def foresee(self, pending: Collection[Path]) -> Hmms | None:
        from asrpipe.alignment.from_kaldi import read_hmms

        units = self.units.foresee(pending)
        return read_hmms(self.source, self.graph, units) if units else None

    def build(self, folder: Path, context: Context) -> None:
        from asrpipe.alignment.from_kaldi import checked_alignments, read_hmms, with_alignment_subsampling

        frames = {name: self._original_frames(name) for name in SETS}
        archives = self._archives()
        hmms = read_hmms(self.source, self.graph, Units.load(self.units.path))
        hmms = with_alignment_subsampling(hmms, self.source, archives, frames["train"])
        tolerance = self.config.length_tolerance
        self._write(folder, hmms, {name: checked_alignments(hmms, archives, frames[name], tolerance) for name in SETS})

    def _original_frames(self, set_name: str) -> dict[str, int]:
        """The length of each utterance, leaving out the speed-perturbed copies."""
        text = read_table(self.texts[set_name])
        frames = read_table(self.features[set_name] / "utt2num_frames")
        return {key: int(count) for key, count in frames.items() if original_id(key, text) == key}


class OwnAlignments(Alignments):
    """The base of the tasks that align the transcripts themselves: one job makes the HMMs, and shards then align."""

    def _settings(self) -> Inputs:
        return self.config.model_dump(include={*_FLAT_START_KEYS, "max_skipped"})

    def _own_inputs(self) -> Inputs:
        return {"align": self._settings(), "index": INDEX_VERSION}

    def inputs(self) -> Inputs:
        return self._own_inputs() | {
            "features": hash_of([inputs_of(folder) for folder in self.features.values()]),
            "text": hash_of_files(*self.texts.values()),
            "units and lexicon": hash_of_files(self.units.path / "units.json"),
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
        write_text(folder / "final.mdl", hmms.model.as_text())
        write_text(folder / "tree", hmms.require_tree().as_text())
        write_symbols(folder / "phones.txt", list(hmms.phones.values()))
        if hmms.subsampling > 1:
            write_text(folder / "frame_subsampling_factor", f"{hmms.subsampling}\n")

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
