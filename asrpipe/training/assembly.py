"""From a job to a trainer that is ready to run, afresh or from the last checkpoint."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path

import numpy as np
import torch

from asrpipe.config.decoders import DecoderConfig
from asrpipe.config.train import TrainConfig
from asrpipe.data.dataset import Dataset, usable_for_training
from asrpipe.data.labels import open_labels
from asrpipe.devices.base import Device
from asrpipe.devices.ranks import Ranks
from asrpipe.devices.selection import open_device
from asrpipe.errors import InputError
from asrpipe.features.store import FeatureStore, global_stats
from asrpipe.files import digest, locked
from asrpipe.kaldi.tables import read_text
from asrpipe.lang.classes import FrameClasses
from asrpipe.lang.hmms import Hmms
from asrpipe.lang.normalise import Normaliser
from asrpipe.lang.units import Units
from asrpipe.metrics.accumulator import Accumulator
from asrpipe.metrics.error_rates import ErrorRates
from asrpipe.models.model import Model
from asrpipe.models.pretrained import published_head
from asrpipe.progress import log
from asrpipe.training.checkpoint import Checkpoint, ModelCard
from asrpipe.training.checkpoint_folder import Checkpoints
from asrpipe.training.dashboard import Dashboard, Silence
from asrpipe.training.diagnose import Diagnosis, Probe
from asrpipe.training.job import TRAINING_LOCK, TrainJob
from asrpipe.training.state import TrainState
from asrpipe.training.step import Stepper
from asrpipe.training.trainer import Trainer
from asrpipe.training.triggers import Triggers
from asrpipe.training.updates import Updates
from asrpipe.training.validation import DERIVED, ValidationSet, Validator
from asrpipe.training.warm_start import take_published_head, warm_start


def train(job: TrainJob, ranks: Ranks) -> None:
    alone = locked(job.config.exp_dir / TRAINING_LOCK) if ranks.is_first else nullcontext()
    with alone, open_trainer(job, ranks) as trainer:
        trainer.run()


@contextmanager
def open_trainer(job: TrainJob, ranks: Ranks) -> Iterator[Trainer]:
    config, train_config = job.config, _with_usable_metric(job)
    hmms = Hmms.load(job.alignments) if job.alignments else None
    card = ModelCard(config, Units.load(job.lang), global_stats(job.train_features), hmms)
    for classes in card.classes.values():
        if isinstance(classes, FrameClasses):
            classes.log_priors(config.priors)  # wrong counts must not be found only after the training
    checkpoints = Checkpoints(config.exp_dir / "checkpoints", card, train_config)
    device = open_device(config.device, ranks, train_config.precision)
    resumed = checkpoints.newest()
    state = TrainState(**resumed["training"]["state"]) if resumed else TrainState()
    with ExitStack() as stack:
        triggers = stack.enter_context(Triggers(train_config, ranks))
        stack.enter_context(device.in_use(_settle_setup(state, job, device)))
        stack.enter_context(torch.autograd.set_detect_anomaly(train_config.detect_anomaly))
        step = _make_stepper(card, device, resumed)
        del resumed
        model, dataset = step.model, _dataset(card, job, "train")
        usable = usable_for_training(dataset, dataset.fits(model.encoder.output_lengths), train_config.max_dropped)
        model.balance({kind: int(labels.counts[usable].sum()) for kind, labels in dataset.labels.items()})
        updates = stack.enter_context(Updates(dataset, usable, train_config, config.seed, device, model.encoder))
        validator = stack.enter_context(_make_validator(job, card, model, updates))
        dashboard = Dashboard(card, model.head[model.main_head].subsampling, state) if ranks.is_first else Silence()
        stack.enter_context(dashboard)
        weights = sum(parameter.numel() for parameter in step.model.parameters())
        where = f"{ranks.size} processes, each on {device}" if ranks.size > 1 else device
        log.info(
            "  %.2fM weights, %d utterances, on %s, in %s",
            weights / 1e6,
            len(updates.utterances),
            where,
            device.precision,
        )
        if state.step:
            log.info("  resuming at step %d, after %d epoch(s)", state.step, state.epochs_done)
        yield Trainer(train_config, state, updates, step, validator, checkpoints, dashboard, triggers)


def _with_usable_metric(job: TrainJob) -> TrainConfig:
    config = job.config.train
    if job.dev_is_labelled or config.overfit_small_batch:
        return config
    if not job.valid_decoder:
        raise InputError("the dev set has no alignments, so it is validated by decoding. Add a graph decoder.")
    return config.model_copy(update={"best_metric": "wer", "best_mode": "min"})


def _dataset(card: ModelCard, job: TrainJob, name: str) -> Dataset:
    folder = job.train_features if name == "train" else job.dev_features
    store = FeatureStore(folder, card.config.features, card.feature_stats)
    return Dataset(store, open_labels(store, job.labels, name, card.classes))


def _settle_setup(state: TrainState, job: TrainJob, device: Device) -> int:
    """Record what the exact bits depend on. Returns the thread count: a resumed run keeps its own if it can."""
    config, ranks, before = job.config.train, device.ranks, state.setup
    usual = min(ranks.cores, torch.get_num_threads())
    earlier = int(before.get("threads", usual)) if before.get("ranks") == ranks.size else usual
    threads = config.threads or (earlier if earlier <= ranks.cores else usual)
    state.setup = {"device": device.torch.type, "threads": threads, "ranks": ranks.size}
    state.setup |= {"micro_batches": config.micro_batches, "precision": device.precision}
    if _with_usable_metric(job).best_metric == "wer":  # then the decoder ranks the epochs
        decoder, graph = _valid_decoder(job)
        settings = decoder.model_dump(mode="json", include={"beam", "lm_weights", "word_penalties"})
        state.setup["valid.decoder"] = digest([settings, graph and _sizes(graph)])
    if changes := [f"{key} {old} -> {state.setup[key]}" for key, old in before.items() if state.setup[key] != old]:
        log.warning("the run goes on with %s, so it will not be bit-identical to an unbroken one", ", ".join(changes))
    return threads


def _make_stepper(card: ModelCard, device: Device, resumed: Checkpoint | None) -> Stepper:
    config = card.config.train
    device.seed(card.config.seed)
    model = card.new_model(resumed and resumed["model"])  # on the CPU, so that every device starts alike
    if not resumed and config.init:
        warm_start(model, card, config.init)
    elif not resumed and card.config.model.encoder.type == "pretrained" and card.units.kind == "char":
        take_published_head(model, card, published_head(card.config.model.encoder.pretrained))
    metrics = Accumulator(derived=DERIVED, group=device.ranks.host_group)
    step = Stepper(model.to(device.torch), config, device, metrics, Diagnosis(device) if config.diagnose else Probe())
    if resumed:
        step.optimizers.load_state_dict(resumed["training"]["optimizers"])
        metrics.load_state_dict(resumed["training"]["metrics"])
    return step


def _sizes(folder: Path) -> list[int]:
    return [path.stat().st_size for path in sorted(folder.rglob("*")) if path.is_file()]


def _valid_decoder(job: TrainJob) -> tuple[DecoderConfig, Path | None]:
    name = job.valid_decoder
    return (job.config.decoders[name], job.graphs[name]) if name else (DecoderConfig(type="greedy"), None)


def _make_validator(job: TrainJob, card: ModelCard, model: Model, updates: Updates) -> Validator:
    config = job.config
    batch_frames = config.train.batch_frames // (config.train.micro_batches * updates.device.ranks.size)
    if config.train.overfit_small_batch:
        data = ValidationSet(updates.dataset, updates.utterances, read_text(job.train_text), batch_frames)
    else:
        dataset, text = _dataset(card, job, "dev"), read_text(job.dev_text)
        data = ValidationSet(dataset, np.arange(len(dataset.store.keys)), text, batch_frames, job.dev_is_labelled)
    rates = ErrorRates(card.main_classes, *_valid_decoder(job), config.priors, Normaliser(config.text))
    return Validator(model, data, rates, config.valid, updates.device)
