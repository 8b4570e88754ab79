"""Stage 4. Training alone works in place, since it must resume; its record is written last."""

from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from asrpipe.config.features import AUDIO, FeaturesConfig
from asrpipe.config.model import FRAME_LABELS, ModelConfig, PluginConfig
from asrpipe.config.train import OPERATIONAL_KEYS, TrainConfig
from asrpipe.errors import InputError, check_version, nearest
from asrpipe.features.store import global_stats, stored_options
from asrpipe.features.transforms import mean_and_scale
from asrpipe.files import read_json, write_json
from asrpipe.pipeline.record import (
    RECORD,
    RECORD_VERSION,
    Inputs,
    changes,
    content,
    inputs_of,
    recorded_inputs,
    summarised,
    write_record,
)
from asrpipe.pipeline.task import Context, Task
from asrpipe.progress import log
from asrpipe.training.job import TrainJob

STARTED_WITH = ".started.json"


class SettingsChanged(InputError):
    pass


def _label_files(job: TrainJob, name: str) -> list[Path]:
    return [
        folder / (f"ali.{name}.ark" if kind in FRAME_LABELS else f"labels.{name}")
        for kind, folder in job.labels.items()
    ]


def _given_features(job: TrainJob) -> str | None:
    """No option describes a user's own features, so their statistics stand for them."""
    if job.config.features.streams == [AUDIO]:
        return None
    return summarised(mean_and_scale(global_stats(job.train_features), norm_vars=True).round(4).tolist())


def _with_later_defaults(inputs: Inputs) -> Inputs:
    """A key that was added after a run began had its default value in that run."""
    features, model = FeaturesConfig(**inputs["features"]), ModelConfig(**inputs["model"])
    train = TrainConfig(**inputs["train"]).model_dump(mode="json", exclude=set(OPERATIONAL_KEYS))
    return inputs | {
        "features": features.model_dump(mode="json"),
        "model": model.model_dump(mode="json"),
        "train": train | {"init": inputs["train"]["init"]},
    }


