"""Stage 4. Training alone works in place, since it must resume, and it refuses changed inputs instead of redoing it."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import count
from pathlib import Path

import numpy as np

from asrpipe.config.encoders import PRETRAINED_ENCODERS
from asrpipe.config.experiment import Config
from asrpipe.config.features import AUDIO
from asrpipe.config.heads import FRAME_LABELS
from asrpipe.data.labels import alignments_file, strings_file
from asrpipe.decoding.decode_folder import WEIGHTS
from asrpipe.errors import InputError, SettingsChanged, nearest
from asrpipe.features.store import global_stats, stored_options, stored_seconds
from asrpipe.features.transforms import mean_and_scale
from asrpipe.files import read_json
from asrpipe.lang.hmms import HMMS_FILE
from asrpipe.layout import FINAL_CHECKPOINT, ExperimentFolder, checkpoint_of
from asrpipe.pipeline.alignments_task import Alignments
from asrpipe.pipeline.auto_epochs import epochs_for
from asrpipe.pipeline.earlier_run import EarlierRun, final_is_whole, record_final_digest, write_start_record
from asrpipe.pipeline.plan import Plan, PlannedModel
from asrpipe.pipeline.stages.align import label_folders
from asrpipe.pipeline.stages.augmentation import recorded_sounds, suits_features
from asrpipe.pipeline.stages.data import LONG_UTTERANCE_SECONDS, too_long_error
from asrpipe.pipeline.stages.features import add_training_features
from asrpipe.pipeline.stages.lang import add_units
from asrpipe.pipeline.training_settings import changed_settings, training_settings
from asrpipe.pipeline.training_sources import FEATURE_KEYS, Sources, SourceTasks
from asrpipe.plugins.source import PluginCode
from asrpipe.progress import log
from asrpipe.recognition.decoders import TUNING
from asrpipe.recognition.origin import mark_as_made_here
from asrpipe.training.job import SETS, TrainJob
from asrpipe.training.launch import Launcher
from asrpipe.training.on_cluster import train_as_cluster_rank
from asrpipe.workflow.executor import GroupJob
from asrpipe.workflow.record import (
    RECORD,
    Inputs,
    hash_of,
    hash_of_files,
    inputs_of,
    read_record,
    recorded_inputs,
    write_record,
)
from asrpipe.workflow.task import Context, Task

_SOUNDS = "the files of train.augment"  # its recorded noises and rooms


@dataclass
class Train(Task):
    """The checkpoints of one training run. Its record is written last, when final.pt is there."""

    stage = "train"

    job: TrainJob
    sources: SourceTasks
    launcher: Launcher

    def reads(self) -> list[Path]:
        job = self.job
        paths = [job.units, *job.labels.values(), *job.features.values(), *job.texts.values()]
        if job.augmentation:
            paths.append(job.augmentation)
        if name := job.config.valid.decoder:
            paths += filter(None, [job.decoders[name].folder])
        elif job.config.align.kaldi_dir:  # the dev set may lack alignments, and then it is decoded
            paths += [decoder.folder for decoder in job.decoders.values() if decoder.folder][:1]
        return paths

    # What it depends on.

    def inputs(self) -> Inputs:
        """The settings, and what the earlier stages have made of the sources."""
        job = self._with_stored_features()
        inputs = self._settings(job) | {
            "data": {name: self._features_and_labels(name) for name in SETS},
            "lang.units": "units" in job.labels and hash_of_files(job.units / "units.txt"),
            "given features": None,
        }
        if job.config.features.streams != [AUDIO]:  # no option describes them, so their statistics stand for them
            statistics = mean_and_scale(global_stats(job.features["train"]), norm_vars=True)
            inputs["given features"] = hash_of(statistics.round(4).tolist())
        if job.augmentation:
            inputs[_SOUNDS] = recorded_sounds(job.augmentation)
        if job.alignments:
            hmms = read_json(job.alignments / HMMS_FILE)
            inputs["tree"] = hash_of([hmms["model"], hmms["tree"]])
        return inputs

    def _settings(self, job: TrainJob) -> Inputs:
        init = job.config.train.init
        if init is None:
            init_hash = None
        elif self._earlier_run and not init.exists():  # a run that has begun no longer needs the file
            init_hash = self._earlier_run.inputs["train"]["init"] or str(init)
        else:
            init_hash = hash_of_files(checkpoint_of(init))
        return self.versioned(training_settings(job.config, job.code, init_hash))

    def _features_and_labels(self, set_name: str) -> str:
        features = self.job.features[set_name]
        labels = [
            alignments_file(folder, set_name) if kind in FRAME_LABELS else strings_file(folder, set_name)
            for kind, folder in self.job.labels.items()
        ]
        return hash_of_files(features / "utt2num_frames", features / "utt2spk", *labels)

    def _with_stored_features(self) -> TrainJob:
        """With `--stage`, stale features may be in use. The model must be described by what it really saw."""
        config, train_features = self.job.config, self.job.features["train"]
        stored = stored_options(train_features)
        if stored_options(self.job.features["dev"]) != stored:
            raise InputError("the training and dev features were made with different options. Run from --stage 1.")
        as_stored = {
            "features": config.features.model_copy(update=stored.model_dump()),
            "data": config.data.model_copy(update={"channel": inputs_of(train_features)["data.channel"]}),
        }
        job = replace(self.job, config=config.model_copy(update=as_stored))
        if config.train.epochs != "auto":
            return job
        return _with_epochs(job, epochs_for(train_features, isinstance(config.model.encoder, PRETRAINED_ENCODERS)))

    # The run that is in the folder.

    @cached_property
    def _earlier_run(self) -> EarlierRun | None:
        return EarlierRun.find(self.job.folder, self._sources_of_present_outputs)

    def _sources_of_present_outputs(self, recorded: Inputs) -> Sources:
        """The sources of the earlier stages' outputs, if those are still the ones that the recorded run read."""
        try:
            are_unchanged = all(self._features_and_labels(name) == recorded["data"][name] for name in SETS)
        except InputError:  # the cache is gone
            return {}
        return self.sources.describe() if are_unchanged else {}

    # Checks.

    def check_place(self) -> None:
        """Training deletes nothing that it did not write, so nothing can be in its way."""

    def check(self, context: Context) -> None:
        config = self.job.config
        self._check_best_metric()
        if config.train.init and (context.force or self._earlier_run is None):
            if not checkpoint_of(config.train.init).is_file():
                raise InputError(f"train.init: there is no file {config.train.init}. Name a checkpoint.")
            if context.force and checkpoint_of(config.train.init).is_relative_to(self.path):
                raise InputError(f"train.init: --force would move {config.train.init} aside. Copy it elsewhere first.")
        if not context.force and recorded_inputs(self.path) is None:
            self._refuse_unknown_checkpoints()
        # The rest needs torch, which is slow to import: only if there is something to check and training to do.
        has_plugins_or_device = config.model.plugin_classes or config.device not in ("auto", "cpu")
        lacks_plugin_source = any(
            path.rpartition(".")[0] not in self.job.code.modules for path in self.job.code.classes
        )
        will_train = context.force or recorded_inputs(self.path) is None
        if lacks_plugin_source or (has_plugins_or_device and will_train):
            self.check_inputs()

    def _refuse_unknown_checkpoints(self) -> None:
        if any(self.path.glob("*.pt")) and not self.job.folder.training_start.exists():
            raise InputError(f"{self.path} has checkpoints of an unknown run. Use --force to move them aside.")

    def _check_best_metric(self) -> None:
        config = self.job.config
        reported = config.model.reported_metrics()
        if reported is None:  # a user's own head or loss may report anything
            return
        reported += ["ter", "wer"] if self.job.may_report_wer else ["ter"]
        metric = config.train.best_metric
        if metric not in reported:
            advice = (
                "For phones and HMMs, name a graph in valid.decoder." if metric == "wer" else nearest(metric, reported)
            )
            raise InputError(f"train.best_metric: validation gives no '{metric}'. {advice}")

    def check_inputs(self) -> None:
        from asrpipe.devices.selection import check_device
        from asrpipe.models.parts import PartFactory
        from asrpipe.plugins.loader import ClassLoader

        config = self.job.config
        PartFactory(ClassLoader()).check(config.model)
        if config.executor.type == "local":  # a login node need not have the cluster's devices
            check_device(config.device, config.train.processes)

    def _check_lengths(self) -> None:
        """Stage 0 cannot know the length of a command's audio or of given features, and may have run long before."""
        config = self.job.config
        for name, speed in (("train", min(config.features.speeds)), ("dev", 1.0)):
            keys, seconds = stored_seconds(self.job.features[name])
            longest = seconds.argmax()
            if seconds[longest] * speed > config.data.max_seconds:
                raise too_long_error(f"data.{name}", keys[longest], seconds[longest] * speed, config.data)
            if name == "train" and (usual := np.median(seconds)) > LONG_UTTERANCE_SECONDS:
                message = "most training utterances are over %.0f s. A new network learns far better from sentences"
                log.warning(message, usual)

    def _refuse_stale_inputs(self) -> None:
        """With `--stage`, earlier outputs are used as they are. Some of them cannot be."""
        job = self.job
        if job.augmentation and not suits_features(job.augmentation, job.features["train"]):
            raise InputError(
                "train.augment: the stored features have other options than the config. Run from --stage 1."
            )
        if job.alignments and not job.config.align.kaldi_dir:
            subsampling = read_json(job.alignments / HMMS_FILE)["subsampling"]
            if subsampling != job.config.label_subsampling:
                raise InputError(f"align.subsampling: the stored alignments have {subsampling}. Run from --stage 3.")

    def check_ahead(self, pending: Collection[Path], context: Context) -> None:
        """Refuse a changed setting or source before the earlier stages replace what these checkpoints rely on."""
        earlier = self._earlier_run
        if context.force or earlier is None:
            return
        job = self.job
        if not any(path in pending for path in job.features.values()):
            job = self._with_stored_features()
        elif job.config.train.epochs == "auto":  # the number cannot be known yet, so it is no change
            job = _with_epochs(job, earlier.epochs)
        settings = self._settings(job)
        sources = self.sources.describe(pending, earlier.sources)
        self._refuse(self._changes_by_user(earlier, settings, sources))
        earlier.check_unrecorded_code(self.job.code)
        if settings["train"]["epochs"] > earlier.epochs:
            earlier.require_resumable()
            self.check_inputs()
        if not context.dry_run:
            self._refuse(self.sources.changed_audio(earlier.sources, sources, context))

    def _changes_by_user(self, earlier: EarlierRun, settings: Inputs, sources: Sources) -> list[str]:
        """What differs from the earlier run. More epochs do not count, since training can go on."""
        changed = changed_settings(earlier.inputs, settings)
        if settings["train"]["epochs"] > earlier.epochs:
            del changed["train.epochs"]
        if any(key.startswith(("features.", "data.channel")) for key in changed):  # then other features only follow
            sources = sources | {name: sources[name] | dict.fromkeys(FEATURE_KEYS) for name in SETS}
        return [*changed.values(), *self.sources.changed(earlier.sources, sources)]

    def _refuse(self, changed: list[str]) -> None:
        if changed:
            raise SettingsChanged(
                f"{self.path} was trained with other settings: {', '.join(changed)}. Undo that, or use another "
                "exp_dir, or --force to move these checkpoints aside and start afresh."
            )

    def changes_since(self, recorded: Inputs, inputs: Inputs) -> list[str]:
        by_user = []
        if earlier := self._earlier_run:
            settings = self._settings(self._with_stored_features())
            by_user = self._changes_by_user(earlier, settings, self.sources.describe(earlier=earlier.sources))
        return by_user or list(changed_settings(recorded, inputs).values())

    def why_run(self, recorded: Inputs | None, inputs: Inputs) -> str | None:
        earlier = self._earlier_run
        if earlier is None:
            if recorded is not None and not changed_settings(recorded, inputs):
                return None
            self._refuse_unknown_checkpoints()
            return "no output yet"
        settings = self._settings(self._with_stored_features())
        self._refuse(self._changes_by_user(earlier, settings, self.sources.describe(earlier=earlier.sources)))
        earlier.check_unrecorded_code(self.job.code)
        derived = [key for key in changed_settings(earlier.inputs, inputs) if key != "train.epochs"]
        if _SOUNDS in derived:
            self._refuse([f"{_SOUNDS}.noise_dirs or room_dirs"])
        if derived:
            self._refuse([f"the labels or features that the earlier stages now make ({', '.join(derived)})"])
        epochs = settings["train"]["epochs"]
        if epochs > earlier.epochs:
            reason = f"continuing from {earlier.epochs} to {epochs} epochs, on the stretched schedule"
        elif read_record(self.path) is None:
            reason = "unfinished"
        elif recorded is None or not final_is_whole(self.job.folder):
            reason = f"{FINAL_CHECKPOINT} is damaged or missing, and is remade from the epochs"
        else:
            return None
        earlier.require_resumable()
        return reason

    # Running.

    def make(self, inputs: Inputs, context: Context) -> None:
        if context.force or self._earlier_run is None:
            self._check_lengths()
            self._refuse_stale_inputs()
        if context.force:
            move_checkpoints_aside(self.job.folder)
        (self.path / RECORD).unlink(missing_ok=True)
        write_start_record(self.job.folder, inputs, self.sources.describe(), self.job.config.edition)
        mark_as_made_here(self.job.folder)
        self.build(self.path, context)
        write_record(self.path, inputs, FINAL_CHECKPOINT)
        vars(self).pop("_earlier_run", None)  # from now on, that is this run

    def build(self, folder: Path, context: Context) -> None:
        job = self._with_stored_features()
        group = GroupJob(job.config.train.processes, partial(self.launcher, job), partial(train_as_cluster_rank, job))
        context.executor.run_group(Train.stage, group)

    def publish(self, context: Context) -> None:
        """Bring the records up to date, so that sets which have moved are compared only once."""
        record_final_digest(self.job.folder)
        earlier = self._earlier_run
        if earlier is None:
            return
        earlier.complete_records(self.job.code)
        sources = self.sources.describe(earlier=earlier.sources)
        if earlier.stored_sources is None or any(sources[name] != earlier.sources[name] for name in SETS):
            write_start_record(self.job.folder, self.inputs(), sources, self.job.config.edition)


