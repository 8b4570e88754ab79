"""Stage 7: finding the training utterances that the model fits worst, which often have a wrong transcript."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from asrpipe.data.batching import BatchMaker
from asrpipe.data.dataset import Dataset
from asrpipe.data.labels import FrameLabels, Labels, StringLabels
from asrpipe.errors import InputError, check_version
from asrpipe.files import link_or_copy, read_json, write_json
from asrpipe.kaldi.ark import read_ark, write_ark
from asrpipe.kaldi.tables import read_table
from asrpipe.pipeline.plan import Plan
from asrpipe.pipeline.stages.align import label_folders
from asrpipe.pipeline.stages.evaluate import Evaluate, evaluation_batch_frames
from asrpipe.pipeline.stages.features import add_features
from asrpipe.progress import Progress, log
from asrpipe.recognition.system import TrainedSystem
from asrpipe.workflow.executor import Job
from asrpipe.workflow.record import Inputs, inputs_of
from asrpipe.workflow.task import Context

FIT_VERSION = 1
MAX_HOURS = 20  # of a larger training set, an evenly spread sample of at most this size is examined
MAX_SECONDS = 120  # a longer utterance is not examined
LISTED_WORST = 20
LISTED_DROPPED = 10
_SUMMARY = "fit.json"
_SCORES = "scores.ark"


class Fit(NamedTuple):
    """How well the model fits its training set."""

    utterances: int  # in the set
    examined: int
    dropped: int  # which training could not use
    listed: dict[str, float | None]  # the loss per label of the worst, by id; None for a dropped utterance

    def save(self, folder: Path) -> None:
        write_json(folder / _SUMMARY, {"version": FIT_VERSION} | self._asdict())

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        """The output of `TrainingFit`, or None if that could not examine the set."""
        path = folder / _SUMMARY
        if not path.exists():
            return None
        fields = read_json(path)
        check_version(fields.pop("version"), FIT_VERSION, path)
        return cls(**fields)

    def advice(self) -> list[str]:
        if not self.dropped:
            return []
        return [
            f"Training could not use {self.dropped} of its {self.utterances} utterances, whose transcripts did not fit "
            "their audio or had a word without a pronunciation. Listen to them in the report, and correct them."
        ]


def listed_scores(folder: Path) -> Iterator[tuple[str, np.ndarray]]:
    """The main head's scores for the utterances that `Fit` lists, as a decoder takes them."""
    return read_ark(folder / _SCORES)


@dataclass
class TrainingFit(Evaluate):
    """A forward pass over the unperturbed training set, which ranks its utterances by the main head's loss."""

    stage = "score"

    data: Path
    labels: dict[str, Path]  # the folder of each kind of labels

    def reads(self) -> list[Path]:
        return [*super().reads(), self.data, *self.labels.values()]

    def inputs(self) -> Inputs:
        return super().inputs() | {"text": inputs_of(self.data)["text"]}

    def build(self, folder: Path, context: Context) -> None:
        job = Job(self.work_folder(context) / "pass", self.versioned(self.inputs()), self._examine)
        context.executor.run(Evaluate.stage, self.name(context), [job])  # it needs the same resources on a cluster
        for file in job.folder.glob("[!.]*"):
            link_or_copy(file, folder / file.name)

    def _examine(self, folder: Path, threads: int) -> None:
        from asrpipe.inference.loading import load_system

        try:
            system = load_system(self.model.checkpoint, self.device).with_priors(self.model.priors)
            training_set = _TrainingSet(system, self.features, self.labels, self.batch_frames)
        except InputError as error:  # such as stale features under --stage; the results do not depend on them
            log.warning("the report will not list the worst training utterances: %s", error)
            return
        keys, seconds = training_set.keys, training_set.seconds
        original_ids = read_table(self.data / "utt2spk")
        is_original = np.array([key in original_ids for key in keys])
        is_used = training_set.is_used()
        dropped = np.flatnonzero(is_original & ~is_used)
        candidates = np.flatnonzero(is_original & is_used & (seconds <= MAX_SECONDS))
        stride = 1 + int(seconds[candidates].sum() / (3600 * MAX_HOURS))

        losses = training_set.losses(candidates[::stride])
        worst = sorted(losses, key=lambda index: (-losses[index], index))[:LISTED_WORST]
        listed = np.array([*dropped[:LISTED_DROPPED], *worst], int)

        write_ark(folder / _SCORES, training_set.search_scores(listed[seconds[listed] <= MAX_SECONDS]))
        listed_losses = {keys[index]: losses.get(index) for index in listed.tolist()}
        Fit(len(original_ids), len(losses), len(dropped), listed_losses).save(folder)