@dataclass
class Train(Task):
    stage = "train"

    job: TrainJob

    def needs(self) -> list[Path]:
        return [self.job.lang, *self.job.labels.values(), self.job.train_features, self.job.dev_features]

    def check_place(self) -> None:
        """Training deletes nothing that it did not write."""

    def check(self) -> None:
        config = self.job.config
        if not self._has_plugins:  # a user's loss may report anything
            known = ["ter", "loss", "nll_loss", "ppl", *(f"{head}_loss" for head in config.model.heads)]
            known += ["wer"] if self.job.graphs.get(config.valid.decoder or "") or config.spells_words else []
            known += ["accuracy"] if config.model.main_head.is_framewise else []
            if (metric := config.train.best_metric) not in known:
                advice = (
                    "For phones and HMMs, name a graph in valid.decoder." if metric == "wer" else nearest(metric, known)
                )
                raise InputError(f"train.best_metric: validation gives no '{metric}'. {advice}")
        if not self._started_with():
            self._check_init()
        # The rest needs torch, which is slow to import: only if there is something to check and training to do.
        if (self._has_plugins or config.device not in ("auto", "cpu")) and recorded_inputs(self.path) is None:
            self._check_model_and_device()

    @property
    def _has_plugins(self) -> bool:
        model = self.job.config.model
        return any(isinstance(part, PluginConfig) for part in (model.encoder, *(h.loss for h in model.heads.values())))

    def _check_init(self) -> None:
        if (init := self.job.config.train.init) and not init.is_file():
            raise InputError(f"train.init: there is no file {init}. Name a checkpoint.")

    def _check_model_and_device(self) -> None:
        from asrpipe.devices.selection import check_device
        from asrpipe.models.model import check_plugins

        check_plugins(self.job.config.model)
        if self.job.config.executor.type == "local":  # a login node need not have the cluster's devices
            check_device(self.job.config.device, self.job.config.train.processes)

    def inputs(self) -> Inputs:
        job = self._with_stored_features()
        config = job.config
        train = config.train.model_dump(mode="json", exclude=set(OPERATIONAL_KEYS))
        if init := config.train.init:  # a run that has begun no longer needs the file
            started = self._started_with()
            train["init"] = started["train"]["init"] or str(init) if started and not init.exists() else content(init)
        sets = {"train": job.train_features, "dev": job.dev_features}
        return {
            "seed": config.seed,
            "data": {
                name: content(features / "utt2num_frames", features / "utt2spk", *_label_files(job, name))
                for name, features in sets.items()
            },
            "data.channel": inputs_of(job.train_features)["data.channel"],
            "lang.units": "units" in job.labels and content(job.lang / "units.txt"),
            "given features": _given_features(job),
            "features": config.features.model_dump(mode="json"),
            "model": config.model.model_dump(mode="json"),
            "train": train,
            "align": job.alignments and config.align.model_dump(include={"fold_positions", "fold_stress"}),
        }

    def _with_stored_features(self) -> TrainJob:
        """With `--stage`, stale features may be in use. The model must be described by what it really saw."""
        config, stored = self.job.config, stored_options(self.job.train_features)
        if stored_options(self.job.dev_features) != stored:
            raise InputError("the training and dev features were made with different options. Run from --stage 1.")
        features = config.features.model_copy(update=stored.model_dump())
        return replace(self.job, config=config.model_copy(update={"features": features}))

    def _started_with(self) -> Inputs | None:
        """The inputs of the run whose checkpoints are here, if there are any."""
        has_weights = any((self.path / name).exists() for name in ("last.pt", "previous.pt", "final.pt"))
        if not (has_weights and (self.path / STARTED_WITH).exists()):
            return None
        started = read_json(self.path / STARTED_WITH)
        check_version(started["version"], RECORD_VERSION, self.path / STARTED_WITH)
        return _with_later_defaults(started["inputs"])

    def why_run(self, recorded: Inputs | None, inputs: Inputs) -> str | None:
        if recorded is not None and not changes(_with_later_defaults(recorded), inputs):
            return None
        if not (started := self._started_with()):
            if any(self.path.glob("*.pt")) and not (self.path / STARTED_WITH).exists():
                raise InputError(f"{self.path} has checkpoints of an unknown run. Use --force to move them aside.")
            return "no output yet"
        changed = changes(started, inputs)
        before, now = started["train"]["epochs"], inputs["train"]["epochs"]
        if now > before:
            del changed["train.epochs"]
        if changed:
            raise SettingsChanged(
                f"{self.path} was trained with other settings: {', '.join(changed.values())}. "
                "Use another exp_dir, or --force to move these checkpoints aside and start afresh."
            )
        if not any((self.path / name).exists() for name in ("last.pt", "previous.pt")):
            raise InputError(f"{self.path} has no last.pt to go on from. Use --force, perhaps with train.init.")
        return f"continuing from {before} to {now} epochs, on the stretched schedule" if now > before else "unfinished"

    def make(self, inputs: Inputs, context: Context) -> None:
        self._check_model_and_device()  # before anything is changed
        if context.force:
            self._check_init()
            if (init := self.job.config.train.init) and init.is_relative_to(self.path):
                raise InputError(f"train.init: --force would move {init} aside. Copy it elsewhere first.")
            self._move_aside()
        (self.path / RECORD).unlink(missing_ok=True)
        write_json(self.path / STARTED_WITH, {"version": RECORD_VERSION, "inputs": inputs})
        self.build(self.path, context)
        write_record(self.path, inputs, "final.pt")

    def build(self, folder: Path, context: Context) -> None:
        context.executor.train(self._with_stored_features())

    def _move_aside(self) -> None:
        exp_dir = self.path.parent
        if any(self.path.glob("*.pt")):
            number = next(n for n in count(1) if not self.path.with_name(f"checkpoints.old{n}").exists())
            for path in (exp_dir / "tensorboard", exp_dir / "log/metrics.jsonl", self.path):
                if path.exists():
                    path.rename(path.with_name(f"{path.name}.old{number}"))
            log.info("  the old checkpoints are now in checkpoints.old%d", number)