def move_checkpoints_aside(folder: ExperimentFolder) -> None:
    checkpoints = folder.checkpoints
    if not any(checkpoints.glob("*.pt")):
        return
    number = next(number for number in count(1) if not checkpoints.with_suffix(f".old{number}").exists())
    for path in (folder.tensorboard, folder.metrics, checkpoints):
        if path.exists():
            path.rename(path.with_name(f"{path.name}.old{number}"))
    for path in (*folder.in_each_decoder(TUNING), *folder.in_each_decode(WEIGHTS)):
        path.unlink()  # those weights were chosen for the network that is gone
    log.info("  the old checkpoints are now in checkpoints.old%d", number)


def _with_epochs(job: TrainJob, epochs: int) -> TrainJob:
    train = job.config.train.model_copy(update={"epochs": epochs})
    return replace(job, config=job.config.model_copy(update={"train": train}))


def training_task(kind: type[Train], plan: Plan, config: Config, alignments: Alignments | None) -> Train:
    """A task that trains on the plan's sets, with a config that may differ from the plan's own."""
    features = add_training_features(plan)
    units = add_units(plan)
    job = TrainJob(
        config,
        units.path,
        alignments.path if alignments else None,
        label_folders(plan.folder, config.model, alignments),
        {name: task.path for name, task in features.items()},
        {name: task.data.text for name, task in features.items()},
        dict(plan.decoders),
        PluginCode.read(config.model.plugin_classes),
        augmentation=plan.output_if_planned(plan.folder.augmentation),
        is_last=kind is Train and (plan.round is None or plan.round.is_last),
    )
    sources = SourceTasks(features, units, alignments, has_unit_labels="units" in job.labels)
    return kind(job.folder.checkpoints, job, sources, plan.launcher)


def add_tasks(plan: Plan) -> None:
    config = plan.config
    if config.is_published_whisper:
        raise InputError("decoders: the type whisper is only for a Whisper model. Use 'asrpipe evaluate hf:NAME'.")
    plan.tasks.add(training_task(Train, plan, config, plan.alignments))
    plan.model = PlannedModel(plan.folder.final_checkpoint, config.priors if config.model.has_frame_head else None)