class _TrainingSet:
    """The training set with its labels, and the trained model to run on it. Utterances are known by their numbers."""

    def __init__(
        self, system: TrainedSystem, features: Path, label_folders: dict[str, Path], batch_frames: int
    ) -> None:
        from asrpipe.inference.torch_scorer import TorchScorer
        from asrpipe.training.datasets import with_labels

        assert isinstance(system.scorer, TorchScorer)
        self._system = system
        self._scorer = system.scorer
        self._model = system.scorer.model
        self._model.shifts = range(0)  # one pass is enough to find the worst, and there may be 20 hours
        self._batch_frames = batch_frames
        store = system.open_store(features)
        self._dataset = with_labels(store, label_folders, system.card, self._model, "train")
        if type(self._dataset.main_labels) not in (StringLabels, FrameLabels):
            raise InputError(f"the head {self._model.main_head.name} has its own kind of labels")
        self.keys = store.keys
        self.seconds = store.frames * store.config.frame_shift / 1000

    def is_used(self) -> np.ndarray:
        """For each utterance, whether training could use it."""
        from asrpipe.training.datasets import has_loss

        return has_loss(self._dataset, self._model)

    def losses(self, utterances: np.ndarray) -> dict[int, float]:
        losses = {}
        with Progress("training fit", len(utterances), "utt") as progress:
            for index, log_posteriors in self._log_posteriors(utterances):
                loss = loss_per_label(log_posteriors, self._dataset.main_labels, index)
                losses[index] = float(np.nan_to_num(loss))  # JSON has no infinity
                progress.advance()
        return losses

    def search_scores(self, utterances: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        for index, log_posteriors in self._log_posteriors(utterances):
            yield self.keys[index], self._system.search_scores(self._model.main_head.name, log_posteriors)

    def _log_posteriors(self, utterances: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        unlabelled = Dataset(self._dataset.store)  # a dropped utterance's labels cannot go into a batch
        plans = self._scorer.batches_by_length(unlabelled, utterances, self._batch_frames)
        for index, by_head in self._scorer.log_posteriors(map(BatchMaker(unlabelled).make, plans)):
            yield index, by_head[self._model.main_head.name]


def loss_per_label(log_posteriors: np.ndarray, labels: Labels, index: int) -> float:
    """The negative log-probability of one utterance's labels, divided by their number: by CTC, or frame by frame."""
    import torch

    targets = labels[index]
    if isinstance(labels, FrameLabels):
        frames = np.arange(min(len(targets), len(log_posteriors)))
        return -float(log_posteriors[frames, targets[frames]].mean())
    lengths = torch.tensor(len(log_posteriors)), torch.tensor(len(targets))
    return torch.nn.functional.ctc_loss(torch.tensor(log_posteriors), torch.tensor(targets).long(), *lengths).item()


def add_tasks(plan: Plan) -> None:
    config = plan.config
    speeds = config.features.speeds if 1 in config.features.speeds else [1.0]
    features = add_features(plan, plan.training_sets["train"], speeds)
    forward_pass = (plan.model, features.path, config.device, evaluation_batch_frames(config))
    labels = label_folders(plan.folder, config.model, plan.alignments)
    plan.tasks.add(TrainingFit(plan.folder.training_fit, *forward_pass, features.data.path, labels))
