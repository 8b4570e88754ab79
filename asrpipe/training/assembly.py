"""From a job to a trainer that is ready to run, afresh or from the last checkpoint.

This is the one module of training that sees the whole config. It hands each component its own section.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress

import numpy as np
import torch

from asrpipe.data.augment import Augmenter
from asrpipe.devices.base import Device
from asrpipe.devices.ranks import Ranks
from asrpipe.devices.selection import open_device
from asrpipe.errors import InputError
from asrpipe.features.store import FeatureStore, global_stats
from asrpipe.features.surroundings import Surroundings
from asrpipe.files import digest, locked
from asrpipe.inference.checkpoint import Checkpoint, build_model
from asrpipe.inference.published import take_published_head
from asrpipe.inference.torch_scorer import TorchScorer
from asrpipe.kaldi.tables import read_text
from asrpipe.lang.classes import FrameClasses
from asrpipe.lang.hmms import Hmms
from asrpipe.lang.normalise import Normaliser
from asrpipe.lang.units import Units
from asrpipe.layout import ExperimentFolder, checkpoint_of
from asrpipe.metrics.accumulator import Accumulator
from asrpipe.models.model import Model
from asrpipe.models.pretrained_files import published_head
from asrpipe.plugins.loader import ClassLoader
from asrpipe.progress import log
from asrpipe.recognition.card import ModelCard
from asrpipe.recognition.system import TrainedSystem
from asrpipe.training.checkpoint_folder import CheckpointFolder
from asrpipe.training.dashboard import Dashboard, FileDashboard, NullDashboard, PictureSettings
from asrpipe.training.datasets import has_loss, open_dataset, usable_for_training
from asrpipe.training.diagnose import DiagnosingProfiler, StepProfiler
from asrpipe.training.error_rates import ErrorRates
from asrpipe.training.job import TrainJob
from asrpipe.training.phases import plan_phases
from asrpipe.training.ranking import EpochRanking
from asrpipe.training.state import TrainState
from asrpipe.training.step import TrainStep
from asrpipe.training.trainer import Trainer
from asrpipe.training.triggers import Triggers
from asrpipe.training.updates import UpdateLoader
from asrpipe.training.validation import DERIVED_METRICS, ValidationSet, Validator
from asrpipe.training.warm_start import warm_start
from asrpipe.workflow.record import recorded_inputs


def train(job: TrainJob, ranks: Ranks) -> None:
    """Be one rank of a run, until its end."""
    lock = locked(job.folder.training_lock) if ranks.is_first else nullcontext()
    with lock, open_trainer(job, ranks) as trainer:
        trainer.run()


@contextmanager
def open_trainer(job: TrainJob, ranks: Ranks) -> Iterator[Trainer]:
    config = job.config.train
    card = _make_card(job)
    checkpoints = CheckpointFolder(job.folder.checkpoints, card, config)
    device = open_device(job.config.device, ranks, config.precision)
    resumed = checkpoints.newest()
    state = TrainState(**resumed["training"]["state"]) if resumed else TrainState()
    metric, mode = ("wer", "auto") if job.must_validate_by_decoding else (config.best_metric, config.best_mode)
    with ExitStack() as stack:
        triggers = stack.enter_context(Triggers(config, ranks))
        threads = _choose_threads(config.threads, state, ranks)
        _record_setup(state, job, device, threads, ranked_by_decoder=metric == "wer")
        stack.enter_context(device.in_use(threads))
        stack.enter_context(torch.autograd.set_detect_anomaly(config.detect_anomaly))
        step = _make_stepper(card, device, resumed)
        del resumed  # its tensors are in the model and the optimizers now
        model = step.model

        dataset = open_dataset(job, card, model, "train")
        usable = usable_for_training(dataset, model, config.max_dropped)
        model.balance({head: int(labels.counts[usable].sum()) for head, labels in dataset.labels.items()})
        augmenter = _make_augmenter(job, dataset.store)
        updates = UpdateLoader(dataset, usable, config, job.config.seed, device, model.encoder, augmenter)
        stack.enter_context(updates)
        phases = plan_phases(card, model, updates)
        ranking = EpochRanking(metric, mode, phases)
        validator = stack.enter_context(_make_validator(job, card, model, updates))
        dashboard = stack.enter_context(_make_dashboard(job, card, model, state) if ranks.is_first else NullDashboard())
        _announce(model, updates, state)
        yield Trainer(config, state, updates, phases, step, validator, ranking, checkpoints, dashboard, triggers)


def _make_card(job: TrainJob) -> ModelCard:
    hmms = Hmms.load(job.alignments) if job.alignments else None
    card = ModelCard(job.config, Units.load(job.units), global_stats(job.features["train"]), hmms, job.code)
    for classes in card.classes.values():
        if isinstance(classes, FrameClasses):
            classes.log_priors(job.config.priors)  # wrong counts must not be found only after the training
    return card


def _make_augmenter(job: TrainJob, store: FeatureStore) -> Augmenter | None:
    config = job.config.train.augment
    if config and job.augmentation:
        return Augmenter(store, config, Surroundings.load(job.augmentation))
    if config:
        log.info("  train.augment is not used: the features are not plain log fbank features")
    return None


def _choose_threads(configured: int | None, state: TrainState, ranks: Ranks) -> int:
    """The thread count changes the rounding, so a resumed run keeps its own if it can."""
    if configured:
        return configured
    earlier = int(state.setup["threads"]) if state.setup.get("ranks") == ranks.size else None
    if earlier and earlier <= ranks.cores:
        return earlier
    return min(ranks.cores, torch.get_num_threads())


def _record_setup(state: TrainState, job: TrainJob, device: Device, threads: int, ranked_by_decoder: bool) -> None:
    """Note what else the exact bits depend on, and warn if a resumed run had other values."""
    before = state.setup
    state.setup = {
        "device": device.torch.type,
        "threads": threads,
        "ranks": device.ranks.size,
        "micro_batches": job.config.train.micro_batches,
        "precision": device.precision,
    }
    if ranked_by_decoder:
        decoder = job.valid_decoder
        settings = decoder.config.search_settings()
        state.setup["validation decoder"] = digest([settings, decoder.folder and recorded_inputs(decoder.folder)])
    changed = [
        f"{key} {before[key]} -> {value}" for key, value in state.setup.items() if before.get(key, value) != value
    ]
    if changed:
        log.warning("the run goes on with %s, so it will not be bit-identical to an unbroken one", ", ".join(changed))


def _make_stepper(card: ModelCard, device: Device, resumed: Checkpoint | None) -> TrainStep:
    config = card.config.train
    device.seed(card.config.seed)
    loader = ClassLoader.for_model(card.code, is_trusted=True, place="the model")
    model = build_model(card, loader, resumed and resumed["model"])  # on the CPU, so that every device starts alike
    if not resumed:
        _initialise_from_other_models(model, card)
    metrics = Accumulator(derived=DERIVED_METRICS, group=device.ranks.host_group)
    probe = DiagnosingProfiler(device) if config.diagnose else StepProfiler()
    step = TrainStep(model.to(device.torch), config, device, metrics, probe)
    if resumed:
        step.optimizers.load_state_dict(resumed["training"]["optimizers"])
        metrics.load_state_dict(resumed["training"]["metrics"])
    return step


def _initialise_from_other_models(model: Model, card: ModelCard) -> None:
    encoder = card.config.model.encoder
    first_model = ExperimentFolder(card.config.exp_dir).first_model.final_checkpoint
    if card.config.train.init:
        warm_start(model, card, checkpoint_of(card.config.train.init))
    elif card.config.align.realign_epochs and card.hmms and not card.config.align.kaldi_dir:
        with suppress(InputError):  # after --force, the encoder may be of another kind, and then starts afresh
            warm_start(model, card, first_model)
    elif encoder.type == "pretrained" and card.units.kind == "char":
        take_published_head(model, card.units, published_head(encoder.pretrained, encoder.language))


def _make_validator(job: TrainJob, card: ModelCard, model: Model, updates: UpdateLoader) -> Validator:
    config = job.config
    batch_frames = config.train.batch_frames // (config.train.micro_batches * updates.device.ranks.size)
    if config.train.overfit_small_batch:
        set_name, dataset, utterances = "train", updates.dataset, updates.utterances
    else:
        set_name, dataset = "dev", open_dataset(job, card, model, "dev")
        utterances = np.arange(len(dataset.store.keys))
    text = read_text(job.texts[set_name])
    is_labelled = not job.must_validate_by_decoding
    data = ValidationSet(dataset, utterances, has_loss(dataset, model), text, batch_frames, is_labelled)
    system = TrainedSystem("the model in training", card, config, job.decoders)
    rates = ErrorRates(system, job.valid_decoder, Normaliser(config.text))
    return Validator(TorchScorer(model, updates.device), data, rates, config.valid)


def _make_dashboard(job: TrainJob, card: ModelCard, model: Model, state: TrainState) -> Dashboard:
    picture = PictureSettings(card.main_classes, job.config.features, model.main_head.subsampling)
    return FileDashboard(job.folder, job.config.as_dict(), picture, state)


def _announce(model: Model, updates: UpdateLoader, state: TrainState) -> None:
    device = updates.device
    millions = sum(parameter.numel() for parameter in model.parameters()) / 1e6
    where = f"{device.ranks.size} processes, each on {device}" if device.ranks.size > 1 else device
    log.info("  %.2fM weights, %d utterances, on %s, in %s", millions, len(updates.utterances), where, device.precision)
    if state.step:
        log.info("  resuming at step %d, after %d epoch(s)", state.step, state.epochs_done)
